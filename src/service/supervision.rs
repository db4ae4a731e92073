//! Makes what is running match a configuration, at the start and on each reload.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;

use super::{Access, Service};
use crate::cache::LocationState;
use crate::config::{Config, Role, Tls};
use crate::ingest::{Location, Part, Sites};
use crate::model::wire::Done;
use crate::model::{Error, Result};
use crate::provider::{self, describe};
use crate::stream::StreamRow;
use crate::trigger::{Trigger, TriggerRow};

/// An acknowledgement that takes longer is given up; its message is delivered again and changes nothing.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn finish(mut task: JoinHandle<()>) {
    if tokio::time::timeout(STOP_TIMEOUT, &mut task).await.is_err() {
        task.abort();
    }
}

impl Access {
    pub async fn reload(&self) -> Result<Done> {
        self.allow_everywhere(Role::Admin)?;
        // A caller who hangs up must not leave the configuration half applied.
        tokio::spawn(self.service.clone().reload()).await.map_err(|_| Error::stopping())?
    }
}

impl Service {
    /// A file with a fault in it changes nothing.
    pub async fn reload(self: Arc<Self>) -> Result<Done> {
        let (mut config, running) = (Config::load(&self.source)?, self.sites());
        let Config { listen, data_dir, tls, .. } = &running.config;
        let needs_restart =
            (&config.listen, &config.data_dir, config.tls.is_some()) != (listen, data_dir, tls.is_some());
        if needs_restart {
            (config.listen, config.data_dir, config.tls) = (listen.clone(), data_dir.clone(), tls.clone());
        }
        config.tls.as_ref().map(Tls::acceptor).transpose()?;
        self.apply(config).await?;
        tracing::info!(needs_restart, "configuration reloaded");
        let rest = if needs_restart {
            "; changes to listen, data_dir and turning TLS on or off wait for a restart"
        } else {
            ""
        };
        Ok(Done::new(format!("the configuration was reloaded{rest}")))
    }

    pub(super) async fn apply(self: &Arc<Self>, config: Config) -> Result<()> {
        let (mut running, mut locations) = (self.running.lock().await, self.sites().locations.clone());
        if self.stop.is_cancelled() {
            return Err(Error::stopping());
        }
        let unchanged = |location: &Location| {
            config.locations.get(&location.name) == Some(&location.config)
                && location.retention == config.retention.0
                && !location.stop.is_cancelled()
        };
        let outdated: Vec<_> = locations.extract_if(.., |_, location| !unchanged(location)).collect();
        let mut connections = Vec::new();
        for (name, location) in config.locations.iter().filter(|(name, _)| !locations.contains_key(*name)) {
            let connection = provider::connect(name, location, &config.data_dir).await;
            connections.push((
                name,
                location,
                connection.map_err(|error| Error::bad_request(format!("[locations.{name}]: {}", describe(&error))))?,
            ));
        }

        for (_, location) in &outdated {
            location.stop.cancel();
            // It stays in force only if what follows fails.
            location.vitals.troubles.send_modify(|troubles| {
                _ = troubles.insert(Part::Reloading, "a reload has stopped it; if that failed, reload again".into())
            });
        }
        futures::future::join_all(outdated.iter().filter_map(|(name, _)| running.remove(name)).map(finish)).await;
        for (name, location, connection) in connections {
            locations.insert(
                name.clone(),
                Location::enable(name, location, connection, &self.cache, config.retention.0).await?,
            );
        }
        self.sites.send_replace(Arc::new(Sites { config, locations: locations.clone() }));
        // Consumers come first, so that a new trigger's "now" precedes its location's first event.
        let consumers = self.apply_consumers().await;
        for (name, location) in &locations {
            running.entry(name.clone()).or_insert_with(|| tokio::spawn(location.clone().run()));
        }
        consumers.and(self.note_retired(locations).await)
    }

    async fn apply_consumers(&self) -> Result<()> {
        let (_alone, sites) = (self.editing_triggers.lock().await, self.sites());
        let (mut stored, streams) = self.cache.read(|view| Ok((TriggerRow::all(view)?, StreamRow::all(view)?))).await?;
        let defining = sites.config.triggers.iter().map(|(name, options)| async move {
            let trigger = self.trigger_handle(name);
            trigger.put(options.clone(), true).await.map(|()| trigger)
        });
        for trigger in futures::future::join_all(defining).await {
            self.start_trigger(trigger?);
        }
        stored.retain(|row| !sites.config.triggers.contains_key(&row.name));
        for row in stored {
            let trigger = self.trigger_handle(&row.name);
            if row.from_file {
                trigger.retire().await?;
            }
            self.start_trigger(trigger);
        }
        for row in streams {
            let stream = self.streams.handle(&row.name);
            // One whose path no location covers says so when it is used.
            if stream.place(&row).is_ok() {
                stream.rebind().await?;
            }
            self.in_background(stream.tend());
        }
        Ok(())
    }

    pub(super) fn trigger_handle(&self, name: &str) -> Arc<Trigger> {
        let running = self.triggers.lock().get(name).cloned();
        running.unwrap_or_else(|| {
            Arc::new(Trigger::new(name, &self.cache, &self.streams, self.sites.subscribe(), &self.own_url))
        })
    }

    pub(super) fn start_trigger(&self, trigger: Arc<Trigger>) {
        if self.triggers.lock().insert(trigger.name.clone(), trigger.clone()).is_none() {
            self.in_background(trigger.stream.clone().tend());
            self.in_background(trigger.run());
        }
    }

    /// A location that is out of the configuration misses notices, so it is listed when it comes back.
    async fn note_retired(&self, locations: BTreeMap<String, Arc<Location>>) -> Result<()> {
        self.cache
            .write(move |txn| {
                let mut roots = LocationState::roots(txn)?;
                roots.retain(|(_, id)| !locations.values().any(|location| location.id == *id));
                roots.into_iter().try_for_each(|(_, id)| txn.update_schedule(id, |schedule| schedule.queue = None))
            })
            .await
    }
}
