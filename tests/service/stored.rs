//! Data that a released version stored opens whole. The folders in `fixtures/data` are never written again;
//! `FILETIDE_NEW_FORMAT=1` adds the one for a format that has none yet.

use std::fs;
use std::path::{Path, PathBuf};

use filetide::cache::{CACHE_FILE, FORMAT};
use filetide::model::Time;
use filetide::wire::*;

use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::{land, named};

const TIME: Time = Time(1_798_761_600_000);

fn stored(format: u64) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/data/format-{format}"))
}

fn service(cloud: &Cloud) -> Service {
    Service::new(&(cloud.location("in/") + "[jobs.j]\ncommand = ['true']")).at(TIME)
}

async fn write_current_format() {
    let cloud = Cloud::start(Kind::Aws).await;
    cloud.plant_old("in/existing");
    let service = service(&cloud).started().await;
    let feed = Feed::now(&service, "s3://lake/in").await;
    let worker = Worker::new(&service, "s", StreamOptions::new("s3://lake/in")).await;
    let trigger = TriggerOptions {
        path: "s3://lake/in".into(),
        job: "j".into(),
        min_time_between_triggers_seconds: 900.0,
        ..Default::default()
    };
    service.client.put_trigger("t", &trigger).await.unwrap();
    land(&cloud, &["in/parked"]).await;
    until(async || service.client.runs("t").await.unwrap().runs.iter().any(|run| run.finished_at.is_some())).await;
    let batch = worker.lease().await;
    worker.report(&batch, CommitRequest { failed: named(&batch, "in/parked"), ..Default::default() }).await.unwrap();
    land(&cloud, &["in/leased é"]).await;
    worker.lease().await;
    cloud.send("unreadable");
    cloud.delete("in/existing");
    land(&cloud, &["in/pending"]).await;

    fs::create_dir(stored(FORMAT)).unwrap();
    fs::write(stored(FORMAT).join("cursor"), feed.query.cursor.unwrap()).unwrap();
    service.client.backup(&mut tokio::fs::File::create(stored(FORMAT).join(CACHE_FILE)).await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn every_stored_format_opens_with_its_cursors_streams_and_triggers() {
    if std::env::var_os("FILETIDE_NEW_FORMAT").is_some() {
        write_current_format().await;
    }
    for format in 1..=FORMAT {
        let cloud = Cloud::start(Kind::Aws).await;
        cloud.state().faults.denied = vec!["list"];
        let service = service(&cloud);
        fs::create_dir(service.path("filetide-data")).unwrap();
        fs::copy(stored(format).join(CACHE_FILE), service.path("filetide-data").join(CACHE_FILE)).unwrap();
        let service = service.started().await;

        let mut feed = Feed::existing(&service, "s3://lake/in");
        assert_eq!(feed.clone().news().await, ["created in/leased é", "created in/parked", "created in/pending"]);
        feed.query.cursor = Some(fs::read_to_string(stored(format).join("cursor")).unwrap());
        assert_eq!(
            feed.news().await,
            ["created in/leased é", "created in/parked", "created in/pending", "deleted in/existing"]
        );
        assert_eq!(service.client.quarantine("lake").await.unwrap().messages[0].body, "unreadable");

        let worker = Worker { client: service.client.clone(), name: "s".into() };
        assert_eq!(
            (worker.record("in/existing").await.commit_time, worker.record("in/parked").await.state),
            (Some(TIME), FileState::Parked)
        );
        assert_eq!(worker.next().await, None);
        service.clock.advance(DAY);
        assert_eq!(keys(&worker.drain().await), ["in/leased é", "in/pending"]);
        let runs =
            eventually(async || Some(service.client.runs("t").await.unwrap().runs).filter(|runs| runs.len() == 2))
                .await;
        assert_eq!((runs[1].file_count, runs[1].status, runs[0].file_count), (1, RunStatus::Succeeded, 2));
    }
}

/// The backup was made by version 0.1.0, the day before `DAY_AFTER`. The streams `unset` and `replacing` had committed
/// `in/a` when it was overwritten. `unset` passed that over and called `in/b` missing; `replacing` has it in flight.
#[tokio::test]
async fn the_upgrade_from_format_1_parks_what_was_passed_over_and_names_what_is_replaced() {
    const DAY_AFTER: Time = Time(1_799_193_600_000);
    let cloud = Cloud::start(Kind::Aws).await;
    let first_version = cloud.plant("in/a", "first").version(Kind::Aws);
    cloud.plant("in/b", "data");
    cloud.plant("in/a", "second");
    cloud.state().faults.denied = vec!["list"];
    let service = service(&cloud).at(DAY_AFTER);
    fs::create_dir(service.path("filetide-data")).unwrap();
    fs::copy(stored(1).join("overwrites.redb"), service.path("filetide-data").join(CACHE_FILE)).unwrap();
    let service = service.started().await;

    let [unset, replacing] =
        ["unset", "replacing"].map(|name| Worker { client: service.client.clone(), name: name.into() });
    assert_eq!(keys(&unset.drain().await), ["in/b"]);
    assert_eq!(unset.record("in/a").await.state, FileState::Parked);
    let files = replacing.drain().await;
    assert_eq!(keys(&files), ["in/a"]);
    assert_eq!(files[0].replaced.as_ref().unwrap().version, first_version);
}
