//! Files on disk as real writers make them: resumed, appended to, renamed, stalled, and under reused names.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use filetide::model::Interval;
use filetide::wire::*;
use rustix::process::Signal;

use crate::harness::*;

const CONFIG: &str = "[locations.lake]\nurl = 'in'\nallow_cleanup = true\nsettle = '200ms'\n";

async fn start() -> (Service, Table) {
    let service = Service::binary(CONFIG).await;
    let table = Table::of_inbox(&service).await;
    (service, table)
}

impl Service {
    fn open_to_append(&self, key: &str) -> File {
        File::options().append(true).create(true).open(self.path("in").join(key)).unwrap()
    }

    fn append(&self, key: &str, content: &str) {
        self.open_to_append(key).write_all(content.as_bytes()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path("in").join(from), self.path("in").join(to)).unwrap();
    }

    /// As `tar x` does: the old file goes, and the new one gets a fixed time, and most likely the old inode.
    fn extract(&self, key: &str, content: &str) {
        let _ = fs::remove_file(self.path("in").join(key));
        let mut file = self.open_to_append(key);
        file.write_all(content.as_bytes()).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
    }

    /// Waits until a file that is written after this call would have settled.
    async fn outwait_settling(&self) {
        let before = self.lake().await.files;
        fs::write(self.path("linked"), "x").unwrap();
        fs::hard_link(self.path("linked"), self.path(format!("in/.sentinel-{before}"))).unwrap();
        fs::remove_file(self.path("linked")).unwrap();
        let url = format!("{}/.sentinel-{before}", self.inbox());
        until(async || self.client.explain(&url).await.unwrap().state == Presence::Present).await;
    }

    /// Turns cleanup on for one pass, and answers the contents that it has archived, sorted.
    async fn archive(&self) -> Vec<String> {
        let clean_source = CleanSource {
            mode: CleanupMode::Move,
            retention: Interval::default(),
            move_destination: Some(self.path("archive").display().to_string()),
        };
        Worker::new(self, "s", StreamOptions { clean_source, ..StreamOptions::new(self.inbox()) }).await;
        self.client.cleanup("s", false).await.unwrap();
        Worker::new(self, "s", StreamOptions::new(self.inbox())).await;
        let archived = fs::read_dir(self.path("archive")).into_iter().flatten();
        let mut contents: Vec<_> = archived.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap()).collect();
        contents.sort();
        contents
    }
}

#[tokio::test]
async fn a_name_that_is_reused_while_nobody_watches_brings_a_new_file() {
    let (mut service, mut table) = start().await;
    service.write("export.json", "day 1");
    table.load().await;
    service.kill().await;
    // Made before the old one goes, so that it cannot get its inode within one tick of the file system's clock.
    fs::write(service.path("next"), "day 2").unwrap();
    fs::rename(service.path("next"), service.path("in/export.json")).unwrap();
    service.start().await;
    assert_eq!(table.load().await, ["day 1", "day 2"]);

    service.printed(&["backup", "backup"]).await;
    fs::remove_file(service.path("in/export.json")).unwrap();
    service.write("export.json", "day 3");
    service.stop().await;
    fs::remove_dir_all(service.path("filetide-data")).unwrap();
    service.printed(&["restore", "backup", "--data-dir", "filetide-data"]).await;
    service.start().await;
    assert_eq!(table.load().await, ["day 1", "day 2", "day 3"]);
}

#[tokio::test]
async fn an_upload_that_is_resumed_replaces_its_cut_beginning() {
    let (mut service, mut table) = start().await;
    let long = "row\n".repeat(400_000);
    service.write("sftp.csv", "1,bo");
    service.write("rsync.csv", &long);
    table.load().await;

    service.append("sftp.csv", "lt");
    service.write(".rsync.csv.Xy12ab", &format!("{long}last"));
    service.rename(".rsync.csv.Xy12ab", "rsync.csv");
    assert!(table.load().await == ["1,bolt".to_owned(), format!("{long}last")]);

    service.kill().await;
    service.append("sftp.csv", " 2,nut");
    service.start().await;
    assert_eq!(table.load().await[0], "1,bolt 2,nut");
    assert_eq!((table.load().await.len(), table.parked().await), (2, 0));
}

#[tokio::test]
async fn a_file_that_was_there_first_can_grow_and_a_longer_one_with_other_bytes_is_no_growth() {
    let service = Service::new(CONFIG);
    let header = "h".repeat(20_000);
    service.write("grows", &header);
    let service = service.started().await;
    let mut table = Table::of_inbox(&service).await;
    service.write("rewritten", &format!("{header}day 1{header}"));
    table.load().await;
    service.append("grows", "more");
    service.write("rewritten", &format!("{header}day 2{header}more"));
    assert!(table.load().await == [format!("{header}day 1{header}"), format!("{header}more")]);
    assert_eq!(table.parked().await, 1);
}

