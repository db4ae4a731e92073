//! A method for each call.

use reqwest::Method;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Client;
use crate::model::wire::*;
use crate::model::{Error, Result};

impl Client {
    pub async fn events(&self, query: &EventsQuery) -> Result<EventPage> {
        self.call(self.request(Method::GET, &["events"]).query(query)).await
    }

    pub async fn files(&self, query: &FilesQuery) -> Result<FilePage> {
        self.call(self.request(Method::GET, &["files"]).query(query)).await
    }

    pub async fn explain(&self, url: &str) -> Result<Explanation> {
        self.call(self.request(Method::GET, &["explain"]).query(&[("url", url)])).await
    }

    pub async fn locations(&self) -> Result<Locations> {
        self.call(self.request(Method::GET, &["locations"])).await
    }

    pub async fn location(&self, name: &str) -> Result<LocationStatus> {
        self.call(self.request(Method::GET, &["locations", name])).await
    }

    /// Waits for a listing that begins after the call.
    pub async fn reconcile(&self, name: &str) -> Result<Reconciled> {
        self.call(self.request(Method::POST, &["locations", name, "reconcile"]).query(&[("wait", true)])).await
    }

    pub async fn check(&self, name: &str, probe: bool) -> Result<Checks> {
        self.call(self.request(Method::POST, &["locations", name, "check"]).query(&[("probe", probe)])).await
    }

    pub async fn quarantine(&self, name: &str) -> Result<Quarantine> {
        self.call(self.request(Method::GET, &["locations", name, "quarantine"])).await
    }

    pub async fn setup(&self, name: &str, dry_run: bool) -> Result<Plan> {
        self.call(self.request(Method::POST, &["locations", name, "setup"]).query(&[("dry_run", dry_run)])).await
    }

    pub async fn teardown(&self, name: &str) -> Result<Done> {
        self.call(self.request(Method::POST, &["locations", name, "teardown"])).await
    }

    pub async fn purge(&self, url: &str) -> Result<Done> {
        self.call(self.request(Method::POST, &["purge"]).json(&PurgeRequest { url: url.to_owned() })).await
    }

    pub async fn reload(&self) -> Result<Done> {
        self.call(self.request(Method::POST, &["reload"])).await
    }

    pub async fn streams(&self) -> Result<Streams> {
        self.call(self.request(Method::GET, &["streams"])).await
    }

    pub async fn stream(&self, name: &str) -> Result<StreamStatus> {
        self.call(self.request(Method::GET, &["streams", name])).await
    }

    pub async fn put_stream(&self, name: &str, options: &StreamOptions) -> Result<StreamStatus> {
        self.call(self.request(Method::PUT, &["streams", name]).json(options)).await
    }

    pub async fn delete_stream(&self, name: &str) -> Result<Done> {
        self.call(self.request(Method::DELETE, &["streams", name])).await
    }

    pub async fn next(&self, name: &str, request: &NextRequest) -> Result<Next> {
        self.call(self.request(Method::POST, &["streams", name, "next"]).json(request)).await
    }

    pub async fn commit(&self, name: &str, request: &CommitRequest) -> Result<Done> {
        self.call(self.request(Method::POST, &["streams", name, "commit"]).json(request)).await
    }

    pub async fn renew(&self, name: &str, request: &LeaseRequest) -> Result<Lease> {
        self.call(self.request(Method::POST, &["streams", name, "renew"]).json(request)).await
    }

    pub async fn release(&self, name: &str, request: &LeaseRequest) -> Result<Done> {
        self.call(self.request(Method::POST, &["streams", name, "release"]).json(request)).await
    }

    pub async fn part(&self, name: &str, request: &PartRequest) -> Result<Batch> {
        self.call(self.request(Method::POST, &["streams", name, "part"]).json(request)).await
    }

    pub async fn retry(&self, name: &str, request: &RetryRequest) -> Result<Affected> {
        self.call(self.request(Method::POST, &["streams", name, "retry"]).json(request)).await
    }

    pub async fn import(&self, name: &str, request: &ImportRequest) -> Result<Affected> {
        self.call(self.request(Method::POST, &["streams", name, "import"]).json(request)).await
    }

    pub async fn replay(&self, name: &str, request: &ReplayRequest) -> Result<Affected> {
        self.call(self.request(Method::POST, &["streams", name, "replay"]).json(request)).await
    }

    pub async fn batch(&self, name: &str, id: u64) -> Result<Batch> {
        self.call(self.request(Method::GET, &["streams", name, "batches", &id.to_string()])).await
    }

    pub async fn stream_files(&self, name: &str, query: &StreamFilesQuery) -> Result<StreamFilePage> {
        self.call(self.request(Method::GET, &["streams", name, "files"]).query(query)).await
    }

    /// Waits for the pass to end.
    pub async fn cleanup(&self, name: &str, dry_run: bool) -> Result<CleanupReport> {
        self.call(
            self.request(Method::POST, &["streams", name, "cleanup"]).query(&CleanupQuery { wait: true, dry_run }),
        )
        .await
    }

    pub async fn triggers(&self) -> Result<Triggers> {
        self.call(self.request(Method::GET, &["triggers"])).await
    }

    pub async fn trigger(&self, name: &str) -> Result<TriggerStatus> {
        self.call(self.request(Method::GET, &["triggers", name])).await
    }

    pub async fn put_trigger(&self, name: &str, options: &TriggerOptions) -> Result<TriggerStatus> {
        self.call(self.request(Method::PUT, &["triggers", name]).json(options)).await
    }

    pub async fn delete_trigger(&self, name: &str) -> Result<Done> {
        self.call(self.request(Method::DELETE, &["triggers", name])).await
    }

    pub async fn pause_trigger(&self, name: &str) -> Result<TriggerStatus> {
        self.call(self.request(Method::POST, &["triggers", name, "pause"])).await
    }

    pub async fn resume_trigger(&self, name: &str) -> Result<TriggerStatus> {
        self.call(self.request(Method::POST, &["triggers", name, "resume"])).await
    }

    pub async fn run_trigger(&self, name: &str) -> Result<Done> {
        self.call(self.request(Method::POST, &["triggers", name, "run"])).await
    }

    pub async fn retry_trigger(&self, name: &str) -> Result<Affected> {
        self.call(self.request(Method::POST, &["triggers", name, "retry"])).await
    }

    pub async fn runs(&self, name: &str) -> Result<Runs> {
        self.call(self.request(Method::GET, &["triggers", name, "runs"])).await
    }

    pub async fn run_files(&self, name: &str, id: u64, query: &RunFilesQuery) -> Result<FilePage> {
        self.call(self.request(Method::GET, &["triggers", name, "runs", &id.to_string(), "files"]).query(query)).await
    }

    pub async fn complete_run(&self, name: &str, id: u64, completion: &Completion) -> Result<Done> {
        self.call(self.request(Method::POST, &["triggers", name, "runs", &id.to_string(), "complete"]).json(completion))
            .await
    }

    /// Answers the backup's size.
    pub async fn backup(&self, to: &mut (impl AsyncWrite + Unpin)) -> Result<u64> {
        let (mut response, mut size) = (self.send(self.request(Method::GET, &["backup"])).await?, 0);
        let unwritable = |error| Error::unavailable(format!("the backup cannot be written: {error}"));
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
            to.write_all(&chunk).await.map_err(unwritable)?;
            size += chunk.len() as u64;
        }
        to.flush().await.map(|()| size).map_err(unwritable)
    }
}
