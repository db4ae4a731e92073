//! `filetide parse`

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use filetide::model::notice::{Action, Notice};
use filetide::provider::notices::{MAX_MESSAGE_BYTES, parse_any};
use serde_json::{Value, json};

use super::output::Output;

pub fn run(file: Option<PathBuf>, output: Output) -> Result<()> {
    let input: Box<dyn Read> = match file.filter(|path| path.as_os_str() != "-") {
        Some(path) => Box::new(std::fs::File::open(&path).with_context(|| path.display().to_string())?),
        None => Box::new(std::io::stdin()),
    };
    let body = std::io::read_to_string(input.take(MAX_MESSAGE_BYTES as u64 + 1))
        .context("the message cannot be read as UTF-8")?;
    let notices = parse_any(&body).map_err(|unreadable| anyhow!(unreadable.reason))?;
    output.lines(&notices.into_iter().map(shown).collect::<Vec<_>>(), Value::to_string)
}

fn shown(Notice { action, bucket, key, time, .. }: Notice) -> Value {
    let mut shown = match action {
        Action::Written(write) => {
            json!({"action": "written", "size": write.size, "version": write.version})
        }
        Action::Opened { .. } | Action::Watched(_) => json!({"action": "opened", "size": null}),
        Action::Removed { .. } | Action::FolderRemoved => json!({"action": "removed", "size": null}),
        Action::Renamed { from } => json!({"action": "renamed", "size": null, "from": from}),
        Action::Ignored { reason } => json!({"action": "ignored", "size": null, "reason": reason}),
    };
    (shown["bucket"], shown["key"], shown["time"]) = (bucket.into(), key.into(), json!(time));
    shown
}
