//! `filetide trigger`

use anyhow::{Context as _, Result};
use filetide::wire::{Run, RunFilesQuery, TriggerOptions, TriggerStatus, label};
use filetide::{Client, Code};

use super::load::Filters;
use super::output::{Output, facts, printable, table, time};
use super::stream::{backlog, show_affected};
use super::{Context, absolute, ls};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the triggers
    List,
    /// Create a trigger, or change the options given
    Set(Box<Changes>),
    /// Show a trigger and what it is waiting for
    Show { name: String },
    /// List a trigger's latest runs, or show one with its output and files
    Runs { name: String, id: Option<u64> },
    /// Start no runs; arrivals are kept for the next
    Pause { name: String },
    /// Start runs again
    Resume { name: String },
    /// Start a run now, with whatever is pending
    Run { name: String },
    /// Put the files of failed runs into the next run
    Retry { name: String },
    /// Delete a trigger, its runs and its pending files
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct Changes {
    name: String,
    /// A URL, a volume path or a local folder
    #[arg(long)]
    path: Option<String>,
    /// A job of the configuration file
    #[arg(long)]
    job: Option<String>,
    /// From the end of one run to the start of the next
    #[arg(long, value_name = "SECONDS")]
    min_time_between_triggers_seconds: Option<f64>,
    /// Starts again with each arrival
    #[arg(long, value_name = "SECONDS")]
    wait_after_last_change_seconds: Option<f64>,
    /// Ends that wait this long after the first arrival
    #[arg(long, value_name = "SECONDS")]
    max_wait_seconds: Option<f64>,
    /// Hold a folder's files until this file lands, such as _SUCCESS; '' turns it off
    #[arg(long, value_name = "NAME")]
    wait_for: Option<String>,
    /// The destinations to tell of failures
    #[arg(long, value_name = "NAME", value_delimiter = ',', num_args = 0..)]
    on_failure: Option<Vec<String>>,
    #[command(flatten)]
    filters: Filters,
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let (client, output) = (context.client()?, context.output);
    match command {
        Command::List => output.show(&client.triggers().await?, |all| {
            let row = |it: &TriggerStatus| {
                [
                    it.name.clone(),
                    it.options.path.clone(),
                    it.options.job.clone(),
                    label(it.state),
                    it.pending.files.to_string(),
                    last_run(it),
                ]
            };
            let header = ["TRIGGER", "PATH", "JOB", "STATE", "PENDING", "LAST RUN"];
            table(
                Some(header),
                all.triggers.iter().map(row),
                "There are no triggers. `filetide trigger set` makes one.",
            )
        }),
        Command::Set(changes) => output.show(&set(&client, *changes).await?, details),
        Command::Show { name } => output.show(&client.trigger(&name).await?, details),
        Command::Runs { name, id: Some(id) } => show_run(&client, &name, id, output).await,
        Command::Runs { name, id: None } => output.show(&client.runs(&name).await?, |all| {
            let header = ["RUN", "STATUS", "STARTED", "FINISHED", "FILES", "ATTEMPTS", "ERROR"];
            table(Some(header), all.runs.iter().map(run_row), "It has not run yet.")
        }),
        Command::Pause { name } => output.show(&client.pause_trigger(&name).await?, details),
        Command::Resume { name } => output.show(&client.resume_trigger(&name).await?, details),
        Command::Run { name } => output.done(client.run_trigger(&name).await?),
        Command::Retry { name } => show_affected(&client.retry_trigger(&name).await?, "go into the next run", output),
        Command::Delete { name } => output.done(client.delete_trigger(&name).await?),
    }
}

async fn set(client: &Client, changes: Changes) -> Result<TriggerStatus> {
    let Changes { name, path, job, filters, .. } = changes;
    let old = match client.trigger(&name).await {
        Err(error) if error.code == Code::NotFound => {
            path.as_ref().and(job.as_ref()).context("a new trigger needs --path and --job")?;
            TriggerOptions::default()
        }
        status => status?.options,
    };
    let options = TriggerOptions {
        path: path.as_deref().map(absolute).transpose()?.unwrap_or(old.path),
        job: job.unwrap_or(old.job),
        min_time_between_triggers_seconds: changes
            .min_time_between_triggers_seconds
            .unwrap_or(old.min_time_between_triggers_seconds),
        wait_after_last_change_seconds: changes
            .wait_after_last_change_seconds
            .unwrap_or(old.wait_after_last_change_seconds),
        max_wait_seconds: changes.max_wait_seconds.or(old.max_wait_seconds),
        wait_for: changes.wait_for.or(old.wait_for).filter(|marker| !marker.is_empty()),
        allow_overwrites: filters.allow_overwrites.unwrap_or(old.allow_overwrites),
        glob: filters.glob.or(old.glob).filter(|glob| !glob.is_empty()),
        include_hidden: filters.include_hidden.unwrap_or(old.include_hidden),
        modified_after: filters.modified_after.or(old.modified_after),
        modified_before: filters.modified_before.or(old.modified_before),
        on_failure: changes.on_failure.unwrap_or(old.on_failure),
    };
    Ok(client.put_trigger(&name, &options).await?)
}

fn last_run(trigger: &TriggerStatus) -> String {
    trigger
        .last_run
        .as_ref()
        .map_or("-".into(), |run| format!("{} {}, started {}", run.id, label(run.status), time(run.started_at)))
}

fn details(trigger: &TriggerStatus) -> String {
    let options = &trigger.options;
    facts([
        ("path", options.path.clone()),
        ("job", options.job.clone()),
        ("state", label(trigger.state)),
        ("waiting for", trigger.waiting_for.clone()),
        ("next run", trigger.next_run_at.map(time).unwrap_or_default()),
        ("pending", backlog(trigger.pending)),
        ("parked", trigger.parked.to_string()),
        ("last run", last_run(trigger)),
        ("between runs", format!("{} s", options.min_time_between_triggers_seconds)),
        ("after the last arrival", format!("{} s", options.wait_after_last_change_seconds)),
        ("longest wait", options.max_wait_seconds.map(|seconds| format!("{seconds} s")).unwrap_or_default()),
        ("marker", options.wait_for.clone().unwrap_or_default()),
        ("glob", options.glob.clone().unwrap_or_default()),
        ("on failure", options.on_failure.join(", ")),
    ])
}

fn run_row(run: &Run) -> [String; 7] {
    let (files, attempts, error) =
        (run.file_count.to_string(), run.attempts.to_string(), run.error.clone().unwrap_or_default());
    [run.id.to_string(), label(run.status), time(run.started_at), time(run.finished_at), files, attempts, error]
}

async fn show_run(client: &Client, name: &str, id: u64, output: Output) -> Result<()> {
    let run = client
        .runs(name)
        .await?
        .runs
        .into_iter()
        .find(|run| run.id == id)
        .with_context(|| format!("{name} keeps no run {id}"))?;
    output.show(&run, |run| {
        let printed: String = run.output.lines().map(|line| format!("\n  {}", printable(line))).collect();
        format!("{}\nOutput:{printed}\nFiles:", table(None, [run_row(run)], ""))
    })?;
    let mut query = RunFilesQuery::default();
    loop {
        let page = client.run_files(name, id, &query).await?;
        output.lines(&page.files, ls::line)?;
        if !page.more {
            return Ok(());
        }
        query.cursor = Some(page.cursor);
    }
}
