//! Azure Blob Storage and Data Lake, and Queue Storage.

mod account;
mod queue;
mod shared_key;
mod store;
mod wiring;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use azure_core::error::ErrorKind;

use super::{Connection, Queue};
use crate::config::LocationConfig;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub fn connect(name: &str, config: &LocationConfig) -> Result<Connection> {
    let account = Arc::new(account::Account::new(config)?);
    let queue = queue::StorageQueue::new(&account, name, config)?.map(Arc::new);
    let store = store::Container::new(account.clone(), config)?;
    let wiring = wiring::EventGrid::new(account, name, config, queue.clone());
    Ok(Connection {
        store: Arc::new(store),
        queue: queue.map(|queue| queue as Arc<dyn Queue>),
        wiring: Arc::new(wiring),
    })
}

/// The SDK sets no deadline of its own.
async fn timed<T>(call: impl Future<Output = azure_core::Result<T>>) -> azure_core::Result<T> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, Box::pin(call)).await;
    answer.unwrap_or_else(|_| Err(azure_core::Error::with_message(ErrorKind::Io, "no answer came in time")))
}

fn status(error: &azure_core::Error) -> Option<u16> {
    error.http_status().map(u16::from)
}

fn code(error: &azure_core::Error) -> &str {
    match error.kind() {
        ErrorKind::HttpResponse { error_code: Some(code), .. } => code,
        _ => "",
    }
}

/// Words a failed call so that it names what to fix. `role` is the built-in role that allows the call.
fn explain(error: azure_core::Error, doing: &str, role: &str) -> anyhow::Error {
    let Some(status) = status(&error) else { return anyhow::Error::new(error).context(format!("{doing} failed")) };
    let fix = match code(&error) {
        "ContainerNotFound" => "; the container does not exist".to_owned(),
        "BlobArchived" => "; the blob is in the archive tier, so rehydrate it first".to_owned(),
        "AuthenticationFailed" | "InvalidAuthenticationInfo" => {
            "; the credentials are wrong or have expired".to_owned()
        }
        _ if matches!(status, 401 | 403) => format!("; access is denied, so check the credentials and grant {role}"),
        _ => String::new(),
    };
    let text = format!("{doing} failed with HTTP {status} {}{fix}", code(&error));
    if code(&error) == "QueueNotFound" { anyhow!(super::QueueGone).context(text) } else { anyhow!(text) }
}
