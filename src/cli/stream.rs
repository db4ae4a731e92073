//! `filetide stream`

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use filetide::Client;
use filetide::model::Time;
use filetide::wire::*;

use super::load::current_options;
use super::output::{Output, bytes, facts, printable, table, time};
use super::{Context, absolute};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the streams
    List,
    /// Show a stream's options, backlog and counts
    Show { name: String },
    /// List a stream's files, with their states and times
    Files {
        name: String,
        #[arg(long, value_enum)]
        state: Option<FileState>,
    },
    /// Offer parked files again: those named, or all
    Retry { name: String, urls: Vec<String> },
    /// Offer the files committed in a time range again, marked `replaces`
    Replay {
        name: String,
        #[arg(long, value_name = "TIME")]
        from: Option<Time>,
        #[arg(long, value_name = "TIME")]
        to: Option<Time>,
        #[arg(long)]
        dry_run: bool,
    },
    /// Mark files as already committed
    Import {
        name: String,
        /// A URL on each line, or JSON lines or CSV with a `path` or `url` column [default: standard input]
        file: Option<PathBuf>,
        /// Create the stream on this path, if there is none yet
        #[arg(long)]
        path: Option<String>,
    },
    /// Run a cleanup pass now
    Cleanup {
        name: String,
        #[arg(long)]
        dry_run: bool,
    },
    /// Delete a stream and its records
    Delete { name: String },
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let (client, output) = (context.client()?, context.output);
    match command {
        Command::List => output.show(&client.streams().await?, |all| {
            let header = ["STREAM", "PATH", "BACKLOG", "COMMITTED", "PARKED"];
            table(Some(header), all.streams.iter().map(row), "There are no streams. `filetide load` makes one.")
        }),
        Command::Show { name } => output.show(&client.stream(&name).await?, details),
        Command::Files { name, state } => files(&client, &name, state, output).await,
        Command::Retry { name, urls } => {
            let urls = (!urls.is_empty()).then(|| urls.iter().map(|url| absolute(url)).collect()).transpose()?;
            show_affected(&client.retry(&name, &RetryRequest { urls }).await?, "will be offered again", output)
        }
        Command::Replay { name, from, to, dry_run } => {
            let affected = client.replay(&name, &ReplayRequest { from, to, dry_run }).await?;
            show_affected(&affected, if dry_run { "would be offered again" } else { "will be offered again" }, output)
        }
        Command::Import { name, file, path } => import(&client, &name, file, path, output).await,
        Command::Cleanup { name, dry_run } => {
            let report = client.cleanup(&name, dry_run).await?;
            output.show(&report, |CleanupReport { due, moved, deleted, kept, failed, next_due_at, files }| {
                let files =
                    table(None, files.iter().map(|file| [file.url.clone(), file.outcome.clone()]), "No file is due.");
                format!(
                    "{files}\n{due} due: {moved} moved, {deleted} deleted, {kept} kept, {failed} failed. Next due: {}",
                    time(*next_due_at)
                )
            })?;
            ensure!(report.failed == 0, "cleanup failed for {} files", report.failed);
            Ok(())
        }
        Command::Delete { name } => output.done(client.delete_stream(&name).await?),
    }
}

pub fn backlog(Backlog { files, bytes: size, age_seconds, truncated }: Backlog) -> String {
    let at_least = if truncated { "at least " } else { "" };
    if files == 0 {
        "none".into()
    } else {
        format!("{at_least}{files} files, {}, the oldest from {age_seconds} s ago", bytes(size))
    }
}

fn row(StreamStatus { name, options, counts, backlog: waiting, .. }: &StreamStatus) -> [String; 5] {
    [
        name.clone(),
        options.path.clone(),
        waiting.map_or("-".into(), backlog),
        counts.committed.to_string(),
        counts.parked.to_string(),
    ]
}

