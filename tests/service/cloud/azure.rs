//! The faces of Blob Storage and Queue Storage.

use std::ops::Bound;
use std::time::Duration;

use axum::http::Method;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::store::{Conditions, start};
use super::{BUCKET, Call, Cloud, Kind, Notice, Object, answer, escape, unescape};

/// An Event Grid event, such as `BlobCreated` by the API `CreateFile`.
pub fn event(kind: &str, api: &str, key: &str, object: &Object, sequencer: u64) -> Value {
    json!({
        "topic": "/subscriptions/0/resourceGroups/test/providers/Microsoft.Storage/storageAccounts/acct",
        "subject": format!("/blobServices/default/containers/{BUCKET}/blobs/{key}"),
        "eventType": format!("Microsoft.Storage.{kind}"),
        "eventTime": filetide::model::Time::from(std::time::SystemTime::now()),
        "data": {
            "api": api,
            "eTag": object.version(Kind::Azure),
            "blobType": blob_type(object),
            "contentLength": object.content.len(),
            "url": format!("https://acct.dfs.core.windows.net/{BUCKET}/{}", escape(key)),
            "sequencer": format!("{sequencer:032x}"),
        },
    })
}

impl Notice {
    fn for_azure(&self) -> String {
        STANDARD.encode(match self {
            Notice::Raw(body) => body.clone(),
            Notice::Written(key, object) => event("BlobCreated", "PutBlob", key, object, object.generation).to_string(),
            Notice::Removed(key, object, sequencer) => {
                event("BlobDeleted", "DeleteBlob", key, object, *sequencer).to_string()
            }
        })
    }
}

fn blob_type(object: &Object) -> &'static str {
    if object.is_append_blob { "AppendBlob" } else { "BlockBlob" }
}

fn created(object: &Object) -> String {
    Object { modified_at: filetide::model::Time(object.created as i64 % 1_000_000 * 1000), ..Object::default() }
        .http_date()
}

impl Cloud {
    /// Writes as Data Lake's API does, with the notice for `api` if it sends one. `FlushWithClose` and no API append.
    pub fn data_lake_write(&self, api: Option<&str>, key: &str, content: &'static str) {
        let earlier = self.state().objects.get(key).cloned().filter(|_| api != Some("CreateFile"));
        let object = self.plant(key, content);
        if let Some(Object { created, is_append_blob, .. }) = earlier {
            self.state().objects.insert(key.into(), Object { created, is_append_blob, ..object.clone() });
        }
        api.into_iter().for_each(|api| self.send(event("BlobCreated", api, key, &object, object.generation)));
    }

    pub fn make_append_blob(&self, key: &str) {
        let object = Object { is_append_blob: true, ..self.plant(key, "") };
        self.state().objects.insert(key.into(), object.clone());
        self.send(event("BlobCreated", "PutBlob", key, &object, object.generation));
    }

    /// Renames a file, or with names that end in a slash a directory, which sends one notice for all its files.
    pub fn data_lake_rename(&self, from: &str, to: &str) {
        for key in self.keys().into_iter().filter(|key| key == from || from.ends_with('/') && key.starts_with(from)) {
            let object = self.state().objects.remove(&key).unwrap();
            self.state().objects.insert(key.replacen(from, to, 1), object);
        }
        let kind = if from.ends_with('/') { "DirectoryRenamed" } else { "BlobRenamed" };
        let mut event = event(kind, "Rename", to.trim_end_matches('/'), &Object::default(), self.next_generation());
        event["data"]["sourceUrl"] =
            format!("https://acct.dfs.core.windows.net/{BUCKET}/{}", from.trim_end_matches('/')).into();
        self.send(event);
    }

    pub(super) async fn azure(&self, call: Call) -> Response {
        let path = call.path.trim_start_matches("/acct/");
        let (resource, rest) = path.split_once('/').unwrap_or((path, ""));
        let (served, missing) = match resource {
            "events" => (self.storage_queue(&call, rest).await, "QueueNotFound"),
            BUCKET => (self.blobs(&call, &unescape(rest)).await, "BlobNotFound"),
            _ => (Err(404), "ContainerNotFound"),
        };
        served.unwrap_or_else(|status| {
            let code = match status {
                404 => missing,
                412 => "ConditionNotMet",
                _ => "AuthorizationPermissionMismatch",
            };
            answer(
                status,
                &[("x-ms-error-code", code)],
                format!("<Error><Code>{code}</Code><Message>refused</Message></Error>"),
            )
        })
    }

