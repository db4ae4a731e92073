//! The real watch on a real folder, moved one round at a time, so that it falls behind its writers in every way.
//!
//! Each line that is written is unique, and the checks go by lines alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use fastrand::Rng;
use filetide::cache::{Cache, Inventory};
use filetide::config::{Config, Surroundings};
use filetide::ingest::{Location, Sites};
use filetide::model::Interval;
use filetide::model::clock::Clock;
use filetide::provider::{self, Capacity, Connection, Delivery, Queue, QueueFacts};
use filetide::stream::{Stream, Streams};
use filetide::wire::{CleanSource, CleanupMode, CommitRequest, Overwrites, Replaced, Reported, StreamOptions};
use tokio::sync::watch;

const STEPS: usize = 150;
const KEYS: [&str; 6] = ["a", "b", "c", "d/a", "d/b", "e/a"];
const SETTLED: Duration = Duration::from_secs(11);

/// A watch that takes in its reports only when it is told to, or when something waits for it.
struct SteppedWatch {
    watch: Arc<dyn Queue>,
    location: OnceLock<Weak<Location>>,
}

impl SteppedWatch {
    /// Answers whether there was anything.
    async fn round(&self) -> Result<bool> {
        let location = self.location.get().and_then(Weak::upgrade).context("the location is gone")?;
        let delivery = self.watch.receive(false).await?;
        let eventful = delivery.gap || !delivery.messages.is_empty();
        location.commit_delivery(delivery).await?.context("a watch acknowledges")?.await?;
        Ok(eventful)
    }
}

#[async_trait]
impl Queue for SteppedWatch {
    fn capacity(&self) -> Capacity {
        self.watch.capacity()
    }

    async fn receive(&self, patient: bool) -> Result<Delivery> {
        self.watch.receive(patient).await
    }

    async fn inspect(&self) -> Result<QueueFacts> {
        self.watch.inspect().await
    }

    async fn flush(&self) {
        while self.round().await.unwrap() || self.round().await.unwrap() {}
    }
}

struct Node {
    cache: Cache,
    location: Arc<Location>,
    watch: Arc<SteppedWatch>,
    stream: Arc<Stream>,
    _sites: watch::Sender<Arc<Sites>>,
}

impl Node {
    /// It lists the folder before anything else, as the service does at each start.
    async fn start(folder: &std::path::Path, disk: &super::disk::Disk, clock: &Clock) -> Result<Node> {
        let text = "[locations.lake]\nurl = 'in'\nallow_cleanup = true";
        let config = Config::parse(text, &Surroundings { folder, variable: &|_| None })?;
        let (cache, own) = (disk.open(clock)?, &config.locations["lake"]);
        let connection = provider::connect("lake", own, &folder.join("data")).await?;
        let watch = Arc::new(SteppedWatch { watch: connection.queue.clone().unwrap(), location: OnceLock::new() });
        let connection = Connection { queue: Some(watch.clone()), ..connection };
        let location = Location::enable("lake", own, connection, &cache, config.retention.0).await?;
        watch.location.get_or_init(|| Arc::downgrade(&location));
        watch.round().await?;
        location.list_everything(true).await?;
        let sites =
            watch::Sender::new(Arc::new(Sites { config, locations: [("lake".into(), location.clone())].into() }));
        let stream = Streams::new(cache.clone(), sites.subscribe()).handle("s");
        Ok(Node { cache, location, watch, stream, _sites: sites })
    }
}

pub struct FolderRun {
    random: Rng,
    folder: tempfile::TempDir,
    disk: super::disk::Disk,
    clock: Clock,
    /// Absent while the service is down.
    node: Option<Node>,
    lines_written: u32,
    /// The files that a writer has open, by inode.
    open: BTreeMap<u64, File>,
    /// The inodes of resumed copies.
    resumed: BTreeSet<u64>,
    /// Every content that a file has had while no writer had it open.
    finished: BTreeSet<String>,
    table: Vec<(Replaced, String)>,
    pub trace: Vec<String>,
}

