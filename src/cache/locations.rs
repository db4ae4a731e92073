//! The rows that describe each location: its counts, its listing schedule and its history.

use serde::{Deserialize, Serialize};

use super::open::META;
use super::{LocationId, Topic, Txn, View};
use crate::model::codec::{Codec, codec_struct, text};
use crate::model::cursor::Cursor;
use crate::model::wire::Counters;
use crate::model::{Code, Error, Result, Time};

const ROOTS: &str = "roots";
const STATES: &str = "locations";
const SCHEDULES: &str = "schedules";
/// For each location and each past start of the service, the last position that the start gave out.
const EPOCHS: &str = "epochs";
const OWN_TABLES: [&str; 6] = ["inventory", "probes", "log", "paths", "index", "quarantine"];

pub(super) fn own_table(family: &str, location: LocationId) -> String {
    debug_assert!(OWN_TABLES.contains(&family));
    format!("{family}/{location}")
}

/// What changes with every commit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocationState {
    pub enabled_at: Time,
    /// The position of the last event.
    pub head: u64,
    /// Events up to here have left the log.
    pub floor: u64,
    /// The position of the last event that a listing found, or that had only to settle.
    pub listed_through: u64,
    /// Counts commits, so that an answer from the store can be placed among them.
    pub tick: u64,
    pub files: u64,
    pub settling: u64,
    pub tombstones: u64,
    pub counters: Counters,
}

codec_struct!(LocationState { enabled_at, head, floor, listed_through, tick, files, settling, tombstones, counters });

impl LocationState {
    pub fn load(view: &impl View, location: LocationId) -> Result<LocationState> {
        let state = view.table(STATES)?.value(&location.to_be_bytes())?;
        state.ok_or_else(|| Error::not_found("the location's data has been purged"))
    }

    pub(super) fn store(&self, txn: &Txn, location: LocationId) -> Result<()> {
        txn.table(STATES)?.put_value(&location.to_be_bytes(), self)
    }

    /// Every root that this cache holds data for.
    pub fn roots(view: &impl View) -> Result<Vec<(String, LocationId)>> {
        let mut roots = Vec::new();
        view.table(ROOTS)?.scan(&[], |root, id| {
            roots.push((text(root)?.to_owned(), LocationId::from_bytes(id)?));
            Ok(true)
        })?;
        Ok(roots)
    }
}

/// What the reconciler must remember across restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Schedule {
    /// The queue that fed the location when it last ran; empty if it had none, absent if it was not running.
    pub queue: Option<String>,
    /// About when that queue last answered.
    pub heard_at: Option<Time>,
    /// How long the queue keeps a message.
    pub queue_retention_seconds: Option<u64>,
    /// It was found not to exist, so a listing is owed once it answers again.
    pub queue_lost: bool,
    pub last_finished_at: Option<Time>,
    /// Notices may have been lost, so a full listing starts at this time, consumers or not.
    pub owed_at: Option<Time>,
    /// When a new notification rule is sure to be in effect. A listing follows.
    pub route_ready_at: Option<Time>,
    /// The store's listings cannot be split into key ranges.
    pub unordered: bool,
    /// What a local root was mounted on.
    pub anchor: Option<String>,
    /// The count of missed files when the last full listing began, and whether the one before had added to it.
    pub missed_before: u64,
    pub missed_earlier: bool,
    pub checkpoint: Option<Checkpoint>,
    pub subtrees: Vec<Subtree>,
}

/// The part of a full listing that is still to be read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub ranges: Vec<KeyRange>,
    pub listed: u64,
}

/// The keys after `after`, up to and including `through`, in the store's order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeyRange {
    pub after: Option<String>,
    pub through: Option<String>,
}

/// A folder whose files changed without notices of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subtree {
    pub prefix: String,
    /// Its old name, and when it got the new one.
    pub renamed_from: Option<(String, Time)>,
}

impl Schedule {
    pub fn load(view: &impl View, location: LocationId) -> Result<Schedule> {
        Ok(view.table(SCHEDULES)?.json(&location.to_be_bytes())?.unwrap_or_default())
    }

    pub fn owe_at(&mut self, time: Time) {
        self.owed_at = Some(self.owed_at.map_or(time, |owed| owed.min(time)));
    }
}

impl Txn {
    /// A root keeps its data whatever the location is called, and while it is out of the configuration.
    pub fn enable_location(&mut self, root: &str) -> Result<LocationId> {
        if let Some(location) = self.table(ROOTS)?.value(root.as_bytes())? {
            return Ok(location);
        }
        let location = self.next_number("location")? as LocationId;
        self.table(ROOTS)?.put_value(root.as_bytes(), &location)?;
        LocationState { enabled_at: self.now, ..LocationState::default() }.store(self, location)?;
        Ok(location)
    }

    pub fn purge_location(&mut self, root: &str, location: LocationId) -> Result<()> {
        self.table(ROOTS)?.remove(root.as_bytes())?;
        for shared in [STATES, SCHEDULES, EPOCHS] {
            self.table(shared)?.remove_between(&location.to_be_bytes(), &(location + 1).to_be_bytes())?;
        }
        self.paths.forget(location);
        OWN_TABLES.iter().try_for_each(|family| self.drop_table(&own_table(family, location)))
    }

    /// Counts from 1, separately for each `sequence`.
    pub fn next_number(&self, sequence: &str) -> Result<u64> {
        let (mut meta, key) = (self.table(META)?, format!("last {sequence}"));
        let number = meta.value::<u64>(key.as_bytes())?.unwrap_or(0) + 1;
        meta.put_value(key.as_bytes(), &number)?;
        Ok(number)
    }

    pub fn update_schedule<T>(&mut self, location: LocationId, update: impl FnOnce(&mut Schedule) -> T) -> Result<T> {
        let mut schedule = Schedule::load(self, location)?;
        let result = update(&mut schedule);
        self.table(SCHEDULES)?.put_json(&location.to_be_bytes(), &schedule)?;
        self.changed.insert(Topic::Schedule(location));
        Ok(result)
    }

    pub(super) fn begin_epoch(&mut self, epoch: u64) -> Result<()> {
        let previous = self.table(META)?.value::<u64>(b"epoch")?;
        for (_, location) in LocationState::roots(self)? {
            let head = LocationState::load(self, location)?.head;
            self.table(EPOCHS)?.put_value(&epoch_key(location, previous.unwrap_or_default()), &head)?;
        }
        self.table(META)?.put_value(b"epoch", &epoch)
    }
}

fn epoch_key(location: LocationId, epoch: u64) -> Vec<u8> {
    [&location.to_be_bytes()[..], &epoch.to_be_bytes()].concat()
}

impl Cursor {
    /// A position means something only in the history that gave it out.
    pub fn check_history(&self, view: &impl View, location: LocationId, current_epoch: u64) -> Result<()> {
        let refuse = |why: &str| Err(Error::new(Code::CursorInvalid, format!("the cursor {why}")));
        let last_position = if self.epoch == current_epoch {
            Some(LocationState::load(view, location)?.head)
        } else {
            view.table(EPOCHS)?.value::<u64>(&epoch_key(self.location, self.epoch))?
        };
        match last_position {
            None => refuse("comes from another cache, or from a time that a restore has undone"),
            Some(_) if self.location != location => {
                refuse("belongs to another location, or to one whose root has changed")
            }
            Some(last) if self.position.reach() > last => refuse("is beyond the point that this cache was restored to"),
            Some(_) => Ok(()),
        }
    }
}
