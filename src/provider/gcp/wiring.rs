//! The route from a bucket to its subscription: a notification config and a topic.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value, json};

use super::Api;
use super::store::Bucket;
use crate::model::wire::{Check, Plan};
use crate::provider::rest::Answer;
use crate::provider::{RULE_CHECK, Wiring, describe};

const EVENTS: [&str; 3] = ["OBJECT_FINALIZE", "OBJECT_DELETE", "OBJECT_ARCHIVE"];
const PUBLISHER: &str = "roles/pubsub.publisher";
const RETENTION: &str = "604800s";

pub struct Notifications {
    pub bucket: Arc<Bucket>,
    pub(super) pubsub: Api,
    pub subscription: String,
    pub prefix: String,
    pub shared_topic: Option<String>,
}

impl Notifications {
    fn topic(&self) -> String {
        self.shared_topic.clone().unwrap_or_else(|| self.subscription.replacen("/subscriptions/", "/topics/", 1))
    }

    async fn pubsub(
        &self,
        method: Method,
        resource: &str,
        body: Option<Value>,
        permission: &'static str,
    ) -> Result<Answer> {
        let request = self.pubsub.request(method, &format!("/v1/{resource}")).await?;
        Answer::of(body.iter().fold(request, |request, body| request.json(body)), resource, permission).await
    }

    async fn configs_call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Answer> {
        let permission = if method == Method::GET { "storage.buckets.get" } else { "storage.buckets.update" };
        let request = self.bucket.request(method, &format!("/notificationConfigs{path}")).await?;
        let subject = format!("the notifications of {}", self.bucket.url(""));
        Answer::of(body.iter().fold(request, |request, body| request.json(body)), &subject, permission).await
    }

    async fn configs_to(&self, topic: &str) -> Result<Vec<Value>> {
        let listed: Value = self.configs_call(Method::GET, "", None).await?.json()?;
        let reaches = |config: &&Value| config["topic"].as_str().is_some_and(|own| own.ends_with(topic));
        Ok(listed["items"].as_array().into_iter().flatten().filter(reaches).cloned().collect())
    }

    fn covers_location(&self, config: &Value) -> bool {
        let kinds = config["event_types"].as_array().filter(|kinds| !kinds.is_empty());
        let arrivals = kinds.is_none_or(|kinds| kinds.iter().any(|kind| kind == EVENTS[0]));
        arrivals && self.prefix.starts_with(config["object_name_prefix"].as_str().unwrap_or_default())
    }

    async fn subscribed_topic(&self) -> Result<String> {
        let settings: Value =
            self.pubsub(Method::GET, &self.subscription, None, "pubsub.subscriptions.get").await?.json()?;
        settings["topic"].as_str().map(Into::into).context("the subscription names no topic")
    }

    async fn judge_configs(&self) -> Result<Check> {
        let topic = &self.subscribed_topic().await?;
        if self.configs_to(topic).await?.iter().any(|config| self.covers_location(config)) {
            return Ok(Check::ok(RULE_CHECK, format!("the bucket notifies {topic}")));
        }
        let wanted = format!("{} for the prefix {:?} to {topic}", EVENTS.join(", "), self.prefix);
        Ok(Check::failed(
            RULE_CHECK,
            format!("no notification config of the bucket reaches the queue; add one that sends {wanted}"),
        ))
    }

    /// The bucket's own project has the service agent that publishes.
    async fn let_bucket_publish(&self, topic: &str) -> Result<()> {
        let request = self.bucket.request(Method::GET, "").await?;
        let bucket: Value = Answer::of(request, &self.bucket.url(""), "storage.buckets.get").await?.json()?;
        let project = bucket["projectNumber"].as_str().context("the bucket names no project")?;
        let request =
            self.bucket.api.request(Method::GET, &format!("/storage/v1/projects/{project}/serviceAccount")).await?;
        let agent: Value =
            Answer::of(request, "Cloud Storage's service agent", "resourcemanager.projects.get").await?.json()?;
        let member = json!(format!(
            "serviceAccount:{}",
            agent["email_address"].as_str().context("the service agent has no address")?
        ));
        let policy =
            self.pubsub(Method::GET, &format!("{topic}:getIamPolicy"), None, "pubsub.topics.getIamPolicy").await?;
        let mut policy: serde_json::Map<String, Value> = policy.json()?;
        let mut bindings = policy.get("bindings").and_then(Value::as_array).cloned().unwrap_or_default();
        if bindings
            .iter()
            .any(|it| it["role"] == PUBLISHER && it["members"].as_array().is_some_and(|all| all.contains(&member)))
        {
            return Ok(());
        }
        bindings.push(json!({"role": PUBLISHER, "members": [member]}));
        policy.insert("bindings".into(), bindings.into());
        let body = Some(json!({"policy": policy}));
        self.pubsub(Method::POST, &format!("{topic}:setIamPolicy"), body, "pubsub.topics.setIamPolicy")
            .await?
            .succeeded()
    }
}

