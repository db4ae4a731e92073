//! `kill -9` under load.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use filetide::client::{Failure, Handler, LoadOptions, Report};
use filetide::model::Interval;
use filetide::wire::{Batch, File, Kind as EventKind, StreamOptions};
use parking_lot::Mutex;

use crate::cloud::{Cloud, Kind};
use crate::harness::*;

const FILES: usize = 100_000;

fn key(index: usize) -> String {
    format!("in/day={:02}/part-{index}.json", index % 7)
}

/// `FILETIDE_KILLS` sets how many.
#[tokio::test(flavor = "multi_thread")]
async fn kills_during_a_drain_lose_and_repeat_nothing_and_old_cursors_go_on() {
    let kills = std::env::var("FILETIDE_KILLS").map_or(10, |kills| kills.parse().unwrap());
    let cloud = Cloud::start(Kind::Aws).await;
    let mut service = Service::on(&cloud, "").await;
    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    let (mut from_the_start, mut events, lists) = (feed.clone(), Vec::new(), cloud.calls("list"));
    cloud.state().faults = crate::cloud::Faults { repeats: 0.02, reorders: true, ..Default::default() };
    (0..FILES).for_each(|index| _ = cloud.put(&key(index), "data"));

    let mut files = FILES;
    for left in (1..=kills).rev() {
        events.extend(feed.page().await.unwrap().events);
        // A quick machine must not run out of backlog before the last kill.
        while cloud.unacknowledged() < 3000 {
            cloud.put(&key(files), "data");
            files += 1;
        }
        let (waiting, received) = (cloud.unacknowledged(), cloud.calls("receive"));
        until(async || {
            cloud.calls("receive") > received && cloud.unacknowledged() <= waiting - waiting / (2 * left + 2)
        })
        .await;
        service.kill_and_restart().await;
    }
    cloud.drained().await;
    events.extend(feed.events().await);

    assert!(events.iter().all(|event| event.kind == EventKind::Created));
    assert_eq!(
        (events.len(), events.iter().map(|event| &event.file.key).collect::<HashSet<_>>().len()),
        (files, files)
    );
    assert!(from_the_start.events().await == events);
    assert_eq!(cloud.calls("list"), lists, "no listing covered up a loss");
}

/// Stores a batch's files and its id in one step, as a database transaction would.
#[derive(Clone, Default)]
struct Sink(Arc<Mutex<BTreeMap<u64, Vec<String>>>>);

impl Handler for Sink {
    async fn load(&mut self, batch: &Batch, files: &[File]) -> Result<Report, Failure> {
        let keys: Vec<_> = files.iter().map(|file| file.key.clone()).collect();
        tokio::time::sleep(Duration::from_millis(2)).await;
        assert!(*self.0.lock().entry(batch.id).or_insert(keys.clone()) == keys, "a batch is offered again unchanged");
        tokio::time::sleep(Duration::from_millis(2)).await;
        Ok(Report::default())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_service_and_two_workers_killed_at_random_a_transactional_sink_has_each_file_once() {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..FILES).filter(|index| index % 5 > 0).for_each(|index| cloud.plant_old(&key(index)));
    (0..FILES).step_by(5).for_each(|index| _ = cloud.put(&key(index), "data"));
    let mut service = Service::new(&cloud.location("in/"));
    service.start().await;
    let stream = StreamOptions {
        max_files_per_batch: 250,
        max_in_flight: 4,
        lease_duration: Interval(Duration::from_millis(300)),
        ..StreamOptions::new(cloud.url("in"))
    };
    let (sink, client, mut random) = (Sink::default(), service.client.clone(), fastrand::Rng::with_seed(4));
    let start_worker = || {
        let (client, stream, mut sink) = (client.clone(), stream.clone(), sink.clone());
        tokio::spawn(async move {
            client.load("s", &stream, &LoadOptions::default(), &mut sink, std::future::pending()).await
        })
    };
    let (mut workers, mut kills) = ([start_worker(), start_worker()], [0; 3]);
    let loaded = || sink.0.lock().values().map(Vec::len).sum::<usize>();
    while loaded() < FILES {
        let goal = FILES.min(loaded() + random.usize(1..3000));
        until(async || loaded() >= goal).await;
        let victim = random.usize(..3);
        kills[victim] += 1;
        match workers.get_mut(victim) {
            Some(worker) => {
                let killed = std::mem::replace(worker, start_worker());
                killed.abort();
                assert!(!killed.await.is_err_and(|error| error.is_panic()));
            }
            None => service.kill_and_restart().await,
        }
        workers.iter_mut().filter(|worker| worker.is_finished()).for_each(|worker| *worker = start_worker());
    }
    cloud.drained().await;
    until(async || client.stream("s").await.unwrap().backlog.unwrap().files == 0).await;

    assert!(kills.iter().all(|count| *count >= 3), "{kills:?}");
    let mut keys: Vec<_> = sink.0.lock().values().flatten().cloned().collect();
    keys.sort();
    assert!(keys == cloud.keys());
    assert_eq!(client.stream("s").await.unwrap().counts.committed, FILES as u64);
}
