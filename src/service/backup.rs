//! Backups of the running service: on request, and on a schedule to a folder or a bucket.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;

use super::{Access, Service};
use crate::config::{Backup, Config, LocationConfig, QueueSource, Role};
use crate::model::url::{Provider, StorageUrl};
use crate::model::{Error, Time, random_id};
use crate::provider::{self, OWN_NAME, Store, describe};

const RETRY_AFTER: Duration = Duration::from_secs(60);
const NAME_FORMAT: &str = "filetide-%Y%m%dT%H%M%S%.3fZ.backup";

/// A file in the data folder that is removed when this is dropped, or at the next start.
struct Staged(PathBuf);

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

pub(super) fn remove_leftovers(data_dir: &Path) {
    for entry in data_dir.read_dir().into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(OWN_NAME) {
            drop(Staged(entry.path()));
        }
    }
}

/// The store that holds `url`, and the key there. It is reached as the nearest location in `config` is.
pub async fn store_at(config: &Config, url: &StorageUrl) -> Result<(Arc<dyn Store>, String)> {
    let alike = || {
        config
            .locations
            .values()
            .filter(|location| location.root.provider == url.provider && location.root.account() == url.account())
    };
    let nearest = alike().find(|location| location.root.same_bucket(url)).or(alike().next()).cloned();
    let root = url.with_path(if url.provider == Provider::Local {
        url.path[..url.path.rfind('/').map_or(0, |slash| slash + 1)].into()
    } else {
        String::new()
    });
    let key = url.path[root.path.len()..].to_owned();
    let location = LocationConfig {
        root: root.clone(),
        queue: QueueSource::None,
        ..nearest.unwrap_or_else(|| LocationConfig::listed(root))
    };
    // Backups may be kept inside the data folder, which a location would leave out.
    Ok((provider::connect("backup", &location, Path::new("/dev/null")).await?.store, key))
}

impl Access {
    /// A consistent copy of everything stored, in a file that has no name any more.
    pub async fn back_up(&self) -> crate::model::Result<tokio::fs::File> {
        self.allow_everywhere(Role::Admin)?;
        let service = self.service.clone();
        let staged = tokio::spawn(async move { service.stage().await }).await.map_err(|_| Error::stopping())??;
        tokio::fs::File::open(&staged.0)
            .await
            .map_err(|error| Error::unavailable(format!("the backup cannot be read: {error}")))
    }
}

impl Service {
    async fn stage(&self) -> crate::model::Result<Staged> {
        let staged = Staged(self.sites().config.data_dir.join(format!("{OWN_NAME}backup-{:016x}", random_id())));
        self.cache.back_up(&staged.0).await.map(|()| staged)
    }

    pub(super) async fn run_backups(self: Arc<Self>) {
        let mut sites = self.sites.subscribe();
        loop {
            let config = sites.borrow_and_update().config.clone();
            let next = match &config.backup {
                Some(backup) => self.back_up_if_due(&config, backup).await.unwrap_or_else(|error| {
                    tracing::error!(to = %backup.to, cause = describe(&error), "the backup failed");
                    self.cache.clock().now() + RETRY_AFTER.min(backup.every.0)
                }),
                None => Time::NEVER,
            };
            tokio::select! {
                _ = sites.changed() => {}
                () = self.cache.clock().sleep_until(next) => {}
            }
        }
    }

    /// Answers when the next is due. The backups' names say when the last was made.
    async fn back_up_if_due(&self, config: &Config, backup: &Backup) -> Result<Time> {
        if backup.to.provider == Provider::Local {
            crate::cache::create_private_folder(&backup.to.local_path())?;
        }
        let ((store, prefix), mut earlier) = (store_at(config, &backup.to).await?, BTreeMap::new());
        let mut pages = store.list(&prefix, None);
        while let Some(page) = pages.try_next().await? {
            for (key, seen) in page.rows {
                let made = jiff::civil::DateTime::strptime(NAME_FORMAT, &key[prefix.len()..])
                    .ok()
                    .and_then(|time| time.to_string().parse::<Time>().ok());
                earlier.extend(made.zip(seen.map(|seen| (key, seen.version))));
            }
        }
        let (now, last) = (self.cache.clock().now(), earlier.keys().next_back().copied());
        *self.backed_up_at.lock() = last;
        if let Some(due) = last.filter(|last| *last <= now).map(|last| last + backup.every.0).filter(|due| *due > now) {
            return Ok(due);
        }
        let key = format!("{prefix}{}", now.timestamp().strftime(NAME_FORMAT));
        store.upload(&key, &self.stage().await?.0).await?;
        *self.backed_up_at.lock() = Some(now);
        tracing::info!(to = %backup.to, key, "backed up");
        for (key, version) in earlier.values().rev().skip(backup.keep - 1) {
            store.delete(key, &crate::provider::Wanted::version(version)).await?;
        }
        Ok(now + backup.every.0)
    }
}
