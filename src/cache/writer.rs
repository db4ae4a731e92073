//! The one thread that writes. It puts whatever is waiting into one commit, with no timer.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::paths::PathIndex;
use super::{Applied, LocationId, Observations, Shared, Txn};
use crate::model::{Code, Error, Result};

/// Bounds the memory of one commit.
const MAX_LIVE_WEIGHT: usize = 20_000;
const MAX_BULK_WEIGHT: usize = 20_000;
/// While notices are flowing, a listing adds only this much to a commit, so that they stay quick.
const YIELDING_BULK_WEIGHT: usize = 1000;
const YIELD_FOR: Duration = Duration::from_secs(1);
/// While other work is waiting, a listing gets into a commit only this often, which leaves the cores some room.
const BULK_GAP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Live,
    /// Listings, which give way to everything else.
    Bulk,
}

type Reply<T> = oneshot::Sender<Result<T>>;

pub(super) trait Action: Send {
    /// Fails only if the commit must be rolled back.
    fn run(&mut self, txn: &mut Txn) -> Result<()>;
    fn finish(self: Box<Self>, committed: &Result<()>);
}

struct Call<F, T> {
    action: Option<F>,
    result: Option<Result<T>>,
    reply: Reply<T>,
}

impl<F: FnOnce(&mut Txn) -> Result<T> + Send, T: Send> Action for Call<F, T> {
    fn run(&mut self, txn: &mut Txn) -> Result<()> {
        self.result = self.action.take().map(|action| action(txn));
        match &self.result {
            Some(Err(error)) if error.code == Code::Unavailable => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn finish(self: Box<Self>, committed: &Result<()>) {
        let Call { result, reply, .. } = *self;
        let _ = reply.send(committed.clone().and_then(|()| result.unwrap_or_else(|| Err(Error::stopping()))));
    }
}

pub(super) enum Job {
    Observe(Observations, Reply<Applied>),
    Action(Box<dyn Action>),
}

impl Job {
    pub fn action<T: Send + 'static>(
        action: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
        reply: Reply<T>,
    ) -> Job {
        Job::Action(Box::new(Call { action: Some(action), result: None, reply }))
    }

    fn weight(&self) -> usize {
        match self {
            Job::Observe(observations, _) => observations.evidence.len().max(1),
            Job::Action(_) => 10,
        }
    }
}

#[derive(Default)]
struct Waiting {
    live: VecDeque<Job>,
    bulk: VecDeque<Job>,
    stopping: bool,
}

#[derive(Default)]
struct Inbox {
    waiting: Mutex<Waiting>,
    arrived: Condvar,
}

pub(super) struct Writer {
    inbox: Arc<Inbox>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Writer {
    pub fn start(shared: Arc<Shared>) -> Writer {
        let inbox = Arc::new(Inbox::default());
        let own_inbox = inbox.clone();
        let thread = std::thread::Builder::new().name("cache-writer".into()).spawn(move || run(&shared, &own_inbox));
        Writer { inbox, thread: Mutex::new(Some(thread.expect("the writer thread cannot be started"))) }
    }

    pub fn submit(&self, lane: Lane, job: Job) {
        let mut waiting = self.inbox.waiting.lock();
        if !waiting.stopping {
            (if lane == Lane::Live { &mut waiting.live } else { &mut waiting.bulk }).push_back(job);
            self.inbox.arrived.notify_one();
        }
    }

    pub fn stop(&self) {
        self.inbox.waiting.lock().stopping = true;
        self.inbox.arrived.notify_one();
        if let Some(thread) =
            self.thread.lock().take().filter(|thread| thread.thread().id() != std::thread::current().id())
        {
            let _ = thread.join();
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.stop();
    }
}

fn take_up_to(weight: usize, from: &mut VecDeque<Job>, into: &mut Vec<Job>) {
    let mut taken = 0;
    while let Some(job) = from.pop_front_if(|_| taken < weight) {
        taken += job.weight();
        into.push(job);
    }
}

fn run(shared: &Shared, inbox: &Inbox) {
    let mut paths = PathIndex::default();
    let (mut yield_until, mut bulk_due) = (Instant::now(), Instant::now());
    loop {
        let mut jobs = Vec::new();
        let mut waiting = inbox.waiting.lock();
        inbox.arrived.wait_while(&mut waiting, |waiting| {
            waiting.live.is_empty() && waiting.bulk.is_empty() && !waiting.stopping
        });
        take_up_to(MAX_LIVE_WEIGHT, &mut waiting.live, &mut jobs);
        if jobs.iter().any(|job| matches!(job, Job::Observe(..))) {
            yield_until = Instant::now() + YIELD_FOR;
        }
        let bulk_weight = if Instant::now() < yield_until { YIELDING_BULK_WEIGHT } else { MAX_BULK_WEIGHT };
        if !waiting.bulk.is_empty() && (jobs.is_empty() || Instant::now() >= bulk_due) {
            take_up_to(bulk_weight, &mut waiting.bulk, &mut jobs);
            bulk_due = Instant::now() + BULK_GAP;
        }
        drop(waiting);
        if jobs.is_empty() {
            return shared.close();
        }
        Group::new(jobs).commit(shared, &mut paths);
    }
}

/// The jobs of one commit. Evidence for one location is applied together, so that its blocks are written once.
#[derive(Default)]
struct Group {
    observations: BTreeMap<LocationId, (Vec<Observations>, Vec<Reply<Applied>>)>,
    actions: Vec<Box<dyn Action>>,
    applied: Vec<Applied>,
}

impl Group {
    fn new(jobs: Vec<Job>) -> Group {
        let mut group = Group::default();
        for job in jobs {
            match job {
                Job::Action(action) => group.actions.push(action),
                Job::Observe(observations, reply) => {
                    let (all, replies) = group.observations.entry(observations.location).or_default();
                    all.push(observations);
                    replies.push(reply);
                }
            }
        }
        group
    }

    fn commit(mut self, shared: &Shared, paths: &mut PathIndex) {
        let committed = catch_unwind(AssertUnwindSafe(|| self.write(shared, paths)))
            .unwrap_or_else(|_| Err(Error::unavailable("a commit failed on an internal error; see the log")));
        let fault = committed.as_ref().err().map(|error| error.detail.clone());
        if let Some(cause) = &fault {
            tracing::error!(cause, "commit failed");
            // redb refuses all work after an I/O error, until the file is opened again.
            *shared.database.write() = None;
            let _ = shared.reopen();
        }
        *shared.fault.lock() = fault;

        let mut applied = self.applied.into_iter();
        for reply in self.observations.into_values().flat_map(|(_, replies)| replies) {
            let _ = reply.send(committed.clone().map(|()| applied.next().unwrap_or_default()));
        }
        self.actions.into_iter().for_each(|action| action.finish(&committed));
    }

    fn write(&mut self, shared: &Shared, paths: &mut PathIndex) -> Result<()> {
        // Nothing more is acknowledged, so messages wait in their queues for the restored cache.
        if let Some(damage) = shared.checksums.damage.get() {
            return Err(Error::unavailable(damage));
        }
        shared.reopen()?;
        let mut txn =
            shared.with_database(|database| Txn::begin(database, shared.clock.now(), std::mem::take(paths)))?;
        for (observations, _) in self.observations.values_mut() {
            self.applied.extend(txn.apply(std::mem::take(observations))?);
        }
        self.actions.iter_mut().try_for_each(|action| action.run(&mut txn))?;
        let (index, changed) = txn.commit()?;
        *paths = index;
        let watchers = shared.watchers.lock();
        changed.iter().filter_map(|topic| watchers.get(topic)).for_each(|watcher| watcher.send_replace(()));
        Ok(())
    }
}

impl Shared {
    fn reopen(&self) -> Result<()> {
        if self.database.read().is_none() {
            let database = self.opener.lock().as_ref().ok_or_else(Error::stopping)?()?;
            *self.database.write() = Some(database);
        }
        Ok(())
    }

    fn close(&self) {
        *self.database.write() = None;
        *self.opener.lock() = None;
    }
}
