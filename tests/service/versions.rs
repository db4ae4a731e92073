//! Every content that a name has held is accounted for: delivered, parked, or passed over by choice.

use std::time::Duration;

use filetide::wire::*;

use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::{land, named};

async fn start(kind: Kind, allow_overwrites: Overwrites) -> (Cloud, Service, Table) {
    let cloud = Cloud::start(kind).await;
    let service = Service::on(
        &cloud,
        "settle = '200ms'\n[jobs.ok]\ncommand = ['true']\n[jobs.bad]\ncommand = ['false']\nretries = 0",
    )
    .await;
    let options = StreamOptions { allow_overwrites, ..StreamOptions::new(cloud.url("in")) };
    let table = Table::new(&service, options).await.reading_from(&cloud);
    (cloud, service, table)
}

async fn put_and_load(cloud: &Cloud, table: &mut Table, content: &'static str) -> Vec<String> {
    cloud.put("in/orders.csv", content);
    cloud.drained().await;
    table.load().await
}

#[tokio::test]
async fn a_replay_or_an_overwrite_replaces_only_the_last_file_of_a_reused_name() {
    let (cloud, service, mut table) = start(Kind::Aws, Overwrites::Replace).await;
    for content in ["same", "day 2", "same"] {
        cloud.delete("in/orders.csv");
        put_and_load(&cloud, &mut table, content).await;
    }
    assert_eq!(service.client.replay("s", &ReplayRequest::default()).await.unwrap().files, 1);
    assert_eq!(table.load().await, ["day 2", "same", "same"]);
    assert_eq!(put_and_load(&cloud, &mut table, "mended").await, ["day 2", "mended", "same"]);
}

#[tokio::test]
async fn two_files_of_one_name_never_share_an_identity_even_with_the_clock_standing_still() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on_manual_clock(&cloud.location("in/")).await;
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    let mut times = Vec::new();
    for _ in 0..3 {
        land(&cloud, &["in/a"]).await;
        times.extend(worker.drain().await.iter().map(|file| file.discovered_at));
        cloud.delete("in/a");
    }
    assert!(times.len() == 3 && times.is_sorted_by(|a, b| a < b), "{times:?}");
}

#[tokio::test]
async fn an_overwrite_is_parked_until_a_choice_settles_it() {
    for (choice, expected, skipped) in [
        (Overwrites::AsNew, &["day 1", "day 2", "day 3"][..], 0),
        (Overwrites::Replace, &["day 3"], 0),
        (Overwrites::PassOver, &["day 1"], 2),
    ] {
        let (cloud, service, mut table) = start(Kind::Aws, Overwrites::Park).await;
        put_and_load(&cloud, &mut table, "day 1").await;
        assert_eq!(put_and_load(&cloud, &mut table, "day 2").await, ["day 1"]);
        let record = table.worker.record("in/orders.csv").await;
        assert_eq!((record.state, table.parked().await), (FileState::Parked, 1));
        assert!(["true", "false", "as_new"].iter().all(|word| record.error.as_ref().unwrap().contains(word)));

        Worker::new(&service, "s", StreamOptions { allow_overwrites: choice, ..StreamOptions::new(cloud.url("in")) })
            .await;
        assert_eq!(table.parked().await, 0);
        table.load().await;
        assert_eq!(put_and_load(&cloud, &mut table, "day 3").await, expected);
        assert_eq!(table.worker.status().await.counts.skipped_overwrites, skipped);
    }
}

#[tokio::test]
async fn a_retry_offers_a_parked_overwrite_as_new_and_a_replay_never_offers_one() {
    let (cloud, service, mut table) = start(Kind::Aws, Overwrites::Park).await;
    put_and_load(&cloud, &mut table, "day 1").await;
    land(&cloud, &["in/orders.csv"]).await;
    assert_eq!(service.client.replay("s", &ReplayRequest::default()).await.unwrap().files, 0);
    assert_eq!(table.load().await, ["day 1"]);
    service.client.retry("s", &RetryRequest::default()).await.unwrap();
    assert_eq!((table.load().await, table.parked().await), (vec!["data".to_owned(), "day 1".to_owned()], 0));
}

