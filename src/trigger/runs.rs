//! A run: fixed on disk with its files, tried until it succeeds or has no tries left, and then settled.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alerts::Alert;
use super::stored::{Active, StoredRun};
use super::{Outlook, Trigger, TriggerRow};
use crate::cache::Txn;
use crate::config::{Completion as EndsWith, Job, JobKind};
use crate::model::wire::{Completion, File, FileState, Run, RunStatus, TriggerState};
use crate::model::{Error, Interval, Result, random_secret};
use crate::stream::StreamRow;

pub(super) const MAX_OUTPUT_BYTES: usize = 16 << 10;
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(3600);

/// How one attempt ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Ending {
    pub error: Option<String>,
    pub output: String,
}

impl Ending {
    pub fn new(error: Option<String>, output: &[u8]) -> Ending {
        Ending {
            error,
            output: String::from_utf8_lossy(&output[output.len().saturating_sub(MAX_OUTPUT_BYTES)..]).into_owned(),
        }
    }

    pub fn failed(error: String) -> Ending {
        Ending { error: Some(error), ..Ending::default() }
    }

    pub fn reported(Completion { status, output }: Completion) -> Ending {
        Ending::new((status == RunStatus::Failed).then(|| "the receiver reported a failure".into()), output.as_bytes())
    }
}

pub(super) fn out_of_time(job: &Job) -> String {
    format!("it did not end within {}", Interval(job.timeout))
}

impl Trigger {
    pub(super) async fn attempt(&self, row: TriggerRow) -> Result<()> {
        let (attempting, sites) = (self.attempting.lock().await, self.sites());
        let job = sites
            .config
            .jobs
            .get(&row.options.job)
            .ok_or_else(|| Error::not_found(format!("there is no job named {:?}", row.options.job)))?;
        let awaits_callback =
            matches!(&job.kind, JobKind::Webhook(webhook) if webhook.completion == EndsWith::Callback);
        let _attempting = (!awaits_callback).then_some(attempting);
        let begin = self.change(move |txn, row, stream| row.begin_attempt(txn, stream, awaits_callback));
        let begun = if row.active.is_none() {
            self.stream.take_all(row.run_requested, begin).await
        } else {
            self.stream.update(begin).await
        };
        let Some((stored, active)) = begun?.0 else { return Ok(()) };
        *self.outlook.lock() = Outlook::new(TriggerState::Running, format!("run {} to end", stored.run.id), None);
        tracing::info!(
            trigger = self.name,
            run = stored.run.id,
            attempt = stored.run.attempts,
            files = stored.run.file_count,
            "run started"
        );
        let ending = match &job.kind {
            JobKind::Command(command) => self.run_command(job, command, &stored).await,
            JobKind::Webhook(webhook) => self.run_webhook(job, webhook, &stored, active).await?,
        };
        tracing::info!(trigger = self.name, run = stored.run.id, error = ending.error, "attempt ended");
        let job = job.clone();
        self.update(move |txn, row, stream| row.end_attempt(txn, stream, &job, stored, ending)).await
    }

    pub(super) async fn batch_files(&self, batch: u64) -> Result<Vec<File>> {
        let name = self.stream.name.clone();
        self.cache.read(move |view| StreamRow::load(view, &name)?.members(view, batch)).await
    }
}

impl TriggerRow {
    /// Nothing, if the files that were pending have gone again.
    fn begin_attempt(
        &mut self,
        txn: &Txn,
        stream: &StreamRow,
        awaits_callback: bool,
    ) -> Result<Option<(StoredRun, Active)>> {
        let mut stored = match &self.active {
            Some(active) => self.run(txn, active.id)?,
            None if !std::mem::take(&mut self.run_requested) && stream.in_flight.is_empty() => return Ok(None),
            None => {
                self.last_run += 1;
                let run = Run {
                    id: self.last_run,
                    status: RunStatus::Running,
                    started_at: txn.now,
                    finished_at: None,
                    file_count: stream.in_flight.values().map(|flight| flight.files).sum(),
                    attempts: 0,
                    idempotency_key: random_secret(),
                    error: None,
                    output: String::new(),
                };
                StoredRun {
                    run,
                    batches: stream.in_flight.keys().next().map_or(stream.last_batch + 1, |first| *first)
                        ..=stream.last_batch,
                }
            }
        };
        let active = self.active.get_or_insert(Active { id: stored.run.id, ..Active::default() });
        (active.retry_at, active.awaits_callback) = (None, awaits_callback);
        stored.run.attempts += u32::from(active.callback_by.is_none() && active.completion.is_none());
        let active = active.clone();
        self.store_run(txn, &stored).map(|()| Some((stored, active)))
    }

    fn end_attempt(
        &mut self,
        txn: &Txn,
        stream: &mut StreamRow,
        job: &Job,
        mut stored: StoredRun,
        ending: Ending,
    ) -> Result<()> {
        let Some(Active { id, failures, .. }) = self.active.take() else { return Ok(()) };
        let Ending { error, output } = ending;
        (stored.run.error, stored.run.output) = (error.clone(), output);
        if error.is_some() && failures < job.retries {
            let delay =
                job.retry_delay.saturating_mul(1 << failures.min(20)).min(LONGEST_RETRY_DELAY.max(job.retry_delay));
            self.active =
                Some(Active { id, failures: failures + 1, retry_at: Some(txn.now + delay), ..Active::default() });
            return self.store_run(txn, &stored);
        }
        let mut sample = Vec::new();
        for batch in stored.batches.clone() {
            let parked = if error.is_some() { stream.members(txn, batch)? } else { Vec::new() };
            sample.extend(parked.iter().take(Alert::FILES - sample.len()).map(|file| file.url.clone()));
            stream.settle(
                txn,
                batch,
                parked.into_iter().map(|file| (file.key, (FileState::Parked, error.clone()))).collect(),
            )?;
        }
        (stored.run.status, stored.run.finished_at) =
            (if error.is_some() { RunStatus::Failed } else { RunStatus::Succeeded }, Some(txn.now));
        *(if error.is_some() { &mut self.failed } else { &mut self.succeeded }) += 1;
        self.finished_at = Some(txn.now);
        if std::mem::replace(&mut self.runs_failing, error.is_some()) != error.is_some() {
            self.post(Alert::of_run(&self.name, &stored.run, sample, stream.counts.parked));
        }
        self.store_run(txn, &stored)
    }
}
