//! A container, with or without a hierarchical namespace.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use async_trait::async_trait;
use azure_core::credentials::TokenCredential;
use azure_core::http::{Body, Etag, Url};
use azure_core::time::OffsetDateTime;
use azure_storage_blob::models::*;
use azure_storage_blob::stream::tokio::FileStream;
use azure_storage_blob::{BlobClient, BlobClientOptions, BlobContainerClient, BlobContainerClientOptions};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::sync::OnceCell;

use super::account::Account;
use super::{code, explain, status, timed};
use crate::config::LocationConfig;
use crate::model::Time;
use crate::model::notice::{Progress, Sighting, bare_etag, content_tag};
use crate::provider::{KeyOrder, Outcome, Page, Store, Wanted, escape, paged};

const READER: &str = "Storage Blob Data Reader";
const CONTRIBUTOR: &str = "Storage Blob Data Contributor";
/// A copy has an ETag of its own, so it carries its source's in this metadata.
const SOURCE_ETAG: &str = "filetidesourceetag";
const COPY_POLL: Duration = Duration::from_secs(1);

pub struct Container {
    account: Arc<Account>,
    name: String,
    client: BlobContainerClient,
    credential: Option<Arc<dyn TokenCredential>>,
    /// The location is spelled as Data Lake's writers spell it.
    data_lake_url: bool,
    /// `None` inside if the account would not say.
    hierarchical: OnceCell<Option<bool>>,
}

/// What a listing's row and a blob's headers both tell.
#[derive(Default)]
struct Blob {
    etag: Option<Etag>,
    size: Option<u64>,
    modified: Option<OffsetDateTime>,
    created: Option<OffsetDateTime>,
    kind: Option<BlobType>,
    copy: Option<CopyStatus>,
    md5: Option<Vec<u8>>,
    metadata: HashMap<String, String>,
}

impl Blob {
    fn version(&self) -> String {
        bare_etag(&self.etag.as_ref().map(ToString::to_string).unwrap_or_default())
    }

    fn sighting(&self, shows_unfinished: bool) -> Option<Sighting> {
        let folder =
            self.metadata.iter().any(|(name, value)| name.eq_ignore_ascii_case("hdi_isfolder") && value == "true");
        let progress = match self.copy {
            Some(CopyStatus::Failed | CopyStatus::Aborted) => return None,
            Some(CopyStatus::Pending) => Progress::Writing,
            _ if shows_unfinished || matches!(self.kind, Some(BlobType::AppendBlob | BlobType::PageBlob)) => {
                Progress::Unknown
            }
            _ => Progress::Finished,
        };
        let modified_at = Time(self.modified.map_or(0, |time| time.unix_timestamp() * 1000));
        let appendable = self.kind == Some(BlobType::AppendBlob);
        // The MD5 is a property that the last whole upload set. Appends and page writes leave it as it was.
        let checksum = self.md5.as_ref().filter(|_| self.kind == Some(BlobType::BlockBlob)).map(content_tag);
        (!folder).then(|| Sighting {
            progress,
            checksum,
            created_at: self.created.map(|time| Time(time.unix_timestamp() * 1000)),
            appendable,
            ..Sighting::finished(self.version(), self.size.unwrap_or(0), modified_at)
        })
    }
}

fn etag(version: &str) -> Option<Etag> {
    Some(Etag::from(format!("\"{version}\"")))
}

impl Container {
    pub fn new(account: Arc<Account>, config: &LocationConfig) -> Result<Container> {
        let url = account.signed(&format!("{}/{}", account.blob_endpoint, config.root.bucket))?;
        let credential = account.credential_for(&url)?;
        let options = BlobContainerClientOptions { client_options: account.options.clone(), ..Default::default() };
        let client = BlobContainerClient::new(url, credential.clone(), Some(options))?;
        let (name, data_lake_url) = (config.root.bucket.clone(), config.root.host.contains(".dfs."));
        Ok(Container { account, name, client, credential, data_lake_url, hierarchical: OnceCell::new() })
    }

