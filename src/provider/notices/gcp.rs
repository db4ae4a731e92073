//! Cloud Storage notifications on Pub/Sub.

use std::collections::HashMap;

use base64::Engine;
use serde::Deserialize;

use super::{Parsed, Text, from_json, given, number};
use crate::model::notice::{Action, Notice, Order, Write, content_tag, version_tag};
use crate::model::url::is_folder_marker;

#[derive(Deserialize)]
struct JsonForm {
    #[serde(default)]
    attributes: HashMap<String, String>,
    #[serde(default)]
    data: String,
    /// A push or a pull wraps the message once more.
    message: Option<Box<JsonForm>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource<'a> {
    #[serde(default, deserialize_with = "number")]
    size: Option<u64>,
    #[serde(borrow)]
    time_created: Option<Text<'a>>,
    crc32c: Option<Text<'a>>,
}

pub fn parse_json(body: &str) -> Parsed {
    let outer: JsonForm = from_json(body)?;
    let message = outer.message.as_deref().unwrap_or(&outer);
    let data = base64::engine::general_purpose::STANDARD.decode(&message.data).map_err(|_| "its data is not base64")?;
    parse(&message.attributes, &data)
}

pub fn parse(attributes: &HashMap<String, String>, data: &[u8]) -> Parsed {
    let attribute = |name: &str| {
        attributes.get(name).ok_or_else(|| format!("the message is not a Cloud Storage notification: it has no {name}"))
    };
    let (kind, bucket, key) = (attribute("eventType")?, attribute("bucketId")?, attribute("objectId")?);
    let generation = attribute("objectGeneration")?;
    let tag = Some(version_tag(generation));
    let action = match kind.as_str() {
        _ if is_folder_marker(key) => Action::Ignored { reason: "folder marker".into() },
        "OBJECT_FINALIZE" => {
            // Without a payload there is no size, and the store is asked for it.
            let resource: Resource = serde_json::from_slice(data).unwrap_or_default();
            let modified_at = given(&resource.time_created).and_then(|time| time.parse().ok());
            Action::Written(Write {
                version: Some(generation.clone()),
                size: resource.size,
                modified_at,
                tag,
                checksum: given(&resource.crc32c).map(content_tag),
                ..Write::default()
            })
        }
        "OBJECT_INITIALIZE" => Action::Opened { anew: true },
        "OBJECT_DELETE" | "OBJECT_ARCHIVE" if attributes.contains_key("overwrittenByGeneration") => {
            Action::Ignored { reason: "the older half of an overwrite".into() }
        }
        "OBJECT_DELETE" | "OBJECT_ARCHIVE" => Action::Removed { tag },
        other => Action::Ignored { reason: other.into() },
    };
    // A delete bears the generation that it ends, which says nothing of when it happened. Real generations are
    // times in microseconds; a store that counts from 1 may count again after a delete.
    let order = match (&action, generation.parse::<u64>()) {
        (Action::Written(_) | Action::Opened { .. }, Ok(generation)) if generation > u64::from(u32::MAX) => {
            Order::Sequenced(generation.saturating_mul(2).saturating_add(u64::from(kind == "OBJECT_FINALIZE")).into())
        }
        _ => Order::Unknown,
    };
    let time = attributes.get("eventTime").and_then(|time| time.parse().ok());
    Ok(vec![Notice { order, time, ..Notice::new(action, bucket, key) }])
}
