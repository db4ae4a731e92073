//! One pass over a prefix: lists it in parallel ranges, applies what differs, and then infers the deletions.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::seen_keys::SeenKeys;
use super::splitter::Splitter;
use super::unseen_renames::{self, HeldRow, MAX_HELD_ROWS};
use super::{Call, Location, Part};
use crate::cache::{Applied, Checkpoint, Inventory, KeyRange, Lane, LocationState, Schedule};
use crate::model::Time;
use crate::model::codec::Codec;
use crate::model::disk::Coverage;
use crate::model::entry::Entry;
use crate::model::notice::{Action, Order, Sighting, Write};
use crate::model::rules::{Evidence, Source};
use crate::model::url::{Provider, is_folder_marker};
use crate::model::wire::Reconciled;
use crate::provider::{KeyOrder, Page, is_own};

const RANGES_AT_ONCE: usize = 64;
/// Each cut costs a call. A pass starts with this many, and earns one for every few pages.
const FREE_CUTS: u64 = 100;
const PAGES_PER_CUT: u64 = 4;
/// Where the size is known, a small pass starts with fewer, since it may be paid for every minute.
const KNOWN_KEYS_PER_FREE_CUT: u64 = 2000;

/// A shorter page says too little about the keys that follow.
const MIN_ROWS_TO_CUT: usize = 100;
const PAGES_PER_CHECKPOINT: u64 = 200;
const ROWS_PER_COMMIT: usize = 5000;
const ENTRIES_PER_READ: usize = 200_000;
const MAX_SKIPPED: usize = 10_000;

/// Parsing a page takes milliseconds, so it is done on threads that give way to those of notices and readers.
static BACKGROUND: LazyLock<Runtime> = LazyLock::new(|| {
    // Elsewhere than on Linux this would lower the whole process.
    let give_way = || _ = cfg!(target_os = "linux").then(|| rustix::process::nice(7));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_name("lister")
        .on_thread_start(give_way)
        .enable_all()
        .build();
    runtime.expect("the listing threads cannot be started")
});

pub(super) struct Scope {
    pub prefix: String,
    pub source: Source,
    pub renamed_from: Option<(String, Time)>,
    /// Only a full listing has one.
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Debug, thiserror::Error)]
#[error("the store listed keys out of order")]
struct OutOfOrder;

struct Pass {
    location: Arc<Location>,
    scope: Scope,
    /// Without one, the prefix is listed from its start in one go.
    order: Option<KeyOrder>,
    /// The last commit before the first request.
    began: u64,
    /// The ranges that this pass reads, and so the only ones in which it can infer deletions.
    covered: Vec<KeyRange>,
    free_cuts: u64,
    seen: SeenKeys,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// What is not yet committed of each range.
    ranges: BTreeMap<u64, KeyRange>,
    splitter: Splitter,
    cuts: u64,
    pages: u64,
    outcome: Reconciled,
    skipped: Vec<(String, String)>,
    held: Vec<HeldRow>,
}

impl Location {
    pub(super) async fn list(self: &Arc<Self>, scope: Scope) -> Result<Reconciled> {
        let schedule = Schedule::load(&self.cache.snapshot()?, self.id)?;
        let order = if schedule.unordered { None } else { self.connection.store.order().await };
        let mut pass = Pass::begin(self, scope, order).await?;
        let mut read = pass.read_all().await;
        if read.as_ref().is_err_and(|error| error.is::<OutOfOrder>()) {
            tracing::warn!(
                location = self.name,
                "the store lists out of order, so it is listed without key ranges from now on"
            );
            let id = self.id;
            self.cache.write(move |txn| txn.update_schedule(id, |schedule| schedule.unordered = true)).await?;
            let (scope, found) = (&pass.scope, pass.progress.lock().outcome.found);
            let (prefix, renamed_from, checkpoint) =
                (scope.prefix.clone(), scope.renamed_from.clone(), scope.checkpoint.clone());
            pass = Pass::begin(self, Scope { prefix, source: scope.source, renamed_from, checkpoint }, None).await?;
            pass.progress.lock().outcome.found = found;
            read = pass.read_all().await;
        }
        read?;
        let (listed, unlisted) = {
            let progress = pass.progress.lock();
            (progress.outcome.listed, progress.skipped.first().map(|(_, cause)| cause.clone()))
        };
        if listed == 0
            && schedule.anchor.is_some()
            && self.connection.store.anchor() != schedule.anchor
            && self.state()?.files > 0
        {
            bail!("{} is empty and no longer on its file system; mount that, or put a file in it", self.config.root);
        }
        if unlisted.is_some() || pass.scope.checkpoint.is_some() {
            self.set_trouble(Part::Unlisted, unlisted);
        }
        if pass.began > 0 {
            self.let_watch_catch_up().await;
            pass.infer_deletions().await?;
        }
        Ok(pass.progress.lock().outcome)
    }
}

