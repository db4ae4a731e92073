//! The Event Grid subscription that sends an account's events to the queue.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use super::account::Account;
use super::queue::StorageQueue;
use super::{explain, status, timed};
use crate::config::LocationConfig;
use crate::model::wire::{Check, Plan};
use crate::provider::rest::{self, Answer};
use crate::provider::{RULE_CHECK, Wiring, describe};

const EVENTS: [&str; 5] = [
    "Microsoft.Storage.BlobCreated",
    "Microsoft.Storage.BlobDeleted",
    "Microsoft.Storage.BlobRenamed",
    "Microsoft.Storage.DirectoryRenamed",
    "Microsoft.Storage.DirectoryDeleted",
];
const API_VERSION: &str = "2022-06-15";
/// For clouds other than the public one.
const MANAGER_VARIABLE: &str = "AZURE_RESOURCE_MANAGER_ENDPOINT";
const GRID_ROLE: &str = "EventGrid EventSubscription Contributor";
const QUEUE_ROLE: &str = "Storage Queue Data Contributor";
const PROVISIONING_POLLS: u32 = 120;

pub struct EventGrid {
    account: Arc<Account>,
    account_id: Option<String>,
    queue: Option<Arc<StorageQueue>>,
    name: String,
    /// A rename's subject is its target, so only a filter on the whole container reports one that leaves the location.
    container: String,
    subject: String,
}

impl EventGrid {
    pub fn new(
        account: Arc<Account>,
        location: &str,
        config: &LocationConfig,
        queue: Option<Arc<StorageQueue>>,
    ) -> EventGrid {
        let container = format!("/blobServices/default/containers/{}/", config.root.bucket);
        let subject = format!("{container}blobs/{}", config.root.path);
        let account_id = config.storage_account_id.as_ref().map(|id| format!("/{}", id.trim().trim_matches('/')));
        EventGrid { account, account_id, queue, name: config.resource_name(location), container, subject }
    }

    fn queue(&self) -> Result<&StorageQueue> {
        self.queue.as_deref().context("the location has no queue")
    }

    fn account_id(&self) -> Result<&str> {
        self.account_id
            .as_deref()
            .context("Event Grid is reached through the account's resource id; set `storage_account_id`")
    }

    async fn token(&self, audience: &str) -> Result<String> {
        let credential = self.account.entra()?;
        let token = timed(credential.get_token(&[&format!("{audience}/.default")], None)).await;
        let advice = || {
            format!(
                "Entra gave no token for {:?}; set `credential` or `connection_string_env`",
                self.account.entra_kind
            )
        };
        Ok(token.with_context(advice)?.token.secret().to_owned())
    }

    /// Calls the subscription `name`, or with an empty one the account's list of them.
    async fn call(&self, method: Method, name: &str, body: Option<Value>) -> Result<Answer> {
        let manager = std::env::var(MANAGER_VARIABLE).unwrap_or("https://management.azure.com".into());
        let manager = manager.trim_end_matches('/');
        let path = format!("{}/providers/Microsoft.EventGrid/eventSubscriptions/{name}", self.account_id()?);
        let request = rest::client().request(method, format!("{manager}{}", path.trim_end_matches('/')));
        let request = request.query(&[("api-version", API_VERSION)]).bearer_auth(self.token(manager).await?);
        Answer::of(
            body.iter().fold(request, |request, body| request.json(body)),
            "the Event Grid subscription",
            GRID_ROLE,
        )
        .await
    }

    async fn own_subscription(&self) -> Result<Option<Value>> {
        self.call(Method::GET, &self.name, None).await?.json_if_found()
    }

