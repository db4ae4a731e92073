//! The JSON of the HTTP interface, shared by the server and the client.

mod events;
mod locations;
mod overwrites;
mod streams;
mod triggers;

pub use events::*;
pub use locations::*;
pub use overwrites::*;
pub use streams::*;
pub use triggers::*;

/// The most events, files or records in one answer, and the most files in a batch.
pub const MAX_PAGE: usize = 10_000;

/// One JSON object on each line.
pub fn json_lines(items: &[impl serde::Serialize]) -> Vec<u8> {
    let mut lines = Vec::with_capacity(256 * items.len());
    for item in items {
        serde_json::to_writer(&mut lines, item).expect("wire types have only string keys");
        lines.push(b'\n');
    }
    lines
}

/// The name that a unit variant has in JSON.
pub fn label(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}