#[tokio::test]
async fn a_file_that_keeps_growing_is_announced_once_it_settles() {
    let service = Service::on_manual_clock("[locations.lake]\nurl = 'in'\nsettle = '1 hour'").await;
    let mut feed = Feed::now(&service, &service.inbox()).await;
    let worker = Worker::new(&service, "s", StreamOptions::new(service.inbox())).await;
    service.write("log", "0");
    feed.at_least(1).await;
    for _ in 0..20 {
        service.append("log", "1");
        worker.status().await;
        service.clock.advance(Duration::from_secs(1800));
    }
    assert_eq!(feed.news().await, [""; 0]);
    service.clock.advance(Duration::from_secs(1800));
    let event = eventually(async || feed.events().await.pop()).await;
    assert_eq!((event.kind, event.file.size, event.file.replaces), (Kind::Created, 21, true));
}

#[tokio::test]
async fn a_temporary_name_is_not_delivered_before_its_rename() {
    let (service, mut table) = start().await;
    service.write("a.csv.filepart", "rows");
    assert_eq!(table.load().await, [""; 0]);
    service.rename("a.csv.filepart", "a.csv");
    assert_eq!(table.load().await, ["rows"]);
    assert_eq!((table.deliveries.len(), table.deliveries[0].replaces), (1, false));
}

#[tokio::test]
async fn rotated_files_keep_their_rows_once_whether_the_watch_keeps_up_lags_or_is_down() {
    let (mut service, mut table) = start().await;
    service.write("app.0", "day 0");
    let mut days = table.load().await;
    for day in 1..=6 {
        match day % 3 {
            1 => service.signal(Signal::STOP),
            2 => service.kill().await,
            _ => {}
        }
        (0..day).rev().for_each(|age| service.rename(&format!("app.{age}"), &format!("app.{}", age + 1)));
        days.push(format!("day {day}"));
        service.write("app.0", &days[day]);
        match day % 3 {
            1 => service.signal(Signal::CONT),
            2 => service.start().await,
            _ => {}
        }
        assert_eq!(table.load().await, days);
    }
    assert_eq!(table.parked().await, 0);
}

#[tokio::test]
async fn a_stream_that_falls_behind_several_renames_replaces_what_it_was_given() {
    let (service, mut table) = start().await;
    let mut feed = Feed::now(&service, &service.inbox()).await;
    service.write("d/m", "first");
    table.load().await;
    for (from, to) in [("d/m", "d/_hidden"), ("d/_hidden", "d/z"), ("d", "e")] {
        service.rename(from, to);
        table.worker.status().await;
    }
    service.write("d/m", "second");
    service.append("e/z", " and more");
    assert_eq!(table.load().await, ["first and more", "second"]);
    let events = feed.events().await;
    let renamed = events.iter().find(|event| event.file.key == "e/z").unwrap();
    assert_eq!(renamed.file.replaced.as_ref().unwrap().url, format!("file://{}/d/z", service.inbox()));
}

#[tokio::test]
async fn a_file_that_is_open_and_still_empty_waits_for_its_close() {
    let (service, mut table) = start().await;
    let mut writer = service.open_to_append("out.csv");
    service.outwait_settling().await;
    assert_eq!(table.load().await, [""; 0]);
    writer.write_all(b"rows").unwrap();
    drop(writer);
    assert_eq!(table.load_until("rows").await, ["rows"]);
}

#[tokio::test]
async fn the_close_of_a_second_writer_does_not_finish_a_file() {
    let (service, mut table) = start().await;
    let mut writer = service.open_to_append("a");
    writer.write_all(b"half").unwrap();
    drop(service.open_to_append("a"));
    service.outwait_settling().await;
    assert_eq!(table.load().await, [""; 0]);
    writer.write_all(b" and the rest").unwrap();
    drop(writer);
    assert_eq!(table.load_until("half and the rest").await.len(), 1);
}

#[tokio::test]
async fn an_old_close_is_never_paired_with_a_newer_write() {
    let (service, _) = start().await;
    let mut feed = Feed::now(&service, &service.inbox()).await;
    for round in 0..30 {
        (0..100).for_each(|index| service.write(&format!("{round}-{index}"), ""));
        for index in 0..100 {
            let mut writer = service.open_to_append(&format!("{round}-{index}"));
            writer.write_all(b"half").unwrap();
            std::thread::yield_now();
            writer.write_all(b" and the rest").unwrap();
        }
    }
    let mut sizes = Vec::new();
    until(async || {
        sizes.extend(feed.events().await.iter().map(|event| event.file.size).filter(|size| *size > 0));
        sizes.iter().filter(|size| **size == 17).count() == 3000
    })
    .await;
    assert_eq!(sizes.len(), 3000, "some were announced at half their size");
}

