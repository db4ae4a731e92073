//! Counts a queue's receivers. Each holds connections and their buffers, so the queues with a backlog share one limit.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

const SHARED: usize = 256;
/// What a queue can have whatever the others do.
const OWN: usize = 2;

/// The queues of this process that have more than one receiver.
static DRAINING: AtomicUsize = AtomicUsize::new(0);

/// The receivers of this process beyond each queue's own.
static BORROWED: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Receivers(Mutex<usize>);

/// `alone` is how many the queue could use if no other had a backlog.
fn share_of(alone: usize) -> usize {
    (SHARED / DRAINING.load(Relaxed).max(1)).max(OWN).min(alone)
}

impl Receivers {
    pub fn count(&self) -> usize {
        *self.0.lock()
    }

    /// Answers whether there was room for one more. A queue that began first can be above its share for a moment, so
    /// the total is bounded too.
    pub(super) fn join(&self, alone: usize) -> bool {
        let mut count = self.0.lock();
        let borrow = || BORROWED.fetch_update(Relaxed, Relaxed, |total| (total + OWN < SHARED).then_some(total + 1));
        if *count >= share_of(alone) || (*count >= OWN && borrow().is_err()) {
            return false;
        }
        *count += 1;
        if *count == 2 {
            DRAINING.fetch_add(1, Relaxed);
        }
        true
    }

    pub(super) fn leave(&self) {
        let mut count = self.0.lock();
        if *count > OWN {
            BORROWED.fetch_sub(1, Relaxed);
        }
        if *count == 2 {
            DRAINING.fetch_sub(1, Relaxed);
        }
        *count -= 1;
    }

    pub(super) fn exceed_their_share(&self, alone: usize) -> bool {
        self.count() > share_of(alone)
    }
}
