//! File arrival triggers and their runs.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Backlog, Overwrites};
use crate::model::Time;

/// The keys of a `[triggers.*]` table, and the body of `PUT /v1/triggers/{name}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerOptions {
    pub path: String,
    pub job: String,
    /// Counts from the end of the last run.
    #[serde(default)]
    pub min_time_between_triggers_seconds: f64,
    /// Starts again with each arrival.
    #[serde(default)]
    pub wait_after_last_change_seconds: f64,
    /// Ends the wait for quiet this long after the oldest pending arrival.
    pub max_wait_seconds: Option<f64>,
    /// The name of a marker file that a folder's files wait for.
    pub wait_for: Option<String>,
    #[serde(default)]
    pub allow_overwrites: Overwrites,
    pub glob: Option<String>,
    #[serde(default)]
    pub include_hidden: bool,
    pub modified_after: Option<Time>,
    pub modified_before: Option<Time>,
    /// The destinations that are told of failures.
    #[serde(default)]
    pub on_failure: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Triggers {
    pub triggers: Vec<TriggerStatus>,
    /// The jobs and destinations that a trigger can name.
    pub jobs: Vec<String>,
    pub destinations: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum TriggerState {
    Idle,
    Waiting,
    CoolingDown,
    Running,
    Paused,
    Failing,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TriggerStatus {
    pub name: String,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    pub options: TriggerOptions,
    /// Defined in the configuration file, so the API can only pause and run it.
    pub from_file: bool,
    pub paused: bool,
    pub state: TriggerState,
    pub waiting_for: String,
    pub next_run_at: Option<Time>,
    pub pending: Backlog,
    pub parked: u64,
    pub last_run: Option<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub id: u64,
    pub status: RunStatus,
    pub started_at: Time,
    pub finished_at: Option<Time>,
    pub file_count: u64,
    pub attempts: u32,
    /// The same for every attempt of this run, and for no other run.
    pub idempotency_key: String,
    /// Why the last attempt failed.
    pub error: Option<String>,
    /// The end of what the job printed or answered.
    pub output: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Runs {
    /// Newest first.
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunFilesQuery {
    pub cursor: Option<String>,
}

/// How a webhook's receiver reports the end of its work.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Completion {
    pub status: RunStatus,
    #[serde(default)]
    pub output: String,
}
