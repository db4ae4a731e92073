//! Named, durable consumers: which files each has been given, in which batch, and what became of them.

mod backlog;
mod batches;
mod cleanup;
mod decision;
mod definition;
mod drain;
mod files;
mod judge;
mod narrowing;
mod notes;
mod offers;
mod parts;
mod plan;
mod stored;
mod sweep;
mod tally;
mod tickets;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, watch};

pub use batches::Fate;
pub use offers::Sight;
pub use stored::StreamRow;
pub use tally::Tally;

use crate::cache::{Cache, Txn};
use crate::ingest::{Place, Sites};
use crate::model::Result;

pub struct Streams {
    cache: Cache,
    sites: watch::Receiver<Arc<Sites>>,
    handles: Mutex<HashMap<String, Weak<Stream>>>,
}

impl Streams {
    pub fn new(cache: Cache, sites: watch::Receiver<Arc<Sites>>) -> Streams {
        Streams { cache, sites, handles: Mutex::default() }
    }

    /// The stream need not exist yet. Its handle lasts while it is tended or in use.
    pub fn handle(&self, name: &str) -> Arc<Stream> {
        let mut handles = self.handles.lock();
        if let Some(stream) = handles.get(name).and_then(Weak::upgrade) {
            return stream;
        }
        if handles.len() == handles.capacity() {
            handles.retain(|_, stream| stream.strong_count() > 0);
        }
        let stream = Arc::new(Stream {
            name: name.to_owned(),
            cache: self.cache.clone(),
            sites: self.sites.clone(),
            turn: Arc::default(),
            changed: watch::Sender::default(),
            revision: AtomicU64::default(),
            ahead: Mutex::default(),
            drains: Mutex::default(),
            counted: Mutex::default(),
            cleanup: cleanup::Cleanup::default(),
            tickets: tickets::Tickets::default(),
            tended: AtomicBool::new(false),
        });
        handles.insert(name.to_owned(), Arc::downgrade(&stream));
        stream
    }
}

pub struct Stream {
    pub name: String,
    cache: Cache,
    sites: watch::Receiver<Arc<Sites>>,
    /// Held from reading the stream's state until the change that follows is on disk.
    turn: Arc<tokio::sync::Mutex<()>>,
    changed: watch::Sender<()>,
    /// Counts the changes that could alter what is planned next.
    revision: AtomicU64,
    ahead: Mutex<Option<offers::Ahead>>,
    drains: Mutex<HashMap<u64, drain::Drain>>,
    counted: Mutex<Option<backlog::Counted>>,
    cleanup: cleanup::Cleanup,
    pub tickets: tickets::Tickets,
    tended: AtomicBool,
}

type Turn = OwnedMutexGuard<()>;

impl Stream {
    pub fn row(&self) -> Result<StreamRow> {
        StreamRow::load(&self.cache.snapshot()?, &self.name)
    }

    fn sites(&self) -> Arc<Sites> {
        self.sites.borrow().clone()
    }

    pub fn place(&self, row: &StreamRow) -> Result<Place> {
        self.sites().folder(&row.options.path)
    }

    async fn turn(&self) -> Turn {
        let turn = self.quiet_turn().await;
        self.revision.fetch_add(1, Ordering::Relaxed);
        turn
    }

    /// For a change that cannot alter what is planned next.
    async fn quiet_turn(&self) -> Turn {
        self.turn.clone().lock_owned().await
    }

    /// The commit keeps the turn, so that it outlasts a caller who stops waiting.
    async fn write<T: Send + 'static>(
        &self,
        turn: Turn,
        action: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (result, _turn) = self.cache.write(move |txn| Ok((action(txn)?, turn))).await?;
        self.changed.send_replace(());
        Ok(result)
    }

    /// Changes the stream's row, and whatever else `action` writes, in one commit.
    pub async fn update<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Txn, &mut StreamRow) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.update_in(self.turn().await, action).await
    }

    async fn update_in<T: Send + 'static>(
        &self,
        turn: Turn,
        action: impl FnOnce(&mut Txn, &mut StreamRow) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.name.clone();
        self.write(turn, move |txn| {
            let mut row = StreamRow::load(txn, &name)?;
            let result = action(txn, &mut row)?;
            row.store(txn).map(|()| result)
        })
        .await
    }

    /// Cleans up and forgets in the background, until the stream is deleted. A call does nothing while another runs.
    pub async fn tend(self: Arc<Self>) {
        while !self.tended.swap(true, Ordering::SeqCst) {
            tokio::select! {
                () = self.cleanup.run(&self) => {}
                () = self.run_sweeps() => {}
            }
            self.tended.store(false, Ordering::SeqCst);
            // It may have been made again just now, by a caller who found it still tended.
            if self.row().is_err() {
                return;
            }
        }
    }
}
