//! The stored form of an entry. Each part that may be absent has a flag, and new flags go at the end of their list,
//! so an entry of an older format reads as one that lacks the newer parts.

use super::{Announced, Claim, Departed, Earlier, Entry, Incoming, Lineage, Open, Removal, Says, WritesSince};
use crate::model::codec::*;
use crate::model::notice::Sequencer;
use crate::model::wire::FoundBy;
use crate::model::{Result, Time};

codec_enum!(Says { Nothing = 0, Replaced = 1, Closed = 2, Removed = 3 });
codec_struct!(Claim { says, version, time, newest });
codec_struct!(Removal { sequencer, time, tag });
codec_struct!(Earlier { key, version, discovered_at });
codec_struct!(Departed { file, may_return });
codec_enum!(WritesSince { None = 0, OnlyAppends = 1, MadeAnew = 2 });
codec_struct!(Incoming { from, file, has_left, writes });

impl Codec for Open {
    fn put(&self, out: &mut Vec<u8>) {
        self.version.put(out);
        self.since.put(out);
        self.by_notice.put(out);
        self.anew.put(out);
        self.existing.put(out);
        let Open { missed, closed, extends, stays_empty, wrote, restamped, had_writer, follows_gap, .. } = *self;
        put_flags([missed, closed, extends, stays_empty, wrote, restamped, had_writer, follows_gap], out);
    }

    fn take(input: &mut &[u8]) -> Result<Open> {
        let version = Codec::take(input)?;
        let since = Time::take(input)?;
        let by_notice = bool::take(input)?;
        let anew = bool::take(input)?;
        let existing = bool::take(input)?;
        let [missed, closed, extends, stays_empty, wrote, restamped, had_writer, follows_gap] = take_flags(input)?;
        Ok(Open {
            version,
            since,
            by_notice,
            anew,
            existing,
            missed,
            closed,
            extends,
            stays_empty,
            wrote,
            restamped,
            had_writer,
            follows_gap,
        })
    }
}

/// The flags of the usual entry come first, so that they fit one byte.
impl Codec for Entry {
    fn put(&self, out: &mut Vec<u8>) {
        let flags = [
            self.file.is_some(),
            self.newest.is_some(),
            self.sighted,
            self.doubt.is_some(),
            self.removal.is_some(),
            self.open.is_some(),
            self.probe_at.is_some(),
            self.condemned,
            self.expected_copy.is_some(),
            self.departed.is_some(),
            !self.incoming.is_empty(),
            self.moved_away,
            self.last_discovered_at.is_some(),
            self.probe_failures > 0,
        ];
        put_flags(flags, out);
        self.touched.put(out);
        self.touched_at.put(out);
        put_some(&self.newest, out);
        if let Some(file) = &self.file {
            file.put_in(self.touched_at, &self.newest, out);
        }
        put_some(&self.doubt, out);
        put_some(&self.removal, out);
        put_some(&self.open, out);
        put_some(&self.probe_at, out);
        put_some(&self.expected_copy, out);
        put_some(&self.departed, out);
        if !self.incoming.is_empty() {
            self.incoming.put(out);
        }
        if let Some(time) = self.last_discovered_at {
            put_time_near(self.touched_at, time, out);
        }
        if self.probe_failures > 0 {
            self.probe_failures.put(out);
        }
    }

    fn take(input: &mut &[u8]) -> Result<Entry> {
        let [
            file,
            newest,
            sighted,
            doubt,
            removal,
            open,
            probe_at,
            condemned,
            expected_copy,
            departed,
            incoming,
            moved_away,
            last_discovered_at,
            probe_failures,
        ] = take_flags(input)?;
        let touched = u64::take(input)?;
        let touched_at = Time::take(input)?;
        let newest = take_if(newest, input)?;
        Ok(Entry {
            file: file.then(|| Announced::take_in(touched_at, &newest, input)).transpose()?,
            doubt: take_if(doubt, input)?,
            removal: take_if(removal, input)?,
            open: take_if(open, input)?,
            probe_at: take_if(probe_at, input)?,
            expected_copy: take_if(expected_copy, input)?,
            departed: take_if(departed, input)?,
            incoming: take_if(incoming, input)?.unwrap_or_default(),
            last_discovered_at: last_discovered_at.then(|| take_time_near(touched_at, input)).transpose()?,
            probe_failures: take_if(probe_failures, input)?.unwrap_or(0),
            newest,
            sighted,
            touched,
            touched_at,
            condemned,
            moved_away,
        })
    }
}

