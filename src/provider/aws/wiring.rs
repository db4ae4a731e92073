//! The route from a bucket to its queue: checking any, and making filetide's own through an SNS topic.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::config::{ProvideCredentials, SharedCredentialsProvider};
use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::{
    Event, FilterRule, FilterRuleName, NotificationConfiguration, NotificationConfigurationFilter, S3KeyFilter,
    TopicConfiguration,
};
use aws_sdk_sqs::types::QueueAttributeName;
use serde_json::json;

use super::queue::Sqs;
use super::store::S3;
use super::{explain, status};
use crate::config::{LocationConfig, QueueSource};
use crate::model::wire::{Check, Plan};
use crate::provider::notices::aws::form_decode;
use crate::provider::{RULE_CHECK, Wiring, describe, escape};

const EVENTS: [&str; 3] = ["s3:ObjectCreated:*", "s3:ObjectRemoved:*", "s3:LifecycleExpiration:*"];
const RETENTION_SECONDS: u32 = 14 * 86_400;

/// A bucket's rules are read and replaced as a whole, so two locations must not do it at once.
static EDITING_RULES: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub struct AwsWiring {
    credentials: Option<SharedCredentialsProvider>,
    s3: S3,
    sns: aws_sdk_sns::Client,
    sqs: Option<Arc<Sqs>>,
    prefix: String,
    shared_topic: Option<String>,
    /// Set-up never routes through EventBridge.
    set_up_here: bool,
}

/// A bucket's rule, whatever kind of target it has.
struct Rule<'a> {
    id: &'a str,
    target: &'a str,
    events: &'a [Event],
    prefix: String,
    suffix: String,
}

impl<'a> Rule<'a> {
    fn new(
        id: Option<&'a str>,
        target: &'a str,
        events: &'a [Event],
        filter: Option<&NotificationConfigurationFilter>,
    ) -> Self {
        let parts = filter.and_then(|filter| filter.key()).map(|key| key.filter_rules()).unwrap_or_default();
        let part = |wanted: &str| {
            let part =
                parts.iter().find(|part| part.name().is_some_and(|name| name.as_str().eq_ignore_ascii_case(wanted)));
            part.and_then(|part| form_decode(part.value()?).ok()).unwrap_or_default()
        };
        Rule { id: id.unwrap_or_default(), target, events, prefix: part("prefix"), suffix: part("suffix") }
    }

    fn all(rules: &'a NotificationConfiguration) -> Vec<Rule<'a>> {
        let topics =
            rules.topic_configurations().iter().map(|it| Rule::new(it.id(), it.topic_arn(), it.events(), it.filter()));
        let queues =
            rules.queue_configurations().iter().map(|it| Rule::new(it.id(), it.queue_arn(), it.events(), it.filter()));
        let functions = rules.lambda_function_configurations().iter();
        let functions = functions.map(|it| Rule::new(it.id(), it.lambda_function_arn(), it.events(), it.filter()));
        topics.chain(queues).chain(functions).collect()
    }

    fn overlaps(&self, prefix: &str) -> bool {
        let shares_events = self
            .events
            .iter()
            .any(|own| EVENTS.iter().any(|event| own.as_str().starts_with(event.trim_end_matches('*'))));
        shares_events && (prefix.starts_with(&self.prefix) || self.prefix.starts_with(prefix))
    }
}

impl AwsWiring {
    pub fn new(sdk: &SdkConfig, config: &LocationConfig, s3: S3, sqs: Option<Arc<Sqs>>) -> AwsWiring {
        let sns = config
            .endpoint
            .iter()
            .fold(aws_sdk_sns::config::Builder::from(sdk), |sns, endpoint| sns.endpoint_url(endpoint));
        let (prefix, shared_topic) = (config.root.path.clone(), config.topic.clone());
        AwsWiring {
            set_up_here: config.queue == QueueSource::Auto,
            credentials: sdk.credentials_provider(),
            s3,
            sns: aws_sdk_sns::Client::from_conf(sns.build()),
            sqs,
            prefix,
            shared_topic,
        }
    }

    fn sqs(&self) -> Result<&Sqs> {
        self.sqs.as_deref().context("the location has no queue")
    }

