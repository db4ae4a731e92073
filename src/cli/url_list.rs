//! Reads a list of files: plain lines, or an export of Auto Loader's `cloud_files_state` as JSON lines or CSV.

use std::collections::HashMap;

use anyhow::{Context, Result};

const COLUMNS: [&str; 2] = ["path", "url"];

pub fn read(text: &str) -> Result<Vec<String>> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let header = text.lines().next().unwrap_or_default().to_lowercase();
    let names_column = |delimiter: &u8| {
        header.split(char::from(*delimiter)).any(|name| COLUMNS.contains(&name.trim_matches([' ', '"'])))
    };
    let rows: Vec<HashMap<String, String>> = if text.starts_with('{') {
        let objects = serde_json::Deserializer::from_str(text).into_iter::<HashMap<String, serde_json::Value>>();
        let as_text =
            |(name, value): (String, serde_json::Value)| (name, value.as_str().unwrap_or_default().to_owned());
        objects.map(|object| Ok(object?.into_iter().map(as_text).collect())).collect::<Result<_>>()?
    } else if let Some(delimiter) = b",;\t".iter().copied().find(names_column) {
        let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(text.as_bytes());
        let names = reader.headers()?.iter().map(|name| name.trim().to_lowercase()).collect();
        reader.set_headers(names);
        reader.deserialize().collect::<Result<_, _>>()?
    } else {
        return Ok(text.lines().filter(|line| !line.trim().is_empty()).map(Into::into).collect());
    };
    // A file that was discovered and not yet committed must still be loaded.
    let committed = rows
        .into_iter()
        .filter(|row| row.get("commit_time").is_none_or(|time| !time.is_empty() && !time.eq_ignore_ascii_case("null")));
    committed
        .map(|mut row| COLUMNS.iter().find_map(|name| row.remove(*name)).context("a row has no `path` or `url`"))
        .collect()
}
