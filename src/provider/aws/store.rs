//! An S3 bucket.

use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use aws_sdk_s3::Client;
use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::EncodingType;
use futures::stream::BoxStream;

use super::{explain, status};
use crate::model::Time;
use crate::model::notice::{Sighting, bare_etag, version_tag};
use crate::provider::notices::aws::form_decode;
use crate::provider::{Incomplete, KeyOrder, Outcome, Page, Store, Wanted, paged};

#[derive(Clone)]
pub struct S3 {
    pub client: Client,
    /// For copies and uploads, which may take long.
    pub patient_client: OnceLock<Client>,
    pub bucket: String,
    /// It is reached at an endpoint of its own, so it may not be Amazon's.
    pub imitation: bool,
}

fn sighting(etag: Option<&str>, size: Option<i64>, modified: Option<&DateTime>) -> Sighting {
    let modified_at = Time(modified.and_then(|time| time.to_millis().ok()).unwrap_or_default());
    Sighting::finished(bare_etag(etag.unwrap_or_default()), size.unwrap_or_default().max(0) as u64, modified_at)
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

    async fn page(&self, prefix: &str, after: Option<&str>, token: Option<String>) -> Result<(Page, Option<String>)> {
        // Without URL encoding, control characters in a key do not survive the XML.
        let request =
            self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix).encoding_type(EncodingType::Url);
        let request =
            request.set_start_after(after.filter(|_| token.is_none()).map(Into::into)).set_continuation_token(token);
        let answer = request.send().await.map_err(|error| explain(error, "s3:ListBucket", &self.url(prefix)))?;
        // The SDK reads XML that ends after any row as a whole answer.
        let rows = answer.contents().len();
        if let Some(promised) = answer.key_count.filter(|&promised| promised as usize > rows) {
            bail!(Incomplete(format!("it has {rows} of its {promised} keys")));
        }
        let encoded = answer.encoding_type == Some(EncodingType::Url);
        let mut page = Page::default();
        for object in answer.contents.into_iter().flatten() {
            let seen = sighting(object.e_tag(), object.size, object.last_modified());
            let key = object.key.context("a listed object has no key")?;
            let key = if encoded && key.contains(['%', '+']) {
                form_decode(&key).map_err(|cause| anyhow!(cause))?
            } else {
                key
            };
            page.rows.push((key, Some(seen)));
        }
        let next = (answer.is_truncated == Some(true)).then_some(answer.next_continuation_token);
        Ok((
            page,
            next.map(|token| token.context("the listing is truncated and does not say where to go on")).transpose()?,
        ))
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
        Ok(self.head(key).await?.map(|head| Sighting {
            tag: head.version_id().map(version_tag),
            ..sighting(head.e_tag(), head.content_length, head.last_modified())
        }))
    }

    async fn delete(&self, key: &str, Wanted { version, .. }: &Wanted) -> Result<Outcome> {
        match self.client.delete_object().bucket(&self.bucket).key(key).if_match(quoted(version)).send().await {
            Ok(_) => Ok(Outcome::Done),
            Err(error) if status(&error) == Some(412) => Ok(Outcome::Changed),
            Err(error) if status(&error) == Some(404) => Ok(Outcome::Gone),
            Err(error) => Err(explain(error, "s3:DeleteObject", &self.url(key))),
        }
    }

    async fn copy(&self, key: &str, Wanted { version, .. }: &Wanted, target: &str) -> Result<Outcome> {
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
