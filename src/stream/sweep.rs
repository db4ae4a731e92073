//! Forgets what retention no longer covers: old batches, and the records of files that are gone.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use super::judge::Judge;
use super::stored::{BatchHeader, Records, StreamRow};
use crate::cache::{Inventory, Table, View};
use crate::model::codec::Codec;
use crate::model::entry::Entry;
use crate::model::record::Trail;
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
            let (turn, row) = (self.turn().await, self.row()?);
            if row.id != id {
                return Ok(());
            }
            let renamed = renamed.clone();
            let searching = self.cache.scan(move |view| {
                let (mut inventory, mut changed, mut parked) =
                    (Inventory::open(view, row.binding.location)?, Vec::new(), 0);
                let rest = Records::open(view, &row)?.slice("", after.as_deref(), |identity, record, outdated| {
                    let last_news = record.archive.as_ref().map_or(record.settled_at, |archive| archive.done_at);
                    let old = record.location == row.binding.location && last_news.is_some_and(|time| time < cutoff);
                    let key = row.binding.key(identity).filter(|_| old && !renamed.contains(&record.file_id));
                    let entry = key.map(|key| inventory.get(key)).transpose()?;
                    if entry.is_some_and(|entry| entry.as_ref().is_none_or(is_gone_for_good)) {
                        parked += u64::from(record.state == FileState::Parked);
                        changed.push((identity.to_owned(), None));
                    } else if outdated && record.batch <= expired {
                        changed.push((identity.to_owned(), Some(record)));
                    }
                    Ok(changed.len() < RECORDS_PER_COMMIT)
                })?;
                Ok((changed, parked, rest))
            });
            let (changed, parked, rest) = searching.await?;
            let last = rest.is_none();
            if !changed.is_empty() || last && expired > 0 {
                let forgetting = self.update_in(turn, move |txn, row| {
                    row.counts.parked -= parked;
                    // Only now does no record rest on these batches' headers.
                    for family in if last { &["batches", "members"][..] } else { &[] } {
                        row.table(txn, family)?.remove_between(&[], &(expired + 1).to_be_bytes())?;
                    }
                    row.put_records(txn, changed)
                });
                forgetting.await?;
            }
            if last {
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

impl StreamRow {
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
