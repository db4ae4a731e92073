//! Small files of filetide's own, written to learn how a store behaves.

use std::path::Path;

use anyhow::{Context, Result};

use super::Location;
use crate::model::random_id;
use crate::provider::{OWN_NAME, Wanted};

/// A number, so that it can pass for a generation as well as an ETag.
const WRONG_VERSION: &str = "987654321";

impl Location {
    pub fn scratch_key(&self) -> String {
        format!("{}{OWN_NAME}{:016x}", self.config.root.key_prefix(), random_id())
    }

    /// Answers the version written. `staging` is a local folder for the content.
    pub async fn write_scratch(&self, key: &str, staging: &Path) -> Result<String> {
        let content = staging.join(format!("{OWN_NAME}{:016x}", random_id()));
        tokio::fs::write(&content, "A test file of filetide's. It is safe to delete.\n").await?;
        let uploaded = self.connection.store.upload(key, &content).await;
        tokio::fs::remove_file(&content).await?;
        uploaded?;
        Ok(self.connection.store.probe(key).await?.context("a file that was just written is not there")?.version)
    }

    /// Whether a delete that names the wrong version leaves the file alone.
    pub async fn honours_preconditions(&self, staging: &Path) -> Result<bool> {
        let store = &self.connection.store;
        let test = || async {
            let key = self.scratch_key();
            let version = self.write_scratch(&key, staging).await?;
            store.delete(&key, &Wanted::version(WRONG_VERSION)).await?;
            let survived = store.probe(&key).await?.is_some();
            store.delete(&key, &Wanted::version(version)).await.map(|_| survived)
        };
        Ok(!store.may_ignore_preconditions() || *self.preconditions.get_or_try_init(test).await?)
    }
}