impl FolderRun {
    pub async fn new(seed: u64) -> Result<FolderRun> {
        let (folder, disk) = (tempfile::tempdir()?, super::disk::Disk::default());
        fs::create_dir(folder.path().join("in"))?;
        let clock = Clock::manual(SystemTime::now().into());
        let node = Node::start(folder.path(), &disk, &clock).await?;
        let clean_source = CleanSource {
            mode: CleanupMode::Move,
            retention: Interval::seconds(20),
            move_destination: Some(folder.path().join("archive").display().to_string()),
        };
        let options = StreamOptions {
            allow_overwrites: Overwrites::AsNew,
            max_files_per_batch: 2,
            clean_source,
            ..StreamOptions::new(folder.path().join("in").display().to_string())
        };
        node.stream.put(options).await?;
        let (open, resumed, finished, table, trace) = Default::default();
        let (random, node) = (Rng::with_seed(seed), Some(node));
        Ok(FolderRun { random, folder, disk, clock, node, lines_written: 0, open, resumed, finished, table, trace })
    }

    pub async fn play(&mut self) -> Result<()> {
        for _ in 0..STEPS {
            if self.random.bool() {
                self.write().await?
            } else {
                self.serve().await?
            }
            if let (Ok(key), Some(node)) = (std::env::var("FILETIDE_KEY"), &self.node) {
                let entry = Inventory::open(&node.cache.snapshot()?, node.location.id)?.get(&key)?;
                self.trace.push(format!("  {entry:?}"));
            }
            for key in KEYS.into_iter().filter(|key| !self.is_open(key)).collect::<Vec<_>>() {
                self.finished.extend(fs::read_to_string(self.path(key)));
            }
        }
        self.calm_down().await
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.path().join("in").join(key)
    }

    fn inode(&self, key: &str) -> Option<u64> {
        self.path(key).metadata().ok().map(|metadata| metadata.ino())
    }

    fn is_open(&self, key: &str) -> bool {
        self.inode(key).is_some_and(|inode| self.open.contains_key(&inode))
    }

    fn line(&mut self) -> String {
        self.lines_written += 1;
        format!("{:04}\n", self.lines_written)
    }

    fn append(&mut self, key: &str) -> Result<File> {
        let mut file = File::options().append(true).create(true).open(self.path(key))?;
        file.write_all(self.line().as_bytes())?;
        Ok(file)
    }

    /// Something that a writer does.
    async fn write(&mut self) -> Result<()> {
        let (key, other) = (self.random.choice(KEYS).unwrap(), self.random.choice(KEYS).unwrap());
        let (path, other_path, roll) = (self.path(key), self.path(other), self.random.u8(..13));
        let (exists, is_open) = (path.exists(), self.is_open(key));
        self.trace.push(format!("write {roll} on {key} ({exists}, open {is_open}), other {other}"));
        fs::create_dir_all(path.parent().unwrap())?;
        match roll {
            0 | 1 if is_open => _ = self.open.remove(&self.inode(key).unwrap()),
            0 => {
                let file = self.append(key)?;
                self.open.insert(file.metadata()?.ino(), file);
            }
            2 if !is_open => fs::write(&path, self.line())?,
            3 if !is_open => {
                // As rsync does, to overwrite a file or to resume it.
                let resumes = self.random.bool() && self.node.is_some();
                let kept = if resumes { fs::read_to_string(&path).unwrap_or_default() } else { String::new() };
                fs::write(self.path(".temporary"), kept + &self.line())?;
                if self.random.bool() {
                    self.let_watch_see().await;
                }
                fs::rename(self.path(".temporary"), &path)?;
                if resumes {
                    self.resumed.extend(self.inode(key));
                    self.let_watch_see().await;
                }
            }
            4 | 5 if exists && other_path.parent().unwrap().exists() => self.rename(key, key, other).await?,
            6 if exists => fs::remove_file(&path)?,
            7 if exists => fs::set_permissions(&path, fs::Permissions::from_mode(0o600 + self.random.u32(..8)))?,
            8 if self.path("d").exists() && !self.path("e/a").exists() && !self.path("d/b").exists() => {
                self.rename("d/a", "d", "e").await?
            }
            9 if exists && !is_open => {
                // As tar does. A worker could not tell the two versions apart, so none comes before the service has.
                let time = path.metadata()?.modified()?;
                fs::remove_file(&path)?;
                self.append(key)?.set_modified(time)?;
                self.take_in_everything().await?;
            }
            _ => drop(self.append(key)?),
        }
        Ok(())
    }

