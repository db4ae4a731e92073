//! Whether a stream wants a file. The answer rests on the file's entry and the stream's record of it, and not on how
//! the stream came to look, so the log, a catch-up and a change of path cannot repeat one another.

use super::stored::{Records, StreamRow};
use crate::cache::{Inventory, Item, LocationState, View};
use crate::model::Result;
use crate::model::codec::text;
use crate::model::cursor::Position;
use crate::model::entry::{Announced, Change, Entry};
use crate::model::filter::{Excluded, Filter, Glob};
use crate::model::record::Record;
use crate::model::wire::{FileState, Kind};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Take {
        replaces: bool,
    },
    Wait(Hold),
    /// An import, or a record from another root, covers this version.
    Adopt,
    Skip(Why),
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Writer,
    Probe,
    EarlierBatch,
    Marker,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Why {
    Excluded(Excluded),
    Marker,
    BeforeStart,
    OwnCopy,
    Overwrite,
    Recorded,
}

/// A file that a scan met, and the decision on it.
pub struct Finding<'a> {
    pub key: &'a str,
    pub identity: String,
    pub file: Option<Announced>,
    pub record: Option<Record>,
    pub decision: Decision,
    /// The event that led here, with its position.
    pub event: Option<(u64, Change)>,
    /// It comes from the stream's list of waiting files.
    pub waited: bool,
}

pub struct Judge<'a> {
    row: &'a StreamRow,
    filter: Filter,
    inventory: Inventory<'a>,
    records: Records<'a>,
    /// Marker files are not waited for.
    pub impatient: bool,
}

impl<'a> Judge<'a> {
    pub fn open(view: &'a impl View, row: &'a StreamRow) -> Result<Self> {
        let options = &row.options;
        let filter = Filter {
            glob: options.glob.as_deref().map(Glob::new).transpose()?,
            skips_hidden: !options.include_hidden,
            modified_after: options.modified_after,
            modified_before: options.modified_before,
        };
        let (inventory, records) = (Inventory::open(view, row.binding.location)?, Records::open(view, row)?);
        Ok(Judge { row, filter, inventory, records, impatient: false })
    }

