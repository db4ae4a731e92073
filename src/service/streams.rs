//! The operations on streams.

use std::sync::Arc;

use super::{Access, page_size};
use crate::config::Role;
use crate::model::cursor::{Opaque, PageCursor};
use crate::model::wire::*;
use crate::model::{Code, Error, Result, check_name};
use crate::stream::{Stream, StreamRow};
use crate::trigger::STREAM_PREFIX;

/// How far a backlog is counted for one consumer, and for each of many.
pub(super) const COUNT_ONE: u64 = 1_000_000;
pub(super) const COUNT_EACH: u64 = 20_000;

/// Whoever changes a stream that cleans up decides which files are removed.
fn role_to_change(options: &StreamOptions) -> Role {
    if options.clean_source.mode == CleanupMode::Off { Role::Consume } else { Role::Admin }
}

/// Drops the answers for consumers that were deleted while a list of them was being made.
pub(super) fn still_there<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if error.code == Code::NotFound { Ok(None) } else { Err(error) })
}

impl Access {
    fn stream_with_row(&self, role: Role, name: &str) -> Result<(Arc<Stream>, StreamRow)> {
        self.allow_role(role)?;
        check_name("stream", name)?;
        let row = StreamRow::load(&self.service.cache.snapshot()?, name)?;
        self.allow_path(role, &row.options.path).map(|()| (self.service.streams.handle(name), row))
    }

    fn stream_handle(&self, role: Role, name: &str) -> Result<Arc<Stream>> {
        Ok(self.stream_with_row(role, name)?.0)
    }

    fn stream_to_change(&self, name: &str) -> Result<Arc<Stream>> {
        let (stream, row) = self.stream_with_row(Role::Consume, name)?;
        self.allow_role(role_to_change(&row.options)).map(|()| stream)
    }

    async fn stream_status(&self, stream: &Arc<Stream>, count_up_to: Option<u64>) -> Result<StreamStatus> {
        // The row comes first, so that the counts that it has are not later than the status's.
        let row = stream.row()?;
        let mut status = stream.status(count_up_to).await?;
        status.head = self.own_head(stream, status.head);
        Ok(self.own_part_of_stream(&row, status))
    }

    pub async fn streams(&self) -> Result<Streams> {
        let mut streams = Vec::new();
        for row in self.service.cache.read(StreamRow::all).await? {
            if !row.name.starts_with(STREAM_PREFIX) && self.allow_path(Role::Read, &row.options.path).is_ok() {
                streams.extend(still_there(
                    self.stream_status(&self.service.streams.handle(&row.name), Some(COUNT_EACH)).await,
                )?);
            }
        }
        Ok(Streams { streams })
    }

    pub async fn stream(&self, name: &str) -> Result<StreamStatus> {
        let stream = self.stream_handle(Role::Read, name)?;
        stream.prepare_drain().await?;
        self.stream_status(&stream, Some(COUNT_ONE)).await
    }

    /// Like [`Access::stream`], but quick however long the backlog is.
    pub async fn stream_at_a_glance(&self, name: &str) -> Result<StreamStatus> {
        self.stream_status(&self.stream_handle(Role::Read, name)?, Some(COUNT_EACH)).await
    }

    pub async fn put_stream(&self, name: &str, options: StreamOptions) -> Result<StreamStatus> {
        self.allow_role(Role::Consume)?;
        check_name("stream", name)?;
        if options.path.is_empty() {
            return Err(Error::bad_request("a stream needs a `path`"));
        }
        self.folder(Role::Consume, &options.path)?;
        let old = StreamRow::find(&self.service.cache.snapshot()?, name)?.map(|row| row.options);
        old.iter().try_for_each(|old| self.allow_path(Role::Consume, &old.path))?;
        let include_existing_files =
            options.include_existing_files.or(old.as_ref().and_then(|old| old.include_existing_files));
        if old != Some(StreamOptions { include_existing_files, ..options.clone() }) {
            old.iter().chain([&options]).try_for_each(|options| self.allow_role(role_to_change(options)))?;
            let destination =
                options.clean_source.move_destination.iter().filter(|_| options.clean_source.mode == CleanupMode::Move);
            destination.into_iter().try_for_each(|folder| self.allow_path(Role::Admin, folder))?;
            StreamRow::check(&self.service.sites(), &options)?;
            let (service, stream) = (self.service.clone(), self.service.streams.handle(name));
            // A caller who hangs up must not leave a stream that is stored and not tended.
            let defining =
                tokio::spawn(async move { stream.put(options).await.map(|()| service.in_background(stream.tend())) });
            defining.await.map_err(|_| Error::stopping())??;
        }
        let stream = self.service.streams.handle(name);
        stream.prepare_drain().await?;
        self.stream_status(&stream, None).await
    }

