//! A flipped bit in the cache is reported, or changes nothing.

use filetide::model::Result;
use filetide::wire::*;

use crate::cloud::{Cloud, Kind};
use crate::harness::*;
use crate::streams::land;

const CACHE: &str = "filetide-data/cache.redb";
const PAGE: usize = 4096;

/// Flips one bit of a page that is not blank.
fn flipped(image: &[u8], seed: u64) -> Vec<u8> {
    let (mut random, mut image) = (fastrand::Rng::with_seed(seed), image.to_vec());
    let mut used: Vec<_> = image.chunks_mut(PAGE).filter(|page| page.iter().any(|byte| *byte != 0)).collect();
    let page = used.swap_remove(random.usize(..used.len()));
    let filled = page.iter().rposition(|byte| *byte != 0).unwrap();
    page[random.usize(..=filled)] ^= 1 << random.u8(..8);
    image
}

/// Every file that a new reader is told of, and the files that the stream has yet to commit.
async fn knowledge(service: &Service) -> Result<(Vec<File>, Vec<File>)> {
    let events = Feed::existing(service, "s3://lake/in").page().await?.events;
    let batch = service.client.next("s", &NextRequest::default()).await?.batch;
    Ok((events.into_iter().map(|event| event.file).collect(), batch.map(|batch| batch.files).unwrap_or_default()))
}

/// `FILETIDE_FLIPS` makes it a longer run.
#[tokio::test]
async fn each_flipped_bit_is_reported_or_harmless() {
    let flips = std::env::var("FILETIDE_FLIPS").map_or(100, |flips| flips.parse().unwrap());
    let cloud = Cloud::start(Kind::Aws).await;
    let mut service = Service::on(&cloud, "").await;
    let worker = Worker::new(&service, "s", StreamOptions::new(cloud.url("in"))).await;
    let names: Vec<_> = (0..600).map(|index| format!("in/{index:04}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    land(&cloud, &names[..400]).await;
    worker.drain().await;
    land(&cloud, &names[400..]).await;
    service.kill().await;
    let killed = std::fs::read(service.path(CACHE)).unwrap();
    service.start().await;
    service.stop().await;
    let stopped = std::fs::read(service.path(CACHE)).unwrap();
    service.start().await;
    let truth = knowledge(&service).await.unwrap();
    assert_eq!((keys(&truth.0), keys(&truth.1)), (names.clone(), names[400..].to_vec()));
    service.kill().await;

    let mut reported = 0;
    for seed in 0..flips {
        std::fs::write(service.path(CACHE), flipped(if seed % 2 == 0 { &killed } else { &stopped }, seed)).unwrap();
        if !service.starts().await {
            assert!(service.read("log").contains("restore"), "seed {seed}: {}", service.read("log"));
            reported += 1;
            continue;
        }
        match knowledge(&service).await {
            Ok(known) => assert!(known == truth, "seed {seed}: {} files, {} to load", known.0.len(), known.1.len()),
            Err(error) => {
                assert!(service.trouble().await.contains("restore"), "seed {seed}: {error}");
                reported += 1;
            }
        }
        service.kill().await;
    }
    println!("of {flips} flips, {reported} were reported");
    assert!(reported > 0);
}

#[tokio::test]
async fn verify_tells_a_sound_data_folder_or_backup_from_a_damaged_one() {
    let mut service = Service::binary("[locations.lake]\nurl = 'in'").await;
    service.write("a-file-to-find-in-the-bytes", "data");
    service.until_files(1).await;
    service.printed(&["backup", "backup"]).await;
    assert!(service.refusal(&["verify", "filetide-data"]).await.contains("Stop the service"));
    assert!(service.refusal(&["verify", "absent"]).await.contains("no backup or cache at absent"));
    service.stop().await;
    for (argument, file) in [("filetide-data", CACHE), ("backup", "backup")] {
        assert!(service.printed(&["verify", argument]).await.contains("is sound"));
        let mut bytes = std::fs::read(service.path(file)).unwrap();
        let names: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"to-find")).collect();
        names.into_iter().for_each(|at| bytes[at] ^= 1);
        std::fs::write(service.path(file), bytes).unwrap();
        assert!(service.refusal(&["verify", argument]).await.contains("backup"));
    }
}
