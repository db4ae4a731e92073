//! One seed: a stretch of writes and faults, and then calm, after which everything must have caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use filetide::cache::{CACHE_FILE, Inventory, Schedule};
use filetide::model::Time;
use filetide::model::clock::Clock;
use filetide::wire::{File, FileState, ReplayRequest, RunStatus};

use super::Sabotage;
use super::node::{CLEANER, COOLDOWN_SECONDS, Node, SCOPES, STREAMS};
use super::oracle::Consumers;
use super::sink::Mishap;
use super::store::Model;
use super::world::{FLAVOURS, Flavour, World, all_keys};

/// In the trace while a listing that was cut into ranges waits to be resumed.
pub const SPLIT_AND_INTERRUPTED: &str = " ranges-to-resume";
const STEPS: usize = 150;
const START: Time = Time(1_800_000_000_000);

pub struct Run {
    random: Rng,
    model: Arc<Model>,
    clock: Clock,
    /// How far the service's clock is from the store's, in milliseconds.
    skew: i64,
    latest_skew: i64,
    node: Node,
    /// Notices are delivered as soon as they are sent, so that the store hides little and the checks are strict.
    prompt: bool,
    consumers: Consumers,
    /// The files of every batch that was ever offered, by history and id. No restore takes these back.
    batches: BTreeMap<(String, u64), Vec<File>>,
    /// The keys and versions that were there at the start.
    existing: BTreeSet<(String, String)>,
    backup: Option<(tempfile::TempDir, Consumers)>,
    pub trace: Vec<String>,
}

/// A broken promise, as opposed to a call that failed because of a fault.
#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Violation(anyhow::Error);

impl Run {
    pub async fn new(seed: u64, sabotage: Option<Sabotage>) -> Result<Run> {
        let mut random = Rng::with_seed(seed);
        let mut world = World::new(FLAVOURS[(seed % 6) as usize], random.fork(), START);
        (0..random.usize(..6)).for_each(|_| world.act());
        world.pass(Duration::from_secs(1000));
        (world.loss, world.obscured) = (*random.choice(&[0.0, 0.0, 0.1]).unwrap(), BTreeSet::new());
        world.blurred.clear();
        let clock = Clock::manual(world.now);
        let existing = world.ever_written.clone();
        let (disk, location, removed, stale_objects) = Default::default();
        let model = Arc::new(Model {
            world: world.into(),
            disk,
            location,
            sabotage,
            unordered: random.u8(..5) == 0,
            faulty: true.into(),
            removed,
            stale_objects,
        });
        let node = Node::start(&model, &clock).await?;
        for index in 0..STREAMS.len() {
            node.define_stream(index, 0).await?;
        }
        node.define_trigger("true").await?;
        let mut run = Run {
            prompt: random.bool(),
            random,
            model,
            clock,
            skew: 0,
            latest_skew: 0,
            node,
            consumers: Consumers::new(),
            batches: BTreeMap::new(),
            existing,
            backup: None,
            trace: Vec::new(),
        };
        run.import().await?;
        run.model.world.lock().pass(Duration::from_secs(2));
        Ok(run)
    }

    /// One stream takes over from a loader that had some of the existing files.
    async fn import(&mut self) -> Result<()> {
        let (index, mut urls) = (self.random.usize(..CLEANER), Vec::new());
        for (key, object) in &self.model.world.lock().objects {
            if self.random.bool() {
                self.consumers.sinks[index].import(key, object);
                urls.push(format!("s3://lake/{key}"));
            }
        }
        if self.random.bool() {
            *self.model.faulty.lock() = false;
            self.node.location.list_everything(true).await?;
            *self.model.faulty.lock() = true;
        }
        self.node.streams.handle(STREAMS[index].0).import(urls).await?;
        Ok(())
    }

    pub async fn play(&mut self) -> Result<()> {
        for step in 0..STEPS {
            if step % 10 == 0 {
                *self.model.stale_objects.lock() = self.model.world.lock().objects.clone();
            }
            let crashes = self.random.u8(..15) == 0;
            self.model.disk.0.lock().syncs_left = crashes.then(|| self.random.u32(..5));
            self.pass(0);
            let outcome = self.step().await;
            if let Err(error) = outcome
                && error.is::<Violation>()
            {
                return Err(error);
            }
            if crashes {
                self.restart(None).await?;
            }
            if self.model.sabotage == Some(Sabotage::DropTombstones) {
                self.node.cache.expire_tombstones(self.node.location.id, Time::NEVER, Time::NEVER).await?;
            }
            self.check_removals()?;
            self.note_runs()?;
            if let Ok(key) = std::env::var("FILETIDE_KEY") {
                let (entry, world) = (
                    Inventory::open(&self.node.cache.snapshot()?, self.node.location.id)?.get(&key)?,
                    self.model.world.lock(),
                );
                println!(
                    "{:?} {entry:?}",
                    world.objects.get(&key).map(|object| (&object.version, object.life, object.open))
                );
            }
            let (world, state) = (self.model.world.lock(), self.node.location.state()?);
            let objects: Vec<_> = world
                .objects
                .iter()
                .filter(|(key, _)| key.starts_with("in/"))
                .map(|(key, object)| format!("{}={}/{}", &key[3..], object.version, object.life))
                .collect();
            self.trace.last_mut().unwrap().push_str(&format!(
                " crash={crashes} head={} queued={} {}",
                state.head,
                world.queue.len(),
                objects.join(" ")
            ));
        }
        self.calm_down().await
    }

