//! S3 and SQS, and stores that imitate them.

mod queue;
mod store;
mod transfer;
mod wiring;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use aws_config::meta::region::RegionProviderChain;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_s3::config::{RequestChecksumCalculation, ResponseChecksumValidation};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};

use super::{Connection, Queue};
use crate::config::{LocationConfig, QueueSource};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn connect(name: &str, config: &LocationConfig) -> Result<Connection> {
    let sdk = load_sdk(config).await;
    let imitation =
        config.endpoint.is_some() || sdk.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_S3").is_some();
    let mut s3 = aws_sdk_s3::config::Builder::from(&sdk).force_path_style(imitation);
    if let Some(endpoint) = &config.endpoint {
        s3 = s3.endpoint_url(endpoint.trim_end_matches('/'));
    }
    if imitation {
        s3 = s3.request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        s3 = s3.response_checksum_validation(ResponseChecksumValidation::WhenRequired);
    }
    let store = store::S3 {
        client: aws_sdk_s3::Client::from_conf(s3.build()),
        patient_client: Default::default(),
        bucket: config.root.bucket.clone(),
        imitation,
    };
    let queue = queue::Sqs::new(&sdk, name, config)?.map(Arc::new);
    let wiring = wiring::AwsWiring::new(&sdk, config, store.clone(), queue.clone());
    Ok(Connection {
        store: Arc::new(store),
        queue: queue.map(|queue| queue as Arc<dyn Queue>),
        wiring: Arc::new(wiring),
    })
}

async fn load_sdk(config: &LocationConfig) -> SdkConfig {
    let queue_url = if let QueueSource::Named(url) = &config.queue { url.0.as_str() } else { "" };
    let queue_region = queue_url.split_once("://sqs.").and_then(|(_, host)| Some(host.split_once(".amazonaws.")?.0));
    let given = RegionProviderChain::first_try(
        config.region.as_deref().or(queue_region).map(|name| Region::new(name.to_owned())),
    );
    // A store with its own endpoint is not where this machine's instance metadata says.
    let found = match config.endpoint {
        Some(_) => given.or_else(aws_config::environment::EnvironmentVariableRegionProvider::new()),
        None => {
            let profile = config
                .profile
                .iter()
                .fold(aws_config::default_provider::region::Builder::default(), |chain, name| chain.profile_name(name));
            given.or_else(profile.build())
        }
    };
    let timeouts =
        TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).operation_attempt_timeout(CALL_TIMEOUT).build();
    let loader =
        aws_config::defaults(BehaviorVersion::latest()).region(found.or_else("us-east-1")).timeout_config(timeouts);
    config.profile.iter().fold(loader, |loader, profile| loader.profile_name(profile)).load().await
}

fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

/// Words a failed call so that it names what to fix. `permission` is the IAM action that the call needs.
fn explain<E>(error: SdkError<E>, permission: &str, target: &str) -> anyhow::Error
where
    E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
{
    let Some(status) = status(&error).filter(|status| *status >= 300 || error.code().is_some()) else {
        return anyhow::Error::new(error).context(format!("{permission} on {target} failed"));
    };
    let code = error.code().map_or_else(|| format!("HTTP {status}"), str::to_owned);
    let fix = match code.as_str() {
        "NoSuchBucket" => "; the bucket does not exist, so check `url` and `endpoint`".to_owned(),
        "InvalidObjectState" => "; the object is archived, as in Glacier, so restore it first".to_owned(),
        "PermanentRedirect" | "AuthorizationHeaderMalformed" | "HTTP 301" => {
            "; set `region` to the bucket's region".to_owned()
        }
        "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidClientTokenId" => {
            "; the credentials are wrong or have expired".to_owned()
        }
        _ if status == 403 && permission == "s3:DeleteObject" => {
            format!("; access is denied, so grant {permission}, or lift the object's hold or retention")
        }
        _ if status == 403 || code.starts_with("AccessDenied") => format!("; access is denied, so grant {permission}"),
        _ => String::new(),
    };
    let message = error.message().map(|message| format!(" ({})", message.trim_end_matches('.'))).unwrap_or_default();
    let text = format!("{permission} on {target} failed with {code}{message}{fix}");
    let queue_is_gone = matches!(code.as_str(), "QueueDoesNotExist" | "AWS.SimpleQueueService.NonExistentQueue");
    if queue_is_gone { anyhow!(super::QueueGone).context(text) } else { anyhow!(text) }
}
