//! The pages of streams and their batches.

use askama::Template;

use super::session::Submission;
use super::show::{Count, Relative, Word};
use super::{Frame, Page, ROWS, Visit, go_to, page};
use crate::model::wire::*;
use crate::server::extract::{Path, Query};

const BATCH_LINKS: u64 = 10;

#[derive(Template)]
#[template(path = "streams.html")]
struct List {
    frame: Frame,
    streams: Vec<StreamStatus>,
}

pub async fn list(Visit { access, frame }: Visit) -> Page {
    page(List { streams: access.streams().await?.streams, frame })
}

#[derive(Template)]
#[template(path = "stream.html")]
struct Stream {
    frame: Frame,
    stream: StreamStatus,
    latest_batches: Vec<u64>,
    /// The state that the list of files is narrowed to; empty for all.
    state: String,
    files: StreamFilePage,
    cleanup: Option<CleanupReport>,
}

pub async fn stream(
    Visit { access, frame }: Visit,
    Path(name): Path<String>,
    Query(query): Query<StreamFilesQuery>,
) -> Page {
    let (stream, state) = (access.stream_at_a_glance(&name).await?, query.state.word());
    let files = access.stream_files(&name, StreamFilesQuery { limit: Some(ROWS), ..query }).await?;
    let cleans = stream.options.clean_source.mode != CleanupMode::Off;
    let cleanup = if cleans { access.cleanup_preview(&name).await.ok() } else { None };
    let latest_batches = (stream.last_batch.saturating_sub(BATCH_LINKS) + 1..=stream.last_batch).rev().collect();
    page(Stream { frame, stream, latest_batches, state, files, cleanup })
}

pub async fn retry(Path(name): Path<String>, Submission(visit, fields): Submission) -> Page {
    let urls = fields.all("url").first().map(|url| vec![url.to_string()]);
    visit.access.retry(&name, RetryRequest { urls }).await?;
    go_to(&format!("/streams/{name}"))
}

#[derive(Template)]
#[template(path = "batch.html")]
struct OneBatch {
    frame: Frame,
    name: String,
    batch: Batch,
}

pub async fn batch(Visit { access, frame }: Visit, Path((name, id)): Path<(String, u64)>) -> Page {
    page(OneBatch { batch: access.batch(&name, id).await?, frame, name })
}