impl Pass {
    async fn begin(location: &Arc<Location>, scope: Scope, order: Option<KeyOrder>) -> Result<Arc<Pass>> {
        let (id, prefix, full) = (location.id, scope.prefix.clone(), scope.checkpoint.is_some());
        let counting = location.cache.scan(move |view| {
            let (state, mut keys) = (LocationState::load(view, id)?, 0);
            if !full {
                Inventory::open(view, id)?.scan_raw(&prefix, None, |_, _| {
                    keys += 1;
                    Ok(true)
                })?;
            }
            Ok((state.tick, if full { state.files + state.settling } else { keys }))
        });
        let (began, keys) = counting.await?;
        let start = scope.checkpoint.clone().filter(|_| order.is_some());
        let Checkpoint { ranges: covered, listed } =
            start.unwrap_or(Checkpoint { ranges: vec![KeyRange::default()], listed: 0 });
        let (ranges, outcome) = ((0..).zip(covered.clone()).collect(), Reconciled { listed, ..Reconciled::default() });
        let progress = Mutex::new(Progress { ranges, outcome, ..Progress::default() });
        let unknown = matches!(scope.source, Source::FirstListing | Source::Rename);
        Ok(Arc::new(Pass {
            location: location.clone(),
            free_cuts: if unknown { FREE_CUTS } else { FREE_CUTS.min(keys / KNOWN_KEYS_PER_FREE_CUT) },
            scope,
            order,
            began,
            covered,
            seen: SeenKeys::with_room_for(keys),
            progress,
        }))
    }

    async fn read_all(self: &Arc<Self>) -> Result<()> {
        let (opened, mut waiting) = mpsc::unbounded_channel();
        (0..self.covered.len() as u64).try_for_each(|number| opened.send(number))?;
        let mut readers = JoinSet::new();
        while !(readers.is_empty() && waiting.is_empty()) {
            tokio::select! {
                Some(number) = waiting.recv() => drop(readers.spawn_on(self.clone().read_range(number, opened.clone()), BACKGROUND.handle())),
                Some(read) = readers.join_next() => if let Err(error) = read? {
                    readers.shutdown().await;
                    if !error.is::<OutOfOrder>() {
                        self.checkpoint().await?;
                    }
                    return Err(error);
                },
            }
        }
        Ok(())
    }

    async fn read_range(self: Arc<Self>, number: u64, opened: mpsc::UnboundedSender<u64>) -> Result<()> {
        let start = self.progress.lock().ranges[&number].after.clone();
        let (mut pages, mut previous) =
            (self.location.connection.store.list(&self.scope.prefix, start.as_deref()), start.clone());
        let mut fetched = self.fetch(&mut pages).await?;
        loop {
            let (mut page, asked) = fetched;
            self.clip(&mut page, number, previous.as_deref())?;
            if !page.last {
                self.split(&page, number, previous.as_deref())
                    .into_iter()
                    .try_for_each(|number| opened.send(number))?;
            }
            previous = page.rows.last().map(|(key, _)| key.clone()).or(previous);
            let last = page.last;
            let next = async { if last { Ok(None) } else { self.fetch(&mut pages).await.map(Some) } };
            let (applied, next) = tokio::join!(self.apply(page, asked), next);
            if self.advance(number, previous.clone().filter(|_| !last), last, applied?) {
                self.checkpoint().await?;
            }
            match next? {
                Some(next) => fetched = next,
                None => return Ok(()),
            }
        }
    }

