//! What a stream does with the content that a key holds now. Pure: it rests on the file's lineage and on the stream's
//! records, and not on how the stream came to look, so the log, a catch-up and a change of path cannot repeat one another.

use super::stored::StreamRow;
use crate::model::disk::inode_in;
use crate::model::entry::Announced;
use crate::model::filter::Excluded;
use crate::model::record::{Delivered, Record};
use crate::model::wire::{FileState, Overwrites};

/// The delivery that the sink holds, if it holds one.
type Held = Option<Box<Delivered>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Take {
        replaced: Held,
    },
    Wait(Hold),
    /// The record already covers this content, though under another position or none.
    Adopt,
    /// It is an overwrite, and nobody has chosen what becomes of those.
    ParkOverwrite {
        held: Held,
    },
    /// Workers have twice called this version missing or rewritten, and the store still shows it.
    ParkUnreadable,
    /// It has grown since its delivery, and was renamed to what the glob leaves out.
    LetGo {
        held: Held,
    },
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

const TAKE_AS_NEW: Decision = Decision::Take { replaced: None };

/// The record that a renamed file has under a name that it had before.
#[derive(Clone, Debug)]
pub struct Former {
    pub identity: String,
    pub record: Record,
    /// Another file's record has taken its place.
    pub displaced: bool,
}

impl Former {
    pub fn leaves_bytes_behind(&self, file: &Announced) -> Option<Decision> {
        let is_delivered = self.record.state == FileState::Committed && self.record.location != 0;
        let has_grown = is_delivered && file.size > self.record.size;
        has_grown.then(|| Decision::LetGo { held: self.record.held_by_sink(&self.identity) })
    }
}

pub struct Case<'a> {
    pub row: &'a StreamRow,
    pub identity: &'a str,
    pub file: &'a Announced,
    /// The record under this name, which may be of another file.
    pub record: Option<&'a Record>,
    pub former: Option<&'a Former>,
}

