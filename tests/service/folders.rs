//! A local folder.

use std::fs;
use std::io::Write;

use crate::harness::*;

const CONFIG: &str = "[locations.lake]\nurl = 'in'\n";

async fn start(extra: &str) -> (Service, Feed) {
    let service = Service::binary(&format!("{CONFIG}{extra}")).await;
    let feed = Feed::now(&service, &service.inbox()).await;
    (service, feed)
}

#[tokio::test]
async fn a_file_being_written_waits_for_its_close() {
    let (service, mut feed) = start("").await;
    let mut file = fs::File::create(service.path("in/slow")).unwrap();
    file.write_all(b"half").unwrap();
    until(async || service.lake().await.settling == 1).await;
    service.client.reconcile("lake").await.unwrap();
    assert_eq!(feed.news().await, [""; 0]);

    file.write_all(b" and the rest").unwrap();
    drop(file);
    service.until_files(1).await;
    assert_eq!(feed.events().await.iter().map(|event| event.file.size).collect::<Vec<_>>(), [17]);
}

#[tokio::test]
async fn rewrites_renames_and_deletes_are_told_apart() {
    let (service, mut feed) = start("").await;
    service.write("a", "data");
    assert_eq!(feed.at_least(1).await, ["created a"]);
    service.write("a", "other data");
    assert_eq!(feed.at_least(1).await, ["modified a"]);
    fs::set_permissions(service.path("in/a"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    fs::rename(service.path("in/a"), service.path("in/b")).unwrap();
    assert_eq!(feed.at_least(2).await, ["created b", "deleted a"]);
    fs::remove_file(service.path("in/b")).unwrap();
    service.write("b", "other data");
    until(async || feed.news().await.contains(&"created b".into())).await;
}

#[tokio::test]
async fn folders_that_are_made_moved_in_and_moved_away_are_followed() {
    let (service, mut feed) = start("").await;
    (0..50).for_each(|index| service.write(&format!("new/{index}/deep/file"), "data"));
    assert_eq!(feed.at_least(50).await.len(), 50);
    fs::rename(service.path("in/new"), service.path("outside")).unwrap();
    assert!(feed.at_least(50).await.iter().all(|event| event.starts_with("deleted new/")));
    fs::rename(service.path("outside"), service.path("in/back")).unwrap();
    assert!(feed.at_least(50).await.iter().all(|event| event.starts_with("created back/")));
    service.write("back/7/later", "data");
    assert_eq!(feed.at_least(1).await, ["created back/7/later"]);
}

#[tokio::test]
async fn what_happened_while_the_service_was_down_is_found_at_its_start() {
    let (mut service, mut feed) = start("settle = '200ms'").await;
    service.write("stays", "data");
    service.write("goes", "data");
    feed.at_least(2).await;
    service.kill().await;
    service.write("comes", "data");
    fs::remove_file(service.path("in/goes")).unwrap();
    service.start().await;
    assert_eq!(feed.at_least(2).await, ["created comes", "deleted goes"]);

    fs::hard_link(service.path("filetide.toml"), service.path("in/linked")).unwrap();
    assert_eq!(feed.at_least(1).await, ["created linked"]);
}

#[tokio::test]
async fn a_missing_root_is_a_failure_that_deletes_nothing() {
    let (service, mut feed) = start("").await;
    service.write("a", "data");
    feed.at_least(1).await;
    fs::rename(service.path("in"), service.path("away")).unwrap();
    service.trouble().await;
    assert!(service.refusal(&["reconcile", "lake"]).await.contains("does not exist"));

    fs::rename(service.path("away"), service.path("in")).unwrap();
    until(async || service.lake().await.health.cause.is_none()).await;
    service.write("b", "data");
    assert_eq!(feed.at_least(1).await, ["created b"]);
}

#[tokio::test]
async fn the_services_own_data_is_left_out() {
    let service = Service::binary(&format!("data_dir = 'in/data'\n{CONFIG}settle = '0s'")).await;
    service.write("a", "data");
    service.until_files(1).await;
    assert_eq!(service.client.reconcile("lake").await.unwrap().listed, 1);
}

#[tokio::test]
async fn a_root_that_is_removed_and_made_again_makes_its_old_names_new() {
    let (service, mut feed) = start("settle = '0s'").await;
    service.write("a", "data");
    feed.at_least(1).await;
    fs::remove_dir_all(service.path("in")).unwrap();
    service.write("a", "other data");
    until(async || feed.news().await.contains(&"created a".into())).await;
}

#[tokio::test]
async fn a_streams_head_covers_what_was_written_just_before() {
    let (service, _) = start("").await;
    for round in 1..=10 {
        (0..200).for_each(|index| service.write(&format!("{round}/deep/{index}"), "data"));
        let head =
            service.client.put_stream("s", &filetide::wire::StreamOptions::new(service.inbox())).await.unwrap().head;
        assert!(head >= 200 * round && service.lake().await.files == 200 * round);
    }
}

#[tokio::test]
async fn a_folder_that_is_swapped_for_another_brings_arrivals() {
    let (service, mut feed) = start("").await;
    service.write("day/a", "data");
    feed.at_least(1).await;
    fs::rename(service.path("in/day"), service.path("old")).unwrap();
    service.write("day/a", "other data");
    assert_eq!(feed.at_least(2).await, ["created day/a", "deleted day/a"]);
}

#[tokio::test]
async fn a_change_that_no_close_follows_settles() {
    let (service, mut feed) = start("settle = '200ms'").await;
    service.write(".draft", "data");
    feed.at_least(1).await;
    assert!(
        std::process::Command::new("touch")
            .args(["-c", "-m"])
            .arg(service.path("in/.draft"))
            .status()
            .unwrap()
            .success()
    );
    fs::rename(service.path("in/.draft"), service.path("in/final")).unwrap();
    until(async || feed.news().await.contains(&"created final".into())).await;
}

#[tokio::test]
async fn files_that_overflow_the_watch_are_found_by_a_listing() {
    let service = Service::binary("[locations.lake]\nurl = 'in'\nsettle = '0s'").await;
    let mut feed = Feed::now(&service, &service.inbox()).await;
    // Each file makes at least two reports, and the kernel keeps only so many.
    let files = service.read("/proc/sys/fs/inotify/max_queued_events").trim().parse::<usize>().unwrap().min(100_000);
    service.signal(rustix::process::Signal::STOP);
    (0..files).for_each(|index| service.write(&index.to_string(), "data"));
    service.signal(rustix::process::Signal::CONT);
    service.until_files(files as u64).await;
    service.move_in("after");
    service.until_files(files as u64 + 1).await;
    let created = feed.news().await.into_iter().filter(|event| event.starts_with("created"));
    assert_eq!(created.count(), files + 1);
}
