//! A `[locations.*]` table.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};
use sha2::{Digest, Sha256};

use super::{Secret, Surroundings};
use crate::model::rules::Policy;
use crate::model::url::{Provider, StorageUrl};
use crate::model::{Error, Interval, Result};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LocationFile {
    url: String,
    queue: Option<String>,
    topic: Option<String>,
    reconcile_every: Option<Interval>,
    poll_every: Option<Interval>,
    settle: Option<String>,
    #[serde(default)]
    allow_cleanup: AllowCleanup,
    watch: Option<bool>,
    region: Option<String>,
    endpoint: Option<String>,
    profile: Option<String>,
    connection_string_env: Option<String>,
    sas_token_env: Option<String>,
    credential: Option<AzureCredential>,
    storage_account_id: Option<String>,
    project: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AllowCleanup {
    #[default]
    No,
    Yes,
    /// Also on a store that ignores preconditions.
    Unconditional,
}

impl<'de> Deserialize<'de> for AllowCleanup {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(deserializer)? {
            toml::Value::Boolean(allowed) => Ok(if allowed { Self::Yes } else { Self::No }),
            toml::Value::String(text) if text == "unconditional" => Ok(Self::Unconditional),
            _ => Err(de::Error::custom("allow_cleanup is true, false or \"unconditional\"")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AzureCredential {
    ManagedIdentity,
    WorkloadIdentity,
    ClientSecret,
    Cli,
}

/// Where a location's notices come from.
#[derive(Clone, Debug, PartialEq)]
pub enum QueueSource {
    /// Nowhere: it is only listed.
    None,
    Watch,
    Webhook,
    /// A queue that filetide sets up.
    Auto,
    Named(Secret),
}

impl QueueSource {
    /// Without the signature that a queue's URL may carry.
    pub fn name(&self) -> &str {
        match self {
            QueueSource::None => "",
            QueueSource::Watch => "folder watch",
            QueueSource::Webhook => "webhook",
            QueueSource::Auto => "auto",
            QueueSource::Named(queue) => queue.0.split('?').next().unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LocationConfig {
    pub root: StorageUrl,
    pub queue: QueueSource,
    /// A topic that the bucket already publishes to, for `queue = "auto"`.
    pub topic: Option<String>,
    pub reconcile_every: Duration,
    pub poll_every: Duration,
    pub settle: Duration,
    pub waits_for_close: bool,
    pub allow_cleanup: AllowCleanup,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub profile: Option<String>,
    pub connection_string: Option<Secret>,
    pub sas_token: Option<Secret>,
    pub credential: Option<AzureCredential>,
    pub storage_account_id: Option<String>,
    pub project: Option<String>,
}

impl LocationConfig {
    /// A location with no queue and every default.
    pub fn listed(root: StorageUrl) -> LocationConfig {
        LocationConfig {
            settle: Duration::from_secs(if root.provider == Provider::Local { 10 } else { 300 }),
            root,
            queue: QueueSource::None,
            topic: None,
            reconcile_every: Interval::days(1).0,
            poll_every: Duration::from_secs(60),
            waits_for_close: false,
            allow_cleanup: AllowCleanup::No,
            region: None,
            endpoint: None,
            profile: None,
            connection_string: None,
            sas_token: None,
            credential: None,
            storage_account_id: None,
            project: None,
        }
    }

    /// What `queue = "auto"` calls everything that it makes. It fits every provider's rules for names.
    pub fn resource_name(&self, location: &str) -> String {
        let words: Vec<_> = location
            .split(|character: char| !character.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        let readable = format!("filetide-{}", crate::model::clip(&words.join("-"), 30)).to_lowercase();
        let digest = Sha256::digest(format!("{location} {}", self.root.identity()));
        format!("{}-{}", readable.trim_end_matches('-'), hex::encode(&digest[..6]))
    }

    pub fn policy(&self) -> Policy {
        let rechecks = self.root.provider != Provider::Local && self.queue != QueueSource::None;
        // On disk a file that is being written waits for its close anyway, and a link has none to wait for.
        let waits_for_close = self.waits_for_close && self.root.provider != Provider::Local;
        Policy { settle: self.settle, waits_for_close, rechecks, is_catching_up: false }
    }
}

impl LocationFile {
    pub fn new(url: String, queue: Option<String>) -> LocationFile {
        LocationFile { url, queue, ..LocationFile::default() }
    }

    pub fn validate(self, surroundings: &Surroundings) -> Result<LocationConfig> {
        let defaults = LocationConfig::listed(StorageUrl::folder_from(&self.url, surroundings.folder)?);
        if defaults.root.path.contains('*') {
            return Err(Error::bad_request("a location's url is a folder, and takes no wildcards")
                .hint("Give the folder here, and the pattern as a reader's `glob`."));
        }
        let provider = defaults.root.provider;
        self.check_keys_apply(provider)?;
        let queue = self.queue_source(provider)?;
        if self.topic.is_some() && queue != QueueSource::Auto {
            return Err(Error::bad_request("`topic` needs queue = \"auto\""));
        }
        let period = |key: &str, given: Option<Interval>, default: Duration| match given {
            Some(interval) if interval.0.is_zero() => Err(Error::bad_request(format!("{key} must be more than zero"))),
            _ => Ok(given.map_or(default, |interval| interval.0)),
        };
        let waits_for_close = self.settle.as_ref().is_some_and(|settle| settle.trim().eq_ignore_ascii_case("never"));
        let settle = self.settle.filter(|_| !waits_for_close).map(|settle| settle.parse::<Interval>()).transpose();
        let secret = |variable: Option<String>| variable.map(|variable| surroundings.secret(&variable)).transpose();
        Ok(LocationConfig {
            queue,
            topic: self.topic,
            reconcile_every: period("reconcile_every", self.reconcile_every, defaults.reconcile_every)?,
            poll_every: period("poll_every", self.poll_every, defaults.poll_every)?,
            settle: settle
                .map_err(|cause| Error::bad_request(format!("settle: {cause}")))?
                .map_or(defaults.settle, |settle| settle.0),
            waits_for_close,
            allow_cleanup: self.allow_cleanup,
            region: self.region,
            endpoint: self.endpoint.map(|endpoint| http_url("endpoint", &endpoint)).transpose()?,
            profile: self.profile,
            connection_string: secret(self.connection_string_env)?,
            sas_token: secret(self.sas_token_env)?,
            credential: self.credential,
            storage_account_id: self.storage_account_id,
            project: self.project,
            root: defaults.root,
        })
    }

    fn check_keys_apply(&self, provider: Provider) -> Result<()> {
        use Provider::*;
        let keys: [(&str, bool, &[Provider]); 10] = [
            ("watch", self.watch.is_some(), &[Local]),
            ("endpoint", self.endpoint.is_some(), &[Aws, Azure, Gcp]),
            ("topic", self.topic.is_some(), &[Aws, Gcp]),
            ("region", self.region.is_some(), &[Aws]),
            ("profile", self.profile.is_some(), &[Aws]),
            ("connection_string_env", self.connection_string_env.is_some(), &[Azure]),
            ("sas_token_env", self.sas_token_env.is_some(), &[Azure]),
            ("credential", self.credential.is_some(), &[Azure]),
            ("storage_account_id", self.storage_account_id.is_some(), &[Azure]),
            ("project", self.project.is_some(), &[Gcp]),
        ];
        let misplaced = keys.iter().find(|(_, given, providers)| *given && !providers.contains(&provider));
        misplaced.map_or(Ok(()), |(key, ..)| {
            Err(Error::bad_request(format!("`{key}` does not apply to this kind of location")))
        })
    }

    fn queue_source(&self, provider: Provider) -> Result<QueueSource> {
        let named = |queue: String| Ok(QueueSource::Named(Secret(queue)));
        match (provider, self.queue.as_deref().map(str::trim)) {
            (Provider::Local, None | Some("auto")) if self.watch == Some(false) => Ok(QueueSource::None),
            (Provider::Local, None | Some("auto")) => Ok(QueueSource::Watch),
            (Provider::Local, Some(_)) => Err(Error::bad_request("a local folder is watched, and takes no queue")),
            (_, None) => Ok(QueueSource::None),
            (_, Some("auto")) => Ok(QueueSource::Auto),
            (_, Some("webhook")) => Ok(QueueSource::Webhook),
            (Provider::Aws, Some(queue)) if queue.starts_with("arn:") => match queue.split(':').collect::<Vec<_>>()[..]
            {
                [_, "aws" | "aws-us-gov", "sqs", region, account, name] => {
                    named(format!("https://sqs.{region}.amazonaws.com/{account}/{name}"))
                }
                _ => Err(Error::bad_request("`queue` is not the ARN of an SQS queue").hint("Give the queue's URL.")),
            },
            (Provider::Aws | Provider::Azure, Some(queue)) => named(
                http_url("queue", queue)
                    .map_err(|error| error.hint("It may also be \"auto\" or \"webhook\", in lower case."))?,
            ),
            (Provider::Gcp, Some(queue)) => match queue.split('/').collect::<Vec<_>>()[..] {
                ["projects", project, "subscriptions", name] if !project.is_empty() && !name.is_empty() => {
                    named(queue.into())
                }
                _ => Err(Error::bad_request("`queue` must have the form projects/PROJECT/subscriptions/NAME")),
            },
        }
    }
}

pub(super) fn http_url(key: &str, text: &str) -> Result<String> {
    let text = text.trim();
    match url::Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text.to_owned()),
        _ => Err(Error::bad_request(format!("`{key}` must be a URL that starts with https:// or http://"))),
    }
}
