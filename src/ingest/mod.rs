//! Keeps each location's part of the cache true: its queue, its listings and its probes, for every provider.

mod consumer;
mod lister;
mod notices;
mod prober;
mod receivers;
mod reconciler;
mod scratch;
mod sites;
mod store_calls;
mod upkeep;
mod vitals;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell, broadcast};
use tokio_util::sync::CancellationToken;

pub use sites::{Place, Sites};
pub use vitals::{Call, Part, Vitals};

use crate::cache::{Cache, LocationId, LocationState, Observations, Schedule, View};
use crate::config::{LocationConfig, QueueSource};
use crate::model::rules::{Evidence, Policy};
use crate::model::wire::{Health, HealthStatus, ListingStatus, LocationStatus, QueueStatus};
use crate::model::{Code, Error, Result, Time};
use crate::provider::{Connection, describe};

/// A location that is being served.
pub struct Location {
    pub name: String,
    pub id: LocationId,
    pub config: LocationConfig,
    /// What a key follows in a file's URL.
    pub url_base: String,
    pub cache: Cache,
    pub connection: Connection,
    pub vitals: Vitals,
    pub(crate) retention: Duration,
    /// The keys of filetide's own scratch files, as their notices come in.
    pub own_notices: broadcast::Sender<String>,
    requests: Mutex<Vec<reconciler::Request>>,
    requested: Notify,
    /// See [`Policy::is_catching_up`].
    is_catching_up: AtomicBool,
    preconditions: OnceCell<bool>,
    /// Cancelled when the location leaves the configuration, or the service stops.
    pub stop: CancellationToken,
}

impl Location {
    /// Notes what may have lost notices since the location last ran.
    pub async fn enable(
        name: &str,
        config: &LocationConfig,
        connection: Connection,
        cache: &Cache,
        retention: Duration,
    ) -> Result<Arc<Location>> {
        let (root, queue) = (config.root.identity(), config.queue.clone());
        let enabling = cache.write(move |txn| {
            let (id, now) = (txn.enable_location(&root)?, txn.now);
            txn.update_schedule(id, |schedule| {
                let changed = schedule.queue.as_deref() != Some(queue.name());
                if changed {
                    (schedule.heard_at, schedule.queue_retention_seconds) = (None, None);
                }
                // A webhook's sender may give up while the service is down.
                if changed || queue == QueueSource::Webhook || queue == QueueSource::Watch {
                    schedule.owe_at(now);
                }
                schedule.queue = Some(queue.name().to_owned());
                (id, schedule.clone())
            })
        });
        let (id, schedule) = enabling.await?;
        Ok(Arc::new(Location {
            name: name.to_owned(),
            id,
            url_base: config.root.key_base().to_string(),
            config: config.clone(),
            cache: cache.clone(),
            connection,
            vitals: Vitals::new(&schedule),
            retention,
            own_notices: broadcast::Sender::new(16),
            is_catching_up: AtomicBool::new(config.queue == QueueSource::Watch),
            requests: Mutex::default(),
            requested: Notify::new(),
            preconditions: OnceCell::new(),
            stop: CancellationToken::new(),
        }))
    }

    /// Runs until `stop`, and then finishes the commits and acknowledgements that are under way.
    pub async fn run(self: Arc<Self>) {
        let background = async {
            tokio::join!(
                self.run_listings(),
                self.run_subtrees(),
                self.run_polls(),
                self.run_probes(),
                self.run_upkeep()
            )
        };
        tokio::join!(self.run_queue(), self.stop.run_until_cancelled(background));
        self.requests.lock().clear();
    }

    pub fn now(&self) -> Time {
        self.cache.clock().now()
    }

    pub fn observations(&self, evidence: Vec<(String, Evidence)>) -> Observations {
        let is_catching_up = self.is_catching_up.load(Ordering::Relaxed);
        Observations::new(self.id, Policy { is_catching_up, ..self.config.policy() }, evidence)
    }

    /// Comes between looking at the store and committing what was seen. A folder's watch may be behind, and its older
    /// reports must not be applied on top of a newer sighting.
    async fn let_watch_catch_up(&self) {
        if let Some(queue) = &self.connection.queue {
            queue.flush().await;
        }
    }

    pub fn state(&self) -> Result<LocationState> {
        LocationState::load(&self.cache.snapshot()?, self.id)
    }

    pub fn health(&self) -> Health {
        match self.cache.fault() {
            Some(cause) => Health { status: HealthStatus::Failing, cause: Some(cause) },
            None => self.vitals.health(),
        }
    }

    pub fn status(&self, view: &impl View) -> Result<LocationStatus> {
        let (state, schedule) = (LocationState::load(view, self.id)?, Schedule::load(view, self.id)?);
        let mut health = self.health();
        if health.status == HealthStatus::Ok
            && schedule.missed_earlier
            && state.counters.missed > schedule.missed_before
        {
            let cause = "listings keep finding files that the queue missed; `filetide check` tests its route";
            health = Health { status: HealthStatus::Degraded, cause: Some(cause.into()) };
        }
        let listed = *self.vitals.listed.lock();
        let listing = ListingStatus {
            running: listed.is_some(),
            listed: listed.unwrap_or_default(),
            last_finished_at: schedule.last_finished_at,
            next_at: if listed.is_some() {
                None
            } else {
                self.next_listing_at(view, &schedule)?.map(|at| at.max(self.now()))
            },
        };
        let heard = *self.vitals.queue.lock();
        let queue = (self.config.queue != QueueSource::None).then(|| QueueStatus {
            name: match self.config.queue {
                QueueSource::Auto => self.config.resource_name(&self.name),
                _ => self.config.queue.name().to_owned(),
            },
            receivers: self.vitals.receivers.count() as u64,
            last_poll_at: heard.at,
            backlog: heard.backlog,
        });
        let LocationState { files, settling, counters, .. } = state;
        Ok(LocationStatus {
            name: self.name.clone(),
            url: self.config.root.to_string(),
            files,
            settling,
            health,
            counters,
            listing,
            queue,
        })
    }
}

pub fn provider_error(error: anyhow::Error) -> Error {
    error.downcast::<Error>().unwrap_or_else(|error| Error::new(Code::ProviderFailed, describe(&error)))
}

/// Pauses after failures, in real time, since it is the outside world that must recover.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    const SHORTEST: Duration = Duration::from_millis(100);
    const LONGEST: Duration = Duration::from_secs(15);

    /// Waits after a failure, and starts afresh after a success.
    pub async fn after(&mut self, succeeded: bool) {
        self.0 = if succeeded { Duration::ZERO } else { (self.0 * 2).clamp(Self::SHORTEST, Self::LONGEST) };
        if !succeeded {
            tokio::time::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
    }
}