    /// The whole name is escaped, slashes too, since a URL would drop a segment such as `..`.
    fn url(&self, key: &str) -> Result<Url> {
        ensure!(!matches!(key, "." | ".."), "a blob named {key:?} cannot be addressed");
        self.account.signed(&format!("{}/{}/{}", self.account.blob_endpoint, self.name, escape(key)))
    }

    fn blob(&self, key: &str) -> Result<BlobClient> {
        let options = BlobClientOptions { client_options: self.account.options.clone(), ..Default::default() };
        Ok(BlobClient::new(self.url(key)?, self.credential.clone(), Some(options))?)
    }

    async fn hierarchical(&self) -> Option<bool> {
        let ask = || async {
            match timed(self.client.get_account_info(None)).await {
                Ok(info) => Ok(info.is_hierarchical_namespace_enabled().ok().flatten()),
                Err(error) if matches!(status(&error), Some(400 | 403)) => Ok(None),
                Err(error) => Err(error),
            }
        };
        *self.hierarchical.get_or_try_init(ask).await.ok()?
    }

    async fn shows_unfinished(&self) -> bool {
        self.data_lake_url || self.hierarchical().await != Some(false)
    }

    async fn head(&self, key: &str) -> Result<Option<Blob>> {
        match timed(self.blob(key)?.get_properties(None)).await {
            Ok(head) => Ok(Some(Blob {
                etag: head.etag()?,
                size: head.content_length()?,
                modified: head.last_modified()?,
                created: head.creation_time()?,
                kind: head.blob_type()?,
                copy: head.copy_status()?,
                md5: head.content_md5()?.filter(|md5| !md5.is_empty()),
                metadata: head.metadata()?,
            })),
            Err(error) if status(&error) == Some(404) && code(&error) != "ContainerNotFound" => Ok(None),
            Err(error) => Err(explain(error, &format!("reading the properties of {key:?}"), READER)),
        }
    }

    async fn page(&self, prefix: &str, after: Option<&str>, marker: Option<String>) -> Result<(Page, Option<String>)> {
        let options = BlobContainerClientListBlobsOptions {
            prefix: (!prefix.is_empty()).then(|| prefix.to_owned()),
            start_from: after.filter(|_| marker.is_none()).map(Into::into),
            include: Some(vec![ListBlobsIncludeItem::Metadata, ListBlobsIncludeItem::Copy]),
            marker,
            ..Default::default()
        };
        let mut pages = self.client.list_blobs(Some(options))?.into_pages();
        let answer = timed(pages.try_next()).await;
        let answer = answer.map_err(|error| explain(error, &format!("listing the container {}", self.name), READER))?;
        let listed = answer.context("the listing has no page")?.into_model()?;
        let (shows_unfinished, mut page) = (self.shows_unfinished().await, Page::default());
        for item in listed.blob_items {
            let (key, properties) =
                (item.name.context("a listed blob has no name")?, item.properties.unwrap_or_default());
            let blob = Blob {
                etag: properties.etag,
                size: properties.content_length,
                modified: properties.last_modified,
                created: properties.creation_time,
                kind: properties.blob_type,
                copy: properties.copy_status,
                md5: properties.content_md5.filter(|md5| !md5.is_empty()),
                metadata: item.metadata.and_then(|metadata| metadata.values).unwrap_or_default(),
            };
            // `start_from` includes the name itself.
            if Some(key.as_str()) != after {
                page.rows.push((key, blob.sighting(shows_unfinished)));
            }
        }
        Ok((page, listed.next_marker.filter(|marker| !marker.is_empty())))
    }

