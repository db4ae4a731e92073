//! Turns evidence about one key into its new state and at most a few events. Pure: no I/O and no clock.
//!
//! Whatever order the evidence comes in, the entry ends in the store's true state. Evidence that cannot be ordered
//! is not guessed at: it leaves a doubt, which a probe of the store decides.

mod notices;
mod sightings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use super::Time;
use super::entry::{Announced, Audience, Change, Claim, Entry, Fingerprint, Removal};
use super::notice::{Action, Order, Sighting};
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
    /// Something suggests that the entry is out of date.
    Suspect,
    /// The store could not be asked; try again then.
    Postponed(Time),
    /// Cleanup is about to remove the file.
    Condemned,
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
}

/// How a version came to be announced.
#[derive(Clone, Copy)]
struct Finding {
    found_by: FoundBy,
    /// It comes from the notice with the key's highest sequencer.
    sequenced: bool,
    /// It certainly replaced the file before it, rather than extending it.
    replaced: bool,
    /// The key was certainly absent in between.
    recreated: bool,
    unclosed: bool,
    existing: bool,
    missed: bool,
}

impl Finding {
    fn by(found_by: FoundBy) -> Finding {
        let (sequenced, replaced, recreated, unclosed, existing, missed) = Default::default();
        Finding { found_by, sequenced, replaced, recreated, unclosed, existing, missed }
    }
}

impl Rules {
    pub fn new(policy: Policy, enabled_at: Time, now: Time, tick: u64, head: u64) -> Rules {
        Rules { policy, enabled_at, now, tick, head, changes: Vec::new(), duplicates: 0, missed: 0 }
    }

