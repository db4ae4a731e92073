//! Input past a stated limit is refused with its cause, and costs little memory.

use filetide::Code;
use filetide::model::Interval;
use filetide::model::time::Wait;
use filetide::wire::*;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde_json::{Value, json};

use crate::cloud::{Cloud, Kind, Notice, Object};
use crate::harness::*;
use crate::streams::land;

/// What a refusal may add to the service's peak, in MiB.
const MEMORY_CAP: u64 = 96;

#[tokio::test]
async fn requests_past_a_limit_are_refused() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on(&cloud, "[jobs.j]\ncommand = ['true']").await;
    let before = service.memory("VmHWM");
    let with = |field: &str, value: Value| json!({"path": "s3://lake/in", field: value}).to_string();
    let timer = json!({"path": "s3://lake/in", "job": "j", "max_wait_seconds": 367 * 86_400}).to_string();
    let cases = [
        ("streams/s".to_owned(), with("path", format!("s3://lake/in/{}", "a".repeat(8192)).into()), "8192"),
        ("streams/s".into(), with("glob", "{a,".repeat(1 << 20).into()), "1024"),
        ("streams/s".into(), with("max_files_per_batch", 10_001.into()), "10000"),
        ("streams/s".into(), with("max_in_flight", 1001.into()), "1000"),
        ("streams/s".into(), with("lease_duration", "101 years".into()), "100 years"),
        ("streams/s".into(), format!(r#"{{"lease_duration": {}"#, "[".repeat(1 << 20)), "recursion limit"),
        (format!("streams/{}", "n".repeat(129)), with("glob", Value::Null), "128"),
        ("triggers/t".into(), timer, "a year"),
    ];
    for (path, body, cause) in cases {
        let response = service.http("PUT", &format!("/v1/{path}")).bearer_auth(TOKEN).body(body).send().await.unwrap();
        let (status, problem) = (response.status(), response.text().await.unwrap());
        assert!(status == 400 && problem.contains(cause) && problem.len() < 2000, "{cause}: {problem:.500}");
    }

    let endless = futures::stream::repeat(bytes::Bytes::from(vec![b' '; 1 << 20])).map(Ok::<_, std::io::Error>);
    let sending = service.http("PUT", "/v1/streams/s").bearer_auth(TOKEN).body(reqwest::Body::wrap_stream(endless));
    // The service hangs up while the body is still being sent, which may cost the client the answer.
    assert!(sending.send().await.map_or(true, |response| response.status() == 413));
    assert!(service.memory("VmHWM") < before + MEMORY_CAP);
    assert!(service.client.streams().await.unwrap().streams.is_empty());
    assert_eq!(Wait(Interval::days(1)).duration().as_secs(), 300);
}

#[tokio::test]
async fn messages_past_a_limit_are_quarantined_and_unknown_fields_may_nest_without_one() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on(&cloud, "").await;
    let before = service.memory("VmHWM");
    let written = |key: &str| Notice::Written(key.into(), cloud.plant(key, "data")).for_aws();
    let nested = format!("{}{}", "[".repeat(500_000), "]".repeat(500_000));
    cloud.send(written("in/large") + &" ".repeat(2 << 20));
    cloud.send(written(&format!("in/{}", "k".repeat(4096))));
    cloud.send(format!(r#"{{"Records": {nested}}}"#));
    cloud.send(written("in/nested").replacen('{', &format!(r#"{{"unknown": {nested}, "#), 1));
    cloud.drained().await;

    let messages = service.client.quarantine("lake").await.unwrap().messages;
    for cause in ["larger than 2097152", "longer than 4096", "not a storage notification"] {
        assert!(messages.iter().any(|message| message.reason.contains(cause)), "{cause}");
    }
    assert_eq!(Feed::existing(&service, "s3://lake/in").news().await, ["created in/nested"]);
    assert!(service.memory("VmHWM") < before + MEMORY_CAP);
}

#[tokio::test]
async fn readers_past_half_of_the_open_files_are_refused_and_notices_still_flow() {
    let cloud = Cloud::start(Kind::Aws).await;
    let mut service = Service::new(&cloud.location("in/"));
    service.open_files = Some(rustix::process::Rlimit { current: Some(64), maximum: Some(256) });
    let service = service.started().await;
    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    feed.query.wait = Some(Wait(Interval::seconds(200)));
    let mut readers: FuturesUnordered<_> = (0..200).map(|_| async { feed.clone().page().await }).collect();
    for _ in 128..200 {
        let refusal = readers.next().await.unwrap().unwrap_err();
        assert!(refusal.code == Code::Unavailable && refusal.detail.contains("128 readers"), "{refusal}");
    }
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    assert_eq!(worker.client.next("s", &NextRequest::default()).await.unwrap_err().code, Code::Unavailable);
    assert_eq!(worker.status().await.last_batch, 0, "calls that never wait are let in");

    cloud.put("in/a", "data");
    let counts: Vec<_> = readers.map(|page| page.unwrap().events.len()).collect().await;
    assert_eq!(counts, [1; 128]);
}

#[tokio::test]
async fn unfinished_files_wait_on_disk_and_cost_no_memory() {
    let cloud = Cloud::start(Kind::Azure).await;
    cloud.state().faults.visibility = Some(DAY);
    let service = Service::on(&cloud, "").await;
    let open = async |thousands: std::ops::Range<u64>| {
        for thousand in thousands {
            let event = |index| {
                let key = format!("in/{thousand:03}/{index:0500}");
                crate::cloud::azure_event("BlobCreated", "CreateFile", &key, &Object::default(), 1)
            };
            cloud.send(Value::from_iter((0..1000).map(event)));
            cloud.drained().await;
        }
        service.memory("VmHWM")
    };
    let (early, late) = (open(0..30).await, open(30..100).await);
    assert_eq!((service.lake().await.settling, service.lake().await.files), (100_000, 0));
    assert!(late < early + 32, "{early} and {late} MiB");
}

#[tokio::test]
async fn a_full_listing_takes_the_place_of_too_many_removed_folders() {
    let cloud = Cloud::start(Kind::Azure).await;
    let service = Service::on(&cloud, "").await;
    cloud.plant_old("in/unnoticed");
    let event =
        |index| crate::cloud::azure_event("DirectoryDeleted", "", &format!("in/{index}"), &Object::default(), 1);
    cloud.send(Value::from_iter((0..1001).map(event)));
    service.until_files(1).await;
    assert!(cloud.calls("list") < 10);
}

#[tokio::test]
async fn what_a_stream_keeps_and_counts_is_cut_to_its_limit() {
    let cloud = Cloud::start(Kind::Aws).await;
    (0..21_500).for_each(|index| cloud.plant_old(&format!("in/{index}")));
    let service = Service::on(&cloud, "").await;
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    let batch = worker.lease().await;
    let failed = vec![Reported::Detailed { url: batch.files[0].url.clone(), error: Some("é".repeat(100_000)) }];
    worker.report(&batch, CommitRequest { failed, ..Default::default() }).await.unwrap();
    assert_eq!(worker.record(&batch.files[0].key).await.error.unwrap().len(), 1000);

    let counted = |status: StreamStatus| status.backlog.map(|backlog| (backlog.files, backlog.truncated));
    assert_eq!(counted(service.client.streams().await.unwrap().streams.remove(0)), Some((20_000, true)));
    assert_eq!(counted(worker.status().await), Some((20_500, false)));
}

#[tokio::test]
async fn a_trigger_keeps_its_last_runs_and_the_end_of_their_output() {
    let cloud = Cloud::start(Kind::Aws).await;
    let job = "[jobs.j]\ncommand = ['sh', '-c', 'seq 5000']\n[triggers.t]\npath = 's3://lake/in'\njob = 'j'";
    let service = Service::on(&cloud, job).await;
    for id in 1..=205 {
        land(&cloud, &[&format!("in/{id}")]).await;
        let ended = |run: Run| run.id == id && run.finished_at.is_some();
        until(async || service.client.trigger("t").await.unwrap().last_run.is_some_and(ended)).await;
    }
    let runs = service.client.runs("t").await.unwrap().runs;
    assert_eq!((runs.len(), runs[0].id), (200, 205));
    assert!(runs[0].output.len() == 16 << 10 && runs[0].output.ends_with("\n5000\n"));
}

#[tokio::test]
async fn scrapes_cost_less_than_the_ingest_of_the_files_that_an_idle_streams_glob_leaves_out() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on(&cloud, "").await;
    let rare = StreamOptions { glob: Some("*.rare".into()), ..StreamOptions::new(cloud.url("in")) };
    Worker::new(&service, "s", rare).await.drain().await;
    (0..10_000).for_each(|index| drop(cloud.put(&format!("in/{index}"), "data")));
    cloud.drained().await;
    let for_ingest = service.ticks();
    for index in 0..100 {
        cloud.put(&format!("in/more-{index}"), "data");
        assert_eq!(service.http("GET", "/metrics").bearer_auth(TOKEN).send().await.unwrap().status(), 200);
    }
    let for_scrapes = service.ticks() - for_ingest;
    assert!(for_scrapes < for_ingest, "{for_scrapes} ticks against {for_ingest}");
}