#[tokio::test]
async fn an_overwrite_that_a_late_delete_shows_to_be_a_new_file_leaves_the_parked_ones() {
    let (cloud, _service, mut table) = start(Kind::Aws, Overwrites::Park).await;
    put_and_load(&cloud, &mut table, "day 1").await;
    let deleted = cloud.state().objects["in/orders.csv"].clone();
    let sequencer = cloud.next_generation();
    put_and_load(&cloud, &mut table, "day 2").await;
    assert_eq!(table.parked().await, 1);
    cloud.send(crate::cloud::Notice::Removed("in/orders.csv".into(), deleted, sequencer).for_aws());
    cloud.drained().await;
    assert_eq!((table.load().await, table.parked().await), (vec!["day 1".to_owned(), "day 2".to_owned()], 0));
}

#[tokio::test]
async fn the_same_bytes_under_a_new_generation_are_no_event_unless_a_delete_came_between() {
    let (cloud, _service, mut table) = start(Kind::Gcp, Overwrites::AsNew).await;
    put_and_load(&cloud, &mut table, "same").await;
    assert_eq!(put_and_load(&cloud, &mut table, "same").await, ["same"]);
    cloud.delete("in/orders.csv");
    cloud.put("in/orders.csv", "same");
    until(async || table.load().await == ["same", "same"]).await;
}

#[tokio::test]
async fn a_file_that_is_called_missing_but_exists_is_offered_again_and_then_parked() {
    let (cloud, service, mut table) = start(Kind::Aws, Overwrites::Park).await;
    land(&cloud, &["in/a"]).await;
    for _ in 0..2 {
        let batch = table.worker.lease().await;
        let report = CommitRequest { missing: named(&batch, "in/a"), ..Default::default() };
        table.worker.report(&batch, report).await.unwrap();
    }
    assert_eq!((table.load().await, table.parked().await), (vec![], 1));
    assert!(table.worker.record("in/a").await.error.unwrap().contains("still shows"));
    service.client.retry("s", &RetryRequest::default()).await.unwrap();
    assert_eq!(table.load().await, ["data"]);
}

#[tokio::test]
async fn a_trigger_parks_an_overwrite_and_starts_no_run_for_it() {
    let (cloud, service, _) = start(Kind::Aws, Overwrites::Park).await;
    land(&cloud, &["in/before"]).await;
    let options = TriggerOptions { path: cloud.url("in"), job: "ok".into(), ..Default::default() };
    service.client.put_trigger("t", &options).await.unwrap();
    land(&cloud, &["in/before"]).await;
    until(async || service.client.trigger("t").await.unwrap().parked == 1).await;
    assert_eq!(service.client.runs("t").await.unwrap().runs, []);

    service.client.put_trigger("t", &TriggerOptions { allow_overwrites: Overwrites::AsNew, ..options }).await.unwrap();
    let run = eventually(async || service.client.runs("t").await.unwrap().runs.pop()).await;
    assert_eq!((run.file_count, service.client.trigger("t").await.unwrap().parked), (1, 0));
}

