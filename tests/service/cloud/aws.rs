//! The faces of S3 and SQS.

use std::fmt::Write;
use std::ops::Bound;
use std::time::Duration;

use axum::http::Method;
use axum::response::Response;
use serde_json::{Value, json};

use super::store::{Conditions, start};
use super::{BUCKET, Call, Cloud, Kind, Notice, WrongAnswer, answer, escape, unescape};

const QUEUE_ARN: &str = "arn:aws:sqs:us-east-1:123456789012:events";

impl Notice {
    /// As long as S3's own.
    pub fn for_aws(&self) -> String {
        let (name, key, object, sequencer) = match self {
            Notice::Raw(body) => return body.clone(),
            Notice::Written(key, object) => ("ObjectCreated:Put", key, object, object.generation),
            Notice::Removed(key, object, sequencer) => ("ObjectRemoved:Delete", key, object, *sequencer),
        };
        let (key, size, etag) = (escape(key).replace("%20", "+"), object.content.len(), object.version(Kind::Aws));
        let time =
            if sequencer == object.generation { object.modified_at } else { std::time::SystemTime::now().into() };
        format!(
            r#"{{"Records":[{{"eventVersion":"2.1","eventSource":"aws:s3","awsRegion":"us-east-1","eventTime":"{time}","eventName":"{name}","userIdentity":{{"principalId":"AWS:AIDADUMMYDUMMYDUMMY00"}},"requestParameters":{{"sourceIPAddress":"127.0.0.1"}},"responseElements":{{"x-amz-request-id":"{sequencer:016X}","x-amz-id-2":"{etag}{etag}"}},"s3":{{"s3SchemaVersion":"1.0","configurationId":"events","bucket":{{"name":"{BUCKET}","ownerIdentity":{{"principalId":"DUMMYOWNER0000"}},"arn":"arn:aws:s3:::{BUCKET}"}},"object":{{"key":"{key}","size":{size},"eTag":"{etag}","sequencer":"{sequencer:018X}"}}}}}}]}}"#
        )
    }
}