    fn reaches_queue(&self, subscription: &Value) -> bool {
        let properties = &subscription["properties"];
        let destinations = [&properties["destination"], &properties["deliveryWithResourceIdentity"]["destination"]];
        let own = self.queue.as_ref().map_or("", |queue| &queue.name);
        let own_account =
            |id: &str| id.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case(&self.account.name));
        destinations
            .iter()
            .map(|destination| &destination["properties"])
            .any(|queue| queue["queueName"] == own && queue["resourceId"].as_str().is_none_or(own_account))
    }

    fn covers_location(&self, subscription: &Value) -> bool {
        let filter = &subscription["properties"]["filter"];
        let part = |name: &str| filter[name].as_str().unwrap_or_default();
        let arrivals =
            filter["includedEventTypes"].as_array().is_none_or(|kinds| kinds.iter().any(|kind| kind == EVENTS[0]));
        arrivals && self.subject.starts_with(part("subjectBeginsWith")) && part("subjectEndsWith").is_empty()
    }

    async fn judge_subscriptions(&self) -> Result<Check> {
        let listed: Value = self.call(Method::GET, "", None).await?.json()?;
        let reaching: Vec<_> =
            listed["value"].as_array().into_iter().flatten().filter(|it| self.reaches_queue(it)).collect();
        let wanted = format!("{} for subjects that begin with {}", EVENTS[0], self.container);
        Ok(match reaching.iter().find(|subscription| self.covers_location(subscription)) {
            Some(subscription) if subscription["properties"]["filter"]["advancedFilters"][0].is_object() => {
                Check::skipped(
                    RULE_CHECK,
                    "the subscription has advanced filters, which may drop arrivals; try --probe",
                )
            }
            Some(subscription) => {
                Check::ok(RULE_CHECK, format!("the subscription {} notifies the queue", subscription["name"]))
            }
            None if listed["nextLink"].is_string() => {
                Check::skipped(RULE_CHECK, "the account has too many subscriptions; try --probe")
            }
            None if reaching.is_empty() => Check::failed(
                RULE_CHECK,
                format!("no Event Grid subscription reaches the queue; add one that sends {wanted}"),
            ),
            None => Check::failed(
                RULE_CHECK,
                format!("the subscription covers only part of the location; it must send {wanted}"),
            ),
        })
    }

    async fn wait_until_provisioned(&self) -> Result<()> {
        for _ in 0..PROVISIONING_POLLS {
            match self.own_subscription().await?.unwrap_or_default()["properties"]["provisioningState"].as_str() {
                Some("Succeeded") => return Ok(()),
                Some(state @ ("Failed" | "Canceled")) => {
                    bail!("making the Event Grid subscription {} ended as {state}", self.name)
                }
                _ => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
        bail!("the Event Grid subscription {} is still being made", self.name)
    }
}

#[async_trait]
impl Wiring for EventGrid {
    async fn check_credentials(&self) -> Result<String> {
        if let Some(secret) = self.account.shared_secret() {
            return Ok(format!("calls are signed with {secret}"));
        }
        self.token("https://storage.azure.com").await?;
        Ok(format!("Entra gave a token for {:?}", self.account.entra_kind))
    }

    async fn check_rule(&self) -> Check {
        self.judge_subscriptions().await.unwrap_or_else(|error| Check::skipped(RULE_CHECK, describe(&error)))
    }

    fn plan(&self) -> Plan {
        let EventGrid { name, container, account, .. } = self;
        let steps = vec![
            format!("create the queue {name} in the account {}", account.name),
            format!("create the Event Grid subscription {name}, which sends it the events below {container}"),
        ];
        Plan { steps, permissions: [QUEUE_ROLE, GRID_ROLE, "Storage Account Contributor"].map(Into::into).into() }
    }

    async fn setup(&self) -> Result<bool> {
        let existing = self.own_subscription().await?;
        let new_queue = match timed(self.queue()?.client.create(None)).await {
            Ok(answer) => u16::from(answer.status()) == 201,
            Err(error) if super::code(&error) == "QueueAlreadyExists" => false,
            Err(error) => return Err(explain(error, "creating the queue", QUEUE_ROLE)),
        };
        let provisioned = |it: &Value| it["properties"]["provisioningState"] == "Succeeded";
        if existing.is_some_and(|it| provisioned(&it) && self.reaches_queue(&it) && self.covers_location(&it)) {
            return Ok(new_queue);
        }
        let queue =
            json!({"resourceId": self.account_id()?, "queueName": self.name, "queueMessageTimeToLiveInSeconds": -1});
        let body = json!({"properties": {
            "destination": {"endpointType": "StorageQueue", "properties": queue},
            "filter": {"includedEventTypes": EVENTS, "subjectBeginsWith": self.container, "isSubjectCaseSensitive": true},
            "eventDeliverySchema": "EventGridSchema",
        }});
        self.call(Method::PUT, &self.name, Some(body)).await?.succeeded()?;
        self.wait_until_provisioned().await.map(|()| true)
    }

    async fn teardown(&self) -> Result<()> {
        self.call(Method::DELETE, &self.name, None).await?.succeeded_or(404)?;
        match timed(self.queue()?.client.delete(None)).await {
            Err(error) if status(&error) != Some(404) => Err(explain(error, "deleting the queue", QUEUE_ROLE)),
            _ => Ok(()),
        }
    }
}
