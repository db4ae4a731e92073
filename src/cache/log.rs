//! The log: events in commit order, in blocks that are stored under their last position.

use std::collections::HashMap;

use super::blocks::PAGE_ROOM;
use super::locations::own_table;
use super::paths::index_key;
use super::{Feed, LocationId, LocationState, Table, Topic, Txn, View};
use crate::model::change::Change;
use crate::model::codec::{Codec, put_bytes, put_key_after, take_bytes, take_key_after, text};
use crate::model::wire::{Event, File, FoundBy, Kind};
use crate::model::{Result, Time};

/// An event whose change is decoded only if it is wanted.
pub struct Logged<'a> {
    pub position: u64,
    pub key: &'a str,
    pub committed_at: Time,
    change: &'a [u8],
}

impl Logged<'_> {
    pub fn change(&self) -> Result<Change> {
        Change::take(self.committed_at, &mut &self.change[..])
    }

    /// The start of the change, which costs less than all of it.
    pub fn summary(&self) -> Result<(Kind, FoundBy)> {
        let mut change = self.change;
        Ok((Kind::take(&mut change)?, FoundBy::take(&mut change)?))
    }

    pub fn to_event(&self, change: Change, url_base: &str) -> Event {
        let Change { kind, found_by, size, version, modified_at, discovered_at, replaced, .. } = change;
        let file = File {
            url: [url_base, self.key].concat(),
            key: self.key.to_owned(),
            size,
            version,
            modified_at,
            discovered_at,
            replaces: false,
            replaced: None,
        };
        Event { kind, file: file.replacing(replaced.map(|earlier| earlier.to_wire(url_base, self.key))), found_by }
    }
}

/// Visits a block's events while `visit` answers true, and answers whether it saw them all.
pub(super) fn read_block(mut block: &[u8], mut visit: impl FnMut(Logged) -> Result<bool>) -> Result<bool> {
    let (mut position, committed_at) = (u64::take(&mut block)?, Time::take(&mut block)?);
    let mut key = Vec::with_capacity(128);
    while !block.is_empty() {
        take_key_after(&mut key, &mut block)?;
        if !visit(Logged { position, key: text(&key)?, committed_at, change: take_bytes(&mut block)? })? {
            return Ok(false);
        }
        position = position.saturating_add(1);
    }
    Ok(true)
}

impl Txn {
    /// Adds events after position `head`, and indexes their blocks by the registered paths.
    pub(super) fn append(&mut self, location: LocationId, mut head: u64, mut events: &[(&str, Change)]) -> Result<()> {
        let mut index = std::mem::take(&mut self.paths);
        let paths = index.of(self, location)?;
        let (mut log, mut by_path) =
            (self.table(&own_table("log", location))?, self.table(&own_table("index", location))?);
        let (mut block, mut woken) = (Vec::with_capacity(PAGE_ROOM + 256), HashMap::new());
        while !events.is_empty() {
            let (own, rest) = events.split_at(fill_block(head + 1, self.now, events, &mut block));
            head += own.len() as u64;
            log.put(&head.to_be_bytes(), &block)?;
            for (path, &id) in own.iter().flat_map(|(key, _)| paths.above(key)) {
                if woken.insert(id, (path, head)).is_none_or(|(_, indexed)| indexed != head) {
                    by_path.put(&index_key(id, head), &[])?;
                }
            }
            events = rest;
        }
        drop((log, by_path));
        self.changed.extend(woken.into_values().map(|(path, _)| Topic::Path(location, path.clone())));
        self.paths = index;
        Ok(())
    }

    /// Removes up to `max_blocks` of the blocks committed before `cutoff`, and answers whether more remain.
    pub(super) fn trim(&mut self, location: LocationId, cutoff: Time, max_blocks: usize) -> Result<bool> {
        let mut state = LocationState::load(self, location)?;
        let mut index = std::mem::take(&mut self.paths);
        let paths = index.of(self, location)?;
        let (mut blocks, mut trimmed) = (0, HashMap::new());
        let mut log = self.table(&own_table("log", location))?;
        log.scan(&[], |last, block| {
            let expired = read_block(block, |event| {
                if event.committed_at < cutoff {
                    trimmed.extend(paths.above(event.key).map(|(path, &id)| (id, (path, event.position))));
                }
                Ok(event.committed_at < cutoff)
            })?;
            if expired {
                (state.floor, blocks) = (Table::number(last)?, blocks + 1);
            }
            Ok(expired && blocks < max_blocks)
        })?;
        log.remove_between(&[], &(state.floor + 1).to_be_bytes())?;
        drop(log);
        for (id, (path, position)) in trimmed {
            let mut by_path = self.table(&own_table("index", location))?;
            by_path.remove_between(&index_key(id, 0), &index_key(id, state.floor + 1))?;
            drop(by_path);
            Feed { location, prefix: path.clone() }.update(self, |row| row.trimmed_through = position)?;
        }
        self.paths = index;
        state.store(self, location)?;
        Ok(blocks == max_blocks)
    }
}

/// Encodes as many events as fit in a block, and at least one.
fn fill_block(first_position: u64, now: Time, events: &[(&str, Change)], block: &mut Vec<u8>) -> usize {
    block.clear();
    first_position.put(block);
    now.put(block);
    let (mut previous, mut encoded) = ("", Vec::with_capacity(64));
    for (count, (key, change)) in events.iter().enumerate() {
        let fitting = block.len();
        put_key_after(previous.as_bytes(), key.as_bytes(), block);
        encoded.clear();
        change.put(now, &mut encoded);
        put_bytes(&encoded, block);
        if count > 0 && block.len() > PAGE_ROOM {
            block.truncate(fitting);
            return count;
        }
        previous = key;
    }
    events.len()
}

/// When the oldest event still in the log was committed.
pub(super) fn oldest(view: &impl View, location: LocationId) -> Result<Option<Time>> {
    let mut oldest = None;
    view.table(&own_table("log", location))?.scan(&[], |_, block| {
        read_block(block, |event| {
            oldest = Some(event.committed_at);
            Ok(false)
        })
    })?;
    Ok(oldest)
}
