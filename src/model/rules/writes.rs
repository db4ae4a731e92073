//! The changes to an entry that readers are told of: a file is announced, returns, or is removed.

use std::time::Duration;

use super::{Relation, Rules};
use crate::model::Time;
use crate::model::change::{Audience, Ended};
use crate::model::entry::{Announced, Departed, Entry, Incoming, Lineage, Removal};
use crate::model::notice::Sighting;
use crate::model::wire::{FoundBy, Kind};

/// A bucket's times are whole seconds, so a write this soon after another may bear the same time.
const TIME_GRAIN: Duration = Duration::from_secs(2);

/// How a version came to be announced.
pub(super) struct Finding {
    pub relation: Relation,
    /// The same file under its old key, if it came by a rename.
    pub moved: Option<Incoming>,
    pub found_by: FoundBy,
    /// It comes from the notice with the key's highest sequencer.
    pub sequenced: bool,
    pub unclosed: bool,
    pub existing: bool,
    pub missed: bool,
}

impl Finding {
    pub fn new(relation: Relation, found_by: FoundBy) -> Finding {
        Finding { relation, moved: None, found_by, sequenced: false, unclosed: false, existing: false, missed: false }
    }
}

/// How it is known that a key is empty.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Absence {
    /// A notice said so. Whatever comes under the key later is another file.
    Deleted,
    /// The store showed nothing, which it also does while a disk is unmounted or an answer is wrong.
    Inferred,
}

impl Rules {
    /// Makes `seen` the key's file, and logs it as an arrival or a rewrite.
    pub(super) fn announce(&mut self, entry: &mut Entry, seen: Sighting, finding: Finding) {
        let discovered_at = self.discovery_time(entry);
        let old = entry.file.take();
        let own_copy = entry.expected_copy.take() == Some(seen.size) && old.is_none();
        // Where `log` will put it.
        let position = if own_copy { 0 } else { self.head + 1 };
        let mut file = Announced {
            version: seen.version,
            size: seen.size,
            modified_at: seen.modified_at,
            discovered_at,
            found_by: finding.found_by,
            arrival: position,
            written: position,
            lineage: Lineage::starting_at(position),
            existing: finding.existing,
            promoted: None,
            returned: None,
            replaced: None,
            missed: finding.missed && !own_copy,
            unclosed: finding.unclosed,
            restamped: false,
            checksum: seen.checksum,
            created_at: seen.created_at.filter(|_| finding.unclosed || seen.appendable),
            disk: seen.disk.map(|look| Box::new(look.file)),
            tag: seen.tag,
            previous_tag: old.as_ref().and_then(|old| old.tag),
            arrival_floor: entry.newest.clone(),
            arrival_time: (!finding.sequenced).then_some(seen.written_at),
        };
        let mut kind = Kind::Created;
        let is_ended = finding.relation != Relation::Growth && !entry.moved_away && !entry.condemned;
        let ended = old.as_ref().filter(|_| is_ended).and_then(as_ended);
        match (finding.relation, old) {
            // Nobody was told of cleanup's own copy, so there is nothing for its growth to replace.
            (Relation::Growth, Some(old)) if old.written > 0 => {
                file.replaced = Some(old.as_earlier(None));
                file.lineage = old.lineage;
            }
            (Relation::Overwrite, Some(old)) => {
                kind = Kind::Modified;
                file.lineage.appeared = old.lineage.appeared;
                file.arrival = old.arrival;
                file.existing = old.existing;
                file.promoted = old.promoted;
                file.arrival_floor = old.arrival_floor;
                file.arrival_time = old.arrival_time;
            }
            _ => {}
        }
        if let Some(Incoming { from, file: before, .. }) = finding.moved.filter(|_| !own_copy) {
            file.replaced = Some(before.as_earlier(Some(from.clone())));
            file.lineage.file_id = before.lineage.file_id;
            file.lineage.first_key = before.lineage.first_key.or(Some(from));
        }
        if !own_copy {
            let for_all = kind == Kind::Modified || !file.existing;
            self.log(kind, &file, finding.found_by, if for_all { Audience::All } else { Audience::TakesExisting });
            self.note_ended(ended);
        }
        if kind == Kind::Created {
            entry.removal = None;
        }
        self.missed += i64::from(file.missed);
        self.hold(entry, file);
    }

    /// The store shows the departed file again, unchanged. Its event names itself as replaced, so that a reader who
    /// saw it go gets it back, and one who kept its rows has them once.
    pub(super) fn bring_back(&mut self, entry: &mut Entry, found_by: FoundBy) {
        let Some(departed) = entry.departed.take() else { return };
        let mut file = departed.file;
        if file.written > 0 {
            let itself = Announced { replaced: Some(file.as_earlier(None)), ..file.clone() };
            file.returned = Some(self.log(Kind::Created, &itself, found_by, Audience::All));
        }
        self.hold(entry, file);
    }

    /// On the event that was just logged.
    fn note_ended(&mut self, ended: Option<Ended>) {
        if let Some(change) = self.changes.last_mut() {
            change.ended = ended;
        }
    }

