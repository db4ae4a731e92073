//! The real cache, ingest, streams and trigger, moved one step at a time in place of their background tasks.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use filetide::cache::{Cache, Schedule};
use filetide::config::{Config, Surroundings};
use filetide::ingest::{Location, Sites};
use filetide::model::Interval;
use filetide::model::clock::Clock;
use filetide::provider::Connection;
use filetide::stream::Streams;
use filetide::trigger::{Trigger, Watching};
use filetide::wire::{CleanSource, CleanupMode, Overwrites, StreamOptions, TriggerOptions};
use tokio::sync::watch;

use super::store::{Model, ModelStore};
use super::world::Flavour;

/// The last one cleans up, and covers only its own folder.
pub const STREAMS: [(&str, Overwrites); 5] = [
    ("parks", Overwrites::Park),
    ("replaces", Overwrites::Replace),
    ("keeps", Overwrites::AsNew),
    ("passes", Overwrites::PassOver),
    ("cleaner", Overwrites::AsNew),
];
pub const CLEANER: usize = 4;
/// The paths and globs that a stream changes between. The first covers everything.
pub const SCOPES: [(&str, Option<&str>); 3] = [("in", None), ("in/a", None), ("in", Some("[01]"))];
pub const COOLDOWN_SECONDS: u64 = 900;

pub struct Node {
    pub cache: Cache,
    pub location: Arc<Location>,
    pub streams: Streams,
    pub trigger: Trigger,
    pub watching: Watching,
    _sites: watch::Sender<Arc<Sites>>,
}

impl Node {
    pub async fn start(model: &Arc<Model>, clock: &Clock) -> Result<Node> {
        let queue = if model.world.lock().flavour == Flavour::Listed { "" } else { "queue = 'http://127.0.0.1/queue'" };
        let text = format!(
            "[locations.lake]\nurl = 's3://lake/in/'\nallow_cleanup = true\n{queue}\n[jobs.true]\ncommand = ['true']\n[jobs.false]\ncommand = ['false']\nretries = 1"
        );
        let config = Config::parse(&text, &Surroundings { folder: Path::new("/"), variable: &|_| None })?;
        let (cache, store) = (model.disk.open(clock)?, Arc::new(ModelStore(model.clone())));
        let connection = Connection { store: store.clone(), queue: None, wiring: store };
        let location =
            Location::enable("lake", &config.locations["lake"], connection, &cache, config.retention.0).await?;
        *model.location.lock() = Arc::downgrade(&location);
        let sites =
            watch::Sender::new(Arc::new(Sites { config, locations: [("lake".into(), location.clone())].into() }));
        let streams = Streams::new(cache.clone(), sites.subscribe());
        let trigger = Trigger::new("t", &cache, &streams, sites.subscribe(), "");
        Ok(Node { cache, location, streams, trigger, watching: Watching::default(), _sites: sites })
    }

    pub async fn define_stream(&self, index: usize, scope: usize) -> Result<()> {
        let ((name, allow_overwrites), (path, glob)) = (STREAMS[index], SCOPES[scope]);
        let mut options = StreamOptions {
            allow_overwrites,
            glob: glob.map(Into::into),
            max_files_per_batch: 3,
            max_in_flight: 2,
            ..StreamOptions::new(format!("s3://lake/{path}"))
        };
        if index == CLEANER {
            options.path = "s3://lake/in/cleaned".into();
            options.clean_source = CleanSource {
                mode: CleanupMode::Move,
                retention: Interval::seconds(60),
                move_destination: Some("s3://lake/out".into()),
            };
        }
        Ok(self.streams.handle(name).put(options).await?)
    }

    pub async fn define_trigger(&self, job: &str) -> Result<()> {
        let (path, min_time_between_triggers_seconds) = ("s3://lake/in".into(), COOLDOWN_SECONDS as f64);
        let options = TriggerOptions {
            path,
            job: job.into(),
            allow_overwrites: Overwrites::AsNew,
            min_time_between_triggers_seconds,
            wait_after_last_change_seconds: 60.0,
            ..Default::default()
        };
        Ok(self.trigger.put(options, false).await?)
    }

    pub async fn list_if_due(&self) -> Result<()> {
        let view = self.cache.snapshot()?;
        if self
            .location
            .next_listing_at(&view, &Schedule::load(&view, self.location.id)?)?
            .is_some_and(|at| at <= self.location.now())
        {
            drop(view);
            self.location.list_everything(false).await?;
        }
        Ok(())
    }

    pub async fn forget_what_has_expired(&self) -> Result<()> {
        self.location.expire(true).await?;
        for (name, _) in STREAMS {
            self.streams.handle(name).sweep().await?;
        }
        Ok(self.trigger.stream.sweep().await?)
    }
}
