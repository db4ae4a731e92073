//! What triggers run and whom they tell: `[jobs.*]`, `[destinations.*]` and `[smtp]`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use lettre::message::Mailbox;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;

use super::location::http_url;
use super::{Config, Secret, Surroundings, User};
use crate::model::filter::Glob;
use crate::model::wire::TriggerOptions;
use crate::model::{Error, Interval, Result};

const LONGEST_TIMER_SECONDS: f64 = 366.0 * 86_400.0;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct JobFile {
    command: Option<Vec<String>>,
    env: Option<BTreeMap<String, String>>,
    cwd: Option<String>,
    token: Option<String>,
    user: Option<String>,
    webhook: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    body: Option<serde_json::Value>,
    secret_env: Option<String>,
    completion: Option<Completion>,
    timeout: Option<Interval>,
    retries: Option<u32>,
    retry_delay: Option<Interval>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub kind: JobKind,
    /// For each attempt.
    pub timeout: Duration,
    pub retries: u32,
    /// Before the first retry; it doubles for each later one.
    pub retry_delay: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobKind {
    Command(CommandJob),
    Webhook(WebhookJob),
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommandJob {
    pub command: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub cwd: PathBuf,
    /// The name of the token that it is given.
    pub token: Option<String>,
    pub user: Option<User>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WebhookJob {
    pub url: Secret,
    pub headers: HeaderMap,
    pub body: Option<serde_json::Value>,
    pub signing_key: Option<Vec<u8>>,
    pub completion: Completion,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Completion {
    /// The run ends with the answer.
    #[default]
    Response,
    /// The run ends when the receiver says so.
    Callback,
}

impl JobFile {
    pub fn validate(mut self, surroundings: &Surroundings) -> Result<Job> {
        let for_command = self.env.is_some() || self.cwd.is_some() || self.token.is_some() || self.user.is_some();
        let for_webhook =
            self.headers.is_some() || self.body.is_some() || self.secret_env.is_some() || self.completion.is_some();
        let (timeout, retries, retry_delay) = (self.timeout, self.retries.unwrap_or(3), self.retry_delay);
        let kind = match (self.command.take(), self.webhook.take()) {
            (Some(_), None) if for_webhook => {
                return Err(Error::bad_request("headers, body, secret_env and completion are for a webhook"));
            }
            (None, Some(_)) if for_command => {
                return Err(Error::bad_request("env, cwd, token and user are for a command"));
            }
            (Some(command), None) if !command.is_empty() => JobKind::Command(self.command_job(command, surroundings)?),
            (None, Some(url)) => JobKind::Webhook(self.webhook_job(&url, surroundings)?),
            _ => return Err(Error::bad_request("a job has either a `command`, as a list of words, or a `webhook`")),
        };
        let answers_at_once = matches!(kind, JobKind::Webhook(WebhookJob { completion: Completion::Response, .. }));
        let timeout = timeout.unwrap_or(Interval::seconds(if answers_at_once { 60 } else { 3600 })).0;
        if timeout.is_zero() {
            return Err(Error::bad_request("timeout must be more than zero"));
        }
        Ok(Job { kind, timeout, retries, retry_delay: retry_delay.unwrap_or(Interval::seconds(1)).0 })
    }

    fn command_job(self, command: Vec<String>, surroundings: &Surroundings) -> Result<CommandJob> {
        let env = self.env.into_iter().flatten().map(|(name, value)| Ok((name, Secret(expand(&value, surroundings)?))));
        let cwd = surroundings.path(self.cwd.as_deref().unwrap_or(""));
        let user = self.user.as_deref().map(User::named).transpose()?;
        Ok(CommandJob { user, command, env: env.collect::<Result<_>>()?, cwd, token: self.token })
    }

    fn webhook_job(self, url: &str, surroundings: &Surroundings) -> Result<WebhookJob> {
        let mut headers = HeaderMap::new();
        for (name, value) in self.headers.into_iter().flatten() {
            let invalid =
                || Error::bad_request(format!("the header {name:?} has a name or value that HTTP does not allow"));
            let mut value = HeaderValue::try_from(expand(&value, surroundings)?).map_err(|_| invalid())?;
            value.set_sensitive(true);
            headers.insert(HeaderName::try_from(&name).map_err(|_| invalid())?, value);
        }
        let signing_key = self.secret_env.map(|variable| {
            let Secret(secret) = surroundings.secret(&variable)?;
            let key = base64::engine::general_purpose::STANDARD.decode(secret.trim_start_matches("whsec_"));
            key.map_err(|_| {
                Error::bad_request(format!("{variable} must hold a key in base64, with or without whsec_ before it"))
            })
        });
        // A body may also be written as JSON text, as the receiver's own documentation shows it.
        let body = match self.body {
            Some(serde_json::Value::String(text)) => Some(
                serde_json::from_str(&text)
                    .map_err(|error| Error::bad_request(format!("body is not JSON: {error}")))?,
            ),
            other => other,
        };
        let url = secret_url("webhook", url, surroundings)?;
        Ok(WebhookJob {
            url,
            headers,
            body,
            signing_key: signing_key.transpose()?,
            completion: self.completion.unwrap_or_default(),
        })
    }
}

/// Replaces each `${NAME}` with that environment variable.
fn expand(text: &str, surroundings: &Surroundings) -> Result<String> {
    let Some((before, (variable, after))) =
        text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    else {
        return Ok(text.to_owned());
    };
    Ok(format!("{before}{}{}", surroundings.secret(variable)?.0, expand(after, surroundings)?))
}

fn secret_url(key: &str, text: &str, surroundings: &Surroundings) -> Result<Secret> {
    http_url(key, &expand(text, surroundings)?).map(Secret)
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct DestinationFile {
    webhook: Option<String>,
    slack: Option<String>,
    email: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Destination {
    Webhook(Secret),
    Slack(Secret),
    Email(Vec<Mailbox>),
}

impl DestinationFile {
    pub fn validate(self, surroundings: &Surroundings) -> Result<Destination> {
        match (self.webhook, self.slack, self.email) {
            (Some(url), None, None) => secret_url("webhook", &url, surroundings).map(Destination::Webhook),
            (None, Some(url), None) => secret_url("slack", &url, surroundings).map(Destination::Slack),
            (None, None, Some(addresses)) if !addresses.is_empty() => {
                addresses.iter().map(|address| mailbox(address)).collect::<Result<_>>().map(Destination::Email)
            }
            _ => Err(Error::bad_request("a destination has exactly one of `webhook`, `slack` and `email`")),
        }
    }
}

fn mailbox(address: &str) -> Result<Mailbox> {
    address.trim().parse().map_err(|_| Error::bad_request(format!("{address:?} is not an email address")))
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Smtp {
    pub host: String,
    pub port: Option<u16>,
    pub from: String,
    #[serde(default)]
    pub security: SmtpSecurity,
    pub username: Option<String>,
    password_env: Option<String>,
    #[serde(skip)]
    pub password: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SmtpSecurity {
    #[default]
    Starttls,
    Tls,
    None,
}

impl Smtp {
    pub(super) fn validate(self, surroundings: &Surroundings) -> Result<Smtp> {
        mailbox(&self.from)?;
        if self.username.is_some() != self.password_env.is_some() {
            return Err(Error::bad_request("username and password_env go together"));
        }
        Ok(Smtp {
            password: self.password_env.as_ref().map(|variable| surroundings.secret(variable)).transpose()?,
            ..self
        })
    }
}

impl Config {
    /// The one check for triggers from the file and from the API.
    pub fn check_trigger(&self, trigger: &TriggerOptions) -> Result<()> {
        self.locate(&self.folder(&trigger.path)?)?;
        trigger.glob.as_deref().map(Glob::new).transpose()?;
        if !self.jobs.contains_key(&trigger.job) {
            return Err(Error::bad_request(format!("there is no job named {:?}", trigger.job))
                .hint("Jobs are defined only in the configuration file, as [jobs.NAME]."));
        }
        if let Some(name) = trigger.on_failure.iter().find(|name| !self.destinations.contains_key(*name)) {
            return Err(Error::bad_request(format!("there is no destination named {name:?}"))
                .hint("Define it in the configuration file, as [destinations.NAME]."));
        }
        let timers = [trigger.min_time_between_triggers_seconds, trigger.wait_after_last_change_seconds];
        if !timers
            .iter()
            .chain(&trigger.max_wait_seconds)
            .all(|seconds| (0.0..=LONGEST_TIMER_SECONDS).contains(seconds))
        {
            return Err(Error::bad_request("a trigger's times must lie between 0 seconds and a year"));
        }
        if trigger.wait_for.as_ref().is_some_and(|marker| marker.is_empty() || marker.contains(['/', '*'])) {
            return Err(Error::bad_request("wait_for is the plain name of a file, such as _SUCCESS"));
        }
        Ok(())
    }

    pub(super) fn check_references(&self) -> Result<()> {
        for (name, job) in &self.jobs {
            if let JobKind::Command(CommandJob { token: Some(token), .. }) = &job.kind
                && !self.tokens.contains_key(token)
            {
                return Err(Error::bad_request(format!("[jobs.{name}]: there is no token named {token:?}")));
            }
        }
        let by_email = self.destinations.iter().find(|(_, destination)| matches!(destination, Destination::Email(_)));
        if let Some((name, _)) = by_email.filter(|_| self.smtp.is_none()) {
            return Err(Error::bad_request(format!(
                "[destinations.{name}]: email needs an [smtp] table with `host` and `from`"
            )));
        }
        for (name, token) in &self.tokens {
            if let Some((other, _)) = self.tokens.range(..name.clone()).find(|(_, other)| other.secret == token.secret)
            {
                return Err(Error::bad_request(format!("the tokens {other} and {name} have the same secret")));
            }
        }
        Ok(())
    }
}
