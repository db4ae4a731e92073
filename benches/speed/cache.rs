//! The cache alone: notices in, durable commits out.

use std::time::Duration;

use filetide::cache::{CACHE_FILE, Cache, Lane, Observations};
use filetide::model::clock::Clock;
use filetide::model::notice::{Action, Order, Write};
use filetide::model::rules::{Evidence, Policy};
use futures::{StreamExt, TryStreamExt};

use crate::{grouped, partitioned_key, random_key, rate, report, scattered, timed};

const POLICY: Policy =
    Policy { settle: Duration::ZERO, waits_for_close: false, rechecks: false, is_catching_up: false };
const NOTICES_PER_CALL: u64 = 1000;
const CALLS_AT_ONCE: usize = 40;

/// Gives the notices for `indexes`, which all write or all delete.
async fn per_second(
    cache: &Cache,
    indexes: std::ops::Range<u64>,
    key: crate::Naming,
    round: u64,
    deletes: bool,
) -> f64 {
    let notice = |index: u64| {
        let write = Write {
            version: Some(format!("{:016x}{:016x}", scattered(index), scattered(index + round))),
            size: Some(index % 99_999),
            ..Write::default()
        };
        let action = if deletes { Action::Removed { tag: None } } else { Action::Written(write) };
        (
            key(index),
            Evidence::Notice {
                action,
                order: Order::Sequenced((round << 56 | index).into()),
                time: Some(cache.clock().now()),
            },
        )
    };
    let calls = futures::stream::iter(indexes.clone().step_by(NOTICES_PER_CALL as usize)).map(|first| {
        cache.observe(Lane::Live, Observations::new(1, POLICY, (first..first + NOTICES_PER_CALL).map(notice).collect()))
    });
    let (time, applied) = timed(calls.buffered(CALLS_AT_ONCE).try_collect::<Vec<_>>()).await;
    let events: u64 = applied.unwrap().iter().map(|applied| applied.announced + applied.deleted).sum();
    assert_eq!(events, indexes.end - indexes.start);
    events as f64 / time.as_secs_f64()
}

pub async fn run(files: u64) {
    for (name, key) in [("partitioned", partitioned_key as crate::Naming), ("random", random_key)] {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::open(folder.path(), Clock::system()).unwrap();
        cache.write(|txn| txn.enable_location("lake")).await.unwrap();
        let tenth = files / 10;
        let first = per_second(&cache, 0..tenth, key, 1, false).await;
        per_second(&cache, tenth..files - tenth, key, 1, false).await;
        let last = per_second(&cache, files - tenth..files, key, 1, false).await;
        let size = grouped(files as f64);
        report(
            &format!("Cache alone, {name} keys, the last tenth of {size}"),
            rate(last),
            format!("the first tenth: {}", rate(first)),
        );
        let used = std::os::unix::fs::MetadataExt::blocks(&folder.path().join(CACHE_FILE).metadata().unwrap()) * 512;
        report(
            &format!("Disk, {name} keys from notices, inventory and log"),
            format!("{} bytes a file", used / files),
            String::new(),
        );
        if name == "partitioned" {
            let (overwrites, deletes) =
                (per_second(&cache, 0..tenth, key, 2, false).await, per_second(&cache, 0..tenth, key, 3, true).await);
            report(
                "The same, overwrites and deletes",
                format!("{} and {}", rate(overwrites), rate(deletes)),
                String::new(),
            );
        }
    }
}
