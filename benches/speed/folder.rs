//! A local folder, beside watchman.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::delay::to_reader;
use crate::harness::{Feed, Service, eventually};
use crate::{against, rate, report, spread, timed};

const FILES: usize = 200_000;

struct Watchman(BufReader<UnixStream>);

impl Watchman {
    async fn answer(&mut self) -> Value {
        let mut line = String::new();
        self.0.read_line(&mut line).await.unwrap();
        serde_json::from_str(&line).unwrap()
    }

    async fn ask(&mut self, command: Value) -> Value {
        self.0.write_all(format!("{command}\n").as_bytes()).await.unwrap();
        self.answer().await
    }
}

/// The time of its first scan, and its delays.
async fn watchman(root: &Path, settings: &str) -> (Duration, Vec<Duration>) {
    std::fs::write(root.join(".watchmanconfig"), settings).unwrap();
    let home = tempfile::tempdir().unwrap();
    let home = home.path();
    let mut command = tokio::process::Command::new("watchman");
    let own_files =
        ["sockname", "logfile", "pidfile", "statefile"].map(|name| format!("--{name}={}", home.join(name).display()));
    let _server = command
        .args(["--foreground", "--no-save-state"])
        .args(own_files)
        .kill_on_drop(true)
        .spawn()
        .expect("run benches/run, which installs the peers");
    let mut watchman =
        Watchman(BufReader::new(eventually(async || UnixStream::connect(home.join("sockname")).await.ok()).await));
    let (scan, _) = timed(watchman.ask(json!(["watch", root]))).await;
    let clock = watchman.ask(json!(["clock", root])).await["clock"].take();
    watchman.ask(json!(["subscribe", root, "s", {"since": clock, "fields": ["name"], "defer_vcs": false}])).await;
    let mut times = Vec::new();
    for index in 0..400 {
        tokio::time::sleep(Duration::from_millis(7)).await;
        let (name, started) = (format!("peer-{}-{index}", settings.len()), Instant::now());
        std::fs::write(root.join(&name), "data").unwrap();
        while !watchman.answer().await["files"].as_array().is_some_and(|files| files.contains(&json!(name))) {}
        times.push(started.elapsed());
    }
    (scan, times)
}

pub async fn run() {
    let service = Service::new("[locations.lake]\nurl = 'in'");
    (0..FILES).for_each(|index| service.write(&format!("folder-{}/part-{index}.json", index % 200), ""));
    // Younger files would wait to settle.
    tokio::time::sleep(Duration::from_secs(11)).await;
    let (time, mut service) = timed(service.started()).await;
    assert_eq!(service.lake().await.files, FILES as u64);
    let feed = Feed::now(&service, &service.inbox()).await;
    let times = to_reader(feed, |index| service.write(&format!("new-{index}"), "data"), async || true).await;
    service.stop().await;

    let (scan, usual) = watchman(&service.path("in"), "{}").await;
    let (_, eager) = watchman(&service.path("in"), r#"{"settle": 0}"#).await;
    let own = FILES as f64 / time.as_secs_f64();
    report(
        "First scan of a folder of 200,000 files",
        rate(own),
        against(own, "watchman", FILES as f64 / scan.as_secs_f64()),
    );
    report(
        "Write in a folder to waiting reader",
        spread(times),
        format!("watchman {}; with `settle` 0, {}", spread(usual), spread(eager)),
    );
}
