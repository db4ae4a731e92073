//! What the inventory knows of one key.

mod stored;

use super::Time;
use super::disk::{Fingerprint, OnDisk};
use super::notice::Sequencer;
use super::wire::{File, FoundBy, Replaced};

/// Everything known of one key. Without a file, an open write or a doubt it is a tombstone.
///
/// - `departed` is only set while `file` is not.
/// - `incoming` lasts only until the next file is announced here, or the key is known to be deleted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub file: Option<Announced>,
    /// The highest sequencer seen for this key.
    pub newest: Option<Sequencer>,
    /// The state came from the store, and may be ahead of the notices still on their way.
    pub sighted: bool,
    /// The commit that last taught us something, and its time.
    pub touched: u64,
    pub touched_at: Time,
    /// Present while a probe must decide between conflicting evidence.
    pub doubt: Option<Claim>,
    /// A delete that may yet turn out to lie between two writes.
    pub removal: Option<Removal>,
    pub open: Option<Open>,
    pub probe_at: Option<Time>,
    /// How many probes in a row have failed.
    pub probe_failures: u32,
    /// Cleanup has set out to remove the file, so any later version is an arrival.
    pub condemned: bool,
    /// Cleanup is about to copy a file of this size here, which is no arrival.
    pub expected_copy: Option<u64>,
    pub departed: Option<Box<Departed>>,
    /// Oldest first. There can be several, when one file is renamed onto another that is not announced yet.
    pub incoming: Vec<Incoming>,
    /// A rename has taken `file`, or `departed`, to another key. No second rename can have done so too.
    pub moved_away: bool,
    /// When the last file of this name was discovered, once it is gone.
    pub last_discovered_at: Option<Time>,
}

impl Entry {
    pub fn is_tombstone(&self) -> bool {
        self.file.is_none() && self.open.is_none() && self.doubt.is_none()
    }

    /// The file that the key holds, or else the one that it held and that may still exist.
    pub fn latest_file(&self) -> Option<&Announced> {
        self.file.as_ref().or(self.departed.as_ref().map(|departed| &departed.file))
    }

    /// What a look at the key's file on disk must be compared with.
    pub fn fingerprints(&self) -> Vec<Fingerprint> {
        let files = self.file.iter().chain(self.incoming.iter().map(|incoming| &incoming.file));
        files.filter_map(|file| file.disk.as_ref()?.fingerprint).collect()
    }
}

/// A file that has left its key without a delete that was seen, and so may turn up again.
#[derive(Clone, Debug, PartialEq)]
pub struct Departed {
    pub file: Announced,
    /// The store merely stopped showing it. If it shows it again unchanged, that is not a new file.
    pub may_return: bool,
}

/// The file that a rename is said to have brought to this key. It counts only if the store then shows that file.
#[derive(Clone, Debug, PartialEq)]
pub struct Incoming {
    pub from: String,
    pub file: Announced,
    /// The key has been found empty since, so only a rename of it can still lead to this file.
    pub has_left: bool,
    pub writes: WritesSince,
}

/// What a bucket's notices say was done to a file after its rename.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WritesSince {
    None,
    OnlyAppends,
    MadeAnew,
}

/// The version of a file that readers have been told about. Its numbers are log positions.
#[derive(Clone, Debug, PartialEq)]
pub struct Announced {
    pub version: String,
    pub size: u64,
    pub modified_at: Time,
    /// With the key and the version, this names one delivery: no two files of a key share it.
    pub discovered_at: Time,
    pub found_by: FoundBy,
    /// The last `created` event; zero for cleanup's own copy.
    pub arrival: u64,
    /// Where this content was first announced under this key; zero for cleanup's own copy.
    pub written: u64,
    pub lineage: Lineage,
    /// It was there before the location was enabled.
    pub existing: bool,
    /// Where an existing file turned out to be an arrival after all.
    pub promoted: Option<u64>,
    /// Where it was last shown again after seeming to be gone.
    pub returned: Option<u64>,
    /// The announcement that this one supersedes, by growth or by a rename.
    pub replaced: Option<Box<Earlier>>,
    /// Only a listing has seen it.
    pub missed: bool,
    /// Announced without word from its writer, so it may still grow.
    pub unclosed: bool,
    /// The same bytes have been written again since the arrival, which was no event.
    pub restamped: bool,
    pub checksum: Option<u32>,
    /// When the store made the file, if growth leaves that time alone. Kept only for a file that may grow.
    pub created_at: Option<Time>,
    pub disk: Option<Box<OnDisk>>,
    pub tag: Option<u32>,
    pub previous_tag: Option<u32>,
    /// No delete at or below this sequencer came after the arrival.
    pub arrival_floor: Option<Sequencer>,
    /// When the arrival was written, unless `arrival_floor` is its own sequencer and so tells more.
    pub arrival_time: Option<Time>,
}