    async fn queue_arn(&self) -> Result<String> {
        self.sqs()?.attribute(QueueAttributeName::QueueArn).await?.context("SQS gave no ARN for the queue")
    }

    async fn rules(&self) -> Result<NotificationConfiguration> {
        let answer = self.s3.client.get_bucket_notification_configuration().bucket(&self.s3.bucket).send().await;
        let rules = answer.map_err(|error| explain(error, "s3:GetBucketNotification", &self.s3.url("")))?;
        Ok(NotificationConfiguration::builder()
            .set_topic_configurations(rules.topic_configurations)
            .set_queue_configurations(rules.queue_configurations)
            .set_lambda_function_configurations(rules.lambda_function_configurations)
            .set_event_bridge_configuration(rules.event_bridge_configuration)
            .build())
    }

    /// Replaces filetide's rule with `own`, or removes it, and answers whether that changed anything.
    async fn put_own_rule(&self, own: Option<TopicConfiguration>) -> Result<bool> {
        let (_alone, id) = (EDITING_RULES.lock().await, self.sqs()?.name.as_str());
        let mut rules = self.rules().await?;
        let current = Rule::all(&rules).into_iter().find(|rule| rule.id == id);
        let in_place = |(rule, own): (&Rule, &TopicConfiguration)| {
            rule.target == own.topic_arn
                && rule.prefix == self.prefix
                && own.events.iter().all(|event| rule.events.contains(event))
        };
        if current.is_none() && own.is_none() || current.as_ref().zip(own.as_ref()).is_some_and(in_place) {
            return Ok(false);
        }
        let topics = rules.topic_configurations.get_or_insert_default();
        topics.retain(|rule| rule.id() != Some(id));
        topics.extend(own);
        // Validation would send a test event to everybody else's targets.
        let request = self
            .s3
            .client
            .put_bucket_notification_configuration()
            .bucket(&self.s3.bucket)
            .skip_destination_validation(true);
        let answer = request.notification_configuration(rules).send().await;
        answer.map(|_| true).map_err(|error| explain(error, "s3:PutBucketNotification", &self.s3.url("")))
    }

    async fn refuse_overlap(&self) -> Result<()> {
        let (rules, own_id) = (self.rules().await?, &self.sqs()?.name);
        let Some(rule) = Rule::all(&rules).into_iter().find(|rule| rule.id != own_id && rule.overlaps(&self.prefix))
        else {
            return Ok(());
        };
        let fix = match rule.target.contains(":sns:") {
            true => format!("set topic = \"{}\" to subscribe a new queue to its topic", rule.target),
            false => {
                "point that rule at an SNS topic and name it in `topic`, or use EventBridge with your own queue".into()
            }
        };
        bail!(
            "the bucket's rule {:?} (prefix {:?}, to {}) overlaps this location, and S3 allows no second rule there; {fix}",
            rule.id,
            rule.prefix,
            rule.target
        )
    }

    async fn subscription(&self, topic: &str, queue_arn: &str) -> Result<Option<String>> {
        let mut pages = self.sns.list_subscriptions_by_topic().topic_arn(topic).into_paginator().items().send();
        while let Some(subscription) = pages.next().await {
            let subscription = subscription.map_err(|error| explain(error, "sns:ListSubscriptionsByTopic", topic))?;
            if subscription.endpoint() == Some(queue_arn) {
                return Ok(subscription.subscription_arn);
            }
        }
        Ok(None)
    }

    async fn own_topic(&self, queue_arn: &str) -> Result<String> {
        let name = &self.sqs()?.name;
        let created =
            self.sns.create_topic().name(name).send().await.map_err(|error| explain(error, "sns:CreateTopic", name))?;
        let topic = created.topic_arn.context("SNS gave no ARN for the topic")?;
        let arn: Vec<_> = queue_arn.split(':').collect();
        let (partition, account) = (arn.get(1).unwrap_or(&"aws"), arn.get(4).unwrap_or(&""));
        let from_bucket = json!({
            "ArnEquals": {"aws:SourceArn": format!("arn:{partition}:s3:::{}", self.s3.bucket)},
            "StringEquals": {"aws:SourceAccount": account},
        });
        let request = self.sns.set_topic_attributes().topic_arn(&topic).attribute_name("Policy");
        let answer =
            request.attribute_value(policy("s3.amazonaws.com", "sns:Publish", &topic, from_bucket)).send().await;
        answer.map_err(|error| explain(error, "sns:SetTopicAttributes", &topic))?;
        Ok(topic)
    }

