//! The Prometheus metrics, gathered afresh for each scrape.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicU64;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::Access;
use crate::cache::CACHE_FILE;
use crate::config::{QueueSource, Role};
use crate::model::wire::{Backlog, Counters, LocationStatus, StreamStatus};
use crate::model::{Result, Time};
use crate::trigger::TriggerRow;

/// Names are plain, so no value needs escaping.
type Labels = Vec<(&'static str, String)>;

struct Metrics(Registry);

impl Metrics {
    fn gauge(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, Option<f64>)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in samples {
            value.inspect(|value| _ = family.get_or_create(&labels).set(*value));
        }
        self.0.register(name, help, family);
    }

    fn single(&mut self, name: &str, help: &str, value: Option<f64>) {
        if let Some(value) = value {
            let gauge = Gauge::<f64, AtomicU64>::default();
            gauge.set(value);
            self.0.register(name, help, gauge);
        }
    }

    fn counter(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Counter>::default();
        samples.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value));
        self.0.register(name, help, family);
    }
}

/// Each location keeps its own histogram, and they are one metric.
#[derive(Debug)]
struct Delays(Vec<(Labels, Histogram)>);

impl Collector for Delays {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let mut family = encoder.encode_descriptor(
            "commit_delay_seconds",
            "From a write in the store to its commit",
            None,
            MetricType::Histogram,
        )?;
        self.0.iter().try_for_each(|(labels, histogram)| histogram.encode(family.encode_family(labels)?))
    }
}

fn seconds(time: Time) -> f64 {
    time.0 as f64 / 1000.0
}

impl Access {
    pub async fn metrics(&self) -> Result<String> {
        self.allow_everywhere(Role::Read)?;
        let mut metrics = Metrics(Registry::with_prefix("filetide"));
        self.location_metrics(&mut metrics).await?;
        self.consumer_metrics(&mut metrics).await?;
        let config = &self.service.sites().config;
        let used = config.data_dir.join(CACHE_FILE).metadata().ok().map(|file| file.blocks() as f64 * 512.0);
        let free = rustix::fs::statvfs(&config.data_dir).ok().map(|disk| disk.f_bavail as f64 * disk.f_frsize as f64);
        let backed_up = config.backup.as_ref().map(|_| self.service.backed_up_at.lock().map_or(0.0, seconds));
        metrics.single("disk_used_bytes", "The space that the cache takes", used);
        metrics.single("disk_free_bytes", "The space left on the data folder's file system", free);
        metrics.single("cache_failing", "1 while commits fail", Some(f64::from(self.service.cache.fault().is_some())));
        metrics.single("backup_last_success_timestamp_seconds", "When the last scheduled backup was made", backed_up);
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &metrics.0).expect("writing to a string cannot fail");
        Ok(text)
    }

    async fn location_metrics(&self, metrics: &mut Metrics) -> Result<()> {
        let (all, sites, now) =
            (self.locations().await?.locations, self.service.sites(), self.service.cache.clock().now());
        let named = |name: &str| vec![("location", name.to_owned())];
        let mut gauge = |name, help, value: &dyn Fn(&LocationStatus) -> Option<f64>| {
            metrics.gauge(name, help, all.iter().map(|it| (named(&it.name), value(it))));
        };
        let polled = |it: &LocationStatus| {
            sites.location(&it.name).is_ok_and(|location| location.config.queue != QueueSource::Webhook)
        };
        gauge("location_health", "0 ok, 1 degraded, 2 failing", &|it| Some(f64::from(it.health.status as u8)));
        gauge("files", "Files in the inventory", &|it| Some(it.files as f64));
        gauge("queue_backlog", "Messages waiting in the queue", &|it| Some(it.queue.as_ref()?.backlog? as f64));
        gauge("queue_poll_age_seconds", "Since the queue last answered", &|it| {
            Some(now.since(it.queue.as_ref().filter(|_| polled(it))?.last_poll_at?).as_secs_f64())
        });
        gauge("listing_running", "1 during a full listing", &|it| Some(f64::from(it.listing.running)));
        gauge("listing_listed", "Files read by the running listing", &|it| Some(it.listing.listed as f64));
        gauge("listing_last_finished_timestamp_seconds", "When the last full listing ended", &|it| {
            it.listing.last_finished_at.map(seconds)
        });
        let mut counter = |name, help, value: fn(&Counters) -> u64| {
            metrics.counter(name, help, all.iter().map(|it| (named(&it.name), value(&it.counters))));
        };
        counter("messages", "Messages committed", |counters| counters.messages);
        counter("duplicates", "Notices that told nothing new", |counters| counters.duplicates);
        counter("ignored", "Notices about other things", |counters| counters.ignored);
        counter("quarantined", "Messages that could not be understood", |counters| counters.quarantined);
        counter("missed", "Files that only a listing found; falls when a late notice comes", |counters| {
            counters.missed
        });
        let calls = sites.locations.values().flat_map(|location| {
            location
                .vitals
                .calls()
                .map(|(kind, count)| (vec![("location", location.name.clone()), ("kind", kind.to_owned())], count))
        });
        metrics.counter("cloud_calls", "Calls to the store and the queue", calls);
        metrics.0.register_collector(Box::new(Delays(
            sites.locations.values().map(|it| (named(&it.name), it.vitals.delay.clone())).collect(),
        )));
        Ok(())
    }

    async fn consumer_metrics(&self, metrics: &mut Metrics) -> Result<()> {
        let streams = self.streams().await?.streams;
        let mut gauge = |name, help, value: &dyn Fn(&StreamStatus, Backlog) -> u64| {
            metrics.gauge(
                name,
                help,
                streams
                    .iter()
                    .map(|it| (vec![("stream", it.name.clone())], it.backlog.map(|backlog| value(it, backlog) as f64))),
            );
        };
        gauge("stream_backlog_files", "Files not yet committed, counted up to a limit", &|_, backlog| backlog.files);
        gauge("stream_backlog_bytes", "The size of those files", &|_, backlog| backlog.bytes);
        gauge("stream_backlog_age_seconds", "Since the oldest of them was discovered", &|_, backlog| {
            backlog.age_seconds
        });
        gauge(
            "stream_parked_files",
            "Files that a worker failed on, and overwrites that await a choice",
            &|stream, _| stream.counts.parked,
        );
        let runs = self.service.cache.read(TriggerRow::all).await?.into_iter().flat_map(|row| {
            [("succeeded", row.succeeded), ("failed", row.failed)]
                .map(|(status, count)| (vec![("trigger", row.name.clone()), ("status", status.to_owned())], count))
        });
        metrics.counter("trigger_runs", "Runs that have ended", runs);
        let triggers = self.triggers().await?.triggers.into_iter();
        metrics.gauge(
            "trigger_parked_files",
            "Files of failed runs",
            triggers.map(|it| (vec![("trigger", it.name)], Some(it.parked as f64))),
        );
        Ok(())
    }
}
