//! Reads every provider's notifications. Pure functions, with no need of the providers' SDKs.

pub mod aws;
pub mod azure;
pub mod gcp;

use std::borrow::Cow;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};

use super::{Message, Unreadable};
use crate::model::notice::Notice;
use crate::model::url::{MAX_KEY_BYTES, Provider};

/// Above the largest message of any queue: 1 MiB on SQS, and far less from the stores.
pub const MAX_MESSAGE_BYTES: usize = 2 << 20;

type Parsed = Result<Vec<Notice>, String>;

/// Reads a message from one provider. For Google that is the JSON form, with `attributes` and `data`.
pub fn parse(provider: Provider, body: &str) -> Message {
    let trimmed = body.trim_start_matches('\u{feff}').trim();
    let parsed = match provider {
        _ if body.len() > MAX_MESSAGE_BYTES => Err(format!("the message is larger than {MAX_MESSAGE_BYTES} bytes")),
        Provider::Aws => aws::parse(trimmed),
        Provider::Azure => azure::parse(trimmed),
        Provider::Gcp => gcp::parse_json(trimmed),
        Provider::Local => Err("a local folder has no messages".into()),
    };
    finish(parsed, || body.to_owned())
}

/// Reads a message whose provider is told from its shape.
pub fn parse_any(body: &str) -> Message {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Shape {
        attributes: Option<IgnoredAny>,
        message: Option<IgnoredAny>,
        subject: Option<IgnoredAny>,
        event_type: Option<IgnoredAny>,
    }
    let trimmed = body.trim_start_matches('\u{feff}').trim();
    let provider = match serde_json::from_str::<Shape>(trimmed).unwrap_or_default() {
        _ if !trimmed.starts_with('{') => Provider::Azure,
        Shape { attributes: Some(_), .. } | Shape { message: Some(_), .. } => Provider::Gcp,
        Shape { subject: Some(_), .. } | Shape { event_type: Some(_), .. } => Provider::Azure,
        _ => Provider::Aws,
    };
    parse(provider, body)
}

pub(super) fn finish(parsed: Parsed, body: impl FnOnce() -> String) -> Message {
    let checked = parsed.and_then(|notices| match notices.iter().any(|notice| notice.key.len() > MAX_KEY_BYTES) {
        true => Err(format!("a key is longer than {MAX_KEY_BYTES} bytes")),
        false => Ok(notices),
    });
    checked.map_err(|reason| Unreadable { body: body(), reason })
}

fn from_json<'a, T: Deserialize<'a>>(body: &'a str) -> Result<T, String> {
    serde_json::from_str(body).map_err(|error| match error.is_data() {
        true => format!("the message is not a storage notification: {error}"),
        false => format!("the message is not JSON: {error}"),
    })
}

/// Text that is borrowed from the message unless it holds escapes.
#[derive(Debug, Default, Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An empty text counts as absent.
fn given<'a>(text: &'a Option<Text>) -> Option<&'a str> {
    text.as_ref().map(|text| &*text.0).filter(|text| !text.is_empty())
}

/// Some providers write numbers as strings.
pub(crate) fn number<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<Option<T>, D::Error> {
    let raw = <Option<&serde_json::value::RawValue>>::deserialize(deserializer)?;
    Ok(raw.and_then(|raw| serde_json::from_str(raw.get().trim_matches('"')).ok()))
}
