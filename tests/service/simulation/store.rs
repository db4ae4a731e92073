//! The world as the service sees it: a store that throttles, changes during a call, and lists in small pages that may
//! be empty, cut or stale.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Weak};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use filetide::ingest::Location;
use filetide::model::notice::{Action, Notice, Sighting};
use filetide::model::wire::Check;
use filetide::provider::{Delivery, KeyOrder, Outcome, Pacing, Page, Store, Wanted, Wiring};
use futures::stream::BoxStream;
use parking_lot::Mutex;

use super::Sabotage;
use super::disk::Disk;
use super::world::{Object, World};

const PAGE_ROWS: usize = 3;

pub struct Model {
    pub world: Mutex<World>,
    pub disk: Disk,
    pub location: Mutex<Weak<Location>>,
    pub sabotage: Option<Sabotage>,
    pub unordered: bool,
    pub faulty: Mutex<bool>,
    /// Each object that cleanup has deleted, for the checks to look at.
    pub removed: Mutex<Vec<(String, Object)>>,
    pub stale_objects: Mutex<BTreeMap<String, Object>>,
}

impl Model {
    /// Hands some of the waiting notices over, in any order.
    pub async fn deliver(self: &Arc<Self>, location: &Location, most: usize) -> Result<()> {
        let taken: Vec<_> = {
            let World { queue, random, .. } = &mut *self.world.lock();
            (0..most.min(queue.len()))
                .map(|_| queue.remove(if random.bool() { 0 } else { random.usize(..queue.len()) }))
                .collect()
        };
        let messages = taken.iter().map(|notice| Ok(self.as_sent(notice))).collect();
        self.world.lock().since_backup.extend(taken.clone());
        let result = location
            .commit_delivery(Delivery {
                messages,
                acknowledge: Some(Box::pin(async { Ok(()) })),
                ..Delivery::default()
            })
            .await;
        if result.is_err() && self.sabotage != Some(Sabotage::AcknowledgeFirst) {
            self.world.lock().queue.extend(taken);
        }
        result.map(drop)
    }

    fn as_sent(&self, notice: &Notice) -> Vec<Notice> {
        match &notice.action {
            Action::Renamed { from } if self.sabotage == Some(Sabotage::ForgetRenames) && !from.ends_with('/') => vec![
                Notice { action: Action::Renamed { from: String::new() }, ..notice.clone() },
                Notice { action: Action::Renamed { from: from.clone() }, key: "out/side".into(), ..notice.clone() },
            ],
            _ => vec![notice.clone()],
        }
    }

    fn chance(&self, one_in: u8) -> bool {
        // While a power failure is coming, how many calls get made depends on the timing of threads.
        *self.faulty.lock() && self.disk.0.lock().syncs_left.is_none() && self.world.lock().random.u8(..one_in) == 0
    }

    fn lives_in_the_past(&self) -> bool {
        self.sabotage == Some(Sabotage::ListingOverrules) && *self.faulty.lock()
    }

    fn admit(&self) -> Result<()> {
        ensure!(!self.disk.0.lock().off, "the process is dead");
        ensure!(!self.chance(12), "slow down");
        Ok(())
    }

    /// Lets writers and notices overtake an answer that is on its way.
    async fn race(self: &Arc<Self>) -> Result<()> {
        let location = self.location.lock().upgrade().unwrap();
        if self.chance(3) {
            self.world.lock().act();
            self.deliver(&location, 9).await?;
        }
        Ok(())
    }
}

pub struct ModelStore(pub Arc<Model>);

#[async_trait]
impl Store for ModelStore {
    async fn order(&self) -> Option<KeyOrder> {
        Some(KeyOrder::Bytes)
    }

    /// One call at a time, so that a seed always gives the same order.
    fn pacing(&self) -> Pacing {
        Pacing { readers: 1, reads_ahead: false, rows_to_cut: 2 }
    }

    fn list<'a>(&'a self, prefix: &'a str, after: Option<&'a str>) -> BoxStream<'a, Result<Page>> {
        Box::pin(futures::stream::try_unfold(Some(after.unwrap_or_default().to_owned()), move |after| async move {
            let (model, Some(after)) = (&self.0, after) else { return Ok(None) };
            model.admit()?;
            let (is_stale, is_cut) = (model.chance(15), model.chance(15));
            let mut rows: Vec<_> = {
                let (world, stale) = (model.world.lock(), model.stale_objects.lock());
                let objects = if is_stale || model.lives_in_the_past() { &*stale } else { &world.objects };
                let rest = objects.iter().filter(|(key, _)| key.starts_with(prefix) && **key > after);
                rest.take(PAGE_ROWS).map(|(key, object)| (key.clone(), Some(world.sighting(object)))).collect()
            };
            if is_cut {
                // It looks like the last page, and may be empty.
                rows.truncate(model.world.lock().random.usize(..PAGE_ROWS));
            }
            rows.iter().for_each(|(key, _)| model.world.lock().blur_if_unnoticed(key));
            let next = rows.get(PAGE_ROWS - 1).map(|(key, _)| key.clone());
            if model.unordered {
                rows.reverse();
            }
            model.race().await?;
            Ok(Some((Page { rows, skipped: Vec::new(), last: next.is_none() }, next)))
        }))
    }

    async fn probe(&self, key: &str) -> Result<Option<Sighting>> {
        self.0.admit()?;
        let seen = {
            let mut world = self.0.world.lock();
            world.blur_if_unnoticed(key);
            let stale = self.0.stale_objects.lock();
            let objects = if self.0.lives_in_the_past() { &*stale } else { &world.objects };
            objects.get(key).map(|object| world.sighting(object))
        };
        if self.0.chance(6) {
            self.0.world.lock().act();
        }
        Ok(seen)
    }

    async fn delete(&self, key: &str, Wanted { version, .. }: &Wanted) -> Result<Outcome> {
        self.0.admit()?;
        if self.0.chance(5) && self.0.world.lock().objects.get(key).is_some_and(|object| !object.open) {
            self.0.world.lock().put(key);
        }
        let Some(object) = self.0.world.lock().objects.get(key).cloned() else { return Ok(Outcome::Gone) };
        if object.version != *version && self.0.sabotage != Some(Sabotage::NoPrecondition) {
            return Ok(Outcome::Changed);
        }
        self.0.world.lock().delete(key);
        self.0.removed.lock().push((key.to_owned(), object));
        self.0.admit().map(|()| Outcome::Done)
    }

    async fn copy(&self, key: &str, Wanted { version, .. }: &Wanted, target: &str) -> Result<Outcome> {
        self.0.admit()?;
        let objects = &mut self.0.world.lock().objects;
        Ok(match (objects.get(key).cloned(), objects.get(target)) {
            (_, Some(there)) if there.version == *version => Outcome::Done,
            (_, Some(_)) => Outcome::Taken,
            (None, _) => Outcome::Gone,
            (Some(object), _) if object.version != *version => Outcome::Changed,
            (Some(object), None) => objects.insert(target.into(), object).map_or(Outcome::Done, |_| Outcome::Taken),
        })
    }

    async fn upload(&self, _: &str, _: &Path) -> Result<()> {
        bail!("the model holds no content")
    }

    async fn download(&self, _: &str, _: &Path) -> Result<()> {
        bail!("the model holds no content")
    }
}

#[async_trait]
impl Wiring for ModelStore {
    async fn check_credentials(&self) -> Result<String> {
        Ok("the model takes none".into())
    }

    async fn check_rule(&self) -> Check {
        Check::skipped("rule", "the model has none")
    }
}
