//! Runs the service for a test: as the real binary, or in this process on a clock that the test moves.

mod readers;
mod table;

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use filetide::Client;
use filetide::config::{Config, ConfigSource, Secret};
use filetide::model::clock::Clock;
use filetide::server::Server;
use filetide::wire::LocationStatus;
use rustix::process::{Resource, Rlimit, setrlimit};
use tempfile::TempDir;
use tokio::process::{Child, Command};

pub use readers::{Feed, Worker, keys};
pub use table::{Table, read_from_disk};

use crate::cloud::{Cloud, ENVIRONMENT};

pub const BINARY: &str = env!("CARGO_BIN_EXE_filetide");
pub const TOKEN: &str = "dummy-admin-token";
pub const DAY: Duration = Duration::from_secs(86_400);
/// Only a test that is going to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// Waits until `look` answers something.
#[track_caller]
pub fn eventually<T>(mut look: impl AsyncFnMut() -> Option<T>) -> impl Future<Output = T> {
    let (caller, started) = (std::panic::Location::caller(), Instant::now());
    async move {
        loop {
            if let Some(found) = look().await {
                return found;
            }
            assert!(started.elapsed() < PATIENCE, "the condition at {caller} never held");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

#[track_caller]
pub fn until(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    eventually(async move || holds().await.then_some(()))
}

/// Below the ports that the system hands out, so that it is still free after a restart.
fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        10_000 + ((std::process::id() * 500 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16
    });
    candidates.into_iter().find(|port| std::net::TcpStream::connect(("127.0.0.1", *port)).is_err()).unwrap()
}

pub fn use_dummy_credentials() {
    static ONCE: Once = Once::new();
    // SAFETY: only Rust code reads these variables, and it does so under the same lock.
    ONCE.call_once(|| ENVIRONMENT.iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) }));
}

pub struct Service {
    pub client: Client,
    pub url: String,
    pub clock: Clock,
    pub environment: Vec<(String, String)>,
    pub open_files: Option<Rlimit>,
    pub process: Option<Child>,
    /// `FILETIDE_BIN` names another build than this one.
    binary: PathBuf,
    user: Option<u32>,
    server: Option<Server>,
    on_manual_clock: bool,
    folder: TempDir,
}

impl Service {
    /// Not yet started. It has a folder `in`, and relative paths in `config` count from beside that.
    pub fn new(config: &str) -> Service {
        let (folder, url) = (TempDir::new().unwrap(), format!("http://127.0.0.1:{}", free_port()));
        std::fs::create_dir(folder.path().join("in")).unwrap();
        let own = [("FILETIDE_SERVER", &url[..]), ("FILETIDE_TOKEN", TOKEN), ("HOME", folder.path().to_str().unwrap())];
        let mut environment: Vec<_> =
            ENVIRONMENT.into_iter().chain(own).map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        environment.push(("PATH".into(), std::env::var("PATH").unwrap()));
        let client = Client::new(Some(&url), Some(TOKEN)).unwrap();
        let service = Service {
            client,
            url,
            clock: Clock::system(),
            environment,
            open_files: None,
            process: None,
            binary: std::env::var_os("FILETIDE_BIN").unwrap_or(BINARY.into()).into(),
            user: None,
            server: None,
            on_manual_clock: false,
            folder,
        };
        service.configure(config);
        service
    }

    pub async fn binary(config: &str) -> Service {
        Service::new(config).started().await
    }

    /// The binary, on the cloud's folder `in/`. `extra` goes on after the location's table.
    pub async fn on(cloud: &Cloud, extra: &str) -> Service {
        let mut service = Service::new(&(cloud.location("in/") + extra));
        service.environment.push(("PUBSUB_EMULATOR_HOST".into(), cloud.address.clone()));
        service.started().await
    }

    pub async fn on_manual_clock(config: &str) -> Service {
        Service::new(config).at(SystemTime::now().into()).started().await
    }

    /// Has it run in this process, on a clock that stands at `time`.
    pub fn at(mut self, time: filetide::model::Time) -> Service {
        (self.clock, self.on_manual_clock) = (Clock::manual(time), true);
        self
    }

    /// Has it run without root's right to read everything, if the tests have that right.
    pub fn with_its_own_user(mut self) -> Service {
        const NOBODY: u32 = 65_534;
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(self.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            // The build may lie where that user cannot reach it. A copy made here could still be open in a fork.
            let copied = std::process::Command::new("cp").arg(&self.binary).arg(self.path("filetide")).status();
            assert!(copied.unwrap().success());
            (self.binary, self.user) = (self.path("filetide"), Some(NOBODY));
        }
        self
    }

    /// Also waits until the location `lake`, if there is one, has been listed or has failed.
    pub async fn started(mut self) -> Service {
        self.start().await;
        let unlisted = |lake: LocationStatus| lake.listing.last_finished_at.is_none() && lake.health.cause.is_none();
        until(async || !self.client.location("lake").await.is_ok_and(unlisted)).await;
        self
    }

