//! A folder on this machine.

mod look;
mod removal;
mod store;
mod walk;
mod watch;
mod writers;

use std::collections::HashSet;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Connection, Queue, RULE_CHECK, Wiring};
use crate::config::{LocationConfig, QueueSource};
use crate::model::url::StorageUrl;
use crate::model::wire::Check;

/// Every ext file system has this folder at its top, for root alone.
const LOST_AND_FOUND: &str = "lost+found/";

/// What the watcher and the store both know.
struct Folder {
    root: PathBuf,
    /// The key of the service's own data folder, if that lies below the root.
    own_data: Option<String>,
    /// The keys that have been created or written to and not yet closed, since the watch began.
    writing: Mutex<HashSet<String>>,
}

pub fn connect(config: &LocationConfig, data_dir: &Path) -> Connection {
    let data_dir = StorageUrl::local(data_dir).into_folder().resolved();
    let own_data = config.root.resolved().key_of(&data_dir).map(Into::into);
    let folder = Arc::new(Folder { root: config.root.local_path(), own_data, writing: Mutex::default() });
    let queue =
        (config.queue == QueueSource::Watch).then(|| Arc::new(watch::Watch::new(folder.clone())) as Arc<dyn Queue>);
    Connection { store: Arc::new(store::Disk(folder.clone())), queue, wiring: folder }
}

fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(libc::ELOOP)
}

/// A link to a file is that file. Anything else that is not a plain file is absent.
fn stat(path: &Path) -> io::Result<Option<Metadata>> {
    match path.metadata() {
        Ok(metadata) => Ok(metadata.is_file().then_some(metadata)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

impl Folder {
    fn path(&self, key: &str) -> PathBuf {
        self.root.join(key)
    }

    fn is_own_data(&self, key: &str) -> bool {
        self.own_data.as_ref().is_some_and(|own| key.starts_with(own.as_str()))
    }

    /// Identifies the root, so that one that was replaced or unmounted can be told.
    fn root_identity(&self) -> Result<(u64, u64)> {
        match self.root.metadata() {
            Ok(metadata) if metadata.is_dir() => Ok((metadata.dev(), metadata.ino())),
            Ok(_) => anyhow::bail!("{} is not a folder", self.root.display()),
            Err(error) if is_absent(&error) => anyhow::bail!("the folder {} does not exist", self.root.display()),
            Err(error) => anyhow::bail!("the folder {} cannot be read: {error}", self.root.display()),
        }
    }
}

#[async_trait]
impl Wiring for Folder {
    async fn check_credentials(&self) -> Result<String> {
        Ok("a folder is read with the service's own user".into())
    }

    async fn check_rule(&self) -> Check {
        match writers::network_file_system(&self.root) {
            Some(kind) => Check::failed(
                RULE_CHECK,
                format!("on {kind}, other machines' writes send no notices; set watch = false"),
            ),
            None => Check::ok(RULE_CHECK, "the operating system reports changes to the folder"),
        }
    }
}
