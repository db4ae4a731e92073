//! Streams, their batches, their files and their cleanup.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{File, Overwrites};
use crate::model::time::Wait;
use crate::model::{Interval, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StreamOptions {
    #[schema(required = true)]
    pub path: String,
    /// Counts only at creation, where it is true if left out.
    pub include_existing_files: Option<bool>,
    pub allow_overwrites: Overwrites,
    pub glob: Option<String>,
    pub include_hidden: bool,
    pub modified_after: Option<Time>,
    pub modified_before: Option<Time>,
    pub max_files_per_batch: usize,
    /// A soft limit: a batch ends with the file that reaches it.
    pub max_bytes_per_batch: Option<u64>,
    pub max_in_flight: usize,
    pub lease_duration: Interval,
    pub clean_source: CleanSource,
}

impl Default for StreamOptions {
    fn default() -> Self {
        StreamOptions {
            path: String::new(),
            include_existing_files: None,
            allow_overwrites: Overwrites::Park,
            glob: None,
            include_hidden: false,
            modified_after: None,
            modified_before: None,
            max_files_per_batch: 1000,
            max_bytes_per_batch: None,
            max_in_flight: 1,
            lease_duration: Interval::seconds(300),
            clean_source: CleanSource::default(),
        }
    }
}

impl StreamOptions {
    pub fn new(path: impl Into<String>) -> Self {
        StreamOptions { path: path.into(), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum CleanupMode {
    #[default]
    #[serde(alias = "OFF")]
    Off,
    #[serde(alias = "MOVE")]
    Move,
    #[serde(alias = "DELETE")]
    Delete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CleanSource {
    pub mode: CleanupMode,
    /// Counts from the commit.
    pub retention: Interval,
    pub move_destination: Option<String>,
}

impl Default for CleanSource {
    fn default() -> Self {
        CleanSource { mode: CleanupMode::Off, retention: Interval::days(30), move_destination: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Streams {
    pub streams: Vec<StreamStatus>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StreamStatus {
    pub name: String,
    /// New when the stream is deleted and made again.
    pub id: String,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    pub options: StreamOptions,
    /// The folder that `path` leads to; absent while no location covers it.
    pub url: Option<String>,
    pub created_at: Time,
    /// Pass it as `until` to drain what is there now.
    pub head: u64,
    pub last_batch: u64,
    pub in_flight: Vec<InFlight>,
    pub counts: StreamCounts,
    /// Absent in the answer to `PUT`, and while the stream's location is not configured.
    pub backlog: Option<Backlog>,
    /// Why the stream cannot be served, or its cleanup cannot run.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InFlight {
    pub id: u64,
    pub files: u64,
    pub attempts: u32,
    pub lease_expires_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StreamCounts {
    pub committed: u64,
    /// Parked now; the others only grow.
    pub parked: u64,
    pub missing: u64,
    pub superseded: u64,
    #[serde(default)]
    pub dismissed: u64,
    pub archived: u64,
    pub skipped_overwrites: u64,
    pub skipped_hidden: u64,
}

impl StreamCounts {
    pub fn since(self, earlier: StreamCounts) -> StreamCounts {
        StreamCounts {
            committed: self.committed.saturating_sub(earlier.committed),
            parked: self.parked,
            missing: self.missing.saturating_sub(earlier.missing),
            superseded: self.superseded.saturating_sub(earlier.superseded),
            // Most are the files of the old path that its change let go.
            dismissed: 0,
            archived: self.archived.saturating_sub(earlier.archived),
            skipped_overwrites: self.skipped_overwrites.saturating_sub(earlier.skipped_overwrites),
            skipped_hidden: self.skipped_hidden.saturating_sub(earlier.skipped_hidden),
        }
    }
}

/// Files that wait for a batch, or are in one that is not committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Backlog {
    pub files: u64,
    pub bytes: u64,
    /// Since the oldest was discovered.
    pub age_seconds: u64,
    /// Counting stopped early, so these are lower bounds.
    pub truncated: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NextRequest {
    pub wait: Option<Wait>,
    /// An earlier `head`: offer nothing that arrived after it.
    pub until: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Next {
    pub batch: Option<Batch>,
    pub head: u64,
    /// Work up to `until`, or up to `head` without it, remains.
    pub pending: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Batch {
    pub id: u64,
    /// With `id`, names this batch and no other, even after a restore or a rebuild.
    pub history: String,
    /// The `history` of the batch before it.
    pub previous_history: Option<String>,
    pub lease: String,
    pub lease_seconds: f64,
    pub attempts: u32,
    pub committed: bool,
    /// The batch that its files were taken from, if it is a part of one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<u64>,
    pub files: Vec<File>,
}

/// Asks for some files of a leased batch as a batch of their own.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PartRequest {
    pub batch: u64,
    pub lease: String,
    pub urls: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseRequest {
    pub batch: u64,
    pub lease: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub lease_expires_at: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CommitRequest {
    pub batch: u64,
    pub lease: String,
    #[serde(default)]
    pub failed: Vec<Reported>,
    #[serde(default)]
    pub missing: Vec<Reported>,
    #[serde(default)]
    pub superseded: Vec<Reported>,
}

/// One file of a batch, by its URL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a file's url, or {\"url\": ..., \"error\": ...}")]
pub enum Reported {
    Url(String),
    Detailed { url: String, error: Option<String> },
}

impl Reported {
    pub fn into_parts(self) -> (String, Option<String>) {
        match self {
            Reported::Url(url) => (url, None),
            Reported::Detailed { url, error } => (url, error),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum FileState {
    /// Waits to be offered
    #[default]
    Pending,
    /// In a batch that is not committed
    Leased,
    Committed,
    /// A worker failed on it, or it is an overwrite that nobody has decided on
    Parked,
    /// It vanished before it was read
    Missing,
    /// It was rewritten before it was read
    Superseded,
    /// It was pending or parked, and was let go
    Dismissed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StreamFile {
    #[serde(flatten)]
    pub file: File,
    pub state: FileState,
    pub batch: Option<u64>,
    pub commit_time: Option<Time>,
    pub archive_time: Option<Time>,
    pub archive_mode: Option<CleanupMode>,
    pub move_location: Option<String>,
    /// Why it is parked or was dismissed, or why cleanup failed.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct StreamFilesQuery {
    pub state: Option<FileState>,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StreamFilePage {
    pub files: Vec<StreamFile>,
    pub cursor: String,
    pub more: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RetryRequest {
    /// Every parked file if left out.
    pub urls: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImportRequest {
    pub urls: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ReplayRequest {
    /// Files committed at or after this time.
    pub from: Option<Time>,
    /// Files committed before this time.
    pub to: Option<Time>,
    pub dry_run: bool,
}

/// The files that a retry, an import or a replay applies to.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Affected {
    pub files: u64,
    /// Those that needed no change, or are gone from the store.
    pub skipped: u64,
    /// For an import: those of `files` that the inventory does not have, such as deleted or mistyped ones.
    pub unknown: u64,
    /// The first hundred of `files`.
    pub sample: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CleanupQuery {
    #[serde(deserialize_with = "flag")]
    pub wait: bool,
    #[serde(deserialize_with = "flag")]
    pub dry_run: bool,
}

/// A query parameter that is true when it is given without a value.
pub(super) fn flag<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    match String::deserialize(deserializer)?.to_ascii_lowercase().as_str() {
        "" | "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        other => Err(serde::de::Error::custom(format!("{other:?} is neither true nor false"))),
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct CleanupReport {
    /// Files whose retention has passed.
    pub due: u64,
    pub moved: u64,
    pub deleted: u64,
    /// Due, but rewritten since or still needed by a consumer.
    pub kept: u64,
    pub failed: u64,
    pub next_due_at: Option<Time>,
    /// The first hundred that were due, and what became of each.
    pub files: Vec<CleanupOutcome>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CleanupOutcome {
    pub url: String,
    pub due_at: Time,
    pub outcome: String,
}
