//! Finds the files at fault when a handler can only say that a batch failed.

use std::time::Duration;

use super::{Client, Failure, Handler, Report, patiently};
use crate::model::Error;
use crate::model::wire::{Batch, CommitRequest, File, PartRequest};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Narrowed {
    pub report: Report,
    /// The files that failed by themselves, and why.
    pub failures: Vec<(File, String)>,
}

pub enum Stopped {
    /// The handler is at fault, for this cause.
    GaveUp(String),
    Refused(Error),
}

pub struct Search<'a, H> {
    pub client: &'a Client,
    pub stream: &'a str,
    pub handler: &'a mut H,
    pub batch: &'a Batch,
    pub found: Narrowed,
}

impl<H: Handler> Search<'_, H> {
    /// Answers the handler's report, or why the files failed.
    async fn hand_over(&mut self, batch: &Batch) -> Result<Result<Report, String>, Stopped> {
        match self.handler.load(batch, &batch.files).await {
            Ok(report) => {
                self.found.report.failed.extend_from_slice(&report.failed);
                self.found.report.missing.extend_from_slice(&report.missing);
                self.found.report.superseded.extend_from_slice(&report.superseded);
                Ok(Ok(report))
            }
            Err(Failure::Files(cause)) => Ok(Err(cause)),
            Err(Failure::Fatal(cause)) => Err(Stopped::GaveUp(cause)),
        }
    }

    /// Tries the files as a batch of their own, and commits that if they load. Answers why they failed, if they did.
    async fn attempt(&mut self, files: &[File]) -> Result<Option<String>, Stopped> {
        let (client, stream, lease) = (self.client, self.stream, self.batch.lease.clone());
        let urls = files.iter().map(|file| file.url.clone()).collect();
        let request = PartRequest { batch: self.batch.id, lease: lease.clone(), urls };
        let part = patiently(|| client.part(stream, &request)).await.map_err(Stopped::Refused)?;
        let Report { failed, missing, superseded } = match self.hand_over(&part).await? {
            Ok(report) => report,
            Err(cause) => return Ok(Some(cause)),
        };
        let request = CommitRequest { batch: part.id, lease, failed, missing, superseded };
        patiently(|| client.commit(stream, &request)).await.map_err(Stopped::Refused)?;
        Ok(None)
    }

    /// Answers whether the file loaded.
    async fn attempt_alone(&mut self, file: &File) -> Result<bool, Stopped> {
        let cause = self.attempt(std::slice::from_ref(file)).await?;
        Ok(cause.map(|cause| self.found.failures.push((file.clone(), cause))).is_none())
    }
}

/// Fails if `patience` files, from all over the batch, fail by themselves before any loads.
pub async fn narrow(mut search: Search<'_, impl Handler>, retries: u32, patience: usize) -> Result<Narrowed, Stopped> {
    let mut rest = search.batch.files.clone();
    let mut tries = 0;
    let cause = loop {
        match search.hand_over(search.batch).await? {
            Ok(_) => return Ok(search.found),
            Err(cause) if tries == retries => break cause,
            Err(_) => tokio::time::sleep(FIRST_RETRY_DELAY * (1 << tries.min(8))).await,
        }
        tries += 1;
    };
    if rest.len() == 1 {
        search.found.failures.extend(rest.pop().map(|file| (file, cause.clone())));
    }
    while search.found.failures.len() < patience && !rest.is_empty() {
        let file = rest.remove(rest.len() * search.found.failures.len() / patience);
        if search.attempt_alone(&file).await? {
            break;
        }
    }
    if search.found.failures.len() >= patience {
        return Err(Stopped::GaveUp(format!("it fails on every file: {cause}")));
    }
    let mut parts = vec![&rest[..]];
    while let Some(files) = parts.pop() {
        match files {
            [] => {}
            [file] => _ = search.attempt_alone(file).await?,
            _ if search.attempt(files).await?.is_some() => {
                parts.extend([&files[files.len() / 2..], &files[..files.len() / 2]])
            }
            _ => {}
        }
    }
    Ok(search.found)
}
