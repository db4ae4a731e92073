//! One pass over a prefix: lists it in parallel ranges, and applies what each page shows and what it lacks.

mod absences;
mod rows;
mod seen_keys;
mod span;
mod splitter;
mod unseen_renames;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::{Call, Location, Part};
use crate::cache::{Applied, Checkpoint, Inventory, KeyRange, LocationState, Schedule};
use crate::model::Time;
use crate::model::rules::Source;
use crate::model::wire::Reconciled;
use crate::provider::{Incomplete, KeyOrder, Page};
use seen_keys::SeenKeys;
use splitter::Splitter;
use unseen_renames::HeldRow;

const RANGES_AT_ONCE: usize = 64;
/// Each cut costs a call. A pass starts with this many, and earns one for every few pages.
const FREE_CUTS: u64 = 100;
const PAGES_PER_CUT: u64 = 4;
/// Where the size is known, a small pass starts with fewer, since it may be paid for every minute.
const KNOWN_KEYS_PER_FREE_CUT: u64 = 2000;

const PAGES_PER_CHECKPOINT: u64 = 200;
/// How often a pass reads on from a page that turned out to be incomplete.
const TRIES: usize = 3;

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

#[derive(Clone)]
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
    /// What the root stood on when it was last listed.
    anchor: Option<String>,
    /// The last commit before the first request.
    began: u64,
    /// The inventory had no key below the prefix then, so none can be missing from the listing.
    began_empty: bool,
    first_ranges: u64,
    free_cuts: u64,
    /// Only a pass without an order needs them.
    seen: Mutex<SeenKeys>,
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

impl Progress {
    fn count(&mut self, applied: Applied) {
        self.outcome.found += applied.announced;
        self.outcome.vanished += applied.deleted;
        self.outcome.settling += applied.settling;
    }
}

impl Location {
    pub(super) async fn list(self: &Arc<Self>, scope: Scope) -> Result<Reconciled> {
        let schedule = Schedule::load(&self.cache.snapshot()?, self.id)?;
        let order = if schedule.unordered { None } else { self.timed(self.connection.store.order()).await };
        let mut pass = Pass::begin(self, scope, order, schedule.anchor.clone()).await?;
        let mut read = pass.read_until_complete().await;
        let is_out_of_order = read.as_ref().is_err_and(|error| error.is::<OutOfOrder>());
        if is_out_of_order {
            let note = "the store lists out of order, so it is listed without key ranges from now on";
            tracing::warn!(location = self.name, "{note}");
            let id = self.id;
            self.cache.write(move |txn| txn.update_schedule(id, |schedule| schedule.unordered = true)).await?;
        }
        // A store that lists in an order of its own can have pages in byte order that skip keys.
        let skips_keys = order.is_some() && read.as_ref().is_err_and(|error| error.is::<Incomplete>());
        if is_out_of_order || skips_keys {
            let so_far = pass.progress.lock().outcome;
            pass = Pass::begin(self, pass.scope.clone(), None, schedule.anchor).await?;
            pass.progress.lock().outcome = Reconciled { listed: 0, settling: 0, ..so_far };
            read = pass.read_until_complete().await;
        }
        read?;
        let progress = pass.progress.lock();
        let unlisted = progress.skipped.first().map(|(_, cause)| cause.clone());
        if unlisted.is_some() || pass.scope.checkpoint.is_some() {
            self.set_trouble(Part::Unlisted, unlisted);
        }
        Ok(progress.outcome)
    }
}

impl Pass {
    async fn begin(
        location: &Arc<Location>,
        scope: Scope,
        order: Option<KeyOrder>,
        anchor: Option<String>,
    ) -> Result<Arc<Pass>> {
        let (id, prefix) = (location.id, scope.prefix.clone());
        let counting = location.cache.read(move |view| {
            let mut keys = 0;
            Inventory::open(view, id)?.scan_raw(&prefix, None, |_, _| {
                keys += 1;
                Ok(keys < FREE_CUTS * KNOWN_KEYS_PER_FREE_CUT)
            })?;
            Ok((LocationState::load(view, id)?.tick, keys))
        });
        let (began, keys) = counting.await?;
        let start = scope.checkpoint.clone().filter(|_| order.is_some());
        let Checkpoint { ranges, listed } =
            start.unwrap_or(Checkpoint { ranges: vec![KeyRange::default()], listed: 0 });
        let size_is_unknown = matches!(scope.source, Source::FirstListing | Source::Rename);
        Ok(Arc::new(Pass {
            location: location.clone(),
            free_cuts: if size_is_unknown { FREE_CUTS } else { keys / KNOWN_KEYS_PER_FREE_CUT },
            scope,
            order,
            anchor,
            began,
            began_empty: keys == 0,
            first_ranges: ranges.len() as u64,
            seen: Mutex::new(SeenKeys::new(location.cache.scratch_folder())),
            progress: Mutex::new(Progress {
                ranges: (0..).zip(ranges).collect(),
                outcome: Reconciled { listed, ..Reconciled::default() },
                ..Progress::default()
            }),
        }))
    }

