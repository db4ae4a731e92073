//! The kernel's reports on a folder, as a queue of notices.

mod mounts;
mod reports;
mod session;
mod tree;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Folder;
use crate::provider::{Capacity, Delivery, Queue, QueueFacts};
use reports::Reports;
use session::{MAX_REPORTS_PER_ROUND, Session};

/// How often an idle watch makes sure that its root is still the same.
const ROOT_CHECK: Duration = Duration::from_millis(250);
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Watch(Arc<Shared>);

struct Shared {
    folder: Arc<Folder>,
    /// Locked while it waits for reports.
    session: Mutex<Option<Session>>,
    flushes: Mutex<Flushes>,
}

#[derive(Default)]
struct Flushes {
    /// Of the session that is running.
    reports: Option<Arc<Reports>>,
    /// Each with the number of reports that there had been when it was asked for.
    waiting: Vec<(u64, oneshot::Sender<()>)>,
}

impl Watch {
    pub(super) fn new(folder: Arc<Folder>) -> Watch {
        Watch(Arc::new(Shared { folder, session: Mutex::default(), flushes: Mutex::default() }))
    }
}

impl Shared {
    /// Also answers the flushes that end when the delivery is acknowledged.
    fn receive(&self, patient: bool) -> Result<(Delivery, Vec<oneshot::Sender<()>>)> {
        let mut session = self.session.lock();
        let Some(running) = session.as_mut().filter(|running| !running.is_broken()) else {
            // New folders may have gone unreported too, so the watch starts afresh.
            let flushed = self.end(&mut session);
            let started = session.insert(Session::start(self.folder.clone())?);
            self.flushes.lock().reports = Some(started.reports.clone());
            return Ok((Delivery { gap: true, unwatched: started.tree.trouble(), ..Delivery::default() }, flushed));
        };
        if patient {
            self.wait_for_work(running);
        }
        match running.round() {
            Ok(messages) => {
                let delivery = Delivery { messages, unwatched: running.tree.trouble(), ..Delivery::default() };
                Ok((delivery, self.take_flushed(running)))
            }
            Err(error) => {
                self.end(&mut session);
                Err(error)
            }
        }
    }

    fn wait_for_work(&self, session: &Session) {
        let mut backlog = session.reports.current();
        if backlog.reports.is_empty() && !session.is_behind() && self.flushes.lock().waiting.is_empty() {
            let longest = if session.has_looks_due() { LOOK_AGAIN_AFTER } else { ROOT_CHECK };
            session.reports.arrived.wait_for(&mut backlog, longest);
        }
    }

    fn take_flushed(&self, session: &Session) -> Vec<oneshot::Sender<()>> {
        if session.is_behind() || self.flushes.lock().waiting.is_empty() {
            return Vec::new();
        }
        let taken_in = session.reports.current().first_waiting();
        let mut flushes = self.flushes.lock();
        flushes.waiting.extract_if(.., |(reports, _)| *reports <= taken_in).map(|(_, done)| done).collect()
    }

    fn end(&self, session: &mut Option<Session>) -> Vec<oneshot::Sender<()>> {
        *session = None;
        let flushes = std::mem::take(&mut *self.flushes.lock());
        flushes.waiting.into_iter().map(|(_, done)| done).collect()
    }

    fn ask_for_flush(&self, done: oneshot::Sender<()>) {
        let Some(reports) = self.flushes.lock().reports.clone() else { return };
        // With the backlog locked, the session cannot go to sleep between seeing no flush and being woken.
        let backlog = reports.current();
        let mut flushes = self.flushes.lock();
        if flushes.reports.as_ref().is_some_and(|running| Arc::ptr_eq(running, &reports)) {
            flushes.waiting.push((backlog.added, done));
            reports.arrived.notify_one();
        }
    }
}

#[async_trait]
impl Queue for Watch {
    fn capacity(&self) -> Capacity {
        Capacity { batch: MAX_REPORTS_PER_ROUND, receivers: 1 }
    }

    async fn receive(&self, patient: bool) -> Result<Delivery> {
        let shared = self.0.clone();
        let (mut delivery, flushed) = tokio::task::spawn_blocking(move || shared.receive(patient)).await??;
        // Nothing can be delivered again, so notices that are not committed must be made up for by a listing.
        let mut unacknowledged = Unacknowledged(Some(self.0.clone()));
        delivery.acknowledge = Some(Box::pin(async move {
            unacknowledged.disarm();
            drop(flushed);
            Ok(())
        }));
        Ok(delivery)
    }

    async fn flush(&self) {
        let (done, dropped) = oneshot::channel();
        self.0.ask_for_flush(done);
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, dropped).await;
    }

    async fn inspect(&self) -> Result<QueueFacts> {
        self.0.folder.root_identity().map(|_| QueueFacts::default())
    }

    async fn close(&self) {
        *self.0.flushes.lock() = Flushes::default();
    }
}

/// Ends the session when dropped, so that the next one starts with a gap.
struct Unacknowledged(Option<Arc<Shared>>);

impl Unacknowledged {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unacknowledged {
    fn drop(&mut self) {
        if let Some(shared) = &self.0
            && let Some(mut session) = shared.session.try_lock()
        {
            shared.end(&mut session);
        }
    }
}
