//! The feed of events: paging, waiting, retention, expiry and catch-up.

use filetide::Code;
use filetide::model::Interval;
use filetide::model::time::Wait;
use filetide::wire::{EventsQuery, FilesQuery};

use crate::cloud::{Cloud, Kind};
use crate::harness::*;

pub async fn expired(service: &Service, feed: &Feed) -> String {
    let refusal = eventually(async || {
        service.clock.advance(std::time::Duration::from_secs(60));
        feed.clone().page().await.err()
    });
    let error = refusal.await;
    assert_eq!(error.code, Code::CursorExpired);
    error.catch_up_cursor.unwrap()
}

#[tokio::test]
async fn an_expired_cursor_catches_up_with_exactly_what_it_missed() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = Service::on_manual_clock(&cloud.location("in/")).await;
    ["in/a/read", "in/a/rewritten", "in/a/made-anew"].iter().for_each(|key| _ = cloud.put(key, "data"));
    cloud.drained().await;
    let (mut feed, mut quiet) =
        (Feed::now(&service, &cloud.url("in/a")).await, Feed::now(&service, &cloud.url("in/quiet")).await);
    cloud.delete("in/a/made-anew");
    ["in/a/rewritten", "in/a/made-anew", "in/a/missed", "in/a/short-lived", "in/a/z", "in/b/elsewhere"]
        .iter()
        .for_each(|key| _ = cloud.put(key, "more"));
    cloud.delete("in/a/short-lived");
    cloud.drained().await;

    service.clock.advance(6 * DAY);
    assert_eq!(feed.clone().news().await.len(), 7, "the log holds them for 7 days");
    service.clock.advance(DAY);
    feed.query.cursor = Some(expired(&service, &feed).await);
    feed.query.limit = Some(1);
    assert_eq!(feed.page().await.unwrap().events[0].file.key, "in/a/made-anew");
    let rewritten_meanwhile = cloud.put("in/a/z", "during the catch-up");
    cloud.put("in/a/new", "data");
    cloud.drained().await;

    let events = feed.events().await;
    let seen: Vec<_> = events.iter().map(|event| format!("{:?} {}", event.kind, event.file.key)).collect();
    assert_eq!(
        seen,
        ["Created in/a/missed", "Modified in/a/rewritten", "Created in/a/z", "Modified in/a/z", "Created in/a/new"]
    );
    assert_eq!(events[2].file.version, rewritten_meanwhile.version(Kind::Aws));
    assert_eq!(quiet.news().await, [""; 0], "a cursor that missed nothing does not expire");
    assert_eq!(service.lake().await.files, 7, "the inventory does not expire");
}

#[tokio::test]
async fn reading_never_moves_a_cursor_and_a_waiting_reader_is_woken() {
    let service = Service::binary("[locations.lake]\nurl = 'in'").await;
    let mut feed = Feed::now(&service, &format!("{}/sub", service.inbox())).await;
    let mut waiting = feed.clone();
    waiting.query.wait = Some(Wait(Interval::seconds(200)));
    let woken = tokio::spawn(async move { waiting.page().await.unwrap().events });
    service.write("sub2/sibling", "data");
    service.write("sub/a", "data");
    let events = woken.await.unwrap();
    assert_eq!(events[0].file.key, "sub/a");
    assert_eq!((feed.clone().events().await, feed.events().await), (events.clone(), events));
}

#[tokio::test]
async fn files_and_events_come_in_pages_and_through_a_glob() {
    let cloud = Cloud::start(Kind::Aws).await;
    ["/c.csv", "a//b.csv", "a/b.csv", "a/b.json", "z.csv"].into_iter().for_each(|key| cloud.plant_old(key));
    let service = Service::binary(&cloud.location("")).await;
    let (mut query, mut pages) = (FilesQuery { path: "s3://lake".into(), cursor: None, limit: Some(2) }, Vec::new());
    while pages.len() < 3 {
        let page = service.client.files(&query).await.unwrap();
        pages.push((keys(&page.files).join(" "), page.more));
        query.cursor = Some(page.cursor);
    }
    assert_eq!(pages, [("/c.csv a//b.csv".into(), true), ("a/b.csv a/b.json".into(), true), ("z.csv".into(), false)]);

    let mut feed = Feed::existing(&service, "s3://lake/a");
    (feed.query.glob, feed.query.limit) = (Some("*.csv".into()), Some(1));
    assert_eq!(feed.news().await, ["created a//b.csv", "created a/b.csv"]);
}