#[async_trait]
impl Wiring for Notifications {
    async fn check_credentials(&self) -> Result<String> {
        let _signed = self.bucket.request(Method::GET, "").await?;
        Ok(if self.bucket.api.emulated { "an emulator takes none" } else { "found as Application Default Credentials" }
            .into())
    }

    async fn check_rule(&self) -> Check {
        self.judge_configs().await.unwrap_or_else(|error| Check::skipped(RULE_CHECK, describe(&error)))
    }

    fn plan(&self) -> Plan {
        let (topic, mut steps) = (self.topic(), Vec::new());
        let mut permissions = vec![
            "pubsub.subscriptions.create",
            "pubsub.subscriptions.get",
            "pubsub.subscriptions.delete",
            "pubsub.topics.attachSubscription",
        ];
        if self.shared_topic.is_none() {
            steps.push(format!("create the topic {topic}, and let Cloud Storage's service agent publish to it"));
            permissions.extend([
                "pubsub.topics.create",
                "pubsub.topics.delete",
                "pubsub.topics.getIamPolicy",
                "pubsub.topics.setIamPolicy",
            ]);
            permissions.extend(["storage.buckets.get", "storage.buckets.update", "resourcemanager.projects.get"]);
        }
        steps.push(format!("create the subscription {} on {topic}, which never expires", self.subscription));
        if self.shared_topic.is_none() {
            steps.push(format!(
                "add a notification config for {}, and keep the bucket's others",
                self.bucket.url(&self.prefix)
            ));
        }
        Plan { steps, permissions: permissions.into_iter().map(Into::into).collect() }
    }

    async fn setup(&self) -> Result<bool> {
        let topic = self.topic();
        let lacks_config =
            self.shared_topic.is_none() && !self.configs_to(&topic).await?.iter().any(|it| self.covers_location(it));
        if self.shared_topic.is_none() {
            self.pubsub(Method::PUT, &topic, Some(json!({})), "pubsub.topics.create").await?.succeeded_or(409)?;
            self.let_bucket_publish(&topic).await?;
        }
        // An expiration policy without a time is what keeps an idle subscription.
        let settings = json!({"topic": topic, "ackDeadlineSeconds": 60, "messageRetentionDuration": RETENTION, "expirationPolicy": {}});
        let created = self
            .pubsub(Method::PUT, &self.subscription, Some(settings), "pubsub.subscriptions.create")
            .await?
            .succeeded_or(409)?;
        if !created {
            let joined = self.subscribed_topic().await?;
            anyhow::ensure!(
                joined == topic,
                "{} is subscribed to {joined}, not to {topic}; run `filetide teardown` first",
                self.subscription
            );
        }
        if lacks_config {
            let config = json!({
                "topic": format!("//pubsub.googleapis.com/{topic}"),
                "payload_format": "JSON_API_V1",
                "event_types": EVENTS,
                "object_name_prefix": self.prefix,
            });
            self.configs_call(Method::POST, "", Some(config)).await?.succeeded()?;
        }
        Ok(created || lacks_config)
    }

    async fn teardown(&self) -> Result<()> {
        if self.shared_topic.is_none() {
            for config in self.configs_to(&self.topic()).await? {
                let id = config["id"].as_str().context("a notification config has no id")?;
                self.configs_call(Method::DELETE, &format!("/{id}"), None).await?.succeeded_or(404)?;
            }
        }
        // A subscription that outlives its topic can never be joined to another.
        self.pubsub(Method::DELETE, &self.subscription, None, "pubsub.subscriptions.delete")
            .await?
            .succeeded_or(404)?;
        if self.shared_topic.is_none() {
            self.pubsub(Method::DELETE, &self.topic(), None, "pubsub.topics.delete").await?.succeeded_or(404)?;
        }
        Ok(())
    }
}
