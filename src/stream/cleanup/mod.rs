//! Moves or deletes files some time after their commit.
//!
//! A [`Cleanup`] lives as long as its stream. It makes one `pass` at a time, which takes each `removal` through its
//! stages: `calls` to the store, with a commit (`ledger`) before and after each. `safety` says what must stay.

mod calls;
mod ledger;
mod pass;
mod removal;
mod safety;
mod setting;

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Stream;
use crate::model::time::pause_after;
use crate::model::wire::{CleanupMode, CleanupReport};
use crate::model::{Code, Error, Result, Time};
use pass::{Pass, Purpose};
pub(super) use setting::destination;

/// A pass reads all of a stream's records, so the pause after one grows with the time that took.
const PAUSE_FACTOR: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// For files that a consumer still needed. Looking again costs no call to the store.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Cleanup {
    /// Held during a pass.
    alone: tokio::sync::Mutex<()>,
    /// Ends the pass that is under way, and those that wait to begin.
    interruption: Mutex<CancellationToken>,
    problem: Mutex<Option<String>>,
}

impl Cleanup {
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// No further call is made for what a pass has planned so far.
    pub fn interrupt(&self) {
        std::mem::take(&mut *self.interruption.lock()).cancel();
    }

    /// Ends the pass that is under way, and lets none begin while the answer is held.
    pub async fn hold_off(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.interrupt();
        self.alone.lock().await
    }

    async fn pass(&self, stream: &Stream, purpose: Purpose) -> Result<CleanupReport> {
        let interruption = self.interruption.lock().clone();
        let _alone = self.alone.lock().await;
        let result = async { Pass::begin(stream, purpose, interruption).await?.run().await }.await;
        *self.problem.lock() = match &result {
            Ok(report) if report.failed == 0 => None,
            Ok(CleanupReport { failed, .. }) => {
                Some(format!("cleanup failed for {failed} files, and tries again; `stream files` has the errors"))
            }
            Err(error) => Some(format!("cleanup cannot run: {}", error.advice())),
        };
        result
    }

    /// Makes a pass whenever one may be due, until the stream is deleted.
    pub async fn run(&self, stream: &Stream) {
        let (mut changed, mut sites, clock) = (stream.changed.subscribe(), stream.sites.clone(), stream.cache.clock());
        let mut failed_passes = 0;
        loop {
            changed.mark_unchanged();
            let setting = match stream.row() {
                Err(error) if error.code == Code::NotFound => return,
                row => row.ok().filter(|row| row.cleaning || row.options.clean_source.mode != CleanupMode::Off),
            };
            let mut next = Time::NEVER;
            if setting.is_some() {
                let (started, interruption) = (Instant::now(), self.interruption.lock().clone());
                let pause = match self.pass(stream, Purpose::Routine).await {
                    Ok(report) => {
                        failed_passes = 0;
                        let look_again_at = (report.kept > 0).then(|| clock.now() + LOOK_AGAIN_AFTER);
                        next = report.next_due_at.into_iter().chain(look_again_at).min().unwrap_or(Time::NEVER);
                        let was_idle = report.moved + report.deleted + report.failed == 0;
                        let pause = if was_idle { started.elapsed() * PAUSE_FACTOR } else { Duration::ZERO };
                        futures::future::Either::Left(tokio::time::sleep(pause.max(SHORTEST_PAUSE)))
                    }
                    Err(_) if stream.row().is_err_and(|error| error.code == Code::NotFound) => return,
                    Err(_) => {
                        (failed_passes, next) = (failed_passes + 1, Time(0));
                        futures::future::Either::Right(clock.sleep(pause_after(failed_passes)))
                    }
                };
                // A new setting or configuration may have mended the cause.
                tokio::select! {
                    () = pause => {}
                    () = interruption.cancelled() => continue,
                    Ok(()) = sites.changed() => continue,
                }
            }
            tokio::select! {
                _ = changed.changed() => {}
                Ok(()) = sites.changed() => {}
                () = clock.sleep_until(next) => {}
            }
        }
    }
}

impl Stream {
    /// Deals with every file that is due, also those that wait after a failure.
    pub async fn clean(&self, dry_run: bool) -> Result<CleanupReport> {
        if dry_run {
            return Pass::begin(self, Purpose::Rehearsal, CancellationToken::new()).await?.rehearse().await;
        }
        let interruption = self.cleanup.interruption.lock().clone();
        let report = self.cleanup.pass(self, Purpose::Requested).await?;
        if interruption.is_cancelled() {
            return Err(Error::conflict("the stream was changed or deleted, which stopped the cleanup pass"));
        }
        Ok(report)
    }

    /// A dry run of some files, due or not, soonest first.
    pub async fn preview_cleanup(&self) -> Result<CleanupReport> {
        Pass::begin(self, Purpose::Preview, CancellationToken::new()).await?.rehearse().await
    }
}
