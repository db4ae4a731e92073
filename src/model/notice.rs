//! Evidence about one key: what a notification says, and what a listing or a probe saw.

use std::cmp::Ordering;

use super::codec::{Codec, put_bytes, take_bytes};
use super::disk::Look;
use super::{Result, Time};

/// Orders the notices of one key. Compared as a number of any length.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sequencer(Vec<u8>);

impl Sequencer {
    const MAX_DIGITS: usize = 128;

    pub fn from_hex(digits: &str) -> Option<Sequencer> {
        if digits.is_empty() || digits.len() > Self::MAX_DIGITS {
            return None;
        }
        let digits = digits.trim_start_matches('0');
        let padded = if digits.len() % 2 == 1 { hex::decode(format!("0{digits}")) } else { hex::decode(digits) };
        padded.ok().map(Sequencer)
    }
}

impl From<u64> for Sequencer {
    fn from(number: u64) -> Sequencer {
        Sequencer(number.to_be_bytes()[number.leading_zeros() as usize / 8..].to_vec())
    }
}

impl Ord for Sequencer {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl PartialOrd for Sequencer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Codec for Sequencer {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(&self.0, out);
    }

    fn take(input: &mut &[u8]) -> Result<Self> {
        Ok(Sequencer(take_bytes(input)?.to_vec()))
    }
}

/// A digest of a version id or generation: enough to tell which version a delete names.
pub fn version_tag(version_id: &str) -> u32 {
    crc32fast::hash(version_id.as_bytes())
}

/// A digest of the checksum that a store gives for a file's bytes.
pub fn content_tag(checksum: impl AsRef<[u8]>) -> u32 {
    crc32fast::hash(checksum.as_ref())
}

/// Listings quote ETags and notices do not.
pub fn bare_etag(etag: &str) -> String {
    etag.trim_matches('"').to_owned()
}

/// A file that is moved into a folder so new that it is not watched yet is reported only as gone. The watch renames it
/// to a key below this, which no real file can have, until a look finds its inode again.
pub const IN_TRANSIT: &str = "\0in transit/";

/// One provider notification in provider-neutral form.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub action: Action,
    /// On Azure, the storage account, if the notification names it.
    pub account: Option<String>,
    pub bucket: String,
    pub key: String,
    pub order: Order,
    pub time: Option<Time>,
}

impl Notice {
    pub fn new(action: Action, bucket: impl Into<String>, key: impl Into<String>) -> Notice {
        Notice { action, account: None, bucket: bucket.into(), key: key.into(), order: Order::Unknown, time: None }
    }

    pub fn ignored(reason: impl Into<String>) -> Notice {
        Notice::new(Action::Ignored { reason: reason.into() }, "", "")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Unknown,
    Sequenced(Sequencer),
    /// It comes from a folder's watch, which reports in order.
    Live,
}

impl From<Option<Sequencer>> for Order {
    fn from(sequencer: Option<Sequencer>) -> Order {
        sequencer.map_or(Order::Unknown, Order::Sequenced)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Written(Write),
    /// A write has begun. `anew` tells a new file from an existing one that is being changed.
    Opened {
        anew: bool,
    },
    /// With a tag, only that version is gone, and the key may live on.
    Removed {
        tag: Option<u32>,
    },
    /// A folder went, and its files will send no notices. The key ends in `/`.
    FolderRemoved,
    /// The notice's key is the target. A folder's names end in `/`. The source is empty if it lies out of sight.
    Renamed {
        from: String,
    },
    Watched(Watched),
    Ignored {
        reason: String,
    },
}

/// What a notice tells of a finished write. Without a version or a size, the store is asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Write {
    pub version: Option<String>,
    pub size: Option<u64>,
    pub modified_at: Option<Time>,
    pub tag: Option<u32>,
    /// The write may have added to the file that was there, rather than replaced it.
    pub may_extend: bool,
    /// The provider also sends this notice when the write has only begun.
    pub unreliable: bool,
    pub checksum: Option<u32>,
}

/// What a folder's watch has been told of a file since its last look, and what it then found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Watched {
    /// Bytes were written.
    pub wrote: bool,
    /// Its times, owner or mode were set.
    pub restamped: bool,
    /// Absent if the file could not be looked at.
    pub sighting: Option<Sighting>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Finished,
    /// The store shows unfinished files and does not say whether this is one.
    Unknown,
    Writing,
}

/// A file as a listing or a probe saw it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sighting {
    pub version: String,
    pub size: u64,
    pub modified_at: Time,
    /// When the store last changed it. On disk, unlike `modified_at`, a writer cannot set this.
    pub written_at: Time,
    pub tag: Option<u32>,
    pub progress: Progress,
    /// See [`content_tag`].
    pub checksum: Option<u32>,
    /// When the store made the file, if growth leaves that time alone.
    pub created_at: Option<Time>,
    /// It is of a kind that is written only by adding to it, and that is never closed.
    pub appendable: bool,
    /// Present for every file on a disk, and for no other.
    pub disk: Option<Box<Look>>,
}

impl Sighting {
    pub fn finished(version: String, size: u64, modified_at: Time) -> Sighting {
        Sighting { version, size, modified_at, written_at: modified_at, ..Sighting::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequencers_compare_as_numbers_whatever_their_length_or_case() {
        let parse = |digits| Sequencer::from_hex(digits).unwrap();
        assert_eq!(parse("00617F08299329D189"), parse("617f08299329d189"));
        assert!(parse("FF") < parse("100"));
        assert!(parse("0100000000000000000000000000000000") > parse("ffffffffffffffffffffffffffffffff"));
        assert_eq!(parse("1ff"), Sequencer::from(511));
        assert_eq!(Sequencer::from_hex("sequencer"), None);
    }
}