#[tokio::test]
async fn a_cursor_from_another_history_is_refused() {
    let config = "[locations.lake]\nurl = 'in'";
    let (mut service, other) = (Service::binary(config).await, Service::binary(config).await);
    let mut before = Feed::now(&service, &service.inbox()).await;
    service.printed(&["backup", "saved"]).await;
    service.write("after-the-backup", "data");
    let mut beyond = before.clone();
    beyond.at_least(1).await;
    let code = async |service: &Service, cursor: &Option<String>, path: String| {
        service
            .client
            .events(&EventsQuery { path: Some(path), cursor: cursor.clone(), ..Default::default() })
            .await
            .unwrap_err()
            .code
    };
    assert_eq!(code(&other, &before.query.cursor, other.inbox()).await, Code::CursorInvalid);
    assert_eq!(code(&service, &before.query.cursor, service.inbox() + "/sub").await, Code::CursorInvalid);
    assert_eq!(code(&service, &Some("mangled".into()), service.inbox()).await, Code::CursorInvalid);

    service.stop().await;
    service.printed(&["restore", "saved", "--data-dir", "restored"]).await;
    service.configure(&format!("data_dir = 'restored'\n{config}\nsettle = '0s'"));
    service.start().await;
    assert_eq!(before.at_least(1).await, ["created after-the-backup"]);
    assert_eq!(code(&service, &beyond.query.cursor, service.inbox()).await, Code::CursorInvalid);
}

#[tokio::test]
async fn bad_requests_are_problems_that_name_the_cause() {
    let service = Service::binary("[locations.lake]\nurl = 'in'").await;
    let inbox = service.inbox();
    let cases = [
        (format!("/v1/events?path={inbox}/*.csv"), 400, "glob"),
        (format!("/v1/events?path={inbox}&limit=10001"), 400, "10000"),
        (format!("/v1/events?path={inbox}&wait=soon"), 400, "duration"),
        (format!("/v1/events?path={inbox}&glob={}", "a".repeat(2000)), 400, "1024"),
        (format!("/v1/events?path={inbox}&cursr=1"), 400, "cursr"),
        ("/v1/events?path=s3://elsewhere/".into(), 404, "no location covers"),
        ("/v1/streams/s/batches/x".into(), 400, "x"),
        ("/v1/nothing".into(), 404, "openapi"),
        ("/v1/reload".into(), 405, "method"),
    ];
    for (path, status, cause) in cases {
        let response = service.http("GET", &path).bearer_auth(TOKEN).send().await.unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["content-type"].to_str().unwrap()),
            (status, "application/problem+json"),
            "{path}"
        );
        let problem = response.text().await.unwrap();
        assert!(problem.contains(cause) && problem.contains("\"hint\""), "{problem}");
    }
    let huge =
        service.http("PUT", "/v1/streams/s").bearer_auth(TOKEN).body(vec![b' '; (16 << 20) + 1]).send().await.unwrap();
    assert_eq!(huge.status(), 413);
}

#[tokio::test]
async fn two_thousand_waiting_readers_are_all_woken_and_a_stalled_one_holds_nobody_up() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use tokio::io::AsyncWriteExt;
    setrlimit(Resource::Nofile, Rlimit { current: getrlimit(Resource::Nofile).maximum, ..getrlimit(Resource::Nofile) })
        .unwrap();
    let cloud = Cloud::start(Kind::Aws).await;
    (0..10_000).for_each(|index| cloud.plant_old(&format!("in/old/{index:0900}")));
    let service = Service::on(&cloud, "").await;
    let mut stalled = tokio::net::TcpStream::connect(service.url.trim_start_matches("http://")).await.unwrap();
    let request = format!(
        "GET /v1/events?path=s3://lake/in&limit=10000 HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
    );
    stalled.write_all(request.as_bytes()).await.unwrap();
    stalled.readable().await.unwrap();

    let mut feed = Feed::now(&service, &cloud.url("in")).await;
    feed.query.wait = Some(Wait(Interval::seconds(200)));
    let readers: Vec<_> = (0..2000)
        .map(|_| feed.clone())
        .map(|mut feed| tokio::spawn(async move { feed.page().await.unwrap().events.len() }))
        .collect();
    let descriptors = format!("/proc/{}/fd", service.process.as_ref().unwrap().id().unwrap());
    until(async || std::fs::read_dir(&descriptors).map_or(true, |open| open.count() > 2000)).await;
    cloud.put("in/new", "data");
    assert!(futures::future::join_all(readers).await.into_iter().all(|count| count.unwrap() == 1));
}
