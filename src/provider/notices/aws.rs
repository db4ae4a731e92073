//! S3 notifications: direct, through SNS or EventBridge, and as MinIO and Ceph send them.

use serde::Deserialize;

use super::{Parsed, Text, from_json, given, number};
use crate::model::notice::{Action, Notice, Sequencer, Write, bare_etag, version_tag};
use crate::model::url::is_folder_marker;

/// The fields of all the envelopes, so that one pass tells which this is.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(rename = "Records", borrow)]
    records: Option<Vec<Record<'a>>>,
    #[serde(rename = "Event")]
    event: Option<Text<'a>>,
    #[serde(rename = "Type")]
    sns_type: Option<Text<'a>>,
    #[serde(rename = "Message")]
    sns_message: Option<String>,
    source: Option<Text<'a>>,
    #[serde(rename = "detail-type")]
    detail_type: Option<Text<'a>>,
    time: Option<Text<'a>>,
    detail: Option<Entity<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    #[serde(borrow)]
    event_version: Option<Text<'a>>,
    event_source: Option<Text<'a>>,
    event_name: Option<Text<'a>>,
    event_time: Option<Text<'a>>,
    s3: Option<Entity<'a>>,
}

#[derive(Deserialize)]
struct Entity<'a> {
    #[serde(borrow)]
    bucket: Option<Bucket<'a>>,
    object: Option<Object<'a>>,
    #[serde(rename = "deletion-type")]
    deletion_type: Option<Text<'a>>,
}

#[derive(Deserialize)]
struct Bucket<'a> {
    #[serde(borrow)]
    name: Text<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Object<'a> {
    #[serde(borrow)]
    key: Text<'a>,
    #[serde(default, deserialize_with = "number")]
    size: Option<u64>,
    #[serde(alias = "etag")]
    e_tag: Option<Text<'a>>,
    #[serde(alias = "version-id")]
    version_id: Option<Text<'a>>,
    sequencer: Option<Text<'a>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    S3,
    EventBridge,
    Minio,
    Ceph,
}

#[derive(Clone, Copy)]
enum Effect {
    Written,
    /// Ceph sends this notice when a multipart upload starts, too.
    MaybeWritten,
    /// With a version id, only that version.
    Deleted,
    Hidden,
    /// The store knows best what is left.
    Lost,
    None,
}

pub fn parse(body: &str) -> Parsed {
    let envelope: Envelope = from_json(body)?;
    match (given(&envelope.sns_type), &envelope.sns_message) {
        (Some("Notification"), Some(message)) => unwrapped(from_json(message)?),
        (Some(kind @ ("SubscriptionConfirmation" | "UnsubscribeConfirmation")), _) => Ok(vec![Notice::ignored(kind)]),
        _ => unwrapped(envelope),
    }
}

fn unwrapped(envelope: Envelope) -> Parsed {
    if let Some(records) = &envelope.records {
        return records.iter().map(record).collect();
    }
    if given(&envelope.event) == Some("s3:TestEvent") {
        return Ok(vec![Notice::ignored("s3:TestEvent")]);
    }
    let Some(("aws.s3", name)) = given(&envelope.source).zip(given(&envelope.detail_type)) else {
        return Err("the message is not an S3 notification".into());
    };
    let deletion = envelope.detail.as_ref().and_then(|detail| given(&detail.deletion_type));
    let effect = match name {
        _ if name.contains("CloudTrail") => {
            return Err("CloudTrail events cannot be ordered; send S3's own notifications instead".into());
        }
        "Object Created" => Effect::Written,
        "Object Deleted" if deletion == Some("Delete Marker Created") => Effect::Hidden,
        "Object Deleted" => Effect::Deleted,
        _ => Effect::None,
    };
    Ok(vec![notice(Dialect::EventBridge, name, effect, envelope.detail.as_ref(), given(&envelope.time))?])
}