impl Case<'_> {
    pub fn decide(&self) -> Decision {
        if let Some(decision) = self.former.and_then(|former| self.after_rename(former)) {
            return decision;
        }
        let Some(record) = self.record else { return self.at_first_sight() };
        if record.location != self.row.binding.location {
            return self.recorded_elsewhere(record);
        }
        let (file, lineage) = (self.file, &self.file.lineage);
        if file.written <= record.written && !record.overwrite {
            return self.same_content(record);
        }
        // What the sink holds is not known until that batch ends.
        if record.state == FileState::Leased {
            return Decision::Wait(Hold::EarlierBatch);
        }
        let held = record.held_by_sink(self.identity);
        if record.file_id == lineage.file_id && !record.overwrite {
            let was_renamed_and_back = record.state == FileState::Committed && record.version.0 == file.version;
            return if was_renamed_and_back { Decision::Adopt } else { Decision::Take { replaced: held } };
        }
        if lineage.appeared > record.written {
            // The name has been reused. What the sink holds is another file's, and stays.
            return TAKE_AS_NEW;
        }
        if record.overwrite {
            // A delete that came late has shown that it was no overwrite.
            let has_arrived = !lineage.is_overwrite() && file.arrival > record.written;
            return if has_arrived { TAKE_AS_NEW } else { self.overwritten(held) };
        }
        if lineage.began <= record.written {
            // It has grown.
            return Decision::Take { replaced: held };
        }
        self.overwritten_after(record, held)
    }

    /// Nothing, if the stream has no delivery of the file to move.
    fn after_rename(&self, Former { identity, record, .. }: &Former) -> Option<Decision> {
        if record.state == FileState::Leased {
            return Some(Decision::Wait(Hold::EarlierBatch));
        }
        let is_import = record.location == 0;
        if is_import {
            return self.record.is_none_or(|record| record.state != FileState::Leased).then_some(Decision::Adopt);
        }
        // What the sink holds for an overwrite that it was never given is another file.
        let replaced = record.held_by_sink(identity).filter(|_| !record.overwrite)?;
        Some(Decision::Take { replaced: Some(replaced) })
    }

    fn at_first_sight(&self) -> Decision {
        let StreamRow { options, origin: (location, start), binding, created_at, .. } = self.row;
        let file = self.file;
        if file.written == 0 {
            return Decision::Skip(Why::OwnCopy);
        }
        if options.include_existing_files != Some(false) {
            return TAKE_AS_NEW;
        }
        if *location != binding.location {
            // The first listing of the new location cannot tell which of its files came after the stream.
            let came_after = file.modified_at >= created_at.whole_second()
                || (file.arrival_for(true).is_some() && file.discovered_at >= *created_at);
            return if came_after { TAKE_AS_NEW } else { Decision::Skip(Why::BeforeStart) };
        }
        if file.arrival_for(true).is_some_and(|arrival| arrival > *start) {
            return TAKE_AS_NEW;
        }
        if file.lineage.is_overwrite() && file.written > *start {
            return self.overwritten(None);
        }
        Decision::Skip(Why::BeforeStart)
    }

    fn same_content(&self, record: &Record) -> Decision {
        match record.state {
            FileState::Leased | FileState::Committed | FileState::Parked => Decision::Skip(Why::Recorded),
            FileState::Missing | FileState::Superseded if record.disputed && record.version.0 == self.file.version => {
                Decision::ParkUnreadable
            }
            FileState::Pending | FileState::Dismissed | FileState::Missing | FileState::Superseded => {
                Decision::Take { replaced: record.earlier.clone() }
            }
        }
    }

    /// The record is an import's, or from a location with another root, so no positions relate it to the file.
    fn recorded_elsewhere(&self, record: &Record) -> Decision {
        let file = self.file;
        let is_import = record.location == 0;
        let unchanged = match record.settled_at {
            Some(imported_at) if is_import => file.modified_at <= imported_at,
            _ => file.version == record.version.0,
        };
        let held = record.held_by_sink(self.identity).filter(|_| !is_import);
        if unchanged && !record.overwrite {
            let decision = self.same_content(record);
            return if decision == Decision::Skip(Why::Recorded) { Decision::Adopt } else { decision };
        }
        if record.state == FileState::Leased {
            return Decision::Wait(Hold::EarlierBatch);
        }
        let inodes = file.disk.as_ref().map(|disk| disk.inode).zip(inode_in(&record.version.0));
        // It may as well be a new file under a reused name, and nobody has chosen to pass those over.
        let would_be_dropped = self.row.options.allow_overwrites == Overwrites::PassOver && !unchanged;
        if inodes.is_some_and(|(now, then)| now != then) || would_be_dropped {
            return TAKE_AS_NEW;
        }
        if is_import || record.overwrite { self.overwritten(held) } else { self.overwritten_after(record, held) }
    }

    fn overwritten_after(&self, record: &Record, held: Held) -> Decision {
        // The sink never got what was overwritten, so to it this is the file.
        if held.is_none() {
            return TAKE_AS_NEW;
        }
        // The worker was promised the current version. Rows are removed only if the user chose that.
        if record.state == FileState::Superseded && self.row.options.allow_overwrites != Overwrites::Replace {
            return TAKE_AS_NEW;
        }
        self.overwritten(held)
    }

    fn overwritten(&self, held: Held) -> Decision {
        let is_parked = self.record.is_some_and(|record| {
            let same_content = (record.location, record.written) == (self.row.binding.location, self.file.written);
            same_content && record.state == FileState::Parked
        });
        match self.row.options.allow_overwrites {
            Overwrites::Park if is_parked => Decision::Skip(Why::Recorded),
            Overwrites::Park => Decision::ParkOverwrite { held },
            Overwrites::PassOver => Decision::Skip(Why::Overwrite),
            Overwrites::Replace => Decision::Take { replaced: held },
            Overwrites::AsNew => TAKE_AS_NEW,
        }
    }
}
