//! Chores on a timer: retention, and keeping track of the queue.

use std::time::Duration;

use anyhow::Result;

use super::{Backoff, Call, Location, Part};
use crate::config::QueueSource;
use crate::model::Interval;

const EVERY: Duration = Duration::from_secs(60);
/// Looking for tombstones reads the whole inventory, so it is done this many times in their life.
const SWEEPS_PER_LIFE: u32 = 8;
/// Longer than any queue keeps a message by default, or SQS can.
const TOMBSTONE_LIFE: Interval = Interval::days(15);

impl Location {
    pub(super) async fn run_upkeep(&self) {
        let _ = self.vitals.routed.subscribe().wait_for(|routed| *routed).await;
        let (mut sweep_at, mut backoff) = (self.now() + EVERY.min(self.retention), Backoff::default());
        loop {
            let next = self.now() + EVERY.min(self.retention / 4);
            let sweeps = self.now() >= sweep_at;
            if sweeps {
                sweep_at = self.now() + self.tombstone_life() / SWEEPS_PER_LIFE;
            }
            let expired = self.expire(sweeps).await.map_err(Into::into);
            let succeeded = self.report(Part::Upkeep, &self.note_queue().await.and(expired));
            backoff.after(succeeded).await;
            if succeeded {
                self.cache.clock().sleep(next.since(self.now())).await;
            }
        }
    }

    /// A tombstone must outlast any notice that is still on its way.
    fn tombstone_life(&self) -> Duration {
        let day = Interval::days(1).0;
        match self.config.queue {
            QueueSource::None | QueueSource::Watch => self.retention.min(day),
            _ => TOMBSTONE_LIFE.0.max(self.vitals.queue.lock().retention.unwrap_or_default() + day),
        }
    }

    pub async fn expire(&self, sweeps: bool) -> crate::model::Result<()> {
        self.cache.expire_events(self.id, self.now() - self.retention).await?;
        if sweeps {
            let (now, life) = (self.now(), self.tombstone_life());
            self.cache.expire_tombstones(self.id, now - life, now - life.max(self.retention)).await?;
            self.cache.expire_paths(self.id, self.now() - self.retention).await?;
        }
        Ok(())
    }

    /// Stores when the queue last answered and how long it keeps messages, which tell a restart what it has missed.
    async fn note_queue(&self) -> Result<()> {
        let Some(queue) = self.connection.queue.as_ref().filter(|_| self.config.queue != QueueSource::Watch) else {
            return Ok(());
        };
        self.vitals.count(Call::Inspect);
        let facts = queue.inspect().await;
        if let Ok(facts) = &facts {
            let mut heard = self.vitals.queue.lock();
            (heard.retention, heard.backlog) = (facts.retention, facts.backlog);
        }
        let (id, heard) = (self.id, *self.vitals.queue.lock());
        let noting = self.cache.write(move |txn| {
            txn.update_schedule(id, |schedule| {
                (schedule.heard_at, schedule.queue_retention_seconds) =
                    (heard.at, heard.retention.map(|time| time.as_secs()));
            })
        });
        noting.await?;
        facts.map(drop)
    }
}
