//! Google Cloud Storage and Pub/Sub.

mod queue;
mod store;
mod wiring;

use std::sync::Arc;

use anyhow::{Context, Result};
use google_cloud_auth::credentials::{self, CacheableResource, Credentials};
use reqwest::{Method, RequestBuilder};
use tokio::sync::OnceCell;

use super::{Connection, Queue, rest};
use crate::config::{LocationConfig, QueueSource};

/// The name under which gcloud takes another address for Pub/Sub's REST calls.
const PUBSUB_REST_VARIABLE: &str = "CLOUDSDK_API_ENDPOINT_OVERRIDES_PUBSUB";
const NO_CREDENTIALS: &str = "no Google credentials were found; set GOOGLE_APPLICATION_CREDENTIALS, sign in with gcloud, or run with a service account";

pub fn connect(name: &str, config: &LocationConfig) -> Result<Connection> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let storage =
        Api::new(config.endpoint.clone().or(variable("STORAGE_EMULATOR_HOST")), "https://storage.googleapis.com");
    let pubsub = Api::new(variable("PUBSUB_EMULATOR_HOST"), "https://pubsub.googleapis.com");
    let admin = variable(PUBSUB_REST_VARIABLE).map_or_else(|| pubsub.clone(), |url| Api::new(Some(url), ""));
    let project = config.project.clone().or(variable("GOOGLE_CLOUD_PROJECT"));
    let subscription = match &config.queue {
        QueueSource::Named(subscription) => Some(subscription.0.clone()),
        QueueSource::Auto => {
            let project =
                project.context("queue = \"auto\" needs `project`, the project that is to own the subscription")?;
            Some(format!("projects/{project}/subscriptions/{}", config.resource_name(name)))
        }
        _ => None,
    };
    let store = Arc::new(store::Bucket { api: storage, name: config.root.bucket.clone() });
    let queue = subscription
        .clone()
        .map(|name| Arc::new(queue::Subscription::new(pubsub, admin.clone(), name)) as Arc<dyn Queue>);
    let (prefix, shared_topic) = (config.root.path.clone(), config.topic.clone());
    let wiring = wiring::Notifications {
        bucket: store.clone(),
        pubsub: admin,
        subscription: subscription.unwrap_or_default(),
        prefix,
        shared_topic,
    };
    Ok(Connection { store, queue, wiring: Arc::new(wiring) })
}

/// One of Google's services, or its emulator.
#[derive(Clone)]
struct Api {
    endpoint: String,
    /// Tokens are never sent without TLS.
    emulated: bool,
    credentials: Arc<OnceCell<Credentials>>,
}

impl Api {
    fn new(given: Option<String>, usual: &str) -> Api {
        let endpoint =
            given.map_or(usual.to_owned(), |host| if host.contains("://") { host } else { format!("http://{host}") });
        let (emulated, endpoint) = (endpoint.starts_with("http://"), endpoint.trim_end_matches('/').to_owned());
        Api { endpoint, emulated, credentials: Arc::default() }
    }

    async fn credentials(&self) -> Result<&Credentials> {
        let find = || async {
            match self.emulated {
                true => Ok(credentials::anonymous::Builder::new().build()),
                false => credentials::Builder::default().build().context(NO_CREDENTIALS),
            }
        };
        self.credentials.get_or_try_init(find).await
    }

    async fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        let request = rest::client().request(method, format!("{}{path}", self.endpoint));
        Ok(match self.credentials().await?.headers(Default::default()).await.context(NO_CREDENTIALS)? {
            CacheableResource::New { data, .. } => request.headers(data),
            CacheableResource::NotModified => request,
        })
    }
}
