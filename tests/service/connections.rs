//! Callers without a token cannot take the descriptors that ingest and jobs need.

use filetide::wire::*;
use rustix::process::Rlimit;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::*;

async fn connect(service: &Service) -> TcpStream {
    TcpStream::connect(service.url.trim_start_matches("http://")).await.unwrap()
}

#[tokio::test]
async fn more_idle_connections_than_the_limit_on_files_stop_no_job_and_hide_no_folder() {
    let mut service = Service::new("[locations.lake]\nurl = 'in'\n[jobs.j]\ncommand = ['touch', 'ran']");
    service.open_files = Some(Rlimit { current: Some(128), maximum: Some(128) });
    let service = service.started().await;
    let options = TriggerOptions { path: service.inbox(), job: "j".into(), ..Default::default() };
    service.client.put_trigger("t", &options).await.unwrap();
    let mut idle = Vec::new();
    for _ in 0..200 {
        idle.push(connect(&service).await);
    }

    std::fs::create_dir(service.path("folder")).unwrap();
    std::fs::write(service.path("folder/a"), "data").unwrap();
    std::fs::rename(service.path("folder"), service.path("in/folder")).unwrap();
    until(async || service.path("ran").exists()).await;
    let newcomer = service.http("GET", "/v1/locations").bearer_auth(TOKEN).timeout(PATIENCE).send().await;
    assert_eq!(newcomer.unwrap().status(), 200);
    assert!(!service.read("log").contains("Too many open files"));
}

#[tokio::test]
async fn a_connection_that_stays_silent_leaves_its_headers_unfinished_or_reads_nothing_is_closed() {
    let service = Service::binary("").await;
    let (silent, mut unfinished, mut deaf) =
        (connect(&service).await, connect(&service).await, connect(&service).await);
    unfinished.write_all(b"GET /healthz HTTP/1.1\r\nHost: x").await.unwrap();
    let all_are_closed = async {
        while deaf.write_all(b"GET /console.css HTTP/1.1\r\nHost: x\r\n\r\n").await.is_ok() {}
        for mut connection in [silent, unfinished] {
            let _closed_or_reset = connection.read_to_end(&mut Vec::new()).await;
        }
    };
    tokio::time::timeout(PATIENCE, all_are_closed).await.expect("one is still open");
}
