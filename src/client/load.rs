//! The loader's loop: lease a batch, hand it over while renewing the lease, and commit.

use std::ops::ControlFlow;
use std::time::Duration;

use super::narrow::{Narrowed, Search, Stopped, narrow};
use super::{Client, patiently};
use crate::model::time::Wait;
use crate::model::wire::{
    Batch, CommitRequest, File, LeaseRequest, NextRequest, Presence, Reported, RetryRequest, StreamOptions,
};
use crate::model::{Code, Error, Interval, Result};

const LONG_POLL: Interval = Interval::seconds(30);
/// Short, so that progress can say what an available-now run is waiting for.
const DRAIN_POLL: Interval = Interval::seconds(1);

#[derive(Clone, Debug)]
pub struct LoadOptions {
    /// Stop after what was there at the start.
    pub available_now: bool,
    /// How often a batch that fails is tried again whole, before it is narrowed down.
    pub retries: u32,
    /// When this many files in a row fail, the worker is taken to be at fault.
    pub give_up_after: usize,
}

impl Default for LoadOptions {
    fn default() -> Self {
        LoadOptions { available_now: false, retries: 2, give_up_after: 5 }
    }
}

/// The files of a batch that were not loaded, by URL.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub failed: Vec<Reported>,
    pub missing: Vec<Reported>,
    pub superseded: Vec<Reported>,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// None of the files was loaded, and any of them may be the cause.
    Files(String),
    /// No other files would fare better.
    Fatal(String),
}

#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Progress {
    pub batches: u64,
    pub files: u64,
    pub bytes: u64,
    pub parked: u64,
    pub missing: u64,
    #[serde(skip)]
    pub waiting_for: Option<String>,
}

pub trait Handler {
    /// Loads the batch's `files`. A batch that fails is narrowed down in parts, each a batch with an id of its own.
    /// The future is dropped if the lease is lost. After a failure it may be called with no files, to tell a broken
    /// sink from a bad file.
    fn load(&mut self, batch: &Batch, files: &[File]) -> impl Future<Output = Result<Report, Failure>>;

    fn progress(&mut self, _progress: &Progress) {}
}

/// One run of the loop.
struct Loader<'a, H> {
    client: &'a Client,
    name: &'a str,
    options: &'a LoadOptions,
    handler: &'a mut H,
    progress: Progress,
    /// Files parked since the last one that loaded. If the worker turns out to be at fault, they are offered again.
    suspects: Vec<String>,
    /// The last batch that failed throughout, and why.
    failure: Option<(Batch, String)>,
}

impl Client {
    /// Creates or updates the stream, and loads its batches. Ends when `stop` does, after releasing its batch.
    pub async fn load(
        &self,
        name: &str,
        stream: &StreamOptions,
        options: &LoadOptions,
        handler: &mut impl Handler,
        stop: impl Future<Output = ()>,
    ) -> Result<Progress> {
        let status = self.put_stream(name, stream).await?;
        let (progress, suspects, failure) = Default::default();
        let (mut loader, mut stop) =
            (Loader { client: self, name, options, handler, progress, suspects, failure }, std::pin::pin!(stop));
        loop {
            let wait = if options.available_now || loader.failure.is_some() { DRAIN_POLL } else { LONG_POLL };
            let request = NextRequest { wait: Some(Wait(wait)), until: options.available_now.then_some(status.head) };
            let next = tokio::select! {
                biased;
                () = &mut stop => return Ok(loader.progress),
                next = patiently(|| self.next(name, &request)) => next?,
            };
            loader.progress.waiting_for = next.waiting_for;
            match next.batch {
                Some(batch) => match loader.work(batch, &mut stop).await? {
                    ControlFlow::Break(()) => return Ok(loader.progress),
                    ControlFlow::Continue(()) => {}
                },
                None if !next.pending => {
                    loader.judge_suspects(status.counts.committed > 0).await?;
                    if options.available_now {
                        return Ok(loader.progress);
                    }
                }
                None => {}
            }
            loader.handler.progress(&loader.progress);
        }
    }

    /// Ends only when the lease is gone.
    async fn keep_lease(&self, name: &str, lease: &LeaseRequest, seconds: f64) -> Error {
        loop {
            tokio::time::sleep(Duration::from_secs_f64(seconds / 3.0)).await;
            if let Err(error) = patiently(|| self.renew(name, lease)).await {
                return error;
            }
        }
    }
}

