//! Azure's unfinished files, renames and directories.

use std::time::Duration;

use filetide::wire::{FoundBy, StreamOptions};

use crate::cloud::{Cloud, Kind};
use crate::harness::*;

const SETTLE: Duration = Duration::from_secs(302);

async fn start(extra: &str) -> (Cloud, Service, Feed) {
    let cloud = Cloud::start(Kind::Azure).await;
    let service = Service::on_manual_clock(&(cloud.location("in/") + extra)).await;
    let feed = Feed::now(&service, &cloud.url("in")).await;
    (cloud, service, feed)
}

#[tokio::test]
async fn an_open_file_is_announced_by_its_close_and_not_by_a_listing() {
    let (cloud, service, mut feed) = start("").await;
    cloud.data_lake_write(Some("CreateFile"), "in/a", "");
    cloud.data_lake_write(None, "in/a", "half");
    cloud.drained().await;
    assert_eq!(service.client.reconcile("lake").await.unwrap().settling, 1);
    assert_eq!(feed.news().await, [""; 0]);

    cloud.data_lake_write(Some("FlushWithClose"), "in/a", "half and the rest");
    cloud.drained().await;
    assert_eq!(feed.events().await.iter().map(|event| event.file.size).collect::<Vec<_>>(), [17]);
}

#[tokio::test]
async fn a_file_that_is_never_closed_is_found_by_a_probe_after_a_restart_and_again_when_it_grows() {
    let (cloud, mut service, mut feed) = start("").await;
    cloud.data_lake_write(Some("CreateFile"), "in/a", "");
    cloud.data_lake_write(None, "in/a", "some");
    cloud.drained().await;
    service.restart().await;
    let mut next_event = async || {
        eventually(async || {
            service.clock.advance(Duration::from_secs(30));
            feed.events().await.pop()
        })
        .await
    };
    let first = next_event().await;
    assert_eq!((first.file.size, first.found_by, first.file.replaces), (4, FoundBy::Probe, false));

    cloud.data_lake_write(None, "in/a", "some more");
    let second = next_event().await;
    assert_eq!((second.kind, second.file.size, second.file.replaces), (filetide::wire::Kind::Created, 9, true));
    assert_eq!(cloud.calls("list"), 1);
}

#[tokio::test]
async fn with_settle_never_only_the_close_announces() {
    let (cloud, service, mut feed) = start("settle = 'never'").await;
    cloud.data_lake_write(Some("CreateFile"), "in/a", "some");
    cloud.drained().await;
    service.clock.advance(SETTLE * 100);
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(feed.news().await, [""; 0]);
}

#[tokio::test]
async fn renames_are_arrivals_and_directories_are_listed() {
    let (cloud, service, _) = start("").await;
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    for key in ["in/a.csv._COPYING_", "in/_temporary/0/p", "in/_temporary/0/q"] {
        cloud.data_lake_write(Some("FlushWithClose"), key, "data");
    }
    cloud.drained().await;
    assert_eq!(worker.next().await, None);

    cloud.data_lake_rename("in/a.csv._COPYING_", "in/a.csv");
    cloud.data_lake_rename("in/_temporary/0/", "in/day=1/");
    let mut files = Vec::new();
    until(async || {
        files.extend(worker.drain().await);
        files.len() >= 3
    })
    .await;
    assert_eq!(keys(&files), ["in/a.csv", "in/day=1/p", "in/day=1/q"]);
    service.until_files(3).await;

    cloud.data_lake_rename("in/day=1/", "elsewhere/");
    service.until_files(1).await;
}

#[tokio::test]
async fn a_directory_is_no_file_and_an_empty_file_that_gains_content_arrives_again() {
    let (cloud, service, mut feed) = start("").await;
    cloud.plant_old("in/directory");
    cloud
        .state()
        .objects
        .get_mut("in/directory")
        .unwrap()
        .metadata
        .insert("x-ms-meta-hdi_isfolder".into(), "true".into());
    cloud.data_lake_write(Some("FlushWithClose"), "in/a", "");
    cloud.drained().await;
    cloud.data_lake_write(Some("FlushWithClose"), "in/a", "content");
    cloud.drained().await;
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(feed.news().await, ["created in/a", "created in/a"]);
}
