//! Locations, their health, and the calls that look after them.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::Time;
use crate::model::codec::codec_struct;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Locations {
    pub locations: Vec<LocationStatus>,
    /// The roots of locations that have left the configuration and whose data is still kept.
    pub retired: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LocationStatus {
    pub name: String,
    pub url: String,
    pub files: u64,
    /// Files that are being written, or have not yet been unchanged for `settle`.
    pub settling: u64,
    pub health: Health,
    pub counters: Counters,
    pub listing: ListingStatus,
    /// Absent for a location that is only listed.
    pub queue: Option<QueueStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum HealthStatus {
    #[default]
    Ok,
    Degraded,
    Failing,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub status: HealthStatus,
    pub cause: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Counters {
    pub messages: u64,
    pub duplicates: u64,
    pub ignored: u64,
    pub quarantined: u64,
    /// Files that a listing found and no notice has named since.
    pub missed: u64,
}

codec_struct!(Counters { messages, duplicates, ignored, quarantined, missed });

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ListingStatus {
    pub running: bool,
    /// Files read so far by the running listing.
    pub listed: u64,
    pub last_finished_at: Option<Time>,
    pub next_at: Option<Time>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct QueueStatus {
    pub name: String,
    pub receivers: u64,
    pub last_poll_at: Option<Time>,
    /// The provider's estimate of the messages waiting, where it gives one.
    pub backlog: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ReconcileQuery {
    #[serde(default, deserialize_with = "super::streams::flag")]
    pub wait: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Reconciled {
    pub listed: u64,
    /// Files that were new or changed.
    pub found: u64,
    pub vanished: u64,
    /// Files that may be unfinished, and are announced once they have settled.
    pub settling: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Quarantine {
    pub messages: Vec<Quarantined>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Quarantined {
    pub body: String,
    pub reason: String,
    pub received_at: Time,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CheckQuery {
    /// Write and remove a marker file, and time its notice.
    #[serde(default, deserialize_with = "super::streams::flag")]
    pub probe: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Checks {
    pub checks: Vec<Check>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Ok,
    Failed,
    Skipped,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Check {
    pub name: String,
    pub status: CheckStatus,
    pub detail: String,
}

impl Check {
    pub fn ok(name: &str, detail: impl Into<String>) -> Check {
        Check { name: name.into(), status: CheckStatus::Ok, detail: detail.into() }
    }

    pub fn failed(name: &str, detail: impl Into<String>) -> Check {
        Check { status: CheckStatus::Failed, ..Check::ok(name, detail) }
    }

    pub fn skipped(name: &str, detail: impl Into<String>) -> Check {
        Check { status: CheckStatus::Skipped, ..Check::ok(name, detail) }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SetupQuery {
    #[serde(default, deserialize_with = "super::streams::flag")]
    pub dry_run: bool,
}

/// What setting up a queue makes, and the permissions that it needs.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub steps: Vec<String>,
    pub permissions: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PurgeRequest {
    /// One of the `retired` roots.
    pub url: String,
}

/// The answer of a call that has only its success to report.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Done {
    pub detail: String,
}

impl Done {
    pub fn new(detail: impl Into<String>) -> Done {
        Done { detail: detail.into() }
    }
}