impl Cloud {
    pub(super) async fn aws(&self, call: Call) -> Response {
        if let Some(action) = call.header("x-amz-target") {
            let json = [("content-type", "application/x-amz-json-1.0")];
            return match self
                .sqs(action.trim_start_matches("AmazonSQS."), serde_json::from_slice(&call.body).unwrap_or_default())
                .await
            {
                Ok(body) => answer(200, &json, body),
                Err(404) => answer(400, &json, r#"{"__type":"com.amazonaws.sqs#QueueDoesNotExist"}"#),
                Err(status) => answer(status, &json, r#"{"__type":"com.amazon.coral.service#AccessDeniedException"}"#),
            };
        }
        let (bucket, key) = call.path[1..].split_once('/').unwrap_or((&call.path[1..], ""));
        let refusal = |status, code| answer(status, &[], format!("<Error><Code>{code}</Code></Error>"));
        if bucket != BUCKET {
            return refusal(404, "NoSuchBucket");
        }
        self.s3(&call, &unescape(key)).await.unwrap_or_else(|status| match status {
            404 => refusal(404, "NoSuchKey"),
            412 => refusal(412, "PreconditionFailed"),
            _ => refusal(status, "AccessDenied"),
        })
    }

    async fn sqs(&self, action: &str, request: Value) -> Result<String, u16> {
        if action == "ReceiveMessage" {
            let (most, wait) = (
                request["MaxNumberOfMessages"].as_u64().unwrap_or(1),
                request["WaitTimeSeconds"].as_u64().unwrap_or(0),
            );
            let mut messages = String::new();
            for (receipt, notice) in self.receive(most as usize, Duration::from_secs(wait)).await? {
                let body = serde_json::to_string(&notice.for_aws()).unwrap();
                write!(messages, r#",{{"MessageId":"{receipt}","ReceiptHandle":"{receipt}","Body":{body}}}"#).unwrap();
            }
            return Ok(if messages.is_empty() {
                "{}".into()
            } else {
                format!(r#"{{"Messages":[{}]}}"#, &messages[1..])
            });
        }
        if action == "DeleteMessageBatch" {
            self.admit("acknowledge").await?;
            let entries = request["Entries"].as_array().into_iter().flatten();
            let (deleted, failed): (Vec<_>, Vec<_>) =
                entries.partition(|entry| self.acknowledge(entry["ReceiptHandle"].as_str().unwrap()));
            let deleted: Vec<_> = deleted.iter().map(|entry| json!({"Id": entry["Id"]})).collect();
            let failed: Vec<_> = failed
                .iter()
                .map(|entry| json!({"Id": entry["Id"], "Code": "InternalError", "SenderFault": false}))
                .collect();
            return Ok(json!({"Successful": deleted, "Failed": failed}).to_string());
        }
        self.admit("inspect").await?;
        let backlog = self.unacknowledged().to_string();
        Ok(json!({"Attributes": {"QueueArn": QUEUE_ARN, "MessageRetentionPeriod": "345600", "ApproximateNumberOfMessages": backlog}}).to_string())
    }

    async fn s3(&self, call: &Call, key: &str) -> Result<Response, u16> {
        let metadata = call.headers.iter().filter(|(name, _)| name.as_str().starts_with("x-amz-meta-"));
        let metadata = metadata.map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned())).collect();
        Ok(match (&call.method, call.header("x-amz-copy-source")) {
            (&Method::GET, _) if call.query.contains_key("notification") => {
                let events = "<Event>s3:ObjectCreated:*</Event><Event>s3:ObjectRemoved:*</Event><Event>s3:LifecycleExpiration:*</Event>";
                let rule = format!("<QueueConfiguration><Queue>{QUEUE_ARN}</Queue>{events}</QueueConfiguration>");
                let rule = if self.state().faults.drops_notices { "" } else { &rule };
                answer(200, &[], format!("<NotificationConfiguration>{rule}</NotificationConfiguration>"))
            }
            (&Method::GET, _) if key.is_empty() => self.list_objects(call).await?,
            (&Method::GET | &Method::HEAD, _) => {
                let object = self.get(key).await?;
                let (etag, date) = (format!("\"{}\"", object.version(Kind::Aws)), object.http_date());
                let metadata = object.metadata.iter().map(|(name, value)| (name.as_str(), value.as_str()));
                answer(
                    200,
                    &metadata.chain([("etag", &etag[..]), ("last-modified", &date)]).collect::<Vec<_>>(),
                    object.content.clone(),
                )
            }
            (&Method::DELETE, _) => {
                self.delete_if(key, call.header("if-match")).await.map(|()| answer(204, &[], ""))?
            }
            (_, Some(source)) => {
                let conditions = Conditions {
                    version: call.header("x-amz-copy-source-if-match"),
                    target_free: call.header("if-none-match").is_some(),
                };
                self.copy_if(&unescape(&source[BUCKET.len() + 1..]), key, conditions, metadata).await?;
                answer(200, &[], "<CopyObjectResult></CopyObjectResult>")
            }
            _ => answer(200, &[("etag", &self.put(key, call.body.clone()).version(Kind::Aws))], ""),
        })
    }

    async fn list_objects(&self, call: &Call) -> Result<Response, u16> {
        let (prefix, mut buffer) = (call.parameter("prefix").unwrap_or_default(), String::new());
        let asked = call.parameter("start-after").map_or(Bound::Unbounded, Bound::Excluded);
        let from = start(call.parameter("continuation-token"), asked, &mut buffer);
        let (rows, next) = match call.parameter("delimiter").and_then(|_| self.folders(prefix)) {
            Some(folders) => self.admit("list").await.map(|()| (folders, None))?,
            None => {
                let row = |key: &str, object: &super::Object| {
                    let (key, time, etag, size) =
                        (escape(key), object.modified_at, object.version(Kind::Aws), object.content.len());
                    format!(
                        "<Contents><Key>{key}</Key><LastModified>{time}</LastModified><ETag>&quot;{etag}&quot;</ETag><Size>{size}</Size><StorageClass>STANDARD</StorageClass></Contents>"
                    )
                };
                self.page(prefix, from, 1000, row).await?
            }
        };
        let more = next.map_or("<IsTruncated>false</IsTruncated>".into(), |token| {
            format!("<IsTruncated>true</IsTruncated><NextContinuationToken>{token}</NextContinuationToken>")
        });
        let beginning = format!("<ListBucketResult><EncodingType>url</EncodingType>{more}");
        let body = match self.state().faults.wrong_answer.take() {
            None => format!("{beginning}{}</ListBucketResult>", rows.concat()),
            Some(WrongAnswer::Empty) => format!("{beginning}</ListBucketResult>"),
            Some(WrongAnswer::CutAfterFirstRow) => format!("{beginning}{}", rows[0]),
        };
        Ok(answer(200, &[], body))
    }

    /// For the peers in a benchmark, whose trees hold either only folders or only files at each level.
    fn folders(&self, prefix: &str) -> Option<Vec<String>> {
        let (state, mut folders, mut from) = (self.state(), Vec::new(), prefix.to_owned());
        while let Some(rest) = state.objects.range(from..).next().and_then(|(key, _)| key.strip_prefix(prefix)) {
            let folder = format!("{prefix}{}", rest.split_once('/')?.0);
            folders.push(format!("<CommonPrefixes><Prefix>{folder}/</Prefix></CommonPrefixes>"));
            from = format!("{folder}0");
        }
        Some(folders)
    }
}
