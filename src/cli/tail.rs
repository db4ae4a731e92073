//! `filetide tail`

use anyhow::Result;
use filetide::Code;
use filetide::client::patiently;
use filetide::model::Interval;
use filetide::model::time::Wait;
use filetide::wire::{Event, EventsQuery, MAX_PAGE, Start, label};

use super::output::{bytes, printable, time};
use super::{Context, absolute};

#[derive(clap::Args)]
pub struct Arguments {
    /// A URL, a volume path or a local folder
    path: String,
    /// Where to begin
    #[arg(long, value_enum, default_value_t)]
    start: Start,
    /// Only files that match, such as '*.csv'
    #[arg(long)]
    glob: Option<String>,
    /// Stop at the end of what has happened so far
    #[arg(long)]
    no_follow: bool,
}

pub fn line(Event { kind, file, found_by }: &Event) -> String {
    format!(
        "{}  {:<8}  {:<12}  {:>10}  {}",
        time(file.discovered_at),
        label(kind),
        label(found_by),
        bytes(file.size),
        printable(&file.url)
    )
}

pub async fn run(Arguments { path, start, glob, no_follow }: Arguments, context: &Context) -> Result<()> {
    let client = context.client()?;
    let mut query = EventsQuery {
        path: Some(absolute(&path)?),
        start: Some(start),
        glob,
        limit: Some(MAX_PAGE),
        ..Default::default()
    };
    let mut answer = client.events(&query).await;
    loop {
        query.cursor = match answer {
            Err(error) if error.code == Code::CursorExpired => error.catch_up_cursor,
            Err(error) => return Err(error.into()),
            Ok(page) => {
                context.output.lines(&page.events, line)?;
                if no_follow && !page.more {
                    return Ok(());
                }
                Some(page.cursor)
            }
        };
        query.wait = (!no_follow).then_some(Wait(Interval::seconds(30)));
        answer = patiently(|| client.events(&query)).await;
    }
}
