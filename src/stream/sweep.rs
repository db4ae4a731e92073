//! Forgets what retention no longer covers: old batches, and the records of files that are gone.

use std::time::Duration;

use super::Stream;
use super::stored::{BatchHeader, Records, StreamRow};
use crate::cache::{Inventory, Table, View};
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
        let expired = self.cache.read(move |view| row.last_expired_batch(view, cutoff)).await?;
        let mut after: Option<String> = None;
        loop {
            let (turn, row) = (self.turn().await, self.row()?);
            if row.id != id {
                return Ok(());
            }
            let searching = self.cache.scan(move |view| {
                let (mut inventory, mut changed, mut parked) =
                    (Inventory::open(view, row.binding.location)?, Vec::new(), 0);
                let rest = Records::open(view, &row)?.slice("", after.as_deref(), |identity, record, outdated| {
                    let last_news = record.archive.as_ref().map_or(record.settled_at, |archive| archive.done_at);
                    let old = record.location == row.binding.location && last_news.is_some_and(|time| time < cutoff);
                    let key = row.binding.key(identity).filter(|_| old);
                    if key
                        .map(|key| inventory.get(key))
                        .transpose()?
                        .is_some_and(|entry| entry.is_none_or(|entry| entry.is_tombstone()))
                    {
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
}

impl StreamRow {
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
