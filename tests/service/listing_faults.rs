//! Listings and probes whose answers are wrong, interrupted, refused or never come.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use filetide::wire::StreamOptions;

use crate::cloud::{Cloud, Kind, Notice, WrongAnswer};
use crate::harness::*;

#[tokio::test]
async fn an_empty_or_cut_answer_deletes_and_repeats_nothing() {
    for wrong in [WrongAnswer::Empty, WrongAnswer::CutAfterFirstRow] {
        let cloud = Cloud::start(Kind::Aws).await;
        (0..50).for_each(|index| cloud.plant_old(&format!("in/{index:02}")));
        let service = Service::on(&cloud, "").await;
        let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
        assert_eq!(worker.drain().await.len(), 50);
        let mut feed = Feed::now(&service, &cloud.url("in")).await;
        cloud.plant("in/unnoticed", "data");

        cloud.state().faults.wrong_answer = Some(wrong);
        let _may_fail = service.client.reconcile("lake").await;
        service.client.reconcile("lake").await.unwrap();
        assert_eq!(feed.news().await, ["created in/unnoticed"], "{wrong:?}");
        assert_eq!(keys(&worker.drain().await), ["in/unnoticed"]);
    }
}

#[tokio::test]
async fn a_listing_that_resumes_finds_the_deletions_in_the_part_that_it_had_read() {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..200).for_each(|index| cloud.plant_old(&format!("in/{index:03}")));
    cloud.state().faults.page_size = Some(10);
    let service = Service::on(&cloud, "").await;
    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    for key in ["in/003", "in/197"] {
        cloud.state().objects.remove(key);
    }
    let listed_at = service.lake().await.listing.last_finished_at;

    cloud.state().faults.pages_until_failure = Some(8);
    service.client.reconcile("lake").await.unwrap_err();
    cloud.state().faults.pages_until_failure = None;
    until(async || service.lake().await.listing.last_finished_at != listed_at).await;
    assert_eq!(feed.news().await, ["deleted in/003", "deleted in/197"]);
}

#[tokio::test]
async fn a_refused_probe_is_repeated_ever_less_often_and_health_names_the_permission() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on_manual_clock(&cloud.location("in/")).await;
    cloud.state().faults.denied = vec!["probe"];
    let object = cloud.plant("in/a", "data");
    // Without a sequencer or an ETag, only the store can say what the key holds.
    let vague = serde_json::json!({"Records": [{
        "eventSource": "aws:s3", "eventName": "ObjectCreated:Put", "eventTime": object.modified_at,
        "s3": {"bucket": {"name": "lake"}, "object": {"key": "in/a"}},
    }]});
    cloud.notify(Notice::Raw(vague.to_string()));
    assert!(service.trouble().await.contains("s3:GetObject"));
    for _ in 0..360 {
        service.clock.advance(Duration::from_secs(10));
        service.lake().await;
    }
    assert!(cloud.calls("probe") <= 8, "{} probes in an hour", cloud.calls("probe"));

    cloud.state().faults.denied.clear();
    service.clock.advance(DAY);
    service.until_files(1).await;
}

#[tokio::test]
async fn a_store_that_hangs_from_the_start_shows_in_health_before_its_call_fails() {
    let cloud = Cloud::start(Kind::Aws).await;
    cloud.state().faults.held = vec!["list"];
    let mut service = Service::new(&cloud.location("in/"));
    service.start().await;
    assert!(service.trouble().await.contains("has not answered"));
    assert_eq!(cloud.calls("list"), 1);
    cloud.state().faults.held.clear();
    until(async || service.lake().await.health.cause.is_none()).await;
}

#[tokio::test]
async fn a_new_folder_that_cannot_be_read_shows_in_health_until_it_can() {
    let service = Service::new("[locations.lake]\nurl = 'in'\nsettle = '200ms'").with_its_own_user().started().await;
    std::fs::create_dir(service.path("locked")).unwrap();
    std::fs::write(service.path("locked/a"), "data").unwrap();
    std::fs::set_permissions(service.path("locked"), Permissions::from_mode(0o200)).unwrap();
    std::fs::rename(service.path("locked"), service.path("in/locked")).unwrap();
    assert!(service.trouble().await.contains("locked"));

    std::fs::set_permissions(service.path("in/locked"), Permissions::from_mode(0o755)).unwrap();
    service.until_files(1).await;
    until(async || service.lake().await.health.cause.is_none()).await;
}

#[tokio::test]
async fn the_listing_that_a_lost_queue_calls_for_is_remembered_across_a_restart() {
    let cloud = Cloud::start(Kind::Aws).await;
    let mut service = Service::on(&cloud, "").await;
    service.stop().await;
    cloud.state().faults.queue_gone = true;
    service.start().await;
    service.trouble().await;
    cloud.plant("in/unnoticed", "data");
    service.stop().await;

    cloud.state().faults.queue_gone = false;
    service.start().await;
    cloud.put("in/noticed", "data");
    service.until_files(2).await;
}
