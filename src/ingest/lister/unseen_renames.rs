//! Finds the files on a disk that were renamed while nobody watched, by their inodes.
//!
//! A listing holds back each row whose inode is new to its key, until it has looked for that inode under the other
//! keys. Applied at once, the row of a rotated log's successor would wipe out the entry that is looked for.

use std::collections::HashMap;

use crate::cache::{Inventory, LocationId, View};
use crate::model::Result;
use crate::model::entry::{Announced, Entry};
use crate::model::notice::{Order, Sighting};
use crate::model::rules::Evidence;

/// Bounds a listing's memory. A file whose old key is reused in an earlier lot than its own arrives as a new one.
pub const MAX_HELD_ROWS: usize = 100_000;

pub struct HeldRow {
    pub key: String,
    pub seen: Sighting,
    /// The last commit before it was seen.
    pub asked: u64,
}

pub fn is_stranger(seen: &Sighting, entry: Option<&Entry>) -> bool {
    let Some(look) = &seen.disk else { return false };
    let known = entry.and_then(own_file).and_then(|file| file.disk.as_ref());
    known.is_none_or(|disk| !look.file.is_same_inode(disk))
}

fn own_file(entry: &Entry) -> Option<&Announced> {
    entry.latest_file().filter(|_| !entry.moved_away)
}

/// The evidence of the renames that explain any of the rows.
pub fn find(view: &impl View, location: LocationId, prefix: &str, rows: &[HeldRow]) -> Result<Vec<(String, Evidence)>> {
    // A file that has several names may have gained one, and lost none.
    let single =
        rows.iter().filter_map(|row| Some((row.seen.disk.as_ref().filter(|look| !look.linked)?.file.inode, row)));
    let by_inode: HashMap<u64, &HeldRow> = single.collect();
    let (mut departures, mut arrivals) = (Vec::new(), Vec::new());
    Inventory::open(view, location)?.scan(prefix, None, |key, entry| {
        let mut files = own_file(&entry).into_iter().chain(entry.incoming.iter().map(|incoming| &incoming.file));
        let new_place = files.find_map(|file| {
            let row = by_inode.get(&file.disk.as_ref()?.inode)?;
            (row.key != key && is_same_file(file, &row.seen)).then_some(row)
        });
        if let Some(row) = new_place {
            departures.push((key.to_owned(), Evidence::MovedOut { key: key.to_owned(), time: None }));
            if !entry.is_tombstone() {
                departures.push((key.to_owned(), Evidence::Suspect));
            }
            arrivals.push((row.key.clone(), Evidence::MovedIn { from: key.to_owned(), order: Order::Unknown }));
        }
        Ok(true)
    })?;
    // All files leave before any arrives, since one's new key may be another's old one.
    departures.extend(arrivals);
    Ok(departures)
}

fn is_same_file(file: &Announced, seen: &Sighting) -> bool {
    let (Some(disk), Some(look)) = (&file.disk, &seen.disk) else { return false };
    // Without a birth time, a reused inode is told only by the version.
    look.file.is_same_inode(disk) && (disk.born.is_some() || file.version == seen.version)
}
