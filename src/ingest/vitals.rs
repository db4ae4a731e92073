//! What a location is doing and what is going wrong, for health and metrics. None of it is stored.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::watch;

use super::receivers::Receivers;
use crate::cache::Schedule;
use crate::model::Time;
use crate::model::wire::{Health, HealthStatus};
use crate::provider::describe;

/// Something that can go wrong by itself. The worst come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Reloading,
    Setup,
    Queue,
    Listing,
    Polling,
    Unanswered,
    Subtrees,
    Acknowledging,
    Probing,
    Unwatched,
    Unlisted,
    Upkeep,
}

/// The kinds of calls to a provider, which bills them.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    Receive,
    Acknowledge,
    Inspect,
    List,
    Probe,
    Copy,
    Delete,
}

impl Call {
    const NAMES: [&str; 7] = ["receive", "acknowledge", "inspect", "list", "probe", "copy", "delete"];
}

#[derive(Clone, Copy, Default)]
pub struct Heard {
    /// When the queue last answered.
    pub at: Option<Time>,
    pub retention: Option<Duration>,
    pub backlog: Option<u64>,
    /// It was found not to exist, and has not answered since.
    pub lost: bool,
}

pub struct Vitals {
    pub troubles: watch::Sender<BTreeMap<Part, String>>,
    pub queue: Mutex<Heard>,
    pub receivers: Receivers,
    /// The files read so far, while a full listing runs.
    pub listed: Mutex<Option<u64>>,
    /// Notices have somewhere to go: the queue is set up, or the folder is watched.
    pub routed: watch::Sender<bool>,
    /// From a write in the store to its commit here, in seconds.
    pub delay: Histogram,
    /// How many calls to the store have ended.
    pub(super) answers: AtomicU64,
    calls: [AtomicU64; Call::NAMES.len()],
}

impl Vitals {
    pub(super) fn new(schedule: &Schedule) -> Vitals {
        let retention = schedule.queue_retention_seconds.map(Duration::from_secs);
        Vitals {
            troubles: watch::Sender::default(),
            queue: Mutex::new(Heard { at: schedule.heard_at, retention, backlog: None, lost: schedule.queue_lost }),
            receivers: Receivers::default(),
            listed: Mutex::default(),
            routed: watch::Sender::default(),
            delay: Histogram::new(exponential_buckets(0.004, 4.0, 10)),
            answers: AtomicU64::default(),
            calls: Default::default(),
        }
    }

    pub fn count(&self, call: Call) {
        self.calls[call as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub fn calls(&self) -> impl Iterator<Item = (&'static str, u64)> {
        Call::NAMES.into_iter().zip(self.calls.iter().map(|count| count.load(Ordering::Relaxed)))
    }

    pub fn health(&self) -> Health {
        self.troubles.borrow().first_key_value().map_or_else(Health::default, |(part, cause)| {
            let status = if *part <= Part::Polling { HealthStatus::Failing } else { HealthStatus::Degraded };
            Health { status, cause: Some(cause.clone()) }
        })
    }
}

impl super::Location {
    /// Shows a part's failure in health until it next succeeds, and answers whether it did.
    pub fn report<T>(&self, part: Part, result: &anyhow::Result<T>) -> bool {
        self.set_trouble(part, result.as_ref().err().map(describe));
        result.is_ok()
    }

    pub fn has_trouble(&self, part: Part) -> bool {
        self.vitals.troubles.borrow().contains_key(&part)
    }

    pub fn set_trouble(&self, part: Part, cause: Option<String>) {
        if self.vitals.troubles.borrow().get(&part) == cause.as_ref() {
            return;
        }
        self.vitals.troubles.send_modify(|troubles| match cause {
            Some(cause) => {
                tracing::warn!(location = self.name, ?part, cause, "failing");
                troubles.insert(part, cause);
            }
            None => {
                tracing::info!(location = self.name, ?part, "recovered");
                troubles.remove(&part);
            }
        });
    }
}
