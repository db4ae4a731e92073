//! What a look at a file on disk does to its entry, and what a write on disk is.
//!
//! The watch reports in order, and a listing or a probe is applied only after every report that preceded it. So no
//! evidence here is out of date, and a change that no report announced happened while nobody watched.

use std::time::Duration;

use super::sightings::found_by;
use super::writes::{Absence, Finding};
use super::{Relation, Rules, Source};
use crate::model::Time;
use crate::model::disk::{Coverage, EarlierBytes, Look, OnDisk, inode_in};
use crate::model::entry::{Announced, Entry, Incoming, Open};
use crate::model::filter::has_hidden_name;
use crate::model::notice::{Action, Progress, Sighting, Watched};
use crate::model::wire::FoundBy;

const LOOK_AGAIN_WHILE_CATCHING_UP: Duration = Duration::from_millis(250);

/// The file must be read again, this time against the fingerprints that the entry holds.
struct CompareFirst;

enum Verdict {
    /// At most its times, owner or mode have changed.
    Unchanged,
    Returned,
    Written {
        relation: Relation,
        moved: Option<Box<Incoming>>,
    },
}

impl Rules {
    pub(super) fn watch_notice(&mut self, entry: &mut Entry, action: Action) {
        match action {
            // The watch says this of every name that is about to be made, and most have no entry.
            Action::Removed { .. } if *entry == Entry::default() => {}
            Action::Removed { .. } => self.remove(entry, FoundBy::Notification, Absence::Deleted),
            Action::Watched(watched) => self.watched(entry, watched),
            _ => self.suspect(entry),
        }
    }

    fn watched(&mut self, entry: &mut Entry, Watched { wrote, restamped, sighting }: Watched) {
        self.touch(entry);
        let open = entry.open.get_or_insert_default();
        open.wrote |= wrote;
        open.restamped |= restamped;
        open.missed = false;
        if wrote || open.version.is_none() {
            open.since = self.now;
        }
        match sighting {
            Some(seen) => self.seen_on_disk(entry, seen, None),
            None => entry.probe_at = Some(self.now + self.policy.settle),
        }
    }

    /// There is no `source` for the watch's own look.
    pub(super) fn seen_on_disk(&mut self, entry: &mut Entry, seen: Sighting, source: Option<Source>) {
        let Some(look) = &seen.disk else { return };
        let earlier = entry.open.take();
        let was_waiting = earlier.is_some();
        let first_sight = source == Some(Source::FirstListing) && !was_waiting && entry.file.is_none();
        let mut open = self.follow(earlier, &seen, source.unwrap_or(Source::Probe), first_sight);
        open.by_notice = seen.progress == Progress::Writing;
        open.had_writer |= open.by_notice;
        open.closed = !open.by_notice && (open.closed || seen.progress == Progress::Finished);
        let has_other_inode = entry.file.as_ref().is_some_and(|old| !is_same_inode(old, look)) && !entry.moved_away;
        open.follows_gap = has_other_inode && !open.anew;
        entry.doubt = None;
        entry.open = Some(open.clone());
        if open.by_notice {
            return self.wait_for_writer(entry);
        }

        // The known file may have been renamed while nobody watched. The listing finds it by this entry.
        if self.policy.is_catching_up && has_other_inode && matches!(source, None | Some(Source::Probe)) {
            entry.probe_at = Some(self.now + LOOK_AGAIN_WHILE_CATCHING_UP);
            return;
        }

        let found_by = match source {
            _ if open.closed => FoundBy::Notification,
            Some(Source::Probe) if was_waiting && !open.wrote && !open.had_writer => FoundBy::Listing,
            source => found_by(source.unwrap_or(Source::Probe), false),
        };
        let (relation, moved) = match judge(entry, &open, &seen, look) {
            Err(CompareFirst) => return entry.probe_at = Some(Time(0)),
            Ok(Verdict::Unchanged) => return self.restamp(entry, &seen, look, source.is_none()),
            Ok(Verdict::Returned) => return self.bring_back(entry, found_by),
            Ok(Verdict::Written { relation, moved }) => (relation, moved.map(|moved| *moved)),
        };
        let moved_as_it_was = moved.as_ref().is_some_and(|it| it.file.version == seen.version);
        let must_settle = relation == Relation::Growth || !(open.closed || moved_as_it_was);
        let settled_at = open.since + self.policy.settle;
        if must_settle && self.now < settled_at {
            entry.probe_at = Some(settled_at);
            return;
        }
        let finding = Finding {
            moved,
            unclosed: open.had_writer && !open.closed && !look.has_no_writer,
            existing: open.existing,
            missed: open.missed,
            ..Finding::new(relation, found_by)
        };
        self.announce(entry, seen, finding);
        if source.is_some() {
            self.awaited_through = self.head;
        }
    }

