//! Asks the store about single keys: those in doubt, and open files that may have settled.

use anyhow::Result;
use futures::StreamExt;

use super::{Backoff, Location, Part};
use crate::cache::{Inventory, Lane, LocationState, Topic, View};
use crate::model::Time;
use crate::model::disk::Fingerprint;
use crate::model::rules::{Evidence, Source};
use crate::provider::describe;

const KEYS_PER_ROUND: usize = 500;
const PROBES_AT_ONCE: usize = 64;

impl Location {
    pub(super) async fn run_probes(&self) {
        let (mut scheduled, mut backoff) = (self.cache.subscribe(Topic::Probes(self.id)), Backoff::default());
        loop {
            scheduled.mark_unchanged();
            let next = self.probe_due().await;
            backoff.after(next.is_ok()).await;
            if let Ok(next) = next {
                tokio::select! {
                    _ = scheduled.changed() => {}
                    () = self.cache.clock().sleep_until(next) => {}
                }
            }
        }
    }

    /// Probes one round of the keys that are due, and answers when to look again.
    pub async fn probe_due(&self) -> Result<Time> {
        let (now, mut keys, mut next) = (self.now(), Vec::new(), Time::NEVER);
        let view = self.cache.snapshot()?;
        let asked = LocationState::load(&view, self.id)?.tick;
        Inventory::probes(&view, self.id, |time, key, _| {
            next = time;
            keys.extend((time <= now).then(|| key.to_owned()));
            time <= now && keys.len() < KEYS_PER_ROUND
        })?;
        let keys = self.with_fingerprints(&view, keys)?;
        drop(view);
        if keys.is_empty() {
            if next == Time::NEVER {
                self.set_trouble(Part::Probing, None);
            }
            return Ok(next);
        }
        let probes = futures::stream::iter(keys).map(|(key, earlier)| async { (self.probe(&key, earlier).await, key) });
        let (mut evidence, mut failure) = (Vec::new(), None);
        for (answer, key) in probes.buffered(PROBES_AT_ONCE).collect::<Vec<_>>().await {
            evidence.push(match answer {
                Ok(sighting) => (key, Evidence::Seen { sighting, asked, source: Source::Probe }),
                Err(error) => {
                    failure = Some(describe(&error));
                    (key, Evidence::ProbeFailed)
                }
            });
        }
        self.set_trouble(Part::Probing, failure);
        self.let_watch_catch_up().await;
        self.cache.observe(Lane::Live, self.observations(evidence)).await?;
        Ok(now)
    }

    fn with_fingerprints(&self, view: &impl View, keys: Vec<String>) -> Result<Vec<(String, Vec<Fingerprint>)>> {
        let mut inventory = Inventory::open(view, self.id)?;
        let mut probes = Vec::with_capacity(keys.len());
        for key in keys {
            let earlier = inventory.get(&key)?.unwrap_or_default().fingerprints();
            probes.push((key, earlier));
        }
        Ok(probes)
    }
}
