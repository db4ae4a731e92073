//! Reading what happened under one path: from the log, or from the inventory where the log is gone.

use super::locations::own_table;
use super::log::{Logged, read_block};
use super::paths::index_key;
use super::{Inventory, LocationId, LocationState, Table, Topic, View};
use crate::model::Result;
use crate::model::codec::{Codec, damaged};
use crate::model::cursor::Position;
use crate::model::entry::Entry;
use crate::model::wire::Event;

/// Bounds how long one snapshot is held.
const MAX_ITEMS_PER_READ: usize = 100_000;

/// A folder in a location.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Feed {
    pub location: LocationId,
    pub prefix: String,
}

#[expect(clippy::large_enum_variant, reason = "an item is passed once and never stored")]
pub enum Item<'a> {
    Logged(Logged<'a>),
    /// A file met while catching up on the positions after `after`, up to and including `through`.
    Stored {
        key: &'a str,
        entry: Entry,
        after: u64,
        through: u64,
    },
}

impl Feed {
    pub fn topic(&self) -> Topic {
        Topic::Path(self.location, self.prefix.clone())
    }

    /// If events that `position` has not read have left the log, the position that makes up for them.
    pub fn catch_up_from(&self, view: &impl View, position: &Position) -> Result<Option<Position>> {
        let state = LocationState::load(view, self.location)?;
        if position.catch_up.is_some() || position.after >= state.floor {
            return Ok(None);
        }
        let trimmed_through = self.row(view)?.map_or(state.floor, |row| row.trimmed_through);
        Ok((position.after < trimmed_through).then(|| Position::catching_up(position.after, state.head)))
    }

    /// Moves `position` over each item that `visit` accepts, up to `until`, and answers whether any may remain.
    /// An item that `visit` refuses is the first of the next call. The position must not need a catch-up.
    pub fn advance(
        &self,
        view: &impl View,
        position: &mut Position,
        until: u64,
        mut visit: impl FnMut(Item) -> Result<bool>,
    ) -> Result<bool> {
        if position.catch_up.is_some() {
            // The log may have been trimmed past the place where the catch-up joins it.
            if !self.scan_inventory(view, position, &mut visit)? || self.catch_up_from(view, position)?.is_some() {
                return Ok(true);
            }
        }
        let end = LocationState::load(view, self.location)?.head.min(until);
        if position.after < end && !self.scan_log(view, &mut position.after, end, &mut visit)? {
            return Ok(true);
        }
        position.after = position.after.max(end);
        Ok(false)
    }

    fn scan_inventory(
        &self,
        view: &impl View,
        position: &mut Position,
        visit: &mut impl FnMut(Item) -> Result<bool>,
    ) -> Result<bool> {
        let Some(catch_up) = &mut position.catch_up else { return Ok(true) };
        let (after, through, start) = (position.after, catch_up.through, catch_up.last_key.clone());
        let mut seen = 0;
        let complete = after == through
            || Inventory::open(view, self.location)?.scan_raw(&self.prefix, start.as_deref(), |key, entry| {
                seen += 1;
                let entry = Entry::from_bytes(entry)?;
                let accepted = seen <= MAX_ITEMS_PER_READ
                    && (entry.file.is_none() || visit(Item::Stored { key, entry, after, through })?);
                if accepted {
                    key.clone_into(catch_up.last_key.get_or_insert_default());
                }
                Ok(accepted)
            })?;
        if complete {
            *position = Position::at(through);
        }
        Ok(complete)
    }

    fn scan_log(
        &self,
        view: &impl View,
        after: &mut u64,
        end: u64,
        visit: &mut impl FnMut(Item) -> Result<bool>,
    ) -> Result<bool> {
        let (start, mut seen, mut complete) = (*after, 0, true);
        let mut read = |block: &[u8]| {
            read_block(block, |event| {
                let position = event.position;
                if position <= start || position > end {
                    return Ok(position <= end);
                }
                seen += 1;
                complete =
                    seen <= MAX_ITEMS_PER_READ && (!event.key.starts_with(&self.prefix) || visit(Item::Logged(event))?);
                *after = position - u64::from(!complete);
                Ok(complete)
            })
        };
        let log = view.table(&own_table("log", self.location))?;
        match self.row(view)?.filter(|row| row.indexed_after <= start) {
            None => log.scan(&(start + 1).to_be_bytes(), |_, block| read(block))?,
            Some(path) => {
                view.table(&own_table("index", self.location))?.scan(&index_key(path.id, start + 1), |key, _| {
                    if Table::number(key)? != path.id {
                        return Ok(false);
                    }
                    log.decode(&key[8..], &mut read)?.ok_or_else(damaged)
                })?
            }
        }
        Ok(complete)
    }

    /// The event at `position`, if the log still holds it.
    pub fn event_at(view: &impl View, location: LocationId, position: u64, url_base: &str) -> Result<Option<Event>> {
        let mut found = None;
        view.table(&own_table("log", location))?.scan(&position.to_be_bytes(), |_, block| {
            read_block(block, |event| {
                found = (event.position == position)
                    .then(|| event.change().map(|change| event.to_event(change, url_base)))
                    .transpose()?;
                Ok(event.position < position)
            })?;
            Ok(false)
        })?;
        Ok(found)
    }
}
