//! Forgetting, in slices small enough that no commit waits long behind one.

use super::{Cache, Feed, Inventory, LocationId, LocationState, log};
use crate::model::entry::Entry;
use crate::model::{Result, Time};

const BLOCKS_PER_SLICE: usize = 200;
const TOMBSTONES_PER_SLICE: usize = 2000;
const ENTRIES_PER_READ: usize = 100_000;
const MAX_IDLE_PATHS: usize = 10_000;

impl Cache {
    /// Removes the events committed before `cutoff`.
    pub async fn expire_events(&self, location: LocationId, cutoff: Time) -> Result<()> {
        if log::oldest(&self.snapshot()?, location)?.is_some_and(|oldest| oldest < cutoff) {
            while self.write(move |txn| txn.trim(location, cutoff, BLOCKS_PER_SLICE)).await? {}
        }
        self.shared.watchers.lock().retain(|_, watcher| watcher.receiver_count() > 0);
        Ok(())
    }

    /// Bounds the paths that nobody has read since `cutoff`.
    pub async fn expire_paths(&self, location: LocationId, cutoff: Time) -> Result<()> {
        for feed in self.read(move |view| Feed::surplus(view, location, cutoff, MAX_IDLE_PATHS)).await? {
            self.write(move |txn| feed.forget_if_idle(txn, cutoff)).await?;
        }
        Ok(())
    }

    /// Removes the tombstones that nothing has touched since `cutoff`, or since `departed_cutoff` for those whose file
    /// may turn up again.
    pub async fn expire_tombstones(&self, location: LocationId, cutoff: Time, departed_cutoff: Time) -> Result<()> {
        let expired = move |entry: &Entry| {
            entry.is_tombstone() && entry.touched_at < if entry.departed.is_some() { departed_cutoff } else { cutoff }
        };
        let mut after: Option<String> = None;
        while LocationState::load(&self.snapshot()?, location)?.tombstones > 0 {
            let search = self.scan(move |view| {
                let (mut keys, mut seen, mut last) = (Vec::new(), 0, String::new());
                let complete = Inventory::open(view, location)?.scan("", after.as_deref(), |key, entry| {
                    keys.extend(expired(&entry).then(|| key.to_owned()));
                    key.clone_into(&mut last);
                    seen += 1;
                    Ok(keys.len() < TOMBSTONES_PER_SLICE && seen < ENTRIES_PER_READ)
                })?;
                Ok((keys, (!complete).then_some(last)))
            });
            let (keys, last) = search.await?;
            if !keys.is_empty() {
                let removal = self.write(move |txn| {
                    let (mut state, mut inventory) =
                        (LocationState::load(txn, location)?, Inventory::open(txn, location)?);
                    let mut removals = Vec::new();
                    for key in keys {
                        removals.extend(inventory.get(&key)?.filter(expired).map(|_| (key, None)));
                    }
                    inventory.merge(&removals)?;
                    state.tombstones -= removals.len() as u64;
                    state.store(txn, location)
                });
                removal.await?;
            }
            after = last;
            if after.is_none() {
                break;
            }
        }
        Ok(())
    }
}
