//! `filetide load`

use filetide::wire::{FileState, StreamOptions, StreamStatus};

use crate::cloud::{Cloud, Kind};
use crate::harness::*;

/// Appends its batch to the file `sink`, unless a file in it has "bad" in its name.
const SINK: &str = r#"batch=$(cat); case "$batch" in *'"key":"bad'*) exit 3;; esac; echo "$batch" >> sink"#;

async fn start(files: &[&str]) -> (Service, Worker) {
    let service = Service::binary("[locations.lake]\nurl = 'in'").await;
    files.iter().for_each(|key| service.write(key, "data"));
    service.until_files(files.len() as u64).await;
    let worker = Worker { client: service.client.clone(), name: "s".into() };
    (service, worker)
}

fn load<'a>(options: &[&'a str], script: &'a str) -> Vec<&'a str> {
    [&["load", "s", "in", "--available-now", "--retries", "0"], options, &["--", "sh", "-c", script]].concat()
}

fn sunk(service: &Service) -> Vec<String> {
    let files: Vec<_> =
        serde_json::Deserializer::from_str(&service.read("sink")).into_iter().map(Result::unwrap).collect();
    keys(&files).into_iter().map(Into::into).collect()
}

#[tokio::test]
async fn one_bad_file_is_parked_and_the_others_load_once() {
    for batch_size in ["1", "1000"] {
        let (service, worker) = start(&["$(touch x)", "bad", "c", "d", "e"]).await;
        service.printed(&load(&["--max-files-per-batch", batch_size], SINK)).await;
        assert_eq!(sunk(&service), ["$(touch x)", "c", "d", "e"]);
        let bad = worker.record("bad").await;
        assert!(bad.state == FileState::Parked && bad.error.unwrap().contains('3'));

        service.printed(&["stream", "retry", "s", "in/bad"]).await;
        service.printed(&load(&[], "cat >> sink")).await;
        assert_eq!(sunk(&service).len(), 5);
    }
}

#[tokio::test]
async fn a_batch_is_tried_again_before_it_is_narrowed_and_a_parked_file_is_retried_alone() {
    let (service, worker) = start(&["a", "bad", "bad-too", "d", "e"]).await;
    let script =
        format!(r#"{}; {}"#, "batch=$(cat); echo \"$batch\" | wc -l >> sizes", &SINK["batch=$(cat); ".len()..]);
    service.printed(&["load", "s", "in", "--available-now", "--retries", "2", "--", "sh", "-c", &script]).await;
    assert_eq!(service.read("sizes").lines().filter(|size| *size == "5").count(), 3);
    assert_eq!(sunk(&service), ["a", "d", "e"]);

    service.printed(&["stream", "retry", "s", "in/bad"]).await;
    assert_eq!((keys(&worker.drain().await), worker.status().await.counts.parked), (vec!["bad"], 1));
}

#[tokio::test]
async fn a_bad_file_that_comes_first_and_alone_does_not_block_the_stream() {
    let (service, worker) = start(&["bad", "good"]).await;
    service.printed(&load(&["--max-files-per-batch", "1"], SINK)).await;
    assert_eq!((sunk(&service), worker.status().await.counts.parked), (vec!["good".to_owned()], 1));
}

#[tokio::test]
async fn a_worker_that_fails_on_everything_stops_and_parks_nothing() {
    let names: Vec<_> = (0..12).map(|index| format!("f{index}")).collect();
    for (count, batch_size, script) in
        [(1, "9", "exit 1"), (3, "9", "! read line"), (12, "1", "! read line"), (12, "99", "exit 1")]
    {
        let (service, worker) = start(&names[..count].iter().map(String::as_str).collect::<Vec<_>>()).await;
        assert!(
            service
                .refusal(&load(&["--max-files-per-batch", batch_size], script))
                .await
                .contains("fails on every file")
        );
        assert_eq!(worker.status().await.counts.parked, 0);
        service.printed(&load(&[], SINK)).await;
        assert_eq!(sunk(&service).len(), count);
    }
}

#[tokio::test]
async fn a_slow_command_keeps_its_lease_and_a_stopped_one_gives_it_back() {
    let (service, worker) = start(&["a"]).await;
    let mut loader = service
        .command(&load(&["--lease-duration", "3s"], "sleep 600"))
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let lease_end = async || service.client.stream("s").await.ok()?.in_flight.pop().map(|batch| batch.lease_expires_at);
    let first = eventually(lease_end).await;
    until(async || lease_end().await > Some(first)).await;
    rustix::process::kill_process(
        rustix::process::Pid::from_raw(loader.id().unwrap() as i32).unwrap(),
        rustix::process::Signal::TERM,
    )
    .unwrap();
    assert!(!loader.wait().await.unwrap().success());
    assert_eq!(worker.next().await.map(|batch| batch.attempts), Some(2));
}

#[tokio::test]
async fn available_now_lists_a_location_without_a_queue_first() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::binary(&cloud.listed_location("in/")).await;
    Worker::new(&service, "s", StreamOptions { glob: Some("*.csv".into()), ..StreamOptions::new("s3://lake/in") })
        .await;
    for count in 1..=2 {
        cloud.plant(&format!("in/{count}.csv"), "data");
        cloud.plant(&format!("in/{count}.json"), "data");
        service.printed(&["load", "s", "s3://lake/in", "--available-now", "--", "sh", "-c", SINK]).await;
        assert_eq!(sunk(&service).len(), count);
    }
}

