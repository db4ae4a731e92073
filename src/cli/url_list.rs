//! Reads a list of files: plain lines, or an export of Auto Loader's `cloud_files_state` as JSON lines or CSV.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde_json::Value;

const URL_COLUMNS: [&str; 2] = ["path", "url"];
/// Any of these shows that the list has uncommitted files too. Spark leaves a field that is null out of its JSON.
const STATE_COLUMNS: [&str; 3] = ["committime", "discoverytime", "ingestionstate"];

/// By the letters of each column's name.
type Row = HashMap<String, String>;

fn letters(name: &str) -> String {
    name.to_lowercase().matches(char::is_alphabetic).collect()
}

/// Answers the files that are committed, and how many rows are not.
pub fn read(text: &str) -> Result<(Vec<String>, usize)> {
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let mut lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty()).peekable();
    let header = lines.peek().copied().filter(|line| !line.contains('/')).unwrap_or_default();
    let has_url_column =
        |delimiter: &u8| header.split(char::from(*delimiter)).any(|name| URL_COLUMNS.contains(&&*letters(name)));
    let rows = match b",;\t".iter().copied().find(has_url_column) {
        _ if text.starts_with('{') => json_rows(text)?,
        Some(delimiter) => csv_rows(text, delimiter)?,
        None => return Ok((lines.map(Into::into).collect(), 0)),
    };
    let has_states = rows.iter().any(|row| STATE_COLUMNS.iter().any(|name| row.contains_key(*name)));
    let committed = |row: &&Row| {
        !has_states
            || row.get(STATE_COLUMNS[0]).is_some_and(|time| time.contains(|character: char| character.is_ascii_digit()))
    };
    let url =
        |row: &Row| URL_COLUMNS.iter().find_map(|name| row.get(*name).cloned()).context("a row has no `path` or `url`");
    let urls: Vec<_> = rows.iter().filter(committed).map(url).collect::<Result<_>>()?;
    let uncommitted = rows.len() - urls.len();
    Ok((urls, uncommitted))
}

fn json_rows(text: &str) -> Result<Vec<Row>> {
    let field =
        |(name, value): (String, Value)| (letters(&name), value.as_str().map_or_else(|| value.to_string(), Into::into));
    let objects = serde_json::Deserializer::from_str(text).into_iter::<HashMap<String, Value>>();
    objects.map(|object| Ok(object?.into_iter().map(field).collect())).collect()
}

fn csv_rows(text: &str, delimiter: u8) -> Result<Vec<Row>> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).trim(csv::Trim::All).flexible(true).from_reader(text.as_bytes());
    let (names, mut rows): (Vec<_>, _) = (reader.headers()?.iter().map(letters).collect(), Vec::new());
    for record in reader.records() {
        let record = record?;
        if record.iter().any(|field| !field.is_empty()) {
            anyhow::ensure!(
                record.len() == names.len(),
                "row {} has {} fields, and the header has {}",
                rows.len() + 1,
                record.len(),
                names.len()
            );
            rows.push(names.iter().cloned().zip(record.iter().map(Into::into)).collect());
        }
    }
    Ok(rows)
}