    fn may_find_absences(&self) -> bool {
        !self.began_empty
    }

    async fn read_until_complete(self: &Arc<Self>) -> Result<()> {
        for _ in 1..TRIES {
            match self.read_rest().await {
                Err(error) if error.is::<Incomplete>() => tracing::warn!(location = self.location.name, "{error}"),
                read => return read,
            }
        }
        self.read_rest().await
    }

    async fn read_rest(self: &Arc<Self>) -> Result<()> {
        if self.order.is_some() {
            return self.read_ranges().await;
        }
        {
            let progress = &mut *self.progress.lock();
            progress.ranges = [(0, KeyRange::default())].into();
            (progress.outcome.listed, progress.outcome.settling) = (0, 0);
        }
        self.read_ranges().await?;
        let (location, listed) = (&self.location, self.progress.lock().outcome.listed);
        let is_unmounted = self.anchor.is_some() && location.connection.store.anchor() != self.anchor;
        if listed == 0 && is_unmounted && location.state()?.files > 0 {
            let root = &location.config.root;
            bail!("{root} is empty and no longer on its file system; mount that, or put a file in it");
        }
        if self.may_find_absences() {
            let pass = self.clone();
            let mut searching = JoinSet::new();
            searching.spawn_on(async move { pass.find_absent_from_pass().await }, BACKGROUND.handle());
            for applied in searching.join_all().await {
                self.progress.lock().count(applied?);
            }
        }
        Ok(())
    }

    async fn read_ranges(self: &Arc<Self>) -> Result<()> {
        let (opened, mut waiting) = mpsc::unbounded_channel();
        self.progress.lock().ranges.keys().try_for_each(|&number| opened.send(number))?;
        let most_readers = self.location.connection.store.pacing().readers;
        let mut readers = JoinSet::new();
        while !(readers.is_empty() && waiting.is_empty()) {
            tokio::select! {
                Some(number) = waiting.recv(), if readers.len() < most_readers => {
                    readers.spawn_on(self.clone().read_range(number, opened.clone()), BACKGROUND.handle());
                }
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

    /// A range moves past a page only once its rows and its deletions are committed, so no interruption loses either.
    async fn read_range(self: Arc<Self>, number: u64, opened: mpsc::UnboundedSender<u64>) -> Result<()> {
        let start = self.progress.lock().ranges[&number].after.clone();
        let mut pages = self.location.connection.store.list(&self.scope.prefix, start.as_deref());
        let mut previous = start.clone();
        let mut fetched = self.fetch(&mut pages).await?;
        loop {
            let (mut page, asked) = fetched;
            self.clip(&mut page, number, previous.as_deref())?;
            let last = page.last;
            if !last {
                for number in self.split(&page, number, previous.as_deref()) {
                    opened.send(number)?;
                }
            }
            let after = previous.clone();
            previous = page.rows.last().map(|(key, _)| key.clone()).or(previous);
            let through = match last {
                true => self.progress.lock().ranges[&number].through.clone(),
                // A page that has no rows and goes on stands for no keys.
                false => Some(previous.clone().unwrap_or_default()),
            };
            let applying = self.apply(page, KeyRange { after, through }, asked);
            let next = async { if last { Ok(None) } else { self.fetch(&mut pages).await.map(Some) } };
            let (applied, next) = match self.location.connection.store.pacing().reads_ahead {
                true => tokio::join!(applying, next),
                false => (applying.await, next.await),
            };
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
        let page = self.location.timed(pages.try_next()).await?;
        Ok((page.unwrap_or(Page { last: true, ..Page::default() }), asked))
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
        let Some(order) = self.order.filter(|_| page.rows.len() >= self.location.connection.store.pacing().rows_to_cut)
        else {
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
            opened.push(self.first_ranges + *cuts);
            ranges.insert(
                self.first_ranges + *cuts,
                KeyRange { after: Some(cut.clone()), through: through.replace(cut) },
            );
            *cuts += 1;
        }
        ranges.entry(number).or_default().through = through;
        opened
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
        progress.count(applied);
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
}
