//! Times the release binary and its peers against the loopback clouds. `benches/run` installs the peers and runs this.
//!
//! Arguments choose among `PARTS`. `FILETIDE_BENCH_FILES` sets the size of the large ones; it is 10 million.

#[allow(dead_code, unused_imports)]
#[path = "../../tests/service/cloud/mod.rs"]
mod cloud;
#[allow(dead_code, unused_imports)]
#[path = "../../tests/service/harness/mod.rs"]
mod harness;

mod bare;
mod cache;
mod delay;
mod drain;
mod folder;
mod large;
mod listing;
mod streams;
mod wide;

use std::time::{Duration, Instant};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Gives the key of each file by its number.
type Naming = fn(u64) -> String;

const PARTS: [&str; 13] = [
    "drain",
    "listing",
    "delay",
    "triggers",
    "folder",
    "streams",
    "console",
    "locations",
    "many-streams",
    "cleanup",
    "commands",
    "cache",
    "large",
];

#[tokio::main]
async fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    if let [first, kind, address, loops] = &arguments[..]
        && first == "bare"
    {
        return bare::run(kind, address, loops.parse().unwrap()).await;
    }
    assert!(arguments.iter().all(|part| PARTS.contains(&part.as_str())), "the parts are {PARTS:?}");
    let files = std::env::var("FILETIDE_BENCH_FILES").map_or(10_000_000, |files| files.parse().unwrap());
    println!("| Work | filetide | Beside it |\n|---|---|---|");
    for part in PARTS.into_iter().filter(|part| arguments.is_empty() || arguments.iter().any(|chosen| chosen == part)) {
        match part {
            "drain" => drain::run().await,
            "listing" => listing::run().await,
            "delay" => delay::readers().await,
            "triggers" => delay::triggers().await,
            "folder" => folder::run().await,
            "streams" => streams::run().await,
            "console" => streams::console().await,
            "locations" => wide::locations().await,
            "many-streams" => wide::streams().await,
            "cleanup" => wide::cleanup().await,
            "commands" => wide::commands().await,
            "cache" => cache::run(files).await,
            _ => large::run(files).await,
        }
    }
}

fn report(work: &str, own: String, beside: String) {
    println!("| {work} | {own} | {beside} |");
}

fn grouped(number: f64) -> String {
    indicatif::HumanCount(number as u64).to_string()
}

/// To three digits, since no run is more exact.
fn rate(per_second: f64) -> String {
    let step = 10_f64.powi((per_second.log10() as i32 - 2).max(0));
    format!("{}/s", grouped((per_second / step).round() * step))
}

fn against(own: f64, peer: &str, theirs: f64) -> String {
    format!("{peer} {} ({:.2}x)", rate(theirs), own / theirs)
}

fn milliseconds(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

fn peak_memory(service: &harness::Service) -> String {
    format!("{} MiB", service.memory("VmHWM"))
}

fn percentile(times: &mut [Duration], share: usize) -> Duration {
    times.sort();
    times[(times.len() * share / 100).min(times.len() - 1)]
}

fn spread(mut times: Vec<Duration>) -> String {
    format!("median {}, p99 {}", milliseconds(percentile(&mut times, 50)), milliseconds(percentile(&mut times, 99)))
}

async fn timed<T>(work: impl Future<Output = T>) -> (Duration, T) {
    let started = Instant::now();
    let result = work.await;
    (started.elapsed(), result)
}

async fn median_of(tries: usize, mut work: impl AsyncFnMut()) -> Duration {
    let mut times = Vec::new();
    for _ in 0..tries {
        times.push(timed(work()).await.0);
    }
    percentile(&mut times, 50)
}

fn scattered(index: u64) -> u64 {
    let mixed = index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

/// Eight writers, each filling its own folder of the hour.
fn partitioned_key(index: u64) -> String {
    let (hour, writer) = (index / 20_000, index % 8);
    format!(
        "in/table={writer}/day={:03}/hour={:02}/part-{index:09}-{:08x}.json",
        hour / 24,
        hour % 24,
        scattered(index) >> 32
    )
}

fn random_key(index: u64) -> String {
    format!("in/{:016x}{:016x}.json", scattered(index), scattered(!index))
}
