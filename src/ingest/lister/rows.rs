//! Commits what one page of a listing says that the inventory does not.

use anyhow::Result;

use super::Pass;
use super::absences::Contested;
use super::unseen_renames::{self, HeldRow, MAX_HELD_ROWS};
use crate::cache::{Applied, Inventory, KeyRange, Lane};
use crate::model::disk::Coverage;
use crate::model::entry::Entry;
use crate::model::notice::{Action, Order, Sighting, Write};
use crate::model::rules::{Evidence, Source};
use crate::model::url::{Provider, is_folder_marker};
use crate::provider::{KeyOrder, Page, is_own};

const ROWS_PER_COMMIT: usize = 5000;
const MAX_SKIPPED: usize = 10_000;

/// The rows of a page, by what is to be done with them.
#[derive(Default)]
struct Sorted {
    changed: Vec<(String, Sighting)>,
    contested: Vec<Contested>,
    /// All its keys, in byte order.
    keys: Vec<String>,
}

impl Pass {
    /// `range` has the keys that the page stands for. Answers how many files it had.
    pub(super) async fn apply(&self, page: Page, range: KeyRange, asked: u64) -> Result<(u64, Applied)> {
        let Pass { location, scope, .. } = self;
        self.note_skipped(page.skipped);
        let is_file = |key: &str| !is_folder_marker(key) && !is_own(key) && key.starts_with(&scope.prefix);
        let mut rows: Vec<_> =
            page.rows.into_iter().filter_map(|(key, seen)| is_file(&key).then_some(key).zip(seen)).collect();
        let listed = rows.len() as u64;
        if self.order != Some(KeyOrder::Bytes) {
            rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        }
        let Sorted { changed, contested, keys } = self.sort_out(rows)?;
        let mut applied = self.ask_store(contested).await?;
        if !changed.is_empty() {
            let coverage = if scope.source == Source::FirstListing { Coverage::Ends } else { Coverage::Spread };
            let rows = location.connection.store.examine(changed, coverage).await?;
            location.let_watch_catch_up().await;
            let evidence = self.evidence(self.hold_strangers(rows, asked)?, asked)?;
            applied += location.cache.observe(Lane::Bulk, location.observations(evidence)).await?;
        }
        if page.last || self.progress.lock().held.len() >= MAX_HELD_ROWS {
            applied += self.apply_held_rows().await?;
        }
        match self.order {
            _ if !self.may_find_absences() => {}
            Some(order) => applied += self.find_absent_from_page(&range, order, &keys, asked).await?,
            None => keys.into_iter().try_for_each(|key| self.seen.lock().insert(key))?,
        }
        Ok((listed, applied))
    }

    fn note_skipped(&self, new: Vec<(String, String)>) {
        let skipped = &mut self.progress.lock().skipped;
        skipped.extend(new);
        if skipped.len() > MAX_SKIPPED {
            // With no list of what was left out, nothing can count as deleted.
            skipped.truncate(1);
            skipped[0].0.clear();
        }
    }

    fn sort_out(&self, rows: Vec<(String, Sighting)>) -> Result<Sorted> {
        let view = self.location.cache.snapshot()?;
        let (mut inventory, mut sorted) = (Inventory::open(&view, self.location.id)?, Sorted::default());
        for (key, seen) in rows {
            match inventory.get(&key)? {
                Some(entry) if self.tells_nothing_new(&seen, &entry) => {
                    sorted.keys.push(key);
                    continue;
                }
                Some(entry) if may_be_stale(&seen, &entry) => {
                    sorted.contested.push(Contested { key: key.clone(), left_out: None });
                    sorted.keys.push(key);
                    continue;
                }
                _ => {}
            }
            if self.may_find_absences() {
                sorted.keys.push(key.clone());
            }
            sorted.changed.push((key, seen));
        }
        Ok(sorted)
    }

