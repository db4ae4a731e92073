//! Hands out batches: first any whose lease has lapsed, then new ones.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::decision::Hold;
use super::plan::Plan;
use super::{Stream, StreamRow};
use crate::cache::{LocationState, Txn};
use crate::model::wire::{Batch, Next};
use crate::model::{Result, Time, random_secret};

/// Some holds end without an event, so a caller that waits on one looks again this often.
const RECHECK: Duration = Duration::from_millis(100);
const RECHECK_WRITER: Duration = Duration::from_secs(1);

/// A plan that stays good while its basis does: the stream's revision, the `until`, and the location's last commit.
pub(super) struct Ahead {
    basis: (u64, u64, u64),
    plan: AbortOnDropHandle<Result<Plan>>,
}

/// Whether a caller may be told of a URL.
pub type Sight<'a> = &'a (dyn Fn(&str) -> bool + Sync);

impl Stream {
    /// A batch from an earlier path of the stream is left to a caller who `sees` its files.
    pub async fn next(&self, until: Option<u64>, wait: Duration, sees: Sight<'_>) -> Result<Next> {
        let (deadline, row) = (Instant::now() + wait, self.row()?);
        let place = self.place(&row)?;
        let head = || Ok(place.location.state()?.head);
        let until = until.map(|until| self.tickets.redeem(until, head)).transpose()?;
        let (mut logged, mut changed) = (self.cache.subscribe(place.feed.topic()), self.changed.subscribe());
        loop {
            let (limit, awaited) = self.horizon(&place, until)?;
            let offered_at = self.cache.clock().now();
            let (batch, held) = self.offer(limit, sees).await?;
            let now = self.row()?;
            let leased = now.in_flight.iter().min_by_key(|(_, flight)| flight.expires_at);
            let looks_again = awaited.is_some() || held == Some(Hold::Probe);
            let waiting_for = match (leased, held) {
                _ if batch.is_some() => None,
                (Some((id, flight)), _) if flight.expires_at <= offered_at => {
                    Some(format!("batch {id}, which needs a token that covers the stream's earlier path"))
                }
                (Some((id, flight)), _) => Some(format!("batch {id}, which is leased until {}", flight.expires_at)),
                (None, Some(Hold::Probe)) => Some("the store's answer about a file that was rewritten".to_owned()),
                _ => awaited,
            };
            let lapses = now.in_flight.values().map(|flight| flight.expires_at).filter(|at| *at > offered_at);
            let lapses_at = lapses.min().unwrap_or(Time::NEVER);
            let pending = batch.is_some() || waiting_for.is_some();
            let next = Next { batch, head: head()?, pending, waiting_for };
            if next.batch.is_some() || until.is_some() && !pending {
                return Ok(next);
            }
            tokio::select! {
                biased;
                () = sleep_until(deadline) => return Ok(next),
                () = place.location.stop.cancelled() => return Ok(next),
                _ = logged.changed() => {}
                _ = changed.changed() => {}
                () = self.cache.clock().sleep_until(lapses_at) => {}
                () = sleep(if looks_again { RECHECK } else { RECHECK_WRITER }), if looks_again || held.is_some() => {}
            }
            // The caller was let in for the path that the stream had then.
            if self.row()?.options.path != row.options.path {
                return Ok(next);
            }
        }
    }

    /// A batch of files up to `until`, if there is one, and why any file was left waiting.
    async fn offer(&self, until: u64, sees: Sight<'_>) -> Result<(Option<Batch>, Option<Hold>)> {
        self.rebind().await?;
        loop {
            let (turn, row, now) = (self.quiet_turn().await, self.row()?, self.cache.clock().now());
            if let Some(id) = self.first_lapsed(&row, now, sees)? {
                if row.in_flight[&id].divided {
                    self.revision.fetch_add(1, Relaxed);
                    self.update_in(turn, move |txn, row| row.settle(txn, id, BTreeMap::new())).await?;
                    continue;
                }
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
            let plan = match self.planned_ahead(&row, until).await {
                Some(plan) => plan,
                None => self.plan(row.clone(), until, false).await?,
            };
            self.revision.fetch_add(1, Relaxed);
            let (more, held, epoch) = (plan.more, plan.held, self.cache.epoch());
            if plan.worth_storing(&row) {
                let storing = self.update_in(turn, move |txn, row| plan.store(txn, row, epoch));
                if let Some(batch) = storing.await? {
                    more.then(|| self.plan_ahead(until));
                    return Ok((Some(batch), held));
                }
            }
            if !more {
                return Ok((None, held));
            }
        }
    }

    fn first_lapsed(&self, row: &StreamRow, now: Time, sees: Sight<'_>) -> Result<Option<u64>> {
        for (&id, flight) in row.in_flight.iter().filter(|(_, flight)| flight.expires_at <= now) {
            let is_from_this_path = row.past.as_ref().is_none_or(|past| id > past.last_batch);
            if is_from_this_path
                || flight.divided
                || row.members(&self.cache.snapshot()?, id)?.iter().all(|file| sees(&file.url))
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    fn plan(&self, row: StreamRow, until: u64, impatient: bool) -> impl Future<Output = Result<Plan>> + use<> {
        let cache = self.cache.clone();
        async move {
            let now = cache.clock().now();
            cache.read(move |view| Plan::make(view, &row, until, impatient, now)).await
        }
    }

    /// While a worker that is behind has one batch, the next is chosen.
    fn plan_ahead(&self, until: u64) -> Option<()> {
        // With the turn free, no change is on its way that the revision has yet to count.
        let (_turn, row) = (self.turn.try_lock().ok()?, self.row().ok()?);
        let tick = LocationState::load(&self.cache.snapshot().ok()?, row.binding.location).ok()?.tick;
        let (basis, plan) = ((self.revision.load(Relaxed), until, tick), tokio::spawn(self.plan(row, until, false)));
        *self.ahead.lock() = Some(Ahead { basis, plan: AbortOnDropHandle::new(plan) });
        Some(())
    }

    async fn planned_ahead(&self, row: &StreamRow, until: u64) -> Option<Plan> {
        let Ahead { basis, plan } = self.ahead.lock().take()?;
        let tick = LocationState::load(&self.cache.snapshot().ok()?, row.binding.location).ok()?.tick;
        let current = basis == (self.revision.load(Relaxed), until, tick);
        current.then_some(plan)?.await.ok()?.ok().filter(|plan| plan.held.is_none())
    }

    /// Puts every file that is pending now into batches, and runs `then` in the last one's commit.
    /// An impatient call does not wait for marker files.
    pub async fn take_all<T: Send + 'static>(
        &self,
        impatient: bool,
        then: impl FnOnce(&mut Txn, &mut StreamRow) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.rebind().await?;
        let (head, epoch) = (self.place(&self.row()?)?.location.state()?.head, self.cache.epoch());
        loop {
            let turn = self.turn().await;
            let plan = self.plan(self.row()?, head, impatient).await?;
            if !plan.more {
                return self
                    .update_in(turn, move |txn, row| plan.store(txn, row, epoch).and_then(|_| then(txn, row)))
                    .await;
            }
            self.update_in(turn, move |txn, row| plan.store(txn, row, epoch)).await?;
        }
    }
}
