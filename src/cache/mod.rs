//! The embedded database: each location's inventory and log, and the tables that consumers keep their state in.
//!
//! One thread writes, and every commit is durable. Readers take snapshots, so they see only what is on disk.

mod backup;
mod blocks;
mod feed;
mod guard;
mod inventory;
mod locations;
mod log;
mod migration;
mod open;
mod paths;
mod quarantine;
mod retention;
mod tables;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use redb::{Database, ReadableDatabase};
use tokio::sync::{Semaphore, oneshot, watch};

pub use backup::{compact, restore, verify};
pub use blocks::BlockReader;
pub use feed::{Feed, Item};
pub use guard::Storage;
pub use inventory::{Applied, Inventory, Observations};
pub use locations::{Checkpoint, KeyRange, LocationState, Schedule, Subtree};
pub use open::{CACHE_FILE, FORMAT, create_private_folder};
pub use tables::{Snapshot, Table, Txn, View};
pub use writer::Lane;

use crate::model::clock::Clock;
use crate::model::{Error, Result};
use writer::{Job, Writer};

/// The number that a location's root has in this cache. It is never reused.
pub type LocationId = u32;

/// Something that a commit can change and a task can wait for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// An event was logged under this registered path.
    Path(LocationId, String),
    /// A probe was scheduled.
    Probes(LocationId),
    /// A listing may be due sooner than it was.
    Schedule(LocationId),
}

type Opener = Box<dyn Fn() -> Result<Database> + Send + Sync>;

struct Shared {
    database: RwLock<Option<Database>>,
    /// Also holds the lock on the data folder.
    opener: Mutex<Option<Opener>>,
    checksums: Arc<guard::Checksums>,
    scratch_folder: PathBuf,
    clock: Clock,
    watchers: Mutex<HashMap<Topic, watch::Sender<()>>>,
    /// Why the last commit failed, until one succeeds.
    fault: Mutex<Option<String>>,
}

impl Shared {
    fn with_database<T>(&self, action: impl FnOnce(&Database) -> Result<T>) -> Result<T> {
        let closed = || self.fault.lock().clone().map_or_else(Error::stopping, Error::unavailable);
        action(self.database.read().as_ref().ok_or_else(closed)?)
    }
}

#[derive(Clone)]
pub struct Cache {
    shared: Arc<Shared>,
    writer: Arc<Writer>,
    /// Each read that is under way has a thread, and each thread costs megabytes.
    reads: Arc<Semaphore>,
    scans: Arc<Semaphore>,
    epoch: u64,
}

impl Cache {
    /// Identifies this start of the service.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn clock(&self) -> &Clock {
        &self.shared.clock
    }

    /// Why commits are failing, if they are.
    pub fn fault(&self) -> Option<String> {
        self.shared.checksums.damage.get().cloned().or_else(|| self.shared.fault.lock().clone())
    }

    /// For files without a name, which are gone when they are closed.
    pub fn scratch_folder(&self) -> PathBuf {
        self.shared.scratch_folder.clone()
    }

    /// For a few look-ups. Anything longer belongs in [`Cache::read`].
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.shared.with_database(|database| Ok(Snapshot(database.begin_read()?)))
    }

    pub async fn read<T: Send + 'static>(
        &self,
        action: impl FnOnce(&Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (cache, place) = (self.clone(), self.reads.clone().acquire_owned().await);
        let task = tokio::task::spawn_blocking(move || {
            let _held_until_done = place;
            action(&cache.snapshot()?)
        });
        task.await.map_err(|error| Error::unavailable(format!("reading the cache failed: {error}")))?
    }

    /// A read that may take long. Few run at once, so that they leave room for the others.
    pub async fn scan<T: Send + 'static>(
        &self,
        action: impl FnOnce(&Snapshot) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let place = self.scans.clone().acquire_owned().await;
        self.read(move |view| action(view).map(|result| (result, place))).await.map(|(result, _)| result)
    }

    /// Runs `action` in the next commit, and answers once that is on disk.
    ///
    /// The commit is shared with other callers, so an action that refuses must do so before it writes anything.
    /// Only an `Unavailable` error rolls back.
    pub async fn write<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.writer.submit(Lane::Live, Job::action(action, reply));
        answer.await.map_err(|_| Error::stopping())?
    }

    /// Applies evidence in the next commit, and answers once that is on disk.
    pub async fn observe(&self, lane: Lane, observations: Observations) -> Result<Applied> {
        let (reply, answer) = oneshot::channel();
        self.writer.submit(lane, Job::Observe(observations, reply));
        answer.await.map_err(|_| Error::stopping())?
    }

    /// Subscribe before reading, so that no commit falls between the read and the wait.
    pub fn subscribe(&self, topic: Topic) -> watch::Receiver<()> {
        self.shared.watchers.lock().entry(topic).or_default().subscribe()
    }

    /// Finishes the waiting commits and releases the file.
    pub async fn close(&self) {
        let cache = self.clone();
        let closing = tokio::task::spawn_blocking(move || cache.writer.stop());
        let _ = closing.await;
    }
}
