//! An S3 bucket.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use futures::stream::BoxStream;

use super::{explain, status};
use crate::model::Time;
use crate::model::notice::{Sighting, bare_etag, version_tag};
use crate::provider::{KeyOrder, Outcome, Page, Store, paged};

#[derive(Clone)]
pub struct S3 {
    pub client: Client,
    /// For copies and uploads, which may take long.
    pub patient_client: OnceLock<Client>,
    pub bucket: String,
    /// It is reached at an endpoint of its own, so it may not be Amazon's.
    pub imitation: bool,
}

pub(super) fn quoted(version: &str) -> String {
    format!("\"{version}\"")
}

impl S3 {
    pub(super) fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.bucket)
    }

    pub(super) async fn head(&self, key: &str) -> Result<Option<HeadObjectOutput>> {
        match self.client.head_object().bucket(&self.bucket).key(key).send().await {
            Ok(head) => Ok(Some(head)),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(explain(error, "s3:GetObject", &self.url(key))),
        }
    }
}

#[async_trait]
impl Store for S3 {
    async fn order(&self) -> Option<KeyOrder> {
        let directory_bucket = self.bucket.ends_with("--x-s3");
        (!directory_bucket).then_some(KeyOrder::Bytes)
    }

    fn list<'a>(&'a self, prefix: &'a str, after: Option<&'a str>) -> BoxStream<'a, Result<Page>> {
        paged(move |token| self.page(prefix, after, token))
    }

    async fn probe(&self, key: &str) -> Result<Option<Sighting>> {
        Ok(self.head(key).await?.map(|head| {
            let modified_at = Time(head.last_modified().and_then(|time| time.to_millis().ok()).unwrap_or_default());
            let (version, size) = (bare_etag(head.e_tag().unwrap_or_default()), head.content_length.unwrap_or(0));
            Sighting {
                tag: head.version_id().map(version_tag),
                ..Sighting::finished(version, size.max(0) as u64, modified_at)
            }
        }))
    }

    async fn delete(&self, key: &str, version: &str) -> Result<Outcome> {
        match self.client.delete_object().bucket(&self.bucket).key(key).if_match(quoted(version)).send().await {
            Ok(_) => Ok(Outcome::Done),
            Err(error) if status(&error) == Some(412) => Ok(Outcome::Changed),
            Err(error) if status(&error) == Some(404) => Ok(Outcome::Gone),
            Err(error) => Err(explain(error, "s3:DeleteObject", &self.url(key))),
        }
    }

    async fn copy(&self, key: &str, version: &str, target: &str) -> Result<Outcome> {
        self.copy_object(key, version, target).await
    }

    fn may_ignore_preconditions(&self) -> bool {
        self.imitation
    }

    async fn upload(&self, key: &str, file: &Path) -> Result<()> {
        self.upload_file(key, file).await
    }

    async fn download(&self, key: &str, file: &Path) -> Result<()> {
        let answer = self.client.get_object().bucket(&self.bucket).key(key).send().await;
        let object = answer.map_err(|error| explain(error, "s3:GetObject", &self.url(key)))?;
        tokio::io::copy(&mut object.body.into_async_read(), &mut tokio::fs::File::create(file).await?).await?;
        Ok(())
    }
}
