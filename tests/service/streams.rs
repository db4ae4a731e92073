//! Batches, leases and file states.

use std::time::Duration;

use filetide::Code;
use filetide::wire::*;

use crate::cloud::{Cloud, Kind, Notice};
use crate::cursors::expired;
use crate::harness::*;

const LEASE: Duration = Duration::from_secs(300);

async fn start(files: &[&str]) -> (Cloud, Service, StreamOptions) {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on_manual_clock(&cloud.location("in/")).await;
    land(&cloud, files).await;
    (cloud, service, StreamOptions::new("s3://lake/in"))
}

pub async fn land(cloud: &Cloud, keys: &[&str]) {
    keys.iter().for_each(|key| _ = cloud.put(key, "data"));
    cloud.drained().await;
}

pub fn named(batch: &Batch, key: &str) -> Vec<Reported> {
    vec![Reported::Url(batch.files.iter().find(|file| file.key == key).unwrap().url.clone())]
}

#[tokio::test]
async fn batches_keep_to_their_limits_and_the_byte_limit_is_soft() {
    let (cloud, service, options) = start(&[]).await;
    // They share one time, which therefore cannot be what a batch goes on from.
    (1..=5).for_each(|index| cloud.plant_old(&format!("in/{index}")));
    service.client.reconcile("lake").await.unwrap();
    let limits = [(2, None, vec![2, 2, 1]), (10, Some(7), vec![3, 2]), (10, Some(1), vec![1; 5])];
    for (index, (max_files_per_batch, max_bytes_per_batch, expected)) in limits.into_iter().enumerate() {
        let worker = Worker::new(
            &service,
            &format!("s{index}"),
            StreamOptions { max_files_per_batch, max_bytes_per_batch, ..options.clone() },
        )
        .await;
        let mut sizes = Vec::new();
        while let Some(batch) = worker.next().await {
            sizes.push(batch.files.len());
            assert_eq!(batch.id, sizes.len() as u64);
            worker.commit(&batch).await;
        }
        assert_eq!(sizes, expected);
    }
}

#[tokio::test]
async fn a_lapsed_lease_passes_to_the_next_worker_and_the_stale_commit_is_refused() {
    let names = Vec::from_iter((0..10).map(|index| format!("in/a{index}")));
    let (cloud, mut service, options) = start(&Vec::from_iter(names.iter().map(String::as_str))).await;
    let worker = Worker::new(&service, "s", options).await;
    let first = worker.lease().await;
    land(&cloud, &["in/b"]).await;
    service.clock.advance(LEASE / 2);
    service.client.renew("s", &LeaseRequest { batch: 1, lease: first.lease.clone() }).await.unwrap();
    service.clock.advance(LEASE * 3 / 4);
    service.restart().await;
    assert_eq!(worker.next().await, None);

    service.clock.advance(LEASE);
    let second = worker.lease().await;
    assert_eq!((second.id, &second.files, &second.history), (1, &first.files, &first.history));
    assert_eq!(worker.report(&first, CommitRequest::default()).await.unwrap_err().code, Code::LeaseLost);
    worker.commit(&second).await;
    worker.commit(&second).await;
    assert!(service.client.batch("s", 1).await.unwrap().committed);
    let third = worker.lease().await;
    assert_eq!((keys(&third.files), third.previous_history), (vec!["in/b"], Some(first.history)));
}

#[tokio::test]
async fn batches_in_flight_commit_in_any_order_and_a_released_one_comes_back() {
    let (_cloud, service, options) = start(&["in/a", "in/b", "in/c"]).await;
    let worker =
        Worker::new(&service, "s", StreamOptions { max_files_per_batch: 1, max_in_flight: 2, ..options }).await;
    let (first, second) = (worker.lease().await, worker.lease().await);
    assert_eq!(worker.next().await, None);
    worker.commit(&second).await;
    let status = worker.status().await;
    assert_eq!((status.in_flight[0].id, status.counts.committed, status.backlog.unwrap().files), (1, 1, 2));
    service.client.release("s", &LeaseRequest { batch: 1, lease: first.lease }).await.unwrap();
    assert_eq!(keys(&worker.drain().await), ["in/a", "in/c"]);
}

