//! A folder as a store.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use futures::stream::BoxStream;

use super::walk::Walk;
use super::{Folder, removal};
use crate::model::disk::{Coverage, Fingerprint};
use crate::model::notice::Sighting;
use crate::provider::{KeyOrder, OWN_NAME, Outcome, Page, Store, Wanted, paged};

pub struct Disk(pub(super) Arc<Folder>);

impl Disk {
    /// With the root gone every file would seem deleted, so each answer is followed by a look at the root.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Folder>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let folder = self.0.clone();
        tokio::task::spawn_blocking(move || work(&folder).and_then(|answer| folder.root_identity().map(|_| answer)))
            .await?
    }

    async fn on_file<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Path) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.0.path(key);
        self.blocking(move |_| work(&path).with_context(|| path.display().to_string())).await
    }
}

#[async_trait]
impl Store for Disk {
    async fn order(&self) -> Option<KeyOrder> {
        None
    }

    fn list<'a>(&'a self, prefix: &'a str, _after: Option<&'a str>) -> BoxStream<'a, Result<Page>> {
        paged(move |walk: Option<Walk>| {
            let mut walk = walk.unwrap_or_else(|| Walk::new(self.0.clone(), prefix.to_owned()));
            self.blocking(move |_| {
                let page = walk.next_page();
                if let Some((_, cause)) = page.skipped.iter().find(|(prefix, _)| prefix.is_empty()) {
                    bail!("{cause}");
                }
                let rest = (!page.last).then_some(walk);
                Ok((page, rest))
            })
        })
    }

    async fn probe(&self, key: &str) -> Result<Option<Sighting>> {
        self.probe_against(key, Vec::new()).await
    }

    async fn probe_against(&self, key: &str, earlier: Vec<Fingerprint>) -> Result<Option<Sighting>> {
        let (folder, own_key) = (self.0.clone(), key.to_owned());
        self.on_file(key, move |_| folder.look(&own_key, Coverage::Spread, &earlier)).await
    }

    async fn examine(&self, rows: Vec<(String, Sighting)>, coverage: Coverage) -> Result<Vec<(String, Sighting)>> {
        self.blocking(move |folder| {
            let examine = |(key, listed): (String, Sighting)| match folder.look(&key, coverage, &[]) {
                Ok(seen) => Some((key, seen?)),
                Err(_) => Some((key, listed)),
            };
            Ok(rows.into_iter().filter_map(examine).collect())
        })
        .await
    }

    /// The mount point that the root lies on.
    fn anchor(&self) -> Option<String> {
        let root = self.0.root.canonicalize().ok()?;
        let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
        root.ancestors()
            .take_while(|folder| device(folder) == device(&root))
            .last()
            .map(|top| top.display().to_string())
    }

    async fn delete(&self, key: &str, wanted: &Wanted) -> Result<Outcome> {
        let wanted = wanted.clone();
        self.on_file(key, move |path| removal::delete(path, &wanted)).await
    }

    async fn copy(&self, key: &str, wanted: &Wanted, target: &str) -> Result<Outcome> {
        let (wanted, target) = (wanted.clone(), self.0.path(target));
        self.on_file(key, move |path| removal::relocate(path, &wanted, &target)).await
    }

    async fn abandon(&self, key: &str, wanted: &Wanted, target: Option<&str>) -> Result<Outcome> {
        let (wanted, target) = (wanted.clone(), target.map(|target| self.0.path(target)));
        self.on_file(key, move |path| removal::abandon(path, &wanted, target.as_deref())).await
    }

    async fn upload(&self, key: &str, file: &Path) -> Result<()> {
        let file = file.to_owned();
        self.on_file(key, move |path| {
            let unfinished = path.with_file_name(format!("{OWN_NAME}upload-{:x}", crate::model::random_id()));
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            let copied = std::fs::copy(file, &unfinished).and_then(|_| std::fs::File::open(&unfinished)?.sync_all());
            copied
                .and_then(|()| std::fs::rename(&unfinished, path))
                .inspect_err(|_| drop(std::fs::remove_file(&unfinished)))
        })
        .await
    }

    async fn download(&self, key: &str, file: &Path) -> Result<()> {
        let file = file.to_owned();
        self.on_file(key, move |path| std::fs::copy(path, file).map(drop)).await
    }
}
