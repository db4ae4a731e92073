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

impl Stream {
    pub async fn next(&self, until: Option<u64>, wait: Duration) -> Result<Next> {
        let (deadline, row) = (Instant::now() + wait, self.row()?);
        let place = self.place(&row)?;
        let (mut logged, mut changed) = (self.cache.subscribe(place.feed.topic()), self.changed.subscribe());
        loop {
            let (limit, awaited) = self.horizon(&place, until)?;
            let (batch, held) = self.offer(limit).await?;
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
    async fn offer(&self, until: u64) -> Result<(Option<Batch>, Option<Hold>)> {
        self.rebind().await?;
        loop {
            let (turn, row, now) = (self.quiet_turn().await, self.row()?, self.cache.clock().now());
            if let Some((&id, lapsed)) = row.in_flight.iter().find(|(_, flight)| flight.expires_at <= now) {
                if lapsed.divided {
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
