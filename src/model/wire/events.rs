//! Files, events and the calls that read them.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::Time;
use crate::model::time::Wait;

/// One delivery of a file. Its `url`, `version` and `discovered_at` together name it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct File {
    pub url: String,
    /// The whole name in its bucket or container, or the name below a local root.
    pub key: String,
    pub size: u64,
    pub version: String,
    pub modified_at: Time,
    pub discovered_at: Time,
    /// It supersedes the delivery that `replaced` names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replaces: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaced: Option<Box<Replaced>>,
}

impl File {
    pub fn replacing(self, replaced: Option<Replaced>) -> File {
        File { replaces: replaced.is_some(), replaced: replaced.map(Box::new), ..self }
    }
}

/// The one earlier delivery that a file supersedes. A sink removes its rows, and no others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Replaced {
    pub url: String,
    pub version: String,
    pub discovered_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Created,
    Modified,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FoundBy {
    Notification,
    Listing,
    Probe,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub kind: Kind,
    #[serde(flatten)]
    pub file: File,
    pub found_by: FoundBy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    /// The files that are there, then every change
    #[default]
    Existing,
    /// Only changes from now on
    Now,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// A folder, read recursively. May be left out with a cursor.
    pub path: Option<String>,
    /// Where a new feed begins. A cursor takes precedence.
    pub start: Option<Start>,
    pub cursor: Option<String>,
    pub glob: Option<String>,
    /// 1 to 10,000; 1,000 if left out.
    pub limit: Option<usize>,
    pub wait: Option<Wait>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EventPage {
    pub events: Vec<Event>,
    pub cursor: String,
    pub more: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FilesQuery {
    pub path: String,
    pub cursor: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FilePage {
    pub files: Vec<File>,
    pub cursor: String,
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ExplainQuery {
    pub url: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Present,
    Settling,
    Deleted,
    Unknown,
}

/// What is known of one file, and why each consumer took or skipped it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Explanation {
    pub url: String,
    pub location: String,
    pub state: Presence,
    pub summary: String,
    pub file: Option<File>,
    /// Its last arrival and last rewrite, while the log still holds them.
    pub events: Vec<Event>,
    pub consumers: Vec<Verdict>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Verdict {
    /// `stream` or `trigger`.
    pub kind: String,
    pub name: String,
    /// The current version has been handed to it.
    pub delivered: bool,
    pub reason: String,
    pub record: Option<super::StreamFile>,
}