#[tokio::test]
async fn an_upload_that_stalls_across_a_restart_is_neither_delivered_nor_cleaned_up() {
    let (mut service, mut table) = start().await;
    let mut writer = service.open_to_append("slow");
    writer.write_all(b"half").unwrap();
    service.kill_and_restart().await;
    service.outwait_settling().await;
    assert_eq!((table.load().await, service.archive().await), (vec![], vec![]));
    writer.write_all(b" and the rest").unwrap();
    drop(writer);
    assert_eq!(table.load_until("half and the rest").await, service.archive().await);
}

#[tokio::test]
async fn new_content_with_the_same_names_sizes_and_times_is_delivered_before_it_is_cleaned_up() {
    let (mut service, mut table) = start().await;
    let extract =
        |service: &Service, day| (0..200).for_each(|it| service.extract(&it.to_string(), &format!("{day} {it}")));
    extract(&service, 1);
    assert_eq!(table.load().await.len(), 200);
    extract(&service, 2);
    assert_eq!(table.load().await.len(), 400);
    service.kill().await;
    extract(&service, 3);
    service.start().await;
    assert_eq!(service.archive().await, [""; 0]);
    assert_eq!((table.load().await.len(), service.archive().await.len()), (600, 200));
}

#[tokio::test]
async fn a_new_file_of_the_same_size_is_not_taken_for_a_change_of_mode() {
    let (service, mut table) = start().await;
    service.write("a", "day 1");
    table.load().await;
    service.signal(Signal::STOP);
    let status = format!("/proc/{}/status", service.process.as_ref().unwrap().id().unwrap());
    until(async || service.read(&status).contains("(stopped)")).await;
    fs::set_permissions(service.path("in/a"), Permissions::from_mode(0o600)).unwrap();
    // More reports than the watch takes in at once.
    let (even, odd) = (service.open_to_append(".even"), service.open_to_append(".odd"));
    (0..11_000).for_each(|index| (if index % 2 == 0 { &even } else { &odd }).write_all(b"x").unwrap());
    fs::remove_file(service.path("in/a")).unwrap();
    service.write("a", "day 2");
    service.signal(Signal::CONT);
    assert_eq!(table.load().await, ["day 1", "day 2"]);
}

#[tokio::test]
async fn setting_a_files_time_or_mode_is_no_event_and_it_is_still_cleaned_up() {
    let (service, mut table) = start().await;
    service.write("a", "rows");
    table.load().await;
    assert!(std::process::Command::new("touch").arg(service.path("in/a")).status().unwrap().success());
    fs::set_permissions(service.path("in/a"), Permissions::from_mode(0o640)).unwrap();
    assert_eq!((table.load().await, table.parked().await), (vec!["rows".to_owned()], 0));
    assert_eq!(service.archive().await, ["rows"]);
}

#[tokio::test]
async fn cleanup_leaves_other_bytes_under_the_committed_version_and_a_file_that_is_open() {
    let service = Service::binary(&format!("{CONFIG}watch = false\npoll_every = '1 day'")).await;
    let mut table = Table::of_inbox(&service).await;
    for key in ["rewritten", "open", "plain"] {
        service.extract(key, key);
    }
    assert_eq!(table.load().await.len(), 3);
    service.extract("rewritten", "REWRITTEN");
    let _writer = service.open_to_append("open");
    assert_eq!(service.archive().await, ["plain"]);
}

#[tokio::test]
async fn a_folder_is_watched_as_soon_as_it_can_be_read() {
    let service = Service::new(CONFIG).with_its_own_user().started().await;
    let mut table = Table::of_inbox(&service).await;
    fs::create_dir(service.path("private")).unwrap();
    fs::set_permissions(service.path("private"), Permissions::from_mode(0o300)).unwrap();
    fs::rename(service.path("private"), service.path("in/tree")).unwrap();
    service.write("tree/deep/a", "copied");
    assert!(service.trouble().await.contains("tree/ cannot be read"));

    fs::set_permissions(service.path("in/tree"), Permissions::from_mode(0o755)).unwrap();
    table.load_until("copied").await;
    service.write("tree/deep/b", "later");
    assert_eq!(table.load_until("later").await, ["copied", "later"]);
    until(async || service.lake().await.health.cause.is_none()).await;
}