    /// An entry that this changes has `touched == self.tick` afterwards.
    pub fn apply(&mut self, entry: &mut Entry, evidence: Evidence) {
        match evidence {
            Evidence::Notice { action, order: Order::Live, .. } => self.live_notice(entry, action),
            Evidence::Notice { action, order, time } => self.notice(entry, action, order, time.unwrap_or(self.now)),
            Evidence::Seen { sighting, asked, source } => self.seen(entry, sighting, asked, source),
            Evidence::Suspect => {
                let claim = entry.doubt.take().unwrap_or_default();
                self.doubt(entry, claim);
            }
            Evidence::Postponed(until) if entry.probe_at.is_some() => {
                entry.probe_at = Some(until);
                self.touch(entry);
            }
            Evidence::Postponed(_) => {}
            Evidence::Condemned => {
                entry.condemned = entry.file.is_some();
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

    fn log(&mut self, kind: Kind, file: &Announced, found_by: FoundBy, audience: Audience) -> u64 {
        let (size, version, modified_at) = (file.size, file.version.clone(), file.modified_at);
        let replaces = kind == Kind::Created && file.replaces;
        self.changes.push(Change { kind, found_by, audience, replaces, size, version, modified_at });
        self.head += 1;
        self.head
    }

    /// Makes `seen` the key's file, and logs it as an arrival or a rewrite.
    fn announce(&mut self, entry: &mut Entry, seen: Sighting, finding: Finding) {
        let (old, open) = (entry.file.take(), entry.open.take());
        let own_copy = entry.expected_copy.take() == Some(seen.size) && old.is_none();
        let recreated = finding.recreated | std::mem::take(&mut entry.condemned);
        let replaced = finding.replaced || recreated || open.is_some_and(|open| open.anew);
        let grew = !replaced && old.as_ref().is_some_and(|old| continues(old, &seen));
        let mut file = Announced {
            version: seen.version,
            size: seen.size,
            modified_at: seen.modified_at,
            discovered_at: self.now,
            found_by: finding.found_by,
            arrival: 0,
            written: 0,
            arrived_as: None,
            existing: finding.existing,
            promoted: None,
            replaces: grew,
            missed: finding.missed && !own_copy,
            unclosed: finding.unclosed,
            origin: seen.origin.as_deref().filter(|_| finding.unclosed).map(Fingerprint::of),
            tag: seen.tag,
            previous_tag: old.as_ref().and_then(|old| old.tag),
            arrival_floor: entry.newest.clone(),
            arrival_time: (!finding.sequenced).then_some(seen.written_at),
        };
        self.missed += i64::from(file.missed);
        let rewritten = old.filter(|old| {
            let deleted = entry.removal.as_ref().is_some_and(|removal| ended(removal, old.tag, entry, &file, true));
            !(recreated || deleted || grew || old.size == 0 && file.size > 0)
        });
        if let Some(old) = rewritten {
            let Announced { arrival, arrived_as, existing, promoted, replaces, arrival_floor, arrival_time, .. } = old;
            file = Announced { arrival, arrived_as, existing, promoted, replaces, arrival_floor, arrival_time, ..file };
            file.written = self.log(Kind::Modified, &file, finding.found_by, Audience::All);
        } else if !own_copy {
            let audience = if file.existing { Audience::TakesExisting } else { Audience::All };
            file.arrival = self.log(Kind::Created, &file, finding.found_by, audience);
            file.written = file.arrival;
            entry.removal = None;
        }
        entry.file = Some(file);
        entry.doubt = None;
        entry.probe_at = None;
        self.touch(entry);
    }

    /// Announces the current version as an arrival, if the delete that the entry holds is now known to precede it.
    fn arrive_late(&mut self, entry: &mut Entry, seen_since: bool) {
        let (Some(removal), Some(file)) = (&entry.removal, &entry.file) else { return };
        // While the key is in doubt or open, its highest sequencer is not the announced version's.
        if entry.doubt.is_some() || entry.open.is_some() || !ended(removal, file.previous_tag, entry, file, seen_since)
        {
            return;
        }
        let sequenced = !entry.sighted && entry.newest.is_some();
        let mut file = Announced {
            existing: false,
            promoted: None,
            replaces: false,
            discovered_at: self.now,
            arrival_floor: entry.newest.clone(),
            arrival_time: (!sequenced).then_some(file.modified_at.max(removal.time + Duration::from_millis(1))),
            ..file.clone()
        };
        let position = self.log(Kind::Created, &file, FoundBy::Notification, Audience::All);
        // A stream that took this content as a rewrite must not get it again, so it keeps its first position.
        if file.written <= file.arrival {
            file.written = position;
        }
        (file.arrival, file.arrived_as) = (position, Some(file.written));
        entry.file = Some(file);
        entry.removal = None;
        self.touch(entry);
    }

    fn remove(&mut self, entry: &mut Entry, found_by: FoundBy) {
        if let Some(file) = entry.file.take() {
            self.log(Kind::Deleted, &file, found_by, Audience::All);
        }
        let Entry { newest, sighted, expected_copy, .. } = std::mem::take(entry);
        *entry = Entry { newest, sighted, expected_copy, ..Entry::default() };
        self.touch(entry);
    }
}

/// Whether `seen` is an unclosed file that has grown, and not a new file under its name.
fn continues(old: &Announced, seen: &Sighting) -> bool {
    let same_origin = old.origin.zip(seen.origin.as_deref()).is_none_or(|(old, origin)| old.starts(origin));
    old.unclosed && seen.size > old.size && same_origin
}

/// Whether `removal`, known to follow the last arrival, left the key absent before `current` was written.
/// `replaced_tag` is the version that `current` took the place of.
fn ended(removal: &Removal, replaced_tag: Option<u32>, entry: &Entry, current: &Announced, seen_since: bool) -> bool {
    let order = removal.sequencer.as_ref().zip(entry.newest.as_ref()).filter(|_| !entry.sighted);
    let precedes = order.map(|(removal, current)| removal < current);
    match removal.tag {
        None => seen_since || precedes == Some(true),
        // Deleting a version that had already been overwritten ends nothing.
        Some(_) => removal.tag == replaced_tag && precedes.unwrap_or(removal.time <= current.modified_at),
    }
}
