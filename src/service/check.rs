//! The connection test. It consumes no message, and writes nothing unless asked to probe.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::TryStreamExt;

use super::Access;
use crate::config::{QueueSource, Role};
use crate::ingest::{Location, Part};
use crate::model::Interval;
use crate::model::wire::{Check, CheckStatus, Checks};
use crate::provider::{RULE_CHECK, describe};

const CALL_TIMEOUT: Duration = Duration::from_secs(20);
const NOTICE_TIMEOUT: Duration = Duration::from_secs(30);
/// A weekend's outage should not outlast the queue.
const SHORTEST_SAFE_RETENTION: Interval = Interval::days(3);

async fn within<T>(limit: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, call)
        .await
        .ok()
        .with_context(|| format!("no answer came within {}", Interval(limit)))?
}

fn verdict(name: &str, result: Result<String>) -> Check {
    result.map_or_else(|error| Check::failed(name, describe(&error)), |detail| Check::ok(name, detail))
}

impl Access {
    pub async fn check(&self, name: &str, probe: bool) -> crate::model::Result<Checks> {
        let location = self.whole_location(if probe { Role::Admin } else { Role::Read }, name)?;
        let credentials = within(CALL_TIMEOUT, location.connection.wiring.check_credentials());
        let (credentials, listing, queue) =
            tokio::join!(credentials, within(CALL_TIMEOUT, check_listing(&location)), check_queue(&location));
        let mut checks = vec![verdict("credentials", credentials), verdict("listing", listing)];
        checks.extend(queue);
        if probe {
            checks.push(match location.config.queue {
                QueueSource::None => Check::skipped("probe", "the location has no queue"),
                _ if checks.iter().any(|check| {
                    check.name != "retention" && check.name != RULE_CHECK && check.status == CheckStatus::Failed
                }) =>
                {
                    Check::skipped("probe", "an earlier check failed")
                }
                _ => verdict("probe", time_notice(&location, &self.service.sites().config.data_dir).await),
            });
        }
        Ok(Checks { checks })
    }

    /// The name of the location that holds a folder.
    pub fn location_of(&self, path: &str) -> crate::model::Result<String> {
        Ok(self.folder(Role::Read, path)?.location.name.clone())
    }
}

async fn check_listing(location: &Location) -> Result<String> {
    let (store, root) = (&location.connection.store, &location.config.root);
    let page = store.list(root.key_prefix(), None).try_next().await?.unwrap_or_default();
    let Some((key, _)) = page.rows.iter().find(|(_, seen)| seen.is_some()) else {
        return Ok(format!("{root} can be listed"));
    };
    store.probe(key).await?;
    Ok(format!("{root} can be listed, and its files looked up"))
}

async fn check_queue(location: &Location) -> Vec<Check> {
    let skipped = |why: &str| ["queue", RULE_CHECK, "retention"].map(|name| Check::skipped(name, why)).to_vec();
    let trouble = |part| location.vitals.troubles.borrow().get(&part).cloned();
    let queue = match (&location.config.queue, &location.connection.queue, trouble(Part::Setup)) {
        (QueueSource::Webhook, ..) => return skipped("notices come by webhook; try --probe"),
        (_, None, _) => {
            return skipped(&format!(
                "the location has no queue, and is listed every {}",
                Interval(location.config.poll_every)
            ));
        }
        (_, _, Some(cause)) => {
            return [vec![Check::failed("setup", cause)], skipped("the queue is not set up")].concat();
        }
        (QueueSource::Auto, ..) if !*location.vitals.routed.borrow() => return skipped("set-up is under way"),
        (_, Some(queue), None) => queue,
    };
    let rule = async { Ok(location.connection.wiring.check_rule().await) };
    let (facts, rule) = tokio::join!(within(CALL_TIMEOUT, queue.inspect()), within(CALL_TIMEOUT, rule));
    let retention = match facts.as_ref().map(|facts| facts.retention.map(Interval)) {
        Ok(Some(kept)) if kept < SHORTEST_SAFE_RETENTION => Check::failed(
            "retention",
            format!(
                "the queue keeps messages for only {kept}; raise its retention to at least {SHORTEST_SAFE_RETENTION}"
            ),
        ),
        Ok(Some(kept)) => Check::ok("retention", format!("the queue keeps messages for {kept}")),
        Ok(None) => Check::skipped("retention", "the queue does not say how long it keeps messages"),
        Err(_) => Check::skipped("retention", "the queue cannot be read"),
    };
    // Only the running consumer can tell whether receiving and deleting are allowed.
    let access = match trouble(Part::Queue).or(trouble(Part::Acknowledging)) {
        Some(cause) if facts.is_ok() => Check::failed("queue", cause),
        _ => verdict("queue", facts.map(|_| format!("{} can be read", location.config.queue.name()))),
    };
    vec![access, rule.unwrap_or_else(|error| Check::skipped(RULE_CHECK, describe(&error))), retention]
}

async fn time_notice(location: &Location, staging: &Path) -> Result<String> {
    let (key, mut notices, started) = (location.scratch_key(), location.own_notices.subscribe(), Instant::now());
    let version = location.write_scratch(&key, staging).await?;
    let hearing = async {
        while notices.recv().await.ok().as_ref() != Some(&key) {}
        Ok(started.elapsed())
    };
    let heard = within(NOTICE_TIMEOUT, hearing)
        .await
        .context("a marker file was written, and the bucket's rule sent no notice of it");
    location.connection.store.delete(&key, &crate::provider::Wanted::version(version)).await?;
    Ok(format!("a marker file was written and its notice came, in {} ms", heard?.as_millis()))
}
