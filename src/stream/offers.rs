//! Hands out batches: first any whose lease has lapsed, then new ones.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::Stream;
use super::judge::Hold;
use super::plan::Plan;
use crate::model::wire::{Batch, Next};
use crate::model::{Result, Time, random_secret};

/// Some holds end without an event, so a caller that waits on one looks again this often.
const RECHECK: Duration = Duration::from_millis(100);
const RECHECK_WRITER: Duration = Duration::from_secs(1);

impl Stream {
    pub async fn next(&self, until: Option<u64>, wait: Duration) -> Result<Next> {
        let (deadline, row) = (Instant::now() + wait, self.row()?);
        let place = self.place(&row)?;
        let (mut logged, mut changed) = (self.cache.subscribe(place.feed.topic()), self.changed.subscribe());
        loop {
            let (limit, awaited) = self.horizon(&place, until)?;
            let (batch, held) = self.offer(limit, false).await?;
            let now = self.row()?;
            let leased = now.in_flight.iter().min_by_key(|(_, flight)| flight.expires_at);
            let looks_again = awaited.is_some() || held == Some(Hold::Probe);
            let waiting_for = match (leased, held) {
                _ if batch.is_some() => None,
                (Some((id, flight)), _) => Some(format!("batch {id}, which is leased until {}", flight.expires_at)),
                (None, Some(Hold::Probe)) => Some("the store's answer about a file that was rewritten".to_owned()),
                _ => awaited,
            };
            let pending = batch.is_some() || waiting_for.is_some();
            let next = Next { batch, head: place.location.state()?.head, pending, waiting_for };
            if next.batch.is_some() || until.is_some() && !pending {
                return Ok(next);
            }
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Ok(next),
                () = place.location.stop.cancelled() => return Ok(next),
                _ = logged.changed() => {}
                _ = changed.changed() => {}
                () = self.cache.clock().sleep_until(leased.map_or(Time::NEVER, |(_, flight)| flight.expires_at)) => {}
                () = sleep(if looks_again { RECHECK } else { RECHECK_WRITER }), if looks_again || held.is_some() => {}
            }
            // The caller was let in for the path that the stream had then.
            if self.row()?.options.path != row.options.path {
                return Ok(next);
            }
        }
    }

    /// A batch of files up to `until`, if there is one, and why any file was left waiting.
    async fn offer(&self, until: u64, impatient: bool) -> Result<(Option<Batch>, Option<Hold>)> {
        self.rebind().await?;
        loop {
            let (turn, row, now) = (self.turn().await, self.row()?, self.cache.clock().now());
            if let Some((&id, _)) = row.in_flight.iter().find(|(_, flight)| flight.expires_at <= now) {
                let leasing = self.update_in(turn, move |txn, row| {
                    let flight = row.in_flight.entry(id).or_default();
                    (flight.lease, flight.expires_at) = (random_secret(), txn.now + row.options.lease_duration.0);
                    flight.attempts += 1;
                    row.batch(txn, id)
                });
                return Ok((Some(leasing.await?), None));
            }
            if row.in_flight.len() >= row.options.max_in_flight {
                return Ok((None, None));
            }
            let planning = self.cache.read(move |view| {
                let plan = Plan::make(view, &row, until, impatient, now)?;
                Ok((plan.worth_storing(&row), plan))
            });
            let (worth_storing, plan) = planning.await?;
            let (more, held, epoch) = (plan.more, plan.held, self.cache.epoch());
            let batch = if worth_storing {
                self.update_in(turn, move |txn, row| plan.store(txn, row, epoch)).await?
            } else {
                None
            };
            if batch.is_some() || !more {
                return Ok((batch, held));
            }
        }
    }

    /// Puts every file that is pending now into batches. An impatient call does not wait for marker files.
    pub async fn take_all(&self, impatient: bool) -> Result<()> {
        let row = self.row()?;
        let head = self.place(&row)?.location.state()?.head;
        while self
            .offer(head, impatient)
            .await?
            .0
            .is_some_and(|batch| batch.files.len() == row.options.max_files_per_batch)
        {}
        Ok(())
    }
}
