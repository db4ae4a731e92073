//! The first listing, with 100 ms added to each page of 1,000 keys.

use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::cloud::{Cloud, ENVIRONMENT, Kind};
use crate::harness::{Service, until};
use crate::{Naming, against, grouped, partitioned_key, random_key, rate, report, scattered, timed};

const SMALL: u64 = 200_000;
const LARGE: u64 = 1_000_000;

pub async fn bucket(files: u64, key: Naming) -> Cloud {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..files).for_each(|index| cloud.plant_old(&key(index)));
    cloud.state().faults.list_delay = Duration::from_millis(100);
    cloud
}

/// From the first request until everything is stored.
pub async fn listed_per_second(cloud: &Cloud, files: u64) -> (Service, f64) {
    let first_request = async {
        until(async || cloud.calls("list") > 0).await;
        Instant::now()
    };
    let (service, started) = tokio::join!(Service::on(cloud, ""), first_request);
    let per_second = files as f64 / started.elapsed().as_secs_f64();
    assert_eq!(service.lake().await.files, files);
    (service, per_second)
}

async fn peer(cloud: &Cloud, files: u64, line: &str) -> f64 {
    let (endpoint, words): (_, Vec<_>) = (format!("http://{}", cloud.address), line.split(' ').collect());
    let mut command = Command::new(words[0]);
    command
        .args(&words[1..])
        .envs(ENVIRONMENT)
        .env_remove("AWS_CA_BUNDLE")
        .env("AWS_REGION", "us-east-1")
        .env("S3_ENDPOINT_URL", &endpoint);
    command
        .env("RCLONE_S3_ENDPOINT", &endpoint)
        .env("RCLONE_S3_PROVIDER", "Other")
        .env("RCLONE_S3_LIST_VERSION", "2")
        .env("RCLONE_S3_ENV_AUTH", "true");
    let (time, output) = timed(command.output()).await;
    let output = output.expect("run benches/run, which installs the peers");
    assert_eq!(
        output.stdout.iter().filter(|byte| **byte == b'\n').count() as u64,
        files,
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    files as f64 / time.as_secs_f64()
}

pub async fn run() {
    const RCLONE: &str = "rclone lsf -R --files-only --disable ListR --checkers 64 :s3:lake/in/";
    for files in [SMALL, LARGE] {
        let cloud = bucket(files, |index| format!("in/folder-{:03}/part-{:06}.json", index / 1000, index)).await;
        let own = listed_per_second(&cloud, files).await.1;
        let work = format!("List {} keys in {} folders", grouped(files as f64), grouped(files as f64 / 1000.0));
        report(&work, rate(own), against(own, "rclone", peer(&cloud, files, RCLONE).await));
    }

    let cloud = bucket(SMALL, random_key).await;
    let own = listed_per_second(&cloud, SMALL).await.1;
    let (rclone, s5cmd) = tokio::join!(peer(&cloud, SMALL, RCLONE), peer(&cloud, SMALL, "s5cmd ls s3://lake/in/*"));
    report(
        "List 200,000 keys in one folder",
        rate(own),
        format!("{}; {}", against(own, "rclone", rclone), against(own, "s5cmd", s5cmd)),
    );

    let dated = |index: u64| {
        filetide::model::Time(1_790_000_000_000 + index as i64 * 7919)
            .timestamp()
            .strftime("in/%Y-%m-%dT%H:%M:%S.json")
            .to_string()
    };
    let shapes: [(&str, Naming); 8] = [
        ("hex names", random_key),
        ("date names", dated),
        ("counter names", |index| format!("in/part-{index}.json")),
        ("partitioned names", partitioned_key),
        ("a folder for each file", |index| format!("in/{}/deep/er/data.json", &random_key(index)[3..23])),
        ("a tree 12 levels deep", |index| {
            let folders = (0..12).map(|level| format!("level-{}/", scattered(index) >> (5 * level) & 3));
            format!("in/{}{index}.json", folders.collect::<String>())
        }),
        ("names of 500 bytes", |index| format!("{}-{}", random_key(index), "long".repeat(115))),
        ("non-ASCII names", |index| {
            format!("in/données/{}/報告-{index}.csv", char::from_u32(0x4e00 + index as u32 % 300).unwrap())
        }),
    ];
    for (shape, key) in shapes {
        let cloud = bucket(LARGE, key).await;
        let own = listed_per_second(&cloud, LARGE).await.1;
        let calls =
            format!("{:.2}x the calls of a sequential listing", cloud.calls("list") as f64 * 1000.0 / LARGE as f64);
        report(&format!("List {} keys, {shape}", grouped(LARGE as f64)), rate(own), calls);
    }
}
