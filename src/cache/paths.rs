//! The paths that have consumers. The log is indexed by them, so that reading one costs only what matches.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::locations::own_table;
use super::{Feed, LocationId, LocationState, Table, Topic, Txn, View};
use crate::model::codec::text;
use crate::model::{Result, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct PathRow {
    pub id: u64,
    /// Events after this position are in the index.
    pub indexed_after: u64,
    /// No event under the path, after this position, has left the log.
    pub trimmed_through: u64,
    pub read_at: Option<Time>,
    /// The streams and triggers that are on it.
    pub holders: BTreeSet<String>,
}

impl PathRow {
    fn has_consumer(&self, read_since: Time) -> bool {
        !self.holders.is_empty() || self.read_at.is_some_and(|read_at| read_at >= read_since)
    }
}

/// The writer's copy of the registered paths and their ids.
#[derive(Default)]
pub(super) struct PathIndex(HashMap<LocationId, Paths>);

#[derive(Default)]
pub(super) struct Paths(HashMap<String, u64>);

impl PathIndex {
    pub fn forget(&mut self, location: LocationId) {
        self.0.remove(&location);
    }

    pub fn of(&mut self, view: &impl View, location: LocationId) -> Result<&Paths> {
        Ok(match self.0.entry(location) {
            Entry::Occupied(paths) => paths.into_mut(),
            Entry::Vacant(slot) => {
                slot.insert(Paths(rows(view, location)?.into_iter().map(|(path, row)| (path, row.id)).collect()))
            }
        })
    }
}

impl Paths {
    /// The registered paths that `key` lies under.
    pub fn above<'a>(&'a self, key: &str) -> impl Iterator<Item = (&'a String, &'a u64)> {
        let folders = key.match_indices('/').map(|(slash, _)| &key[..=slash]);
        std::iter::once("").chain(folders).filter_map(|folder| self.0.get_key_value(folder))
    }
}

fn rows(view: &impl View, location: LocationId) -> Result<Vec<(String, PathRow)>> {
    let mut rows = Vec::new();
    view.table(&own_table("paths", location))?.scan(&[], |path, row| {
        rows.push((text(path)?.to_owned(), Table::from_json(row)?));
        Ok(true)
    })?;
    Ok(rows)
}

pub(super) fn index_key(path_id: u64, position: u64) -> [u8; 16] {
    (u128::from(path_id) << 64 | u128::from(position)).to_be_bytes()
}

impl Feed {
    pub(super) fn row(&self, view: &impl View) -> Result<Option<PathRow>> {
        view.table(&own_table("paths", self.location))?.json(self.prefix.as_bytes())
    }

    /// When a reader was last noted on this path.
    pub fn read_at(&self, view: &impl View) -> Result<Option<Time>> {
        Ok(self.row(view)?.and_then(|row| row.read_at))
    }

    pub fn note_reader(&self, txn: &mut Txn) -> Result<()> {
        let now = txn.now;
        self.update(txn, |row| row.read_at = Some(now))
    }

    pub fn hold(&self, txn: &mut Txn, holder: &str) -> Result<()> {
        self.update(txn, |row| _ = row.holders.insert(holder.to_owned()))
    }

    pub fn release(&self, txn: &mut Txn, holder: &str) -> Result<()> {
        if self.row(txn)?.is_none() {
            return Ok(());
        }
        self.update(txn, |row| _ = row.holders.remove(holder))
    }

    pub(super) fn update(&self, txn: &mut Txn, update: impl FnOnce(&mut PathRow)) -> Result<()> {
        let mut row = match self.row(txn)? {
            Some(row) => row,
            None => {
                let LocationState { head, floor, .. } = LocationState::load(txn, self.location)?;
                let id = txn.next_number("path")?;
                if let Some(paths) = txn.paths.0.get_mut(&self.location) {
                    paths.0.insert(self.prefix.clone(), id);
                }
                PathRow { id, indexed_after: head, trimmed_through: floor, read_at: None, holders: BTreeSet::new() }
            }
        };
        update(&mut row);
        txn.changed.insert(Topic::Schedule(self.location));
        txn.table(&own_table("paths", self.location))?.put_json(self.prefix.as_bytes(), &row)
    }

    /// The streams and triggers whose path `key` lies under.
    pub fn holders_above(view: &impl View, location: LocationId, key: &str) -> Result<Vec<String>> {
        let (table, mut holders) = (view.table(&own_table("paths", location))?, Vec::new());
        for folder in std::iter::once("").chain(key.match_indices('/').map(|(slash, _)| &key[..=slash])) {
            holders.extend(table.json::<PathRow>(folder.as_bytes())?.into_iter().flat_map(|row| row.holders));
        }
        Ok(holders)
    }

    /// The outermost paths that have a stream, a trigger, or a reader since `read_since`.
    pub fn consumed(view: &impl View, location: LocationId, read_since: Time) -> Result<Vec<String>> {
        let rows = rows(view, location)?.into_iter();
        let mut paths: Vec<_> = rows.filter(|(_, row)| row.has_consumer(read_since)).map(|(path, _)| path).collect();
        paths.dedup_by(|inner, outer| inner.starts_with(outer.as_str()));
        Ok(paths)
    }

    /// Paths without a consumer are kept, so that their cursors need not expire, but only up to `keep`.
    pub(super) fn surplus(view: &impl View, location: LocationId, read_since: Time, keep: usize) -> Result<Vec<Feed>> {
        let mut idle = rows(view, location)?;
        idle.retain(|(_, row)| !row.has_consumer(read_since));
        idle.sort_by_key(|(_, row)| std::cmp::Reverse(row.read_at));
        Ok(idle.into_iter().skip(keep).map(|(prefix, _)| Feed { location, prefix }).collect())
    }

    pub(super) fn forget_if_idle(&self, txn: &mut Txn, read_since: Time) -> Result<()> {
        let Some(row) = self.row(txn)?.filter(|row| !row.has_consumer(read_since)) else { return Ok(()) };
        txn.paths.forget(self.location);
        txn.table(&own_table("paths", self.location))?.remove(self.prefix.as_bytes())?;
        txn.table(&own_table("index", self.location))?.remove_between(&index_key(row.id, 0), &index_key(row.id + 1, 0))
    }
}