fn details(stream: &StreamStatus) -> String {
    let StreamCounts {
        committed,
        parked,
        missing,
        superseded,
        dismissed,
        archived,
        skipped_overwrites,
        skipped_hidden,
    } = stream.counts;
    let in_flight: Vec<_> =
        stream.in_flight.iter().map(|batch| format!("{} (until {})", batch.id, time(batch.lease_expires_at))).collect();
    let options = serde_json::json!(stream.options);
    let options = options.as_object().into_iter().flatten().filter(|(name, value)| *name != "path" && !value.is_null());
    let state = [
        ("path", stream.options.path.clone()),
        ("problem", stream.problem.clone().unwrap_or_default()),
        ("backlog", stream.backlog.map(backlog).unwrap_or_default()),
        ("last batch", stream.last_batch.to_string()),
        ("batches in flight", in_flight.join(", ")),
        (
            "files",
            format!(
                "{committed} committed, {parked} parked, {missing} missing, {superseded} superseded, {dismissed} dismissed, {archived} cleaned up"
            ),
        ),
        ("passed over", format!("{skipped_overwrites} overwrites, {skipped_hidden} hidden files")),
    ];
    facts(state.into_iter().chain(
        options.map(|(name, value)| (name.as_str(), value.as_str().map_or_else(|| value.to_string(), Into::into))),
    ))
}

async fn files(client: &Client, name: &str, state: Option<FileState>, output: Output) -> Result<()> {
    let mut query = StreamFilesQuery { state, cursor: None, limit: Some(MAX_PAGE) };
    output.lines(if output.json { &[] } else { &[()] }, |()| {
        format!("{:<10}  {:>6}  {:<20}  {:<20}  URL", "STATE", "BATCH", "DISCOVERED", "COMMITTED")
    })?;
    loop {
        let page = client.stream_files(name, &query).await?;
        output.lines(
            &page.files,
            |StreamFile { file, state, batch, commit_time, archive_time, move_location, error, .. }| {
                let how = move_location.as_ref().map_or("deleted".to_owned(), |url| format!("moved to {url}"));
                let note = error
                    .clone()
                    .or(archive_time.map(|at| format!("{how} at {}", time(at))))
                    .map(|note| format!("  ({note})"))
                    .unwrap_or_default();
                let (batch, times) =
                    (batch.map_or("-".into(), |id| id.to_string()), [time(file.discovered_at), time(*commit_time)]);
                format!(
                    "{:<10}  {batch:>6}  {:<20}  {:<20}  {}",
                    label(state),
                    times[0],
                    times[1],
                    printable(&(file.url.clone() + &note))
                )
            },
        )?;
        if !page.more {
            return Ok(());
        }
        query.cursor = Some(page.cursor);
    }
}

pub fn show_affected(affected: &Affected, what: &str, output: Output) -> Result<()> {
    output.show(affected, |Affected { files, skipped, unknown, sample }| {
        let unknown = if *unknown > 0 {
            format!(" {unknown} of them match no known file; check their spelling.")
        } else {
            String::new()
        };
        let sample: String = sample.iter().take(20).map(|url| format!("\n  {}", printable(url))).collect();
        format!(
            "Files that {what}: {files}. Left as they are: {skipped}.{unknown}{sample}{}",
            if *files > 20 { "\n  ..." } else { "" }
        )
    })
}

async fn import(
    client: &Client,
    name: &str,
    file: Option<PathBuf>,
    path: Option<String>,
    output: Output,
) -> Result<()> {
    let text = match file.filter(|path| path.as_os_str() != "-") {
        Some(path) => std::fs::read_to_string(&path).with_context(|| path.display().to_string())?,
        None => std::io::read_to_string(std::io::stdin())?,
    };
    let (urls, uncommitted) = super::url_list::read(&text)?;
    if let Some(path) = path {
        client
            .put_stream(name, &StreamOptions { path: absolute(&path)?, ..current_options(client, name).await? })
            .await?;
    }
    let mut total = Affected { skipped: uncommitted as u64, ..Affected::default() };
    for urls in urls.chunks(MAX_PAGE) {
        let affected = client
            .import(name, &ImportRequest { urls: urls.iter().map(|url| absolute(url)).collect::<Result<_>>()? })
            .await?;
        (total.files, total.skipped) = (total.files + affected.files, total.skipped + affected.skipped);
        total.unknown += affected.unknown;
        total.sample.extend(affected.sample.into_iter().take(100 - total.sample.len()));
    }
    show_affected(&total, "are marked as committed", output)
}