#[tokio::test]
async fn available_now_takes_what_was_there_and_waits_for_a_dead_workers_batch() {
    let (cloud, service, options) = start(&["in/a", "in/b"]).await;
    let worker =
        Worker::new(&service, "s", StreamOptions { max_files_per_batch: 1, max_in_flight: 2, ..options }).await;
    let request = NextRequest { wait: None, until: Some(worker.status().await.head) };
    let next = async || service.client.next("s", &request).await.unwrap();
    let _dead = worker.lease().await;
    land(&cloud, &["in/later"]).await;
    worker.commit(&next().await.batch.unwrap()).await;
    assert!(matches!(next().await, Next { batch: None, pending: true, .. }));
    service.clock.advance(LEASE);
    worker.commit(&next().await.batch.unwrap()).await;
    assert!(matches!(next().await, Next { batch: None, pending: false, .. }));
    assert_eq!(keys(&worker.drain().await), ["in/later"]);
}

#[tokio::test]
async fn a_backfill_during_the_first_listing_gets_each_file_once() {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..1000).for_each(|index| cloud.plant_old(&format!("in/{index}")));
    cloud.state().faults =
        crate::cloud::Faults { page_size: Some(50), pages_until_failure: Some(10), ..Default::default() };
    let service = Service::on(&cloud, "").await;
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    let mut files = worker.drain().await;
    (0..100).for_each(|index| _ = cloud.put(&format!("in/{index}-new"), "data"));
    cloud.state().faults.pages_until_failure = None;
    service.until_files(1100).await;
    files.extend(worker.drain().await);
    assert_eq!(keys(&files), cloud.keys());
}

#[tokio::test]
async fn overwrites_and_hidden_files_are_counted_and_explained() {
    let (cloud, service, options) = start(&["in/old"]).await;
    let passes_over = StreamOptions { allow_overwrites: Overwrites::PassOver, ..options.clone() };
    let plain =
        Worker::new(&service, "plain", StreamOptions { include_existing_files: Some(false), ..passes_over }).await;
    let every = Worker::new(
        &service,
        "every",
        StreamOptions { allow_overwrites: Overwrites::Replace, glob: Some("*.csv".into()), ..options.clone() },
    )
    .await;
    land(&cloud, &["in/config.csv", "in/_SUCCESS"]).await;
    assert_eq!(
        (keys(&plain.drain().await), keys(&every.drain().await)),
        (vec!["in/config.csv"], vec!["in/config.csv"])
    );
    land(&cloud, &["in/config.csv"]).await;
    assert_eq!(plain.drain().await, []);
    assert!(every.drain().await[0].replaces);

    let counts = plain.status().await.counts;
    assert_eq!((counts.committed, counts.skipped_overwrites, counts.skipped_hidden), (1, 1, 1));
    for (key, reasons) in [
        ("config.csv", ["batch 2", "overwrite"]),
        ("old", ["glob", "no existing files"]),
        ("_SUCCESS", ["glob", "hidden"]),
    ] {
        let consumers = service.client.explain(&format!("s3://lake/in/{key}")).await.unwrap().consumers;
        assert!(
            consumers.len() == 2
                && consumers.iter().zip(reasons).all(|(consumer, reason)| consumer.reason.contains(reason)),
            "{consumers:?}"
        );
    }
    let changed = StreamOptions { include_existing_files: Some(true), ..options };
    assert_eq!(service.client.put_stream("plain", &changed).await.unwrap_err().code, Code::Conflict);
}

#[tokio::test]
async fn a_changed_filter_path_queue_or_root_loses_and_repeats_nothing() {
    let (cloud, service, _) = start(&["in/a/1.csv", "in/a/2.json", "in/b/3.csv"]).await;
    let narrow = StreamOptions { glob: Some("*.csv".into()), ..StreamOptions::new("s3://lake/in/a") };
    assert_eq!(keys(&Worker::new(&service, "s", narrow.clone()).await.drain().await), ["in/a/1.csv"]);
    assert_eq!(
        keys(&Worker::new(&service, "s", StreamOptions::new("s3://lake/in/a")).await.drain().await),
        ["in/a/2.json"]
    );
    Worker::new(&service, "s", narrow).await;
    let worker = Worker::new(&service, "s", StreamOptions::new("s3://lake/in")).await;
    assert_eq!(keys(&worker.drain().await), ["in/b/3.csv"]);

    cloud.plant("in/during-the-change", "data");
    service.configure(&format!("{}queue = '{}-2'", cloud.listed_location(""), cloud.queue_name()));
    service.client.reload().await.unwrap();
    service.until_files(4).await;
    assert_eq!(keys(&worker.drain().await), ["in/during-the-change"]);
}

