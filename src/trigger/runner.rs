//! The trigger's loop: watch the pending files and the timers, and start a run when one is due.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::timer::{self, Awaited};
use super::{Outlook, Trigger, TriggerRow};
use crate::ingest::Backoff;
use crate::model::wire::{HealthStatus, MAX_PAGE, TriggerState};
use crate::model::{Result, Time};
use crate::stream::{StreamRow, Tally};

/// A hold can end without an event, so held files are looked at again: at least this far apart,
/// and further in proportion to what a look costs.
const SHORTEST_RECHECK: Duration = Duration::from_secs(1);
const RECHECK_FACTOR: u32 = 50;

/// What the loop knows between one look and the next.
#[derive(Default)]
pub struct Watching {
    tally: Tally,
    recheck_at: Option<Time>,
}

impl Trigger {
    /// Runs until `stop`. A job that is running then is ended, and starts again with the service.
    pub async fn run(self: Arc<Self>) {
        self.stop
            .run_until_cancelled(async { tokio::join!(self.run_jobs(), self.watch_location(), self.deliver_alerts()) })
            .await;
    }

    async fn run_jobs(&self) {
        let (mut changed, mut sites, mut backoff) = (self.changed.subscribe(), self.sites.clone(), Backoff::default());
        loop {
            changed.mark_unchanged();
            sites.mark_unchanged();
            let topic =
                self.row().and_then(|row| self.sites().folder(&row.options.path)).map(|place| place.feed.topic());
            let mut logged = topic.map_or_else(|_| changed.clone(), |topic| self.cache.subscribe(topic));
            let mut watching = Watching::default();
            loop {
                logged.mark_unchanged();
                let stepped = self.step(&mut watching).await;
                if let Err(error) = &stepped {
                    *self.outlook.lock() =
                        Outlook::new(TriggerState::Failing, format!("this to be fixed: {error}"), None);
                    watching = Watching::default();
                }
                let pause = async {
                    backoff.after(stepped.is_ok()).await;
                    self.cache.clock().sleep_until(*stepped.as_ref().unwrap_or(&Time(0))).await;
                };
                tokio::select! {
                    biased;
                    _ = changed.changed(), if stepped.is_ok() => break,
                    Ok(()) = sites.changed() => break,
                    () = pause => {}
                    _ = logged.changed(), if stepped.is_ok() => {}
                }
            }
        }
    }

    /// Does what is due now, which may be one attempt of a run, and answers when to look again.
    pub async fn step(&self, watching: &mut Watching) -> Result<Time> {
        let (row, now) = (self.row()?, self.cache.clock().now());
        if let Some(retry_at) = row.active.as_ref().and_then(|active| active.retry_at).filter(|at| *at > now) {
            *self.outlook.lock() =
                Outlook::new(TriggerState::Running, "the next attempt of a run that failed", Some(retry_at));
            return Ok(retry_at);
        }
        if row.active.is_none() && !row.run_requested {
            let outlook = if row.is_paused() { row.paused_outlook() } else { self.look(&row, watching).await? };
            if outlook.next_run_at.is_none_or(|at| at > now) {
                let next = outlook.next_run_at.into_iter().chain(watching.recheck_at).min();
                *self.outlook.lock() = outlook;
                return Ok(next.unwrap_or(Time::NEVER));
            }
        }
        *watching = Watching::default();
        self.attempt(row).await.map(|()| Time(0))
    }

    async fn look(&self, row: &TriggerRow, watching: &mut Watching) -> Result<Outlook> {
        self.sites().config.check_trigger(&row.options)?;
        self.stream.rebind().await?;
        let now = self.cache.clock().now();
        if watching.recheck_at.is_some_and(|at| at <= now) {
            *watching = Watching::default();
        }
        let (name, mut tally, started) =
            (self.stream.name.clone(), std::mem::take(&mut watching.tally), Instant::now());
        let counting = self.cache.read(move |view| {
            let stream = StreamRow::load(view, &name)?;
            tally.update(view, &stream)?;
            if tally.stale {
                tally = Tally::default();
                tally.update(view, &stream)?;
            }
            Ok(tally)
        });
        watching.tally = counting.await?;
        // A trigger plans only for a run, and an overwrite must be parked even if no run ever comes.
        for keys in std::mem::take(&mut watching.tally.to_note).chunks(MAX_PAGE).map(<[_]>::to_vec) {
            self.stream.update(move |txn, stream| stream.note(txn, &keys)).await?;
        }
        if watching.tally.held > 0 {
            watching.recheck_at.get_or_insert(now + SHORTEST_RECHECK.max(started.elapsed() * RECHECK_FACTOR));
        }
        let Some(span) = watching.tally.span else {
            let health = self.sites().folder(&row.options.path)?.location.health();
            return Ok(match &row.options.wait_for {
                // The cause may name files that whoever reads this is not to know of.
                _ if health.status == HealthStatus::Failing => Outlook::new(
                    TriggerState::Failing,
                    "its location, which is failing; `filetide status` says why",
                    None,
                ),
                Some(marker) if watching.tally.held_for_marker => Outlook::new(
                    TriggerState::Waiting,
                    format!("{marker}, which holds back {} files", watching.tally.held),
                    None,
                ),
                _ => Outlook::idle(),
            });
        };
        Ok(match timer::due(&row.options, span, row.finished_at) {
            (at, Awaited::Cooldown) => {
                Outlook::new(TriggerState::CoolingDown, "the minimum time between runs to pass", Some(at))
            }
            (at, Awaited::Quiet) => Outlook::new(TriggerState::Waiting, "files to stop arriving", Some(at)),
        })
    }
}
