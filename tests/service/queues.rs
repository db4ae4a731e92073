//! The queue loop, through the real binary.

use std::time::Duration;

use filetide::wire::{CheckStatus, FoundBy, HealthStatus};
use serde_json::json;

use crate::cloud::{Cloud, Kind, Notice};
use crate::conformance::{CLOUD_KEYS, ODD_KEYS};
use crate::harness::*;

const CLOUDS: [Kind; 3] = [Kind::Aws, Kind::Azure, Kind::Gcp];

#[tokio::test]
async fn repeated_and_reordered_notices_announce_each_file_once_and_a_listing_agrees() {
    for kind in CLOUDS {
        let cloud = Cloud::start(kind).await;
        let service = Service::on(&cloud, "").await;
        let mut feed = Feed::now(&service, &cloud.url("in")).await;
        cloud.state().faults.repeats = 0.5;
        cloud.state().faults.reorders = true;
        let mut expected: Vec<_> = ODD_KEYS
            .iter()
            .chain(&CLOUD_KEYS)
            .map(|key| format!("created {key}"))
            .chain(["created in/empty".into()])
            .collect();
        expected.sort();
        ODD_KEYS.iter().chain(&CLOUD_KEYS).for_each(|key| _ = cloud.put(key, "data"));
        for key in ["in/empty", "in/folder/", "in2/outside"] {
            cloud.put(key, "");
        }
        cloud.drained().await;
        assert_eq!(feed.at_least(expected.len()).await, expected, "{kind:?}");

        let listing = service.client.reconcile("lake").await.unwrap();
        assert_eq!((listing.listed, listing.found, listing.vanished), (expected.len() as u64, 0, 0), "{kind:?}");
        assert_eq!(feed.news().await, [""; 0]);
        let counters = service.lake().await.counters;
        assert!(counters.duplicates > 0 && counters.ignored >= 2 && counters.missed == 0, "{counters:?}");
    }
}

#[tokio::test]
async fn a_late_delete_of_the_old_version_leaves_the_new_one_and_makes_it_an_arrival() {
    for kind in CLOUDS {
        let cloud = Cloud::start(kind).await;
        let service = Service::on(&cloud, "").await;
        let mut feed = Feed::now(&service, &cloud.url("in")).await;
        let first = cloud.put("in/a", "first");
        cloud.drained().await;
        let delete = Notice::Removed("in/a".into(), first, cloud.next_generation());
        let second = cloud.put("in/a", "second");
        cloud.drained().await;
        cloud.notify(delete.clone());
        cloud.notify(delete);
        cloud.drained().await;

        if kind != Kind::Gcp {
            assert_eq!(feed.at_least(3).await, ["created in/a", "created in/a", "modified in/a"], "{kind:?}");
        }
        let known = eventually(async || service.client.explain(&cloud.url("in/a")).await.unwrap().file).await;
        assert_eq!(known.version, second.version(kind));
    }
}

#[tokio::test]
async fn unreadable_messages_are_quarantined_and_the_rest_flow() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on(&cloud, "").await;
    let wrapped = |message: String| json!({"Type": "Notification", "Message": message});
    let test_event = json!({"Service": "Amazon S3", "Event": "s3:TestEvent", "Bucket": "lake"}).to_string();
    cloud.put("in/before", "data");
    for body in ["not JSON", "{}", r#"{"source": "aws.s3", "detail-type": "AWS API Call via CloudTrail"}"#, &test_event]
    {
        cloud.send(body);
    }
    cloud.send(wrapped(test_event));
    cloud.send(wrapped(Notice::Written("in/after".into(), cloud.plant("in/after", "data")).for_aws()));
    cloud.drained().await;

    let lake = service.lake().await;
    assert_eq!((lake.files, lake.counters.quarantined, lake.counters.ignored), (2, 3, 2));
    assert_eq!(lake.listing.next_at.unwrap().since(lake.listing.last_finished_at.unwrap()), Duration::from_secs(3600));
    let shown = service.printed(&["quarantine", "lake"]).await;
    assert!(shown.contains("not JSON") && shown.contains("CloudTrail"), "{shown}");

    (0..1200).for_each(|index| cloud.send(format!("noise {index} {}", "x".repeat(20_000))));
    cloud.drained().await;
    let kept = service.client.quarantine("lake").await.unwrap().messages;
    assert_eq!(kept.len(), 1000);
    assert!(kept.iter().all(|message| message.body.len() <= 16 << 10));
}

