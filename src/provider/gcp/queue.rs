//! A Pub/Sub subscription, read by streaming pull.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use google_cloud_pubsub::client::Subscriber;
use google_cloud_pubsub::model::Message;
use google_cloud_pubsub::subscriber::handler::Handler;
use google_cloud_pubsub::subscriber::{ShutdownBehavior, ShutdownToken};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::Api;
use crate::provider::rest::Answer;
use crate::provider::{Capacity, Delivery, Queue, QueueFacts, QueueGone, notices};

const BATCH: usize = 2000;
const MAX_OUTSTANDING: usize = 20_000;
const LONG_WAIT: Duration = Duration::from_secs(20);
const SHORT_WAIT: Duration = Duration::from_secs(1);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const CONSUME: &str = "pubsub.subscriptions.consume";

pub struct Subscription {
    api: Api,
    admin: Api,
    name: String,
    pull: Mutex<Option<Pull>>,
}

struct Pull {
    messages: mpsc::Receiver<google_cloud_pubsub::Result<(Message, Handler)>>,
    shutdown: ShutdownToken,
    /// The SDK does not promise that reading its stream is safe to cancel, so a task of its own does that.
    _pump: AbortOnDropHandle<()>,
}

impl Subscription {
    pub(super) fn new(api: Api, admin: Api, name: String) -> Subscription {
        Subscription { api, admin, name, pull: Mutex::default() }
    }

    async fn open(&self) -> Result<Pull> {
        let builder = Subscriber::builder().with_endpoint(&self.api.endpoint);
        let subscriber = builder.with_credentials(self.api.credentials().await?.clone()).build().await?;
        let request = subscriber.subscribe(&self.name).set_max_outstanding_messages(MAX_OUTSTANDING as i64);
        let mut stream = request.set_shutdown_behavior(ShutdownBehavior::NackImmediately).build();
        let (shutdown, (sender, messages)) = (stream.shutdown_token(), mpsc::channel(2 * BATCH));
        let pump = tokio::spawn(async move {
            while let Some(message) = stream.next().await
                && sender.send(message).await.is_ok()
            {}
        });
        Ok(Pull { messages, shutdown, _pump: AbortOnDropHandle::new(pump) })
    }

    fn gone(&self) -> anyhow::Error {
        anyhow!(QueueGone).context(format!("the subscription {} was deleted, or expired while idle", self.name))
    }

    fn explain(&self, error: google_cloud_pubsub::Error) -> anyhow::Error {
        let name = &self.name;
        match error.status().map(|status| status.code.name()) {
            Some("NOT_FOUND") => self.gone(),
            Some("PERMISSION_DENIED") => anyhow!("access to {name} is denied, so grant {CONSUME}"),
            _ => anyhow::Error::new(error).context(format!("pulling from {name} failed")),
        }
    }
}

#[async_trait]
impl Queue for Subscription {
    fn capacity(&self) -> Capacity {
        Capacity { batch: BATCH, receivers: 4 }
    }

    async fn receive(&self, patient: bool) -> Result<Delivery> {
        let mut received = Vec::new();
        let pulling = async {
            let mut slot = self.pull.lock().await;
            let pull = match &mut *slot {
                Some(pull) => pull,
                None => slot.insert(self.open().await?),
            };
            let ended = pull.messages.recv_many(&mut received, BATCH).await == 0;
            if ended || received.iter().any(Result::is_err) {
                *slot = None;
            }
            ensure!(!ended, "Pub/Sub closed the stream of {}", self.name);
            Ok(())
        };
        tokio::time::timeout(if patient { LONG_WAIT } else { SHORT_WAIT }, pulling).await.unwrap_or(Ok(()))?;
        let (mut delivery, mut handlers) = (Delivery::default(), Vec::with_capacity(received.len()));
        for item in received {
            let (Message { attributes, data, .. }, handler) = item.map_err(|error| self.explain(error))?;
            let body = || json!({"attributes": attributes, "data": STANDARD.encode(&data)}).to_string();
            delivery.messages.push(notices::finish(notices::gcp::parse(&attributes, &data), body));
            handlers.push(handler);
        }
        if !handlers.is_empty() {
            delivery.acknowledge = Some(Box::pin(async move {
                handlers.into_iter().for_each(Handler::ack);
                Ok(())
            }));
        }
        Ok(delivery)
    }

    async fn inspect(&self) -> Result<QueueFacts> {
        let path = format!("/v1/{}", self.name);
        let answer = match Answer::of(self.admin.request(Method::GET, &path).await?, &self.name, CONSUME).await {
            // Some emulators speak only gRPC.
            Err(error) if self.admin.emulated && !error.downcast_ref().is_some_and(reqwest::Error::is_connect) => {
                return Ok(QueueFacts::default());
            }
            answer => answer?,
        };
        match answer.status {
            // A subscriber need not be allowed to read the subscription's settings.
            403 => {
                let request = self.admin.request(Method::POST, &format!("{path}:testIamPermissions")).await?;
                let held: Value =
                    Answer::of(request.json(&json!({"permissions": [CONSUME]})), &self.name, CONSUME).await?.json()?;
                ensure!(held["permissions"][0] == CONSUME, "access to {} is denied, so grant {CONSUME}", self.name);
                Ok(QueueFacts::default())
            }
            404 => Err(self.gone()),
            _ => {
                let settings: Value = answer.json()?;
                let seconds = settings["messageRetentionDuration"]
                    .as_str()
                    .and_then(|text| text.trim_end_matches('s').parse().ok());
                Ok(QueueFacts {
                    retention: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
                    backlog: None,
                })
            }
        }
    }

    async fn close(&self) {
        if let Some(pull) = self.pull.lock().await.take() {
            drop(pull.messages);
            let _ = tokio::time::timeout(FLUSH_TIMEOUT, pull.shutdown.shutdown()).await;
        }
    }
}
