//! A folder on this machine.

mod removal;
mod store;
mod walk;
mod watch;
mod writers;

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Connection, Queue, RULE_CHECK, Wiring};
use crate::config::{LocationConfig, QueueSource};
use crate::model::Time;
use crate::model::notice::{Progress, Sighting};
use crate::model::url::StorageUrl;
use crate::model::wire::Check;

/// How much of a file's start tells growth from a rewrite.
const ORIGIN_BYTES: u64 = 4096;

/// Where the kernel does not say whether a file is still open, it counts as open for this long after a write.
const LONGEST_UNSEEN_WRITER: std::time::Duration = std::time::Duration::from_secs(3600);

/// What the watcher and the store both know.
struct Folder {
    root: PathBuf,
    /// The key of the service's own data folder, if that lies below the root.
    own_data: Option<String>,
    /// The keys that have been written to and not yet closed, since the watch began.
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

/// A file changes its version when its size, time or inode does.
fn version(metadata: &Metadata) -> String {
    let nanoseconds = i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
    format!("{}-{nanoseconds}-{}", metadata.size(), metadata.ino())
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

/// Never blocks, even if the path has become a pipe.
fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

impl Folder {
    fn path(&self, key: &str) -> PathBuf {
        self.root.join(key)
    }

    fn is_own_data(&self, key: &str) -> bool {
        self.own_data.as_ref().is_some_and(|own| key.starts_with(own.as_str()))
    }

    /// Setting a file's time or length is reported as a write too, and no close follows that.
    fn is_being_written(&self, key: &str, written_at: Time) -> bool {
        let recent = || Time::from(std::time::SystemTime::now()).since(written_at) < LONGEST_UNSEEN_WRITER;
        self.writing.lock().contains(key) && writers::has_writer(&self.path(key)).unwrap_or_else(recent)
    }

    fn sighting(&self, key: &str, metadata: &Metadata) -> Sighting {
        let time =
            |seconds: i64, nanoseconds: i64| Time(seconds.saturating_mul(1000).saturating_add(nanoseconds / 1_000_000));
        let written_at = time(metadata.ctime(), metadata.ctime_nsec());
        Sighting {
            written_at,
            progress: if self.is_being_written(key, written_at) { Progress::Writing } else { Progress::Unknown },
            ..Sighting::finished(version(metadata), metadata.size(), time(metadata.mtime(), metadata.mtime_nsec()))
        }
    }

    /// The inode and the first bytes, which a writer that appends leaves as they are.
    fn origin(&self, key: &str, size: u64) -> Option<Vec<u8>> {
        let file = open(&self.path(key)).ok()?;
        let mut origin = Vec::with_capacity(8 + size.min(ORIGIN_BYTES) as usize);
        origin.extend(file.metadata().ok()?.ino().to_be_bytes());
        file.take(size.min(ORIGIN_BYTES)).read_to_end(&mut origin).ok()?;
        Some(origin)
    }

    fn look(&self, key: &str) -> io::Result<Option<Sighting>> {
        let metadata = stat(&self.path(key))?;
        Ok(metadata
            .map(|metadata| Sighting { origin: self.origin(key, metadata.size()), ..self.sighting(key, &metadata) }))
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
