//! The queue: at least once, with a visibility timeout.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::{Cloud, Object};

/// Short, so that a test need not wait long for what a killed service had received.
const VISIBILITY: Duration = Duration::from_secs(2);

/// Rendered only when it is delivered, so that a long backlog takes little room.
#[derive(Clone)]
pub enum Notice {
    Written(String, Object),
    Removed(String, Object, u64),
    Raw(String),
}

#[derive(Default)]
pub struct Queue {
    waiting: VecDeque<Notice>,
    /// By receipt, and so by the time at which each becomes visible again.
    invisible: BTreeMap<u64, (Instant, Notice)>,
    receipts: u64,
    random: Option<fastrand::Rng>,
}

/// Counts a long poll for as long as it is open.
struct OpenPoll<'a>(&'a Cloud);

impl Drop for OpenPoll<'_> {
    fn drop(&mut self) {
        self.0.state().polls_open -= 1;
    }
}

impl Cloud {
    pub fn send(&self, body: impl ToString) {
        self.notify(Notice::Raw(body.to_string()));
    }

    pub fn notify(&self, notice: Notice) {
        let state = &mut *self.state();
        let Queue { waiting, random, .. } = &mut state.queue;
        let random = random.get_or_insert(fastrand::Rng::with_seed(1));
        let copies = if state.faults.drops_notices { 0 } else { 1 + usize::from(random.f64() < state.faults.repeats) };
        for notice in std::iter::repeat_n(notice, copies) {
            waiting.push_back(notice);
            if state.faults.reorders {
                waiting.swap(waiting.len() - 1, random.usize(..waiting.len()));
            }
            self.sent.notify_one();
        }
    }

    pub fn unacknowledged(&self) -> usize {
        let queue = &self.state().queue;
        queue.waiting.len() + queue.invisible.len()
    }

    pub fn deliveries(&self) -> u64 {
        self.state().queue.receipts
    }

    fn take(&self, most: usize) -> Vec<(u64, Notice)> {
        let (state, now) = (&mut *self.state(), Instant::now());
        let queue = &mut state.queue;
        while let Some(lapsed) = queue.invisible.first_entry().filter(|first| first.get().0 <= now) {
            queue.waiting.push_front(lapsed.remove().1);
        }
        let taken: Vec<_> = (queue.receipts..).zip(queue.waiting.drain(..most.min(queue.waiting.len()))).collect();
        queue.receipts += taken.len() as u64;
        let visible_at = now + state.faults.visibility.unwrap_or(VISIBILITY);
        queue.invisible.extend(taken.iter().map(|(receipt, notice)| (*receipt, (visible_at, notice.clone()))));
        taken
    }

    pub(super) async fn receive(&self, most: usize, wait: Duration) -> Result<Vec<(u64, Notice)>, u16> {
        self.state().polls_open += 1;
        let (_open, deadline) = (OpenPoll(self), Instant::now() + wait);
        self.admit("receive").await?;
        let stalls = self.state().faults.stalled_receives.checked_sub(1);
        if let Some(left) = stalls {
            self.state().faults.stalled_receives = left;
            std::future::pending::<()>().await;
        }
        loop {
            let taken = self.take(most);
            if self.state().faults.queue_gone {
                return Err(404);
            }
            if !taken.is_empty() || Instant::now() >= deadline {
                return Ok(taken);
            }
            let _ = tokio::time::timeout(Duration::from_millis(100), self.sent.notified()).await;
        }
    }

    /// Answers whether the deletion worked.
    pub(super) fn acknowledge(&self, receipt: &str) -> bool {
        let mut state = self.state();
        if state.faults.failed_deletes > 0 {
            state.faults.failed_deletes -= 1;
            return false;
        }
        // A stale receipt succeeds and deletes nothing.
        state.queue.invisible.remove(&receipt.parse().unwrap());
        true
    }

    pub(super) fn invisible(&self) -> usize {
        self.state().queue.invisible.values().rev().take_while(|(visible_at, _)| *visible_at > Instant::now()).count()
    }
}
