//! Listings: when they run, what they find, and what they cost.

use std::time::Duration;

use filetide::wire::{FoundBy, HealthStatus, StreamOptions};

use crate::cloud::{Cloud, Kind};
use crate::harness::*;

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn a_lost_notice_is_made_up_for_once_and_counted() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on(&cloud, "").await;
    (0..1000).for_each(|index| _ = cloud.put(&format!("in/{index}"), "data"));
    cloud.drained().await;
    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    // A multipart upload carries the time of its start.
    cloud.plant_old("in/slow-upload");
    cloud.state().objects.remove("in/7");

    assert_eq!(
        service.printed(&["reconcile", "lake"]).await,
        "Listed 1000 files: 1 new or changed, 1 vanished, 0 still settling.\n"
    );
    let events = feed.events().await;
    assert!(events.iter().all(|event| event.found_by == FoundBy::Listing));
    assert_eq!(events.iter().map(|event| &event.file.key[..]).collect::<Vec<_>>(), ["in/slow-upload", "in/7"]);
    assert_eq!((service.lake().await.counters.missed, service.lake().await.health.status), (1, HealthStatus::Ok));

    cloud.plant("in/missed-again", "data");
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(service.lake().await.health.status, HealthStatus::Degraded);
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(service.lake().await.health.status, HealthStatus::Ok);
}

#[tokio::test]
async fn the_daily_listing_counts_from_the_last_one_and_survives_a_restart() {
    let cloud = Cloud::start(Kind::Aws).await;
    let mut service = Service::on_manual_clock(&cloud.location("in/")).await;
    let first = service.lake().await.listing;
    assert_eq!(first.next_at, None, "no listing is planned without a consumer");
    Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    let due = first.last_finished_at.unwrap() + DAY;

    service.clock.advance(23 * HOUR);
    service.restart().await;
    assert_eq!((service.lake().await.listing.next_at, cloud.calls("list")), (Some(due), 1));
    service.clock.advance(2 * HOUR);
    until(async || service.lake().await.listing.next_at == Some(due + 25 * HOUR)).await;
    assert_eq!(cloud.calls("list"), 2);

    service.client.delete_stream("s").await.unwrap();
    service.clock.advance(48 * HOUR);
    assert_eq!((service.lake().await.listing.next_at, cloud.calls("list")), (None, 2));
    Feed::now(&service, &cloud.url("in")).await;
    until(async || cloud.calls("list") == 3).await;
}

#[tokio::test]
async fn whatever_may_have_lost_notices_is_followed_by_a_listing() {
    let cloud = Cloud::start(Kind::Aws).await;
    let mut service = Service::on_manual_clock(&cloud.location("in/")).await;
    let other_queue = format!("{}queue = '{}-2'", cloud.listed_location("in/"), cloud.queue_name());
    cloud.plant("in/queue-changed", "data");
    service.configure(&other_queue);
    service.client.reload().await.unwrap();
    service.until_files(1).await;

    service.configure("");
    service.client.reload().await.unwrap();
    cloud.plant("in/turned-off", "data");
    service.configure(&other_queue);
    service.client.reload().await.unwrap();
    service.until_files(2).await;

    let polled = eventually(async || service.lake().await.queue.unwrap().last_poll_at).await;
    until(async || {
        service.clock.advance(Duration::from_secs(60));
        service.restart().await;
        service.lake().await.queue.unwrap().last_poll_at >= Some(polled)
    })
    .await;
    service.stop().await;
    cloud.plant("in/outlived-the-queue", "data");
    service.clock.advance(5 * DAY);
    service.start().await;
    service.until_files(3).await;
}

#[tokio::test]
async fn a_reader_that_starts_now_gets_no_existing_file_even_during_the_first_listing() {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..50).for_each(|index| cloud.plant_old(&format!("in/old-{index}")));
    cloud.state().faults.denied = vec!["list"];
    let service = Service::on(&cloud, "").await;
    let (mut now, mut existing) =
        (Feed::now(&service, &cloud.url("in")).await, Feed::existing(&service, &cloud.url("in")));
    assert_eq!(existing.news().await, [""; 0]);
    cloud.put("in/new", "data");
    cloud.state().faults.denied.clear();
    service.until_files(51).await;
    assert_eq!((now.news().await, existing.news().await.len()), (vec!["created in/new".to_owned()], 51));
}

