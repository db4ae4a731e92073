//! The queue loop: receive, commit, and only then acknowledge.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::{Backoff, Call, Location, Part};
use crate::cache::{Lane, Observations};
use crate::config::QueueSource;
use crate::model::Interval;
use crate::model::wire::Quarantined;
use crate::provider::{Delivery, Message, Queue, QueueGone, Unreadable};

/// SQS's default, and the shortest of the three clouds'.
const ASSUMED_QUEUE_RETENTION: Interval = Interval::days(4);
/// How long a new notification rule can take to come into effect.
const ROUTE_DELAY: Duration = Duration::from_secs(300);
/// Keeps a queue that answers at once when it is empty from being polled without pause.
const SHORTEST_EMPTY_POLL: Duration = Duration::from_millis(20);
/// A full delivery that takes this long has queued somewhere. More receivers would only hold messages until they
/// become visible again.
const CONGESTED: Duration = Duration::from_millis(400);
const RECEIVERS_ADDED_PER_DELIVERY: usize = 3;

impl Location {
    pub(super) async fn run_queue(self: &Arc<Self>) {
        let Some(queue) = self.connection.queue.clone() else {
            self.vitals.routed.send_replace(true);
            return;
        };
        let mut backoff = Backoff::default();
        while self.config.queue == QueueSource::Auto && !*self.vitals.routed.borrow() {
            let attempt = async { backoff.after(self.set_up().await.is_ok()).await };
            if self.stop.run_until_cancelled(attempt).await.is_none() {
                return;
            }
        }
        let tasks = TaskTracker::new();
        self.vitals.receivers.join(1);
        self.clone().receive(queue.clone(), tasks.clone(), true).await;
        tasks.close();
        tasks.wait().await;
        queue.close().await;
    }

    /// Makes the queue and its route. Files written before a new route is in effect send no notices.
    pub async fn set_up(&self) -> Result<()> {
        let setting_up = async {
            let (id, new_route) = (self.id, self.connection.wiring.setup().await?);
            let owing = self.cache.write(move |txn| {
                let now = txn.now;
                txn.update_schedule(id, |schedule| {
                    if new_route {
                        schedule.owe_at(now);
                        schedule.route_ready_at = Some(now + ROUTE_DELAY);
                    }
                })
            });
            Ok(owing.await?)
        };
        let result = setting_up.await;
        if self.report(Part::Setup, &result) {
            self.vitals.routed.send_replace(true);
        }
        result
    }

    /// The permanent receiver waits in one long poll. It is joined by others for as long as deliveries come full.
    fn receive(self: Arc<Self>, queue: Arc<dyn Queue>, tasks: TaskTracker, permanent: bool) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (capacity, mut backoff, mut patient) = (queue.capacity(), Backoff::default(), false);
            let mut acknowledging: Option<JoinHandle<()>> = None;
            loop {
                let started = Instant::now();
                let Some(received) = self.stop.run_until_cancelled(queue.receive(patient)).await else { break };
                let count = received.as_ref().map_or(0, |delivery| delivery.messages.len());
                let busy = 2 * count >= capacity.batch && (permanent || started.elapsed() < CONGESTED);
                for _ in 0..if busy { RECEIVERS_ADDED_PER_DELIVERY } else { 0 } {
                    if self.vitals.receivers.join(capacity.receivers) {
                        tasks.spawn(self.clone().receive(queue.clone(), tasks.clone(), false));
                    }
                }
                let committed = match received {
                    Ok(delivery) => self.commit_delivery(delivery).await,
                    Err(error) if error.is::<QueueGone>() => self.set_queue_lost(true).await.and(Err(error)),
                    Err(error) => Err(error),
                };
                let succeeded = self.report(Part::Queue, &committed);
                if let Ok(Some(acknowledge)) = committed {
                    // The next receive need not wait for this acknowledgement, only for the one before.
                    let _ = futures::future::OptionFuture::from(acknowledging.take()).await;
                    let location = self.clone();
                    acknowledging = Some(tasks.spawn(async move {
                        location.vitals.count(Call::Acknowledge);
                        location.report(Part::Acknowledging, &acknowledge.await);
                    }));
                }
                if !(permanent || busy && succeeded && !self.vitals.receivers.exceed_their_share(capacity.receivers)) {
                    break;
                }
                self.vitals.routed.send_if_modified(|routed| !std::mem::replace(routed, true));
                if succeeded && count == 0 && self.config.queue != QueueSource::Watch {
                    tokio::time::sleep(SHORTEST_EMPTY_POLL.saturating_sub(started.elapsed())).await;
                }
                patient = permanent && succeeded;
                self.stop.run_until_cancelled(backoff.after(succeeded)).await;
            }
            self.vitals.receivers.leave();
        })
    }

    /// Gives the acknowledgement back only once the messages' effect is on disk.
    pub async fn commit_delivery(&self, delivery: Delivery) -> Result<Option<BoxFuture<'static, Result<()>>>> {
        self.vitals.count(Call::Receive);
        let (now, heard) = (self.now(), *self.vitals.queue.lock());
        let outlived_queue =
            heard.at.is_some_and(|at| now.since(at) > heard.retention.unwrap_or(ASSUMED_QUEUE_RETENTION.0));
        // Only a listing can take back its own complaint about a folder that has become readable.
        let mended = self.has_trouble(Part::Unwatched) && delivery.unwatched.is_none();
        let gap = delivery.gap || outlived_queue || heard.lost || (mended && self.has_trouble(Part::Unlisted));
        if !delivery.messages.is_empty() || gap {
            self.accept(delivery.messages, gap).await?;
        }
        self.set_queue_lost(false).await?;
        self.vitals.queue.lock().at = Some(now);
        self.set_trouble(Part::Unwatched, delivery.unwatched);
        Ok(delivery.acknowledge)
    }

    /// It is stored, so that the listing which must follow the queue's return is not forgotten in a restart.
    async fn set_queue_lost(&self, lost: bool) -> Result<()> {
        if self.vitals.queue.lock().lost != lost {
            let id = self.id;
            self.cache.write(move |txn| txn.update_schedule(id, |schedule| schedule.queue_lost = lost)).await?;
            self.vitals.queue.lock().lost = lost;
        }
        Ok(())
    }

    /// Commits what the messages say.
    pub async fn accept(&self, messages: Vec<Message>, gap: bool) -> crate::model::Result<()> {
        let mut observations = Observations { messages: messages.len() as u64, gap, ..self.observations(Vec::new()) };
        let mut times = Vec::with_capacity(messages.len());
        for message in messages {
            match message {
                Ok(notices) => {
                    times.extend(notices.first().and_then(|notice| notice.time));
                    notices.into_iter().try_for_each(|notice| self.add_notice(notice, &mut observations))?;
                }
                Err(Unreadable { body, reason }) => {
                    tracing::warn!(location = self.name, reason, "quarantined a message");
                    observations.unreadable.push(Quarantined { body, reason, received_at: self.now() });
                }
            }
        }
        if self.config.queue == QueueSource::Watch {
            self.claim_files_in_transit(&mut observations)?;
        }
        self.cache.observe(Lane::Live, observations).await?;
        let now = self.now();
        times.into_iter().for_each(|time| self.vitals.delay.observe(now.since(time).as_secs_f64()));
        Ok(())
    }
}