    fn own_rule(&self, topic: &str) -> Result<TopicConfiguration> {
        let prefix = FilterRule::builder()
            .name(FilterRuleName::Prefix)
            .value(escape(&self.prefix).replace("%2F", "/").replace("%20", "+"));
        let filter =
            NotificationConfigurationFilter::builder().key(S3KeyFilter::builder().filter_rules(prefix.build()).build());
        let rule = TopicConfiguration::builder()
            .id(&self.sqs()?.name)
            .topic_arn(topic)
            .set_events(Some(EVENTS.map(Event::from).into()));
        Ok(rule.set_filter((!self.prefix.is_empty()).then(|| filter.build())).build()?)
    }

    async fn judge_rules(&self) -> Result<Check> {
        let (rules, queue_arn) = (self.rules().await?, self.queue_arn().await?);
        let mut reaching = Vec::new();
        for rule in Rule::all(&rules).into_iter().filter(|rule| rule.overlaps(&self.prefix)) {
            if rule.target == queue_arn
                || rule.target.contains(":sns:") && self.subscription(rule.target, &queue_arn).await?.is_some()
            {
                reaching.push(rule);
            }
        }
        let covered = |event: &&str| {
            let whole = |rule: &&Rule| self.prefix.starts_with(&rule.prefix) && rule.suffix.is_empty();
            reaching.iter().filter(whole).any(|rule| rule.events.iter().any(|own| own.as_str() == *event))
        };
        let lacking: Vec<_> = EVENTS.into_iter().filter(|event| !covered(event)).collect();
        let wanted = format!("{} for the prefix {:?} to {queue_arn}", lacking.join(", "), self.prefix);
        Ok(match (reaching.is_empty(), &lacking[..]) {
            (true, _) if rules.event_bridge_configuration.is_some() && !self.set_up_here => {
                Check::skipped(RULE_CHECK, "the bucket sends to EventBridge, whose rules are not read; try --probe")
            }
            (true, _) => Check::failed(
                RULE_CHECK,
                format!("no rule of the bucket reaches the queue; add one that sends {wanted}"),
            ),
            (false, []) => Check::ok(RULE_CHECK, format!("the bucket notifies {queue_arn}")),
            (false, _) if covered(&EVENTS[0]) => Check::ok(
                RULE_CHECK,
                format!("arrivals reach the queue; some deletions wait for a listing until a rule sends {wanted}"),
            ),
            (false, _) => Check::failed(
                RULE_CHECK,
                format!("the bucket's rule covers only part of the location; it must send {wanted}"),
            ),
        })
    }
}

fn policy(service: &str, action: &str, resource: &str, condition: serde_json::Value) -> String {
    let grant = json!({"Effect": "Allow", "Principal": {"Service": service}, "Action": action, "Resource": resource, "Condition": condition});
    json!({"Version": "2012-10-17", "Statement": [grant]}).to_string()
}

#[async_trait]
impl Wiring for AwsWiring {
    async fn check_credentials(&self) -> Result<String> {
        let advice = "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or `profile`, or run with a role";
        self.credentials.as_ref().context(advice)?.provide_credentials().await.context(advice)?;
        Ok("found by the AWS SDK's credential chain".into())
    }

    async fn check_rule(&self) -> Check {
        self.judge_rules().await.unwrap_or_else(|error| Check::skipped(RULE_CHECK, describe(&error)))
    }

