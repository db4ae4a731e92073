//! A Cloud Storage bucket, through the JSON API, which alone gives exact names and generations.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use futures::stream::BoxStream;
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;

use super::Api;
use crate::model::Time;
use crate::model::notice::{Sighting, content_tag, version_tag};
use crate::provider::notices::number;
use crate::provider::rest::Answer;
use crate::provider::{KeyOrder, Outcome, Page, Store, Wanted, escape, paged};

const LISTED_FIELDS: &str = "nextPageToken,items(name,size,generation,timeCreated,crc32c)";
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct Bucket {
    pub(super) api: Api,
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object {
    name: String,
    #[serde(default, deserialize_with = "number")]
    size: Option<u64>,
    #[serde(default, deserialize_with = "number")]
    generation: Option<u64>,
    time_created: Option<Time>,
    crc32c: Option<String>,
    md5_hash: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    #[serde(default)]
    items: Vec<Object>,
    next_page_token: Option<String>,
}

impl Object {
    fn version(&self) -> String {
        self.generation.unwrap_or_default().to_string()
    }

    fn sighting(&self) -> Sighting {
        let seen =
            Sighting::finished(self.version(), self.size.unwrap_or_default(), self.time_created.unwrap_or_default());
        Sighting { tag: Some(version_tag(&seen.version)), checksum: self.crc32c.as_ref().map(content_tag), ..seen }
    }

    fn same_content(&self, other: &Object) -> bool {
        let has_digest = self.crc32c.is_some() || self.md5_hash.is_some();
        has_digest && (self.size, &self.crc32c, &self.md5_hash) == (other.size, &other.crc32c, &other.md5_hash)
    }
}

impl Bucket {
    pub(super) fn url(&self, key: &str) -> String {
        format!("gs://{}/{key}", self.name)
    }

    /// `path` follows the bucket's own.
    pub(super) async fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        self.api.request(method, &format!("/storage/v1/b/{}{path}", self.name)).await
    }

    async fn object_request(&self, method: Method, key: &str) -> Result<RequestBuilder> {
        self.request(method, &format!("/o/{}", escape(key))).await
    }

    async fn object(&self, key: &str) -> Result<Option<Object>> {
        Answer::of(self.object_request(Method::GET, key).await?, &self.url(key), "storage.objects.get")
            .await?
            .json_if_found()
    }

    async fn page(&self, prefix: &str, after: Option<&str>, token: Option<String>) -> Result<(Page, Option<String>)> {
        let query = [
            ("prefix", Some(prefix)),
            ("fields", Some(LISTED_FIELDS)),
            ("startOffset", after),
            ("pageToken", token.as_deref()),
        ];
        let request = self.request(Method::GET, "/o").await?.query(&query);
        let listing: Listing =
            Answer::of(request, &format!("the bucket {}", self.name), "storage.objects.list").await?.json()?;
        // `startOffset` includes the name itself.
        let objects = listing.items.into_iter().filter(|object| Some(object.name.as_str()) != after);
        let rows =
            objects.map(|object| (Some(object.sighting()), object.name)).map(|(seen, key)| (key, seen)).collect();
        Ok((Page { rows, ..Page::default() }, listing.next_page_token.filter(|token| !token.is_empty())))
    }
}

#[async_trait]
impl Store for Bucket {
    async fn order(&self) -> Option<KeyOrder> {
        Some(KeyOrder::Bytes)
    }

    fn list<'a>(&'a self, prefix: &'a str, after: Option<&'a str>) -> BoxStream<'a, Result<Page>> {
        paged(move |token| self.page(prefix, after, token))
    }

    async fn probe(&self, key: &str) -> Result<Option<Sighting>> {
        Ok(self.object(key).await?.as_ref().map(Object::sighting))
    }

    async fn delete(&self, key: &str, Wanted { version, .. }: &Wanted) -> Result<Outcome> {
        let request = self.object_request(Method::DELETE, key).await?.query(&[("ifGenerationMatch", version)]);
        let answer = Answer::of(request, &self.url(key), "storage.objects.delete").await?;
        match answer.status {
            404 => Ok(Outcome::Gone),
            412 => Ok(if self.object(key).await?.is_some() { Outcome::Changed } else { Outcome::Gone }),
            _ => answer.succeeded().map(|()| Outcome::Done),
        }
    }

    async fn copy(&self, key: &str, Wanted { version, .. }: &Wanted, target: &str) -> Result<Outcome> {
        let Some(source) = self.object(key).await? else { return Ok(Outcome::Gone) };
        if source.version() != *version {
            return Ok(Outcome::Changed);
        }
        if let Some(there) = self.object(target).await? {
            return Ok(if there.same_content(&source) { Outcome::Done } else { Outcome::Taken });
        }
        let path = format!("/o/{}/rewriteTo/b/{}/o/{}", escape(key), self.name, escape(target));
        let mut query =
            HashMap::from([("ifSourceGenerationMatch", version.to_owned()), ("ifGenerationMatch", "0".to_owned())]);
        // A large object takes several calls.
        loop {
            let request = self.request(Method::POST, &path).await?.query(&query).header("content-length", 0);
            let answer = Answer::of(request, &self.url(target), "storage.objects.create").await?;
            let progress: serde_json::Value = match answer.status {
                404 => return Ok(Outcome::Gone),
                412 => return Ok(if self.object(target).await?.is_some() { Outcome::Taken } else { Outcome::Changed }),
                _ => answer.json()?,
            };
            if progress["done"] == true {
                return Ok(Outcome::Done);
            }
            query.insert(
                "rewriteToken",
                progress["rewriteToken"].as_str().context("the copy does not say how to go on")?.into(),
            );
        }
    }

    fn may_ignore_preconditions(&self) -> bool {
        self.api.emulated
    }

    async fn upload(&self, key: &str, file: &Path) -> Result<()> {
        let file = tokio::fs::File::open(file).await?;
        let request = self.api.request(Method::POST, &format!("/upload/storage/v1/b/{}/o", self.name)).await?;
        let request = request
            .query(&[("uploadType", "media"), ("name", key)])
            .header("content-length", file.metadata().await?.len());
        Answer::of(request.timeout(TRANSFER_TIMEOUT).body(file), &self.url(key), "storage.objects.create")
            .await?
            .succeeded()
    }

    async fn download(&self, key: &str, file: &Path) -> Result<()> {
        let request = self.object_request(Method::GET, key).await?.query(&[("alt", "media")]);
        let response = request.timeout(TRANSFER_TIMEOUT).send().await?;
        ensure!(response.status().is_success(), "reading {} failed with HTTP {}", self.url(key), response.status());
        crate::provider::rest::save(response.bytes_stream(), file).await
    }
}
