//! Copies and uploads, which go in parts when they are too large for one call.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::operation::create_multipart_upload::builders::CreateMultipartUploadFluentBuilder;
use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use aws_sdk_s3::primitives::{ByteStream, Length};
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use futures::{StreamExt, TryStreamExt};

use super::store::{S3, quoted};
use super::{explain, status};
use crate::model::notice::bare_etag;
use crate::provider::{Outcome, escape};

/// The most that one CopyObject or PutObject takes.
const MAX_SINGLE_BYTES: u64 = 5_000_000_000;
const PART_BYTES: u64 = 512 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
const TRANSFER_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(3600);
/// A copy may have another ETag than its source, so it carries the source's in this metadata.
const SOURCE_ETAG: &str = "filetide-source-etag";

impl S3 {
    fn for_transfers(&self) -> S3 {
        let client = self.patient_client.get_or_init(|| {
            let timeouts = TimeoutConfig::builder()
                .connect_timeout(super::CONNECT_TIMEOUT)
                .operation_attempt_timeout(TRANSFER_TIMEOUT);
            aws_sdk_s3::Client::from_conf(self.client.config().to_builder().timeout_config(timeouts.build()).build())
        });
        S3 { client: client.clone(), ..self.clone() }
    }

    pub(super) async fn copy_object(&self, key: &str, version: &str, target: &str) -> Result<Outcome> {
        let holds_version = |head: &HeadObjectOutput| head.e_tag().map(bare_etag).as_deref() == Some(version);
        if let Some(there) = self.head(target).await? {
            let stamped =
                there.metadata().and_then(|metadata| metadata.get(SOURCE_ETAG)).is_some_and(|etag| etag == version);
            return Ok(if stamped || holds_version(&there) { Outcome::Done } else { Outcome::Taken });
        }
        let Some(head) = self.head(key).await? else { return Ok(Outcome::Gone) };
        if !holds_version(&head) {
            return Ok(Outcome::Changed);
        }
        let (s3, size) = (self.for_transfers(), head.content_length.unwrap_or_default() as u64);
        let source = format!("{}/{}", self.bucket, escape(key).replace("%2F", "/"));
        if size > MAX_SINGLE_BYTES {
            return s3.copy_in_parts(&source, head, version, target).await.map(|()| Outcome::Done);
        }
        let request = s3.client.copy_object().bucket(&self.bucket).key(target).copy_source(source);
        let request = request
            .metadata_directive(aws_sdk_s3::types::MetadataDirective::Replace)
            .set_metadata(head.metadata)
            .metadata(SOURCE_ETAG, version);
        let request = request
            .set_content_type(head.content_type)
            .set_content_encoding(head.content_encoding)
            .set_cache_control(head.cache_control);
        let request =
            request.set_content_disposition(head.content_disposition).set_content_language(head.content_language);
        let request =
            request.set_server_side_encryption(head.server_side_encryption).set_ssekms_key_id(head.ssekms_key_id);
        match request.copy_source_if_match(quoted(version)).if_none_match("*").send().await {
            Ok(_) => Ok(Outcome::Done),
            Err(error) if status(&error) == Some(404) => Ok(Outcome::Gone),
            Err(error) if status(&error) == Some(412) => {
                Ok(if self.head(target).await?.is_some() { Outcome::Taken } else { Outcome::Changed })
            }
            Err(error) => Err(explain(error, "s3:PutObject", &self.url(target))),
        }
    }

    async fn copy_in_parts(&self, source: &str, head: HeadObjectOutput, version: &str, target: &str) -> Result<()> {
        let start = self.client.create_multipart_upload().set_metadata(head.metadata).metadata(SOURCE_ETAG, version);
        let start = start.set_content_type(head.content_type).set_content_encoding(head.content_encoding);
        let start = start.set_server_side_encryption(head.server_side_encryption).set_ssekms_key_id(head.ssekms_key_id);
        let copy_part = |upload: String, number: i32, bytes: Range<u64>| async move {
            let part =
                self.client.upload_part_copy().bucket(&self.bucket).key(target).upload_id(upload).part_number(number);
            let part = part.copy_source(source).copy_source_if_match(quoted(version));
            let answer = part.copy_source_range(format!("bytes={}-{}", bytes.start, bytes.end - 1)).send().await;
            Ok(answer
                .map_err(|error| explain(error, "s3:PutObject", &self.url(target)))?
                .copy_part_result
                .and_then(|part| part.e_tag))
        };
        self.in_parts(start, target, head.content_length.unwrap_or_default() as u64, copy_part).await
    }

    pub(super) async fn upload_file(&self, key: &str, file: &Path) -> Result<()> {
        let (s3, size) = (&self.for_transfers(), tokio::fs::metadata(file).await?.len());
        if size <= MAX_SINGLE_BYTES {
            let answer = s3
                .client
                .put_object()
                .bucket(&self.bucket)
                .key(key)
                .body(ByteStream::from_path(file).await?)
                .send()
                .await;
            return answer.map(drop).map_err(|error| explain(error, "s3:PutObject", &self.url(key)));
        }
        let send_part = |upload: String, number: i32, bytes: Range<u64>| async move {
            let body =
                ByteStream::read_from().path(file).offset(bytes.start).length(Length::Exact(bytes.end - bytes.start));
            let part = s3.client.upload_part().bucket(&self.bucket).key(key).upload_id(upload).part_number(number);
            let answer = part.body(body.build().await?).send().await;
            Ok(answer.map_err(|error| explain(error, "s3:PutObject", &self.url(key)))?.e_tag)
        };
        s3.in_parts(s3.client.create_multipart_upload(), key, size, send_part).await
    }

    /// `send_part` answers the part's ETag.
    async fn in_parts<F: Future<Output = Result<Option<String>>>>(
        &self,
        start: CreateMultipartUploadFluentBuilder,
        key: &str,
        size: u64,
        send_part: impl Fn(String, i32, Range<u64>) -> F,
    ) -> Result<()> {
        let started = start.bucket(&self.bucket).key(key).send().await;
        let upload = started
            .map_err(|error| explain(error, "s3:PutObject", &self.url(key)))?
            .upload_id
            .context("S3 gave no upload id")?;
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let sending = futures::stream::iter(0..size.div_ceil(part_bytes)).map(|index| {
            let number = index as i32 + 1;
            let etag = send_part(upload.clone(), number, index * part_bytes..size.min((index + 1) * part_bytes));
            async move { anyhow::Ok(CompletedPart::builder().part_number(number).set_e_tag(etag.await?).build()) }
        });
        let completed = async {
            let parts = CompletedMultipartUpload::builder()
                .set_parts(Some(sending.buffered(PARTS_AT_ONCE).try_collect().await?));
            let request = self.client.complete_multipart_upload().bucket(&self.bucket).key(key).upload_id(&upload);
            let answer = request.multipart_upload(parts.build()).if_none_match("*").send().await;
            answer.map(drop).map_err(|error| explain(error, "s3:PutObject", &self.url(key)))
        }
        .await;
        if completed.is_err() {
            // Parts that are left behind are billed.
            let _ = self.client.abort_multipart_upload().bucket(&self.bucket).key(key).upload_id(&upload).send().await;
        }
        completed
    }
}