    /// Answers an outcome if the copy could not be started.
    async fn start_copy(&self, key: &str, version: &str, target: &str) -> Result<Option<Outcome>> {
        let Some(mut source) = self.head(key).await? else { return Ok(Some(Outcome::Gone)) };
        if source.version() != version {
            return Ok(Some(Outcome::Changed));
        }
        source.metadata.insert(SOURCE_ETAG.into(), version.into());
        let options = BlobClientStartCopyFromUrlOptions {
            source_if_match: etag(version),
            if_none_match: Some(Etag::from("*")),
            metadata: Some(source.metadata),
            ..Default::default()
        };
        match timed(self.blob(target)?.start_copy_from_url(self.url(key)?.into(), Some(options))).await {
            Ok(_) => Ok(None),
            Err(error) if matches!(status(&error), Some(409 | 412)) && self.head(target).await?.is_some() => Ok(None),
            Err(error) if status(&error) == Some(412) => Ok(Some(Outcome::Changed)),
            Err(error) => Err(explain(error, &format!("copying to {target:?}"), CONTRIBUTOR)),
        }
    }
}

#[async_trait]
impl Store for Container {
    async fn order(&self) -> Option<KeyOrder> {
        Some(if self.hierarchical().await.unwrap_or(self.data_lake_url) {
            KeyOrder::SlashFirst
        } else {
            KeyOrder::Utf16
        })
    }

    fn list<'a>(&'a self, prefix: &'a str, after: Option<&'a str>) -> BoxStream<'a, Result<Page>> {
        paged(move |marker| self.page(prefix, after, marker))
    }

    async fn probe(&self, key: &str) -> Result<Option<Sighting>> {
        let shows_unfinished = self.shows_unfinished().await;
        Ok(self.head(key).await?.and_then(|blob| blob.sighting(shows_unfinished)))
    }

    async fn delete(&self, key: &str, Wanted { version, .. }: &Wanted) -> Result<Outcome> {
        let options = BlobClientDeleteOptions { if_match: etag(version), ..Default::default() };
        match timed(self.blob(key)?.delete(Some(options))).await {
            Ok(_) => Ok(Outcome::Done),
            Err(error) if status(&error) == Some(404) => Ok(Outcome::Gone),
            Err(error) if code(&error) == "ConditionNotMet" => {
                Ok(if self.head(key).await?.is_some() { Outcome::Changed } else { Outcome::Gone })
            }
            Err(error) => Err(explain(error, &format!("deleting {key:?}"), CONTRIBUTOR)),
        }
    }

    async fn copy(&self, key: &str, Wanted { version, .. }: &Wanted, target: &str) -> Result<Outcome> {
        if self.head(target).await?.is_none()
            && let Some(outcome) = self.start_copy(key, version, target).await?
        {
            return Ok(outcome);
        }
        loop {
            let there = self.head(target).await?.with_context(|| format!("the copy {target:?} was removed"))?;
            match there.copy {
                _ if there.metadata.get(SOURCE_ETAG).is_none_or(|source| source != version) => {
                    return Ok(Outcome::Taken);
                }
                Some(CopyStatus::Pending) => tokio::time::sleep(COPY_POLL).await,
                Some(CopyStatus::Failed | CopyStatus::Aborted) => {
                    self.delete(target, &Wanted::version(there.version())).await?;
                    bail!("Azure gave up the copy to {target:?}");
                }
                _ => return Ok(Outcome::Done),
            }
        }
    }

    async fn upload(&self, key: &str, file: &Path) -> Result<()> {
        let content =
            Body::SeekableStream(Box::new(FileStream::builder(tokio::fs::File::open(file).await?).build().await?));
        let answer = self.blob(key)?.upload(content.into(), None).await;
        answer.map(drop).map_err(|error| explain(error, &format!("writing {key:?}"), CONTRIBUTOR))
    }

    async fn download(&self, key: &str, file: &Path) -> Result<()> {
        let answer = self.blob(key)?.download(None).await;
        crate::provider::rest::save(
            answer.map_err(|error| explain(error, &format!("reading {key:?}"), READER))?.body,
            file,
        )
        .await
    }
}
