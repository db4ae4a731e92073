//! How far an available-now run reaches.
//!
//! A file that was in the store at its start may enter the log only later, when a listing finds it. So the run waits
//! for the listings that it depends on, and takes what they found along with everything up to its `until`.

use futures::FutureExt;
use tokio::task::JoinHandle;

use super::Stream;
use crate::cache::{Inventory, LocationState};
use crate::config::QueueSource;
use crate::ingest::{Place, provider_error};
use crate::model::{Result, Time};

const MAX_DRAINS: usize = 100;

pub(super) enum Drain {
    AwaitingListing,
    Polling(JoinHandle<anyhow::Result<()>>),
    /// Waits for the files that listings had seen by this time.
    Settling(Time),
    Reaches(u64),
}

impl Stream {
    /// Comes before a head is given out, so that the head covers what a folder's watch has yet to report.
    pub async fn prepare_drain(&self) -> Result<()> {
        self.forget_drains();
        if let Some(queue) = self.place(&self.row()?).ok().and_then(|place| place.location.connection.queue.clone()) {
            queue.flush().await;
        }
        Ok(())
    }

    /// Whoever is told a head may start a new run with it, and that run needs a listing of its own.
    fn forget_drains(&self) {
        self.drains.lock().retain(|_, drain| !matches!(drain, Drain::Reaches(_)));
    }

    /// The last position to offer for now, and what must happen before that is final.
    pub(super) fn horizon(
        &self,
        Place { location, feed, .. }: &Place,
        until: Option<u64>,
    ) -> Result<(u64, Option<String>)> {
        let Some(until) = until else {
            self.forget_drains();
            return Ok((u64::MAX, None));
        };
        let mut drains = self.drains.lock();
        if drains.len() > MAX_DRAINS {
            drains.clear();
        }
        let drain = drains.entry(until).or_insert(Drain::AwaitingListing);
        loop {
            let view = self.cache.snapshot()?;
            let reach = until.max(LocationState::load(&view, location.id)?.listed_through);
            let listing = || {
                // Its cause may name files that the caller is not to know of.
                let trouble = if location.health().cause.is_some() { " (`filetide status` shows a fault)" } else { "" };
                Ok((reach, Some(format!("a listing of {}{trouble}", location.name))))
            };
            *drain = match drain {
                Drain::AwaitingListing if location.listing_outstanding(&view)? => return listing(),
                Drain::AwaitingListing if location.config.queue == QueueSource::None => {
                    let (location, prefix) = (location.clone(), feed.prefix.clone());
                    Drain::Polling(tokio::spawn(async move { location.poll(&prefix).await }))
                }
                Drain::AwaitingListing => Drain::Settling(location.now()),
                Drain::Polling(poll) => match poll.now_or_never() {
                    None => return listing(),
                    Some(polled) => {
                        *drain = Drain::AwaitingListing;
                        polled.map_err(anyhow::Error::from).flatten().map_err(provider_error)?;
                        Drain::Settling(location.now())
                    }
                },
                Drain::Settling(began) => {
                    let mut settling = None;
                    Inventory::probes(&view, location.id, |_, key, settling_since| {
                        let counts =
                            key.starts_with(&feed.prefix) && settling_since.is_some_and(|since| since <= *began);
                        settling = counts.then(|| format!("{}{key} to settle", location.url_base));
                        !counts
                    })?;
                    if settling.is_some() {
                        return Ok((reach, settling));
                    }
                    Drain::Reaches(reach)
                }
                Drain::Reaches(reach) => return Ok((*reach, None)),
            };
        }
    }
}