    fn restamp(&mut self, entry: &mut Entry, seen: &Sighting, look: &Look, by_watch: bool) {
        if by_watch {
            self.duplicates += u64::from(seen.progress == Progress::Finished);
            self.no_longer_missed(entry);
        }
        (entry.open, entry.probe_at) = (None, None);
        entry.incoming.clear();
        entry.moved_away = false;
        let Some(file) = &mut entry.file else { return };
        let fingerprint = look.file.fingerprint.or(file.disk.as_ref().and_then(|disk| disk.fingerprint));
        file.disk = Some(Box::new(OnDisk { fingerprint, ..look.file }));
        file.version.clone_from(&seen.version);
        file.modified_at = seen.modified_at;
        file.unclosed &= seen.progress != Progress::Finished;
    }
}

fn judge(entry: &Entry, open: &Open, seen: &Sighting, look: &Look) -> Result<Verdict, CompareFirst> {
    if let Some(old) = &entry.file
        && is_unchanged(old, open, seen, look)?
    {
        return Ok(Verdict::Unchanged);
    }
    // Moving a file out and in again changes its ctime. Mounting its disk again, or moving the root back, does not.
    let returned = entry.departed.as_ref().is_some_and(|departed| {
        let untouched = departed.file.disk.as_ref().is_none_or(|disk| look.file.is_untouched_since(disk));
        departed.may_return && departed.file.version == seen.version && untouched
    });
    if returned {
        return Ok(Verdict::Returned);
    }
    let relation = relation(entry, open, seen, look)?;
    let mut forebears = Vec::new();
    for incoming in &entry.incoming {
        if continues(&incoming.file, seen, look)? {
            forebears.push(incoming);
        }
    }
    // A delivery can replace only one other. Where there is a choice, it is the one that consumers are likely to have.
    let visible = forebears.iter().find(|incoming| !has_hidden_name(&incoming.from));
    let moved = visible.or(forebears.first().filter(|_| relation != Relation::Growth));
    Ok(Verdict::Written { relation, moved: moved.map(|&incoming| Box::new(incoming.clone())) })
}

fn is_unchanged(old: &Announced, open: &Open, seen: &Sighting, look: &Look) -> Result<bool, CompareFirst> {
    if !is_same_inode(old, look) || old.size != seen.size {
        return Ok(false);
    }
    let bytes = earlier_bytes(old, look)?;
    if bytes == EarlierBytes::Absent {
        return Ok(false);
    }
    let fingerprint = old.disk.as_ref().and_then(|disk| disk.fingerprint);
    let all_bytes_match =
        bytes == EarlierBytes::Present && fingerprint.is_some_and(|it| it.coverage == Coverage::Whole);
    if old.version == seen.version {
        // A writer can put the time back, so a write that was seen counts unless it is known to have changed nothing.
        let untouched = old.disk.as_ref().is_some_and(|disk| look.file.is_untouched_since(disk));
        return Ok(!open.wrote || untouched || all_bytes_match);
    }
    Ok(!open.wrote && (open.restamped || all_bytes_match))
}

fn relation(entry: &Entry, open: &Open, seen: &Sighting, look: &Look) -> Result<Relation, CompareFirst> {
    let Some(old) = &entry.file else { return Ok(Relation::New) };
    if old.size == 0 && seen.size > 0 {
        return Ok(Relation::New);
    }
    let same_inode = is_same_inode(old, look);
    // Its bytes decide, not its inode: rsync resumes a file by building a longer one and renaming that onto it.
    if seen.size > old.size && !entry.moved_away {
        match earlier_bytes(old, look)? {
            EarlierBytes::Present => return Ok(Relation::Growth),
            EarlierBytes::Unknowable if same_inode && old.unclosed => return Ok(Relation::Growth),
            _ => {}
        }
    }
    let replaced_unobserved = !same_inode && !open.anew;
    if replaced_unobserved || entry.condemned || entry.moved_away {
        return Ok(Relation::New);
    }
    Ok(Relation::Overwrite)
}

/// Whether `seen` is the file that was `before` under another key, as it was then or grown.
fn continues(before: &Announced, seen: &Sighting, look: &Look) -> Result<bool, CompareFirst> {
    let has_grown = seen.size > before.size;
    let may_continue = if has_grown { before.size > 0 } else { is_same_inode(before, look) };
    if !may_continue {
        return Ok(false);
    }
    Ok(match earlier_bytes(before, look)? {
        EarlierBytes::Unknowable => before.version == seen.version,
        bytes => bytes == EarlierBytes::Present,
    })
}

fn is_same_inode(old: &Announced, look: &Look) -> bool {
    match &old.disk {
        Some(disk) => look.file.is_same_inode(disk),
        // Format 1 kept only the version. The listing at the next start learns the rest.
        None => inode_in(&old.version) == Some(look.file.inode),
    }
}

fn earlier_bytes(old: &Announced, look: &Look) -> Result<EarlierBytes, CompareFirst> {
    match look.compare(old.disk.as_ref().and_then(|disk| disk.fingerprint)) {
        EarlierBytes::NotCompared => Err(CompareFirst),
        bytes => Ok(bytes),
    }
}
