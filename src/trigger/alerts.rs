//! Tells a trigger's destinations when it starts to fail and when it recovers. Alerts wait on disk until sent.

use std::time::Duration;

use anyhow::{Context, bail};
use lettre::message::header::ContentType;
use lettre::message::{Mailbox, Message};
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Trigger, TriggerRow, webhook};
use crate::config::{Config, Destination, Smtp, SmtpSecurity};
use crate::ingest::Backoff;
use crate::model::wire::{HealthStatus, Run};
use crate::model::{Result, Time, clip};
use crate::provider::describe;

/// A location that fails for less than this is no reason to wake anyone.
const GRACE: Duration = Duration::from_secs(5);
const MAX_WAITING: usize = 20;
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
/// With the pauses between them, tries go on for about an hour.
const MAX_TRIES: usize = 300;
const MAX_SLACK_BYTES: usize = 2900;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Alert {
    /// `run_failed`, `run_recovered`, `location_failing` or `location_recovered`.
    kind: String,
    trigger: String,
    summary: String,
    cause: Option<String>,
    run_id: Option<u64>,
    parked: u64,
    /// The first of the files that the run parked.
    files: Vec<String>,
    time: Time,
}

impl Alert {
    pub const FILES: usize = 10;

    pub fn of_run(trigger: &str, run: &Run, files: Vec<String>, parked: u64) -> Alert {
        let (kind, summary) = match run.error {
            Some(_) => ("run_failed", format!("Run {} of the trigger {trigger} failed", run.id)),
            None => ("run_recovered", format!("The trigger {trigger} has recovered: run {} succeeded", run.id)),
        };
        let (cause, run_id, time) = (run.error.clone(), Some(run.id), run.finished_at.unwrap_or_default());
        Alert { kind: kind.into(), trigger: trigger.into(), summary, cause, run_id, parked, files, time }
    }

    fn of_location(trigger: &str, cause: Option<String>, parked: u64, time: Time) -> Alert {
        let (kind, summary) = match cause {
            Some(_) => ("location_failing", format!("The trigger {trigger} is failing: it cannot see new files")),
            None => ("location_recovered", format!("The trigger {trigger} has recovered: it sees new files again")),
        };
        Alert {
            kind: kind.into(),
            trigger: trigger.into(),
            summary,
            cause,
            run_id: None,
            parked,
            files: Vec::new(),
            time,
        }
    }

    fn text(&self) -> String {
        let mut lines = vec![format!("{}.", self.summary)];
        lines.extend(self.cause.as_ref().map(|cause| format!("Cause: {cause}")));
        if self.parked > 0 {
            lines.push(format!(
                "Parked files: {}. `filetide trigger retry {}` runs them again.",
                self.parked, self.trigger
            ));
        }
        // A line break in a name must not start a line of the message.
        lines.extend(self.files.iter().map(|url| format!("  {}", url.replace(char::is_control, "\u{fffd}"))));
        lines.join("\n")
    }

    async fn send(&self, destination: &Destination, config: &Config) -> anyhow::Result<()> {
        let (url, body) = match destination {
            Destination::Email(to) => {
                return self.mail(to, config.smtp.as_ref().context("there is no [smtp] table")?).await;
            }
            Destination::Webhook(url) => (url, json!(self)),
            Destination::Slack(url) => {
                let text = json!({"type": "plain_text", "emoji": false, "text": clip(&escape_for_slack(&self.text()), MAX_SLACK_BYTES)});
                (url, json!({"text": self.summary, "mrkdwn": false, "blocks": [{"type": "section", "text": text}]}))
            }
        };
        match webhook::send(webhook::client().post(&url.0).json(&body).timeout(SEND_TIMEOUT)).await.error {
            Some(cause) => bail!(cause),
            None => Ok(()),
        }
    }

