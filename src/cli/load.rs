//! `filetide load`

use anyhow::{Result, ensure};
use clap::ArgAction;
use filetide::client::{Failure, Handler, LoadOptions, Progress, Report};
use filetide::model::{Interval, Time};
use filetide::process::Running;
use filetide::wire::{Batch, CleanSource, CleanupMode, File, Overwrites, StreamOptions};
use filetide::{Client, Code};
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};

use super::output::bytes;
use super::{Context, absolute};

#[derive(clap::Args)]
pub struct Arguments {
    /// The stream's name; it is created if need be
    stream: String,
    /// A URL, a volume path or a local folder
    path: String,
    /// Load what is there now, and stop
    #[arg(long)]
    available_now: bool,
    /// Before stopping, wait for the cleanup that is due
    #[arg(long, requires = "available_now")]
    wait_for_cleanup: bool,
    /// Try a failed batch this many more times before narrowing it down
    #[arg(long, value_name = "N", default_value_t = LoadOptions::default().retries)]
    retries: u32,
    /// Stop, and park nothing, when this many files in a row fail
    #[arg(long, value_name = "N", default_value_t = LoadOptions::default().give_up_after)]
    give_up_after: usize,
    /// It gets each batch's files on standard input, a JSON object on each line; exit status 0 commits them
    #[arg(last = true, required = true)]
    command: Vec<String>,
    #[command(flatten)]
    changes: Changes,
}

/// Which files a stream or a trigger takes.
#[derive(clap::Args)]
pub struct Filters {
    /// Only files that match, such as '*.csv'; '' takes all again
    #[arg(long)]
    pub glob: Option<String>,
    /// An overwritten file replaces the earlier one (true), comes as_new, is passed over (false) or is parked (unset)
    #[arg(long, value_name = "CHOICE", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    pub allow_overwrites: Option<Overwrites>,
    /// Take names that start with . or _, and temporary ones such as *.tmp, too
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    pub include_hidden: Option<bool>,
    #[arg(long, value_name = "TIME")]
    pub modified_after: Option<Time>,
    #[arg(long, value_name = "TIME")]
    pub modified_before: Option<Time>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Stream options (one that is left out stays as the stream has it)")]
struct Changes {
    /// Also load the files that are there when the stream is created [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", action = ArgAction::Set)]
    include_existing_files: Option<bool>,
    #[command(flatten)]
    filters: Filters,
    /// [default: 1000]
    #[arg(long, value_name = "N")]
    max_files_per_batch: Option<usize>,
    /// A batch ends with the file that reaches this
    #[arg(long, value_name = "N")]
    max_bytes_per_batch: Option<u64>,
    /// How many workers can hold a batch at once [default: 1]
    #[arg(long, value_name = "N")]
    max_in_flight: Option<usize>,
    /// How long a dead worker keeps its batch [default: 5 minutes]
    #[arg(long, value_name = "DURATION")]
    lease_duration: Option<Interval>,
    /// What to do with files after their commit [default: off]
    #[arg(long, value_enum, value_name = "MODE", ignore_case = true)]
    clean_source: Option<CleanupMode>,
    /// How long after their commit [default: 30 days]
    #[arg(long, value_name = "DURATION", alias = "retention")]
    clean_source_retention: Option<Interval>,
    #[arg(long, value_name = "PATH")]
    move_destination: Option<String>,
}

impl Changes {
    fn applied_to(self, old: StreamOptions, path: String) -> Result<StreamOptions> {
        Ok(StreamOptions {
            path,
            include_existing_files: self.include_existing_files,
            allow_overwrites: self.filters.allow_overwrites.unwrap_or(old.allow_overwrites),
            glob: self.filters.glob.or(old.glob).filter(|glob| !glob.is_empty()),
            include_hidden: self.filters.include_hidden.unwrap_or(old.include_hidden),
            modified_after: self.filters.modified_after.or(old.modified_after),
            modified_before: self.filters.modified_before.or(old.modified_before),
            max_files_per_batch: self.max_files_per_batch.unwrap_or(old.max_files_per_batch),
            max_bytes_per_batch: self.max_bytes_per_batch.or(old.max_bytes_per_batch),
            max_in_flight: self.max_in_flight.unwrap_or(old.max_in_flight),
            lease_duration: self.lease_duration.unwrap_or(old.lease_duration),
            clean_source: CleanSource {
                mode: self.clean_source.unwrap_or(old.clean_source.mode),
                retention: self.clean_source_retention.unwrap_or(old.clean_source.retention),
                move_destination: self
                    .move_destination
                    .as_deref()
                    .map(absolute)
                    .transpose()?
                    .or(old.clean_source.move_destination),
            },
        })
    }
}

/// The stream's options, or the defaults if there is no such stream.
pub async fn current_options(client: &Client, stream: &str) -> Result<StreamOptions> {
    match client.stream(stream).await {
        Err(error) if error.code == Code::NotFound => Ok(StreamOptions::default()),
        status => Ok(status?.options),
    }
}

struct Program {
    stream: String,
    command: Vec<String>,
    bar: ProgressBar,
}

impl Handler for Program {
    async fn load(&mut self, batch: &Batch, files: &[File]) -> Result<Report, Failure> {
        let mut command = tokio::process::Command::new(&self.command[0]);
        command.args(&self.command[1..]).env("FILETIDE_STREAM", &self.stream);
        command
            .env("FILETIDE_BATCH", batch.id.to_string())
            .env("FILETIDE_HISTORY", &batch.history)
            .env("FILETIDE_ATTEMPT", batch.attempts.to_string());
        command.env("FILETIDE_PARTIAL", if batch.part_of.is_some() || files.is_empty() { "1" } else { "0" });
        let fatal = |error| Failure::Fatal(format!("{} cannot be run: {error}", self.command[0]));
        let running = Running::start(command).map_err(fatal)?;
        let failure = running.finish(futures::stream::iter([Ok(files.to_vec())])).await;
        failure.map_or(Ok(Report::default()), |cause| Err(Failure::Files(cause)))
    }

