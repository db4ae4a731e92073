//! The face of Pub/Sub's gRPC subscriber calls.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::response::Response;
use futures::StreamExt;
use http_body::Frame;
use http_body_util::StreamBody;
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use super::{BUCKET, Cloud, Notice, answer, gcp};

const MAX_OUTSTANDING: usize = 20_000;

#[derive(Message)]
struct PubsubMessage {
    #[prost(bytes = "vec", tag = "1")]
    data: Vec<u8>,
    #[prost(map = "string, string", tag = "2")]
    attributes: HashMap<String, String>,
}

#[derive(Message)]
struct ReceivedMessage {
    #[prost(string, tag = "1")]
    ack_id: String,
    #[prost(message, optional, tag = "2")]
    message: Option<PubsubMessage>,
}

#[derive(Message)]
struct StreamingPullResponse {
    #[prost(message, repeated, tag = "1")]
    received_messages: Vec<ReceivedMessage>,
}

#[derive(Message)]
struct AcknowledgeRequest {
    #[prost(string, repeated, tag = "2")]
    ack_ids: Vec<String>,
}

impl Notice {
    fn for_gcp(&self) -> PubsubMessage {
        let (kind, key, object) = match self {
            Notice::Raw(body) => return PubsubMessage { data: body.clone().into(), attributes: HashMap::new() },
            Notice::Written(key, object) => ("OBJECT_FINALIZE", key, object),
            Notice::Removed(key, object, _) => ("OBJECT_DELETE", key, object),
        };
        let attributes = [
            ("eventType", kind),
            ("bucketId", BUCKET),
            ("objectId", key),
            ("objectGeneration", &object.generation.to_string()),
        ];
        PubsubMessage {
            data: gcp::resource(key, object).to_string().into(),
            attributes: attributes.map(|(name, value)| (name.into(), value.into())).into(),
        }
    }
}

fn framed(message: &[u8]) -> Frame<Bytes> {
    Frame::data([&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into())
}

fn ending(outcome: Result<(), u16>) -> Frame<Bytes> {
    let code: u16 = outcome.map_or_else(|status| if status == 404 { 5 } else { 7 }, |()| 0);
    Frame::trailers(HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]))
}

fn reply(frames: impl futures::Stream<Item = Frame<Bytes>> + Send + 'static) -> Response {
    answer(200, &[("content-type", "application/grpc")], Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))))
}

impl Cloud {
    pub(super) async fn grpc(self, request: Request) -> Response {
        let (parts, body) = request.into_parts();
        if parts.uri.path().ends_with("/StreamingPull") {
            // A broken connection gives its error for ever.
            let reading = body.into_data_stream().take_while(|chunk| std::future::ready(chunk.is_ok())).count();
            let keep_alives = AbortOnDropHandle::new(tokio::spawn(reading));
            return reply(futures::stream::unfold(Some((self, keep_alives)), async |open| {
                let open = open?;
                Some(match open.0.pull().await {
                    Ok(response) => (framed(&response.encode_to_vec()), Some(open)),
                    Err(status) => (ending(Err(status)), None),
                })
            }));
        }
        let mut outcome = Ok(());
        if parts.uri.path().ends_with("/Acknowledge") {
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
            let receipts = AcknowledgeRequest::decode(body.get(5..).unwrap_or_default()).unwrap().ack_ids;
            outcome = self
                .admit("acknowledge")
                .await
                .map(|()| receipts.iter().for_each(|receipt| _ = self.acknowledge(receipt)));
        }
        reply(futures::stream::iter([framed(&[]), ending(outcome)]))
    }

    async fn pull(&self) -> Result<StreamingPullResponse, u16> {
        while self.invisible() >= MAX_OUTSTANDING {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let received = self.receive(1000, Duration::from_secs(5)).await?.into_iter();
        let received_messages = received
            .map(|(receipt, notice)| ReceivedMessage { ack_id: receipt.to_string(), message: Some(notice.for_gcp()) })
            .collect();
        Ok(StreamingPullResponse { received_messages })
    }
}
