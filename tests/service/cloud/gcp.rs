//! The face of Cloud Storage's JSON API, and of Pub/Sub's REST calls.

use std::ops::Bound;

use axum::http::Method;
use axum::response::Response;
use serde_json::{Value, json};

use super::store::{Conditions, start};
use super::{BUCKET, Call, Cloud, Object, answer, unescape};

const TOPIC: &str = "projects/test/topics/events";

pub fn resource(key: &str, object: &Object) -> Value {
    let (size, digest) = (object.content.len().to_string(), crc32fast::hash(&object.content).to_string());
    json!({"name": key, "size": size, "generation": object.generation.to_string(), "timeCreated": object.modified_at, "crc32c": digest})
}

impl Cloud {
    pub(super) async fn gcp(&self, call: Call) -> Response {
        self.json_api(&call).await.unwrap_or_else(|status| answer(status, &[], r#"{"error": {"message": "refused"}}"#))
    }

    async fn json_api(&self, call: &Call) -> Result<Response, u16> {
        let segments: Vec<_> = call.path.trim_start_matches("/upload").split('/').skip(1).collect();
        let body = match (&call.method, &segments[..]) {
            (_, ["v1", "projects", ..]) => {
                self.admit("inspect").await.map(|()| json!({"topic": TOPIC, "messageRetentionDuration": "604800s"}))?
            }
            (_, [_, _, _, BUCKET, "notificationConfigs"]) if self.state().faults.drops_notices => json!({}),
            (_, [_, _, _, BUCKET, "notificationConfigs"]) => {
                json!({"items": [{"topic": format!("//pubsub.googleapis.com/{TOPIC}")}]})
            }
            (&Method::GET, [_, _, _, BUCKET, "o"]) => {
                let (asked, mut buffer) =
                    (call.parameter("startOffset").map_or(Bound::Unbounded, Bound::Included), String::new());
                let (prefix, from) = (
                    call.parameter("prefix").unwrap_or_default(),
                    start(call.parameter("pageToken"), asked, &mut buffer),
                );
                let (rows, next) =
                    self.page(prefix, from, 1000, |key, object| resource(key, object).to_string()).await?;
                return Ok(answer(
                    200,
                    &[],
                    format!(r#"{{"items": [{}], "nextPageToken": {}}}"#, rows.join(","), json!(next)),
                ));
            }
            (_, [_, _, _, BUCKET, "o"]) => resource("", &self.put(call.parameter("name").unwrap(), call.body.clone())),
            (&Method::DELETE, [_, _, _, BUCKET, "o", key]) => {
                json!(self.delete_if(&unescape(key), call.parameter("ifGenerationMatch")).await?)
            }
            (_, [_, _, _, BUCKET, "o", key]) if call.parameter("alt").is_some() => {
                return Ok(answer(200, &[], self.get(&unescape(key)).await?.content));
            }
            (_, [_, _, _, BUCKET, "o", key]) => resource(&unescape(key), &self.get(&unescape(key)).await?),
            // The first call of a rewrite only hands out a token, as it does for a large object.
            (_, [.., "rewriteTo", _, _, _, _]) if call.parameter("rewriteToken").is_none() => {
                json!({"done": false, "rewriteToken": "go-on"})
            }
            (_, [.., key, "rewriteTo", _, _, _, target]) => {
                let conditions = Conditions {
                    version: call.parameter("ifSourceGenerationMatch"),
                    target_free: call.parameter("ifGenerationMatch") == Some("0"),
                };
                self.copy_if(&unescape(key), &unescape(target), conditions, Default::default())
                    .await
                    .map(|()| json!({"done": true}))?
            }
            _ => return Err(404),
        };
        Ok(answer(200, &[], body.to_string()))
    }
}
