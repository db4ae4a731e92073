//! What a bucket's notice does to an entry.

use std::cmp::Ordering;

use super::sightings::{Writer, relation_in_bucket};
use super::writes::{Absence, Finding, forbid_return};
use super::{Relation, Rules};
use crate::model::Time;
use crate::model::entry::{Announced, Claim, Entry, Open, Removal, Says};
use crate::model::notice::{Action, Order, Sighting, Write};
use crate::model::wire::FoundBy;

/// Where a notice stands against the others seen for its key.
#[derive(Clone, Copy)]
struct Standing {
    time: Time,
    /// No notice with a higher sequencer has been seen, and this one has a sequencer.
    newest: bool,
    /// It is certainly later than all that the entry holds.
    decisive: bool,
}

impl Standing {
    fn claims(self, says: Says, version: Option<String>) -> Claim {
        Claim { says, version, time: self.time, newest: self.newest }
    }
}

impl Rules {
    pub(super) fn notice(&mut self, entry: &mut Entry, action: Action, order: Order, time: Time) {
        let sequencer = if let Order::Sequenced(sequencer) = order { Some(sequencer) } else { None };
        let rank = sequencer.as_ref().map(|sequencer| Some(sequencer).cmp(&entry.newest.as_ref()));
        let agrees = agrees(entry, &action);
        self.note_write_after_rename(entry, &action, rank == Some(Ordering::Greater));
        match &action {
            Action::Removed { tag } => {
                self.note_removal(entry, Removal { sequencer: sequencer.clone(), time, tag: *tag })
            }
            Action::Written(_) if agrees => self.no_longer_missed(entry),
            _ => {}
        }

        // Deleting one version can uncover another, whatever its sequencer says.
        let names_version = matches!(action, Action::Removed { tag: Some(_) });
        if !names_version && (rank == Some(Ordering::Less) || rank == Some(Ordering::Equal) && agrees) {
            self.note_late_replacement(entry, &action, time);
            let head = self.head;
            self.arrive_late(entry, false);
            self.duplicates += u64::from(self.head == head);
            return;
        }

        let blank = entry.file.is_none() && entry.newest.is_none() && !entry.sighted;
        let later = rank == Some(Ordering::Greater);
        let decisive = entry.doubt.is_none() && (blank || later && !entry.sighted);
        let standing = Standing { time, newest: rank.is_some_and(Ordering::is_ge), decisive };
        if later {
            entry.newest = sequencer;
        }
        if matches!(action, Action::Removed { .. }) {
            forbid_return(entry);
        }
        self.touch(entry);
        match action {
            Action::Written(write) => self.written(entry, write, standing, agrees),
            Action::Opened { anew } => {
                self.open(entry, anew);
                if !decisive {
                    self.doubt(entry, Claim::default());
                }
            }
            // Without a sequencer the store is always asked: MinIO sends this notice for a delete marker's removal too.
            Action::Removed { tag: None } if standing.newest && decisive => {
                entry.sighted = false;
                self.remove(entry, FoundBy::Notification, Absence::Deleted);
            }
            Action::Removed { tag: None } if standing.newest && agrees && entry.doubt.is_none() => self.duplicates += 1,
            Action::Removed { tag: None } => self.doubt(entry, standing.claims(Says::Removed, None)),
            _ => {
                entry.sighted = true;
                self.doubt(entry, Claim::default());
            }
        }
    }

    /// For a notice without a time. A delete of the version that readers know is placed as early as it can have been,
    /// so that the next version arrives, and is not taken for the same file written again.
    pub(super) fn assumed_time(&self, entry: &Entry, action: &Action) -> Time {
        match (action, &entry.file) {
            (Action::Removed { tag: tag @ Some(_) }, Some(file)) if *tag == file.tag || file.restamped => {
                file.modified_at.max(file.arrival_time.unwrap_or_default())
            }
            _ => self.now,
        }
    }

    fn written(&mut self, entry: &mut Entry, write: Write, standing: Standing, agrees: bool) {
        // What is appended to a replacement that has not been announced is no growth of the file that has.
        let announced = entry.file.as_ref().map(|file| &file.version);
        let is_replaced =
            entry.doubt.as_ref().is_some_and(|it| it.says == Says::Replaced && it.version.as_ref() != announced);
        let says = if write.may_extend && !is_replaced { Says::Closed } else { Says::Replaced };
        if agrees && entry.doubt.is_none() && !write.unreliable && !(standing.decisive && entry.condemned) {
            return self.confirm(entry, write, standing);
        }
        let writer = if write.may_extend { Writer::Closed } else { Writer::Replaced };
        let seen = match described(write, standing.time) {
            Ok(seen) if standing.decisive => seen,
            Ok(seen) => return self.doubt(entry, standing.claims(says, Some(seen.version))),
            Err(version) => return self.doubt(entry, standing.claims(says, version)),
        };
        if entry.file.as_ref().is_some_and(|file| file.version == seen.version) && !entry.condemned {
            return self.close_unchanged(entry);
        }
        let listed_later = entry.open.as_ref().is_some_and(|open| !open.by_notice && !open.is_at(&seen.version));
        entry.sighted = !standing.newest;
        let relation = relation_in_bucket(entry, &seen, writer);
        // Whether it is the first close of a file that was announced without one, which needs no settling.
        let completes = entry.file.as_ref().is_some_and(|file| file.unclosed);
        if relation == Relation::Growth && !completes {
            self.let_growth_settle(entry, seen.version);
        } else if !self.restamp_if_same_bytes(entry, &seen, relation) {
            let finding = Finding { sequenced: standing.newest, ..Finding::new(relation, FoundBy::Notification) };
            self.announce(entry, seen, finding);
        }
        if listed_later {
            self.doubt(entry, Claim::default());
        }
    }