    fn plan(&self) -> Plan {
        let name = self.sqs.as_ref().map_or("", |sqs| &sqs.name);
        let mut steps = vec![format!("create the SQS queue {name}, which keeps messages for 14 days")];
        let mut permissions =
            vec!["sqs:CreateQueue", "sqs:GetQueueUrl", "sqs:GetQueueAttributes", "sqs:SetQueueAttributes"];
        permissions.extend(["sqs:DeleteQueue", "sns:Subscribe", "sns:ListSubscriptionsByTopic", "sns:Unsubscribe"]);
        if self.shared_topic.is_none() {
            steps.push(format!("create the SNS topic {name}, and let the bucket publish to it"));
            permissions.extend([
                "sns:CreateTopic",
                "sns:DeleteTopic",
                "sns:SetTopicAttributes",
                "s3:GetBucketNotification",
                "s3:PutBucketNotification",
            ]);
        }
        steps.push(format!(
            "let the topic {} send to the queue, and subscribe the queue",
            self.shared_topic.as_deref().unwrap_or(name)
        ));
        if self.shared_topic.is_none() {
            steps.push(format!(
                "add the rule {name} to {} for {}, and keep its other rules",
                self.s3.url(&self.prefix),
                EVENTS.join(", ")
            ));
        }
        Plan { steps, permissions: permissions.into_iter().map(Into::into).collect() }
    }

    async fn setup(&self) -> Result<bool> {
        let sqs = self.sqs()?;
        if self.shared_topic.is_none() {
            self.refuse_overlap().await?;
        }
        let new_queue = sqs.client.get_queue_url().queue_name(&sqs.name).send().await.is_err();
        let created = sqs.client.create_queue().queue_name(&sqs.name).send().await;
        created.map_err(|error| explain(error, "sqs:CreateQueue", &sqs.name))?;
        let queue_arn = self.queue_arn().await?;
        let topic = match &self.shared_topic {
            Some(topic) => topic.clone(),
            None => self.own_topic(&queue_arn).await?,
        };
        let grant =
            policy("sns.amazonaws.com", "sqs:SendMessage", &queue_arn, json!({"ArnEquals": {"aws:SourceArn": topic}}));
        let request =
            sqs.client.set_queue_attributes().queue_url(sqs.url().await?).attributes(QueueAttributeName::Policy, grant);
        let answer =
            request.attributes(QueueAttributeName::MessageRetentionPeriod, RETENTION_SECONDS.to_string()).send().await;
        answer.map_err(|error| explain(error, "sqs:SetQueueAttributes", &sqs.name))?;
        let unsubscribed = self.subscription(&topic, &queue_arn).await?.is_none();
        if unsubscribed {
            let request = self.sns.subscribe().topic_arn(&topic).protocol("sqs").endpoint(&queue_arn);
            let answer = request.attributes("RawMessageDelivery", "true").send().await;
            answer.map_err(|error| explain(error, "sns:Subscribe", &topic))?;
        }
        let new_rule = self.shared_topic.is_none() && self.put_own_rule(Some(self.own_rule(&topic)?)).await?;
        Ok(new_queue || unsubscribed || new_rule)
    }

    /// The queue goes last, since it is how an interrupted teardown finds the rest.
    async fn teardown(&self) -> Result<()> {
        let sqs = self.sqs()?;
        if self.shared_topic.is_none() {
            self.put_own_rule(None).await?;
        }
        match sqs.client.get_queue_url().queue_name(&sqs.name).send().await {
            Err(error)
                if error
                    .code()
                    .is_some_and(|code| code.ends_with("DoesNotExist") || code.ends_with("NonExistentQueue")) =>
            {
                return Ok(());
            }
            found => found.map_err(|error| explain(error, "sqs:GetQueueUrl", &sqs.name))?,
        };
        let queue_arn = self.queue_arn().await?;
        if let Some(topic) = &self.shared_topic {
            if let Some(subscription) = self.subscription(topic, &queue_arn).await? {
                let answer = self.sns.unsubscribe().subscription_arn(subscription).send().await;
                answer.map_err(|error| explain(error, "sns:Unsubscribe", topic))?;
            }
        } else {
            let topic = queue_arn.replacen(":sqs:", ":sns:", 1);
            match self.sns.delete_topic().topic_arn(&topic).send().await {
                Err(error) if status(&error) != Some(404) => return Err(explain(error, "sns:DeleteTopic", &topic)),
                _ => {}
            }
        }
        let answer = sqs.client.delete_queue().queue_url(sqs.url().await?).send().await;
        answer.map(drop).map_err(|error| explain(error, "sqs:DeleteQueue", &sqs.name))
    }
}
