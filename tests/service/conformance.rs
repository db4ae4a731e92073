//! One suite for `Queue` and one for `Store`, run for every provider.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use filetide::config::{Config, Surroundings};
use filetide::model::notice::{Action, Watched};
use filetide::provider::{Connection, Outcome, Store, Wanted, connect};
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::cloud::{Cloud, ENVIRONMENT, Kind};
use crate::harness::{until, use_dummy_credentials};

pub const ODD_KEYS: [&str; 11] = [
    "in/plain.csv",
    "in/a b+c%20d.csv",
    "in/a[1].csv",
    "in/ padded ",
    "in/tab\tand\nline",
    "in/bell\u{7}",
    "in/é😀",
    "in/<a>&\"'",
    "in/q?x=1#y",
    "in/t:00+00/a b.log",
    "in/back\\slash",
];
/// No file system has these.
pub const CLOUD_KEYS: [&str; 3] = ["in/a//b", "in/a/../b", "in/./c"];

struct Subject {
    connection: Connection,
    cloud: Option<Cloud>,
    folder: TempDir,
}

impl Subject {
    async fn new(kind: Option<Kind>) -> Subject {
        use_dummy_credentials();
        let (folder, mut cloud) = (TempDir::new().unwrap(), None);
        std::fs::create_dir_all(folder.path().join("root/in")).unwrap();
        let config = match kind {
            Some(kind) => cloud.insert(Cloud::start(kind).await).location(""),
            None => "[locations.lake]\nurl = 'root'".to_owned(),
        };
        let variable =
            |name: &str| ENVIRONMENT.iter().find(|(own, _)| *own == name).map(|(_, value)| value.to_string());
        let config = Config::parse(&config, &Surroundings { folder: folder.path(), variable: &variable }).unwrap();
        static CONNECTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _alone = CONNECTING.lock().await;
        if let Some(cloud) = &cloud {
            // SAFETY: only Rust code reads this variable, and it does so under the same lock.
            unsafe { std::env::set_var("PUBSUB_EMULATOR_HOST", &cloud.address) };
        }
        Subject {
            connection: connect("lake", &config.locations["lake"], &config.data_dir).await.unwrap(),
            cloud,
            folder,
        }
    }

    fn keys(&self) -> Vec<&'static str> {
        let mut keys: Vec<_> =
            ODD_KEYS.into_iter().chain(CLOUD_KEYS.into_iter().filter(|_| self.cloud.is_some())).collect();
        keys.sort_unstable();
        keys
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.path().join("root").join(key)
    }

    fn write(&self, key: &str, content: &'static str) {
        if let Some(cloud) = &self.cloud {
            cloud.put(key, content);
        } else {
            std::fs::create_dir_all(self.path(key).parent().unwrap()).unwrap();
            std::fs::write(self.path(key), content).unwrap();
        }
    }
}

async fn listed(store: &dyn Store, prefix: &str, after: Option<&str>) -> BTreeMap<String, (String, u64)> {
    let pages: Vec<_> = store.list(prefix, after).try_collect().await.unwrap();
    assert!(pages.iter().rev().enumerate().all(|(index, page)| page.last == (index == 0)));
    let rows = pages.into_iter().flat_map(|page| page.rows);
    rows.filter_map(|(key, seen)| seen.map(|seen| (key, (seen.version, seen.size)))).collect()
}

