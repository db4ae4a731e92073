//! Which due files must stay: those rewritten since their commit, and those that any consumer still needs.

use std::collections::BTreeMap;
use std::time::Duration;

use super::removal::{Removal, Verdict};
use crate::cache::{Feed, Inventory, View};
use crate::ingest::Place;
use crate::model::Result;
use crate::model::wire::FileState;
use crate::provider::Wanted;
use crate::stream::judge::Judge;
use crate::stream::stored::{Records, StreamRow};

/// A writer that was never seen to close a file on disk may only have stalled, and would go on writing after a move.
const UNCLOSED_GRACE: Duration = Duration::from_secs(3600);

/// Brings each record up to date, and gives the files that must stay a verdict.
pub fn screen(view: &impl View, stream: &str, place: &Place, due: &mut [Removal]) -> Result<()> {
    let (row, location) = (StreamRow::load(view, stream)?, place.feed.location);
    let (mut records, mut inventory) = (Records::open(view, &row)?, Inventory::open(view, location)?);
    let now = place.location.now();
    let mut held_by = BTreeMap::<String, Vec<usize>>::new();
    for (index, removal) in due.iter_mut().enumerate() {
        let record = records.get(&row.binding.identity(&removal.key))?.unwrap_or_default();
        let entry = inventory.get(&removal.key)?.unwrap_or_default();
        let why = match &entry.file {
            _ if record.state != FileState::Committed || record.settled_at != removal.record.settled_at => {
                Some("it was offered again")
            }
            None if record.is_half_removed() => None,
            None => Some("it is already gone"),
            Some(file) if record.location != location || file.written != record.written => {
                Some("it was rewritten since its commit")
            }
            Some(_) if entry.open.is_some() || entry.doubt.is_some() => Some("it may be changing"),
            Some(file) if file.unclosed && file.disk.is_some() && now < file.discovered_at + UNCLOSED_GRACE => {
                Some("its writer may still have it open")
            }
            Some(_) => None,
        };
        removal.wanted = match entry.latest_file().filter(|file| file.written == record.written) {
            // New metadata gives the committed content another version.
            Some(file) => Wanted { version: file.version.clone(), disk: file.disk.as_deref().copied() },
            None => Wanted::version(&record.version.0),
        };
        removal.record = record;
        match why {
            Some(why) => removal.verdict = Verdict::Kept(why.into()),
            None => Feed::holders_above(view, location, &removal.key)?
                .into_iter()
                .for_each(|name| held_by.entry(name).or_default().push(index)),
        }
    }
    drop((records, inventory));

    for (holder, indexes) in held_by {
        let row = StreamRow::load(view, &holder)?;
        let mut judge = Judge::open(view, &row)?;
        for index in indexes {
            if judge.look_up(&due[index].key)?.is_needed() {
                due[index].verdict = Verdict::Kept(format!("{holder} still needs it"));
            }
        }
    }
    Ok(())
}
