//! Which due files must stay: those rewritten since their commit, and those that any consumer still needs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::removal::{REWRITTEN, Removal};
use super::setting::Setting;
use crate::cache::{Feed, Inventory, View};
use crate::model::entry::Entry;
use crate::model::record::Record;
use crate::model::wire::FileState;
use crate::model::{Result, Time};
use crate::provider::Wanted;
use crate::stream::judge::Judge;
use crate::stream::stored::{Records, StreamRow};

/// A writer that was never seen to close a file on disk may only have stalled, and would go on writing after a move.
const UNCLOSED_GRACE: Duration = Duration::from_secs(3600);

/// Says what each removal wants of the store, and has those that must stay kept.
pub fn screen(view: &impl View, row: &StreamRow, setting: &Setting, removals: &mut [&mut Removal]) -> Result<()> {
    let (location, now) = (setting.place.feed.location, setting.place.location.now());
    let (mut records, mut inventory) = (Records::open(view, row)?, Inventory::open(view, location)?);
    let mut held_by = BTreeMap::<String, Vec<usize>>::new();
    for (index, removal) in removals.iter_mut().enumerate() {
        let record = records.get(&row.binding.identity(&removal.key))?.unwrap_or_default();
        let entry = inventory.get(&removal.key)?.unwrap_or_default();
        removal.wanted = match entry.latest_file().filter(|file| file.written == removal.record.written) {
            // New metadata gives the committed content another version.
            Some(file) => Wanted { version: file.version.clone(), disk: file.disk.as_deref().copied() },
            None => Wanted::version(&removal.record.version.0),
        };
        match reason_to_stay(removal, &record, &entry, location, now) {
            Some(reason) => removal.keep_because(reason),
            None => {
                for holder in Feed::holders_above(view, location, &removal.key)? {
                    held_by.entry(holder).or_default().push(index);
                }
            }
        }
    }
    drop((records, inventory));

    for (holder, indexes) in held_by {
        let row = StreamRow::load(view, &holder)?;
        let mut judge = Judge::open(view, &row)?;
        for index in indexes {
            if judge.needs(&removals[index].key)? {
                removals[index].keep_because(format!("{holder} still needs it"));
            }
        }
    }
    Ok(())
}

fn reason_to_stay(removal: &Removal, record: &Record, entry: &Entry, location: u32, now: Time) -> Option<&'static str> {
    if record.state != FileState::Committed || record.settled_at != removal.record.settled_at {
        return Some("it was offered again");
    }
    let Some(file) = &entry.file else {
        // The call that removed it may have lost its answer.
        return (!record.is_half_removed()).then_some("it is already gone");
    };
    if record.location != location || file.written != record.written {
        return Some(REWRITTEN);
    }
    if entry.open.is_some() || entry.doubt.is_some() {
        return Some("it may be changing");
    }
    let may_be_open = file.unclosed && file.disk.is_some() && now < file.discovered_at + UNCLOSED_GRACE;
    may_be_open.then_some("its writer may still have it open")
}

/// A stream that has changed its path is no holder of its old one, but may have a batch from there in flight. No new
/// such batch can appear, so one look before a removal begins is enough.
pub fn screen_for_moved_streams(view: &impl View, row: &StreamRow, removals: &mut [&mut Removal]) -> Result<()> {
    for other in StreamRow::all(view)?.iter().filter(|other| other.past.is_some() && !other.in_flight.is_empty()) {
        let mut records = Records::open(view, other)?;
        for removal in removals.iter_mut().filter(|removal| removal.may_go()) {
            let record = records.get(&row.binding.identity(&removal.key))?;
            if record.is_some_and(|record| record.state == FileState::Leased) {
                removal.keep_because(format!("{} still needs it", other.name));
            }
        }
    }
    Ok(())
}
