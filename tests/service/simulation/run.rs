//! One seed: a stretch of writes and faults, and then calm, after which everything must have caught up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use filetide::cache::{CACHE_FILE, Inventory};
use filetide::model::Time;
use filetide::model::clock::Clock;
use filetide::wire::{FileState, RunStatus};

use super::Sabotage;
use super::node::{COOLDOWN_SECONDS, Node, STREAMS};
use super::sink::Sink;
use super::store::Model;
use super::world::{FLAVOURS, Flavour, World, all_keys};

const STEPS: usize = 120;
const START: Time = Time(1_800_000_000_000);

pub struct Run {
    random: Rng,
    model: Arc<Model>,
    clock: Clock,
    /// How far the service's clock is from the store's, in milliseconds.
    skew: i64,
    latest_skew: i64,
    node: Node,
    sinks: [Sink; 3],
    /// The keys in runs that succeeded.
    triggered: BTreeSet<String>,
    last_run: u64,
    existing: BTreeSet<String>,
    backup: Option<tempfile::TempDir>,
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
        let (clock, existing) = (Clock::manual(world.now), world.objects.keys().cloned().collect());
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
        node.define_streams().await?;
        node.define_trigger("true").await?;
        model.world.lock().pass(Duration::from_secs(2));
        let (skew, latest_skew, sinks, triggered, last_run, backup, trace) = Default::default();
        Ok(Run { random, model, clock, skew, latest_skew, node, sinks, triggered, last_run, existing, backup, trace })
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
                self.node.cache.expire_tombstones(self.node.location.id, Time::NEVER).await?;
            }
            self.check_removals()?;
            self.note_runs()?;
            self.note_unplaced_deletes()?;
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
        let (roll, pick, location) = (self.random.u8(..100), self.random.usize(..60), self.node.location.clone());
        self.trace.push(format!("roll={roll} pick={pick}"));
        match roll {
            0..28 => self.model.world.lock().act(),
            28..44 => self.model.deliver(&location, 1 + pick % 5).await?,
            44..53 => _ = location.probe_due().await?,
            53..55 => _ = location.list_next_subtree().await?,
            55..58 => self.node.list_if_due().await?,
            58..61 if self.flavour() == Flavour::Listed => location.poll("in/").await?,
            58..61 => _ = location.list_everything(pick < 30).await?,
            61..79 => _ = self.work(pick % 3, pick < 50).await?,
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
            _ => self.back_up_or_restore().await?,
        }
        Ok(())
    }

    fn flavour(&self) -> Flavour {
        self.model.world.lock().flavour
    }

    /// Answers whether there was a batch. A worker that does not commit has died after writing to its sink.
    async fn work(&mut self, index: usize, commits: bool) -> Result<bool> {
        let stream = self.node.streams.handle(STREAMS[index]);
        let Some(batch) = stream.next(None, Duration::ZERO).await?.batch else { return Ok(false) };
        let files: Vec<_> = batch.files.iter().map(|file| format!("{}={}", file.key, file.version)).collect();
        self.trace.push(format!("{} batch {} {files:?}", STREAMS[index], batch.id));
        let report = self.sinks[index]
            .load(&batch, &self.model.world.lock(), index == 0)
            .map_err(|error| Violation(error.context(STREAMS[index])))?;
        if commits {
            stream.commit(report).await?;
        }
        Ok(true)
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
        let Some(folder) = self.backup.take() else {
            let folder = tempfile::tempdir()?;
            self.node.cache.back_up(&folder.path().join("backup")).await?;
            self.backup = Some(folder);
            return Ok(());
        };
        filetide::cache::restore(&folder.path().join("backup"), folder.path())?;
        self.model.world.lock().obscured.extend(all_keys());
        self.sinks.iter_mut().for_each(|sink| sink.compares_versions = true);
        self.last_run = 0;
        self.restart(Some(std::fs::read(folder.path().join(CACHE_FILE))?)).await
    }

    fn check_removals(&self) -> Result<()> {
        for (key, object) in self.model.removed.lock().drain(..) {
            let processed =
                self.sinks[1..].iter().all(|sink| sink.has(&key, |loaded| loaded.version == object.version));
            ensure!(
                processed && self.sinks[0].last(&key).is_some(),
                "cleanup removed {key} at {}, which was not processed",
                object.version
            );
            let archived = self
                .model
                .world
                .lock()
                .objects
                .iter()
                .any(|(name, copy)| name.starts_with("out/") && copy.version == object.version);
            ensure!(archived, "cleanup removed {key} without a copy");
        }
        Ok(())
    }

    fn note_unplaced_deletes(&self) -> Result<()> {
        let (view, keys) = (self.node.cache.snapshot()?, &mut self.model.world.lock().unplaced_deletes);
        keys.clear();
        Inventory::open(&view, self.node.location.id)?.scan("", None, |key, entry| {
            keys.extend(entry.removal.map(|_| key.to_owned()));
            Ok(true)
        })?;
        Ok(())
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
        if let Some(run) = runs.first().filter(|run| run.status == RunStatus::Succeeded && run.id > self.last_run) {
            for batch in row.run(&view, run.id)?.batches {
                self.triggered.extend(stream.members(&view, batch)?.into_iter().map(|file| file.key));
            }
            self.last_run = run.id;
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
                && !self.existing.contains(key)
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
        for _round in 0..4 {
            for index in 0..STREAMS.len() {
                while self.work(index, true).await? {}
            }
            self.take_in_everything().await?;
            self.node.trigger.retry_parked().await?;
            self.node.trigger.step(&mut Default::default()).await?;
            self.note_runs()?;
        }
        let (view, world) = (self.node.cache.snapshot()?, self.model.world.lock());
        let mut inventory = Inventory::open(&view, self.node.location.id)?;
        for (key, object) in world.objects.iter().filter(|(key, _)| key.starts_with("in/")) {
            ensure!(self.sinks[0].last(key).is_some(), "lost: {key}");
            let ordered =
                matches!(world.flavour, Flavour::Sequenced | Flavour::DataLake) && !world.obscured.contains(key);
            ensure!(
                !ordered || self.sinks[0].has(key, |loaded| loaded.life == object.life),
                "lost: {key} was deleted and written again as {object:?}"
            );
            ensure!(
                self.sinks[1].has(key, |loaded| loaded.version == object.version),
                "lost: the version {object:?} of {key}"
            );
            // Without its notices, a file that took an existing one's place is an overwrite.
            let may_be_existing = self.existing.contains(key)
                || world.obscured.contains(key)
                    && inventory.get(key)?.and_then(|entry| entry.file).is_some_and(|file| file.existing);
            ensure!(may_be_existing || self.triggered.contains(key), "no run had {key}");
        }
        for name in STREAMS {
            let (parked, ..) =
                self.node.streams.handle(name).row()?.files(&view, Some(FileState::Parked), None, 9, true)?;
            ensure!(parked.is_empty(), "no worker failed, yet {name} parked {parked:?}");
        }
        Ok(())
    }
}