async fn store_suite(kind: Option<Kind>) {
    let subject = Subject::new(kind).await;
    let (store, keys) = (&*subject.connection.store, subject.keys());
    subject.cloud.iter().for_each(|cloud| cloud.state().faults.page_size = Some(3));
    keys.iter().for_each(|key| subject.write(key, "data"));
    subject.write("in2/empty", "");

    let rows = listed(store, "in/", None).await;
    assert_eq!(rows.keys().collect::<Vec<_>>(), keys);
    assert_eq!(listed(store, "in2/", None).await["in2/empty"].1, 0);
    assert!(listed(store, "nothing/", None).await.is_empty());
    if store.order().await.is_some() {
        assert_eq!(listed(store, "in/", Some(keys[4])).await.keys().collect::<Vec<_>>(), keys[5..]);
    }
    assert_eq!(store.probe("in/nothing").await.unwrap(), None);

    for (key, (version, size)) in &rows {
        let (probed, target) = (store.probe(key).await.unwrap().unwrap(), key.replacen("in/", "out/", 1));
        assert_eq!((&probed.version, probed.size, *size), (version, 4, 4), "{key:?}");
        assert_eq!(store.delete(key, &Wanted::version("1")).await.unwrap(), Outcome::Changed, "{key:?}");
        assert_eq!(store.copy(key, &Wanted::version("1"), &target).await.unwrap(), Outcome::Changed, "{key:?}");
        assert_eq!(store.copy(key, &Wanted::version(version), "in2/empty").await.unwrap(), Outcome::Taken, "{key:?}");
        for _repeated in 0..2 {
            assert_eq!(store.copy(key, &Wanted::version(version), &target).await.unwrap(), Outcome::Done, "{key:?}");
        }
        assert!(matches!(store.delete(key, &Wanted::version(version)).await.unwrap(), Outcome::Done | Outcome::Gone));
        assert_eq!(store.delete(key, &Wanted::version(version)).await.unwrap(), Outcome::Gone, "{key:?}");
    }
    assert!(listed(store, "in/", None).await.is_empty());
    assert_eq!(listed(store, "out/", None).await.len(), keys.len());

    let copy = subject.folder.path().join("copy");
    store.upload("up/loaded", Path::new(file!())).await.unwrap();
    store.download("up/loaded", &copy).await.unwrap();
    assert_eq!(std::fs::read(copy).unwrap(), std::fs::read(file!()).unwrap());
}

async fn queue_suite(kind: Option<Kind>) {
    let subject = Subject::new(kind).await;
    let (queue, keys) = (subject.connection.queue.clone().unwrap(), subject.keys());
    let empty = queue.receive(false).await.unwrap();
    assert!(empty.messages.is_empty());
    futures::future::OptionFuture::from(empty.acknowledge).await.transpose().unwrap();

    keys.iter().for_each(|key| subject.write(key, "data"));
    queue.inspect().await.unwrap();
    let mut written = BTreeMap::new();
    until(async || {
        let delivery = queue.receive(true).await.unwrap();
        assert!(delivery.messages.len() <= queue.capacity().batch);
        for notice in delivery.messages.into_iter().flat_map(Result::unwrap) {
            let file = match notice.action {
                Action::Written(write) => (write.version.unwrap(), write.size.unwrap()),
                Action::Watched(Watched { sighting: Some(seen), .. }) => (seen.version, seen.size),
                _ => continue,
            };
            written.insert(notice.key, file);
        }
        futures::future::OptionFuture::from(delivery.acknowledge).await.transpose().unwrap();
        written.len() == keys.len() && written.values().all(|(_, size)| *size == 4)
    })
    .await;
    assert_eq!(
        written,
        listed(&*subject.connection.store, "in/", None).await,
        "a notice and a listing agree on a file"
    );

    // What is not acknowledged comes again or, where it cannot, is made up for by a listing.
    subject.write("in/dropped", "data");
    until(async || !queue.receive(true).await.unwrap().messages.is_empty()).await;
    until(async || {
        let delivery = queue.receive(true).await.unwrap();
        futures::future::OptionFuture::from(delivery.acknowledge).await.transpose().unwrap();
        delivery.gap || delivery.messages.iter().flatten().flatten().any(|notice| notice.key == "in/dropped")
    })
    .await;
    queue.close().await;
    if let Some(cloud) = &subject.cloud {
        assert_eq!(cloud.unacknowledged(), 0);
    }
}

macro_rules! suites {
    ($($provider:ident: $kind:expr),+) => {$(
        mod $provider {
            use super::*;

            #[tokio::test]
            async fn store() {
                store_suite($kind).await;
            }

            #[tokio::test]
            async fn queue() {
                queue_suite($kind).await;
            }
        }
    )+};
}

suites!(aws: Some(Kind::Aws), azure: Some(Kind::Azure), gcp: Some(Kind::Gcp), local: None);
