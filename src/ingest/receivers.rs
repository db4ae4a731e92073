//! Counts a queue's receivers. Each holds connections and their buffers, so the queues with a backlog share one limit.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const SHARED: usize = 256;

/// The queues of this process that have more than one receiver.
static DRAINING: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Receivers(AtomicUsize);

/// `alone` is how many the queue could use if no other had a backlog.
fn share_of(alone: usize) -> usize {
    (SHARED / DRAINING.load(Relaxed).max(1)).max(2).min(alone)
}

impl Receivers {
    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// Answers whether there was room for one more.
    pub(super) fn join(&self, alone: usize) -> bool {
        let before = self.0.fetch_update(Relaxed, Relaxed, |count| (count < share_of(alone)).then_some(count + 1));
        if before == Ok(1) {
            DRAINING.fetch_add(1, Relaxed);
        }
        before.is_ok()
    }

    pub(super) fn leave(&self) {
        if self.0.fetch_sub(1, Relaxed) == 2 {
            DRAINING.fetch_sub(1, Relaxed);
        }
    }

    pub(super) fn exceed_their_share(&self, alone: usize) -> bool {
        self.count() > share_of(alone)
    }
}