impl Codec for Announced {
    fn put(&self, out: &mut Vec<u8>) {
        self.put_in(Time(0), &None, out);
    }

    fn take(input: &mut &[u8]) -> Result<Announced> {
        Announced::take_in(Time(0), &None, input)
    }
}

/// Leaves out what the entry around it already says.
impl Announced {
    fn put_in(&self, touched_at: Time, newest: &Option<Sequencer>, out: &mut Vec<u8>) {
        let Lineage { appeared, began, file_id, first_key } = &self.lineage;
        let own_floor = self.arrival_floor != *newest;
        let own_appearance = *appeared != self.arrival;
        let has_forebears = *began != self.written || *file_id != self.written || first_key.is_some();
        let (grown_in_format_1, sampled_in_format_1) = (false, false);
        let flags = [
            self.existing,
            self.arrival_time.is_some(),
            own_floor,
            self.tag.is_some(),
            self.previous_tag.is_some(),
            self.missed,
            self.unclosed,
            grown_in_format_1,
            sampled_in_format_1,
            self.promoted.is_some(),
            own_appearance,
            self.checksum.is_some(),
            self.disk.is_some(),
            has_forebears,
            self.replaced.is_some(),
            self.returned.is_some(),
            self.restamped,
            self.created_at.is_some(),
        ];
        put_flags(flags, out);
        self.found_by.put(out);
        put_version(&self.version, out);
        self.size.put(out);
        put_time_near(touched_at, self.discovered_at, out);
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
        put_some(&self.promoted, out);
        if own_appearance {
            appeared.put(out);
        }
        put_some(&self.checksum, out);
        put_some(&self.disk, out);
        if has_forebears {
            began.put(out);
            file_id.put(out);
            first_key.put(out);
        }
        put_some(&self.replaced, out);
        put_some(&self.returned, out);
        put_some(&self.created_at, out);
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
            grown_in_format_1,
            sampled_in_format_1,
            promoted,
            own_appearance,
            checksum,
            disk,
            has_forebears,
            replaced,
            returned,
            restamped,
            created_at,
        ] = take_flags(input)?;
        let found_by = FoundBy::take(input)?;
        let version = take_version(input)?;
        let size = u64::take(input)?;
        let discovered_at = take_time_near(touched_at, input)?;
        let modified_at = take_time_near(discovered_at, input)?;
        let arrival = u64::take(input)?;
        let written = arrival.wrapping_add(i64::take(input)? as u64);
        let arrival_time = arrival_time.then(|| take_time_near(modified_at, input)).transpose()?;
        let arrival_floor = if own_floor { Codec::take(input)? } else { newest.clone() };
        let tag = take_if(tag, input)?;
        let previous_tag = take_if(previous_tag, input)?;
        if sampled_in_format_1 {
            let _length_and_digest = (u32::take(input)?, u32::take(input)?);
        }
        let promoted = take_if(promoted, input)?;
        let appeared = take_if(own_appearance, input)?.unwrap_or(arrival);
        let checksum = take_if(checksum, input)?;
        let disk = take_if(disk, input)?;
        let mut lineage = Lineage { appeared, ..Lineage::starting_at(written) };
        if has_forebears {
            lineage.began = u64::take(input)?;
            lineage.file_id = u64::take(input)?;
            lineage.first_key = Codec::take(input)?;
        }
        if grown_in_format_1 && written == arrival {
            // That format says only that it continues whatever the key held before.
            (lineage.appeared, lineage.began) = (0, 0);
        }
        Ok(Announced {
            replaced: take_if(replaced, input)?,
            returned: take_if(returned, input)?,
            created_at: take_if(created_at, input)?,
            version,
            size,
            modified_at,
            discovered_at,
            found_by,
            arrival,
            written,
            lineage,
            existing,
            promoted,
            missed,
            unclosed,
            restamped,
            checksum,
            disk,
            tag,
            previous_tag,
            arrival_floor,
            arrival_time,
        })
    }
}