#[tokio::test]
async fn shuffled_pages_cause_no_false_deletes_or_repeats() {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..3000).for_each(|index| cloud.plant_old(&format!("in/{index:05}")));
    let service = Service::on(&cloud, "").await;
    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    cloud.state().faults.shuffles_pages = true;
    cloud.state().objects.remove("in/00017");
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(feed.news().await, ["deleted in/00017"]);

    let calls = cloud.calls("list");
    assert_eq!(service.client.reconcile("lake").await.unwrap().listed, 2999);
    assert_eq!(cloud.calls("list") - calls, 3, "it is listed without key ranges from then on");
}

#[tokio::test]
async fn a_listing_that_fails_midway_deletes_nothing_and_resumes_after_a_restart() {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..200).for_each(|index| cloud.plant_old(&format!("in/{index:03}")));
    cloud.state().faults.page_size = Some(10);
    let mut service = Service::on(&cloud, "").await;
    cloud.state().faults.pages_until_failure = Some(15);
    assert!(service.refusal(&["reconcile", "lake"]).await.contains("s3:ListBucket"));
    service.kill().await;

    cloud.plant("in/999", "data");
    cloud.state().faults.pages_until_failure = Some(6);
    service.start().await;
    until(async || !service.lake().await.listing.running && service.lake().await.files == 201).await;
    assert_eq!(service.lake().await.health.cause, None);
}

#[tokio::test]
async fn names_of_any_shape_are_listed_in_parallel_and_each_found_once() {
    let shapes: [fn(u64) -> String; 4] = [
        |index| format!("in/{:016x}.json", index.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        |index| format!("in/day=2027-01-{:02}/hour={:02}/part-{index}", index / 480, index / 20 % 24),
        |index| format!("in/{index:09}"),
        |index| format!("in/{}/{index}", char::from_u32(0x4e00 + index as u32 % 700).unwrap()),
    ];
    for (shape, kind) in shapes.into_iter().zip([Kind::Aws, Kind::Azure, Kind::Gcp, Kind::Aws]) {
        let cloud = Cloud::start(kind).await;
        (0..12_000).for_each(|index| cloud.plant_old(&shape(index)));
        cloud.state().faults.page_size = Some(100);
        let service = Service::on(&cloud, "").await;
        // Beyond its 120 pages, a first listing may spend 100 calls on cuts and one more for every four calls: 293.
        assert!((125..=300).contains(&cloud.calls("list")), "{} calls for {}", cloud.calls("list"), shape(0));
        let found: Vec<_> =
            Feed::existing(&service, &cloud.url("in")).events().await.into_iter().map(|event| event.file.key).collect();
        assert!(found == cloud.keys(), "{}", shape(0));
        let (calls, again) = (cloud.calls("list"), service.client.reconcile("lake").await.unwrap());
        assert!(cloud.calls("list") - calls <= 180, "a later listing makes at most 1.5 times the calls");
        assert_eq!((again.listed, again.found, again.vanished), (12_000, 0, 0));
    }
}

#[tokio::test]
async fn consumers_cost_no_listing() {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..100_000).for_each(|index| cloud.plant_old(&format!("in/{index}")));
    let service = Service::on(&cloud, "").await;
    let (calls, mut workers) = (cloud.calls("list"), Vec::new());
    for index in 0..10 {
        let options = StreamOptions { include_existing_files: Some(index == 0), ..StreamOptions::new(cloud.url("in")) };
        workers.push(Worker::new(&service, &format!("s{index}"), options).await);
    }
    cloud.put("in/new", "data");
    cloud.drained().await;
    for (index, worker) in workers.iter().enumerate() {
        assert_eq!(worker.drain().await.len(), if index == 0 { 100_001 } else { 1 });
    }
    assert_eq!((cloud.calls("list"), cloud.calls("probe")), (calls, 0));
}

#[tokio::test]
async fn without_a_queue_the_paths_that_have_consumers_are_polled() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on_manual_clock(&format!(
        "{}[volumes]\n'main.raw.a' = 's3://lake/in/a'",
        cloud.listed_location("in/")
    ))
    .await;
    let mut feed = Feed::now(&service, "/Volumes/main/raw/a").await;
    cloud.plant("in/a/1", "data");
    cloud.plant("in/b/unread", "data");
    service.clock.advance(Duration::from_secs(60));
    assert_eq!(feed.at_least(1).await, ["created in/a/1"]);
    assert_eq!((service.lake().await.files, service.lake().await.counters.missed), (1, 0));
}

#[tokio::test]
async fn a_missing_bucket_is_a_failure_and_a_missing_prefix_is_empty() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::binary(&cloud.listed_location("in/").replace("s3://lake", "s3://pond")).await;
    assert!(service.trouble().await.contains("the bucket does not exist"));
    assert_eq!(Service::binary(&cloud.listed_location("not/yet/")).await.lake().await.health.cause, None);
}
