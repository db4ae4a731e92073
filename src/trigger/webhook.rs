//! A job that is an HTTP call, signed as Standard Webhooks describes.

use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::Trigger;
use super::runs::{Ending, MAX_OUTPUT_BYTES, out_of_time};
use super::stored::{Active, StoredRun};
use crate::config::{Job, WebhookJob};
use crate::model::{Result, Time};
use crate::provider::describe;

const FILES_IN_BODY: usize = 1000;

/// A redirect would turn the POST into a GET, whose success says nothing.
pub(super) fn client() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        let builder =
            Client::builder().redirect(reqwest::redirect::Policy::none()).connect_timeout(Duration::from_secs(10));
        builder.user_agent(concat!("filetide/", env!("CARGO_PKG_VERSION"))).build().expect("TLS cannot be set up")
    });
    &CLIENT
}

/// The URL may hold a secret, so it is kept out of the error.
pub(super) async fn send(request: RequestBuilder) -> Ending {
    let sending = async {
        let (mut response, mut body) = (request.send().await?, Vec::new());
        while let Some(chunk) = response.chunk().await?.filter(|_| body.len() < MAX_OUTPUT_BYTES) {
            body.extend_from_slice(&chunk);
        }
        Ok(Ending::new(
            (!response.status().is_success()).then(|| format!("the receiver answered {}", response.status())),
            &body,
        ))
    };
    sending.await.unwrap_or_else(|error: reqwest::Error| Ending::failed(describe(&error.without_url().into())))
}

impl Trigger {
    pub(super) async fn run_webhook(
        &self,
        job: &Job,
        webhook: &WebhookJob,
        stored: &StoredRun,
        active: Active,
    ) -> Result<Ending> {
        let (clock, mut changed) = (self.cache.clock(), self.changed.subscribe());
        let deadline = active.callback_by.unwrap_or(clock.now() + job.timeout);
        if active.callback_by.is_none() && active.completion.is_none() {
            let request = self.request(webhook, stored).await?;
            let answer = tokio::select! {
                answer = send(request) => answer,
                () = clock.sleep_until(deadline) => Ending::failed(out_of_time(job)),
            };
            if answer.error.is_some() || !active.awaits_callback {
                return Ok(self.row()?.active.and_then(|active| active.completion).unwrap_or(answer));
            }
            let accepting = self.update(move |_, row, _| {
                row.active.iter_mut().for_each(|active| active.callback_by = Some(deadline));
                Ok(())
            });
            accepting.await?;
        }
        loop {
            if let Some(ending) = self.row()?.active.and_then(|active| active.completion) {
                return Ok(ending);
            }
            tokio::select! {
                _ = changed.changed() => {}
                () = clock.sleep_until(deadline) => return Ok(Ending::failed(out_of_time(job))),
            }
        }
    }

    async fn request(&self, webhook: &WebhookJob, StoredRun { run, batches }: &StoredRun) -> Result<RequestBuilder> {
        let mut files = if batches.is_empty() { Vec::new() } else { self.batch_files(*batches.start()).await? };
        files.truncate(FILES_IN_BODY);
        let run_url = format!("{}/v1/triggers/{}/runs/{}", self.service_url(), self.name, run.id);
        let facts = json!({
            "trigger": self.name,
            "run_id": run.id,
            "attempt": run.attempts,
            "idempotency_key": run.idempotency_key,
            "file_count": run.file_count,
            "more": run.file_count > files.len() as u64,
            "files": files,
            "files_url": format!("{run_url}/files"),
            "callback_url": format!("{run_url}/complete"),
        });
        let body =
            webhook.body.as_ref().map_or_else(|| facts.to_string(), |template| fill(template, &facts).to_string());
        let (key, now) = (&run.idempotency_key, Time::from(std::time::SystemTime::now()).0 / 1000);
        let mut request = client().post(&webhook.url.0).header("content-type", "application/json");
        request = request.header("idempotency-key", key).header("webhook-id", key).header("webhook-timestamp", now);
        if let Some(signing_key) = &webhook.signing_key {
            request = request.header("webhook-signature", signature(signing_key, &format!("{key}.{now}.{body}")));
        }
        Ok(request.headers(webhook.headers.clone()).body(body))
    }
}

fn signature(key: &[u8], content: &str) -> String {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(content);
    format!("v1,{}", base64::engine::general_purpose::STANDARD.encode(mac.finalize().into_bytes()))
}

/// A string that is only `{{name}}` becomes that fact; within a longer one, the fact's text.
/// Facts are put in once and never read as templates, so a file's name stays text.
fn fill(template: &Value, facts: &Value) -> Value {
    match template {
        Value::Array(items) => items.iter().map(|item| fill(item, facts)).collect(),
        Value::Object(fields) => {
            Value::Object(fields.iter().map(|(name, value)| (name.clone(), fill(value, facts))).collect())
        }
        Value::String(text) => {
            let whole = text.strip_prefix("{{").and_then(|rest| facts.get(rest.strip_suffix("}}")?.trim()));
            whole.cloned().unwrap_or_else(|| fill_text(text, facts).into())
        }
        other => other.clone(),
    }
}

fn fill_text(text: &str, facts: &Value) -> String {
    let mut parts = text.split("{{");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |filled, part| {
        match part.split_once("}}").and_then(|(name, rest)| Some((facts.get(name.trim())?, rest))) {
            Some((Value::String(fact), rest)) => filled + fact + rest,
            Some((fact, rest)) => filled + &fact.to_string() + rest,
            None => filled + "{{" + part,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_keeps_types_and_never_reads_a_name_as_a_template() {
        let facts = json!({"run_id": 7, "files": [{"url": "a\"{{run_id}}"}]});
        let template = json!({"id": "run-{{ run_id }} {{ds}}", "conf": {"files": "{{files}}", "n": ["{{run_id}}"]}});
        let expected = json!({"id": "run-7 {{ds}}", "conf": {"files": [{"url": "a\"{{run_id}}"}], "n": [7]}});
        assert_eq!(fill(&template, &facts), expected);
    }
}