    async fn storage_queue(&self, call: &Call, rest: &str) -> Result<Response, u16> {
        if call.method == Method::DELETE {
            self.admit("acknowledge").await?;
            return if self.acknowledge(call.parameter("popreceipt").unwrap()) {
                Ok(answer(204, &[], ""))
            } else {
                Err(403)
            };
        }
        if rest.is_empty() || call.query.contains_key("peekonly") {
            self.admit("inspect").await?;
            return Ok(answer(
                200,
                &[("x-ms-approximate-messages-count", &self.unacknowledged().to_string())],
                "<QueueMessagesList/>",
            ));
        }
        let received = self
            .receive(call.parameter("numofmessages").map_or(1, |most| most.parse().unwrap()), Duration::ZERO)
            .await?;
        let messages = received.iter().map(|(receipt, notice)| {
            format!("<QueueMessage><MessageId>{receipt}</MessageId><PopReceipt>{receipt}</PopReceipt><MessageText>{}</MessageText></QueueMessage>", notice.for_azure())
        });
        Ok(answer(200, &[], format!("<QueueMessagesList>{}</QueueMessagesList>", messages.collect::<String>())))
    }

    async fn blobs(&self, call: &Call, key: &str) -> Result<Response, u16> {
        let metadata = call.headers.iter().filter(|(name, _)| name.as_str().starts_with("x-ms-meta-"));
        let metadata = metadata.map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned())).collect();
        Ok(match (&call.method, call.header("x-ms-copy-source")) {
            (&Method::GET, _) if call.parameter("restype") == Some("account") => {
                answer(200, &[("x-ms-is-hns-enabled", "false")], "")
            }
            (&Method::GET, _) if key.is_empty() => self.list_blobs(call).await?,
            (&Method::GET | &Method::HEAD, _) => {
                let object = self.get(key).await?;
                let (etag, date, created) =
                    (format!("\"{}\"", object.version(Kind::Azure)), object.http_date(), created(&object));
                let own = [
                    ("etag", &etag[..]),
                    ("last-modified", &date),
                    ("x-ms-creation-time", &created),
                    ("x-ms-blob-type", blob_type(&object)),
                ];
                let metadata = object.metadata.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                answer(200, &metadata.chain(own).collect::<Vec<_>>(), object.content.clone())
            }
            (&Method::DELETE, _) => {
                self.delete_if(key, call.header("if-match")).await.map(|()| answer(202, &[], ""))?
            }
            (_, Some(source)) => {
                let conditions = Conditions {
                    version: call.header("x-ms-source-if-match"),
                    target_free: call.header("if-none-match").is_some(),
                };
                self.copy_if(&unescape(source.rsplit('/').next().unwrap()), key, conditions, metadata).await?;
                answer(202, &[("x-ms-copy-status", "success")], "")
            }
            _ => answer(201, &[("etag", &self.put(key, call.body.clone()).version(Kind::Azure))], ""),
        })
    }

    async fn list_blobs(&self, call: &Call) -> Result<Response, u16> {
        let (asked, mut buffer) =
            (call.parameter("startFrom").map_or(Bound::Unbounded, Bound::Included), String::new());
        let row = |key: &str, object: &Object| {
            // Azure escapes a name only if XML cannot hold it.
            let name = match key.contains(char::is_control) {
                true => format!("<Name Encoded=\"true\">{}</Name>", escape(key)),
                false => format!("<Name>{}</Name>", key.replace('&', "&amp;").replace('<', "&lt;")),
            };
            let folder = if object.metadata.contains_key("x-ms-meta-hdi_isfolder") {
                "<hdi_isfolder>true</hdi_isfolder>"
            } else {
                ""
            };
            let kind = blob_type(object);
            let (created, date, etag, size) =
                (created(object), object.http_date(), object.version(Kind::Azure), object.content.len());
            format!(
                "<Blob>{name}<Properties><Creation-Time>{created}</Creation-Time><Last-Modified>{date}</Last-Modified><Etag>{etag}</Etag><Content-Length>{size}</Content-Length><BlobType>{kind}</BlobType></Properties><Metadata>{folder}</Metadata></Blob>"
            )
        };
        let (rows, next) = self
            .page(
                call.parameter("prefix").unwrap_or_default(),
                start(call.parameter("marker"), asked, &mut buffer),
                5000,
                row,
            )
            .await?;
        Ok(answer(
            200,
            &[],
            format!(
                "<EnumerationResults><Blobs>{}</Blobs><NextMarker>{}</NextMarker></EnumerationResults>",
                rows.concat(),
                next.unwrap_or_default()
            ),
        ))
    }
}
