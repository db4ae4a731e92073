//! The two seams to the outside, [`Queue`] and [`Store`], and each provider's side of them.

#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "gcp")]
mod gcp;
mod local;
pub mod notices;
#[cfg(any(feature = "azure", feature = "gcp"))]
mod rest;

use std::cmp::Ordering;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

use crate::config::LocationConfig;
use crate::model::disk::{Coverage, Fingerprint, OnDisk};
use crate::model::notice::{Notice, Sighting};
use crate::model::url::Provider;
use crate::model::wire::{Check, Plan};

/// The notices in one message, or the message that could not be understood.
pub type Message = Result<Vec<Notice>, Unreadable>;

#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub body: String,
    pub reason: String,
}

#[derive(Default)]
pub struct Delivery {
    pub messages: Vec<Message>,
    /// Notices may have been lost before these.
    pub gap: bool,
    /// Why part of the location sends no notices for now.
    pub unwatched: Option<String>,
    /// Removes the messages from the queue when awaited. If it is dropped, they are delivered again.
    pub acknowledge: Option<BoxFuture<'static, Result<()>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct QueueFacts {
    pub retention: Option<Duration>,
    pub backlog: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    /// The most messages in one delivery.
    pub batch: usize,
    /// The most `receive` calls worth making at once.
    pub receivers: usize,
}

/// Delivers at least once, in any order. The caller retries after an error.
#[async_trait]
pub trait Queue: Send + Sync {
    fn capacity(&self) -> Capacity;

    /// A patient call waits for messages as long as the queue allows. Safe to cancel.
    async fn receive(&self, patient: bool) -> Result<Delivery>;

    /// Consumes nothing.
    async fn inspect(&self) -> Result<QueueFacts>;

    /// Waits until what had happened before the call has been acknowledged, if the queue can tell.
    async fn flush(&self) {}

    /// Sends any acknowledgements that are still buffered.
    async fn close(&self) {}
}

/// The order that a store lists keys in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyOrder {
    Bytes,
    Utf16,
    /// By bytes, except that `/` comes before everything.
    SlashFirst,
}

impl KeyOrder {
    pub fn compare(self, left: &str, right: &str) -> Ordering {
        match self {
            KeyOrder::Bytes => left.cmp(right),
            KeyOrder::Utf16 => left.encode_utf16().cmp(right.encode_utf16()),
            KeyOrder::SlashFirst => left.split('/').cmp(right.split('/')),
        }
    }
}

#[derive(Debug, Default)]
pub struct Page {
    /// In the store's order. A folder is listed without a sighting, since it too has a place in that order.
    pub rows: Vec<(String, Option<Sighting>)>,
    /// What could not be read, as a key prefix and the cause. Nothing below it counts as deleted.
    pub skipped: Vec<(String, String)>,
    pub last: bool,
}

/// How a listing spreads its calls.
#[derive(Clone, Copy, Debug)]
pub struct Pacing {
    /// The most ranges that are read at once.
    pub readers: usize,
    /// A page is requested while the one before is being committed.
    pub reads_ahead: bool,
    /// A shorter page says too little about the keys that follow to cut their range.
    pub rows_to_cut: usize,
}

/// The content that a copy or a delete is meant for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted {
    pub version: String,
    pub disk: Option<OnDisk>,
}

impl Wanted {
    pub fn version(version: impl Into<String>) -> Wanted {
        Wanted { version: version.into(), disk: None }
    }
}

/// How a conditional copy or delete ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The key holds another version, which was left alone.
    Changed,
    Gone,
    /// The destination holds another file, which was left alone.
    Taken,
}

/// A bucket, a container or a folder. Keys are opaque, and on disk a key that starts with `/` is a full path.
#[async_trait]
pub trait Store: Send + Sync {
    /// `None` if listings have no order, and so cannot start after a key.
    async fn order(&self) -> Option<KeyOrder>;

    fn pacing(&self) -> Pacing {
        Pacing { readers: 64, reads_ahead: true, rows_to_cut: 100 }
    }

    /// Each page is requested only when it is polled for. A prefix with nothing under it is empty, not an error.
    fn list<'a>(&'a self, prefix: &'a str, after: Option<&'a str>) -> BoxStream<'a, Result<Page>>;

    async fn probe(&self, key: &str) -> Result<Option<Sighting>>;

    /// A probe that also tells whether the file starts with the bytes of each `earlier` one. Only a disk has those.
    async fn probe_against(&self, key: &str, _earlier: Vec<Fingerprint>) -> Result<Option<Sighting>> {
        self.probe(key).await
    }

    /// Adds to listed rows what only opening the files tells, and leaves out those that are gone by now.
    async fn examine(&self, rows: Vec<(String, Sighting)>, _coverage: Coverage) -> Result<Vec<(String, Sighting)>> {
        Ok(rows)
    }

    /// What the root stands on. If it changes and the root is empty, the root is not the one that was listed.
    fn anchor(&self) -> Option<String> {
        None
    }

    /// Deletes the key if it holds what is wanted.
    async fn delete(&self, key: &str, wanted: &Wanted) -> Result<Outcome>;

    /// Makes `target` hold the wanted content of `key`, and never overwrites. Safe to repeat. It may remove `key`.
    async fn copy(&self, key: &str, wanted: &Wanted, target: &str) -> Result<Outcome>;

    /// Undoes what an interrupted `delete`, or `copy` to `target`, has left half done. Answers `Done` if it could only
    /// finish it instead.
    async fn abandon(&self, _key: &str, _wanted: &Wanted, _target: Option<&str>) -> Result<Outcome> {
        Ok(Outcome::Changed)
    }

    /// Whether this may be an imitation of its provider that ignores the wanted version of a delete.
    fn may_ignore_preconditions(&self) -> bool {
        false
    }

    async fn upload(&self, key: &str, file: &Path) -> Result<()>;

    async fn download(&self, key: &str, file: &Path) -> Result<()>;
}