fn record(record: &Record) -> Result<Notice, String> {
    let name = given(&record.event_name).ok_or("a record has no eventName")?.trim_start_matches("s3:");
    if let Some(version) = given(&record.event_version).filter(|version| version.split('.').next() != Some("2")) {
        return Err(format!("eventVersion {version} is not known; only 2.x is"));
    }
    let dialect = match given(&record.event_source) {
        Some("minio:s3") => Dialect::Minio,
        Some("ceph:s3") => Dialect::Ceph,
        _ if record.s3.is_some() => Dialect::S3,
        _ => return Err("a record is not from S3".into()),
    };
    let effect = match name.split_once(':').unwrap_or((name, "")) {
        ("ObjectCreated", "Post") if dialect == Dialect::Ceph => Effect::MaybeWritten,
        ("ObjectCreated", "Put" | "Post" | "Copy" | "CompleteMultipartUpload") | ("ObjectSynced", "Create") => {
            Effect::Written
        }
        ("ObjectCreated", "PutTagging" | "DeleteTagging" | "PutRetention" | "PutLegalHold") => Effect::None,
        ("ObjectCreated", _) => Effect::MaybeWritten,
        ("ObjectRemoved", "NoOP") => Effect::None,
        ("ObjectRemoved" | "LifecycleExpiration", "DeleteMarkerCreated") => Effect::Hidden,
        ("ObjectRemoved" | "LifecycleExpiration", _) => Effect::Deleted,
        ("ObjectLifecycle", expiry) if expiry.starts_with("Expiration") => Effect::Lost,
        ("ReducedRedundancyLostObject", _) => Effect::Lost,
        _ => Effect::None,
    };
    notice(dialect, name, effect, record.s3.as_ref(), given(&record.event_time))
}

fn notice(
    dialect: Dialect,
    name: &str,
    effect: Effect,
    entity: Option<&Entity>,
    time: Option<&str>,
) -> Result<Notice, String> {
    let Some((bucket, object)) = entity.and_then(|entity| entity.bucket.as_ref().zip(entity.object.as_ref())) else {
        return if matches!(effect, Effect::None) {
            Ok(Notice::ignored(name))
        } else {
            Err(format!("{name} names no bucket and object"))
        };
    };
    let key = match dialect {
        Dialect::S3 | Dialect::Minio => form_decode(&object.key.0)?,
        Dialect::EventBridge | Dialect::Ceph => object.key.0.to_string(),
    };
    let tag = given(&object.version_id).map(version_tag);
    let action = match effect {
        _ if is_folder_marker(&key) => Action::Ignored { reason: "folder marker".into() },
        Effect::Written | Effect::MaybeWritten => Action::Written(Write {
            version: given(&object.e_tag).map(bare_etag),
            size: object.size.or((dialect == Dialect::Minio).then_some(0)),
            tag,
            unreliable: matches!(effect, Effect::MaybeWritten),
            ..Write::default()
        }),
        Effect::Deleted => Action::Removed { tag },
        Effect::Hidden => Action::Removed { tag: None },
        Effect::Lost => Action::Removed { tag: Some(tag.unwrap_or_default()) },
        Effect::None => Action::Ignored { reason: name.into() },
    };
    // MinIO's sequencers follow the object's time, and Ceph's do not sort.
    let sequencer = given(&object.sequencer).filter(|_| matches!(dialect, Dialect::S3 | Dialect::EventBridge));
    let order = sequencer.and_then(Sequencer::from_hex).into();
    Ok(Notice { order, time: time.and_then(|time| time.parse().ok()), ..Notice::new(action, &*bucket.name.0, key) })
}

/// S3 encodes keys as a form does, in notifications and in listings: `+` is a space.
pub fn form_decode(key: &str) -> Result<String, String> {
    if !key.contains(['+', '%']) {
        return Ok(key.to_owned());
    }
    let spaced: std::borrow::Cow<str> = if key.contains('+') { key.replace('+', " ").into() } else { key.into() };
    let decoded = percent_encoding::percent_decode_str(&spaced).decode_utf8();
    decoded.map(Into::into).map_err(|_| format!("the key {key:?} is not UTF-8 once decoded"))
}
