//! An SQS queue.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::types::{DeleteMessageBatchRequestEntry, QueueAttributeName};
use tokio::sync::OnceCell;

use super::explain;
use crate::config::{LocationConfig, QueueSource};
use crate::model::url::Provider;
use crate::provider::{Capacity, Delivery, Queue, QueueFacts, notices};

const BATCH: usize = 10;
const LONG_POLL_SECONDS: i32 = 20;
/// A wait of zero samples only some of the queue's servers, and would report a backlog as empty.
const SHORT_POLL_SECONDS: i32 = 1;
const DELETE_TRIES: usize = 3;

pub struct Sqs {
    pub client: Client,
    pub name: String,
    url: OnceCell<String>,
}

impl Sqs {
    pub fn new(sdk: &SdkConfig, location: &str, config: &LocationConfig) -> Result<Option<Sqs>> {
        let (name, url, endpoint) = match &config.queue {
            QueueSource::Named(url) => {
                let (url, origin) =
                    (url.0.trim_end_matches('/'), url::Url::parse(&url.0)?.origin().ascii_serialization());
                (url.rsplit('/').next().unwrap_or_default().to_owned(), Some(url.to_owned()), Some(origin))
            }
            QueueSource::Auto => (config.resource_name(location), None, config.endpoint.clone()),
            _ => return Ok(None),
        };
        // The caller backs off and reports, which the SDK's own retries would only delay.
        let builder = aws_sdk_sqs::config::Builder::from(sdk).retry_config(aws_config::retry::RetryConfig::disabled());
        let builder = endpoint.into_iter().fold(builder, |builder, endpoint| builder.endpoint_url(endpoint));
        Ok(Some(Sqs { client: Client::from_conf(builder.build()), name, url: OnceCell::new_with(url) }))
    }

    pub async fn url(&self) -> Result<&str> {
        let find = || async {
            let found = self.client.get_queue_url().queue_name(&self.name).send().await;
            found
                .map_err(|error| explain(error, "sqs:GetQueueUrl", &self.name))?
                .queue_url
                .context("SQS gave no queue URL")
        };
        Ok(self.url.get_or_try_init(find).await?)
    }

    pub async fn attribute(&self, name: QueueAttributeName) -> Result<Option<String>> {
        Ok(self.attributes(vec![name.clone()]).await?.remove(&name))
    }

    async fn attributes(
        &self,
        names: Vec<QueueAttributeName>,
    ) -> Result<std::collections::HashMap<QueueAttributeName, String>> {
        let answer = self
            .client
            .get_queue_attributes()
            .queue_url(self.url().await?)
            .set_attribute_names(Some(names))
            .send()
            .await;
        Ok(answer.map_err(|error| explain(error, "sqs:GetQueueAttributes", &self.name))?.attributes.unwrap_or_default())
    }
}

#[async_trait]
impl Queue for Sqs {
    fn capacity(&self) -> Capacity {
        Capacity { batch: BATCH, receivers: 256 }
    }

    async fn receive(&self, patient: bool) -> Result<Delivery> {
        let url = self.url().await?;
        let wait = if patient { LONG_POLL_SECONDS } else { SHORT_POLL_SECONDS };
        let request =
            self.client.receive_message().queue_url(url).max_number_of_messages(BATCH as i32).wait_time_seconds(wait);
        let answer = request.send().await.map_err(|error| explain(error, "sqs:ReceiveMessage", &self.name))?;
        let (mut delivery, mut receipts) = (Delivery::default(), Vec::with_capacity(BATCH));
        for (index, message) in answer.messages.into_iter().flatten().enumerate() {
            delivery.messages.push(notices::parse(Provider::Aws, message.body().unwrap_or_default()));
            let receipt = DeleteMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .set_receipt_handle(message.receipt_handle);
            receipts.push(receipt.build()?);
        }
        if !receipts.is_empty() {
            delivery.acknowledge = Some(Box::pin(delete(self.client.clone(), url.to_owned(), receipts)));
        }
        Ok(delivery)
    }

    async fn inspect(&self) -> Result<QueueFacts> {
        use QueueAttributeName::{ApproximateNumberOfMessages, MessageRetentionPeriod};
        let attributes = self.attributes(vec![MessageRetentionPeriod, ApproximateNumberOfMessages]).await?;
        let number = |name| attributes.get(&name).and_then(|value| value.parse().ok());
        Ok(QueueFacts {
            retention: number(MessageRetentionPeriod).map(Duration::from_secs),
            backlog: number(ApproximateNumberOfMessages),
        })
    }
}

/// A successful answer can still list entries that failed.
async fn delete(client: Client, url: String, mut receipts: Vec<DeleteMessageBatchRequestEntry>) -> Result<()> {
    let mut code = String::new();
    for _ in 0..DELETE_TRIES {
        let answer = client.delete_message_batch().queue_url(&url).set_entries(Some(receipts.clone())).send().await;
        let failed = answer.map_err(|error| explain(error, "sqs:DeleteMessage", &url))?.failed;
        // A receipt goes stale when its message is delivered again, and that delivery deletes it.
        let remaining: Vec<_> = failed.iter().filter(|entry| entry.code != "ReceiptHandleIsInvalid").collect();
        let Some(first) = remaining.first() else { return Ok(()) };
        code.clone_from(&first.code);
        receipts.retain(|receipt| remaining.iter().any(|entry| entry.id == receipt.id));
    }
    bail!("sqs:DeleteMessage on {url} failed for {} messages with {code}", receipts.len())
}
