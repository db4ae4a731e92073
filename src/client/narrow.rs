//! Finds the files at fault when a handler can only say that a batch failed.

use std::time::Duration;

use super::{Failure, Handler, Report};
use crate::model::wire::{Batch, File};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Narrowed {
    pub report: Report,
    /// The files that failed by themselves, and why.
    pub failures: Vec<(File, String)>,
}

struct Search<'a, H> {
    handler: &'a mut H,
    batch: &'a Batch,
    found: Narrowed,
}

impl<H: Handler> Search<'_, H> {
    /// Answers why the files failed, if they did.
    async fn attempt(&mut self, files: &[File]) -> Result<Option<String>, String> {
        match self.handler.load(self.batch, files).await {
            Ok(Report { failed, missing, superseded }) => {
                self.found.report.failed.extend(failed);
                self.found.report.missing.extend(missing);
                self.found.report.superseded.extend(superseded);
                Ok(None)
            }
            Err(Failure::Files(cause)) => Ok(Some(cause)),
            Err(Failure::Fatal(cause)) => Err(cause),
        }
    }

    /// Answers whether the file loaded.
    async fn attempt_alone(&mut self, file: &File) -> Result<bool, String> {
        let cause = self.attempt(std::slice::from_ref(file)).await?;
        Ok(cause.map(|cause| self.found.failures.push((file.clone(), cause))).is_none())
    }
}

/// Fails if `patience` files, from all over the batch, fail by themselves before any loads.
pub async fn narrow(
    handler: &mut impl Handler,
    batch: &Batch,
    retries: u32,
    patience: usize,
) -> Result<Narrowed, String> {
    let (mut search, mut rest) = (Search { handler, batch, found: Narrowed::default() }, batch.files.clone());
    let mut tries = 0;
    let cause = loop {
        match search.attempt(&rest).await? {
            None => return Ok(search.found),
            Some(cause) if tries == retries => break cause,
            Some(_) => tokio::time::sleep(FIRST_RETRY_DELAY * (1 << tries.min(8))).await,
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
        return Err(format!("it fails on every file: {cause}"));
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
