//! What the consumers have been given, and the promises that this must keep.
//!
//! A restore takes all of it back to the backup's moment, together with the service. So afterwards everything since
//! must come again, once, and nothing from before may.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use filetide::wire::Overwrites;

use super::node::{CLEANER, STREAMS};
use super::sink::Sink;
use super::world::{Object, World};

#[derive(Clone)]
pub struct Consumers {
    pub sinks: [Sink; STREAMS.len()],
    /// The streams that have ever covered less than everything.
    pub narrowed: BTreeSet<usize>,
    /// The keys and versions in runs that succeeded.
    pub triggered: BTreeSet<(String, String)>,
    pub last_run: u64,
}

impl Consumers {
    pub fn new() -> Consumers {
        let sinks = STREAMS.map(|(_, overwrites)| Sink::new(overwrites));
        Consumers { sinks, narrowed: BTreeSet::new(), triggered: BTreeSet::new(), last_run: 0 }
    }

    pub fn check_removal(&self, key: &str, object: &Object, world: &World) -> Result<()> {
        for (index, sink) in self.sinks.iter().enumerate().filter(|(index, _)| !self.narrowed.contains(index)) {
            let was_loaded = sink.loaded.contains(&(key.to_owned(), object.version.clone()));
            let was_passed_over = sink.overwrites == Overwrites::PassOver && world.may_seem_overwritten(key, object);
            ensure!(
                was_loaded || was_passed_over,
                "cleanup removed {key}, which {} lacks: {object:?}",
                STREAMS[index].0
            );
        }
        let archived =
            world.objects.iter().any(|(name, copy)| name.starts_with("out/") && copy.version == object.version);
        ensure!(archived, "cleanup removed {key} without a copy");
        Ok(())
    }

    /// `parked` has the keys and versions that the stream shows its user as parked.
    pub fn check_stream(&self, index: usize, parked: &BTreeSet<(String, String)>, world: &World) -> Result<()> {
        let (sink, name) = (&self.sinks[index], STREAMS[index].0);
        let folder = if index == CLEANER { "in/cleaned/" } else { "in/" };
        for (key, object) in world.objects.iter().filter(|(key, _)| key.starts_with(folder)) {
            let is_parked = parked.contains(&(key.clone(), object.version.clone()));
            let seems_overwritten = world.may_seem_overwritten(key, object);
            if is_parked {
                let is_undecided =
                    sink.overwrites == Overwrites::Park && (seems_overwritten || sink.imported.contains(key));
                let has_cause = sink.mishandled.contains(key) || is_undecided;
                ensure!(has_cause, "{name} parked {key} without a cause: {object:?}");
            }
            let was_passed_over = sink.overwrites == Overwrites::PassOver && seems_overwritten;
            ensure!(sink.holds(key, object) || is_parked || was_passed_over, "lost: {name} lacks {key}: {object:?}");
        }
        Ok(())
    }

    /// `existing` has the keys and versions that were there before the trigger.
    pub fn check_runs(&self, existing: &BTreeSet<(String, String)>, world: &World) -> Result<()> {
        for (key, object) in world.objects.iter().filter(|(key, _)| key.starts_with("in/")) {
            let file = (key.clone(), object.version.clone());
            // A file keeps its time in a rename, so without the notice it cannot be told from one that was there.
            let seems_old =
                existing.iter().any(|(_, version)| *version == object.version) && world.obscured.contains(key);
            ensure!(
                existing.contains(&file) || seems_old || self.triggered.contains(&file),
                "no run had {key}: {object:?}"
            );
        }
        Ok(())
    }
}