#[tokio::test]
async fn a_stream_left_idle_past_retention_catches_up_by_itself() {
    let (cloud, service, options) = start(&["in/done", "in/made-anew"]).await;
    let worker = Worker::new(&service, "s", options).await;
    worker.drain().await;
    let feed = Feed::now(&service, "s3://lake/in").await;
    cloud.delete("in/made-anew");
    land(&cloud, &["in/done", "in/made-anew", "in/new"]).await;
    service.clock.advance(30 * DAY);
    expired(&service, &feed).await;
    assert_eq!(worker.record("in/new").await.state, FileState::Pending);
    assert_eq!(worker.status().await.backlog.map(|backlog| (backlog.files, backlog.bytes)), Some((2, 8)));
    assert_eq!(keys(&worker.drain().await), ["in/made-anew", "in/new"]);
}

#[tokio::test]
async fn reported_files_are_parked_recorded_as_missing_or_offered_at_their_new_version() {
    let (cloud, service, options) = start(&["in/bad", "in/good", "in/rewritten", "in/vanished"]).await;
    let worker = Worker::new(&service, "s", options).await;
    let batch = worker.lease().await;
    cloud.state().objects.remove("in/vanished");
    let rewritten = cloud.plant("in/rewritten", "other");
    let stranger = CommitRequest { failed: vec![Reported::Url("s3://lake/in/stranger".into())], ..Default::default() };
    assert_eq!(worker.report(&batch, stranger).await.unwrap_err().code, Code::BadRequest);
    let failed = vec![Reported::Detailed { url: "s3://lake/in/bad".into(), error: Some("line 3".into()) }];
    let report = CommitRequest {
        failed,
        missing: named(&batch, "in/vanished"),
        superseded: named(&batch, "in/rewritten"),
        ..Default::default()
    };
    worker.report(&batch, report).await.unwrap();

    let again = worker.lease().await;
    assert_eq!(
        again.files.iter().map(|file| (&file.version, file.replaces)).collect::<Vec<_>>(),
        [(&rewritten.version(Kind::Aws), false)]
    );
    worker.commit(&again).await;
    assert_eq!(worker.record("in/vanished").await.state, FileState::Missing);
    assert_eq!(worker.record("in/bad").await.error.as_deref(), Some("line 3"));
    assert!(worker.record("in/good").await.commit_time.is_some());
    assert_eq!((worker.next().await, worker.status().await.counts.parked), (None, 1));

    assert!(service.printed(&["stream", "retry", "s"]).await.contains("offered again: 1."));
    assert_eq!((keys(&worker.drain().await), worker.status().await.counts.parked), (vec!["in/bad"], 0));
}

