//! Draining a backlog, with 20 ms added to each call.

use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::cloud::{Cloud, ENVIRONMENT, Faults, Kind};
use crate::harness::{Service, until};
use crate::{against, partitioned_key, rate, report};

async fn backlog(kind: Kind, messages: u64) -> Cloud {
    let cloud = Cloud::start(kind).await;
    cloud.state().faults = Faults {
        queue_delay: Duration::from_millis(20),
        visibility: Some(Duration::from_secs(30)),
        ..Faults::default()
    };
    (0..messages).for_each(|index| _ = cloud.put(&partitioned_key(index), "data"));
    // Nothing may come from a listing.
    cloud.state().faults.denied = vec!["list"];
    cloud
}

/// From the first receive to the last acknowledgement, so that no start-up counts.
async fn drained_per_second(cloud: &Cloud, messages: u64) -> f64 {
    until(async || cloud.calls("receive") > 0).await;
    let started = Instant::now();
    cloud.drained().await;
    messages as f64 / started.elapsed().as_secs_f64()
}

async fn peer(kind: Kind, messages: u64, command: impl Fn(&Cloud) -> Command) -> f64 {
    let cloud = backlog(kind, messages).await;
    let _process = command(&cloud).envs(ENVIRONMENT).env("NODE_NO_WARNINGS", "1").kill_on_drop(true).spawn().unwrap();
    drained_per_second(&cloud, messages).await
}

pub async fn run() {
    for (kind, name, messages, loops) in [
        (Kind::Aws, "SQS", 300_000, &[256, 512][..]),
        (Kind::Azure, "Azure queue", 200_000, &[16, 32, 64]),
        (Kind::Gcp, "Pub/Sub", 500_000, &[1]),
    ] {
        let cloud = backlog(kind, messages).await;
        let (service, own) = tokio::join!(Service::on(&cloud, ""), drained_per_second(&cloud, messages));
        assert_eq!(service.lake().await.files, messages);
        if kind == Kind::Aws {
            until(async || service.lake().await.queue.unwrap().receivers == 1).await;
            let calls = cloud.calls("receive");
            tokio::time::sleep(Duration::from_secs(5)).await;
            let open = cloud.state().polls_open;
            report(
                "SQS when idle",
                format!("{} open poll, {} new in 5 s", open, cloud.calls("receive") - calls),
                String::new(),
            );
        }
        drop((service, cloud));

        let mut ceiling: f64 = 0.0;
        for loops in loops {
            let bare = |cloud: &Cloud| {
                let mut command = Command::new(std::env::current_exe().unwrap());
                command.args(["bare", &format!("{kind:?}"), &cloud.address, &loops.to_string()]);
                command
            };
            ceiling = ceiling.max(peer(kind, messages, bare).await);
        }
        let mut beside = against(own, "bare SDK loop", ceiling);
        if kind == Kind::Aws {
            let node = |cloud: &Cloud| {
                let mut command = Command::new("node");
                command.args([
                    concat!(env!("CARGO_MANIFEST_DIR"), "/benches/speed/sqs_consumer.cjs"),
                    &cloud.queue_name(),
                    "128",
                ]);
                command
            };
            beside = format!(
                "{}; {beside}",
                against(own, "sqs-consumer with 128 consumers", peer(kind, messages / 2, node).await)
            );
        }
        report(&format!("Drain {name}"), rate(own), beside);
    }
}