    pub fn configure(&self, config: &str) {
        std::fs::write(
            self.path("filetide.toml"),
            format!("listen = '{}'\n{config}", self.url.trim_start_matches("http://")),
        )
        .unwrap();
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn inbox(&self) -> String {
        self.path("in").to_str().unwrap().to_owned()
    }

    /// Writes a file below the folder `in`.
    pub fn write(&self, key: &str, content: &str) {
        let path = self.path("in").join(key);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// Moves a finished file into the folder `in`.
    pub fn move_in(&self, key: &str) {
        std::fs::write(self.path("moving"), "data").unwrap();
        std::fs::rename(self.path("moving"), self.path("in").join(key)).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(arguments)
            .env_clear()
            .envs(self.environment.clone())
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        if let Some(limit) = self.open_files {
            // SAFETY: it makes one system call, and allocates nothing.
            unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
        }
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().await.unwrap()
    }

    /// What a command that must succeed printed.
    pub async fn printed(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments).await;
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The error of a command that must fail.
    pub async fn refusal(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments).await;
        assert_eq!(output.status.code(), Some(1), "{arguments:?}: {output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    pub async fn start(&mut self) {
        if self.on_manual_clock {
            use_dummy_credentials();
            let source = ConfigSource { file: Some(self.path("filetide.toml")), ..ConfigSource::default() };
            self.server = Some(
                Server::start(Config::load(&source).unwrap(), source, Secret(TOKEN.into()), self.clock.clone())
                    .await
                    .unwrap(),
            );
            return;
        }
        assert!(self.starts().await, "{}", self.read("log"));
    }

    /// Answers whether the binary came to listen, or else has exited.
    pub async fn starts(&mut self) -> bool {
        let log = std::fs::File::create(self.path("log")).unwrap();
        let mut process = self.command(&["serve"]).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        until(async || process.try_wait().unwrap().is_some() || self.read("log").contains("is listening on")).await;
        self.process = process.try_wait().unwrap().is_none().then_some(process);
        self.process.is_some()
    }

    /// A line of the process's status, such as `VmRSS` or `VmHWM`, in MiB.
    pub fn memory(&self, measure: &str) -> u64 {
        let status = self.read(&format!("/proc/{}/status", self.process.as_ref().and_then(Child::id).unwrap()));
        let kibibytes = status.split(&format!("{measure}:")).nth(1).unwrap().split_whitespace().next().unwrap();
        kibibytes.parse::<u64>().unwrap() / 1024
    }

    /// The processor time that the process has used, in the system's ticks.
    pub fn ticks(&self) -> u64 {
        let stat = self.read(&format!("/proc/{}/stat", self.process.as_ref().and_then(Child::id).unwrap()));
        let user_and_system = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2);
        user_and_system.map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    /// The bytes that the cache's file takes.
    pub fn disk(&self) -> u64 {
        std::os::unix::fs::MetadataExt::blocks(&self.path("filetide-data/cache.redb").metadata().unwrap()) * 512
    }

    /// Only of a service in this process.
    pub fn cache(&self) -> filetide::cache::Cache {
        self.server.as_ref().unwrap().service.sites().locations["lake"].cache.clone()
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        let id = self.process.as_ref().and_then(Child::id).unwrap();
        rustix::process::kill_process(rustix::process::Pid::from_raw(id as i32).unwrap(), signal).unwrap();
    }

    pub async fn stop(&mut self) {
        if let Some(server) = self.server.take() {
            return server.shut_down().await;
        }
        self.signal(rustix::process::Signal::TERM);
        assert!(self.process.take().unwrap().wait().await.unwrap().success());
    }

    pub async fn kill(&mut self) {
        self.process.take().unwrap().kill().await.unwrap();
    }

    pub async fn restart(&mut self) {
        self.stop().await;
        self.start().await;
    }

    pub async fn kill_and_restart(&mut self) {
        self.kill().await;
        self.start().await;
    }

    pub async fn lake(&self) -> LocationStatus {
        self.client.location("lake").await.unwrap()
    }

    pub async fn trouble(&self) -> String {
        eventually(async || self.lake().await.health.cause).await
    }

    pub async fn until_files(&self, count: u64) {
        until(async || self.lake().await.files == count).await;
    }

    /// Each method and path of the API that needs a token.
    pub async fn routes(&self) -> Vec<(String, String)> {
        let response = self.http("GET", "/openapi.json").bearer_auth(TOKEN).send().await.unwrap();
        let document: serde_json::Value = response.json().await.unwrap();
        let mut routes = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            routes.extend(item.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.clone())));
        }
        routes.retain(|(_, path)| !["/healthz", "/readyz"].contains(&path.as_str()));
        routes
    }

    pub fn http(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        static HTTP: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(|| {
            // A connection belongs to the runtime of the test that opened it, so none is kept.
            let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).tls_certs_only([]);
            builder.redirect(reqwest::redirect::Policy::none()).build().unwrap()
        });
        HTTP.request(method.parse().unwrap(), format!("{}{path}", self.url))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the service's log\n{}", self.read("log"));
        }
    }
}

impl Cloud {
    /// Acknowledging follows the commit, so afterwards every notice sent so far has had its effect.
    pub async fn drained(&self) {
        until(async || self.unacknowledged() == 0).await;
    }
}
