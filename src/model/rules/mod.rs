//! Turns evidence about one key into its new state and at most a few events. Pure: no I/O and no clock.
//!
//! Whatever order the evidence comes in, the entry ends in the store's true state. Evidence that cannot be ordered
//! is not guessed at: it leaves a doubt, which a probe of the store decides.
//!
//! `notices` and `sightings` take a bucket's evidence, and `folders` a disk's. Each decides when a write is finished
//! and what [`Relation`] it has to the file before it, and `writes` then announces it.

mod folders;
mod notices;
mod renames;
mod sightings;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::HashMap;
use std::time::Duration;

use super::Time;
use super::change::{Audience, Change};
use super::entry::{Announced, Claim, Entry, Incoming};
use super::notice::{Action, Order, Sighting};
use super::time::pause_after;
use super::wire::{FoundBy, Kind};

#[derive(Clone, Debug)]
pub enum Evidence {
    Notice {
        action: Action,
        order: Order,
        time: Option<Time>,
    },
    /// The store showed this, or nothing, to a request made after commit `asked`.
    Seen {
        sighting: Option<Sighting>,
        asked: u64,
        source: Source,
    },
    /// The file of this key was renamed, at `time` if that is known. A `MovedIn` follows in the same commit, and
    /// other evidence says what became of this key.
    MovedOut {
        key: String,
        time: Option<Time>,
    },
    /// The file of the key `from` was renamed to this one. Other evidence says what this key now holds.
    MovedIn {
        from: String,
        order: Order,
    },
    /// Something suggests that the entry is out of date.
    Suspect,
    ProbeFailed,
    /// Cleanup is about to remove the file, or has given that up.
    Condemned(bool),
    /// Cleanup is about to copy a file of this size here, or no longer is.
    CopyExpected(Option<u64>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Probe,
    /// The location's first listing, which finds the existing files.
    FirstListing,
    /// A later listing of a location whose queue should have told us.
    Reconciliation,
    /// A listing that is the expected way to learn of the file.
    Poll,
    /// A listing of a folder that was renamed into place with this file, already finished, in it.
    Rename,
}

/// The settings of a location that the rules depend on.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How long a file must stay unchanged to count as finished without word from its writer.
    pub settle: Duration,
    /// A file that a notice opened waits for its close, however long that takes.
    pub waits_for_close: bool,
    /// Growth sends no notice, so a file announced without its close is looked at again for a day.
    pub rechecks: bool,
    /// The watch has started, but the listing that finds what happened before that has not finished.
    pub is_catching_up: bool,
}

/// One commit's view of a location, and what the rules add to it.
#[derive(Debug)]
pub struct Rules {
    pub policy: Policy,
    pub enabled_at: Time,
    pub now: Time,
    /// The number of this commit.
    pub tick: u64,
    /// The last log position given out.
    pub head: u64,
    /// Events not yet taken by the caller, the last one at `head`.
    pub changes: Vec<Change>,
    pub duplicates: u64,
    pub missed: i64,
    /// The position of the last event that an available-now run may have been waiting for, if this commit has one.
    pub awaited_through: u64,
    /// The files between their `MovedOut` and their `MovedIn`, by the key that they left.
    in_transit: HashMap<String, Vec<Incoming>>,
}

/// What a write is to the file that its key held before.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Relation {
    /// There was none, or it had been deleted or was empty.
    New,
    /// Its bytes are still there, and more follow.
    Growth,
    Overwrite,
}

impl Rules {
    pub fn new(policy: Policy, enabled_at: Time, now: Time, tick: u64, head: u64) -> Rules {
        Rules {
            policy,
            enabled_at,
            now,
            tick,
            head,
            changes: Vec::new(),
            duplicates: 0,
            missed: 0,
            awaited_through: 0,
            in_transit: HashMap::new(),
        }
    }

    /// An entry that this changes has `touched == self.tick` afterwards.
    pub fn apply(&mut self, entry: &mut Entry, evidence: Evidence) {
        match evidence {
            Evidence::Notice { action, order: Order::Live, .. } => self.watch_notice(entry, action),
            Evidence::Notice { action, order, time } => {
                let time = time.unwrap_or_else(|| self.assumed_time(entry, &action));
                self.notice(entry, action, order, time);
            }
            Evidence::Seen { sighting, asked, source } => self.seen(entry, sighting, asked, source),
            Evidence::MovedOut { key, time } => self.moved_out(entry, key, time),
            Evidence::MovedIn { from, order } => self.moved_in(entry, &from, &order),
            Evidence::Suspect => self.suspect(entry),
            Evidence::ProbeFailed if entry.probe_at.is_some() => {
                entry.probe_failures = entry.probe_failures.saturating_add(1);
                entry.probe_at = Some(self.now + pause_after(entry.probe_failures));
                self.touch(entry);
            }
            Evidence::ProbeFailed => {}
            Evidence::Condemned(condemned) => {
                entry.condemned = condemned && entry.file.is_some();
                self.touch(entry);
            }
            Evidence::CopyExpected(size) => {
                entry.expected_copy = size.filter(|_| entry.file.is_none());
                self.touch(entry);
            }
        }
    }

    fn touch(&self, entry: &mut Entry) {
        entry.touched = self.tick;
        entry.touched_at = self.now;
    }

    fn doubt(&self, entry: &mut Entry, claim: Claim) {
        entry.doubt = Some(claim);
        entry.probe_at = Some(Time(0));
        self.touch(entry);
    }

    fn suspect(&self, entry: &mut Entry) {
        let claim = entry.doubt.take().unwrap_or_default();
        self.doubt(entry, claim);
    }

    /// Answers the event's position.
    fn log(&mut self, kind: Kind, file: &Announced, found_by: FoundBy, audience: Audience) -> u64 {
        let deleted = kind == Kind::Deleted;
        self.changes.push(Change {
            kind,
            found_by,
            audience,
            size: file.size,
            version: file.version.clone(),
            modified_at: file.modified_at,
            discovered_at: if deleted { self.now } else { file.discovered_at },
            replaced: if deleted { None } else { file.replaced.clone() },
            ended: None,
        });
        self.head += 1;
        self.head
    }
}