/// How the current content relates to what came before it, as log positions: `appeared <= began <= written`.
///
/// A consumer that took this key's content at position `p` has, for `p >= began`, the same file with no more bytes
/// than now; for `appeared <= p < began`, a file that was overwritten since; and before that, an unrelated file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lineage {
    /// Where the key last got a new file.
    pub appeared: u64,
    /// Where it last got a new file or was overwritten.
    pub began: u64,
    /// Names the file through its growth and its renames: where it was first announced, under whatever key.
    pub file_id: u64,
    /// That first key, if the file has been renamed.
    pub first_key: Option<String>,
}

impl Lineage {
    pub fn starting_at(position: u64) -> Lineage {
        Lineage { appeared: position, began: position, file_id: position, first_key: None }
    }

    pub fn is_overwrite(&self) -> bool {
        self.appeared < self.began
    }
}

/// An earlier announcement of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Earlier {
    /// Absent if the file had the same key then.
    pub key: Option<String>,
    pub version: String,
    pub discovered_at: Time,
}

impl Earlier {
    /// Whether the file that replaces it, at `version`, is no more than it under another key.
    pub fn is_renamed_at(&self, version: &str) -> bool {
        self.key.is_some() && self.version == version
    }

    pub fn to_wire(&self, url_base: &str, current_key: &str) -> Replaced {
        Replaced {
            url: [url_base, self.key.as_deref().unwrap_or(current_key)].concat(),
            version: self.version.clone(),
            discovered_at: self.discovered_at,
        }
    }
}

impl Announced {
    /// The position at which a reader learns of the arrival, if it ever does.
    pub fn arrival_for(&self, skips_existing: bool) -> Option<u64> {
        if self.existing && skips_existing { self.promoted } else { Some(self.arrival).filter(|&at| at > 0) }
    }

    /// The position of the last event that concerns this content.
    pub fn last_event(&self) -> u64 {
        let later = self.promoted.max(self.returned).unwrap_or(0);
        self.written.max(self.arrival).max(later)
    }

    pub fn was_written_since_arrival(&self) -> bool {
        self.written > self.arrival || self.restamped
    }

    pub fn as_earlier(&self, key: Option<String>) -> Box<Earlier> {
        Box::new(Earlier { key, version: self.version.clone(), discovered_at: self.discovered_at })
    }

    /// As a file that replaces nothing, since that depends on what its reader has.
    pub fn to_file(&self, url_base: &str, key: &str) -> File {
        File {
            url: [url_base, key].concat(),
            key: key.to_owned(),
            size: self.size,
            version: self.version.clone(),
            modified_at: self.modified_at,
            discovered_at: self.discovered_at,
            replaces: false,
            replaced: None,
        }
    }
}

/// What the latest notice would have us believe.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub says: Says,
    pub version: Option<String>,
    pub time: Time,
    /// It bore the key's highest sequencer.
    pub newest: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Says {
    #[default]
    Nothing,
    Replaced,
    Closed,
    Removed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    pub sequencer: Option<Sequencer>,
    pub time: Time,
    pub tag: Option<u32>,
}

/// A write that is not announced yet: it may be unfinished, or it has still to settle.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Open {
    /// The version last seen in the store, unchanged since `since`.
    pub version: Option<String>,
    pub since: Time,
    /// Its writer is known to have begun. On disk, to have it open still.
    pub by_notice: bool,
    /// Another file was put in the place of the announced one: made anew in a bucket, or renamed onto it on disk.
    pub anew: bool,
    /// The announced file left the key while nobody watched, so nothing that comes now can overwrite it.
    pub follows_gap: bool,
    pub existing: bool,
    pub missed: bool,
    /// Its writer has said that `version` is finished.
    pub closed: bool,
    /// In a bucket: a writer has closed it by a call that can add to a file.
    pub extends: bool,
    /// In a bucket: it has stayed empty for `settle`.
    pub stays_empty: bool,
    /// On disk: the watch saw its bytes written.
    pub wrote: bool,
    /// On disk: the watch saw its times, owner or mode set.
    pub restamped: bool,
    /// On disk: a writer has been seen to have it open.
    pub had_writer: bool,
}

impl Open {
    /// Whether only time stands between this write and its announcement, so that an available-now run can wait for it.
    pub fn only_settles(&self) -> bool {
        (self.closed || !self.by_notice) && !self.stays_empty
    }

    pub fn is_at(&self, version: &str) -> bool {
        self.version.as_deref() == Some(version)
    }
}
