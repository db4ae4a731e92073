//! What the cache keeps: an inventory entry for each key, and the changes that make up the log.

use super::codec::*;
use super::notice::Sequencer;
use super::wire::{File, FoundBy, Kind};
use super::{Result, Time};

/// Everything known of one key. Without a file or an open write it is a tombstone.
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
    /// Cleanup has set out to remove the file, so any later version is an arrival.
    pub condemned: bool,
    /// Cleanup is about to copy a file of this size here, which is no arrival.
    pub expected_copy: Option<u64>,
}

impl Entry {
    pub fn is_tombstone(&self) -> bool {
        self.file.is_none() && self.open.is_none() && self.doubt.is_none()
    }
}

/// The version of a file that readers have been told about.
#[derive(Clone, Debug, PartialEq)]
pub struct Announced {
    pub version: String,
    pub size: u64,
    pub modified_at: Time,
    pub discovered_at: Time,
    pub found_by: FoundBy,
    /// The log position of the last arrival; zero for cleanup's own copy.
    pub arrival: u64,
    /// The log position at which this content was first announced.
    pub written: u64,
    /// For an arrival that a late delete revealed: the position at which its content had been logged as a rewrite.
    pub arrived_as: Option<u64>,
    /// It was there before the location was enabled.
    pub existing: bool,
    /// The log position at which an existing file turned out to be an arrival after all.
    pub promoted: Option<u64>,
    pub replaces: bool,
    /// Only a listing has seen it.
    pub missed: bool,
    /// Announced without word from its writer, so it may still grow.
    pub unclosed: bool,
    pub origin: Option<Fingerprint>,
    pub tag: Option<u32>,
    pub previous_tag: Option<u32>,
    /// No delete at or below this sequencer came after the arrival.
    pub arrival_floor: Option<Sequencer>,
    /// When the arrival was written, unless `arrival_floor` is its own sequencer and so tells more.
    pub arrival_time: Option<Time>,
}

impl Announced {
    /// The position at which a reader learns of the arrival, if it ever does.
    pub fn arrival_for(&self, skips_existing: bool) -> Option<u64> {
        if self.existing && skips_existing { self.promoted } else { Some(self.arrival).filter(|&at| at > 0) }
    }

    pub fn to_file(&self, url_base: &str, key: &str) -> File {
        File {
            url: [url_base, key].concat(),
            key: key.to_owned(),
            size: self.size,
            version: self.version.clone(),
            modified_at: self.modified_at,
            discovered_at: self.discovered_at,
            replaces: self.replaces,
        }
    }
}

/// A digest of a sighting's `origin`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fingerprint {
    length: u32,
    digest: u32,
}

impl Fingerprint {
    pub fn of(origin: &[u8]) -> Fingerprint {
        Fingerprint { length: origin.len() as u32, digest: crc32fast::hash(origin) }
    }

    pub fn starts(self, origin: &[u8]) -> bool {
        origin.get(..self.length as usize).is_some_and(|start| Fingerprint::of(start) == self)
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

/// A write that has not been seen to finish.
#[derive(Clone, Debug, PartialEq)]
pub struct Open {
    /// The version last seen in the store, unchanged since `since`.
    pub version: Option<String>,
    pub since: Time,
    pub by_notice: bool,
    pub anew: bool,
    pub existing: bool,
    pub missed: bool,
}

/// Which readers an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    All,
    TakesExisting,
    SkipsExisting,
}

impl Audience {
    pub fn includes(self, skips_existing: bool) -> bool {
        self != if skips_existing { Audience::TakesExisting } else { Audience::SkipsExisting }
    }
}

/// One event of the log, without its key, position and time.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub kind: Kind,
    pub found_by: FoundBy,
    pub audience: Audience,
    pub replaces: bool,
    pub size: u64,
    pub version: String,
    pub modified_at: Time,
}

impl Change {
    pub fn put(&self, committed_at: Time, out: &mut Vec<u8>) {
        self.kind.put(out);
        self.found_by.put(out);
        let audience = self.audience;
        put_flags([self.replaces, audience == Audience::TakesExisting, audience == Audience::SkipsExisting], out);
        self.size.put(out);
        put_version(&self.version, out);
        put_time_near(committed_at, self.modified_at, out);
    }

    pub fn take(committed_at: Time, input: &mut &[u8]) -> Result<Change> {
        let (kind, found_by) = (Kind::take(input)?, FoundBy::take(input)?);
        let [replaces, takes, skips] = take_flags(input)?;
        let audience = match (takes, skips) {
            (true, _) => Audience::TakesExisting,
            (_, true) => Audience::SkipsExisting,
            _ => Audience::All,
        };
        let (size, version) = (u64::take(input)?, take_version(input)?);
        Ok(Change {
            kind,
            found_by,
            audience,
            replaces,
            size,
            version,
            modified_at: take_time_near(committed_at, input)?,
        })
    }
}