#[tokio::test]
async fn available_now_waits_for_files_that_are_still_settling() {
    let service = Service::new("[locations.lake]\nurl = 'in'\nsettle = '2s'");
    service.write("fresh", "data");
    let service = service.started().await;
    service.printed(&load(&[], SINK)).await;
    assert_eq!(sunk(&service), ["fresh"]);
}

#[tokio::test]
async fn a_command_that_skips_the_batch_ids_that_it_knows_loses_nothing_while_narrowing() {
    let known_ids = r#"grep -qx "$FILETIDE_BATCH" known && exit 0; SINK; echo "$FILETIDE_BATCH" >> known"#;
    let highest_id =
        r#"[ "$FILETIDE_BATCH" -le "$(cat last || echo 0)" ] && exit 0; SINK; echo "$FILETIDE_BATCH" > last"#;
    for recipe in [known_ids, highest_id] {
        let (service, worker) = start(&["a", "bad", "bad-too", "d", "e", "f", "g", "h"]).await;
        service.printed(&load(&[], &recipe.replace("SINK", SINK))).await;
        assert_eq!(sunk(&service), ["a", "d", "e", "f", "g", "h"]);
        let StreamStatus { counts, in_flight, .. } = worker.status().await;
        assert_eq!((counts.committed, counts.parked, in_flight.len()), (6, 2, 0));
    }
}

#[tokio::test]
async fn a_loader_that_dies_while_narrowing_repeats_only_a_part_under_its_own_id() {
    for dies_in_run in ["1", "2"] {
        let (service, _) = start(&["a", "bad", "c", "d", "e"]).await;
        let script = format!(
            r#"grep -qx "$FILETIDE_BATCH" known && exit 0; {SINK}; echo "$FILETIDE_BATCH" >> known
               [ "$(wc -l < known)" != {dies_in_run} ] || kill -9 $PPID"#
        );
        assert!(!service.run(&load(&["--lease-duration", "1s"], &script)).await.status.success());
        // The batch would now load whole.
        let lenient = script.replace("exit 3", "");
        service.printed(&load(&["--lease-duration", "5m"], &lenient.replace("kill -9 $PPID", "true"))).await;
        assert_eq!(sunk(&service), ["a", "bad", "c", "d", "e"]);
    }
}

#[tokio::test]
async fn a_loader_that_is_stopped_ends_its_commands_whole_process_group() {
    let (service, _) = start(&["a"]).await;
    let script = "(sleep 600 & echo $! >grandchild.new; mv grandchild.new grandchild; wait); true";
    let mut loader = service.command(&load(&[], script)).spawn().unwrap();
    let grandchild = eventually(async || service.read("grandchild").trim().parse().ok()).await;
    let id = rustix::process::Pid::from_raw(loader.id().unwrap() as i32).unwrap();
    rustix::process::kill_process(id, rustix::process::Signal::TERM).unwrap();
    loader.wait().await.unwrap();
    crate::triggers::until_ended(grandchild).await;
}