    fn pass(&mut self, seconds: u64) {
        let mut world = self.model.world.lock();
        world.pass(Duration::from_millis(1000 * seconds + 5));
        self.clock.set(Time(world.now.0 + self.skew));
    }

    async fn step(&mut self) -> Result<()> {
        let (roll, pick, location) = (self.random.u8(..115), self.random.usize(..60), self.node.location.clone());
        let schedule = location.cache.snapshot().and_then(|view| Schedule::load(&view, location.id));
        let ranges = schedule.ok().and_then(|schedule| schedule.checkpoint).map_or(0, |it| it.ranges.len());
        self.trace.push(format!("roll={roll} pick={pick}{}", if ranges > 1 { SPLIT_AND_INTERRUPTED } else { "" }));
        match roll {
            0..28 => {
                self.model.world.lock().act();
                if self.prompt {
                    self.model.deliver(&location, usize::MAX).await?;
                    location.probe_due().await?;
                }
            }
            28..44 => self.model.deliver(&location, 1 + pick % 5).await?,
            44..53 => _ = location.probe_due().await?,
            53..55 => _ = location.list_next_subtree().await?,
            55..58 => self.node.list_if_due().await?,
            58..61 if self.flavour() == Flavour::Listed => location.poll("in/").await?,
            58..61 => _ = location.list_everything(pick < 30).await?,
            61..79 | 100..107 => _ = self.work(pick % STREAMS.len(), pick < 50, None).await?,
            79..83 => _ = self.node.streams.handle("cleaner").clean(false).await?,
            83..88 => _ = self.node.trigger.step(&mut self.node.watching).await?,
            88..89 => self.node.define_trigger(if pick < 30 { "true" } else { "false" }).await?,
            89..95 => self.pass([1, 61, 301, 1000, 1000, 90_000][pick % 6]),
            95..96 => self.pass(86_400 * (pick as u64 % 25)),
            96..97 => {
                self.skew += (pick as i64 - 30) * 240_000;
                self.latest_skew = self.latest_skew.max(self.skew);
            }
            97..99 => self.node.forget_what_has_expired().await?,
            107..110 => {
                let mishap = [Mishap::Fails, Mishap::CallsItMissing, Mishap::CallsItSuperseded][pick % 3];
                self.work(pick % STREAMS.len(), true, Some(mishap)).await?;
            }
            110 => self.retry(pick % STREAMS.len()).await?,
            111 => {
                _ = self.node.streams.handle(STREAMS[pick % STREAMS.len()].0).replay(ReplayRequest::default()).await?
            }
            112..114 => {
                self.consumers.narrowed.insert(pick % CLEANER);
                self.node.define_stream(pick % CLEANER, pick % SCOPES.len()).await?;
            }
            99 | 114.. => self.back_up_or_restore().await?,
        }
        Ok(())
    }

    fn flavour(&self) -> Flavour {
        self.model.world.lock().flavour
    }

    /// Answers whether there was a batch. A worker that does not commit has died after writing to its sink.
    async fn work(&mut self, index: usize, commits: bool, mishap: Option<Mishap>) -> Result<bool> {
        let name = STREAMS[index].0;
        let stream = self.node.streams.handle(name);
        let Some(batch) = stream.next(None, Duration::ZERO, &|_| true).await?.batch else { return Ok(false) };
        let shown = |file: &File| {
            format!("{}={} for {:?}", file.key, file.version, file.replaced.as_ref().map(|it| &it.version))
        };
        let files: Vec<_> = batch.files.iter().map(shown).collect();
        self.trace.push(format!("{name} batch {} {files:?} {mishap:?}", batch.id));
        let first = self.batches.entry((batch.history.clone(), batch.id)).or_insert_with(|| batch.files.clone());
        if *first != batch.files {
            return Err(Violation(anyhow::anyhow!("batch {} of {name} changed from {first:?}", batch.id)).into());
        }
        let report = self.consumers.sinks[index]
            .load(&batch, &self.model.world.lock(), mishap)
            .map_err(|error| Violation(error.context(name)))?;
        if commits {
            stream.commit(report).await?;
        }
        Ok(true)
    }

    /// The keys and versions that a stream shows its user as parked.
    fn parked(&self, index: usize) -> Result<BTreeSet<(String, String)>> {
        let (view, row) = (self.node.cache.snapshot()?, self.node.streams.handle(STREAMS[index].0).row()?);
        let (parked, ..) = row.files(&view, Some(FileState::Parked), None, 99, true)?;
        ensure!(parked.len() as u64 == row.counts.parked, "{} files count as parked: {parked:?}", row.counts.parked);
        Ok(parked.into_iter().map(|record| (record.file.key, record.file.version)).collect())
    }

