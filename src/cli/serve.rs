//! `filetide serve`

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use filetide::client::token;
use filetide::config::{Config, ConfigSource, DEFAULT_LISTEN, Secret};
use filetide::model::clock::Clock;
use filetide::model::time::Wait;
use filetide::model::{Code, Interval};
use filetide::server::Server;
use filetide::service::Service;
use filetide::wire::{EventsQuery, Start};
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};

use super::output::Output;
use super::{Context, tail};

const USUAL_CONFIG: &str = "filetide.toml";
/// Arrivals that come faster than anyone can read are only counted.
const LINES_AT_ONCE: usize = 200;

#[derive(clap::Args)]
pub struct Arguments {
    /// A bucket's URL or a folder, to serve without a configuration file
    #[arg(value_name = "URL|DIR")]
    url: Option<String>,
    /// That location's queue: its URL or name, `auto` or `webhook`
    #[arg(long, requires = "url")]
    queue: Option<String>,
    /// The configuration file [default: filetide.toml, if no URL is given]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the cache is kept [default: filetide-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// [default: 127.0.0.1:7480]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
}

pub async fn run(Arguments { url, queue, config, data_dir, listen }: Arguments, context: &Context) -> Result<()> {
    let file =
        config.or_else(|| (url.is_none() && std::path::Path::new(USUAL_CONFIG).exists()).then(|| USUAL_CONFIG.into()));
    if file.is_none() && url.is_none() {
        let advice =
            format!("give a folder or a bucket's URL to serve, or --config FILE; there is no {USUAL_CONFIG} here\n");
        clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, advice).exit();
    }
    let (shows_arrivals, source) = (url.is_some(), ConfigSource { file, url, queue, data_dir, listen });
    let config = Config::load(&source)?;
    if source.file.is_none() {
        // A mistyped folder is better refused than waited for.
        for root in config.locations.values().map(|location| &location.root).filter(|root| root.bucket.is_empty()) {
            ensure!(root.local_path().is_dir(), "the folder {} does not exist", root.local_path().display());
        }
    }
    let admin_token = Secret(match context.token.as_deref().map(str::trim).filter(|token| !token.is_empty()) {
        Some(token) => token.to_owned(),
        None => token::read_or_create().context("no admin token could be made; set FILETIDE_TOKEN")?,
    });
    // Otherwise a job, which runs as the same user, could read this process's environment and memory.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // Each waiting reader and each call to a provider holds a connection.
    let _kept_if_refused = setrlimit(
        Resource::Nofile,
        Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) },
    );

    let server = Server::start(config, source, admin_token.clone(), Clock::system()).await?;
    let stopped = server.signals()?;
    let _nobody_reads = greet(&server, &admin_token, context.output);
    for location in server.service.sites().locations.values().filter(|_| shows_arrivals) {
        tokio::spawn(show_arrivals(server.service.clone(), location.name.clone(), context.output));
    }
    stopped.await;
    tracing::info!("stopping");
    server.shut_down().await;
    Ok(())
}

fn greet(server: &Server, admin_token: &Secret, output: Output) -> Result<()> {
    let address = format!("{}://{}", server.url.split(':').next().unwrap_or_default(), server.address);
    // The link is as good as the admin token, so it is kept out of anything that may be a log.
    let link = if std::io::stdout().is_terminal() {
        server.sign_in_link(admin_token)
    } else {
        format!("{}/sign-in", server.url)
    };
    output.show(&serde_json::json!({"listening_on": address, "console": link}), |_| {
        let mut lines = vec![
            format!("filetide is listening on {address}"),
            format!("Console{}: {link}", if link.contains('?') { " (this link signs you in, once)" } else { "" }),
        ];
        if let Some(location) = server.service.sites().locations.values().next() {
            let (root, program) = (&location.config.root, std::env::args().next().unwrap_or("filetide".into()));
            let program = if server.url.ends_with(DEFAULT_LISTEN) {
                program
            } else {
                format!("{program} --server {}", server.url)
            };
            let path = if root.bucket.is_empty() { root.local_path().display().to_string() } else { root.to_string() };
            let quoted =
                if path.contains(|character: char| !character.is_alphanumeric() && !"/:._-@=".contains(character)) {
                    format!("'{}'", path.replace('\'', r"'\''"))
                } else {
                    path
                };
            lines.push(format!("\nPut a file in {quoted}, or try these in another terminal:"));
            lines.extend(
                ["status".to_owned(), format!("tail {quoted}"), format!("load demo {quoted} --available-now -- cat\n")]
                    .map(|command| format!("  {program} {command}")),
            );
        }
        lines.join("\n")
    })
}

async fn show_arrivals(service: Arc<Service>, name: String, output: Output) -> Result<()> {
    let (access, mut settling) = (service.own_access(), 0);
    let wait = Some(Wait(Interval::seconds(1)));
    let mut query = EventsQuery {
        path: Some(access.location(&name).await?.url),
        limit: Some(LINES_AT_ONCE),
        wait,
        ..Default::default()
    };
    loop {
        let page = match access.events(query.clone()).await {
            Err(error) if error.code == Code::CursorExpired => {
                query.cursor = error.catch_up_cursor;
                continue;
            }
            page => page?,
        };
        let (mut notes, status) = (Vec::new(), access.location(&name).await?);
        query.cursor = Some(page.cursor);
        if page.more {
            let now = EventsQuery { cursor: None, start: Some(Start::Now), wait: None, ..query.clone() };
            query.cursor = Some(access.events(now).await?.cursor);
            notes.push(format!("... and more, {} files in all; `filetide tail` prints each one", status.files));
        }
        if page.events.is_empty() && std::mem::replace(&mut settling, status.settling) < status.settling {
            notes.push(format!(
                "Still settling: {} files. Each is announced once its writer has finished.",
                status.settling
            ));
        }
        // A terminal that is not read must not hold the service up.
        let printing = tokio::task::spawn_blocking(move || {
            output.lines(&page.events, tail::line)?;
            output.lines(if output.json { &[] } else { &notes[..] }, Clone::clone)
        });
        printing.await??;
        if page.more {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        ensure!(!service.stop.is_cancelled(), "the service has stopped");
    }
}
