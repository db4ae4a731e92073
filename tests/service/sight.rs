//! A token that is limited to a path learns no name and no count of another.

use filetide::Client;
use filetide::wire::*;
use serde_json::Value;

use crate::access::{arguments, with_tokens};
use crate::cloud::{Cloud, Kind, Notice};
use crate::console::Browser;
use crate::harness::*;
use crate::streams::{land, named};

const MINE: &str = "s3://lake/in/mine";
const OTHER: &str = "s3://lake/in/other";
/// No count that the token may see comes near this.
const OTHER_FILES: u64 = 731;

/// The stream and the trigger `lake` have come from the other path to the token's own, with work under way. The other
/// path has consumers of its own, a parked file, an unreadable message and a failing probe.
async fn busy_neighbour() -> (Cloud, Service) {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = with_tokens(&cloud).await;
    let trigger = |path: &str| TriggerOptions { path: path.into(), job: "j".into(), ..Default::default() };
    let names: Vec<_> = (0..OTHER_FILES).map(|index| format!("in/other/private-{index}")).collect();
    for name in ["lake", "private-trigger"] {
        service.client.put_trigger(name, &trigger(OTHER)).await.unwrap();
        service.client.pause_trigger(name).await.unwrap();
    }
    land(&cloud, &names.iter().map(String::as_str).collect::<Vec<_>>()).await;
    for name in ["lake", "private-trigger"] {
        service.client.resume_trigger(name).await.unwrap();
        until(async || service.client.trigger(name).await.unwrap().last_run.is_some()).await;
    }
    for name in ["lake", "private-stream"] {
        let worker = Worker::new(&service, name, StreamOptions::new(OTHER)).await;
        let batch = worker.lease().await;
        let failed = named(&batch, "in/other/private-0");
        worker.report(&batch, CommitRequest { failed, ..Default::default() }).await.unwrap();
    }
    land(&cloud, &["in/other/private-in-flight"]).await;
    Worker::new(&service, "lake", StreamOptions::new(OTHER)).await.lease().await;
    Worker::new(&service, "lake", StreamOptions::new(MINE)).await;
    service.client.put_trigger("lake", &trigger(MINE)).await.unwrap();
    land(&cloud, &["in/mine/a"]).await;

    cloud.notify(Notice::Raw("a private message".into()));
    cloud.state().faults.denied = vec!["probe"];
    let vague = r#"{"Records":[{"eventSource":"aws:s3","eventName":"ObjectCreated:Put",
        "s3":{"bucket":{"name":"lake"},"object":{"key":"in/other/private-refused"}}}]}"#;
    cloud.notify(Notice::Raw(vague.into()));
    until(async || service.trouble().await.contains("private")).await;
    (cloud, service)
}

fn is_neighbours_count(number: u64) -> bool {
    (OTHER_FILES - 5..OTHER_FILES + 10).contains(&number)
}

fn numbers(value: &Value) -> Vec<u64> {
    match value {
        Value::Array(items) => items.iter().flat_map(numbers).collect(),
        Value::Object(fields) => fields.values().flat_map(numbers).collect(),
        other => other.as_u64().into_iter().collect(),
    }
}

#[tokio::test]
async fn no_route_or_page_shows_a_name_or_a_count_of_another_path() {
    let (_cloud, service) = busy_neighbour().await;
    let (browser, mut leaks) = (Browser::signed_in(&service, "admin_mine").await, Vec::new());
    for page in [
        "/",
        "/find?url=s3://lake/in/mine/a",
        "/locations/lake",
        "/streams",
        "/streams/lake",
        "/streams/lake/batches/1",
        "/streams/lake/batches/2",
        "/triggers",
        "/triggers/lake",
        "/triggers/lake/runs/1",
        "/edit-trigger?name=lake",
    ] {
        let (status, html) = browser.get(page).await;
        assert!(status < 500, "{page}: {html}");
        let mut words = html.split(['<', '>', ' ']);
        if html.contains("private") || words.any(|word| word.parse().is_ok_and(is_neighbours_count)) {
            leaks.push(format!("{page}: {html}"));
        }
    }

    let mut routes = service.routes().await;
    routes.sort_by_key(|(method, _)| ["GET", "POST", "PUT", "DELETE"].iter().position(|it| it == method));
    for (method, route) in routes {
        let (query, body) = arguments(&route, MINE);
        for id in ["1", "2"] {
            let path = route.replace("{name}", "lake").replace("{id}", id) + &query;
            let response = service.http(&method, &path).bearer_auth("admin_mine").json(&body).send().await.unwrap();
            assert!(!response.status().is_server_error(), "{method} {path}");
            let text = response.text().await.unwrap();
            let counts = numbers(&serde_json::from_str(&text).unwrap_or_default());
            if text.contains("private") || counts.into_iter().any(is_neighbours_count) {
                leaks.push(format!("{method} {path}: {text}"));
            }
        }
    }
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
    let limited = Client::new(Some(&service.url), Some("read_mine")).unwrap();
    assert_eq!(limited.location("lake").await.unwrap().files, 1);
}

#[tokio::test]
async fn a_batch_from_before_a_stream_was_narrowed_is_not_handed_to_a_token_for_the_new_path() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = with_tokens(&cloud).await;
    let wide = Worker::new(&service, "s", StreamOptions::new("s3://lake/in")).await;
    land(&cloud, &["in/other/private"]).await;
    let batch = wide.lease().await;
    Worker::new(&service, "s", StreamOptions::new(MINE)).await;
    let lease = serde_json::json!({"batch": batch.id, "lease": batch.lease});
    let released = service.http("POST", "/v1/streams/s/release").bearer_auth(TOKEN).json(&lease).send().await.unwrap();
    assert!(released.status().is_success());

    let limited = Worker { client: Client::new(Some(&service.url), Some("consume_mine")).unwrap(), name: "s".into() };
    let handed = limited.client.next("s", &NextRequest::default()).await;
    assert!(!format!("{handed:?}").contains("private"), "{handed:?}");
    assert_eq!(keys(&wide.drain().await), ["in/other/private"]);
}

#[tokio::test]
async fn a_run_up_to_the_head_that_a_limited_token_is_told_takes_what_was_there_and_ends() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = with_tokens(&cloud).await;
    Worker::new(&service, "s", StreamOptions::new(MINE)).await;
    let worker = Worker { client: Client::new(Some(&service.url), Some("consume_mine")).unwrap(), name: "s".into() };
    land(&cloud, &["in/mine/a", "in/other/b"]).await;
    let first_run = NextRequest { wait: None, until: Some(worker.status().await.head) };
    let batch = worker.client.next("s", &first_run).await.unwrap().batch.unwrap();
    land(&cloud, &["in/mine/late"]).await;
    worker.commit(&batch).await;
    assert!(!worker.client.next("s", &first_run).await.unwrap().pending);

    let second_run = NextRequest { wait: None, until: Some(worker.status().await.head) };
    assert_eq!(keys(&worker.client.next("s", &second_run).await.unwrap().batch.unwrap().files), ["in/mine/late"]);
}
