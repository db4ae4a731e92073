//! The real binary with many files: reads, memory, disk and restart.

use filetide::wire::StreamOptions;

use crate::harness::{Feed, Service, TOKEN, Worker, until};
use crate::listing::bucket;
use crate::streams::drain;
use crate::{grouped, median_of, milliseconds, partitioned_key, peak_memory, rate, report, timed};

/// Reads every page without decoding its events, so that it times the service.
async fn read_all(service: &Service, mut cursor: String) -> usize {
    let mut pages = 0;
    loop {
        let request = service.http("GET", &format!("/v1/events?path=s3://lake/in&limit=10000&cursor={cursor}"));
        let body = request.bearer_auth(TOKEN).send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
        let end = String::from_utf8_lossy(&body[body.len().saturating_sub(500)..]).into_owned();
        cursor = end.split("\"cursor\":\"").nth(1).unwrap().split('"').next().unwrap().to_owned();
        pages += 1;
        if end.ends_with("false}") {
            return pages;
        }
    }
}

pub async fn run(most: u64) {
    for files in [most / 10, most] {
        let size = grouped(files as f64);
        let row = |work: &str, figure: String| report(&format!("{size} files: {work}"), figure, String::new());
        let cloud = bucket(files, partitioned_key).await;
        (0..100).for_each(|index| cloud.plant_old(&format!("in/table=4/needles/{index}")));
        cloud.state().faults.denied = vec!["list"];
        let service = Service::on(&cloud, "").await;
        let (mut everything, mut needles) =
            (Feed::existing(&service, "s3://lake/in"), Feed::existing(&service, "s3://lake/in/table=4/needles"));
        tokio::join!(everything.news(), needles.news());
        cloud.state().faults.denied.clear();
        let (time, _) = timed(service.client.reconcile("lake")).await;
        until(async || service.lake().await.files == files + 100).await;
        row(
            "first listing",
            format!(
                "{}, {} at peak, {} bytes a file",
                rate(files as f64 / time.as_secs_f64()),
                peak_memory(&service),
                service.disk() / files
            ),
        );
        let (time, _) = timed(service.client.reconcile("lake")).await;
        row(
            "a later listing",
            format!("{}, {} at peak", rate(files as f64 / time.as_secs_f64()), peak_memory(&service)),
        );

        let (log, pages) = timed(read_all(&service, everything.query.cursor.unwrap())).await;
        let (inventory, _) = timed(read_all(&service, String::new())).await;
        assert!(pages as u64 > files / 10_000);
        row(
            "cursor read over HTTP",
            format!(
                "{} from the log, {} catching up",
                rate(files as f64 / log.as_secs_f64()),
                rate(files as f64 / inventory.as_secs_f64())
            ),
        );
        row(
            "100 matching files",
            milliseconds(median_of(21, async || assert_eq!(needles.clone().events().await.len(), 100)).await),
        );

        let (before, worker) = (
            service.disk(),
            Worker::new(
                &service,
                "s",
                StreamOptions { max_files_per_batch: 10_000, ..StreamOptions::new("s3://lake/in") },
            )
            .await,
        );
        let (time, _) = timed(drain(&worker)).await;
        row(
            "a stream",
            format!(
                "{}, {} more bytes a file, {} at peak",
                rate(files as f64 / time.as_secs_f64()),
                (service.disk() - before) / files,
                peak_memory(&service)
            ),
        );
        let (time, _) = timed(service.printed(&["backup", "saved"])).await;
        row("backup", format!("{:.1} s, {} at peak", time.as_secs_f64(), peak_memory(&service)));

        let mut service = service;
        (0..20_000).for_each(|index| _ = cloud.put(&partitioned_key(files + index), "data"));
        until(async || cloud.unacknowledged() < 15_000).await;
        service.kill().await;
        row("ready again after `kill -9`", milliseconds(timed(service.start()).await.0));
    }
}
