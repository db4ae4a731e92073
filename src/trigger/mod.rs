//! File arrival triggers: a stream that the service consumes itself, two timers, and a job.

mod alerts;
mod command;
mod confine;
mod runner;
mod runs;
mod stored;
pub mod timer;
mod webhook;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use runner::Watching;
pub use stored::TriggerRow;

use crate::cache::{Cache, Txn};
use crate::ingest::Sites;
use crate::model::wire::{
    Affected, Backlog, Completion, MAX_PAGE, RunStatus, StreamOptions, TriggerOptions, TriggerState, TriggerStatus,
};
use crate::model::{Error, Interval, Result, Time};
use crate::stream::{Stream, StreamRow, Streams};

/// No stream of a user's can start with this.
pub const STREAM_PREFIX: &str = "trigger:";

pub struct Trigger {
    pub name: String,
    pub stream: Arc<Stream>,
    cache: Cache,
    sites: watch::Receiver<Arc<Sites>>,
    /// Where jobs reach the service, unless the configuration says otherwise.
    own_url: String,
    changed: watch::Sender<()>,
    outlook: Mutex<Outlook>,
    /// Held during an attempt that would have to be made again if it were cut off.
    attempting: tokio::sync::Mutex<()>,
    /// Cancelled when the trigger is deleted, or the service stops.
    pub stop: CancellationToken,
}

/// What the trigger found when it last looked.
#[derive(Clone)]
struct Outlook {
    state: TriggerState,
    waiting_for: String,
    next_run_at: Option<Time>,
}

impl Outlook {
    fn new(state: TriggerState, waiting_for: impl Into<String>, next_run_at: Option<Time>) -> Outlook {
        Outlook { state, waiting_for: waiting_for.into(), next_run_at }
    }

    fn idle() -> Outlook {
        Outlook::new(TriggerState::Idle, "a file to arrive", None)
    }
}

/// A run takes every pending file, and the trigger itself is its only worker, so nothing limits or ends a lease.
fn stream_options(options: &TriggerOptions) -> StreamOptions {
    StreamOptions {
        include_existing_files: Some(false),
        allow_overwrites: options.allow_overwrites,
        glob: options.glob.clone(),
        include_hidden: options.include_hidden,
        modified_after: options.modified_after,
        modified_before: options.modified_before,
        max_files_per_batch: MAX_PAGE,
        max_in_flight: u32::MAX as usize,
        lease_duration: Interval::days(36_500),
        ..StreamOptions::new(&options.path)
    }
}

impl Trigger {
    /// The trigger need not exist yet.
    pub fn new(
        name: &str,
        cache: &Cache,
        streams: &Streams,
        sites: watch::Receiver<Arc<Sites>>,
        own_url: &str,
    ) -> Trigger {
        Trigger {
            name: name.to_owned(),
            stream: streams.handle(&format!("{STREAM_PREFIX}{name}")),
            cache: cache.clone(),
            sites,
            own_url: own_url.to_owned(),
            changed: watch::Sender::default(),
            outlook: Mutex::new(Outlook::idle()),
            attempting: Default::default(),
            stop: CancellationToken::new(),
        }
    }

    pub fn row(&self) -> Result<TriggerRow> {
        TriggerRow::load(&self.cache.snapshot()?, &self.name)
    }

    fn sites(&self) -> Arc<Sites> {
        self.sites.borrow().clone()
    }

    fn service_url(&self) -> String {
        self.sites().config.public_url.clone().unwrap_or_else(|| self.own_url.clone())
    }

