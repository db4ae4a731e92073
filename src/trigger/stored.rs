//! What a trigger keeps on disk: its row and its latest runs.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::Outlook;
use super::alerts::Alert;
use super::runs::Ending;
use crate::cache::{Table, Txn, View};
use crate::model::wire::{Run, TriggerOptions, TriggerState};
use crate::model::{Error, Result, Time};

const TRIGGERS: &str = "triggers";
const RUNS_KEPT: u64 = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TriggerRow {
    pub name: String,
    pub options: TriggerOptions,
    pub from_file: bool,
    /// It has left the configuration file, and stands still until it is resumed, defined again or deleted.
    pub(super) retired: bool,
    pub(super) paused: bool,
    pub(super) run_requested: bool,
    pub(super) last_run: u64,
    pub(super) finished_at: Option<Time>,
    pub(super) active: Option<Active>,
    pub succeeded: u64,
    pub failed: u64,
    /// Which failures its destinations have been told of, and have not yet heard the end of.
    pub(super) runs_failing: bool,
    pub(super) location_failing: bool,
    pub(super) outbox: VecDeque<Alert>,
}

/// The run that is under way. Its files are all the stream's batches in flight.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Active {
    pub id: u64,
    pub failures: u32,
    pub retry_at: Option<Time>,
    pub awaits_callback: bool,
    /// The receiver has accepted the webhook, and has until then to call back.
    pub callback_by: Option<Time>,
    pub completion: Option<Ending>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRun {
    pub run: Run,
    /// Empty for a run without files.
    pub batches: RangeInclusive<u64>,
}

impl TriggerRow {
    pub(super) fn new(name: String, options: TriggerOptions) -> TriggerRow {
        let (from_file, retired, paused, run_requested, last_run, finished_at, active) = Default::default();
        let (succeeded, failed, runs_failing, location_failing, outbox) = Default::default();
        TriggerRow {
            name,
            options,
            from_file,
            retired,
            paused,
            run_requested,
            last_run,
            finished_at,
            active,
            succeeded,
            failed,
            runs_failing,
            location_failing,
            outbox,
        }
    }

    pub fn find(view: &impl View, name: &str) -> Result<Option<TriggerRow>> {
        view.table(TRIGGERS)?.json(name.as_bytes())
    }

    pub fn load(view: &impl View, name: &str) -> Result<TriggerRow> {
        Self::find(view, name)?.ok_or_else(|| Self::missing(name))
    }

    pub fn missing(name: &str) -> Error {
        Error::not_found(format!("there is no trigger named {name:?}"))
            .hint("`filetide trigger list` lists the triggers.")
    }

    pub fn all(view: &impl View) -> Result<Vec<TriggerRow>> {
        view.table(TRIGGERS)?.all_json()
    }

    pub(super) fn store(&self, txn: &Txn) -> Result<()> {
        txn.table(TRIGGERS)?.put_json(self.name.as_bytes(), self)
    }

    pub(super) fn remove(&self, txn: &Txn) -> Result<()> {
        txn.drop_table(&self.runs_table())?;
        txn.table(TRIGGERS)?.remove(self.name.as_bytes())
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused || self.retired
    }

    pub(super) fn paused_outlook(&self) -> Outlook {
        let awaited = if self.retired {
            "being resumed or deleted, since it has left the configuration file"
        } else {
            "being resumed"
        };
        Outlook::new(TriggerState::Paused, awaited, None)
    }

    pub(super) fn owned_by_file(&self) -> Error {
        Error::conflict(format!("the trigger {} is defined in the configuration file", self.name))
            .hint("Change it there, and run `filetide reload`.")
    }

    fn runs_table(&self) -> String {
        format!("trigger/{}/runs", self.name)
    }

    pub fn run(&self, view: &impl View, id: u64) -> Result<StoredRun> {
        let missing = || {
            Error::not_found(format!("the trigger {} has no run {id}", self.name))
                .hint(format!("The last {RUNS_KEPT} runs are kept."))
        };
        view.table(&self.runs_table())?.json(&id.to_be_bytes())?.ok_or_else(missing)
    }

    /// The latest, newest first.
    pub fn runs(&self, view: &impl View, most: u64) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        view.table(&self.runs_table())?.scan(
            &(self.last_run.saturating_sub(most) + 1).to_be_bytes(),
            |_, stored| {
                runs.push(Table::from_json::<StoredRun>(stored)?.run);
                Ok(true)
            },
        )?;
        runs.reverse();
        Ok(runs)
    }

    pub(super) fn store_run(&self, txn: &Txn, stored: &StoredRun) -> Result<()> {
        let mut runs = txn.table(&self.runs_table())?;
        runs.remove(&stored.run.id.saturating_sub(RUNS_KEPT).to_be_bytes())?;
        runs.put_json(&stored.run.id.to_be_bytes(), stored)
    }
}
