//! A transactional sink, and the checks on what it was given.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use filetide::wire::{Batch, CommitRequest, Reported};

use super::world::{Flavour, Object, World};

#[derive(Clone, Debug)]
pub struct Row {
    pub key: String,
    pub object: Object,
}

#[derive(Default)]
pub struct Sink {
    pub rows: Vec<Row>,
    /// By history and id: its files' versions, and what was reported of them.
    batches: BTreeMap<(String, u64), (Vec<String>, CommitRequest)>,
    /// After a restore it goes by url and version, and may be offered what it has.
    pub compares_versions: bool,
}

impl Sink {
    /// Reads each file at the version that the batch names, as a loader does.
    pub fn load(&mut self, batch: &Batch, world: &World, arrivals_only: bool) -> Result<CommitRequest> {
        let (name, versions) = (
            (batch.history.clone(), batch.id),
            batch.files.iter().map(|file| format!("{} {}", file.key, file.version)).collect(),
        );
        if let Some((first, report)) = self.batches.get(&name) {
            ensure!(*first == versions, "batch {} changed from {first:?} to {versions:?}", batch.id);
            return Ok(CommitRequest { lease: batch.lease.clone(), ..report.clone() });
        }
        let mut report = CommitRequest { batch: batch.id, lease: batch.lease.clone(), ..Default::default() };
        for file in &batch.files {
            ensure!(world.ever_written.contains(&(file.key.clone(), file.version.clone())), "invented: {file:?}");
            match world.objects.get(&file.key) {
                None => report.missing.push(Reported::Url(file.url.clone())),
                Some(object) if object.version != file.version => {
                    report.superseded.push(Reported::Url(file.url.clone()))
                }
                Some(object) => {
                    let earlier = self
                        .rows
                        .iter()
                        .rfind(|row| row.key == file.key && row.object.life == object.life)
                        .map(|row| &row.object);
                    // Once cleanup has set out to remove a file any later version is an arrival, and so is content in an empty file.
                    let may_arrive_again = |earlier: &Object| {
                        file.key.contains("cleaned") || earlier.size == 0 || world.ambiguous.contains(&object.life)
                    };
                    let same = earlier.is_some_and(|earlier| {
                        earlier.version == object.version && world.flavour != Flavour::Versioned
                    });
                    let repeated = same
                        || earlier.is_some_and(|earlier| arrivals_only && !file.replaces && !may_arrive_again(earlier));
                    ensure!(!repeated || self.compares_versions, "repeated: {file:?} after {earlier:?}");
                    self.rows.push(Row { key: file.key.clone(), object: Object { older: None, ..object.clone() } });
                }
            }
        }
        self.batches.insert(name, (versions, report.clone()));
        Ok(report)
    }

    pub fn last(&self, key: &str) -> Option<&Object> {
        self.rows.iter().rfind(|row| row.key == key).map(|row| &row.object)
    }

    pub fn has(&self, key: &str, matches: impl Fn(&Object) -> bool) -> bool {
        self.rows.iter().any(|row| row.key == key && matches(&row.object))
    }
}
