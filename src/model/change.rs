//! One event of the log.

use super::codec::*;
use super::entry::Earlier;
use super::wire::{FoundBy, Kind};
use super::{Result, Time};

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

/// An event without its key and position.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub kind: Kind,
    pub found_by: FoundBy,
    pub audience: Audience,
    pub size: u64,
    pub version: String,
    pub modified_at: Time,
    pub discovered_at: Time,
    pub replaced: Option<Box<Earlier>>,
    pub ended: Option<Ended>,
}

/// The content that an event took out of the store, by the positions that a stream's record would have of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ended {
    pub written: u64,
    pub file_id: u64,
}

codec_struct!(Ended { written, file_id });
codec_enum!(Kind { Created = 0, Modified = 1, Deleted = 2 });
codec_enum!(FoundBy { Notification = 0, Listing = 1, Probe = 2 });

impl Change {
    pub fn is_plain_rename(&self) -> bool {
        self.replaced.as_ref().is_some_and(|earlier| earlier.is_renamed_at(&self.version))
    }

    pub fn put(&self, committed_at: Time, out: &mut Vec<u8>) {
        self.kind.put(out);
        self.found_by.put(out);
        let own_discovery = self.discovered_at != committed_at;
        let flags = [
            self.replaced.is_some(),
            self.audience == Audience::TakesExisting,
            self.audience == Audience::SkipsExisting,
            self.replaced.is_some(),
            own_discovery,
            self.ended.is_some(),
        ];
        put_flags(flags, out);
        self.size.put(out);
        put_version(&self.version, out);
        put_time_near(committed_at, self.modified_at, out);
        put_some(&self.replaced, out);
        if own_discovery {
            put_time_near(committed_at, self.discovered_at, out);
        }
        put_some(&self.ended, out);
    }

    pub fn take(committed_at: Time, input: &mut &[u8]) -> Result<Change> {
        let kind = Kind::take(input)?;
        let found_by = FoundBy::take(input)?;
        let [replaces, takes, skips, names_replaced, own_discovery, ended] = take_flags(input)?;
        let audience = match (takes, skips) {
            (true, _) => Audience::TakesExisting,
            (_, true) => Audience::SkipsExisting,
            _ => Audience::All,
        };
        let size = u64::take(input)?;
        let version = take_version(input)?;
        let modified_at = take_time_near(committed_at, input)?;
        let mut replaced = take_if(names_replaced, input)?;
        let discovered_at = if own_discovery { take_time_near(committed_at, input)? } else { committed_at };
        if replaces && !names_replaced {
            // Format 1 does not say what was replaced. Naming the event itself has a reader remove nothing else.
            replaced = Some(Box::new(Earlier { key: None, version: version.clone(), discovered_at }));
        }
        Ok(Change {
            kind,
            found_by,
            audience,
            size,
            version,
            modified_at,
            discovered_at,
            replaced,
            ended: take_if(ended, input)?,
        })
    }
}