    fn tells_nothing_new(&self, seen: &Sighting, entry: &Entry) -> bool {
        let Some(file) = entry.file.as_ref().filter(|_| entry.open.is_none() && entry.doubt.is_none()) else {
            return false;
        };
        let untouched = seen
            .disk
            .as_ref()
            .is_none_or(|look| file.disk.as_ref().is_some_and(|disk| look.file.is_untouched_since(disk)));
        let brings_checksum = seen.checksum.is_some() && file.checksum.is_none();
        let may_be_promoted = file.existing && self.scope.source == Source::Rename;
        file.version == seen.version && untouched && !brings_checksum && !may_be_promoted
    }

    /// Answers the rows that can be applied at once.
    fn hold_strangers(&self, rows: Vec<(String, Sighting)>, asked: u64) -> Result<Vec<(String, Sighting)>> {
        if self.scope.source == Source::FirstListing || self.location.config.root.provider != Provider::Local {
            return Ok(rows);
        }
        let view = self.location.cache.snapshot()?;
        let (mut inventory, mut familiar) = (Inventory::open(&view, self.location.id)?, Vec::new());
        for (key, seen) in rows {
            if unseen_renames::is_stranger(&seen, inventory.get(&key)?.as_ref()) {
                self.progress.lock().held.push(HeldRow { key, seen, asked });
            } else {
                familiar.push((key, seen));
            }
        }
        Ok(familiar)
    }

    async fn apply_held_rows(&self) -> Result<Applied> {
        let Pass { location, scope, .. } = self;
        let rows = std::mem::take(&mut self.progress.lock().held);
        let mut applied = Applied::default();
        if rows.is_empty() {
            return Ok(applied);
        }
        let (id, prefix, source) = (location.id, scope.prefix.clone(), scope.source);
        let searching = location.cache.scan(move |view| Ok((unseen_renames::find(view, id, &prefix, &rows)?, rows)));
        let (renames, rows) = searching.await?;
        location.cache.observe(Lane::Bulk, location.observations(renames)).await?;
        let mut evidence = rows
            .into_iter()
            .map(|HeldRow { key, seen, asked }| (key, Evidence::Seen { sighting: Some(seen), asked, source }))
            .peekable();
        while evidence.peek().is_some() {
            let lot = location.observations(evidence.by_ref().take(ROWS_PER_COMMIT).collect());
            applied += location.cache.observe(Lane::Bulk, lot).await?;
        }
        Ok(applied)
    }

    fn evidence(&self, rows: Vec<(String, Sighting)>, asked: u64) -> Result<Vec<(String, Evidence)>> {
        let view = self.location.cache.snapshot()?;
        let mut inventory = Inventory::open(&view, self.location.id)?;
        let evidence = rows.into_iter().map(|(key, seen)| {
            let mut source = self.scope.source;
            if let Some((from, time)) = &self.scope.renamed_from {
                // Its time is from before the rename, so the first listing may have taken it for an existing file.
                if inventory
                    .get(&key)?
                    .and_then(|entry| entry.file)
                    .is_some_and(|file| file.existing && file.version == seen.version)
                {
                    let action = Action::Written(Write {
                        version: Some(seen.version),
                        size: Some(seen.size),
                        ..Write::default()
                    });
                    return Ok((key, Evidence::Notice { action, order: Order::Unknown, time: Some(*time) }));
                }
                // A file that was still open under its old name is not finished by the rename.
                if inventory
                    .get(&format!("{from}{}", &key[self.scope.prefix.len()..]))?
                    .is_some_and(|entry| entry.open.is_some())
                {
                    source = Source::Poll;
                }
            }
            Ok((key, Evidence::Seen { sighting: Some(seen), asked, source }))
        });
        evidence.collect()
    }
}

/// Whether a bucket's row would settle a doubt, or contradicts the entry and is no newer than what that knows.
fn may_be_stale(seen: &Sighting, entry: &Entry) -> bool {
    let is_older = match &entry.file {
        Some(file) => file.version != seen.version && seen.modified_at <= file.modified_at,
        None => entry.is_tombstone() && entry.last_discovered_at.is_some() && seen.modified_at <= entry.touched_at,
    };
    (is_older || entry.doubt.is_some()) && seen.disk.is_none()
}