    async fn retry(&mut self, index: usize) -> Result<()> {
        let parked = self.parked(index)?;
        self.consumers.sinks[index].asked_for.extend(parked.into_iter().map(|(key, _)| key));
        self.node.streams.handle(STREAMS[index].0).retry(None).await?;
        Ok(())
    }

    async fn restart(&mut self, image: Option<Vec<u8>>) -> Result<()> {
        self.model.disk.0.lock().off = true;
        self.node.cache.close().await;
        self.model.disk.power_up(self.random.u64(..));
        if let Some(image) = image {
            self.model.disk.0.lock().bytes = image;
        }
        self.node = Node::start(&self.model, &self.clock)
            .await
            .context("the cache does not open after a crash")
            .map_err(Violation)?;
        Ok(())
    }

    async fn back_up_or_restore(&mut self) -> Result<()> {
        let Some((folder, consumers)) = self.backup.take() else {
            let folder = tempfile::tempdir()?;
            self.node.cache.back_up(&folder.path().join("backup")).await?;
            self.model.world.lock().since_backup.clear();
            self.backup = Some((folder, self.consumers.clone()));
            return Ok(());
        };
        filetide::cache::restore(&folder.path().join("backup"), folder.path())?;
        self.consumers = consumers;
        let acknowledged = std::mem::take(&mut self.model.world.lock().since_backup);
        acknowledged.iter().for_each(|notice| self.model.world.lock().lose(notice));
        self.restart(Some(std::fs::read(folder.path().join(CACHE_FILE))?)).await
    }

    fn check_removals(&self) -> Result<()> {
        let world = self.model.world.lock();
        self.model
            .removed
            .lock()
            .drain(..)
            .try_for_each(|(key, object)| self.consumers.check_removal(&key, &object, &world))
    }

    fn note_runs(&mut self) -> Result<()> {
        let (view, row, stream) =
            (self.node.cache.snapshot()?, self.node.trigger.row()?, self.node.trigger.stream.row()?);
        let runs = row.runs(&view, 2)?;
        if let [run, earlier] = &runs[..] {
            ensure!(
                run.started_at.since(earlier.finished_at.context("two runs at once")?).as_secs() >= COOLDOWN_SECONDS,
                "a run broke the cooldown"
            );
        }
        if let Some(run) =
            runs.first().filter(|run| run.status == RunStatus::Succeeded && run.id > self.consumers.last_run)
        {
            for batch in row.run(&view, run.id)?.batches {
                let files = stream.members(&view, batch)?;
                self.consumers.triggered.extend(files.into_iter().map(|file| (file.key, file.version)));
            }
            self.consumers.last_run = run.id;
        }
        Ok(())
    }

    async fn take_in_everything(&mut self) -> Result<()> {
        let location = self.node.location.clone();
        self.model.deliver(&location, usize::MAX).await?;
        for _ in 0..4 {
            while location.list_next_subtree().await? {}
            self.pass(301);
            location.probe_due().await?;
        }
        Ok(())
    }

    fn check_inventory(&self, stage: &str, counts: impl Fn(&World, &str) -> bool) -> Result<()> {
        let (view, world) = (self.node.cache.snapshot()?, self.model.world.lock());
        let mut inventory = Inventory::open(&view, self.node.location.id)?;
        for key in all_keys().filter(|key| counts(&world, key)) {
            let entry = inventory.get(&key)?.unwrap_or_default();
            let (known, real) =
                (entry.file.as_ref().map(|file| &file.version), world.objects.get(&key).map(|object| &object.version));
            ensure!(known == real, "{stage}, {key} is {real:?} and the inventory has {entry:?}");
        }
        Ok(())
    }

    async fn calm_down(&mut self) -> Result<()> {
        // A clock that was set back delays whatever was already scheduled.
        self.skew = self.latest_skew;
        *self.model.faulty.lock() = false;
        self.model.disk.0.lock().syncs_left = None;
        self.take_in_everything().await?;
        // An open file grows without notices.
        let told = |world: &World, key: &str| {
            !world.obscured.contains(key)
                && self.existing.iter().all(|(existing, _)| existing != key)
                && world.objects.get(key).is_none_or(|object| !object.open)
        };
        self.check_inventory("from notices alone", told)?;
        for _day in 0..2 {
            self.pass(2 * 86_400);
            self.node.list_if_due().await?;
            self.take_in_everything().await?;
        }
        self.check_inventory("after the daily listing", |_, _| true)?;

        self.node.define_trigger("true").await?;
        for index in 0..STREAMS.len() {
            self.node.define_stream(index, 0).await?;
        }
        for _round in 0..4 {
            for index in 0..STREAMS.len() {
                while self.work(index, true, None).await? {}
            }
            self.take_in_everything().await?;
            self.node.trigger.retry_parked().await?;
            self.node.trigger.step(&mut Default::default()).await?;
            self.note_runs()?;
        }
        let world = self.model.world.lock();
        for index in 0..STREAMS.len() {
            self.consumers.check_stream(index, &self.parked(index)?, &world)?;
        }
        self.consumers.check_runs(&self.existing, &world)
    }
}