#[tokio::test]
async fn files_that_were_out_of_sight_for_a_while_are_not_repeated() {
    let (service, mut table) = start().await;
    service.write("loaded", "loaded");
    table.load().await;
    service.write("d/pending", "pending");
    service.until_files(2).await;
    fs::rename(service.path("in"), service.path("away")).unwrap();
    fs::create_dir(service.path("in")).unwrap();
    service.until_files(0).await;
    table.load().await;

    fs::rename(service.path("away"), service.path("in")).unwrap();
    service.until_files(2).await;
    assert_eq!(table.load().await, ["loaded", "pending"]);
    assert_eq!(table.deliveries.len(), 2);
}

#[tokio::test]
async fn a_file_that_is_moved_out_and_in_again_arrives_again() {
    let (service, mut table) = start().await;
    service.write("a", "rows");
    table.load().await;
    service.rename("a", "../outside");
    service.rename("../outside", "a");
    assert_eq!(table.load().await, ["rows", "rows"]);
}

#[tokio::test]
async fn files_that_are_moved_into_a_folder_before_it_is_watched_keep_their_rows_once() {
    let (service, mut table) = start().await;
    service.write("a", "file");
    service.write("d/b", "in a folder");
    table.load().await;
    service.signal(Signal::STOP);
    fs::create_dir(service.path("in/new")).unwrap();
    service.rename("a", "new/a");
    service.rename("d", "new/d");
    service.write("a", "next");
    service.signal(Signal::CONT);
    assert_eq!(table.load().await, ["file", "in a folder", "next"]);
    assert_eq!(table.deliveries.len(), 5);
}

#[tokio::test]
async fn a_log_that_was_rotated_unseen_is_known_although_its_successor_is_written_before_the_listing() {
    let (mut service, mut table) = start().await;
    // They make the listing take a while.
    (0..5000).for_each(|index| service.write(&format!(".ballast/{index}"), ""));
    service.write("a.log", "day 1");
    table.load().await;
    service.kill().await;
    service.rename("a.log", "a.1.log");
    service.write("a.log", "day 2");
    service.start().await;
    until(async || {
        drop(service.open_to_append("a.log"));
        let listing = service.lake().await.listing;
        !listing.running && listing.next_at.is_none_or(|at| at > SystemTime::now().into())
    })
    .await;
    assert_eq!(table.load_until("day 2").await, ["day 1", "day 2"]);
}

#[tokio::test]
async fn an_editors_save_by_way_of_a_backup_name_is_an_overwrite() {
    let (service, mut table) = start().await;
    service.write("a", "first");
    table.load().await;
    service.rename("a", "a~");
    service.write("a", "second");
    fs::remove_file(service.path("in/a~")).unwrap();
    service.outwait_settling().await;
    assert_eq!((table.load().await, table.parked().await), (vec!["first".to_owned()], 1));
}

#[tokio::test]
async fn content_that_went_before_the_stream_came_to_it_is_counted() {
    let (service, mut table) = start().await;
    let mut feed = Feed::now(&service, &service.inbox()).await;
    service.write("a", "day 1");
    feed.at_least(1).await;
    fs::remove_file(service.path("in/a")).unwrap();
    service.write("a", "day 2");
    feed.at_least(2).await;
    assert_eq!(table.load().await, ["day 2"]);
    assert_eq!(table.worker.status().await.counts.missing, 1);
}

#[tokio::test]
async fn growth_that_is_renamed_out_of_the_glob_is_on_record() {
    let service = Service::binary(CONFIG).await;
    let options = StreamOptions { glob: Some("*.log".into()), ..StreamOptions::new(service.inbox()) };
    let mut table = Table::new(&service, options).await;
    service.write("a.log", "one,");
    table.load().await;
    service.append("a.log", "two");
    service.rename("a.log", "a.log.1");
    service.outwait_settling().await;
    assert_eq!(table.load().await, ["one,"]);
    assert_eq!(table.worker.status().await.counts.dismissed, 1);
}

#[tokio::test]
async fn what_is_renamed_onto_a_name_that_was_reused_unseen_overwrites_nothing() {
    let mut service = Service::binary("[locations.lake]\nurl = 'in'\nsettle = '1h'").await;
    let options = StreamOptions { allow_overwrites: Overwrites::Replace, ..StreamOptions::new(service.inbox()) };
    let mut table = Table::new(&service, options).await;
    service.write("a", "day 1");
    table.load().await;
    service.kill().await;
    service.move_in("a");
    service.start().await;
    until(async || service.read("log").contains("listing finished")).await;
    service.write(".a.rsync", "day 2");
    service.rename(".a.rsync", "a");
    assert_eq!(table.load_until("day 2").await, ["day 1", "day 2"]);
}