    /// The next page, and the last commit before it was requested.
    async fn fetch(&self, pages: &mut futures::stream::BoxStream<'_, Result<Page>>) -> Result<(Page, u64)> {
        let asked = self.location.state()?.tick;
        self.location.vitals.count(Call::List);
        Ok((pages.try_next().await?.unwrap_or(Page { last: true, ..Page::default() }), asked))
    }

    /// Checks the page's order, and ends it where its range does.
    fn clip(&self, page: &mut Page, number: u64, previous: Option<&str>) -> Result<()> {
        let Some(order) = self.order else { return Ok(()) };
        let keys = previous.into_iter().chain(page.rows.iter().map(|(key, _)| key.as_str()));
        if !keys.is_sorted_by(|a, b| order.compare(a, b).is_le()) {
            return Err(OutOfOrder.into());
        }
        if let Some(through) = &self.progress.lock().ranges[&number].through {
            let inside = page.rows.partition_point(|(key, _)| order.compare(key, through).is_le());
            page.last |= inside < page.rows.len();
            page.rows.truncate(inside);
        }
        Ok(())
    }

    /// Hands parts of what is left of a range to new readers, and answers their numbers.
    fn split(&self, page: &Page, number: u64, after: Option<&str>) -> Vec<u64> {
        let Progress { ranges, splitter, cuts, pages, .. } = &mut *self.progress.lock();
        let room = RANGES_AT_ONCE
            .saturating_sub(ranges.len())
            .min((self.free_cuts + *pages / PAGES_PER_CUT).saturating_sub(*cuts) as usize);
        let Some(order) = self.order.filter(|_| page.rows.len() >= MIN_ROWS_TO_CUT) else {
            return Vec::new();
        };
        let keys: Vec<&str> = page.rows.iter().map(|(key, _)| key.as_str()).collect();
        let mut through = ranges[&number].through.clone();
        let mut chosen = splitter.cuts(&keys, &self.scope.prefix, (after, through.as_deref()), room);
        chosen.retain(|cut| {
            order.compare(cut, keys[keys.len() - 1]).is_gt()
                && through.as_ref().is_none_or(|end| order.compare(cut, end).is_lt())
        });
        chosen.sort_by(|a, b| order.compare(b, a));
        let mut opened = Vec::new();
        for cut in chosen {
            opened.push(self.covered.len() as u64 + *cuts);
            ranges.insert(
                self.covered.len() as u64 + *cuts,
                KeyRange { after: Some(cut.clone()), through: through.replace(cut) },
            );
            *cuts += 1;
        }
        ranges.entry(number).or_default().through = through;
        opened
    }

    /// Commits the rows that differ from the inventory, and answers how many files the page had.
    async fn apply(&self, page: Page, asked: u64) -> Result<(u64, Applied)> {
        let Pass { location, scope, .. } = self;
        if !page.skipped.is_empty() {
            let skipped = &mut self.progress.lock().skipped;
            skipped.extend(page.skipped);
            if skipped.len() > MAX_SKIPPED {
                // With no list of what was left out, nothing can count as deleted.
                skipped.truncate(1);
                skipped[0].0.clear();
            }
        }
        let is_file = |key: &str| !is_folder_marker(key) && !is_own(key) && key.starts_with(&scope.prefix);
        let mut rows: Vec<_> =
            page.rows.into_iter().filter_map(|(key, seen)| is_file(&key).then_some(key).zip(seen)).collect();
        let listed = rows.len() as u64;
        if self.order != Some(KeyOrder::Bytes) {
            rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        }
        let mut applied = Applied::default();
        let rows = self.keep_changed(rows)?;
        if !rows.is_empty() {
            let coverage = if scope.source == Source::FirstListing { Coverage::Ends } else { Coverage::Spread };
            let rows = location.connection.store.examine(rows, coverage).await?;
            location.let_watch_catch_up().await;
            let evidence = self.evidence(self.hold_strangers(rows, asked)?, asked)?;
            applied = location.cache.observe(Lane::Bulk, location.observations(evidence)).await?;
        }
        if page.last || self.progress.lock().held.len() >= MAX_HELD_ROWS {
            self.apply_held_rows().await?;
        }
        Ok((listed, applied))
    }

