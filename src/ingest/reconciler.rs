//! Decides when to list: the whole location, a folder that was renamed or removed, or the paths that are polled.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::oneshot;

use super::lister::Scope;
use super::{Backoff, Location, Part, provider_error};
use crate::cache::{Checkpoint, Feed, KeyRange, LocationState, Schedule, Topic, View};
use crate::config::QueueSource;
use crate::model::rules::Source;
use crate::model::wire::Reconciled;
use crate::model::{Error, Time};

pub(super) type Request = oneshot::Sender<crate::model::Result<Reconciled>>;

impl Location {
    /// Asks for a full listing that begins after this call. Dropping the answer does not take the request back.
    pub fn reconcile(&self) -> impl Future<Output = crate::model::Result<Reconciled>> + use<> {
        let (request, answer) = oneshot::channel();
        let mut requests = self.requests.lock();
        requests.retain(|request| !request.is_closed());
        requests.extend((!self.stop.is_cancelled()).then_some(request));
        self.requested.notify_one();
        async { answer.await.map_err(|_| Error::stopping())? }
    }

    fn consumed_paths(&self, view: &impl View) -> crate::model::Result<Vec<String>> {
        Feed::consumed(view, self.id, self.now() - self.retention)
    }

    pub fn next_listing_at(&self, view: &impl View, schedule: &Schedule) -> crate::model::Result<Option<Time>> {
        let Some(finished_at) = schedule.last_finished_at.filter(|_| schedule.checkpoint.is_none()) else {
            return Ok(Some(Time(0)));
        };
        // If the clock was set back, the last listing seems to lie in the future.
        let routine = if finished_at > self.now() + self.config.reconcile_every {
            Time(0)
        } else {
            finished_at + self.config.reconcile_every
        };
        let routine = (!self.consumed_paths(view)?.is_empty()).then_some(routine);
        Ok([routine, schedule.owed_at, schedule.route_ready_at].into_iter().flatten().min())
    }

    /// Whether files that are in the store now may still be waiting for a listing to find them.
    pub fn listing_outstanding(&self, view: &impl View) -> crate::model::Result<bool> {
        let schedule = Schedule::load(view, self.id)?;
        let due = self.next_listing_at(view, &schedule)?.is_some_and(|at| at <= self.now());
        Ok(due || !schedule.subtrees.is_empty())
    }

    pub(super) async fn run_listings(self: &Arc<Self>) {
        let (mut changed, mut backoff) = (self.cache.subscribe(Topic::Schedule(self.id)), Backoff::default());
        if self.config.queue == QueueSource::Watch {
            // What is written between a listing and the start of the watch would be seen by neither.
            let _ = self.vitals.routed.subscribe().wait_for(|routed| *routed).await;
        }
        loop {
            changed.mark_unchanged();
            let next =
                self.cache.snapshot().and_then(|view| self.next_listing_at(&view, &Schedule::load(&view, self.id)?));
            let requests = std::mem::take(&mut *self.requests.lock());
            if let Ok(next) = next
                && next.is_none_or(|at| at > self.now())
                && requests.is_empty()
            {
                tokio::select! {
                    _ = changed.changed() => {}
                    () = self.requested.notified() => {}
                    () = self.cache.clock().sleep_until(next.unwrap_or(Time::NEVER)) => {}
                }
                continue;
            }
            let result = self.list_everything(!requests.is_empty()).await;
            let succeeded = self.report(Part::Listing, &result);
            let result = result.map_err(provider_error);
            requests.into_iter().for_each(|request| drop(request.send(result.clone())));
            tokio::select! {
                () = backoff.after(succeeded) => {}
                () = self.requested.notified() => {}
            }
        }
    }

