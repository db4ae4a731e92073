//! What commands print: JSON for programs, and tables for people.

use std::borrow::Cow;
use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::Result;
use comfy_table::{ContentArrangement, Table, presets};
use filetide::model::Time;
use filetide::wire::{Done, json_lines};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print JSON, an object on each line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Output {
    /// Prints `value`, or its text for people.
    pub fn show<T: Serialize>(self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let mut text = Some(text);
        self.lines(std::slice::from_ref(value), |value| text.take().map(|text| text(value)).unwrap_or_default())
    }

    pub fn lines<T: Serialize>(self, items: &[T], mut line: impl FnMut(&T) -> String) -> Result<()> {
        let bytes = if self.json {
            json_lines(items)
        } else {
            items.iter().map(|item| line(item) + "\n").collect::<String>().into_bytes()
        };
        Ok(std::io::stdout().write_all(&bytes)?)
    }

    pub fn done(self, done: Done) -> Result<()> {
        self.show(&done, |done| sentence(&done.detail))
    }

    /// Draws on standard error, and only on a terminal.
    pub fn spinner(self) -> ProgressBar {
        let bar = if self.json { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        bar.set_style(ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid"));
        bar.enable_steady_tick(Duration::from_millis(120));
        bar
    }
}

fn sentence(text: &str) -> String {
    let (first, rest) = text.split_at(text.ceil_char_boundary(1));
    format!("{}{}.", first.to_uppercase(), printable(rest))
}

/// A control character in a name must not drive the terminal or start a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars()
        .map(|character| if character.is_control() { character.escape_default().to_string() } else { character.into() })
        .collect()
}

/// Without a header it is a list of names and values. `empty` stands for a table with no rows.
pub fn table<const N: usize>(
    header: Option<[&str; N]>,
    rows: impl IntoIterator<Item = [String; N]>,
    empty: &str,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if std::io::stdout().is_terminal() {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    header.map(|header| table.set_header(header));
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| printable(&cell).into_owned())));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    if table.row_count() == 0 { empty.to_owned() } else { table.trim_fmt() }
}

pub fn facts<'a>(rows: impl IntoIterator<Item = (&'a str, String)>) -> String {
    table(
        None,
        rows.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| [name.to_owned(), value]),
        "",
    )
}

pub fn time(time: impl Into<Option<Time>>) -> String {
    time.into().map_or("-".into(), |time| time.timestamp().strftime("%Y-%m-%dT%H:%M:%SZ").to_string())
}

pub fn bytes(size: u64) -> String {
    indicatif::HumanBytes(size).to_string()
}
