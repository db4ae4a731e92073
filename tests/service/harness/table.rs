//! A sink that keeps the bytes of each delivery, and removes exactly the one that a file replaces.

use std::os::unix::fs::MetadataExt;

use filetide::model::Interval;
use filetide::model::time::Wait;
use filetide::wire::*;

use super::{Service, Worker, until};
use crate::cloud::Cloud;

pub struct Table {
    pub worker: Worker,
    /// Without one, it reads from the disk.
    cloud: Option<Cloud>,
    rows: Vec<(Replaced, String)>,
    pub deliveries: Vec<File>,
}

impl Table {
    pub async fn new(service: &Service, options: StreamOptions) -> Table {
        Table {
            worker: Worker::new(service, "s", options).await,
            cloud: None,
            rows: Vec::new(),
            deliveries: Vec::new(),
        }
    }

    pub async fn of_inbox(service: &Service) -> Table {
        Table::new(service, StreamOptions::new(service.inbox())).await
    }

    pub fn reading_from(self, cloud: &Cloud) -> Table {
        Table { cloud: Some(cloud.clone()), ..self }
    }

    /// Loads as an available-now run does, and answers the contents that it then holds, sorted.
    pub async fn load(&mut self) -> Vec<String> {
        let request =
            NextRequest { wait: Some(Wait(Interval::seconds(1))), until: Some(self.worker.status().await.head) };
        until(async || {
            let next = self.worker.client.next(&self.worker.name, &request).await.unwrap();
            if let Some(batch) = &next.batch {
                self.take(batch).await;
            }
            !next.pending
        })
        .await;
        let mut contents: Vec<_> = self.rows.iter().map(|(_, content)| content.clone()).collect();
        contents.sort();
        contents
    }

    /// For what is announced some time after the last run. Answers all that it holds once `content` is among it.
    pub async fn load_until(&mut self, content: &str) -> Vec<String> {
        until(async || self.load().await.iter().any(|loaded| loaded == content)).await;
        self.load().await
    }

    async fn take(&mut self, batch: &Batch) {
        let mut report = CommitRequest::default();
        for file in &batch.files {
            assert_eq!(file.replaces, file.replaced.is_some(), "{file:?}");
            match self.read(file) {
                None => report.missing.push(Reported::Url(file.url.clone())),
                Some((version, _)) if version != file.version => {
                    report.superseded.push(Reported::Url(file.url.clone()))
                }
                Some((version, content)) => {
                    if let Some(replaced) = &file.replaced {
                        let held = self.rows.iter().position(|(delivery, _)| delivery == &**replaced);
                        self.rows.remove(held.unwrap_or_else(|| panic!("{file:?} replaces what was never loaded")));
                    }
                    self.rows.push((
                        Replaced { url: file.url.clone(), version, discovered_at: file.discovered_at },
                        content,
                    ));
                    self.deliveries.push(file.clone());
                }
            }
        }
        self.worker.report(batch, report).await.unwrap();
    }

    fn read(&self, file: &File) -> Option<(String, String)> {
        if let Some(cloud) = &self.cloud {
            let object = cloud.state().objects.get(&file.key)?.clone();
            return Some((object.version(cloud.kind), String::from_utf8(object.content.to_vec()).unwrap()));
        }
        read_from_disk(file)
    }

    pub async fn parked(&self) -> u64 {
        self.worker.status().await.counts.parked
    }
}

/// The version that is there now, and its content.
pub fn read_from_disk(file: &File) -> Option<(String, String)> {
    let path = file.url.strip_prefix("file://").unwrap();
    let content = std::fs::read_to_string(path).ok()?;
    let metadata = std::fs::metadata(path).ok()?;
    let modified = i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
    Some((format!("{}-{modified}-{}", metadata.size(), metadata.ino()), content))
}