#[tokio::test]
async fn redelivery_after_a_failed_or_late_delete_adds_nothing() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on(&cloud, "").await;
    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    cloud.state().faults.failed_deletes = 1;
    cloud.put("in/partly-failed", "data");
    cloud.drained().await;

    cloud.state().faults.visibility = Some(Duration::from_millis(50));
    cloud.state().faults.denied = vec!["acknowledge"];
    cloud.put("in/redelivered", "data");
    until(async || service.lake().await.counters.duplicates >= 2).await;
    assert!(service.trouble().await.contains("sqs:DeleteMessage"));
    cloud.state().faults = Default::default();
    cloud.drained().await;
    assert_eq!(feed.news().await, ["created in/partly-failed", "created in/redelivered"]);
}

#[tokio::test]
async fn messages_that_come_again_while_their_commit_is_stalled_add_nothing() {
    let cloud = Cloud::start(Kind::Aws).await;
    // Shorter than the poll of an added receiver, which so gets the messages again.
    cloud.state().faults.visibility = Some(Duration::from_millis(200));
    let service = Service::on_manual_clock(&cloud.location("in/")).await;
    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    let ((release, released), (stall, stalled)) = (std::sync::mpsc::channel::<()>(), tokio::sync::oneshot::channel());
    let cache = service.cache();
    tokio::spawn(async move { cache.write(move |_| Ok((stall.send(()), released.recv()))).await });
    stalled.await.unwrap();

    (0..10).for_each(|index| _ = cloud.put(&format!("in/{index}"), "data"));
    until(async || cloud.deliveries() >= 20).await;
    assert_eq!((cloud.calls("acknowledge"), feed.news().await.len()), (0, 0));
    cloud.state().faults.visibility = None;
    drop(release);
    cloud.drained().await;
    assert_eq!(feed.news().await, Vec::from_iter((0..10).map(|index| format!("created in/{index}"))));
}

#[tokio::test]
async fn a_poll_that_is_never_answered_is_given_up_and_made_again() {
    let cloud = Cloud::start(Kind::Aws).await;
    cloud.state().faults.stalled_receives = 1;
    let service = Service::on(&cloud, "").await;
    cloud.put("in/a", "data");
    assert_eq!(service.lake().await.queue.unwrap().last_poll_at, None);
    service.until_files(1).await;
    until(async || service.lake().await.queue.unwrap().last_poll_at.is_some()).await;
}

#[tokio::test]
async fn receivers_grow_with_the_backlog_and_shrink_to_one_long_poll() {
    let cloud = Cloud::start(Kind::Aws).await;
    cloud.state().faults.queue_delay = Duration::from_millis(20);
    let service = Service::on(&cloud, "").await;
    (0..5000).for_each(|index| _ = cloud.put(&format!("in/{index}"), "data"));
    until(async || service.lake().await.queue.unwrap().receivers > 8).await;
    cloud.drained().await;
    until(async || service.lake().await.queue.unwrap().receivers == 1 && cloud.state().polls_open == 1).await;
}

#[tokio::test]
async fn queues_that_drain_at_once_share_the_receivers() {
    let clouds = futures::future::join_all([Kind::Aws; 8].map(Cloud::start)).await;
    let mut config = String::new();
    for (index, cloud) in clouds.iter().enumerate() {
        cloud.state().faults.queue_delay = Duration::from_millis(100);
        cloud.state().faults.visibility = Some(DAY);
        (0..3000).for_each(|file| _ = cloud.put(&format!("{index}/{file}"), "data"));
        config += &cloud.location(&format!("{index}/")).replace("locations.lake", &format!("locations.l{index}"));
    }
    let (service, mut most) = (Service::binary(&config).await, 0);
    until(async || {
        let locations = service.client.locations().await.unwrap().locations;
        most = most.max(locations.iter().map(|location| location.queue.as_ref().unwrap().receivers).sum());
        locations.iter().all(|location| location.files == 3000)
    })
    .await;
    // They share 256, and each has two of its own. Unshared, they reach 2,000.
    assert!((17..=256 + 2 * 8).contains(&most), "{most}");
}

