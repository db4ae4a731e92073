//! The two ways to read, as a test uses them.

use filetide::Client;
use filetide::model::time::Wait;
use filetide::model::{Interval, Result};
use filetide::wire::*;

use super::{Service, eventually};

const POLL: Option<Wait> = Some(Wait(Interval::seconds(1)));

pub fn keys(files: &[File]) -> Vec<&str> {
    let mut keys: Vec<_> = files.iter().map(|file| file.key.as_str()).collect();
    keys.sort_unstable();
    keys
}

#[derive(Clone)]
pub struct Feed {
    client: Client,
    pub query: EventsQuery,
}

impl Feed {
    pub fn existing(service: &Service, path: &str) -> Feed {
        Feed {
            client: service.client.clone(),
            query: EventsQuery { path: Some(path.into()), limit: Some(MAX_PAGE), ..Default::default() },
        }
    }

    pub async fn now(service: &Service, path: &str) -> Feed {
        let mut feed = Feed::existing(service, path);
        feed.query.start = Some(Start::Now);
        assert_eq!(feed.page().await.unwrap().events, []);
        feed
    }

    pub async fn page(&mut self) -> Result<EventPage> {
        let page = self.client.events(&self.query).await?;
        self.query.cursor = Some(page.cursor.clone());
        Ok(page)
    }

    /// Everything up to the head.
    pub async fn events(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        loop {
            let page = self.page().await.unwrap();
            events.extend(page.events);
            if !page.more {
                return events;
            }
        }
    }

    /// Each event up to the head as "kind key", sorted.
    pub async fn news(&mut self) -> Vec<String> {
        self.at_least(0).await
    }

    pub async fn at_least(&mut self, count: usize) -> Vec<String> {
        let mut news = Vec::new();
        eventually(async || {
            news.extend(self.events().await.iter().map(|event| format!("{} {}", label(event.kind), event.file.key)));
            (news.len() >= count).then_some(())
        })
        .await;
        news.sort();
        news
    }
}

#[derive(Clone)]
pub struct Worker {
    pub client: Client,
    pub name: String,
}

impl Worker {
    pub async fn new(service: &Service, name: &str, options: StreamOptions) -> Worker {
        service.client.put_stream(name, &options).await.unwrap();
        Worker { client: service.client.clone(), name: name.into() }
    }

    pub async fn next(&self) -> Option<Batch> {
        self.client.next(&self.name, &NextRequest::default()).await.unwrap().batch
    }

    pub async fn lease(&self) -> Batch {
        eventually(async || self.client.next(&self.name, &NextRequest { wait: POLL, until: None }).await.unwrap().batch)
            .await
    }

    pub async fn report(&self, batch: &Batch, report: CommitRequest) -> Result<Done> {
        self.client.commit(&self.name, &CommitRequest { batch: batch.id, lease: batch.lease.clone(), ..report }).await
    }

    pub async fn commit(&self, batch: &Batch) {
        self.report(batch, CommitRequest::default()).await.unwrap();
    }

    /// Commits what is pending, and answers its files.
    pub async fn drain(&self) -> Vec<File> {
        let mut files = Vec::new();
        while let Some(batch) = self.next().await {
            self.commit(&batch).await;
            files.extend(batch.files);
        }
        files
    }

    pub async fn status(&self) -> StreamStatus {
        self.client.stream(&self.name).await.unwrap()
    }

    pub async fn record(&self, key: &str) -> StreamFile {
        let files = self.client.stream_files(&self.name, &StreamFilesQuery::default()).await.unwrap().files;
        files.into_iter().find(|record| record.file.key == key).unwrap()
    }
}