    fn progress(&mut self, progress: &Progress) {
        let waiting =
            progress.waiting_for.as_ref().map(|awaited| format!(" Waiting for {}.", super::output::printable(awaited)));
        self.bar.set_message(summary(&self.stream, progress) + &waiting.unwrap_or_default());
    }
}

fn summary(stream: &str, Progress { batches, files, bytes: size, parked, missing, .. }: &Progress) -> String {
    let parked = if *parked > 0 {
        format!(" Parked {parked}; `filetide stream files {stream} --state parked` says why.")
    } else {
        String::new()
    };
    let missing = if *missing > 0 { format!(" {missing} had vanished.") } else { String::new() };
    format!("Files loaded: {files} ({}). Batches: {batches}.{parked}{missing}", bytes(*size))
}

pub async fn run(arguments: Arguments, context: &Context) -> Result<()> {
    let Arguments { stream, path, available_now, wait_for_cleanup, retries, give_up_after, command, changes } =
        arguments;
    let (client, mut terminate, mut interrupt) =
        (context.client()?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let options = changes.applied_to(current_options(&client, &stream).await?, absolute(&path)?)?;
    if options.path.starts_with('/')
        && !options.path.starts_with("/Volumes/")
        && !std::path::Path::new(&options.path).exists()
    {
        tracing::warn!("there is no folder {} on this machine", options.path);
    }
    let mut stopped = false;
    let stop = async {
        futures::future::select(Box::pin(terminate.recv()), Box::pin(interrupt.recv())).await;
        stopped = true;
    };
    let mut program = Program { stream: stream.clone(), command, bar: context.output.spinner() };
    let loaded = client
        .load(&stream, &options, &LoadOptions { available_now, retries, give_up_after }, &mut program, stop)
        .await;
    program.bar.finish_and_clear();
    // Standard output is the command's.
    let progress = loaded?;
    eprintln!("{}", if context.output.json { serde_json::to_string(&progress)? } else { summary(&stream, &progress) });
    // The service parks overwrites itself, so they pass through no batch.
    if !context.output.json
        && !stopped
        && let Ok(status) = client.stream(&stream).await
        && status.counts.parked > progress.parked
    {
        let parked = status.counts.parked;
        eprintln!("Parked in all: {parked}; `filetide stream files {stream} --state parked` says why.");
    }
    ensure!(!(stopped && available_now), "it was stopped before it had loaded everything");
    if wait_for_cleanup && !stopped {
        let failed = client.cleanup(&stream, false).await?.failed;
        ensure!(failed == 0, "cleanup failed for {failed} files; `filetide stream files {stream}` has the errors");
    }
    Ok(())
}
