//! Tokens, roles and paths.

use filetide::model::Interval;
use filetide::model::cursor::{Cursor, Opaque};
use filetide::wire::*;
use filetide::{Client, Code};
use serde_json::{Value, json};

use crate::cloud::{Cloud, Kind};
use crate::harness::*;

const ROLES: [&str; 3] = ["read", "consume", "admin"];

/// Each role once without limits, once limited to `in/mine` and once to `in/other`.
pub async fn with_tokens(cloud: &Cloud) -> Service {
    let mut config = cloud.location("in/") + "allow_cleanup = true\n[jobs.j]\ncommand = ['true']\n";
    let mut secrets = Vec::new();
    for (role, scope) in ROLES.into_iter().flat_map(|role| ["all", "mine", "other"].map(|scope| (role, scope))) {
        let paths = if scope == "all" { String::new() } else { format!("paths = ['s3://lake/in/{scope}']") };
        config += &format!("[tokens.{role}_{scope}]\nsecret_env = '{role}_{scope}'\nrole = '{role}'\n{paths}\n");
        secrets.push((format!("{role}_{scope}"), format!("{role}_{scope}")));
    }
    let mut service = Service::new(&config);
    service.environment.extend(secrets);
    service.started().await
}

/// The least role for a call, and whether a token limited to the folder in question is enough.
fn needs(method: &str, path: &str) -> (usize, bool) {
    let last = path.rsplit('/').next().unwrap();
    match (method, path.split('/').nth(2).unwrap_or(last)) {
        (_, "reload" | "purge" | "backup") => (2, false),
        (_, "metrics") => (0, false),
        (_, "locations") if matches!(last, "check" | "quarantine") => (0, false),
        ("GET", _) => (0, true),
        (_, "locations") => (2, false),
        (_, "streams") => (1, true),
        (_, "triggers") => (if last == "complete" { 1 } else { 2 }, true),
        _ => panic!("{method} {path} has no expected role"),
    }
}

/// A query and a body that the route takes, for the folder `mine`.
pub fn arguments(route: &str, mine: &str) -> (String, Value) {
    match route.rsplit('/').next().unwrap() {
        "events" | "files" if !route.contains('{') => (format!("?path={mine}"), json!({})),
        "explain" => (format!("?url={mine}/a"), json!({})),
        "{name}" if route.contains("triggers") => (String::new(), json!({"path": mine, "job": "j"})),
        "{name}" => (String::new(), json!({"path": mine})),
        "commit" | "renew" | "release" => (String::new(), json!({"batch": 1, "lease": "x"})),
        "part" => (String::new(), json!({"batch": 1, "lease": "x", "urls": []})),
        "import" => (String::new(), json!({"urls": []})),
        "purge" => (String::new(), json!({"url": "s3://gone"})),
        "complete" => (String::new(), json!({"status": "failed"})),
        _ => (String::new(), json!({})),
    }
}

#[tokio::test]
async fn every_route_is_tried_with_every_role() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = with_tokens(&cloud).await;
    let (mine, mut tried) = ("s3://lake/in/mine", 0);
    for (method, route) in service.routes().await {
        let path = route.replace("{name}", "lake").replace("{id}", "1");
        let (query, body) = arguments(&route, mine);
        let status = async |token: &str| {
            service.client.put_stream("lake", &StreamOptions::new(mine)).await.unwrap();
            service
                .client
                .put_trigger("lake", &TriggerOptions { path: mine.into(), job: "j".into(), ..Default::default() })
                .await
                .unwrap();
            service
                .http(&method, &format!("{path}{query}"))
                .bearer_auth(token)
                .json(&body)
                .send()
                .await
                .unwrap()
                .status()
                .as_u16()
        };
        assert_eq!((status("").await, status("wrong").await), (401, 401), "{method} {route}");
        let (least, folder_is_enough) = needs(&method, &route);
        let shows_only_what_is_covered =
            ["/v1/locations", "/v1/locations/{name}", "/v1/streams", "/v1/triggers"].contains(&route.as_str());
        for (rank, role) in ROLES.into_iter().enumerate() {
            for (scope, covered) in [("all", true), ("mine", folder_is_enough), ("other", shows_only_what_is_covered)] {
                let status = status(&format!("{role}_{scope}")).await;
                assert!(
                    (status == 403) != (rank >= least && covered) && status != 401 && status < 500,
                    "{method} {route} as {role}_{scope}: {status}"
                );
                tried += 1;
            }
        }
    }
    assert!(tried > 350);
    for open in ["/healthz", "/readyz"] {
        assert_eq!(service.http("GET", open).send().await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn a_limited_token_gets_nowhere_through_a_cursor_a_list_or_cleanup() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service = with_tokens(&cloud).await;
    let client = |token: &str| Client::new(Some(&service.url), Some(token)).unwrap();
    let cursor = Feed::now(&service, "s3://lake/in").await.query.cursor;
    assert_eq!(
        client("admin_mine").events(&EventsQuery { cursor, ..Default::default() }).await.unwrap_err().code,
        Code::Forbidden
    );
    let own = Cursor::decode(&Feed::now(&service, "s3://lake/in/mine").await.query.cursor.unwrap()).unwrap();
    for prefix in ["in/other/", "in/mine", "in/", ""] {
        let cursor = Some(Cursor { prefix: prefix.into(), ..own.clone() }.encode());
        assert!(client("read_mine").events(&EventsQuery { cursor, ..Default::default() }).await.is_err(), "{prefix}");
    }
    Worker::new(&service, "wide", StreamOptions::new("s3://lake/in")).await;
    assert!(client("admin_mine").streams().await.unwrap().streams.is_empty());
    assert!(client("admin_mine").explain("s3://lake/in/mine/a").await.unwrap().consumers.is_empty());
    assert_eq!(
        client("admin_mine").put_stream("wide", &StreamOptions::new("s3://lake/in/mine")).await.unwrap_err().code,
        Code::Forbidden
    );

    let clean_source = CleanSource {
        mode: CleanupMode::Move,
        retention: Interval::default(),
        move_destination: Some("s3://lake/in/other".into()),
    };
    let cleaning = StreamOptions { clean_source, ..StreamOptions::new("s3://lake/in/mine") };
    for token in ["consume_all", "admin_mine"] {
        assert_eq!(client(token).put_stream("s", &cleaning).await.unwrap_err().code, Code::Forbidden);
    }
    service.client.put_stream("s", &cleaning).await.unwrap();
    client("consume_mine").put_stream("s", &cleaning).await.unwrap();
    let import = ImportRequest { urls: vec!["s3://lake/in/mine/unread".into()] };
    assert_eq!(client("consume_mine").import("s", &import).await.unwrap_err().code, Code::Forbidden);
}

#[tokio::test]
async fn a_signature_stays_out_of_logs_errors_and_metrics() {
    let cloud = Cloud::start(Kind::Azure).await;
    let closed_port = "http://127.0.0.1:1/acct/events?sv=1&sig=TOPSECRET";
    let service = Service::binary(&format!("{}queue = '{closed_port}'", cloud.listed_location("in/"))).await;
    service.trouble().await;
    let metrics = service.http("GET", "/metrics").bearer_auth(TOKEN).send().await.unwrap().text().await.unwrap();
    let shown = format!(
        "{:?} {metrics} {} {}",
        service.run(&["check", "--json"]).await,
        service.printed(&["status", "--json"]).await,
        service.read("log")
    );
    assert!(shown.contains("events") && !shown.contains("TOPSECRET") && !shown.contains(TOKEN), "{shown}");
}
