//! A Storage queue, which has no long poll and no batch delete.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use azure_storage_queue::models::{QueueClientGetPropertiesResultHeaders, QueueClientReceiveMessagesOptions};
use azure_storage_queue::{QueueClient, QueueClientOptions};
use parking_lot::Mutex;

use super::account::Account;
use super::{code, explain, status, timed};
use crate::config::{LocationConfig, QueueSource};
use crate::model::url::Provider;
use crate::provider::{Capacity, Delivery, Queue, QueueFacts, notices};

const BATCH: usize = 32;
/// An empty queue is polled ever less often, since each call is billed.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PROCESSOR: &str = "Storage Queue Data Message Processor";

pub struct StorageQueue {
    pub client: Arc<QueueClient>,
    pub name: String,
    pause: Mutex<Duration>,
}

impl StorageQueue {
    pub fn new(account: &Account, location: &str, config: &LocationConfig) -> Result<Option<StorageQueue>> {
        let url = match &config.queue {
            QueueSource::Named(url) => account.signed(url.0.trim_end_matches('/'))?,
            QueueSource::Auto => {
                account.signed(&format!("{}/{}", account.queue_endpoint, config.resource_name(location)))?
            }
            _ => return Ok(None),
        };
        let name = url.path().rsplit('/').next().unwrap_or_default().to_owned();
        let options = QueueClientOptions { client_options: account.options.clone(), ..Default::default() };
        let client = Arc::new(QueueClient::new(url.clone(), account.credential_for(&url)?, Some(options))?);
        Ok(Some(StorageQueue { client, name, pause: Mutex::default() }))
    }
}

#[async_trait]
impl Queue for StorageQueue {
    fn capacity(&self) -> Capacity {
        Capacity { batch: BATCH, receivers: 16 }
    }

    async fn receive(&self, patient: bool) -> Result<Delivery> {
        let pause = *self.pause.lock();
        if patient && !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
        let options =
            QueueClientReceiveMessagesOptions { number_of_messages: Some(BATCH as i32), ..Default::default() };
        let answer = timed(self.client.receive_messages(Some(options))).await;
        let answer =
            answer.map_err(|error| explain(error, &format!("receiving from the queue {}", self.name), PROCESSOR))?;
        let (mut delivery, mut deletions) = (Delivery::default(), Vec::new());
        for message in answer.into_model()?.items.into_iter().flatten() {
            delivery.messages.push(notices::parse(Provider::Azure, &message.message_text.unwrap_or_default()));
            deletions.push(delete(
                self.client.clone(),
                message.message_id.unwrap_or_default(),
                message.pop_receipt.unwrap_or_default(),
            ));
        }
        if !deletions.is_empty() {
            *self.pause.lock() = Duration::ZERO;
            delivery.acknowledge =
                Some(Box::pin(async { futures::future::join_all(deletions).await.into_iter().collect() }));
        } else if patient {
            *self.pause.lock() = pause.mul_f32(1.2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        Ok(delivery)
    }

    async fn inspect(&self) -> Result<QueueFacts> {
        let backlog = match timed(self.client.get_properties(None)).await {
            Ok(properties) => properties.approximate_messages_count()?.map(|count| count as u64),
            // The processor's role may peek, and may not read the queue's properties.
            Err(_) => {
                let answer = timed(self.client.peek_messages(None)).await;
                answer
                    .map(|_| None)
                    .map_err(|error| explain(error, &format!("reading the queue {}", self.name), PROCESSOR))?
            }
        };
        Ok(QueueFacts { retention: None, backlog })
    }
}

async fn delete(client: Arc<QueueClient>, id: String, receipt: String) -> Result<()> {
    match timed(client.delete_message(&id, &receipt, None)).await {
        // A receipt goes stale when its message is delivered again, and that delivery deletes it.
        Err(error) if status(&error) != Some(404) && code(&error) != "PopReceiptMismatch" => {
            Err(explain(error, "deleting a message", PROCESSOR))
        }
        _ => Ok(()),
    }
}