    /// `key` must lie under the stream's path.
    pub fn look_up<'k>(&mut self, key: &'k str) -> Result<Finding<'k>> {
        let entry = self.inventory.get(key)?.unwrap_or_default();
        self.consider(key, entry)
    }

    pub fn consider<'k>(&mut self, key: &'k str, entry: Entry) -> Result<Finding<'k>> {
        let identity = self.row.binding.identity(key);
        let record = self.records.get(&identity)?;
        let decision = self.decide(key, &entry, record.as_ref())?;
        Ok(Finding { key, identity, file: entry.file, record, decision, event: None, waited: false })
    }

    fn decide(&mut self, key: &str, entry: &Entry, record: Option<&Record>) -> Result<Decision> {
        let Some(file) = &entry.file else { return Ok(Decision::Gone) };
        if self.row.wait_for.as_deref().is_some_and(|marker| key.rsplit('/').next() == Some(marker)) {
            return Ok(Decision::Skip(Why::Marker));
        }
        if let Some(excluded) = self.filter.excludes(&key[self.row.binding.prefix.len()..], file.modified_at) {
            return Ok(Decision::Skip(Why::Excluded(excluded)));
        }
        let decision = match record {
            None => self.at_first_sight(file),
            Some(record)
                if matches!(record.state, FileState::Superseded | FileState::Missing) && entry.doubt.is_some() =>
            {
                Decision::Wait(Hold::Probe)
            }
            Some(record) => self.given(record, file),
        };
        Ok(match decision {
            Decision::Take { .. } if entry.open.is_some() => Decision::Wait(Hold::Writer),
            Decision::Take { .. } if record.is_some_and(|record| record.state == FileState::Leased) => {
                Decision::Wait(Hold::EarlierBatch)
            }
            Decision::Take { .. } if !self.marker_has_landed(key, file)? => Decision::Wait(Hold::Marker),
            decision => decision,
        })
    }

    fn at_first_sight(&self, file: &Announced) -> Decision {
        let StreamRow { options, origin: (location, start), binding, created_at, .. } = self.row;
        let rewritten = options.allow_overwrites && file.written > file.arrival;
        let wanted = match options.include_existing_files {
            _ if file.arrival == 0 && !rewritten => return Decision::Skip(Why::OwnCopy),
            // The first listing of the new location cannot tell which of its files came after the stream.
            Some(false) if *location != binding.location => {
                file.modified_at >= created_at.whole_second()
                    || file.arrival_for(true).is_some() && file.discovered_at >= *created_at
            }
            Some(false) => file.arrival_for(true).is_some_and(|at| at > *start) || rewritten && file.written > *start,
            _ => true,
        };
        if wanted { Decision::Take { replaces: false } } else { Decision::Skip(Why::BeforeStart) }
    }

    fn given(&self, record: &Record, file: &Announced) -> Decision {
        use FileState::*;
        let foreign = record.location != self.row.binding.location;
        let newer = match record.location {
            0 => record.settled_at.is_some_and(|imported_at| file.modified_at > imported_at),
            _ if foreign => file.version != record.version.0,
            _ => file.written > record.written,
        };
        match record.state {
            Pending | Superseded => Decision::Take { replaces: record.replaces },
            Missing if newer || file.modified_at > record.modified_at => Decision::Take { replaces: record.replaces },
            Parked if newer => Decision::Take { replaces: record.replaces },
            _ if !newer && foreign => Decision::Adopt,
            _ if !newer => Decision::Skip(Why::Recorded),
            // No history tells whether it was rewritten or made anew, and a lost file is the worse fault.
            _ if foreign => Decision::Take { replaces: true },
            _ if file.arrived_as.unwrap_or(file.arrival) > record.written => Decision::Take { replaces: file.replaces },
            _ if self.row.options.allow_overwrites => Decision::Take { replaces: true },
            _ => Decision::Skip(Why::Overwrite),
        }
    }

    /// A marker releases its own folder's files, and those further down that it came after.
    fn marker_has_landed(&mut self, key: &str, file: &Announced) -> Result<bool> {
        let Some(marker) = self.row.wait_for.as_ref().filter(|_| !self.impatient) else { return Ok(true) };
        let ends = key.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]);
        for (height, end) in ends.take_while(|&end| end >= self.row.binding.prefix.len()).enumerate() {
            let Some(entry) = self.inventory.get(&format!("{}{marker}", &key[..end]))? else { continue };
            // An empty marker that is written again keeps its version, and only its entry's time moves.
            let later = |marker: Announced| {
                marker.written > file.written
                    || marker.modified_at >= file.modified_at
                    || entry.touched_at > file.discovered_at
            };
            if entry.file.is_some_and(|marker| height == 0 || later(marker)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Visits the files on the waiting list while `visit` answers true, and answers whether it saw them all.
    pub fn scan_waiting(&mut self, view: &impl View, visit: &mut impl FnMut(Finding) -> bool) -> Result<bool> {
        let (row, mut complete) = (self.row, true);
        let own = row.binding.identity(&row.binding.prefix);
        row.table(view, "waiting")?.scan(own.as_bytes(), |identity, _| {
            let Some(key) = row.binding.key(text(identity)?).filter(|_| identity.starts_with(own.as_bytes())) else {
                return Ok(false);
            };
            complete = visit(Finding { waited: true, ..self.look_up(key)? });
            Ok(complete)
        })?;
        Ok(complete)
    }

    /// Moves `position` over each file that `visit` accepts, and answers whether any may remain up to `until`.
    pub fn scan(
        &mut self,
        view: &impl View,
        position: &mut Position,
        until: u64,
        visit: &mut impl FnMut(Finding) -> bool,
    ) -> Result<bool> {
        let feed = self.row.binding.feed();
        if let Some(catching_up) = feed.catch_up_from(view, position)? {
            *position = catching_up;
        }
        let skips_existing = self.row.options.include_existing_files == Some(false);
        let until = until.min(LocationState::load(view, feed.location)?.head);
        feed.advance(view, position, until, |item| match item {
            Item::Stored { key, entry, after, through } => {
                let due = |file: &Announced| {
                    file.arrival <= through && file.written.max(file.arrival).max(file.promoted.unwrap_or(0)) > after
                };
                Ok(!entry.file.as_ref().is_some_and(due) || visit(self.consider(key, entry)?))
            }
            Item::Logged(event) => {
                let change = event.change()?;
                if change.kind == Kind::Deleted
                    || self.row.origin.0 == feed.location && !change.audience.includes(skips_existing)
                {
                    return Ok(true);
                }
                let mut finding = self.look_up(event.key)?;
                if let (Decision::Gone, Some(excluded)) =
                    (finding.decision, self.filter.excludes(&event.key[feed.prefix.len()..], change.modified_at))
                {
                    finding.decision = Decision::Skip(Why::Excluded(excluded));
                }
                finding.event = Some((event.position, change));
                Ok(visit(finding))
            }
        })
    }
}
