//! Looking at locations and looking after them.

use std::sync::Arc;

use super::Access;
use crate::cache::LocationState;
use crate::config::{LocationConfig, QueueSource, Role};
use crate::ingest::{Location, Part, provider_error};
use crate::model::url::{Provider, StorageUrl};
use crate::model::wire::{Done, LocationStatus, Locations, Plan, Quarantine, Reconciled};
use crate::model::{Error, Result};
use crate::provider::notices;

pub fn require_auto(name: &str, config: &LocationConfig) -> Result<()> {
    if config.queue == QueueSource::Auto {
        return Ok(());
    }
    Err(Error::conflict(format!("filetide does not manage the queue of {name}"))
        .hint("Set queue = \"auto\" for a location in a cloud."))
}

impl Access {
    pub async fn locations(&self) -> Result<Locations> {
        let (sites, mut locations) = (self.service.sites(), Vec::new());
        for location in sites.locations.values().filter(|location| self.touches(&location.config.root)) {
            locations.push(self.status_of(location.clone()).await?);
        }
        Ok(Locations { locations, retired: self.retired_roots()? })
    }

    fn retired_roots(&self) -> Result<Vec<String>> {
        let (sites, mut roots) = (self.service.sites(), LocationState::roots(&self.service.cache.snapshot()?)?);
        roots.retain(|(_, id)| {
            self.allow_everywhere(Role::Read).is_ok() && !sites.locations.values().any(|location| location.id == *id)
        });
        Ok(roots.into_iter().map(|(root, _)| root).collect())
    }

    pub async fn location(&self, name: &str) -> Result<LocationStatus> {
        let location = self.service.sites().location(name)?.clone();
        if !self.touches(&location.config.root) {
            self.allow(Role::Read, &location.config.root)?;
        }
        self.status_of(location).await
    }

    async fn status_of(&self, location: Arc<Location>) -> Result<LocationStatus> {
        if self.covers(&location.config.root) {
            return self.location_status(&self.service.cache.snapshot()?, &location);
        }
        // Its own files have to be counted.
        let access = self.clone();
        self.service.cache.scan(move |view| access.location_status(view, &location)).await
    }

    /// Without `wait` the listing is only started.
    pub async fn reconcile(&self, name: &str, wait: bool) -> Result<Option<Reconciled>> {
        let listing = self.whole_location(Role::Admin, name)?.reconcile();
        if wait { listing.await.map(Some) } else { Ok(None) }
    }

    pub async fn quarantine(&self, name: &str) -> Result<Quarantine> {
        let id = self.whole_location(Role::Read, name)?.id;
        Ok(Quarantine { messages: self.service.cache.read(move |view| view.quarantined(id)).await? })
    }

    /// Takes one message as a queue would have delivered it, and answers after its commit.
    pub async fn notify(&self, name: &str, body: &[u8]) -> Result<Done> {
        let location = self.whole_location(if self.role == Role::Notify { Role::Notify } else { Role::Admin }, name)?;
        if location.config.root.provider == Provider::Local {
            return Err(Error::bad_request("a local folder is watched, and takes no notifications"));
        }
        let message = notices::parse(location.config.root.provider, &String::from_utf8_lossy(body));
        let detail = message
            .as_ref()
            .map_or_else(|unreadable| format!("quarantined: {}", unreadable.reason), |_| "committed".into());
        location.accept(vec![message], false).await?;
        location.vitals.queue.lock().at = Some(location.now());
        Ok(Done::new(detail))
    }

    pub async fn set_up(&self, name: &str, dry_run: bool) -> Result<Plan> {
        let location = self.whole_location(Role::Admin, name)?;
        require_auto(name, &location.config)?;
        if !dry_run {
            location.set_up().await.map_err(provider_error)?;
        }
        Ok(location.connection.wiring.plan())
    }

    pub async fn tear_down(&self, name: &str) -> Result<Done> {
        let location = self.whole_location(Role::Admin, name)?;
        require_auto(name, &location.config)?;
        location.connection.wiring.teardown().await.map_err(provider_error)?;
        let cause = "its queue was torn down; take queue = \"auto\" out of the file, or run `filetide setup`";
        location.set_trouble(Part::Setup, Some(cause.into()));
        Ok(Done::new(format!("the queue of {name} and its route were removed")))
    }

    /// Deletes the data of a location that has left the configuration.
    pub async fn purge(&self, url: &str) -> Result<Done> {
        self.allow_everywhere(Role::Admin)?;
        let _no_reload = self.service.running.lock().await;
        let root = StorageUrl::folder(url).map_or_else(|_| url.trim().to_owned(), |url| url.identity());
        if !self.retired_roots()?.contains(&root) {
            let refusal = Error::not_found(format!("no retired location has the root {root}"));
            return Err(refusal
                .hint("Take the location out of the file and reload. `filetide status` lists the retired roots."));
        }
        let purging = self.service.cache.write(move |txn| {
            let id = LocationState::roots(txn)?.into_iter().find(|(other, _)| *other == root);
            id.map_or(Ok(()), |(_, id)| txn.purge_location(&root, id))
                .map(|()| Done::new(format!("the data of {root} was purged")))
        });
        purging.await
    }
}
