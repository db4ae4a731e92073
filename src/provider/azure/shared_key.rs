//! Signs calls with an account key, which the SDK cannot do.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use azure_core::credentials::Secret;
use azure_core::hmac::hmac_sha256;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{Context, Request};

/// In the order in which they are signed.
const STANDARD_HEADERS: [&str; 11] = [
    "content-encoding",
    "content-language",
    "content-length",
    "content-md5",
    "content-type",
    "date",
    "if-modified-since",
    "if-match",
    "if-none-match",
    "if-unmodified-since",
    "range",
];

#[derive(Debug)]
pub struct SharedKey {
    account: String,
    key: Secret,
}

impl SharedKey {
    pub fn new(account: String, key: String) -> Result<SharedKey> {
        let key = Secret::new(key);
        anyhow::ensure!(hmac_sha256("", &key).is_ok(), "the connection string's AccountKey is not base64");
        Ok(SharedKey { account, key })
    }

    fn text_to_sign(&self, request: &Request) -> String {
        let mut headers: BTreeMap<_, _> =
            request.headers().iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        // The transport adds this header later, and zero is signed as nothing.
        let length =
            request.body().len().filter(|&length| length > 0).map(|length| length.to_string()).unwrap_or_default();
        headers.insert("content-length", &length);
        let mut text = format!("{}\n", request.method().as_str());
        for name in STANDARD_HEADERS {
            let _ = writeln!(text, "{}", headers.get(name).unwrap_or(&""));
        }
        for (name, value) in headers.iter().filter(|(name, _)| name.starts_with("x-ms-")) {
            let _ = writeln!(text, "{name}:{}", value.trim());
        }
        let _ = write!(text, "/{}{}", self.account, request.url().path());
        let query: BTreeMap<_, _> =
            request.url().query_pairs().map(|(name, value)| (name.to_lowercase(), value)).collect();
        for (name, value) in query {
            let _ = write!(text, "\n{name}:{value}");
        }
        text
    }
}

#[async_trait]
impl Policy for SharedKey {
    async fn send(&self, context: &Context, request: &mut Request, next: &[Arc<dyn Policy>]) -> PolicyResult {
        // A queue's URL may carry a signature of its own.
        if !request.url().query_pairs().any(|(name, _)| name == "sig") {
            request
                .insert_header("x-ms-date", jiff::Timestamp::now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string());
            let signature = hmac_sha256(&self.text_to_sign(request), &self.key)?;
            request.insert_header("authorization", format!("SharedKey {}:{signature}", self.account));
        }
        next[0].send(context, request, &next[1..]).await
    }
}