    fn hold(&self, entry: &mut Entry, file: Announced) {
        let Entry { newest, sighted, removal, .. } = std::mem::take(entry);
        *entry = Entry { file: Some(file), newest, sighted, removal, ..Entry::default() };
        self.touch(entry);
    }

    /// Now, unless that would give two files of one key the same time, and with equal versions the same identity.
    fn discovery_time(&self, entry: &Entry) -> Time {
        let last = entry.file.as_ref().map(|file| file.discovered_at).or(entry.last_discovered_at);
        match last {
            // Further ahead, it is the clock that has been set back.
            Some(last) if self.now <= last && last < self.now + TIME_GRAIN => Time(last.0 + 1),
            _ => self.now,
        }
    }

    /// Announces the current version as an arrival, if the delete that the entry holds is now known to precede it.
    pub(super) fn arrive_late(&mut self, entry: &mut Entry, seen_since: bool) {
        let (Some(removal), Some(file)) = (&entry.removal, &entry.file) else { return };
        // While the key is in doubt or open, its highest sequencer is not the announced version's.
        if entry.doubt.is_some() || entry.open.is_some() {
            return;
        }
        if !emptied_key(removal, entry, file.previous_tag, file.modified_at, seen_since) {
            return;
        }
        let sequenced = !entry.sighted && entry.newest.is_some();
        let position = self.head + 1;
        let mut file = Announced {
            arrival: position,
            existing: false,
            promoted: None,
            restamped: false,
            arrival_floor: entry.newest.clone(),
            arrival_time: (!sequenced).then_some(file.modified_at.max(removal.time + Duration::from_millis(1))),
            ..file.clone()
        };
        let logged_as_rewrite = entry.file.as_ref().is_some_and(|file| file.written > file.arrival && !file.restamped);
        if logged_as_rewrite {
            // A stream that took this content as a rewrite must not get it again, so it keeps its position and time.
            file.lineage.appeared = file.lineage.began;
        } else {
            file.written = position;
            file.discovered_at = self.discovery_time(entry);
            file.lineage = Lineage::starting_at(position);
            file.replaced = None;
        }
        self.log(Kind::Created, &file, FoundBy::Notification, Audience::All);
        entry.file = Some(file);
        entry.removal = None;
        self.touch(entry);
    }

    pub(super) fn remove(&mut self, entry: &mut Entry, found_by: FoundBy, absence: Absence) {
        let old = std::mem::take(entry);
        entry.newest = old.newest;
        entry.sighted = old.sighted;
        entry.expected_copy = old.expected_copy;
        entry.moved_away = old.moved_away;
        entry.last_discovered_at = old.last_discovered_at;
        entry.departed = old.departed;
        if absence == Absence::Inferred {
            // In a bucket they may have been renamed on, and the notice of that may be on its way.
            let in_bucket = old.incoming.into_iter().filter(|incoming| incoming.file.disk.is_none());
            entry.incoming = in_bucket.map(|incoming| Incoming { has_left: true, ..incoming }).collect();
        }
        if let Some(file) = old.file {
            self.log(Kind::Deleted, &file, found_by, Audience::All);
            self.note_ended(as_ended(&file).filter(|_| !old.moved_away && !old.condemned));
            entry.last_discovered_at = Some(file.discovered_at);
            let on_disk = file.disk.is_some();
            let inferred = absence == Absence::Inferred && !old.condemned;
            let can_tell_a_rewrite = on_disk || self.now > file.modified_at + TIME_GRAIN;
            let may_return = inferred && can_tell_a_rewrite && !old.moved_away;
            let may_be_put_back = old.condemned && on_disk;
            if inferred || old.moved_away || may_be_put_back {
                entry.departed = Some(Box::new(Departed { file, may_return }));
            }
        } else if absence == Absence::Deleted {
            forbid_return(entry);
        }
        self.touch(entry);
    }
}

/// Nothing, for content whose end can cost no consumer a row that it was owed.
fn as_ended(file: &Announced) -> Option<Ended> {
    let has_no_own_rows = file.size == 0 || file.replaced.as_ref().is_some_and(|it| it.is_renamed_at(&file.version));
    let is_owed = file.written > 0 && !file.existing && !has_no_own_rows;
    is_owed.then_some(Ended { written: file.written, file_id: file.lineage.file_id })
}

/// A delete has been seen, and that separates two files even if their versions are equal.
pub(super) fn forbid_return(entry: &mut Entry) {
    if let Some(departed) = &mut entry.departed {
        departed.may_return = false;
    }
}

/// Whether `removal`, known to follow the last arrival, left the key absent before the write made at `written_at`.
/// `replaced_tag` is the version that this write took the place of.
pub(super) fn emptied_key(
    removal: &Removal,
    entry: &Entry,
    replaced_tag: Option<u32>,
    written_at: Time,
    seen_since: bool,
) -> bool {
    let order = removal.sequencer.as_ref().zip(entry.newest.as_ref()).filter(|_| !entry.sighted);
    let precedes = order.map(|(removal, current)| removal < current);
    match removal.tag {
        None => seen_since || precedes == Some(true),
        // Deleting a version that had already been overwritten ends nothing.
        Some(_) => removal.tag == replaced_tag && precedes.unwrap_or(removal.time <= written_at),
    }
}
