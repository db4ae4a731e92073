//! The command line. Each subcommand has a file, and all but `serve` and the offline ones talk through the client.

mod backup;
mod check;
mod explain;
mod load;
mod ls;
mod output;
mod parse;
mod reconcile;
mod serve;
mod setup;
mod status;
mod stream;
mod tail;
mod trigger;
mod url_list;

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use filetide::{Client, Error};
use output::Output;
use tracing_subscriber::EnvFilter;

/// Tells any program which files have arrived in S3, Azure Storage, Google Cloud Storage or a folder
#[derive(Parser)]
#[command(name = "filetide", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
struct Context {
    /// The service's address [default: http://127.0.0.1:7480]
    #[arg(long, global = true, env = "FILETIDE_SERVER", value_name = "URL")]
    server: Option<String>,
    /// The token to send; for `serve`, the admin token
    #[arg(long, global = true, env = "FILETIDE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[command(flatten)]
    output: Output,
}

impl Context {
    fn client(&self) -> Result<Client> {
        Ok(Client::new(self.server.as_deref(), self.token.as_deref())?)
    }
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the service
    Serve(serve::Arguments),
    /// Show each location's health
    Status,
    /// Test the connection to a location, or to all
    Check(check::Arguments),
    /// List a whole location now, to find what its queue has missed
    Reconcile { location: String },
    /// Show the messages that could not be understood
    Quarantine { location: String },
    /// Have the service read its configuration file again
    Reload,
    /// Follow the events under a path
    Tail(tail::Arguments),
    /// List the files under a path
    Ls { path: String },
    /// Say what is known of a file, and why each consumer took or skipped it
    Explain { url: String },
    /// Run a command for each batch of new files
    Load(load::Arguments),
    /// Look at and change streams
    #[command(subcommand)]
    Stream(stream::Command),
    /// Look at and change triggers
    #[command(subcommand)]
    Trigger(trigger::Command),
    /// Make the queue of a location that has queue = "auto"
    Setup {
        #[command(flatten)]
        target: setup::Target,
        /// Only print the plan and the permissions that it needs
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove what `setup` made
    Teardown(setup::Target),
    /// Delete the data of a location that has left the configuration
    Purge { url: String },
    /// Save a consistent copy of the running service's data
    Backup { file: std::path::PathBuf },
    /// Make a new data folder from a backup
    Restore(backup::Restore),
    /// Give a data folder's free space back, while the service is stopped
    Compact(backup::DataDir),
    /// Check a backup, or the data folder of a stopped service, for damage
    Verify(backup::Verify),
    /// Print the notices in one queue message
    Parse { file: Option<std::path::PathBuf> },
}

pub fn main() -> ExitCode {
    let Arguments { command, context } = Arguments::parse();
    start_logging(matches!(command, Command::Serve(_)), context.output.json);
    let mut runtime = if matches!(command, Command::Serve(_)) {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let result = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(run(command, &context));
        runtime.shutdown_background();
        result
    });
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {}", output::printable(&filetide::provider::describe(&error)));
    if let Some(hint) =
        error.downcast_ref::<Error>().map(|error| &error.hint).filter(|hint| !hint.contains("/openapi.json"))
    {
        eprintln!("hint: {hint}");
    }
    ExitCode::FAILURE
}

fn start_logging(serving: bool, json: bool) {
    // The SDKs' own lines may carry signed URLs.
    let filter = EnvFilter::try_from_env("FILETIDE_LOG")
        .unwrap_or_else(|_| if serving { "filetide=info" } else { "filetide=warn" }.into());
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(std::io::stderr);
    if json { logger.json().init() } else { logger.with_ansi(std::io::stderr().is_terminal()).init() }
}

async fn run(command: Command, context: &Context) -> Result<()> {
    let output = context.output;
    match command {
        Command::Serve(arguments) => serve::run(arguments, context).await,
        Command::Status => status::run(context).await,
        Command::Check(arguments) => check::run(arguments, context).await,
        Command::Reconcile { location } => reconcile::run(&location, context).await,
        Command::Quarantine { location } => status::quarantine(&location, context).await,
        Command::Reload => output.done(context.client()?.reload().await?),
        Command::Tail(arguments) => tail::run(arguments, context).await,
        Command::Ls { path } => ls::run(&path, context).await,
        Command::Explain { url } => explain::run(&url, context).await,
        Command::Load(arguments) => load::run(arguments, context).await,
        Command::Stream(command) => stream::run(command, context).await,
        Command::Trigger(command) => trigger::run(command, context).await,
        Command::Setup { target, dry_run } => setup::set_up(target, dry_run, context).await,
        Command::Teardown(target) => setup::tear_down(target, context).await,
        Command::Purge { url } => output.done(context.client()?.purge(&absolute(&url)?).await?),
        Command::Backup { file } => backup::save(&file, context).await,
        Command::Restore(arguments) => backup::restore(arguments, output).await,
        Command::Verify(arguments) => backup::verify(arguments, output),
        Command::Compact(folder) => backup::compact(folder, output),
        Command::Parse { file } => parse::run(file, output),
    }
}

/// The service has a working folder of its own, so a relative path is resolved here.
fn absolute(path: &str) -> Result<String> {
    Ok(filetide::model::url::absolute(path, &std::env::current_dir()?))
}
