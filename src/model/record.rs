//! What a stream remembers of each file that it has dealt with.

use super::Time;
use super::codec::{Codec, codec_enum, codec_struct, put_version, take_version};
use super::wire::{CleanupMode, FileState};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The location whose log `written` counts in; zero for an import that has not met its file yet.
    pub location: u32,
    /// The log position of the content that was offered.
    pub written: u64,
    pub version: Version,
    pub size: u64,
    pub modified_at: Time,
    pub discovered_at: Time,
    pub state: FileState,
    /// Zero if no batch has held it.
    pub batch: u64,
    /// The sink may already hold rows from this file.
    pub replaces: bool,
    /// When it reached its state, unless that is `leased` or `pending`.
    pub settled_at: Option<Time>,
    /// Why it is parked, or why cleanup failed.
    pub error: Option<String>,
    pub archive: Option<Archive>,
}

impl Record {
    pub fn is_half_removed(&self) -> bool {
        self.archive.as_ref().is_some_and(|archive| archive.done_at.is_none())
    }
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

    fn take(input: &mut &[u8]) -> super::Result<Version> {
        take_version(input).map(Version)
    }
}

codec_enum!(FileState { Pending = 0, Leased = 1, Committed = 2, Parked = 3, Missing = 4, Superseded = 5 });
codec_enum!(CleanupMode { Off = 0, Move = 1, Delete = 2 });
codec_struct!(Archive { mode, destination, copied, done_at });
codec_struct!(Record {
    location,
    written,
    version,
    size,
    modified_at,
    discovered_at,
    state,
    batch,
    replaces,
    settled_at,
    error,
    archive,
});