    /// Changes the trigger's row and its stream's in one commit.
    async fn update<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Txn, &mut TriggerRow, &mut StreamRow) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.stream.update(self.change(action)).await?.0)
    }

    /// Turns a change of both rows into one that the stream can commit.
    fn change<T, A>(&self, action: A) -> impl FnOnce(&mut Txn, &mut StreamRow) -> Result<(T, Notifies)> + use<T, A>
    where
        A: FnOnce(&mut Txn, &mut TriggerRow, &mut StreamRow) -> Result<T>,
    {
        let (name, changed) = (self.name.clone(), Notifies(self.changed.clone()));
        move |txn, stream| {
            let mut row = TriggerRow::load(txn, &name)?;
            let result = action(txn, &mut row, stream)?;
            row.store(txn).map(|()| (result, changed))
        }
    }

    /// The one way in for triggers from the file and from the API.
    pub async fn put(&self, options: TriggerOptions, from_file: bool) -> Result<()> {
        let (name, stream, sites) = (self.name.clone(), self.stream.name.clone(), self.sites());
        sites.config.check_trigger(&options)?;
        let (place, changed) = (sites.folder(&options.path)?, Notifies(self.changed.clone()));
        let defining = self.stream.exclusively(move |txn| {
            let mut row = TriggerRow::find(txn, &name)?.unwrap_or_else(|| TriggerRow::new(name, options.clone()));
            if row.from_file && !from_file {
                return Err(row.owned_by_file());
            }
            StreamRow::define(txn, &stream, &place, stream_options(&options), options.wait_for.clone())?;
            (row.options, row.from_file, row.retired) = (options, from_file, false);
            row.store(txn).map(|()| changed)
        });
        defining.await.map(drop)
    }

    /// A trigger that has left the file keeps its pending files, in case it comes back.
    pub async fn retire(&self) -> Result<()> {
        self.update(|_, row, _| {
            (row.from_file, row.retired) = (false, true);
            Ok(())
        })
        .await
    }

    pub async fn delete(&self) -> Result<()> {
        let (name, stream) = (self.name.clone(), self.stream.name.clone());
        let deleting = self.stream.exclusively(move |txn| {
            let row = TriggerRow::load(txn, &name)?;
            if row.from_file {
                return Err(row.owned_by_file());
            }
            StreamRow::load(txn, &stream)?.remove(txn)?;
            row.remove(txn)
        });
        deleting.await.map(|()| self.stop.cancel())
    }

    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        self.update(move |_, row, _| {
            (row.paused, row.retired) = (paused, false);
            Ok(())
        })
        .await
    }

    /// Starts a run as soon as none is under way, whatever the timers, the pause and the markers say.
    pub async fn request_run(&self) -> Result<()> {
        self.update(|_, row, _| {
            row.run_requested = true;
            Ok(())
        })
        .await
    }

    /// Waits for the attempt that is under way, and lets no other begin.
    pub async fn wind_down(&self) {
        std::mem::forget(self.attempting.lock().await);
    }

    pub async fn retry_parked(&self) -> Result<Affected> {
        let _changed = Notifies(self.changed.clone());
        self.stream.retry(None).await
    }

    /// Takes the receiver's word that a webhook's work has ended.
    pub async fn complete(&self, run: u64, completion: Completion) -> Result<()> {
        if completion.status == RunStatus::Running {
            return Err(Error::bad_request("status must be succeeded or failed"));
        }
        self.update(move |txn, row, _| {
            if let Some(active) = row.active.as_mut().filter(|active| active.id == run && active.awaits_callback) {
                active.completion = Some(runs::Ending::reported(completion));
            } else if row.run(txn, run)?.run.status != completion.status {
                return Err(Error::conflict(format!("run {run} is not waiting for a callback")));
            }
            Ok(())
        })
        .await
    }

    pub async fn status(self: &Arc<Self>, count_up_to: u64) -> Result<TriggerStatus> {
        let trigger = self.clone();
        self.cache
            .scan(move |view| {
                let (row, stream) =
                    (TriggerRow::load(view, &trigger.name)?, StreamRow::load(view, &trigger.stream.name)?);
                let Outlook { state, waiting_for, next_run_at } = match trigger.outlook.lock().clone() {
                    _ if row.is_paused() && row.active.is_none() => row.paused_outlook(),
                    outlook if outlook.state == TriggerState::Paused => Outlook::idle(),
                    outlook => outlook,
                };
                // The files of the run that is under way are not pending.
                let pending = if trigger.stream.place(&stream).is_ok() {
                    trigger.stream.backlog(view, &stream, count_up_to, row.active.is_none())?
                } else {
                    Backlog::default()
                };
                Ok(TriggerStatus {
                    last_run: row.runs(view, 1)?.pop(),
                    paused: row.is_paused(),
                    name: row.name,
                    options: row.options,
                    from_file: row.from_file,
                    parked: stream.counts.parked,
                    state,
                    waiting_for,
                    next_run_at,
                    pending,
                })
            })
            .await
    }
}

/// Wakes the trigger when dropped. A commit's result carries it, so that happens even if the caller has gone.
struct Notifies(watch::Sender<()>);

impl Drop for Notifies {
    fn drop(&mut self) {
        self.0.send_replace(());
    }
}