codec_enum!(Kind { Created = 0, Modified = 1, Deleted = 2 });
codec_enum!(FoundBy { Notification = 0, Listing = 1, Probe = 2 });
codec_enum!(Says { Nothing = 0, Replaced = 1, Closed = 2, Removed = 3 });
codec_struct!(Fingerprint { length, digest });
codec_struct!(Claim { says, version, time, newest });
codec_struct!(Removal { sequencer, time, tag });
codec_struct!(Open { version, since, by_notice, anew, existing, missed });

/// The flags of the usual entry come first, so that they fit one byte.
impl Codec for Entry {
    fn put(&self, out: &mut Vec<u8>) {
        let Entry { file, newest, doubt, removal, open, probe_at, expected_copy, .. } = self;
        let flags = [
            file.is_some(),
            newest.is_some(),
            self.sighted,
            doubt.is_some(),
            removal.is_some(),
            open.is_some(),
            probe_at.is_some(),
            self.condemned,
            expected_copy.is_some(),
        ];
        put_flags(flags, out);
        self.touched.put(out);
        self.touched_at.put(out);
        put_some(newest, out);
        if let Some(file) = file {
            file.put_in(self, out);
        }
        put_some(doubt, out);
        put_some(removal, out);
        put_some(open, out);
        put_some(probe_at, out);
        put_some(expected_copy, out);
    }

    fn take(input: &mut &[u8]) -> Result<Entry> {
        let [file, newest, sighted, doubt, removal, open, probe_at, condemned, expected_copy] = take_flags(input)?;
        let (touched, touched_at, newest) = (u64::take(input)?, Time::take(input)?, take_if(newest, input)?);
        Ok(Entry {
            file: file.then(|| Announced::take_in(touched_at, &newest, input)).transpose()?,
            doubt: take_if(doubt, input)?,
            removal: take_if(removal, input)?,
            open: take_if(open, input)?,
            probe_at: take_if(probe_at, input)?,
            expected_copy: take_if(expected_copy, input)?,
            newest,
            sighted,
            touched,
            touched_at,
            condemned,
        })
    }
}

impl Announced {
    fn put_in(&self, entry: &Entry, out: &mut Vec<u8>) {
        let own_floor = self.arrival_floor != entry.newest;
        let flags = [
            self.existing,
            self.arrival_time.is_some(),
            own_floor,
            self.tag.is_some(),
            self.previous_tag.is_some(),
            self.missed,
            self.unclosed,
            self.replaces,
            self.origin.is_some(),
            self.promoted.is_some(),
            self.arrived_as.is_some(),
        ];
        put_flags(flags, out);
        self.found_by.put(out);
        put_version(&self.version, out);
        self.size.put(out);
        put_time_near(entry.touched_at, self.discovered_at, out);
        put_time_near(self.discovered_at, self.modified_at, out);
        self.arrival.put(out);
        (self.written.wrapping_sub(self.arrival) as i64).put(out);
        if let Some(time) = self.arrival_time {
            put_time_near(self.modified_at, time, out);
        }
        if own_floor {
            self.arrival_floor.put(out);
        }
        put_some(&self.tag, out);
        put_some(&self.previous_tag, out);
        put_some(&self.origin, out);
        put_some(&self.promoted, out);
        put_some(&self.arrived_as, out);
    }

    fn take_in(touched_at: Time, newest: &Option<Sequencer>, input: &mut &[u8]) -> Result<Announced> {
        let [
            existing,
            arrival_time,
            own_floor,
            tag,
            previous_tag,
            missed,
            unclosed,
            replaces,
            origin,
            promoted,
            arrived_as,
        ] = take_flags(input)?;
        let (found_by, version, size) = (FoundBy::take(input)?, take_version(input)?, u64::take(input)?);
        let discovered_at = take_time_near(touched_at, input)?;
        let modified_at = take_time_near(discovered_at, input)?;
        let arrival = u64::take(input)?;
        Ok(Announced {
            written: arrival.wrapping_add(i64::take(input)? as u64),
            arrival_time: arrival_time.then(|| take_time_near(modified_at, input)).transpose()?,
            arrival_floor: if own_floor { Codec::take(input)? } else { newest.clone() },
            tag: take_if(tag, input)?,
            previous_tag: take_if(previous_tag, input)?,
            origin: take_if(origin, input)?,
            promoted: take_if(promoted, input)?,
            arrived_as: take_if(arrived_as, input)?,
            version,
            size,
            modified_at,
            discovered_at,
            found_by,
            arrival,
            existing,
            replaces,
            missed,
            unclosed,
        })
    }
}