#[tokio::test]
async fn failures_name_their_cause_leave_other_locations_alone_and_heal() {
    for (kind, permission) in
        CLOUDS.into_iter().zip(["sqs:ReceiveMessage", "Message Processor", "pubsub.subscriptions.consume"])
    {
        let cloud = Cloud::start(kind).await;
        cloud.state().faults.denied = vec!["receive"];
        let service = Service::on(&cloud, "[locations.other]\nurl = 'in'").await;
        assert!(service.trouble().await.contains(permission), "{kind:?}");
        service.write("a", "data");
        until(async || {
            service
                .client
                .location("other")
                .await
                .is_ok_and(|other| other.files == 1 && other.health.status == HealthStatus::Ok)
        })
        .await;

        cloud.state().faults = crate::cloud::Faults { queue_gone: true, ..Default::default() };
        until(async || service.trouble().await.contains("the queue does not exist")).await;
        cloud.plant_old("in/while-gone");
        cloud.state().faults.queue_gone = false;
        cloud.put("in/after", "data");
        service.until_files(2).await;
        until(async || service.lake().await.health.status == HealthStatus::Ok).await;
    }
}

#[tokio::test]
async fn sigterm_acknowledges_what_it_committed() {
    for kind in CLOUDS {
        let cloud = Cloud::start(kind).await;
        cloud.state().faults.visibility = Some(DAY);
        let mut service = Service::on(&cloud, "").await;
        cloud.state().faults.queue_delay = Duration::from_millis(300);
        cloud.put("in/a", "data");
        service.until_files(1).await;
        service.stop().await;
        assert_eq!(cloud.unacknowledged(), 0, "{kind:?}");
    }
}

#[tokio::test]
async fn a_webhook_is_answered_after_its_commit() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::binary(&(cloud.listed_location("in/") + "queue = 'webhook'")).await;
    let record = json!({"eventSource": "minio:s3", "eventName": "s3:ObjectCreated:Put", "s3": {"bucket": {"name": "lake"}, "object": {"key": "in%2Fa.xml", "eTag": "1f"}}});
    let post = || service.http("POST", "/v1/locations/lake/notifications").json(&json!({"Records": [record]}));
    assert_eq!(post().send().await.unwrap().status(), 401);
    assert_eq!(post().bearer_auth(TOKEN).send().await.unwrap().status(), 200);
    let events = Feed::existing(&service, &cloud.url("in")).events().await;
    assert_eq!(
        (&events[0].file.key[..], events[0].file.size, events[0].found_by),
        ("in/a.xml", 0, FoundBy::Notification)
    );
}

#[tokio::test]
async fn the_check_names_what_to_fix_and_leaves_nothing_behind() {
    for (kind, permission) in
        CLOUDS.into_iter().zip(["s3:ListBucket", "Storage Blob Data Reader", "storage.objects.list"])
    {
        let cloud = Cloud::start(kind).await;
        let service = Service::on(&cloud, "").await;
        let checks = service.client.check("lake", true).await.unwrap().checks;
        assert!(checks.iter().all(|check| check.status != CheckStatus::Failed), "{checks:?}");
        assert!(checks.iter().any(|check| check.name == "probe" && check.status == CheckStatus::Ok));
        cloud.drained().await;
        assert_eq!((cloud.keys().len(), service.lake().await.files), (0, 0));

        cloud.state().faults.denied = vec!["list"];
        cloud.state().faults.drops_notices = true;
        let output = service.run(&["check"]).await;
        let shown = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.code() == Some(1) && shown.contains(permission), "{shown}");
        assert!(kind == Kind::Azure || shown.contains("add one that sends"), "{shown}");
    }
}
