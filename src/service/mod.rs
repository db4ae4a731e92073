//! The running service: it supervises locations, streams and triggers, and offers every operation on them.
//!
//! The operations are methods of [`Access`], so none can be reached without a token.

mod access;
mod backup;
mod check;
mod events;
mod explain;
mod locations;
mod metrics;
mod sight;
mod streams;
mod supervision;
mod triggers;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use access::Access;
pub use backup::store_at;
pub use events::Activity;
pub use locations::require_auto;

use crate::cache::Cache;
use crate::config::{Config, ConfigSource, Secret};
use crate::ingest::Sites;
use crate::model::wire::MAX_PAGE;
use crate::model::{Error, Result, Time};
use crate::stream::Streams;
use crate::trigger::Trigger;

/// How long running jobs get to end by themselves at shutdown.
const JOB_GRACE: std::time::Duration = std::time::Duration::from_secs(10);
const DEFAULT_PAGE: usize = 1000;

pub struct Service {
    cache: Cache,
    source: ConfigSource,
    sites: watch::Sender<Arc<Sites>>,
    streams: Streams,
    triggers: Mutex<BTreeMap<String, Arc<Trigger>>>,
    /// Held while a trigger is made or deleted.
    editing_triggers: tokio::sync::Mutex<()>,
    /// Each location's task. Held while the configuration is applied.
    running: tokio::sync::Mutex<BTreeMap<String, JoinHandle<()>>>,
    admin_token: Secret,
    own_url: String,
    backed_up_at: Mutex<Option<Time>>,
    tasks: TaskTracker,
    pub stop: CancellationToken,
}

/// What a service starts from.
pub struct Setup {
    pub config: Config,
    /// Where `reload` reads the configuration again.
    pub source: ConfigSource,
    pub cache: Cache,
    pub admin_token: Secret,
    /// Where jobs reach the service.
    pub own_url: String,
}

impl Service {
    pub async fn start(Setup { config, source, cache, admin_token, own_url }: Setup) -> Result<Arc<Service>> {
        backup::remove_leftovers(&config.data_dir);
        let sites = watch::Sender::new(Arc::new(Sites { config: config.clone(), locations: BTreeMap::new() }));
        let service = Arc::new(Service {
            streams: Streams::new(cache.clone(), sites.subscribe()),
            cache,
            source,
            sites,
            triggers: Mutex::default(),
            editing_triggers: Default::default(),
            running: Default::default(),
            admin_token,
            own_url,
            backed_up_at: Mutex::default(),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        });
        if let Err(error) = service.apply(config).await {
            service.shut_down().await;
            return Err(error);
        }
        service.in_background(service.clone().run_backups());
        Ok(service)
    }

    pub fn sites(&self) -> Arc<Sites> {
        self.sites.borrow().clone()
    }

    /// Changes with each reload.
    pub fn watch_sites(&self) -> watch::Receiver<Arc<Sites>> {
        self.sites.subscribe()
    }

    pub fn is_ready(&self) -> bool {
        !self.stop.is_cancelled() && self.cache.snapshot().is_ok()
    }

    fn in_background(&self, task: impl Future<Output: Send + 'static> + Send + 'static) {
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(task));
    }

    /// Finishes the commits under way, acknowledges their messages, and releases the data folder.
    pub async fn shut_down(&self) {
        let triggers = Vec::from_iter(self.triggers.lock().values().cloned());
        let _cut_off_after_that = tokio::time::timeout(
            JOB_GRACE,
            futures::future::join_all(triggers.iter().map(|trigger| trigger.wind_down())),
        )
        .await;
        self.stop.cancel();
        let mut running = self.running.lock().await;
        self.sites().locations.values().for_each(|location| location.stop.cancel());
        for (_, task) in std::mem::take(&mut *running) {
            supervision::finish(task).await;
        }
        self.tasks.close();
        self.tasks.wait().await;
        self.cache.close().await;
    }
}

fn page_size(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(DEFAULT_PAGE) {
        limit @ 1..=MAX_PAGE => Ok(limit),
        _ => Err(Error::bad_request(format!("limit must be 1 to {MAX_PAGE}"))),
    }
}
