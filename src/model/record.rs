//! What a stream remembers of each file that it has dealt with.

use super::codec::*;
use super::entry::Announced;
use super::wire::{CleanupMode, FileState};
use super::{Result, Time};

/// The last content of one name that the stream has dealt with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The location whose log the positions count in; zero for an import that has not met its file yet.
    pub location: u32,
    /// The log position of the content.
    pub written: u64,
    /// See [`Lineage::file_id`](super::entry::Lineage::file_id).
    pub file_id: u64,
    pub version: Version,
    pub size: u64,
    pub modified_at: Time,
    pub discovered_at: Time,
    pub state: FileState,
    /// Zero if no batch has held it.
    pub batch: u64,
    /// The delivery that this content supersedes or, for an `overwrite`, would. The sink has it until this is committed.
    pub earlier: Option<Box<Delivered>>,
    /// It is an overwrite that has not been handed out, so `allow_overwrites` decides what becomes of it.
    pub overwrite: bool,
    /// A worker has called this very version missing or rewritten before, and the store still showed it.
    pub disputed: bool,
    /// The position of the last overwrite of this content that was counted as passed over.
    pub passed_over: Option<u64>,
    /// When it reached its state, unless that is `leased` or `pending`.
    pub settled_at: Option<Time>,
    /// Why it is parked or was dismissed, or why cleanup failed.
    pub error: Option<String>,
    pub archive: Option<Archive>,
    pub setback: Option<Setback>,
}

/// Cleanup has failed on the file so many times in a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setback {
    pub failures: u32,
    pub retry_at: Time,
}

/// One delivery, as its sink knows it.
#[derive(Clone, Debug, PartialEq)]
pub struct Delivered {
    /// The name that its record was kept under.
    pub identity: String,
    pub version: Version,
    pub discovered_at: Time,
}

impl Record {
    pub fn of(file: &Announced, location: u32, state: FileState) -> Record {
        Record {
            location,
            written: file.written,
            file_id: file.lineage.file_id,
            version: Version(file.version.clone()),
            size: file.size,
            modified_at: file.modified_at,
            discovered_at: file.discovered_at,
            state,
            ..Record::default()
        }
    }

    pub fn is_half_removed(&self) -> bool {
        self.archive.as_ref().is_some_and(|archive| archive.done_at.is_none())
    }

    /// The stream has yet to finish with it, or someone must decide.
    pub fn is_waiting(&self) -> bool {
        matches!(self.state, FileState::Pending | FileState::Parked)
    }

    pub fn as_delivered(&self, identity: &str) -> Box<Delivered> {
        let Record { version, discovered_at, .. } = self;
        Box::new(Delivered { identity: identity.to_owned(), version: version.clone(), discovered_at: *discovered_at })
    }

    /// The delivery that the sink has on this record's account, once no batch holds the record.
    pub fn held_by_sink(&self, identity: &str) -> Option<Box<Delivered>> {
        if self.state == FileState::Committed { Some(self.as_delivered(identity)) } else { self.earlier.clone() }
    }
}

/// Where the record of a renamed file is, for a file whose first key does not lead to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Trail {
    pub identity: String,
    /// The record as it last stood there, once another file's has taken its place.
    pub displaced: Option<Record>,
    pub noted_at: Time,
}

/// Cleanup's intent, and then its result.
#[derive(Clone, Debug, PartialEq)]
pub struct Archive {
    pub mode: CleanupMode,
    /// The URL that the file is moved to.
    pub destination: Option<String>,
    /// The copy is complete, so only the source's removal is left.
    pub copied: bool,
    pub done_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version(pub String);

impl Codec for Version {
    fn put(&self, out: &mut Vec<u8>) {
        put_version(&self.0, out);
    }

    fn take(input: &mut &[u8]) -> Result<Version> {
        take_version(input).map(Version)
    }
}

codec_enum!(FileState { Pending = 0, Leased = 1, Committed = 2, Parked = 3, Missing = 4, Superseded = 5, Dismissed = 6 });
codec_enum!(CleanupMode { Off = 0, Move = 1, Delete = 2 });
codec_struct!(Archive { mode, destination, copied, done_at });
codec_struct!(Setback { failures, retry_at });
codec_struct!(Delivered { identity, version, discovered_at });
codec_struct!(Trail { identity, displaced, noted_at });

impl Codec for Record {
    fn put(&self, out: &mut Vec<u8>) {
        self.location.put(out);
        self.written.put(out);
        self.version.put(out);
        self.size.put(out);
        self.modified_at.put(out);
        self.discovered_at.put(out);
        self.state.put(out);
        self.batch.put(out);
        let own_id = self.file_id != self.written;
        let replaces_in_format_1 = false;
        let flags = [
            replaces_in_format_1,
            self.earlier.is_some(),
            own_id,
            self.overwrite,
            self.disputed,
            self.passed_over.is_some(),
            self.setback.is_some(),
        ];
        put_flags(flags, out);
        self.settled_at.put(out);
        self.error.put(out);
        self.archive.put(out);
        put_some(&self.earlier, out);
        if own_id {
            self.file_id.put(out);
        }
        put_some(&self.passed_over, out);
        put_some(&self.setback, out);
    }

    fn take(input: &mut &[u8]) -> Result<Record> {
        Record::take_with_mark(input).map(|(record, _)| record)
    }
}

impl Record {
    /// Also answers whether format 1 marked it as replacing a delivery, which that format does not name.
    pub fn take_with_mark(input: &mut &[u8]) -> Result<(Record, bool)> {
        let location = u32::take(input)?;
        let written = u64::take(input)?;
        let version = Version::take(input)?;
        let size = u64::take(input)?;
        let modified_at = Time::take(input)?;
        let discovered_at = Time::take(input)?;
        let state = FileState::take(input)?;
        let batch = u64::take(input)?;
        let [replaces_in_format_1, earlier, own_id, overwrite, disputed, passed_over, setback] = take_flags(input)?;
        let record = Record {
            settled_at: Codec::take(input)?,
            error: Codec::take(input)?,
            archive: Codec::take(input)?,
            earlier: take_if(earlier, input)?,
            file_id: take_if(own_id, input)?.unwrap_or(written),
            passed_over: take_if(passed_over, input)?,
            setback: take_if(setback, input)?,
            location,
            written,
            version,
            size,
            modified_at,
            discovered_at,
            state,
            batch,
            overwrite,
            disputed,
        };
        Ok((record, replaces_in_format_1))
    }
}
