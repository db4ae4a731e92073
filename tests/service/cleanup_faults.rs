//! Cleanup when it is turned off, stuck or refused, and when other consumers still need its files.

use std::time::{Duration, SystemTime};

use filetide::model::time::Wait;
use filetide::model::{Interval, Time};
use filetide::wire::*;

use crate::cleanup::cleaning;
use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::land;

const CONFIG: &str = "allow_cleanup = 'unconditional'\n[jobs.j]\ncommand = ['true']\n";
const CALLS_AT_ONCE: u64 = 64;

/// The stream `s` has committed the files, and has no cleanup yet.
async fn committed(files: &[&str]) -> (Cloud, Service, Worker) {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on(&cloud, CONFIG).await;
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    land(&cloud, files).await;
    worker.drain().await;
    (cloud, service, worker)
}

async fn move_them(cloud: &Cloud, service: &Service) {
    let options = cleaning(cloud.url("in"), CleanupMode::Move, Interval::default(), Some(cloud.url("done")));
    Worker::new(service, "s", options).await;
}

fn sources(cloud: &Cloud) -> Vec<String> {
    cloud.keys().into_iter().filter(|key| key.starts_with("in/")).collect()
}

#[tokio::test]
async fn a_pass_stops_within_its_calls_when_cleanup_is_forbidden_or_the_stream_is_deleted() {
    let files: Vec<_> = (0..300).map(|index| format!("in/{index}")).collect();
    for is_forbidden in [true, false] {
        let (cloud, service, _) = committed(&files.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let bystander = Worker::new(&service, "bystander", StreamOptions::new(cloud.url("in/none"))).await;
        cloud.state().faults.held = vec!["copy"];
        move_them(&cloud, &service).await;
        until(async || cloud.calls("copy") > 0).await;
        if is_forbidden {
            service.configure(&cloud.location("in/"));
            service.client.reload().await.unwrap();
        } else {
            let deleting = tokio::time::timeout(PATIENCE, service.client.delete_stream("s"));
            deleting.await.expect("the delete waits for the copies").unwrap();
        }
        cloud.state().faults.held.clear();

        // A wait in which a pass that went on would get far.
        let idle = NextRequest { wait: Some(Wait(Interval::seconds(3))), until: None };
        service.client.next(&bystander.name, &idle).await.unwrap();
        assert!(cloud.calls("copy") <= CALLS_AT_ONCE, "{} copies", cloud.calls("copy"));
        assert_eq!(sources(&cloud).len(), files.len());
    }
}

#[tokio::test]
async fn the_marker_that_a_trigger_waits_for_is_kept() {
    let (cloud, service, worker) = committed(&[]).await;
    let options =
        TriggerOptions { path: cloud.url("in"), job: "j".into(), wait_for: Some("DONE".into()), ..Default::default() };
    service.client.put_trigger("t", &options).await.unwrap();
    service.client.pause_trigger("t").await.unwrap();
    land(&cloud, &["in/day/a", "in/day/DONE"]).await;
    worker.drain().await;
    move_them(&cloud, &service).await;
    service.client.cleanup("s", false).await.unwrap();
    assert_eq!(sources(&cloud), ["in/day/DONE", "in/day/a"]);

    service.client.resume_trigger("t").await.unwrap();
    until(async || service.client.cleanup("s", false).await.is_ok() && sources(&cloud).is_empty()).await;
}

#[tokio::test]
async fn a_leased_file_is_kept_although_its_stream_has_changed_its_path() {
    let (cloud, service, _) = committed(&["in/old/a"]).await;
    let other = Worker::new(&service, "other", StreamOptions::new(cloud.url("in/old"))).await;
    let leased = other.lease().await;
    Worker::new(&service, "other", StreamOptions::new(cloud.url("in/new"))).await;
    move_them(&cloud, &service).await;
    service.client.cleanup("s", false).await.unwrap();
    assert_eq!(sources(&cloud), ["in/old/a"]);

    other.commit(&leased).await;
    until(async || service.client.cleanup("s", false).await.is_ok() && sources(&cloud).is_empty()).await;
}

#[tokio::test]
async fn a_copy_without_an_answer_delays_no_other_file_and_is_tried_again() {
    let (cloud, service, worker) = committed(&["in/a", "in/stuck", "in/z"]).await;
    cloud.state().faults.stuck_key = Some("in/stuck".into());
    move_them(&cloud, &service).await;
    until(async || sources(&cloud) == ["in/stuck"]).await;
    land(&cloud, &["in/later"]).await;
    worker.drain().await;
    until(async || sources(&cloud) == ["in/stuck"]).await;
    assert_eq!(worker.record("in/stuck").await.error, None, "its call is still under way");

    cloud.state().faults.stuck_key = None;
    until(async || sources(&cloud).is_empty()).await;
}

#[tokio::test]
async fn a_file_that_cannot_be_moved_is_tried_ever_less_often() {
    let (cloud, service, worker) = committed(&["in/a"]).await;
    cloud.state().faults.denied = vec!["copy"];
    move_them(&cloud, &service).await;
    for _ in 0..6 {
        assert_eq!(service.client.cleanup("s", false).await.unwrap().failed, 1);
    }
    let next_try = service.client.cleanup("s", false).await.unwrap().next_due_at.unwrap();
    assert!(next_try > Time::from(SystemTime::now()) + Duration::from_secs(1800), "{next_try}");
    assert!(worker.record("in/a").await.error.unwrap().contains("AccessDenied"));
}

#[tokio::test]
async fn once_a_removal_is_given_up_a_rewrite_is_an_overwrite_again() {
    let (cloud, service, worker) = committed(&["in/a"]).await;
    cloud.state().faults.denied = vec!["delete"];
    move_them(&cloud, &service).await;
    assert_eq!(service.client.cleanup("s", false).await.unwrap().failed, 1);
    Worker::new(&service, "other", StreamOptions::new(cloud.url("in"))).await;
    cloud.state().faults.denied.clear();
    assert_eq!(service.client.cleanup("s", false).await.unwrap().kept, 1);

    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    cloud.put("in/a", "other bytes");
    assert_eq!(feed.at_least(1).await, ["modified in/a"]);
    assert_eq!(worker.drain().await, []);
}

#[tokio::test]
async fn a_deleted_stream_leaves_no_task_behind() {
    let service = Service::on_manual_clock("[locations.lake]\nurl = 'in'\nallow_cleanup = true").await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    for name in (0..30).map(|index| format!("s{index}")) {
        Worker::new(&service, &name, cleaning(service.inbox(), CleanupMode::Delete, Interval::days(8), None)).await;
        service.client.delete_stream(&name).await.unwrap();
    }
    until(async || tasks() <= before).await;
}

#[tokio::test]
async fn a_stream_hands_out_batches_while_its_sweep_waits_for_long_scans() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on_manual_clock(&cloud.location("in/")).await;
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    let mut gates = Vec::new();
    for _ in 0..16 {
        let (cache, (gate, opened)) = (service.cache(), std::sync::mpsc::channel::<()>());
        tokio::spawn(async move { cache.scan(move |_| Ok(opened.recv().is_ok())).await });
        gates.push(gate);
    }
    for key in ["in/a", "in/b", "in/c"] {
        service.clock.advance(DAY);
        land(&cloud, &[key]).await;
        let files = tokio::time::timeout(PATIENCE, worker.drain()).await.expect("the sweep holds the stream's turn");
        assert_eq!(keys(&files), [key]);
    }
}
