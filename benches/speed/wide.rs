//! Many locations, many streams, cleanup and the commands, each at two sizes.

use std::time::Duration;

use filetide::model::Interval;
use filetide::wire::{CleanSource, CleanupMode, StreamOptions};
use futures::future::join_all;

use crate::cloud::{Cloud, Kind};
use crate::harness::{Service, Worker, until};
use crate::listing::{bucket, listed_per_second};
use crate::streams::drain;
use crate::{grouped, median_of, milliseconds, partitioned_key, peak_memory, rate, report, timed};

pub async fn locations() {
    const MESSAGES_EACH: u64 = 2000;
    for count in [10, 100] {
        let clouds = join_all((0..count).map(|_| Cloud::start(Kind::Aws))).await;
        clouds.iter().for_each(|cloud| cloud.state().faults.visibility = Some(Duration::from_secs(30)));
        let table = |(index, cloud): (usize, &Cloud)| {
            cloud.location(&format!("{index}/")).replace("locations.lake", &format!("locations.l{index}"))
        };
        let mut service = Service::new(&clouds.iter().enumerate().map(table).collect::<String>());
        let (start, ()) = timed(service.start()).await;
        until(async || clouds.iter().all(|cloud| cloud.calls("list") > 0)).await;
        let draining = async {
            for (index, cloud) in clouds.iter().enumerate() {
                (0..MESSAGES_EACH).for_each(|file| _ = cloud.put(&format!("{index}/{}", partitioned_key(file)), "x"));
            }
            join_all(clouds.iter().map(Cloud::drained)).await
        };
        let per_second = (count * MESSAGES_EACH) as f64 / timed(draining).await.0.as_secs_f64();
        let (start, memory) = (milliseconds(start), peak_memory(&service));
        report(
            &format!("{count} locations, each draining 2,000 messages"),
            format!("{}, ready in {start}, {memory} at peak", rate(per_second)),
            String::new(),
        );
    }
}

pub async fn streams() {
    const FILES_EACH: u64 = 200;
    for count in [100, 1000] {
        let cloud = Cloud::start(Kind::Aws).await;
        let (service, mut workers) = (Service::on(&cloud, "").await, Vec::new());
        for index in 0..count {
            let options = StreamOptions::new(cloud.url(&format!("in/{index}")));
            workers.push(Worker::new(&service, &format!("s{index}"), options).await);
        }
        (0..count * FILES_EACH).for_each(|file| _ = cloud.put(&format!("in/{}/{file:09}.json", file % count), "x"));
        let (arriving, ()) = timed(cloud.drained()).await;
        let listing = median_of(3, async || _ = service.client.streams().await.unwrap()).await;
        let (delivering, files) = timed(join_all(workers.iter().map(drain))).await;
        let files = files.iter().sum::<u64>() as f64;
        report(
            &format!("{} streams, each on its own folder of 200 new files", grouped(count as f64)),
            format!(
                "{} in, {} out, listed in {}, {} at peak",
                rate(files / arriving.as_secs_f64()),
                rate(files / delivering.as_secs_f64()),
                milliseconds(listing),
                peak_memory(&service)
            ),
            String::new(),
        );
    }
}

pub async fn cleanup() {
    for files in [2000, 20_000] {
        let cloud = Cloud::start(Kind::Aws).await;
        (0..files).for_each(|index| cloud.plant_old(&partitioned_key(index)));
        let service = Service::on(&cloud, "allow_cleanup = true").await;
        let options = StreamOptions::new(cloud.url("in"));
        drain(&Worker::new(&service, "s", options.clone()).await).await;
        let (mode, move_destination) = (CleanupMode::Move, Some(cloud.url("done")));
        let clean_source = CleanSource { mode, retention: Interval::default(), move_destination };
        let moving = async {
            let worker = Worker::new(&service, "s", StreamOptions { clean_source, ..options }).await;
            service.client.cleanup("s", false).await.unwrap();
            assert_eq!(worker.status().await.counts.archived, files);
        };
        let per_second = files as f64 / timed(moving).await.0.as_secs_f64();
        let work = format!("Cleanup moves {} files, with no delay in the store", grouped(files as f64));
        report(&work, rate(per_second), String::new());
    }
}

pub async fn commands() {
    for files in [100_000, 1_000_000] {
        let cloud = bucket(files, partitioned_key).await;
        let (service, _) = listed_per_second(&cloud, files).await;
        let per_second =
            async |arguments: &[&str]| rate(files as f64 / timed(service.printed(arguments)).await.0.as_secs_f64());
        let url = cloud.url(&partitioned_key(7));
        report(
            &format!("Commands on {} files", grouped(files as f64)),
            format!(
                "`ls` {}, `tail --json` {}, `explain` {}",
                per_second(&["ls", "s3://lake/in"]).await,
                per_second(&["tail", "s3://lake/in", "--json", "--no-follow"]).await,
                milliseconds(median_of(9, async || _ = service.printed(&["explain", &url]).await).await)
            ),
            String::new(),
        );
    }
}
