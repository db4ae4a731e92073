//! Cleanup removes what was processed, and nothing else.

use filetide::Code;
use filetide::model::Interval;
use filetide::wire::*;

use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::{land, named};

pub fn cleaning(
    path: String,
    mode: CleanupMode,
    retention: Interval,
    move_destination: Option<String>,
) -> StreamOptions {
    StreamOptions { clean_source: CleanSource { mode, retention, move_destination }, ..StreamOptions::new(path) }
}

async fn deleting(files: &[&str]) -> (Cloud, Service, Worker) {
    let cloud = Cloud::start(Kind::Aws).await;
    let service =
        Service::on_manual_clock(&(cloud.location("in/") + "allow_cleanup = true\n[jobs.j]\ncommand = ['true']")).await;
    let worker =
        Worker::new(&service, "s", cleaning(cloud.url("in"), CleanupMode::Delete, Interval::days(8), None)).await;
    land(&cloud, files).await;
    (cloud, service, worker)
}

#[tokio::test]
async fn only_the_processed_version_is_moved_on_every_cloud() {
    for kind in [Kind::Aws, Kind::Azure, Kind::Gcp] {
        let cloud = Cloud::start(kind).await;
        let service = Service::on(&cloud, "allow_cleanup = true").await;
        let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in/new"))).await;
        land(
            &cloud,
            &[
                "in/new/d/a b.csv",
                "in/new/taken.csv.gz",
                "in/done/taken.csv.gz",
                "in/new/parked",
                "in/new/rewritten",
                "in/new/unnoticed",
            ],
        )
        .await;
        let batch = worker.lease().await;
        worker
            .report(&batch, CommitRequest { failed: named(&batch, "in/new/parked"), ..Default::default() })
            .await
            .unwrap();
        cloud.put("in/new/rewritten", "other bytes");
        land(&cloud, &["in/new/unprocessed"]).await;
        cloud.plant("in/new/unnoticed", "rewritten, and the notice is lost");
        let mut archive = Feed::now(&service, &cloud.url("in/done")).await;

        Worker::new(
            &service,
            "s",
            cleaning(cloud.url("in/new"), CleanupMode::Move, Interval::default(), Some(cloud.url("in/done"))),
        )
        .await;
        assert_eq!(service.client.cleanup("s", false).await.unwrap().failed, 0);
        let (moved, distinct) = (
            worker.record("in/new/d/a b.csv").await,
            worker.record("in/new/taken.csv.gz").await.move_location.unwrap(),
        );
        assert_eq!(
            (moved.archive_mode, moved.move_location),
            (Some(CleanupMode::Move), Some(cloud.url("in/done/d/a b.csv")))
        );
        assert!(distinct.starts_with(&cloud.url("in/done/taken-")) && distinct.ends_with(".csv.gz"), "{distinct}");
        assert_eq!(
            cloud.keys()[2..],
            ["in/done/taken.csv.gz", "in/new/parked", "in/new/rewritten", "in/new/unnoticed", "in/new/unprocessed"],
            "{kind:?}"
        );
        cloud.drained().await;
        service.until_files(7).await;
        assert_eq!(archive.news().await, [""; 0], "its own copies are no arrivals");
    }
}

#[tokio::test]
async fn nothing_is_removed_before_its_time_or_while_any_consumer_needs_it() {
    let (cloud, service, worker) = deleting(&[]).await;
    let slow = Worker::new(&service, "slow", StreamOptions::new(cloud.url("in/a"))).await;
    service
        .client
        .put_trigger("t", &TriggerOptions { path: cloud.url("in/b"), job: "j".into(), ..Default::default() })
        .await
        .unwrap();
    service.client.pause_trigger("t").await.unwrap();
    land(&cloud, &["in/a/1", "in/b/2", "in/c/3"]).await;
    worker.drain().await;
    service.clock.advance(7 * DAY);
    assert_eq!(service.client.cleanup("s", false).await.unwrap().due, 0);

    service.clock.advance(DAY);
    until(async || cloud.keys() == ["in/a/1", "in/b/2"]).await;
    let leased = slow.lease().await;
    assert_eq!(service.client.cleanup("s", false).await.unwrap().kept, 2);
    slow.commit(&leased).await;
    service.client.resume_trigger("t").await.unwrap();
    until(async || service.client.cleanup("s", false).await.is_ok() && cloud.keys().is_empty()).await;

    land(&cloud, &["in/c/3"]).await;
    assert_eq!(keys(&worker.lease().await.files), ["in/c/3"], "a later file of that name is an arrival");
}

