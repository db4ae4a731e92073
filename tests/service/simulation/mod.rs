//! Runs the real service from a seed, on a simulated clock and disk, against a model store and queue.
//!
//! `FILETIDE_SEEDS=0..20000` chooses the seeds. A single one, such as `7..8`, prints its steps, and with
//! `FILETIDE_KEY=in/a/0` the state of that key after each.

mod disk;
mod faults;
mod folder;
mod node;
mod oracle;
mod run;
mod sink;
mod store;
mod world;

use std::ops::Range;

use futures::StreamExt;
use run::Run;

/// A rule that is broken on purpose, to see that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    AcknowledgeFirst,
    DropTombstones,
    /// Pages are older than their requests, so they pass for newer than the notices since.
    ListingOverrules,
    NoPrecondition,
    /// A rename is told as a delete and an unrelated write.
    ForgetRenames,
}

async fn play(seed: u64, sabotage: Option<Sabotage>) -> (anyhow::Result<()>, Vec<String>) {
    let mut run = Run::new(seed, sabotage).await.unwrap();
    (run.play().await, run.trace)
}

fn seeds() -> Range<u64> {
    seeds_or("0..300")
}

fn seeds_or(default: &str) -> Range<u64> {
    let text = std::env::var("FILETIDE_SEEDS").unwrap_or(default.into());
    text.split_once("..")
        .map(|(first, end)| first.parse().unwrap()..end.parse().unwrap())
        .expect("write the seeds like 0..300")
}

#[tokio::test(flavor = "multi_thread")]
async fn every_file_that_stays_is_delivered_once_whatever_goes_wrong() {
    let runs = futures::stream::iter(seeds()).map(|seed| {
        tokio::task::spawn_blocking(move || {
            let (outcome, trace) =
                tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(play(seed, None));
            if seeds().count() == 1 {
                println!("{}", trace.join("\n"));
            }
            outcome.err().map(|error| format!("seed {seed} ({:?}): {error:#}", world::FLAVOURS[(seed % 6) as usize]))
        })
    });
    let failures: Vec<_> = runs.buffered(3).filter_map(async |failure| failure.unwrap()).collect().await;
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
}

#[tokio::test]
async fn every_line_in_a_folder_is_loaded_once_however_far_its_watch_falls_behind() {
    let mut failures = Vec::new();
    for seed in seeds_or("0..100") {
        let mut run = folder::FolderRun::new(seed).await.unwrap();
        failures.extend(run.play().await.err().map(|error| format!("seed {seed}: {error:#}")));
        if seeds().count() == 1 {
            println!("{}", run.trace.join("\n"));
        }
    }
    assert!(failures.is_empty(), "{} seeds failed:\n{}", failures.len(), failures.join("\n"));
}

#[tokio::test]
async fn the_seeds_include_listings_that_split_into_ranges_and_resume() {
    for seed in 0..300 {
        if play(seed, None).await.1.iter().any(|step| step.contains(run::SPLIT_AND_INTERRUPTED)) {
            return println!("seed {seed} is the first");
        }
    }
    panic!("none does");
}

#[tokio::test]
async fn a_seed_replays_exactly() {
    for seed in 0..12 {
        assert_eq!(play(seed, None).await.1, play(seed, None).await.1, "seed {seed}");
    }
}

#[tokio::test]
async fn the_checks_catch_each_rule_that_is_broken_on_purpose() {
    'rules: for sabotage in [
        Sabotage::AcknowledgeFirst,
        Sabotage::DropTombstones,
        Sabotage::ListingOverrules,
        Sabotage::NoPrecondition,
        Sabotage::ForgetRenames,
    ] {
        for seed in 0..300 {
            if play(seed, Some(sabotage)).await.0.is_err() {
                play(seed, None).await.0.expect("the seed is sound when no rule is broken");
                continue 'rules;
            }
        }
        panic!("{sabotage:?} went unnoticed");
    }
}
