//! Streams and the console, over a million files.

use filetide::wire::{StreamOptions, TriggerOptions};

use crate::harness::{Service, TOKEN, Worker};
use crate::listing::{bucket, listed_per_second};
use crate::{median_of, milliseconds, partitioned_key, percentile, random_key, rate, report, timed};

const FILES: u64 = 1_000_000;

pub async fn drain(worker: &Worker) -> u64 {
    let mut files = 0;
    while let Some(batch) = worker.next().await {
        files += batch.files.len() as u64;
        worker.commit(&batch).await;
    }
    files
}

pub async fn run() {
    let cloud = bucket(FILES, partitioned_key).await;
    let (service, _) = listed_per_second(&cloud, FILES).await;
    for (name, max_files_per_batch) in [("1,000", 1000), ("10,000", 10_000)] {
        let worker = Worker::new(
            &service,
            &max_files_per_batch.to_string(),
            StreamOptions { max_files_per_batch, ..StreamOptions::new(cloud.url("in")) },
        )
        .await;
        let (time, files) = timed(drain(&worker)).await;
        report(
            &format!("Stream backfill over HTTP, batches of {name}"),
            rate(files as f64 / time.as_secs_f64()),
            String::new(),
        );
    }
    let (time, _) = timed(service.printed(&["load", "cli", "s3://lake/in", "--available-now", "--", "wc", "-l"])).await;
    report("`filetide load`, a command for each 1,000 files", rate(FILES as f64 / time.as_secs_f64()), String::new());

    let small = StreamOptions { max_files_per_batch: 10, ..StreamOptions::new(cloud.url("in")) };
    let (young, old) = (Worker::new(&service, "young", small.clone()).await, Worker::new(&service, "old", small).await);
    let one_batch = async |worker: &Worker| worker.commit(&worker.next().await.unwrap()).await;
    median_of(10, async || one_batch(&young).await).await;
    median_of(10_000, async || one_batch(&old).await).await;
    // In turn, so that the machine's own drift falls on both.
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for _ in 0..200 {
        early.push(timed(one_batch(&young)).await.0);
        late.push(timed(one_batch(&old)).await.0);
    }
    report(
        "Plan and commit a batch of 10, after 10,000 batches",
        milliseconds(percentile(&mut late, 50)),
        format!("after 10: {}", milliseconds(percentile(&mut early, 50))),
    );
    drop((service, cloud));

    for (name, key) in [("partitioned", partitioned_key as crate::Naming), ("random", random_key)] {
        let cloud = bucket(0, key).await;
        let service = Service::on(&cloud, "").await;
        let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
        (0..200_000).for_each(|index| _ = cloud.put(&key(index), "data"));
        cloud.drained().await;
        let (time, files) = timed(drain(&worker)).await;
        report(
            &format!("Stream from the log, {name} keys, batches of 1,000"),
            rate(files as f64 / time.as_secs_f64()),
            String::new(),
        );
    }
}

pub async fn console() {
    let cloud = bucket(FILES, partitioned_key).await;
    let service = Service::on(&cloud, "[jobs.j]\ncommand = ['true']").await;
    drain(&Worker::new(&service, "done", StreamOptions::new(cloud.url("in"))).await).await;
    Worker::new(&service, "behind", StreamOptions::new(cloud.url("in"))).await;
    service
        .client
        .put_trigger("t", &TriggerOptions { path: cloud.url("in"), job: "j".into(), ..Default::default() })
        .await
        .unwrap();
    let find = format!("/find?url={}", cloud.url(&partitioned_key(7)));
    let pages = [
        "/",
        "/locations/lake",
        "/streams",
        "/streams/done",
        "/streams/done?state=parked",
        "/streams/behind",
        "/streams/done/batches/7",
        "/triggers",
        "/triggers/t",
        &find,
    ];
    let mut times = Vec::new();
    for page in pages {
        let load = async || {
            _ = service
                .http("GET", page)
                .bearer_auth(TOKEN)
                .send()
                .await
                .unwrap()
                .error_for_status()
                .unwrap()
                .bytes()
                .await
        };
        times.push((median_of(9, load).await, page));
    }
    times.sort();
    let (time, page) = times[times.len() - 1];
    report(
        "The slowest of 10 console pages, with a million files",
        format!("{} (`{page}`)", milliseconds(time)),
        String::new(),
    );
}