    /// Goes on from the last checkpoint, unless something since then calls for a listing from the start.
    pub async fn list_everything(self: &Arc<Self>, afresh: bool) -> Result<Reconciled> {
        let (id, counts_misses) = (self.id, !matches!(self.config.queue, QueueSource::None | QueueSource::Watch));
        *self.vitals.listed.lock() = Some(0);
        let listing = async {
            let beginning = self.cache.write(move |txn| {
                let (now, missed) = (txn.now, LocationState::load(txn, id)?.counters.missed);
                txn.update_schedule(id, |schedule| {
                    let owed =
                        [schedule.owed_at.take_if(|at| *at <= now), schedule.route_ready_at.take_if(|at| *at <= now)];
                    if schedule.checkpoint.is_none() && counts_misses {
                        (schedule.missed_earlier, schedule.missed_before) = (missed > schedule.missed_before, missed);
                    }
                    if afresh || schedule.checkpoint.is_none() || owed.iter().any(Option::is_some) {
                        schedule.checkpoint = Some(Checkpoint { ranges: vec![KeyRange::default()], listed: 0 });
                    }
                    schedule.clone()
                })
            });
            let schedule = beginning.await?;
            let source = match self.config.queue {
                _ if schedule.last_finished_at.is_none() => Source::FirstListing,
                QueueSource::None => Source::Poll,
                _ => Source::Reconciliation,
            };
            let prefix = self.config.root.key_prefix().to_owned();
            let outcome =
                self.list(Scope { prefix, source, renamed_from: None, checkpoint: schedule.checkpoint }).await?;
            self.is_catching_up.store(false, std::sync::atomic::Ordering::Relaxed);
            let anchor = self.connection.store.anchor();
            let finishing = self.cache.write(move |txn| {
                let now = txn.now;
                txn.update_schedule(id, |schedule| {
                    (schedule.last_finished_at, schedule.checkpoint, schedule.anchor) = (Some(now), None, anchor);
                })
            });
            finishing.await?;
            let Reconciled { listed, found, vanished, settling } = outcome;
            tracing::info!(location = self.name, listed, found, vanished, settling, "listing finished");
            Ok(outcome)
        };
        let result = listing.await;
        *self.vitals.listed.lock() = None;
        result
    }

    pub(super) async fn run_subtrees(self: &Arc<Self>) {
        let (mut changed, mut backoff) = (self.cache.subscribe(Topic::Schedule(self.id)), Backoff::default());
        loop {
            changed.mark_unchanged();
            let listed = self.list_next_subtree().await;
            backoff.after(self.report(Part::Subtrees, &listed)).await;
            if matches!(listed, Ok(false)) {
                let _ = changed.changed().await;
            }
        }
    }

    /// Answers whether there was one.
    pub async fn list_next_subtree(self: &Arc<Self>) -> Result<bool> {
        let id = self.id;
        let Some(subtree) = Schedule::load(&self.cache.snapshot()?, id)?.subtrees.into_iter().next() else {
            return Ok(false);
        };
        let source = if subtree.renamed_from.is_some() { Source::Rename } else { Source::Poll };
        self.list(Scope { prefix: subtree.prefix, source, renamed_from: subtree.renamed_from, checkpoint: None })
            .await?;
        self.cache.write(move |txn| txn.update_schedule(id, |schedule| drop(schedule.subtrees.remove(0)))).await?;
        Ok(true)
    }

    pub(super) async fn run_polls(self: &Arc<Self>) {
        if self.config.queue != QueueSource::None {
            return;
        }
        loop {
            self.cache.clock().sleep(self.config.poll_every).await;
            let polling = async {
                let paths = self.consumed_paths(&self.cache.snapshot()?)?;
                let mut result = Ok(());
                for path in paths {
                    result = self.poll(&path).await.and(result);
                }
                result
            };
            self.report(Part::Polling, &polling.await);
        }
    }

    /// Lists one path of a location that has no queue.
    pub async fn poll(self: &Arc<Self>, prefix: &str) -> Result<()> {
        // Only the first listing can tell which files were there before the location was enabled.
        if Schedule::load(&self.cache.snapshot()?, self.id)?.last_finished_at.is_some() {
            self.list(Scope { prefix: prefix.to_owned(), source: Source::Poll, renamed_from: None, checkpoint: None })
                .await?;
        }
        Ok(())
    }
}