#[tokio::test]
async fn an_import_skips_what_another_loader_committed_and_a_replay_offers_a_range_again() {
    let (cloud, service, _) = start(&["in/a,1", "in/discovered-only"]).await;
    cloud.plant_old("in/not-yet-listed");
    let export = "\u{feff}path;size;commit_time\r\n\"s3://lake/in/a,1\";4;2026-01-01\r\ns3://lake/in/discovered-only;4;null\r\ns3://lake/in/not-yet-listed;3;2026-01-01\r\n";
    std::fs::write(service.path("state.csv"), export).unwrap();
    std::fs::write(
        service.path("state.json"),
        r#"{"path": "s3://lake/in/discovered-only"} {"path": "s3://lake/in/a%2C1", "Commit Time": 17}"#,
    )
    .unwrap();
    let imported = service.printed(&["stream", "import", "s", "state.json", "--path", "s3://lake/in", "--json"]).await;
    assert_eq!(imported.trim(), r#"{"files":1,"skipped":1,"unknown":0,"sample":["s3://lake/in/a,1"]}"#);
    service.printed(&["stream", "import", "s", "state.csv", "--path", "s3://lake/in"]).await;
    service.client.reconcile("lake").await.unwrap();
    service.clock.advance(DAY);
    let worker = Worker { client: service.client.clone(), name: "s".into() };
    assert_eq!(keys(&worker.drain().await), ["in/discovered-only"]);

    let replay = |dry_run| ReplayRequest { from: Some(service.clock.now()), to: None, dry_run };
    assert_eq!(service.client.replay("s", &replay(true)).await.unwrap().files, 1);
    assert_eq!(worker.next().await, None);
    service.client.replay("s", &replay(false)).await.unwrap();
    assert_eq!(
        worker.drain().await.iter().map(|file| (&file.key[..], file.replaces)).collect::<Vec<_>>(),
        [("in/discovered-only", true)]
    );
}

#[tokio::test]
async fn old_batches_and_the_records_of_deleted_files_are_forgotten_and_nothing_repeats() {
    let (cloud, service, options) = start(&[]).await;
    (0..120).for_each(|index| _ = cloud.put(&format!("in/{index:03}"), "data"));
    cloud.drained().await;
    let worker = Worker::new(&service, "s", StreamOptions { max_files_per_batch: 1, ..options.clone() }).await;
    worker.drain().await;
    (10..120).for_each(|index| cloud.delete(&format!("in/{index:03}")));
    cloud.drained().await;
    until(async || {
        service.clock.advance(DAY);
        service.client.batch("s", 1).await.is_err()
    })
    .await;
    let kept = service.client.stream_files("s", &StreamFilesQuery::default()).await.unwrap().files;
    assert!(kept.len() == 10 && kept.iter().all(|file| file.state == FileState::Committed));
    assert_eq!(service.client.batch("s", 20).await.unwrap_err().code, Code::NotFound);
    assert!(service.client.batch("s", 21).await.is_ok(), "the last 100 are kept, however old");
    assert_eq!(Worker::new(&service, "s", StreamOptions { include_hidden: true, ..options }).await.next().await, None);
}

#[tokio::test]
async fn a_stream_that_starts_now_keeps_its_pending_files_when_its_locations_root_changes() {
    let cloud = Cloud::start(Kind::Aws).await;
    cloud.plant_old("in/existing");
    let service = Service::on(&cloud, "").await;
    let worker = Worker::new(
        &service,
        "s",
        StreamOptions { include_existing_files: Some(false), ..StreamOptions::new(cloud.url("in")) },
    )
    .await;
    land(&cloud, &["in/pending"]).await;
    service.configure(&cloud.location(""));
    service.client.reload().await.unwrap();
    service.client.reconcile("lake").await.unwrap();
    cloud.plant_old("in/slow-upload");
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(keys(&worker.drain().await), ["in/pending", "in/slow-upload"]);
}

#[tokio::test]
async fn an_upload_that_ends_after_a_later_file_was_committed_is_found_by_a_listing() {
    let (cloud, service, options) = start(&["in/z-later"]).await;
    let worker = Worker::new(&service, "s", options).await;
    assert_eq!(keys(&worker.drain().await), ["in/z-later"]);
    cloud.plant_old("in/a-slow-upload");
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(keys(&worker.drain().await), ["in/a-slow-upload"]);
}

#[tokio::test]
async fn the_same_bytes_uploaded_again_are_not_offered_and_that_is_explained() {
    let (cloud, service, options) = start(&[]).await;
    let worker = Worker::new(&service, "s", StreamOptions { allow_overwrites: Overwrites::Replace, ..options }).await;
    let object = cloud.put("in/a", "data");
    worker.commit(&worker.lease().await).await;
    let sequencers = [object.generation, cloud.next_generation()].map(|number| format!("{number:018X}"));
    cloud.send(Notice::Written("in/a".into(), object).for_aws().replace(&sequencers[0], &sequencers[1]));
    cloud.drained().await;
    assert_eq!(worker.next().await, None);
    let verdict = service.client.explain("s3://lake/in/a").await.unwrap().consumers.remove(0);
    assert_eq!((verdict.delivered, &verdict.reason[..]), (true, "it was committed in batch 1"));
}
