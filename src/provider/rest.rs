//! Calls to the JSON APIs that no SDK covers.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use reqwest::{Client, RequestBuilder};
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;

pub fn client() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        let builder = Client::builder().connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(60));
        builder.build().expect("TLS cannot be set up")
    });
    &CLIENT
}

pub struct Answer {
    pub status: u16,
    body: Bytes,
    subject: String,
    permission: &'static str,
}

impl Answer {
    /// `subject` is what the call is about and `permission` what allows it, so that a failure can name both.
    pub async fn of(request: RequestBuilder, subject: &str, permission: &'static str) -> Result<Answer> {
        let failed = || format!("the call for {subject} failed");
        let response = request.send().await.with_context(failed)?;
        let (status, body) = (response.status().as_u16(), response.bytes().await.with_context(failed)?);
        Ok(Answer { status, body, subject: subject.to_owned(), permission })
    }

    pub fn succeeded(&self) -> Result<()> {
        let Answer { status, subject, permission, .. } = self;
        let fix = match status {
            200..300 => return Ok(()),
            401 => "; the credentials are wrong or have expired".to_owned(),
            403 if *permission == "storage.objects.delete" => {
                format!("; access is denied, so grant {permission}, or lift the object's hold or retention")
            }
            403 => format!("; access is denied, so grant {permission}"),
            404 => "; it does not exist".to_owned(),
            _ => String::new(),
        };
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = body["error"]["message"].as_str().map(|message| format!(" ({message})")).unwrap_or_default();
        bail!("the call for {subject} failed with HTTP {status}{message}{fix}")
    }

    /// Answers false for the status that means there was nothing to do.
    pub fn succeeded_or(&self, harmless: u16) -> Result<bool> {
        if self.status == harmless { Ok(false) } else { self.succeeded().map(|()| true) }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.succeeded()?;
        serde_json::from_slice(&self.body).with_context(|| format!("the answer for {} cannot be read", self.subject))
    }

    pub fn json_if_found<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.succeeded_or(404)?.then(|| self.json()).transpose()
    }
}

/// Writes an answer's body to a new file.
pub async fn save<E: Into<anyhow::Error>>(body: impl Stream<Item = Result<Bytes, E>>, path: &Path) -> Result<()> {
    let (mut body, mut file) = (std::pin::pin!(body), tokio::fs::File::create(path).await?);
    while let Some(bytes) = body.try_next().await.map_err(Into::into)? {
        file.write_all(&bytes).await?;
    }
    Ok(file.flush().await?)
}
