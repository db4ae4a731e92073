//! A transactional sink, and the checks on what it is given. They rest on what the writers did, and on nothing that
//! the service says of itself.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use filetide::wire::{Batch, CommitRequest, File, Overwrites, Replaced, Reported};

use super::world::{Object, World};

#[derive(Clone, Debug)]
pub struct Row {
    pub key: String,
    pub object: Object,
    /// Absent for what another loader had put there before an import.
    delivery: Option<Replaced>,
}

/// How a worker goes wrong on the first file of a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Fails,
    CallsItMissing,
    CallsItSuperseded,
}

#[derive(Clone)]
pub struct Sink {
    pub overwrites: Overwrites,
    pub rows: Vec<Row>,
    /// Every key and version that it has ever loaded.
    pub loaded: BTreeSet<(String, String)>,
    /// The keys at which a worker has gone wrong.
    pub mishandled: BTreeSet<String>,
    /// The keys at which it was told to take an overwrite: by a retry, or by reporting a version as superseded.
    pub asked_for: BTreeSet<String>,
    /// An import names no version, so a later file under one of these keys cannot be told from an overwrite.
    pub imported: BTreeSet<String>,
    /// What it reported of each batch, by history and id.
    reports: BTreeMap<(String, u64), CommitRequest>,
}

impl Sink {
    pub fn new(overwrites: Overwrites) -> Sink {
        let (rows, loaded, mishandled, asked_for, imported, reports) = Default::default();
        Sink { overwrites, rows, loaded, mishandled, asked_for, imported, reports }
    }

    pub fn import(&mut self, key: &str, object: &Object) {
        self.imported.insert(key.to_owned());
        self.loaded.insert((key.to_owned(), object.version.clone()));
        self.rows.push(Row { key: key.to_owned(), object: object.clone(), delivery: None });
    }

    /// Reads each file at the version that the batch names, as a loader does.
    pub fn load(&mut self, batch: &Batch, world: &World, mut mishap: Option<Mishap>) -> Result<CommitRequest> {
        let name = (batch.history.clone(), batch.id);
        if let Some(report) = self.reports.get(&name) {
            return Ok(CommitRequest { lease: batch.lease.clone(), ..report.clone() });
        }
        let mut report = CommitRequest { batch: batch.id, lease: batch.lease.clone(), ..Default::default() };
        for file in &batch.files {
            ensure!(world.ever_written.contains(&(file.key.clone(), file.version.clone())), "invented: {file:?}");
            let mishap = mishap.take();
            self.mishandled.extend(mishap.map(|_| file.key.clone()));
            let list = match (mishap, world.objects.get(&file.key)) {
                (Some(Mishap::Fails), _) => &mut report.failed,
                (Some(Mishap::CallsItMissing), _) | (None, None) => &mut report.missing,
                (None, Some(object)) if object.version == file.version => {
                    self.insert(file, object, world).with_context(|| format!("{file:?}, which is {object:?}"))?;
                    continue;
                }
                _ => {
                    self.asked_for.insert(file.key.clone());
                    &mut report.superseded
                }
            };
            list.push(Reported::Url(file.url.clone()));
        }
        self.reports.insert(name, report.clone());
        Ok(report)
    }

    fn insert(&mut self, file: &File, object: &Object, world: &World) -> Result<()> {
        ensure!(file.replaces == file.replaced.is_some(), "`replaces` and `replaced` disagree");
        if let Some(replaced) = &file.replaced {
            let is_named = |row: &Row| match &row.delivery {
                Some(delivery) => delivery == &**replaced,
                None => replaced.url.ends_with(&row.key) && replaced.version == row.object.version,
            };
            let place =
                self.rows.iter().position(is_named).context("it replaces a delivery that the sink does not hold")?;
            let old = self.rows.remove(place);
            ensure!(self.may_remove(&old, &file.key, object, world), "lost: it removes {old:?}");
        }
        for old in self.rows.iter().filter(|row| row.object.file == object.file) {
            ensure!(may_be_given_again(old, &file.key, object, world), "repeated after {old:?}");
        }
        let takes_overwrites = matches!(self.overwrites, Overwrites::Replace | Overwrites::AsNew);
        let may_seem_new = world.may_seem_new(&file.key, object) || self.imported.contains(&file.key);
        if !takes_overwrites && !file.replaces && !self.asked_for.contains(&file.key) && !may_seem_new {
            let overwritten = self.rows.iter().find(|row| row.key == file.key && row.object.file != object.file);
            ensure!(
                overwritten.is_none_or(|row| row.object.size == 0),
                "nobody chose to take overwrites of {overwritten:?}"
            );
        }
        let delivery =
            Replaced { url: file.url.clone(), version: file.version.clone(), discovered_at: file.discovered_at };
        ensure!(
            self.rows.iter().all(|row| row.delivery.as_ref() != Some(&delivery)),
            "two deliveries share an identity"
        );
        self.loaded.insert((file.key.clone(), object.version.clone()));
        let object = Object { older: None, ..object.clone() };
        self.rows.push(Row { key: file.key.clone(), object, delivery: Some(delivery) });
        Ok(())
    }

    fn may_remove(&self, old: &Row, key: &str, new: &Object, world: &World) -> bool {
        if old.object.file == new.file {
            return true;
        }
        let seems_overwritten = old.object.life == new.life || world.may_seem_overwritten(key, new);
        let was_chosen = self.overwrites == Overwrites::Replace && seems_overwritten;
        was_chosen || old.object.size == 0 || world.may_seem_to_continue(&old.key, key, new)
    }

    pub fn holds(&self, key: &str, object: &Object) -> bool {
        self.rows.iter().any(|row| row.key == key && row.object.version == object.version)
    }
}

/// Whether the store hid that `new` is the file which the sink already has as `old`.
fn may_be_given_again(old: &Row, key: &str, new: &Object, world: &World) -> bool {
    let is_same_version = old.key == key && old.object.version == new.version && old.object.life == new.life;
    let is_empty = old.object.size == 0 && new.size > 0;
    let is_hidden =
        world.blurred.contains(&new.file) || [&old.key[..], key].iter().any(|it| world.obscured.contains(*it));
    is_empty || world.uncovered.contains(&new.life) || (is_hidden && !is_same_version)
}
