//! Memory and disk follow what is live, and not what has passed through.

use std::time::Duration;

use filetide::wire::{Presence, StreamOptions};

use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::land;

/// The number of files that come and go in a test of churn.
fn churn(usual: usize) -> usize {
    std::env::var("FILETIDE_CHURN").map_or(usual, |files| files.parse().unwrap())
}

async fn is_forgotten(service: &Service, url: &str) -> bool {
    let known = service.client.explain(url).await.unwrap();
    known.state == Presence::Unknown && known.consumers.iter().all(|consumer| consumer.record.is_none())
}

/// The highest of the first half, and of the second.
fn halves(samples: &[u64]) -> [u64; 2] {
    let (early, late) = samples.split_at(samples.len() / 2);
    [early, late].map(|half| *half.iter().max().unwrap())
}

#[tokio::test]
async fn the_disk_is_reused_once_deleted_files_have_passed_retention() {
    const ROUNDS: usize = 10;
    let (cloud, files) = (Cloud::start(Kind::Aws).await, churn(20_000) / ROUNDS);
    let service = Service::on_manual_clock(&cloud.location("in/")).await;
    let options = StreamOptions { max_files_per_batch: files / 100, ..StreamOptions::new(cloud.url("in")) };
    let (worker, mut disk) = (Worker::new(&service, "s", options).await, Vec::new());
    for round in 0..ROUNDS {
        let keys: Vec<_> = (0..files).map(|index| format!("in/{round}/{index:0100}")).collect();
        land(&cloud, &keys.iter().map(String::as_str).collect::<Vec<_>>()).await;
        assert_eq!(worker.drain().await.len(), files);
        keys.iter().for_each(|key| cloud.delete(key));
        cloud.drained().await;
        disk.push(service.disk());
        until(async || {
            service.clock.advance(Duration::from_secs(43_200));
            is_forgotten(&service, &cloud.url(&keys[files - 1])).await
        })
        .await;
    }
    let [early, late] = halves(&disk);
    println!("{} files: {early} bytes on disk in the first half, {late} in the second", files * ROUNDS);
    // With nothing reused it would double. The file grows in steps of up to a megabyte, which on a busy machine can
    // come late: the second half has then been 1.0 to 1.49 times the first.
    assert!(late <= early * 3 / 2, "{disk:?}");
}

#[tokio::test]
async fn in_a_soak_of_the_real_binary_memory_and_disk_level_off() {
    const FILES: usize = 1000;
    /// Rounds that may wait for their retention at once.
    const LAG: usize = 3;
    let trigger = "[jobs.j]\ncommand = ['wc', '-l']\n[triggers.t]\npath = 'in'\njob = 'j'\n";
    let config = format!("retention = '1s'\n[locations.lake]\nurl = 'in'\nsettle = '0s'\n{trigger}");
    let service = Service::binary(&config).await;
    let options = StreamOptions { max_files_per_batch: 100, ..StreamOptions::new(service.inbox()) };
    let (worker, rounds) = (Worker::new(&service, "s", options).await, churn(40_000) / FILES);
    let (key, mut memory, mut disk) = (|round, index| format!("{round:06}-{index:060}"), Vec::new(), Vec::new());
    for round in 0..rounds {
        let written: Vec<_> = (0..FILES).map(|index| key(round, index)).collect();
        written.iter().for_each(|key| service.move_in(key));
        service.until_files(FILES as u64).await;
        assert!(keys(&worker.drain().await) == written);
        until(async || service.client.trigger("t").await.unwrap().pending.files == 0).await;
        written.iter().for_each(|key| std::fs::remove_file(service.path("in").join(key)).unwrap());
        service.until_files(0).await;
        memory.push(service.memory("VmRSS"));
        disk.push(service.disk());
        if let Some(old) = round.checked_sub(LAG) {
            until(async || is_forgotten(&service, &format!("{}/{}", service.inbox(), key(old, FILES - 1))).await).await;
        }
    }
    let (memory, disk) = (halves(&memory), halves(&disk));
    println!("{} files; the most in each half: {memory:?} MiB of memory, {disk:?} bytes on disk", rounds * FILES);
    assert!(memory[1] <= memory[0] * 5 / 4 + 16 && disk[1] <= disk[0] * 5 / 4 + (4 << 20));
    assert_eq!(worker.status().await.counts.committed, (rounds * FILES) as u64);
}

#[tokio::test(flavor = "multi_thread")]
async fn listing_ten_times_the_keys_takes_little_more_memory() {
    let mut peaks = Vec::new();
    for keys in [100_000_u64, 1_000_000] {
        let cloud = Cloud::start(Kind::Aws).await;
        (0..keys).for_each(|index| cloud.plant_old(&format!("in/{:016x}", index.wrapping_mul(0x9e37_79b9_7f4a_7c15))));
        let mut service = Service::new(&cloud.location("in/"));
        service.start().await;
        for tenth in 1..=10 {
            until(async || service.lake().await.files >= keys * tenth / 10).await;
        }
        peaks.push(service.memory("VmHWM"));
    }
    println!("{peaks:?} MiB at peak");
    // Holding the added keys' rows would take more than 150 MiB.
    assert!(peaks[1] < peaks[0] + 100);
}
