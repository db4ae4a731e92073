//! From a notice entering the queue to a waiting reader, or to a job's start. The queue adds no delay here.

use std::time::{Duration, Instant};

use filetide::model::Interval;
use filetide::model::time::Wait;
use tokio::net::unix::pipe;
use tokio_util::task::AbortOnDropHandle;

use crate::cloud::{Cloud, Kind};
use crate::harness::{Feed, Service, until};
use crate::listing::bucket;
use crate::{partitioned_key, report, spread};

const SAMPLES: u64 = 400;
const PAUSE: Duration = Duration::from_millis(7);

fn traffic(cloud: &Cloud, per_second: u64) -> AbortOnDropHandle<()> {
    let (cloud, started, mut sent) = (cloud.clone(), Instant::now(), 0);
    AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_millis(2)).await;
            while sent < started.elapsed().as_millis() as u64 * per_second / 1000 {
                cloud.put(&partitioned_key(sent).replacen("in/", "in/busy/", 1), "data");
                sent += 1;
            }
        }
    }))
}

pub async fn to_reader(
    mut feed: Feed,
    mut write: impl FnMut(u64),
    mut goes_on: impl AsyncFnMut() -> bool,
) -> Vec<Duration> {
    feed.query.wait = Some(Wait(Interval::seconds(60)));
    let mut times = Vec::new();
    while (times.len() as u64) < SAMPLES && goes_on().await {
        let writing = async {
            tokio::time::sleep(PAUSE).await;
            let started = Instant::now();
            write(times.len() as u64);
            started
        };
        let (started, page) = tokio::join!(writing, feed.page());
        times.push(started.elapsed());
        assert_eq!(page.unwrap().events.len(), 1);
    }
    times
}

pub async fn readers() {
    // The bucket has a thread of its own, so that the queue and the reader do not wait while it renders pages.
    let apart = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    for (name, per_second, files) in
        [("idle", 0, 0), ("at 5,000 events/s", 5000, 0), ("at 5,000 events/s during a first listing", 5000, 3_000_000)]
    {
        let (store, cloud) =
            (apart.spawn(bucket(files, partitioned_key)).await.unwrap(), Cloud::start(Kind::Aws).await);
        let mut service = Service::new(&format!("{}queue = '{}'", store.listed_location("in/"), cloud.queue_name()));
        service.start().await;
        until(async || store.calls("list") > 0).await;
        let (feed, _traffic) = (Feed::now(&service, &cloud.url("in/watched")).await, traffic(&cloud, per_second));
        let listing = async || files == 0 || service.lake().await.listing.running;
        let times = to_reader(feed, |index| _ = cloud.put(&format!("in/watched/{index}"), "data"), listing).await;
        report(&format!("Notice to waiting reader, {name}"), spread(times), String::new());
    }
    apart.shutdown_background();
}

pub async fn triggers() {
    let cloud = Cloud::start(Kind::Aws).await;
    let triggers: String =
        (0..1000).map(|index| format!("[triggers.t{index}]\npath = 's3://lake/in/t{index}'\njob = 'j'\n")).collect();
    let service = Service::on(&cloud, &format!("[jobs.j]\ncommand = ['sh', '-c', 'echo > started']\n{triggers}")).await;
    assert!(std::process::Command::new("mkfifo").arg(service.path("started")).status().unwrap().success());
    let mut started = pipe::OpenOptions::new().read_write(true).open_receiver(service.path("started")).unwrap();
    let (_traffic, mut times) = (traffic(&cloud, 10_000), Vec::new());
    for index in 0..SAMPLES {
        tokio::time::sleep(PAUSE).await;
        let sent = Instant::now();
        cloud.put(&format!("in/t{index}/file"), "data");
        tokio::io::AsyncReadExt::read_u8(&mut started).await.unwrap();
        times.push(sent.elapsed());
    }
    report("Notice to job start, with 1,000 triggers and 10,000 events/s elsewhere", spread(times), String::new());
}
