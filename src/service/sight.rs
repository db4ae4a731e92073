//! Cuts answers down to what a token's paths cover.

use super::Access;
use crate::cache::{Inventory, Snapshot};
use crate::config::Role;
use crate::ingest::Location;
use crate::model::Result;
use crate::model::wire::{Counters, File, LocationStatus, Run, StreamStatus};
use crate::stream::{Stream, StreamRow};

const CAUSE_WITHHELD: &str = "only a token that covers the whole location is told why";

/// To a caller who cannot see a renamed file's old URL, it is a new file.
pub(super) fn hide_unseen_origin(file: &mut File, sees: impl Fn(&str) -> bool) {
    if file.replaced.as_ref().is_some_and(|replaced| !sees(&replaced.url)) {
        (file.replaces, file.replaced) = (false, None);
    }
}

impl Access {
    pub(super) fn sees(&self, url: &str) -> bool {
        self.allow_file(url).is_ok()
    }

    pub(super) fn within_sight(&self, file: &mut File) {
        hide_unseen_origin(file, |url| self.sees(url));
    }

    /// Whether it covers every path that the stream has had.
    pub(super) fn sees_past_of(&self, row: &StreamRow) -> bool {
        row.past.iter().flat_map(|past| &past.folders).all(|folder| self.sees(folder))
    }

    /// A run from before its trigger's path changed may name other files, in its output as well.
    pub(super) fn sees_run(&self, row: &StreamRow, run: &Run) -> bool {
        self.sees_past_of(row) || row.past.as_ref().is_none_or(|past| run.started_at > past.ended_at)
    }

    /// A log position counts the events of all paths.
    pub(super) fn own_head(&self, stream: &Stream, head: u64) -> u64 {
        if self.allow_everywhere(Role::Read).is_ok() {
            head
        } else {
            stream.tickets.issue(self.service.cache.clock().now())
        }
    }

    pub(super) fn own_part_of_stream(&self, row: &StreamRow, mut status: StreamStatus) -> StreamStatus {
        let Some(past) = row.past.as_ref().filter(|_| !self.sees_past_of(row)) else { return status };
        status.counts = status.counts.since(past.counts);
        let earlier = status.in_flight.extract_if(.., |batch| batch.id <= past.last_batch);
        for batch in earlier {
            if let Some(backlog) = &mut status.backlog {
                let bytes = row.in_flight.get(&batch.id).map_or(0, |flight| flight.bytes);
                backlog.files = backlog.files.saturating_sub(batch.files);
                backlog.bytes = backlog.bytes.saturating_sub(bytes);
            }
        }
        status
    }

    pub(super) fn location_status(&self, view: &Snapshot, location: &Location) -> Result<LocationStatus> {
        let mut status = location.status(view)?;
        if self.covers(&location.config.root) {
            return Ok(status);
        }
        // What is counted for a location as a whole cannot be shared out.
        (status.files, status.settling, status.listing.listed) = (0, 0, 0);
        status.counters = Counters::default();
        status.health.cause = status.health.cause.map(|_| CAUSE_WITHHELD.to_owned());
        if let Some(queue) = &mut status.queue {
            (queue.backlog, queue.receivers) = (None, queue.receivers.min(1));
        }
        let mut folders = self.readable_in(&location.name)?;
        folders.sort();
        folders.dedup_by(|inner, outer| inner.starts_with(outer.as_str()));
        let sites = self.service.sites();
        for folder in folders {
            Inventory::open(view, location.id)?.scan(&sites.folder(&folder)?.feed.prefix, None, |_, entry| {
                status.files += u64::from(entry.file.is_some());
                status.settling += u64::from(entry.open.is_some());
                Ok(true)
            })?;
        }
        Ok(status)
    }
}
