//! The ceiling for draining a queue: the provider's SDK receiving and deleting, and nothing else.

use std::sync::Arc;

use aws_sdk_sqs::types::DeleteMessageBatchRequestEntry;
use azure_storage_queue::QueueClient;
use azure_storage_queue::models::QueueClientReceiveMessagesOptions;
use futures::future::join_all;

pub async fn run(kind: &str, address: &str, loops: usize) {
    let endpoint = format!("http://{address}");
    match kind {
        "Aws" => sqs(endpoint, loops).await,
        "Azure" => storage_queue(endpoint, loops).await,
        _ => pubsub(endpoint).await,
    }
}

async fn sqs(endpoint: String, loops: usize) {
    let config = aws_config::defaults(aws_config::BehaviorVersion::latest())
        .region("us-east-1")
        .endpoint_url(&endpoint)
        .load()
        .await;
    let client = aws_sdk_sqs::Client::new(&config);
    let one_loop = async |client: aws_sdk_sqs::Client, endpoint: String| {
        let request = client.receive_message().queue_url(&endpoint).max_number_of_messages(10).wait_time_seconds(20);
        loop {
            let messages = request.clone().send().await.unwrap().messages.unwrap_or_default().into_iter().enumerate();
            let entries = messages.map(|(index, it)| {
                DeleteMessageBatchRequestEntry::builder().id(index.to_string()).set_receipt_handle(it.receipt_handle)
            });
            let entries = entries.map(|entry| entry.build().unwrap()).collect();
            client.delete_message_batch().queue_url(&endpoint).set_entries(Some(entries)).send().await.unwrap();
        }
    };
    join_all((0..loops).map(|_| tokio::spawn(one_loop(client.clone(), endpoint.clone())))).await;
}

async fn storage_queue(endpoint: String, loops: usize) {
    let client = Arc::new(QueueClient::new(format!("{endpoint}/acct/events").parse().unwrap(), None, None).unwrap());
    let one_loop = async |client: Arc<QueueClient>| {
        loop {
            let options = QueueClientReceiveMessagesOptions { number_of_messages: Some(32), ..Default::default() };
            let messages =
                client.receive_messages(Some(options)).await.unwrap().into_model().unwrap().items.unwrap_or_default();
            join_all(messages.iter().map(|it| {
                client.delete_message(it.message_id.as_ref().unwrap(), it.pop_receipt.as_ref().unwrap(), None)
            }))
            .await;
        }
    };
    join_all((0..loops).map(|_| tokio::spawn(one_loop(client.clone())))).await;
}

async fn pubsub(endpoint: String) {
    let builder = google_cloud_pubsub::client::Subscriber::builder().with_endpoint(endpoint);
    let subscriber = builder
        .with_credentials(google_cloud_auth::credentials::anonymous::Builder::new().build())
        .build()
        .await
        .unwrap();
    let mut stream =
        subscriber.subscribe("projects/test/subscriptions/events").set_max_outstanding_messages(20_000).build();
    while let Some(message) = stream.next().await {
        message.unwrap().1.ack();
    }
}