    fn let_growth_settle(&self, entry: &mut Entry, version: String) {
        let version = Some(version);
        entry.open =
            Some(Open { version, since: self.now, by_notice: true, closed: true, extends: true, ..Open::default() });
        entry.probe_at = Some(self.now + self.policy.settle);
    }

    /// A write that looks like growth is none if the file was made anew before it, and that notice can come later.
    fn note_late_replacement(&self, entry: &mut Entry, action: &Action, time: Time) {
        let (Some(open), Some(file)) = (&mut entry.open, &entry.file) else { return };
        let replaces = match action {
            Action::Opened { anew } => *anew,
            Action::Written(write) => !write.may_extend && write.version.as_ref() != Some(&file.version),
            Action::Removed { .. } => true,
            _ => false,
        };
        if replaces && time > file.modified_at && !open.anew {
            open.anew = true;
            self.suspect(entry);
        }
    }

    /// The notice names the version that is already announced.
    fn confirm(&mut self, entry: &mut Entry, write: Write, standing: Standing) {
        let Some(file) = &mut entry.file else { return };
        self.duplicates += 1;
        // The same content may have been written before, so only a notice as late as the file can be its own.
        let its_own = standing.decisive || standing.time >= file.modified_at;
        if its_own {
            file.unclosed = false;
            if write.tag.is_some() && write.tag != file.tag {
                file.previous_tag = file.tag.or(file.previous_tag);
                file.tag = write.tag;
            }
        }
        if its_own && standing.newest {
            if entry.sighted && file.written == file.arrival && standing.time <= file.discovered_at {
                (file.arrival_floor, file.arrival_time) = (entry.newest.clone(), None);
                entry.removal = None;
            }
            entry.sighted = false;
        }
        let maybe_new = self.may_promote(file, standing.time);
        entry.probe_at = None;
        self.arrive_late(entry, false);
        if maybe_new {
            // Only the store can tell a slow upload that ended after enabling from the same bytes written again.
            self.doubt(entry, standing.claims(Says::Replaced, write.version));
        }
    }

    pub(super) fn may_promote(&self, file: &Announced, notice_time: Time) -> bool {
        let untouched = file.existing && file.promoted.is_none() && file.written == file.arrival;
        untouched && file.modified_at < self.enabled_at && notice_time >= self.enabled_at
    }

    fn open(&self, entry: &mut Entry, anew: bool) {
        let earlier = entry.open.take().unwrap_or_default();
        let anew = anew || earlier.anew;
        entry.open = Some(Open { since: self.now, by_notice: true, anew, extends: earlier.extends, ..Open::default() });
        if entry.doubt.is_none() {
            entry.probe_at = (!self.policy.waits_for_close).then(|| self.now + self.policy.settle);
        }
    }

    fn close_unchanged(&self, entry: &mut Entry) {
        (entry.open, entry.doubt, entry.probe_at) = (None, None, None);
        if let Some(file) = &mut entry.file {
            file.unclosed = false;
        }
    }

    pub(super) fn no_longer_missed(&mut self, entry: &mut Entry) {
        if let Some(file) = entry.file.as_mut().filter(|file| file.missed) {
            file.missed = false;
            self.missed -= 1;
            self.touch(entry);
        }
    }

    /// Remembers a delete that came after the file's arrival.
    fn note_removal(&self, entry: &mut Entry, removal: Removal) {
        let Some(file) = &entry.file else { return };
        let above_floor = removal.sequencer.as_ref().zip(file.arrival_floor.as_ref()).map(|(own, floor)| own > floor);
        let follows_arrival = match (above_floor, file.arrival_time) {
            (Some(false), _) => false,
            (_, Some(arrived)) => removal.time >= arrived,
            (Some(true), None) => true,
            (None, None) => file.was_written_since_arrival() || removal.time >= file.modified_at,
        };
        let concerns_file = removal.tag.is_none() || removal.tag == file.tag || removal.tag == file.previous_tag;
        let outranked = entry.removal.as_ref().is_some_and(|held| held.tag.is_none());
        if follows_arrival && concerns_file && !outranked {
            entry.removal = Some(removal);
            self.touch(entry);
        }
    }
}

fn agrees(entry: &Entry, action: &Action) -> bool {
    let announced = entry.file.as_ref().map(|file| &file.version);
    match action {
        Action::Written(write) => entry.open.is_none() && announced.is_some() && announced == write.version.as_ref(),
        Action::Opened { .. } => entry.open.is_some(),
        Action::Removed { tag: None } => announced.is_none() && entry.open.is_none(),
        _ => false,
    }
}

/// The file as the notice describes it or, if that cannot be relied on, the version to expect in the store.
fn described(write: Write, time: Time) -> Result<Sighting, Option<String>> {
    match (write.version, write.size) {
        _ if write.unreliable => Err(None),
        (Some(version), Some(size)) => {
            let seen = Sighting::finished(version, size, write.modified_at.unwrap_or(time));
            Ok(Sighting { tag: write.tag, checksum: write.checksum, written_at: time, ..seen })
        }
        (version, _) => Err(version),
    }
}