    pub async fn delete_stream(&self, name: &str) -> Result<Done> {
        self.stream_to_change(name)?.delete().await.map(|()| Done::new(format!("the stream {name} was deleted")))
    }

    pub async fn next(&self, name: &str, request: NextRequest) -> Result<Next> {
        let (stream, wait) = (self.stream_handle(Role::Consume, name)?, request.wait.unwrap_or_default().duration());
        let mut next = stream.next(request.until, wait, &|url| self.sees(url)).await?;
        next.head = self.own_head(&stream, next.head);
        next.batch.iter_mut().flat_map(|batch| &mut batch.files).for_each(|file| self.within_sight(file));
        Ok(next)
    }

    pub async fn batch(&self, name: &str, id: u64) -> Result<Batch> {
        let stream = self.stream_handle(Role::Read, name)?;
        let mut batch =
            self.service.cache.read(move |view| StreamRow::load(view, &stream.name)?.batch(view, id)).await?;
        // It may date from when the stream had another path.
        batch.files.iter().try_for_each(|file| self.allow_file(&file.url))?;
        batch.files.iter_mut().for_each(|file| self.within_sight(file));
        if self.role < Role::Consume {
            batch.lease.clear();
        }
        Ok(batch)
    }

    pub(super) fn allow_file(&self, url: &str) -> Result<()> {
        self.allow_everywhere(Role::Read).or_else(|_| self.allow(Role::Read, &self.service.sites().config.url(url)?))
    }

    pub async fn commit(&self, name: &str, request: CommitRequest) -> Result<Done> {
        let done = Done::new(format!("batch {} is committed", request.batch));
        self.stream_handle(Role::Consume, name)?.commit(request).await.map(|()| done)
    }

    pub async fn renew(&self, name: &str, request: LeaseRequest) -> Result<Lease> {
        self.stream_handle(Role::Consume, name)?.renew(request).await
    }

    pub async fn take_part(&self, name: &str, request: PartRequest) -> Result<Batch> {
        let mut part = self.stream_handle(Role::Consume, name)?.take_part(request).await?;
        part.files.iter_mut().for_each(|file| self.within_sight(file));
        Ok(part)
    }

    pub async fn release(&self, name: &str, request: LeaseRequest) -> Result<Done> {
        let done = Done::new(format!("batch {} is released", request.batch));
        self.stream_handle(Role::Consume, name)?.release(request).await.map(|()| done)
    }

    pub async fn stream_files(&self, name: &str, query: StreamFilesQuery) -> Result<StreamFilePage> {
        self.files_of(self.stream_handle(Role::Read, name)?, query).await
    }

    pub(super) async fn files_of(&self, stream: Arc<Stream>, query: StreamFilesQuery) -> Result<StreamFilePage> {
        let (limit, after) = (page_size(query.limit)?, PageCursor::after(query.cursor.as_deref())?);
        let whole_history = self.allow_everywhere(Role::Read).is_ok();
        let reading = self.service.cache.read(move |view| {
            StreamRow::load(view, &stream.name)?.files(view, query.state, after, limit, whole_history)
        });
        let (mut files, last, more) = reading.await?;
        files.iter_mut().for_each(|record| self.within_sight(&mut record.file));
        Ok(StreamFilePage { files, cursor: PageCursor { last_key: last.unwrap_or_default() }.encode(), more })
    }

    pub async fn retry(&self, name: &str, request: RetryRequest) -> Result<Affected> {
        self.stream_handle(Role::Consume, name)?.retry(request.urls).await
    }

    pub async fn import(&self, name: &str, request: ImportRequest) -> Result<Affected> {
        self.stream_to_change(name)?.import(request.urls).await
    }

    pub async fn replay(&self, name: &str, request: ReplayRequest) -> Result<Affected> {
        self.stream_handle(Role::Consume, name)?.replay(request).await
    }

    /// Without `wait` the pass is only started. An admin has set what it removes, so a consumer may hurry it.
    pub async fn clean(
        &self,
        name: &str,
        CleanupQuery { wait, dry_run }: CleanupQuery,
    ) -> Result<Option<CleanupReport>> {
        let stream = self.stream_handle(if dry_run { Role::Read } else { Role::Consume }, name)?;
        let passing = self.service.stop.clone().run_until_cancelled_owned(async move { stream.clean(dry_run).await });
        let pass = self.service.tasks.spawn(passing);
        if wait || dry_run { pass.await.ok().flatten().ok_or_else(Error::stopping)?.map(Some) } else { Ok(None) }
    }

    /// Some of the files that cleanup will remove, and when.
    pub async fn cleanup_preview(&self, name: &str) -> Result<CleanupReport> {
        self.stream_handle(Role::Read, name)?.preview_cleanup().await
    }
}
