//! Carries what is known of a file from its old key to its new one.

use super::Rules;
use crate::model::Time;
use crate::model::entry::{Entry, Incoming, Open, WritesSince};
use crate::model::notice::{Action, Order, Sighting};

/// Bounds an entry. A file that is pushed out arrives as a new one, should it be the one that stays.
const MAX_INCOMING: usize = 8;

impl Rules {
    pub(super) fn moved_out(&mut self, entry: &mut Entry, key: String, time: Option<Time>) {
        // A file that was renamed here and on again, before it could be announced, is known by its key before.
        let mut moving = std::mem::take(&mut entry.incoming);
        moving.iter_mut().for_each(|incoming| incoming.has_left = false);
        // On disk, what was renamed here may continue the announced file. Its bytes will tell.
        let may_be_continued = entry.file.as_ref().is_some_and(|file| file.disk.is_some());
        if moving.is_empty() || may_be_continued {
            moving.splice(..0, claim_file(entry, &key, time));
        }
        self.in_transit.insert(key, moving);
        self.touch(entry);
    }

    pub(super) fn moved_in(&mut self, entry: &mut Entry, from: &str, order: &Order) {
        let moving = self.in_transit.remove(from).unwrap_or_default();
        match order {
            Order::Live => {
                entry.incoming.extend(moving);
                // While catching up, the name may have been emptied before the watch began.
                let follows_gap =
                    self.policy.is_catching_up || entry.open.as_ref().is_some_and(|open| open.follows_gap);
                entry.open = Some(Open { since: self.now, anew: !follows_gap, follows_gap, ..Open::default() });
                entry.probe_at = Some(self.now + self.policy.settle);
            }
            // The key has been written again since, or this is a repeat.
            Order::Sequenced(sequencer) if entry.newest.as_ref().is_some_and(|newest| sequencer <= newest) => return,
            _ if moving.is_empty() => return,
            _ => entry.incoming.extend(moving),
        }
        entry.incoming.drain(..entry.incoming.len().saturating_sub(MAX_INCOMING));
        self.touch(entry);
    }

    /// `is_newest` says that the notice is later than all others of the key, and so than the rename.
    pub(super) fn note_write_after_rename(&self, entry: &mut Entry, action: &Action, is_newest: bool) {
        let (appends, makes_anew) = match action {
            // The rename's own notice has no version.
            Action::Written(write) => (write.may_extend, !write.may_extend && write.version.is_some()),
            Action::Opened { anew } => (false, *anew),
            Action::Removed { .. } => (false, is_newest),
            _ => (false, false),
        };
        for incoming in &mut entry.incoming {
            if makes_anew {
                incoming.writes = WritesSince::MadeAnew;
            } else if appends && is_newest && incoming.writes == WritesSince::None {
                incoming.writes = WritesSince::OnlyAppends;
            }
        }
        if !entry.incoming.is_empty() && (appends || makes_anew) {
            self.touch(entry);
        }
    }
}

/// The file that a rename at `time` can have taken from this key.
fn claim_file(entry: &mut Entry, key: &str, time: Option<Time>) -> Option<Incoming> {
    let file = entry.latest_file()?;
    let is_own_copy = file.written == 0;
    // A bucket's notices come in any order, so the key may hold a later file by now. To mistake that, or one that an
    // earlier rename took, for the renamed file would have a sink remove rows that must stay.
    let is_later_file = time.is_some_and(|time| file.modified_at > time);
    if is_own_copy || is_later_file || entry.moved_away {
        return None;
    }
    // A write that has not been announced may have put other bytes there before the rename.
    let is_settled = entry.open.is_none() && entry.doubt.is_none();
    let writes = if is_settled { WritesSince::None } else { WritesSince::MadeAnew };
    let moving = Incoming { from: key.to_owned(), file: file.clone(), has_left: false, writes };
    entry.moved_away = true;
    Some(moving)
}

/// Takes the renamed file from a bucket's entry, if `seen` is that file.
pub(super) fn take_moved_in_bucket(entry: &mut Entry, seen: &Sighting) -> Option<Incoming> {
    std::mem::take(&mut entry.incoming).into_iter().rfind(|incoming| {
        let before = &incoming.file;
        let checksums_differ = before.checksum.zip(seen.checksum).is_some_and(|(old, new)| old != new);
        let creation_is_kept = before.created_at.is_some() && before.created_at == seen.created_at;
        // Azure keeps the ETag in a rename, but does not promise to.
        let is_unchanged = before.version == seen.version || (before.size == seen.size && !checksums_differ);
        let creations_differ = before.created_at.zip(seen.created_at).is_some_and(|(old, new)| old != new);
        let was_appended_to = incoming.writes == WritesSince::OnlyAppends && !creations_differ;
        let is_continued = (before.unclosed && creation_is_kept) || was_appended_to;
        let has_grown = is_continued && seen.size > before.size;
        (is_unchanged || has_grown) && !incoming.has_left
    })
}