    async fn mail(&self, to: &[Mailbox], smtp: &Smtp) -> anyhow::Result<()> {
        type Transport = AsyncSmtpTransport<Tokio1Executor>;
        let message =
            Message::builder().from(smtp.from.trim().parse()?).subject(format!("[filetide] {}", self.summary));
        let message = to
            .iter()
            .fold(message, |message, to| message.to(to.clone()))
            .header(ContentType::TEXT_PLAIN)
            .body(self.text())?;
        let mut transport = match smtp.security {
            SmtpSecurity::Starttls => Transport::starttls_relay(&smtp.host)?,
            SmtpSecurity::Tls => Transport::relay(&smtp.host)?,
            SmtpSecurity::None => Transport::builder_dangerous(&smtp.host),
        };
        transport = smtp.port.into_iter().fold(transport, |transport, port| transport.port(port));
        if let Some((username, password)) = smtp.username.as_ref().zip(smtp.password.as_ref()) {
            transport = transport.credentials((username, &password.0).into());
        }
        tokio::time::timeout(SEND_TIMEOUT, transport.build::<Tokio1Executor>().send(message)).await??;
        Ok(())
    }
}

fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl TriggerRow {
    pub(super) fn post(&mut self, alert: Alert) {
        tracing::warn!(trigger = self.name, cause = alert.cause, "{}", alert.summary);
        if self.outbox.len() == MAX_WAITING {
            self.outbox.remove(1);
        }
        self.outbox.push_back(alert);
    }
}

impl Trigger {
    pub(super) async fn watch_location(&self) {
        let (mut changed, mut sites) = (self.changed.subscribe(), self.sites.clone());
        loop {
            let place = self.row().and_then(|row| self.sites().folder(&row.options.path));
            let mut troubles = place.map(|place| place.location.vitals.troubles.subscribe()).ok();
            if self.location_news().is_some() {
                self.cache.clock().sleep(GRACE).await;
                if let Some(cause) = self.location_news() {
                    let _retried_in_the_next_round = self.note_location(cause).await;
                }
                continue;
            }
            tokio::select! {
                _ = changed.changed() => {}
                Ok(()) = sites.changed() => {}
                Some(Ok(())) = futures::future::OptionFuture::from(troubles.as_mut().map(|troubles| troubles.changed())) => {}
            }
        }
    }

    /// If the destinations have not been told the present state: why the trigger cannot be evaluated, if it cannot.
    fn location_news(&self) -> Option<Option<String>> {
        let (row, sites) = (self.row().ok().filter(|row| !row.retired)?, self.sites());
        let cause = match sites.config.check_trigger(&row.options).and_then(|()| sites.folder(&row.options.path)) {
            Ok(place) => Some(place.location.health())
                .filter(|health| health.status == HealthStatus::Failing)
                .and_then(|health| health.cause),
            Err(error) => Some(error.detail),
        };
        (cause.is_some() != row.location_failing).then_some(cause)
    }

    async fn note_location(&self, cause: Option<String>) -> Result<()> {
        self.update(move |txn, row, stream| {
            row.location_failing = cause.is_some();
            row.post(Alert::of_location(&row.name, cause, stream.counts.parked, txn.now));
            Ok(())
        })
        .await
    }

    pub(super) async fn deliver_alerts(&self) {
        let mut changed = self.changed.subscribe();
        loop {
            let Some((alert, row)) = self.row().ok().and_then(|mut row| Some((row.outbox.pop_front()?, row))) else {
                let _ = changed.changed().await;
                continue;
            };
            futures::future::join_all(row.options.on_failure.iter().map(|name| self.deliver(&alert, name))).await;
            let mut backoff = Backoff::default();
            while self.update(|_, row, _| Ok(row.outbox.pop_front())).await.is_err() {
                backoff.after(false).await;
            }
        }
    }

    async fn deliver(&self, alert: &Alert, name: &str) {
        let mut backoff = Backoff::default();
        for _ in 0..MAX_TRIES {
            let sites = self.sites();
            let Some(destination) = sites.config.destinations.get(name) else { return };
            let Err(error) = alert.send(destination, &sites.config).await else { return };
            tracing::warn!(
                trigger = self.name,
                destination = name,
                cause = describe(&error),
                "an alert could not be sent"
            );
            backoff.after(false).await;
        }
    }
}