#[tokio::test]
async fn narrowing_a_trigger_lets_its_parked_and_pending_files_go_on_record() {
    let (cloud, service, _) = start(Kind::Aws, Overwrites::Park).await;
    let wide = TriggerOptions {
        path: cloud.url("in"),
        job: "bad".into(),
        min_time_between_triggers_seconds: 3600.0,
        ..Default::default()
    };
    service
        .client
        .put_trigger("t", &TriggerOptions { wait_after_last_change_seconds: 3600.0, ..wide.clone() })
        .await
        .unwrap();
    land(&cloud, &["in/other/parked.csv", "in/kept/parked.json"]).await;
    service.client.put_trigger("t", &wide).await.unwrap();
    until(async || service.client.trigger("t").await.unwrap().parked == 2).await;
    land(&cloud, &["in/other/pending.csv", "in/kept/pending.json", "in/kept/pending.csv"]).await;

    let narrow = TriggerOptions { path: cloud.url("in/kept"), glob: Some("*.csv".into()), ..wide.clone() };
    let status = service.client.put_trigger("t", &narrow).await.unwrap();
    assert_eq!((status.parked, status.pending.files), (0, 1));
    let verdicts = service.client.explain(&cloud.url("in/kept/pending.json")).await.unwrap().consumers;
    let record = verdicts.into_iter().find(|verdict| verdict.kind == "trigger").unwrap().record.unwrap();
    assert_eq!(record.state, FileState::Dismissed);
    assert_eq!(service.client.put_trigger("t", &wide).await.unwrap().pending.files, 5);
}

#[tokio::test]
async fn on_azure_growth_and_renames_replace_the_delivery_that_they_continue() {
    let (cloud, _service, mut table) = start(Kind::Azure, Overwrites::Park).await;
    cloud.data_lake_write(Some("CreateFile"), "in/d/a", "");
    cloud.data_lake_write(Some("FlushWithClose"), "in/d/a", "some");
    table.load_until("some").await;
    cloud.data_lake_write(Some("FlushWithClose"), "in/d/a", "some more");
    assert_eq!(table.load_until("some more").await, ["some more"]);

    for (from, to, key) in [("in/d/a", "in/d/b", "in/d/b"), ("in/d/", "in/e/", "in/e/b")] {
        cloud.data_lake_rename(from, to);
        until(async || table.load().await.len() > 1 || table.deliveries.last().unwrap().key == key).await;
        assert_eq!(table.load().await, ["some more"]);
    }

    cloud.data_lake_write(Some("CreateFile"), "in/e/b", "");
    cloud.data_lake_write(Some("FlushWithClose"), "in/e/b", "made anew, and longer");
    until(async || table.load().await != ["some more"] || table.parked().await == 1).await;
    assert_eq!(table.load().await, ["some more"]);
}

#[tokio::test]
async fn an_append_blob_is_delivered_as_it_grows() {
    let (cloud, _service, mut table) = start(Kind::Azure, Overwrites::Park).await;
    cloud.make_append_blob("in/log");
    for content in ["some", "some more"] {
        cloud.data_lake_write(None, "in/log", content);
        assert_eq!(table.load_until(content).await, [content]);
    }
}

#[tokio::test]
async fn an_upload_that_shows_nothing_for_long_is_not_announced_empty_but_a_marker_counts() {
    let (cloud, service, mut table) = start(Kind::Azure, Overwrites::Park).await;
    let options = TriggerOptions {
        path: cloud.url("in"),
        job: "ok".into(),
        wait_for: Some("_DONE".into()),
        ..Default::default()
    };
    service.client.put_trigger("t", &options).await.unwrap();
    cloud.data_lake_write(Some("CreateFile"), "in/upload", "");
    cloud.data_lake_write(Some("CreateFile"), "in/_DONE", "");
    cloud.data_lake_write(Some("CreateFile"), "in/unclosed", "settles");
    assert_eq!(table.load_until("settles").await, ["settles"]);
    assert_eq!(eventually(async || service.client.runs("t").await.unwrap().runs.pop()).await.file_count, 1);

    cloud.data_lake_write(Some("FlushWithClose"), "in/upload", "whole");
    table.load_until("whole").await;
    assert!(table.deliveries.len() == 2 && !table.deliveries[1].replaces);
}

#[tokio::test]
async fn an_open_file_that_stays_empty_is_announced_after_a_day() {
    let cloud = Cloud::start(Kind::Azure).await;
    let service = Service::on_manual_clock(&cloud.location("in/")).await;
    cloud.data_lake_write(Some("CreateFile"), "in/empty", "");
    cloud.drained().await;
    service.clock.advance(DAY + Duration::from_secs(60));
    service.until_files(1).await;
}