impl<H: Handler> Loader<'_, H> {
    /// Breaks if told to stop.
    async fn work(&mut self, batch: Batch, stop: impl Future<Output = ()>) -> Result<ControlFlow<()>> {
        let (client, lease) = (self.client, LeaseRequest { batch: batch.id, lease: batch.lease.clone() });
        let patience = self.options.give_up_after.saturating_sub(self.suspects.len()).max(1);
        let search =
            Search { client, stream: self.name, handler: self.handler, batch: &batch, found: Narrowed::default() };
        let narrowed = tokio::select! {
            biased;
            () = stop => None,
            narrowed = narrow(search, self.options.retries, patience) => Some(narrowed),
            lost = client.keep_lease(self.name, &lease, batch.lease_seconds) => {
                tracing::warn!("{lost}; leaving it to its new worker");
                return Ok(ControlFlow::Continue(()));
            }
        };
        match narrowed {
            Some(Ok(narrowed)) => self.commit(batch, narrowed).await.map(ControlFlow::Continue),
            Some(Err(Stopped::Refused(error))) if error.code == Code::LeaseLost => {
                tracing::warn!("{error}; leaving it to its new worker");
                Ok(ControlFlow::Continue(()))
            }
            unfinished => {
                let _lapses_anyway = client.release(self.name, &lease).await;
                match unfinished {
                    Some(Err(Stopped::GaveUp(cause))) => Err(self.give_up(&cause).await?),
                    Some(Err(Stopped::Refused(error))) => Err(error),
                    _ => Ok(ControlFlow::Break(())),
                }
            }
        }
    }

    async fn commit(&mut self, batch: Batch, Narrowed { mut report, failures }: Narrowed) -> Result<()> {
        let mut culprits = Vec::new();
        for (file, cause) in failures {
            // A bare failure does not say that the file was gone or rewritten, but the service may know.
            match patiently(|| self.client.explain(&file.url)).await? {
                known if known.state == Presence::Deleted => report.missing.push(Reported::Url(file.url)),
                known if known.file.as_ref().is_some_and(|now| is_other_content(now, &file)) => {
                    report.superseded.push(Reported::Url(file.url))
                }
                _ => culprits.push((file.url, cause)),
            }
        }
        let Report { mut failed, missing, superseded } = report;
        failed.extend(
            culprits.iter().map(|(url, cause)| Reported::Detailed { url: url.clone(), error: Some(cause.clone()) }),
        );
        let request = CommitRequest { batch: batch.id, lease: batch.lease.clone(), failed, missing, superseded };
        match patiently(|| self.client.commit(self.name, &request)).await {
            Err(error) if error.code == Code::LeaseLost => {
                tracing::warn!("{error}; another worker loads it again");
                return Ok(());
            }
            committed => committed?,
        };
        let (parked, missing, progress) = (request.failed.len(), request.missing.len(), &mut self.progress);
        let loaded = batch.files.len().saturating_sub(parked + missing + request.superseded.len());
        progress.batches += 1;
        progress.files += loaded as u64;
        let left_out: std::collections::HashSet<_> = [request.failed, request.missing, request.superseded]
            .into_iter()
            .flatten()
            .map(|it| it.into_parts().0)
            .collect();
        progress.bytes +=
            batch.files.iter().filter(|file| !left_out.contains(&file.url)).map(|file| file.size).sum::<u64>();
        (progress.parked, progress.missing) = (progress.parked + parked as u64, progress.missing + missing as u64);
        if loaded > 0 {
            (self.suspects, self.failure) = (Vec::new(), None);
        } else if let Some((_, cause)) = culprits.last() {
            self.failure = Some((batch, cause.clone()));
            self.suspects.extend(culprits.into_iter().map(|(url, _)| url));
        }
        Ok(())
    }

    /// With no other file left to try, decides whether the files or the worker are at fault.
    async fn judge_suspects(&mut self, stream_has_loaded: bool) -> Result<()> {
        let Some((batch, cause)) = self.failure.take() else { return Ok(()) };
        let blameless = match (self.progress.files > 0, self.suspects.len() == 1) {
            (true, true) => true,
            (false, alone) if !(alone && stream_has_loaded) => false,
            _ => self.handler.load(&batch, &[]).await.is_ok(),
        };
        if blameless { Ok(()) } else { Err(self.give_up(&format!("it fails on every file: {cause}")).await?) }
    }

    async fn give_up(&mut self, cause: &str) -> Result<Error> {
        if !self.suspects.is_empty() {
            let request = RetryRequest { urls: Some(std::mem::take(&mut self.suspects)) };
            patiently(|| self.client.retry(self.name, &request)).await?;
        }
        Ok(Error::conflict(format!("the worker stopped, since {cause}"))
            .hint("No file was parked for this. Fix the cause and start again."))
    }
}

fn is_other_content(now: &File, offered: &File) -> bool {
    now.version != offered.version || now.discovered_at != offered.discovered_at
}
