//! Azure Storage events, in the Event Grid or the CloudEvents schema.

use base64::Engine;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{Parsed, Text, from_json, given, number};
use crate::model::notice::{Action, Notice, Sequencer, Write, bare_etag};
use crate::model::url::is_folder_marker;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event<'a> {
    #[serde(borrow, alias = "type")]
    event_type: Text<'a>,
    #[serde(alias = "time")]
    event_time: Option<Text<'a>>,
    #[serde(alias = "source")]
    topic: Option<Text<'a>>,
    subject: Option<Text<'a>>,
    data: Option<Data<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    #[serde(borrow)]
    api: Option<Text<'a>>,
    blob_type: Option<Text<'a>>,
    e_tag: Option<Text<'a>>,
    #[serde(default, deserialize_with = "number")]
    content_length: Option<u64>,
    sequencer: Option<Text<'a>>,
    url: Option<Text<'a>>,
    source_url: Option<Text<'a>>,
    destination_url: Option<Text<'a>>,
}

pub fn parse(body: &str) -> Parsed {
    if body.starts_with(['{', '[']) {
        return parse_json(body);
    }
    let decoded =
        base64::engine::general_purpose::STANDARD.decode(body).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    parse_json(decoded.ok_or("the message is not JSON, either plain or in base64")?.trim())
}

fn parse_json(body: &str) -> Parsed {
    let events: Vec<Event> = if body.starts_with('[') { from_json(body)? } else { vec![from_json(body)?] };
    events.into_iter().map(notice).collect()
}

fn notice(event: Event) -> Result<Notice, String> {
    let full_type = &*event.event_type.0;
    let Some(kind) = full_type.strip_prefix("Microsoft.Storage.") else {
        return match full_type.starts_with("Microsoft.EventGrid.") {
            true => Ok(Notice::ignored(full_type)),
            false => Err(format!("{full_type} is not an Azure Storage event")),
        };
    };
    let known = ["BlobCreated", "BlobDeleted", "BlobRenamed", "DirectoryRenamed", "DirectoryDeleted"].contains(&kind);
    let named = given(&event.subject).and_then(|subject| {
        let (container, rest) = subject.strip_prefix("/blobServices/default/containers/")?.split_once('/')?;
        Some((container, rest.strip_prefix("blobs/")?))
    });
    let Some((container, name)) = named else {
        return if known { Err(format!("{kind} names no blob in its subject")) } else { Ok(Notice::ignored(kind)) };
    };
    let data = event.data.unwrap_or_default();
    let corrupted = name.contains('\u{fffd}');
    let from_url =
        given(&data.destination_url).or(given(&data.url)).filter(|_| corrupted).and_then(|url| name_in(url, container));
    let mut key = from_url.unwrap_or_else(|| name.to_owned());
    let source = || given(&data.source_url).and_then(|url| name_in(url, container));
    let folder = |name: &str| format!("{}/", name.trim_end_matches('/'));
    let action = match kind {
        "DirectoryDeleted" => {
            key = folder(&key);
            Action::FolderRemoved
        }
        "DirectoryRenamed" => {
            key = folder(&key);
            Action::Renamed { from: source().as_deref().map(folder).unwrap_or_default() }
        }
        _ if is_folder_marker(&key) => Action::Ignored { reason: "folder marker".into() },
        "BlobRenamed" => Action::Renamed { from: source().unwrap_or_default() },
        "BlobDeleted" => Action::Removed { tag: None },
        "BlobCreated" => created(&data, corrupted),
        _ => Action::Ignored { reason: kind.into() },
    };
    Ok(Notice {
        account: given(&event.topic)
            .and_then(|topic| topic.rsplit_once("/storageAccounts/"))
            .map(|(_, name)| name.to_lowercase()),
        order: given(&data.sequencer).and_then(Sequencer::from_hex).into(),
        time: given(&event.event_time).and_then(|time| time.parse().ok()),
        ..Notice::new(action, container, key)
    })
}

fn created(data: &Data, name_in_doubt: bool) -> Action {
    let (may_extend, trusted) = match given(&data.api).unwrap_or_default() {
        "CreateFile" | "SftpCreate" => return Action::Opened { anew: true },
        // An append blob is made empty, and what is added to it sends no events.
        "PutBlob" if given(&data.blob_type) == Some("AppendBlob") => return Action::Opened { anew: true },
        "SftpWrite" => return Action::Opened { anew: false },
        "FlushWithClose" | "SftpCommit" => (true, true),
        // An empty blob may be a folder that a Hadoop driver made, which only its metadata tells.
        "PutBlob" | "PutBlockList" => (false, data.content_length != Some(0)),
        // With a hierarchical namespace, CopyBlob is sent when the copy starts.
        _ => (false, false),
    };
    let (version, size) = (given(&data.e_tag).map(bare_etag), data.content_length);
    Action::Written(Write { version, size, may_extend, unreliable: name_in_doubt || !trusted, ..Write::default() })
}

/// The blob's name in a URL, if it lies in `container`. An emulator's URLs have the account before the container.
fn name_in(url: &str, container: &str) -> Option<String> {
    let (host, path) = url.split_once("://")?.1.split_once('/')?;
    let path = if host.contains(".blob.") || host.contains(".dfs.") { path } else { path.split_once('/')?.1 };
    let name = path.strip_prefix(container)?.strip_prefix('/')?;
    Some(percent_decode_str(name).decode_utf8().map_or_else(|_| name.to_owned(), Into::into))
}
