//! A storage account: where its services are, and how calls to them are signed.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use azure_core::credentials::{Secret, TokenCredential};
use azure_core::http::{ClientOptions, ExponentialRetryOptions, RetryOptions, Transport, Url, new_http_client};
use azure_identity::{
    AzureCliCredential, ClientSecretCredential, ManagedIdentityCredential, WorkloadIdentityCredential,
};

use super::shared_key::SharedKey;
use crate::config::{AzureCredential, LocationConfig};

pub struct Account {
    pub name: String,
    pub blob_endpoint: String,
    pub queue_endpoint: String,
    sas: Option<String>,
    has_key: bool,
    pub options: ClientOptions,
    pub entra_kind: AzureCredential,
}

impl Account {
    pub fn new(config: &LocationConfig) -> Result<Account> {
        let text = config.connection_string.as_ref().map_or("", |secret| secret.0.trim_matches(['"', '\'']));
        let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
        let settings: HashMap<_, _> =
            pairs.map(|(key, value)| (key.trim().to_lowercase(), value.trim().to_owned())).collect();
        let setting = |key: &str| settings.get(key).cloned();
        let name = config.root.account().to_owned();
        if let Some(other) = setting("accountname").filter(|other| !other.eq_ignore_ascii_case(&name)) {
            bail!("the connection string is for the account {other}, and the url names {name}");
        }
        let sas = config.sas_token.as_ref().map(|secret| secret.0.clone()).or(setting("sharedaccesssignature"));
        let key = setting("accountkey").filter(|_| sas.is_none());
        if config.connection_string.is_some() && key.is_none() && sas.is_none() {
            bail!("the connection string has neither an AccountKey nor a SharedAccessSignature");
        }
        let suffix = config.root.host.splitn(3, '.').nth(2).unwrap_or("core.windows.net");
        let endpoint = |given: Option<String>, service: &str| {
            given.map_or_else(
                || format!("https://{name}.{service}.{suffix}"),
                |url| url.trim_end_matches('/').to_owned(),
            )
        };
        // The caller backs off and reports, which long retries here would only delay.
        let retry = RetryOptions::exponential(ExponentialRetryOptions { max_retries: 2, ..Default::default() });
        let mut options =
            ClientOptions { retry, transport: Some(Transport::new(new_http_client(None))), ..Default::default() };
        if let Some(key) = &key {
            options.per_try_policies.push(Arc::new(SharedKey::new(name.clone(), key.clone())?));
        }
        Ok(Account {
            blob_endpoint: endpoint(config.endpoint.clone().or(setting("blobendpoint")), "blob"),
            queue_endpoint: endpoint(setting("queueendpoint"), "queue"),
            sas: sas.map(|sas| sas.trim_start_matches('?').to_owned()),
            has_key: key.is_some(),
            entra_kind: config.credential.unwrap_or_else(credential_in_environment),
            options,
            name,
        })
    }

    /// What signs the calls, unless Entra does.
    pub fn shared_secret(&self) -> Option<&'static str> {
        self.has_key.then_some("the account's key").or(self.sas.as_ref().map(|_| "a shared access signature"))
    }

    /// Adds the account's signature to a URL that has none of its own.
    pub fn signed(&self, url: &str) -> Result<Url> {
        let mut url = Url::parse(url).context("an Azure endpoint is not a URL")?;
        if url.query().is_none() {
            url.set_query(self.sas.as_deref());
        }
        Ok(url)
    }

    pub fn credential_for(&self, url: &Url) -> Result<Option<Arc<dyn TokenCredential>>> {
        (!self.has_key && url.query().is_none()).then(|| self.entra()).transpose()
    }

    pub fn entra(&self) -> Result<Arc<dyn TokenCredential>> {
        let variable =
            |name: &str| std::env::var(name).with_context(|| format!("the environment variable {name} is not set"));
        Ok(match self.entra_kind {
            AzureCredential::WorkloadIdentity => WorkloadIdentityCredential::new(None)?,
            AzureCredential::Cli => AzureCliCredential::new(None)?,
            AzureCredential::ManagedIdentity => {
                let user_assigned_id = variable("AZURE_CLIENT_ID").ok().map(azure_identity::UserAssignedId::ClientId);
                let options =
                    azure_identity::ManagedIdentityCredentialOptions { user_assigned_id, ..Default::default() };
                ManagedIdentityCredential::new(Some(options))?
            }
            AzureCredential::ClientSecret => {
                let secret = Secret::new(variable("AZURE_CLIENT_SECRET")?);
                ClientSecretCredential::new(&variable("AZURE_TENANT_ID")?, variable("AZURE_CLIENT_ID")?, secret, None)?
            }
        })
    }
}

/// The SDK has no default chain, so the environment decides.
fn credential_in_environment() -> AzureCredential {
    let set = |name| std::env::var_os(name).is_some();
    let signed_in = || std::env::home_dir().is_some_and(|home| home.join(".azure/azureProfile.json").exists());
    match () {
        () if set("AZURE_FEDERATED_TOKEN_FILE") => AzureCredential::WorkloadIdentity,
        () if set("AZURE_CLIENT_SECRET") => AzureCredential::ClientSecret,
        () if !set("IDENTITY_ENDPOINT") && signed_in() => AzureCredential::Cli,
        () => AzureCredential::ManagedIdentity,
    }
}
