//! Forgets what retention no longer covers: old batches, and the records of files that are gone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use super::judge::Judge;
use super::stored::{BatchHeader, Records, StreamRow};
use crate::cache::{Inventory, Table, Txn, View};
use crate::model::codec::Codec;
use crate::model::entry::Entry;
use crate::model::record::{Record, Trail};
use crate::model::wire::FileState;
use crate::model::{Code, Result, Time};

/// However old they are, since a sink that was down for long replays its last batches.
const BATCHES_KEPT: u64 = 100;
const RECORDS_PER_COMMIT: usize = 5000;
const FIRST_SWEEP_AFTER: Duration = Duration::from_secs(600);

impl Stream {
    pub(super) async fn run_sweeps(&self) {
        let mut pause = FIRST_SWEEP_AFTER;
        loop {
            let period = self.sites().config.retention.0 / 4;
            self.cache.clock().sleep(pause.min(period)).await;
            match self.sweep().await {
                Err(error) if error.code != Code::NotFound => {
                    tracing::warn!(stream = self.name, %error, "old records were not removed")
                }
                _ => pause = period,
            }
        }
    }

    pub async fn sweep(&self) -> Result<()> {
        let (cutoff, row) = (self.cache.clock().now() - self.sites().config.retention.0, self.row()?);
        let id = row.id.clone();
        let surveying =
            self.cache.scan(move |view| Ok((row.last_expired_batch(view, cutoff)?, row.renamed_files_ahead(view)?)));
        let (expired, renamed) = surveying.await?;
        let renamed = Arc::new(renamed);
        self.sweep_trails(cutoff, renamed.clone()).await?;
        let mut after: Option<String> = None;
        loop {
            // The search takes no turn: it may wait long for its place among the scans, and workers need the turn.
            let (row, renamed) = (self.row()?, renamed.clone());
            if row.id != id {
                return Ok(());
            }
            let searching =
                self.cache.scan(move |view| row.old_records(view, after.as_deref(), cutoff, expired, &renamed));
            let (old, rest) = searching.await?;
            let (is_last, id) = (rest.is_none(), id.clone());
            if !old.is_empty() || (is_last && expired > 0) {
                let forgetting = self.update(move |txn, row| {
                    if row.id != id {
                        return Ok(());
                    }
                    row.sweep_records(txn, old)?;
                    // Only now does no record rest on these batches' headers.
                    for family in if is_last { &["batches", "members"][..] } else { &[] } {
                        row.table(txn, family)?.remove_between(&[], &(expired + 1).to_be_bytes())?;
                    }
                    Ok(())
                });
                forgetting.await?;
            }
            if is_last {
                return Ok(());
            }
            after = rest;
        }
    }

    /// Forgets the old trails that lead to no record, unless the stream has yet to meet their file under a new name.
    async fn sweep_trails(&self, cutoff: Time, renamed: Arc<HashSet<u64>>) -> Result<()> {
        let mut from = Some(Vec::new());
        while let Some(start) = from.take() {
            let (turn, row, renamed) = (self.turn().await, self.row()?, renamed.clone());
            let stale;
            (stale, from) = self.cache.read(move |view| row.stale_trails(view, &start, cutoff, &renamed)).await?;
            if !stale.is_empty() {
                let forgetting = self.update_in(turn, move |txn, row| {
                    let mut trails = row.table(txn, "trails")?;
                    stale.iter().try_for_each(|key| trails.remove(key))
                });
                forgetting.await?;
            }
        }
        Ok(())
    }
}

/// A file that has departed may be shown again, or be announced under its new name, and must then be known.
fn is_gone_for_good(entry: &Entry) -> bool {
    entry.is_tombstone() && entry.departed.is_none()
}

type TrailKey = Vec<u8>;

/// A record that is to be forgotten, or stored with the state that its batch's header gives it.
struct OldRecord {
    identity: String,
    record: Record,
    is_forgotten: bool,
}

impl StreamRow {
    /// One slice of them, and where the next slice begins.
    fn old_records(
        &self,
        view: &impl View,
        after: Option<&str>,
        cutoff: Time,
        last_expired_batch: u64,
        renamed: &HashSet<u64>,
    ) -> Result<(Vec<OldRecord>, Option<String>)> {
        let (mut inventory, mut found) = (Inventory::open(view, self.binding.location)?, Vec::new());
        let rest = Records::open(view, self)?.slice("", after, |identity, record, outdated| {
            let last_news = record.archive.as_ref().map_or(record.settled_at, |archive| archive.done_at);
            let is_old = record.location == self.binding.location && last_news.is_some_and(|time| time < cutoff);
            let key = self.binding.key(identity).filter(|_| is_old && !renamed.contains(&record.file_id));
            let entry = key.map(|key| inventory.get(key)).transpose()?;
            let is_forgotten = entry.is_some_and(|entry| entry.as_ref().is_none_or(is_gone_for_good));
            if is_forgotten || (outdated && record.batch <= last_expired_batch) {
                found.push(OldRecord { identity: identity.to_owned(), record, is_forgotten });
            }
            Ok(found.len() < RECORDS_PER_COMMIT)
        })?;
        Ok((found, rest))
    }

    /// A record that has changed since the search was stored whole then, and is left alone.
    fn sweep_records(&mut self, txn: &Txn, old: Vec<OldRecord>) -> Result<()> {
        let (mut records, mut changed) = (Records::open(txn, self)?, Vec::new());
        for OldRecord { identity, record, is_forgotten } in old {
            if records.get(&identity)?.as_ref() == Some(&record) {
                self.counts.parked -= u64::from(is_forgotten && record.state == FileState::Parked);
                changed.push((identity, (!is_forgotten).then_some(record)));
            }
        }
        drop(records);
        self.put_records(txn, changed)
    }

    /// The renamed files that the stream has not decided on yet.
    fn renamed_files_ahead(&self, view: &impl View) -> Result<HashSet<u64>> {
        let mut ids = HashSet::new();
        Judge::scan_backlog(view, self, |finding| {
            if let Some(former) = finding.former {
                ids.insert(former.record.file_id);
            }
        })?;
        Ok(ids)
    }

    /// One slice of the trails to forget, and where the next slice begins.
    fn stale_trails(
        &self,
        view: &impl View,
        start: &[u8],
        cutoff: Time,
        renamed: &HashSet<u64>,
    ) -> Result<(Vec<TrailKey>, Option<TrailKey>)> {
        let (mut records, mut stale, mut rest, mut seen) = (Records::open(view, self)?, Vec::new(), None, 0);
        self.table(view, "trails")?.scan(start, |key, trail| {
            if seen == RECORDS_PER_COMMIT {
                rest = Some(key.to_vec());
                return Ok(false);
            }
            seen += 1;
            let (file_id, trail) = (Table::number(key)?, Trail::from_bytes(trail)?);
            if trail.noted_at < cutoff
                && !renamed.contains(&file_id)
                && records.get(&trail.identity)?.is_none_or(|record| record.file_id != file_id)
            {
                stale.push(key.to_vec());
            }
            Ok(true)
        })?;
        Ok((stale, rest))
    }

    fn last_expired_batch(&self, view: &impl View, cutoff: Time) -> Result<u64> {
        let mut last = 0;
        self.table(view, "batches")?.scan(&[], |id, header| {
            let (id, header) = (Table::number(id)?, Table::from_json::<BatchHeader>(header)?);
            let expired =
                id + BATCHES_KEPT <= self.last_batch && header.committed.is_some_and(|(_, time)| time < cutoff);
            last = if expired { id } else { last };
            Ok(expired)
        })?;
        Ok(last)
    }
}