#[tokio::test]
async fn a_failure_is_shown_and_retried_and_causes_no_redelivery() {
    let (cloud, service, worker) = deleting(&["in/a"]).await;
    worker.drain().await;
    let options = cleaning(cloud.url("in"), CleanupMode::Move, Interval::default(), Some(cloud.url("done")));
    service.configure(&(cloud.location("in/") + "allow_cleanup = 'unconditional'"));
    service.client.reload().await.unwrap();
    cloud.state().faults.denied = vec!["delete"];
    Worker::new(&service, "s", options).await;
    assert!(service.refusal(&["stream", "cleanup", "s"]).await.contains("failed for 1"));
    assert!(
        worker.record("in/a").await.error.unwrap().contains("s3:DeleteObject")
            && worker.status().await.problem.is_some()
    );

    let mut service = service;
    service.clock.advance(8 * DAY);
    service.restart().await;
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(worker.next().await, None);
    cloud.state().faults.denied.clear();
    service.client.cleanup("s", false).await.unwrap();
    assert_eq!(
        (cloud.keys(), cloud.calls("copy")),
        (vec!["done/a".to_owned()], 1),
        "it resumes between the copy and the delete"
    );
}

#[tokio::test]
async fn a_refused_delete_is_tried_again_unasked() {
    let (cloud, service, worker) = deleting(&["in/a"]).await;
    service.configure(&(cloud.location("in/") + "allow_cleanup = 'unconditional'"));
    service.client.reload().await.unwrap();
    worker.drain().await;
    cloud.state().faults.denied = vec!["delete"];
    service.clock.advance(8 * DAY);
    until(async || worker.record("in/a").await.error.is_some_and(|error| error.contains("s3:DeleteObject"))).await;
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(worker.next().await, None);

    cloud.state().faults.denied.clear();
    service.clock.advance(DAY);
    until(async || cloud.keys().is_empty() && worker.status().await.problem.is_none()).await;
}

#[tokio::test]
async fn a_store_that_ignores_preconditions_is_left_alone() {
    let (cloud, service, worker) = deleting(&["in/a"]).await;
    cloud.state().faults.ignores_preconditions = true;
    worker.drain().await;
    service.clock.advance(9 * DAY);
    assert!(service.client.cleanup("s", false).await.unwrap_err().hint.contains("unconditional"));
    assert_eq!(service.client.cleanup("s", true).await.unwrap().files[0].outcome, "would be deleted");
    assert_eq!(cloud.keys(), ["in/a"]);
}

#[tokio::test]
async fn unsafe_settings_are_refused() {
    let (cloud, service, _) = deleting(&[]).await;
    let moving = |to: &str| cleaning(cloud.url("in"), CleanupMode::Move, Interval::default(), Some(to.into()));
    let too_soon = cleaning(cloud.url("in"), CleanupMode::Delete, Interval::days(7), None);
    for (options, cause) in [
        (too_soon, "more than 7 days"),
        (moving("s3://lake/in/done"), "outside"),
        (moving("s3://pond/done"), "same bucket"),
    ] {
        let error = service.client.put_stream("s", &options).await.unwrap_err();
        assert!(error.code == Code::BadRequest && error.detail.contains(cause), "{error}");
    }
    service.configure(&cloud.location("in/"));
    service.client.reload().await.unwrap();
    assert!(
        service.client.put_stream("s", &moving("s3://lake/done")).await.unwrap_err().hint.contains("allow_cleanup")
    );
    assert!(service.client.cleanup("s", false).await.is_err());
}

#[tokio::test]
async fn load_waits_for_the_cleanup_of_a_folder() {
    let service = Service::binary("[locations.lake]\nurl = 'in'\nallow_cleanup = true").await;
    let mut feed = Feed::now(&service, &format!("{}/done", service.inbox())).await;
    for (round, content) in ["first", "second"].into_iter().enumerate() {
        service.write("new/d/a.csv", content);
        service.until_files(round as u64 + 1).await;
        let options = [
            "--clean-source",
            "move",
            "--clean-source-retention",
            "0s",
            "--move-destination",
            "in/done",
            "--wait-for-cleanup",
        ];
        service.printed(&[&["load", "s", "in/new", "--available-now"], &options[..], &["--", "true"]].concat()).await;
        assert_eq!(service.path("in/new/d").read_dir().unwrap().count(), 0);
        service.until_files(round as u64 + 1).await;
    }
    assert_eq!(
        (service.read("in/done/d/a.csv"), service.path("in/done/d").read_dir().unwrap().count()),
        ("first".into(), 2)
    );
    assert_eq!(feed.news().await, [""; 0]);
}