    /// A resumed copy has a new inode, so nothing but the watch's report can tie it to its beginning under another name.
    async fn rename(&mut self, key: &str, from: &str, to: &str) -> Result<()> {
        let needs_watch = self.inode(key).is_some_and(|inode| self.resumed.contains(&inode));
        if !needs_watch || self.node.is_some() {
            fs::rename(self.path(from), self.path(to))?;
        }
        if needs_watch {
            self.let_watch_see().await;
        }
        Ok(())
    }

    async fn let_watch_see(&self) {
        if let Some(node) = &self.node {
            node.watch.flush().await;
        }
    }

    /// Something that the service or its worker does.
    async fn serve(&mut self) -> Result<()> {
        let roll = self.random.u8(..20);
        self.trace.push(format!("serve {roll}, up {}", self.node.is_some()));
        let Some(node) = &self.node else {
            if roll < 10 {
                self.node = Some(Node::start(self.folder.path(), &self.disk, &self.clock).await?);
            }
            return Ok(());
        };
        match roll {
            0..5 => _ = node.watch.round().await?,
            5..8 => _ = node.location.probe_due().await?,
            8 => _ = node.location.list_everything(true).await?,
            9..12 => self.clock.advance(SETTLED),
            12..17 => _ = self.work().await?,
            17..19 => {
                node.stream.clean(false).await?;
                self.check_archive()?;
            }
            _ => self.node.take().unwrap().cache.close().await,
        }
        Ok(())
    }

    /// Answers whether there was a batch.
    async fn work(&mut self) -> Result<bool> {
        let stream = self.node.as_ref().context("the service is down")?.stream.clone();
        let Some(batch) = stream.next(None, Duration::ZERO, &|_| true).await?.batch else { return Ok(false) };
        let mut report = CommitRequest { batch: batch.id, lease: batch.lease.clone(), ..Default::default() };
        for file in batch.files {
            let Some((version, content)) = crate::harness::read_from_disk(&file) else {
                report.missing.push(Reported::Url(file.url));
                continue;
            };
            if version != file.version {
                report.superseded.push(Reported::Url(file.url));
                continue;
            }
            self.trace.push(format!("load {} {content:?}, replacing {:?}", file.key, file.replaced));
            ensure!(self.finished.contains(&content), "unfinished: {} at {content:?}", file.key);
            if let Some(replaced) = &file.replaced {
                let place = self.table.iter().position(|(delivery, _)| delivery == &**replaced);
                let (_, old) = self.table.remove(place.context("it replaces what the table does not hold")?);
                ensure!(content.starts_with(&old), "lost: {old:?} was replaced by {content:?}");
            }
            ensure!(content.lines().all(|line| !self.has_line(line)), "repeated: {} at {content:?}", file.key);
            self.table
                .push((Replaced { url: file.url, version: file.version, discovered_at: file.discovered_at }, content));
        }
        stream.commit(report).await?;
        Ok(true)
    }

    fn has_line(&self, line: &str) -> bool {
        self.table.iter().any(|(_, content)| content.lines().any(|loaded| loaded == line))
    }

    fn check_archive(&self) -> Result<()> {
        for folder in ["archive", "archive/d", "archive/e"] {
            for entry in fs::read_dir(self.folder.path().join(folder)).into_iter().flatten() {
                let entry = entry?;
                let content = fs::read_to_string(entry.path()).unwrap_or_default();
                ensure!(
                    content.lines().all(|line| self.has_line(line)),
                    "cleanup took {content:?} before it was loaded"
                );
                ensure!(!self.open.contains_key(&entry.metadata()?.ino()), "cleanup took {content:?} from its writer");
            }
        }
        Ok(())
    }

    async fn take_in_everything(&mut self) -> Result<()> {
        if self.node.is_none() {
            self.node = Some(Node::start(self.folder.path(), &self.disk, &self.clock).await?);
        }
        let node = self.node.as_ref().unwrap();
        node.watch.flush().await;
        for _ in 0..2 {
            self.clock.advance(SETTLED);
            node.location.probe_due().await?;
        }
        Ok(())
    }

    async fn calm_down(&mut self) -> Result<()> {
        self.open.clear();
        let contents: Vec<_> = KEYS.iter().filter_map(|key| fs::read_to_string(self.path(key)).ok()).collect();
        self.finished.extend(contents.clone());
        for _round in 0..3 {
            self.take_in_everything().await?;
            while self.work().await? {}
        }
        for content in contents {
            ensure!(self.table.iter().any(|(_, loaded)| *loaded == content), "lost: {content:?}");
        }
        self.check_archive()
    }
}