/// How a bucket's notifications reach the queue.
#[async_trait]
pub trait Wiring: Send + Sync {
    /// Says where the credentials come from, or why there are none.
    async fn check_credentials(&self) -> Result<String>;

    /// Whether a rule sends the location's notifications to its queue.
    async fn check_rule(&self) -> Check;

    /// What `setup` would make. Asks the provider nothing.
    fn plan(&self) -> Plan {
        Plan::default()
    }

    /// Makes the queue and routes notifications to it. Safe to repeat and to interrupt.
    /// Answers whether the route is new, so that notices may have been missed until now.
    async fn setup(&self) -> Result<bool> {
        Ok(false)
    }

    /// Removes what `setup` made, and nothing else.
    async fn teardown(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone)]
pub struct Connection {
    pub store: Arc<dyn Store>,
    pub queue: Option<Arc<dyn Queue>>,
    pub wiring: Arc<dyn Wiring>,
}

/// Makes the clients for a location. `data_dir` is left out of any local folder that holds it.
pub async fn connect(name: &str, config: &LocationConfig, data_dir: &Path) -> Result<Connection> {
    match config.root.provider {
        Provider::Local => Ok(local::connect(config, data_dir)),
        #[cfg(feature = "aws")]
        Provider::Aws => aws::connect(name, config).await,
        #[cfg(feature = "azure")]
        Provider::Azure => azure::connect(name, config),
        #[cfg(feature = "gcp")]
        Provider::Gcp => gcp::connect(name, config),
        #[allow(unreachable_patterns)]
        other => anyhow::bail!("{name} is on {other:?}, and this build of filetide leaves that provider out"),
    }
}

/// The name of the check that [`Wiring::check_rule`] makes.
pub const RULE_CHECK: &str = "notification_rule";

/// Every provider's error has this in its chain for a queue that is missing, whose notices are lost until it is back.
#[derive(Debug, thiserror::Error)]
#[error("the queue does not exist")]
pub struct QueueGone;

/// A listing's answer turned out to lack files, and asking again may help.
#[derive(Debug, thiserror::Error)]
#[error("a listing's answer was incomplete: {0}")]
pub struct Incomplete(pub String);

/// filetide's own scratch files start their names with this, and are never announced.
pub const OWN_NAME: &str = ".filetide-";

pub fn is_own(key: &str) -> bool {
    key.rsplit('/').next().is_some_and(|name| name.starts_with(OWN_NAME))
}

/// An error's whole chain on one line, without any signature that a URL in it carries.
pub fn describe(error: &anyhow::Error) -> String {
    let mut text = String::new();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
        }
    }
    let mut parts = text.split("sig=");
    let start = parts.next().unwrap_or_default().to_owned();
    let ends_value = |character: char| character.is_whitespace() || "&)\"'<".contains(character);
    let text = parts.fold(start, |text, part| {
        format!("{text}sig=REDACTED{}", &part[part.find(ends_value).unwrap_or(part.len())..])
    });
    crate::model::clip(&text, 1000).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Turns a call that takes and answers a continuation token into a stream of pages.
fn paged<'a, Token: Send + 'a, F>(fetch: impl Fn(Option<Token>) -> F + Send + 'a) -> BoxStream<'a, Result<Page>>
where
    F: Future<Output = Result<(Page, Option<Token>)>> + Send + 'a,
{
    Box::pin(futures::stream::try_unfold(Some(None), move |place: Option<Option<Token>>| {
        let fetching = place.map(&fetch);
        async move {
            let Some(fetching) = fetching else { return Ok(None) };
            let (page, next) = fetching.await?;
            Ok(Some((Page { last: next.is_none(), ..page }, next.map(Some))))
        }
    }))
}

/// Escapes everything but letters, digits and `-._~`.
#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
fn escape(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signatures_are_left_out_of_errors() {
        let error = anyhow::anyhow!("sending (https://a.queue.example/q?sv=1&sig=abc%2Bdef&sp=r) and ?sig=xyz")
            .context("receiving");
        assert_eq!(
            describe(&error),
            "receiving: sending (https://a.queue.example/q?sv=1&sig=REDACTED&sp=r) and ?sig=REDACTED"
        );
    }

    #[test]
    fn each_order_differs_from_bytes_where_its_store_does() {
        assert!(KeyOrder::Bytes.compare("a-b", "a/x").is_lt() && KeyOrder::SlashFirst.compare("a-b", "a/x").is_gt());
        assert!(KeyOrder::Bytes.compare("\u{ff5e}", "😀").is_lt() && KeyOrder::Utf16.compare("\u{ff5e}", "😀").is_gt());
    }
}
