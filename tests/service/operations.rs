//! Reload, backup, metrics and the data folder.

use filetide::wire::{StreamOptions, TriggerState};

use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::land;

const FOLDER: &str = "[locations.lake]\nurl = 'in'\nsettle = '0s'\n";

#[tokio::test]
async fn a_reload_applies_a_good_file_and_keeps_the_data_of_what_has_left_it() {
    let trigger =
        "[jobs.j]\ncommand = ['true']\n[triggers.t]\npath = 'in'\njob = 'j'\nwait_after_last_change_seconds = 9999";
    let service = Service::binary(&format!("{FOLDER}{trigger}")).await;
    let worker = Worker::new(&service, "s", StreamOptions::new(service.inbox())).await;
    service.write("a", "data");
    worker.commit(&worker.lease().await).await;

    service.configure("[locations.lake]\nurl = 'in'\nsetle = '1s'");
    assert!(
        service.refusal(&["reload"]).await.contains("line 4: unknown key `setle`; the nearest known key is `settle`")
    );
    assert_eq!(service.lake().await.files, 1);
    service.configure("");
    service.signal(rustix::process::Signal::HUP);
    until(async || service.client.locations().await.unwrap().retired.len() == 1).await;
    until(async || service.client.trigger("t").await.unwrap().state == TriggerState::Paused).await;

    service.write("b", "data");
    service.configure(&format!("{FOLDER}{trigger}"));
    service.printed(&["reload"]).await;
    assert_eq!(keys(&worker.lease().await.files), ["b"]);
    assert_eq!(service.client.trigger("t").await.unwrap().pending.files, 2);
    assert!(service.refusal(&["purge", "in"]).await.contains("no retired location"));
    service.configure("");
    service.printed(&["reload"]).await;
    service.printed(&["purge", "in"]).await;
    assert!(service.client.locations().await.unwrap().retired.is_empty());
}

#[tokio::test]
async fn a_restore_verifies_never_overwrites_and_is_followed_by_a_listing() {
    let cloud = Cloud::start(Kind::Aws).await;
    let mut service = Service::on(&cloud, "").await;
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    land(&cloud, &["in/before"]).await;
    worker.drain().await;
    service.printed(&["backup", "saved"]).await;
    land(&cloud, &["in/after"]).await;
    let lost_batch = worker.lease().await;
    service.kill().await;

    assert!(service.refusal(&["restore", "saved", "--data-dir", "filetide-data"]).await.contains("never overwritten"));
    let mut bytes = std::fs::read(service.path("saved")).unwrap();
    let places: Vec<_> =
        bytes.windows(9).enumerate().filter(|(_, window)| window == b"in/before").map(|(place, _)| place).collect();
    places.into_iter().for_each(|place| bytes[place] ^= 1);
    std::fs::write(service.path("damaged"), bytes).unwrap();
    assert!(service.refusal(&["restore", "damaged", "--data-dir", "other"]).await.contains("not a sound backup"));

    std::fs::remove_dir_all(service.path("filetide-data")).unwrap();
    service.printed(&["restore", "saved", "--data-dir", "filetide-data"]).await;
    service.printed(&["compact", "--data-dir", "filetide-data"]).await;
    service.start().await;
    let batch = worker.lease().await;
    assert_eq!((batch.id, keys(&batch.files)), (lost_batch.id, vec!["in/after"]));
    assert_ne!(batch.history, lost_batch.history);
}

#[tokio::test]
async fn scheduled_backups_go_to_a_bucket_and_the_last_few_are_kept() {
    let cloud = Cloud::start(Kind::Aws).await;
    cloud.plant_old("backups/somebody-elses");
    let mut service = Service::on_manual_clock(&format!(
        "{}[backup]\nto = 's3://lake/backups'\nevery = '1 day'\nkeep = 2",
        cloud.location("in/")
    ))
    .await;
    for _ in 0..3 {
        let name = service.clock.now().timestamp().strftime("backups/filetide-%Y%m%d").to_string();
        until(async || cloud.keys().iter().any(|key| key.starts_with(&name))).await;
        service.restart().await;
        service.clock.advance(DAY);
    }
    let name = service.clock.now().timestamp().strftime("backups/filetide-%Y%m%d").to_string();
    until(async || cloud.keys().len() == 3 && cloud.keys()[1].starts_with(&name)).await;
    assert_eq!(cloud.keys()[2], "backups/somebody-elses");
    service
        .printed(&["restore", &cloud.url(&cloud.keys()[1]), "--data-dir", "restored", "--config", "filetide.toml"])
        .await;
}

#[tokio::test]
async fn metrics_tell_what_happened() {
    let cloud = Cloud::start(Kind::Aws).await;
    let service =
        Service::on(&cloud, "[jobs.j]\ncommand = ['true']\n[triggers.t]\npath = 's3://lake/in'\njob = 'j'").await;
    Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    land(&cloud, &["in/a"]).await;
    let expected = [
        "filetide_messages_total{location=\"lake\"} 1\n",
        "filetide_commit_delay_seconds_count{location=\"lake\"} 1\n",
        "filetide_cloud_calls_total{location=\"lake\",kind=\"list\"} 1\n",
        "filetide_stream_backlog_bytes{stream=\"s\"} 4.0\n",
        "filetide_trigger_runs_total{trigger=\"t\",status=\"succeeded\"} 1\n",
        "filetide_queue_backlog{location=\"lake\"}",
        "filetide_disk_used_bytes ",
    ];
    until(async || {
        let metrics = service.http("GET", "/metrics").bearer_auth(TOKEN).send().await.unwrap().text().await.unwrap();
        expected.iter().all(|line| metrics.contains(line))
    })
    .await;
}

#[tokio::test]
async fn a_data_folder_that_is_in_use_damaged_or_newer_is_refused_and_left_as_it_is() {
    let mut service = Service::binary(FOLDER).await;
    assert!(service.refusal(&["serve"]).await.contains("already in use"));
    service.stop().await;

    let path = service.path("filetide-data/cache.redb");
    let database = redb::Database::open(&path).unwrap();
    let txn = database.begin_write().unwrap();
    txn.open_table(redb::TableDefinition::<&[u8], &[u8]>::new("meta"))
        .unwrap()
        .insert(&b"format"[..], &[99_u8][..])
        .unwrap();
    txn.commit().unwrap();
    drop(database);
    assert!(service.refusal(&["serve"]).await.contains("newer version"));

    for damaged in [vec![0xab; 100_000], Vec::new()] {
        std::fs::write(&path, &damaged).unwrap();
        assert!(service.refusal(&["serve"]).await.contains("cannot be opened"));
        assert_eq!(std::fs::read(&path).unwrap(), damaged);
    }
}