    fn keep_changed(&self, rows: Vec<(String, Sighting)>) -> Result<Vec<(String, Sighting)>> {
        let view = self.location.cache.snapshot()?;
        let (mut inventory, mut changed) = (Inventory::open(&view, self.location.id)?, Vec::new());
        for (key, seen) in rows {
            let entry = inventory.get(&key)?;
            if entry.is_some() {
                self.seen.insert(&key);
            }
            if !entry.is_some_and(|entry| self.tells_nothing_new(&seen, &entry)) {
                changed.push((key, seen));
            }
        }
        Ok(changed)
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

    async fn apply_held_rows(&self) -> Result<()> {
        let Pass { location, scope, .. } = self;
        let rows = std::mem::take(&mut self.progress.lock().held);
        if rows.is_empty() {
            return Ok(());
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
            let applied = location.cache.observe(Lane::Bulk, lot).await?;
            let outcome = &mut self.progress.lock().outcome;
            outcome.found += applied.announced;
            outcome.settling += applied.settling;
        }
        Ok(())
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

    /// Notes a committed page, and answers whether a checkpoint is due.
    fn advance(&self, number: u64, after: Option<String>, last: bool, (listed, applied): (u64, Applied)) -> bool {
        let progress = &mut *self.progress.lock();
        if last {
            progress.ranges.remove(&number);
        } else {
            progress.ranges.entry(number).or_default().after = after;
        }
        progress.pages += 1;
        progress.outcome.listed += listed;
        progress.outcome.found += applied.announced;
        progress.outcome.settling += applied.settling;
        if self.scope.checkpoint.is_some() {
            *self.location.vitals.listed.lock() = Some(progress.outcome.listed);
        }
        progress.pages.is_multiple_of(PAGES_PER_CHECKPOINT)
    }

    async fn checkpoint(&self) -> Result<()> {
        if self.scope.checkpoint.is_none() || self.order.is_none() {
            return Ok(());
        }
        let (id, checkpoint) = {
            let progress = self.progress.lock();
            (
                self.location.id,
                Checkpoint { ranges: progress.ranges.values().cloned().collect(), listed: progress.outcome.listed },
            )
        };
        Ok(self
            .location
            .cache
            .write(move |txn| txn.update_schedule(id, |schedule| schedule.checkpoint = Some(checkpoint)))
            .await?)
    }

    fn covers(&self, key: &str) -> bool {
        let order = self.order.unwrap_or(KeyOrder::Bytes);
        let within = |range: &KeyRange| {
            range.after.as_ref().is_none_or(|after| order.compare(key, after).is_gt())
                && range.through.as_ref().is_none_or(|through| order.compare(key, through).is_le())
        };
        self.covered.iter().any(within)
            && !self.progress.lock().skipped.iter().any(|(prefix, _)| key.starts_with(prefix))
    }

    /// A key is gone if the pass covered it and did not meet it, and nothing has been learned of it since.
    async fn infer_deletions(self: &Arc<Self>) -> Result<()> {
        let (location, mut after) = (&self.location, None::<String>);
        loop {
            let pass = self.clone();
            let searching = location.cache.scan(move |view| {
                let (mut gone, mut read, mut last) = (Vec::new(), 0, String::new());
                let complete = Inventory::open(view, pass.location.id)?.scan_raw(
                    &pass.scope.prefix,
                    after.as_deref(),
                    |key, entry| {
                        if !pass.seen.contains(key) {
                            let entry = Entry::from_bytes(entry)?;
                            if entry.touched <= pass.began && !entry.is_tombstone() && pass.covers(key) {
                                gone.push((
                                    key.to_owned(),
                                    Evidence::Seen { sighting: None, asked: pass.began, source: pass.scope.source },
                                ));
                            }
                        }
                        key.clone_into(&mut last);
                        read += 1;
                        Ok(gone.len() < ROWS_PER_COMMIT && read < ENTRIES_PER_READ)
                    },
                )?;
                Ok((gone, (!complete).then_some(last)))
            });
            let gone;
            (gone, after) = searching.await?;
            if !gone.is_empty() {
                let deleted = location.cache.observe(Lane::Bulk, location.observations(gone)).await?.deleted;
                self.progress.lock().outcome.vanished += deleted;
            }
            if after.is_none() {
                break;
            }
        }
        Ok(())
    }
}
