//! A bucket and its queue on loopback, with the face of any of the three clouds. It can delay, drop, repeat,
//! reorder and refuse. Tests and benchmarks reach it through the real SDKs.

mod aws;
mod azure;
mod gcp;
mod pubsub;
mod queue;
mod store;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::Request;
use axum::http::{HeaderMap, Method};
use axum::response::Response;
use axum::serve::ListenerExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

pub use azure::event as azure_event;
pub use queue::Notice;
pub use store::Object;

pub const BUCKET: &str = "lake";
const AZURE_CONNECTION: &str = "AccountName=acct;AccountKey=ZHVtbXk=";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Aws,
    Azure,
    Gcp,
}

#[derive(Clone, Copy, Debug)]
pub enum WrongAnswer {
    Empty,
    CutAfterFirstRow,
}

#[derive(Clone, Default)]
pub struct Faults {
    pub queue_delay: Duration,
    pub list_delay: Duration,
    pub drops_notices: bool,
    /// The share of notices that are sent twice.
    pub repeats: f64,
    pub reorders: bool,
    /// The kinds of call that are answered with 403.
    pub denied: Vec<&'static str>,
    /// The kinds of call that get no answer while they are named here.
    pub held: Vec<&'static str>,
    /// A copy of this key is never answered.
    pub stuck_key: Option<String>,
    /// S3's next listing answer is wrong in this way.
    pub wrong_answer: Option<WrongAnswer>,
    pub queue_gone: bool,
    /// So many receives are never answered.
    pub stalled_receives: u32,
    /// So many entries of a batch delete fail.
    pub failed_deletes: u32,
    pub visibility: Option<Duration>,
    pub page_size: Option<usize>,
    pub shuffles_pages: bool,
    /// Listings fail once this many more pages have been served.
    pub pages_until_failure: Option<u32>,
    pub ignores_preconditions: bool,
}

#[derive(Default)]
pub struct State {
    pub objects: BTreeMap<String, Object>,
    pub faults: Faults,
    pub calls: HashMap<&'static str, u64>,
    pub polls_open: u64,
    queue: queue::Queue,
    writes: u64,
}

#[derive(Clone)]
pub struct Cloud {
    pub kind: Kind,
    pub address: String,
    state: Arc<Mutex<State>>,
    sent: Arc<Notify>,
    _server: Option<Arc<AbortOnDropHandle<std::io::Result<()>>>>,
}

/// A request, taken apart.
struct Call {
    method: Method,
    /// Still escaped.
    path: String,
    query: HashMap<String, String>,
    headers: HeaderMap,
    body: Bytes,
}

impl Call {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8().unwrap().into()
}

fn escape(text: &str) -> String {
    const PLAIN: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');
    percent_encoding::utf8_percent_encode(text, PLAIN).to_string()
}

fn answer(status: u16, headers: &[(&str, &str)], body: impl Into<axum::body::Body>) -> Response {
    headers
        .iter()
        .fold(Response::builder().status(status), |answer, (name, value)| answer.header(*name, *value))
        .body(body.into())
        .unwrap()
}

impl Cloud {
    pub async fn start(kind: Kind) -> Cloud {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let listener = socket.listen(4096).unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let cloud = Cloud { kind, address, state: Arc::default(), sent: Arc::default(), _server: None };
        let router = axum::Router::new()
            .fallback(async |cloud: axum::extract::State<Cloud>, request: Request| cloud.0.serve(request).await);
        let listener = listener.tap_io(|connection| connection.set_nodelay(true).unwrap());
        let server = tokio::spawn(axum::serve(listener, router.with_state(cloud.clone())).into_future());
        Cloud { _server: Some(Arc::new(AbortOnDropHandle::new(server))), ..cloud }
    }

    async fn serve(self, request: Request) -> Response {
        if request.uri().path().starts_with("/google.pubsub") {
            return self.grpc(request).await;
        }
        let (parts, body) = request.into_parts();
        let query =
            url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        let call =
            Call { method: parts.method, path: parts.uri.path().to_owned(), query, headers: parts.headers, body };
        match self.kind {
            Kind::Aws => self.aws(call).await,
            Kind::Azure => self.azure(call).await,
            Kind::Gcp => self.gcp(call).await,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn calls(&self, kind: &str) -> u64 {
        self.state().calls.get(kind).copied().unwrap_or(0)
    }

    /// Counts the call and delays it, and answers the status that refuses it, if one does.
    async fn admit(&self, kind: &'static str) -> Result<(), u16> {
        let on_queue = matches!(kind, "receive" | "acknowledge" | "inspect");
        let faults = {
            let mut state = self.state();
            *state.calls.entry(kind).or_default() += 1;
            state.faults.clone()
        };
        let delay = if on_queue {
            faults.queue_delay
        } else if kind == "list" {
            faults.list_delay
        } else {
            Duration::ZERO
        };
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        while self.state().faults.held.contains(&kind) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        if faults.denied.contains(&kind) {
            Err(403)
        } else if on_queue && faults.queue_gone {
            Err(404)
        } else {
            Ok(())
        }
    }

    pub fn url(&self, key: &str) -> String {
        match self.kind {
            Kind::Aws => format!("s3://{BUCKET}/{key}"),
            Kind::Azure => format!("abfss://{BUCKET}@acct.dfs.core.windows.net/{key}"),
            Kind::Gcp => format!("gs://{BUCKET}/{key}"),
        }
    }

    pub fn queue_name(&self) -> String {
        match self.kind {
            Kind::Aws => format!("http://{}/123456789012/events", self.address),
            Kind::Azure => format!("http://{}/acct/events", self.address),
            Kind::Gcp => "projects/test/subscriptions/events".into(),
        }
    }

    /// The table of a location named `lake` that has no queue.
    pub fn listed_location(&self, prefix: &str) -> String {
        let (address, start) = (&self.address, format!("[locations.lake]\nurl = '{}'\n", self.url(prefix)));
        match self.kind {
            Kind::Aws => format!("{start}endpoint = 'http://{address}'\nregion = 'us-east-1'\n"),
            Kind::Azure => {
                format!("{start}endpoint = 'http://{address}/acct'\nconnection_string_env = 'AZURE_CONNECTION'\n")
            }
            Kind::Gcp => format!("{start}endpoint = 'http://{address}'\n"),
        }
    }

    pub fn location(&self, prefix: &str) -> String {
        format!("{}queue = '{}'\n", self.listed_location(prefix), self.queue_name())
    }
}

/// Dummy credentials, and no look-ups beyond loopback.
pub const ENVIRONMENT: [(&str, &str); 7] = [
    ("AWS_ACCESS_KEY_ID", "dummy"),
    ("AWS_SECRET_ACCESS_KEY", "dummy"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
    ("AWS_CONFIG_FILE", "/dev/null"),
    ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ("AZURE_CONNECTION", AZURE_CONNECTION),
    ("NO_PROXY", "*"),
];
