//! The operations on triggers.

use std::sync::Arc;

use super::Access;
use super::streams::{COUNT_EACH, still_there};
use crate::config::Role;
use crate::model::cursor::{Opaque, PageCursor};
use crate::model::wire::*;
use crate::model::{Code, Error, Result, check_name};
use crate::stream::StreamRow;
use crate::trigger::{Trigger, TriggerRow};

impl Access {
    fn trigger_handle(&self, role: Role, name: &str) -> Result<Arc<Trigger>> {
        self.allow_role(role)?;
        let trigger = self.service.triggers.lock().get(name).cloned().ok_or_else(|| TriggerRow::missing(name))?;
        self.allow_path(role, &trigger.row()?.options.path).map(|()| trigger)
    }

    pub async fn triggers(&self) -> Result<Triggers> {
        let (names, mut triggers) = (Vec::from_iter(self.service.triggers.lock().keys().cloned()), Vec::new());
        for trigger in names.iter().filter_map(|name| self.trigger_handle(Role::Read, name).ok()) {
            triggers.extend(still_there(self.trigger_status(&trigger).await)?);
        }
        let (jobs, destinations) = self.trigger_choices();
        Ok(Triggers { triggers, jobs, destinations })
    }

    /// The jobs and destinations that a trigger can name.
    pub fn trigger_choices(&self) -> (Vec<String>, Vec<String>) {
        let config = &self.service.sites().config;
        (config.jobs.keys().cloned().collect(), config.destinations.keys().cloned().collect())
    }

    pub async fn trigger(&self, name: &str) -> Result<TriggerStatus> {
        self.trigger_status(&self.trigger_handle(Role::Read, name)?).await
    }

    async fn trigger_status(&self, trigger: &Arc<Trigger>) -> Result<TriggerStatus> {
        let (mut status, stream) = (trigger.status(COUNT_EACH).await?, trigger.stream.row()?);
        status.last_run.take_if(|run| !self.sees_run(&stream, run));
        Ok(status)
    }

    pub async fn put_trigger(&self, name: &str, options: TriggerOptions) -> Result<TriggerStatus> {
        self.folder(Role::Admin, &options.path)?;
        check_name("trigger", name)?;
        still_there(self.trigger_handle(Role::Admin, name))?;
        let (service, own_name) = (self.service.clone(), name.to_owned());
        // A caller who hangs up must not leave a trigger that is stored and not running.
        let defining = tokio::spawn(async move {
            let (_alone, trigger) = (service.editing_triggers.lock().await, service.trigger_handle(&own_name));
            trigger.put(options, false).await.map(|()| service.start_trigger(trigger))
        });
        defining.await.map_err(|_| Error::stopping())??;
        self.trigger(name).await
    }

    pub async fn delete_trigger(&self, name: &str) -> Result<Done> {
        let (service, trigger) = (self.service.clone(), self.trigger_handle(Role::Admin, name)?);
        let deleting = tokio::spawn(async move {
            let _alone = service.editing_triggers.lock().await;
            trigger.delete().await.map(|()| drop(service.triggers.lock().remove(&trigger.name)))
        });
        deleting.await.map_err(|_| Error::stopping())?.map(|()| Done::new(format!("the trigger {name} was deleted")))
    }

    pub async fn set_paused(&self, name: &str, paused: bool) -> Result<TriggerStatus> {
        self.trigger_handle(Role::Admin, name)?.set_paused(paused).await?;
        self.trigger(name).await
    }

    pub async fn run_trigger(&self, name: &str) -> Result<Done> {
        self.trigger_handle(Role::Admin, name)?
            .request_run()
            .await
            .map(|()| Done::new(format!("a run of {name} was requested")))
    }

    pub async fn retry_trigger(&self, name: &str) -> Result<Affected> {
        self.trigger_handle(Role::Admin, name)?.retry_parked().await
    }

    pub async fn trigger_files(&self, name: &str, query: StreamFilesQuery) -> Result<StreamFilePage> {
        self.files_of(self.trigger_handle(Role::Read, name)?.stream.clone(), query).await
    }

    pub async fn runs(&self, name: &str) -> Result<Runs> {
        let trigger = self.trigger_handle(Role::Read, name)?;
        let stream = trigger.stream.row()?;
        let reading = self.service.cache.read(move |view| TriggerRow::load(view, &trigger.name)?.runs(view, u64::MAX));
        let mut runs = reading.await?;
        runs.retain(|run| self.sees_run(&stream, run));
        Ok(Runs { runs })
    }

    pub fn run(&self, name: &str, id: u64) -> Result<Run> {
        let trigger = self.trigger_handle(Role::Read, name)?;
        let run = trigger.row()?.run(&self.service.cache.snapshot()?, id)?.run;
        if self.sees_run(&trigger.stream.row()?, &run) {
            return Ok(run);
        }
        Err(Error::new(Code::Forbidden, "the token's paths do not cover the path that the trigger had then"))
    }

    pub async fn run_files(&self, name: &str, id: u64, query: RunFilesQuery) -> Result<FilePage> {
        let (trigger, after) = (self.trigger_handle(Role::Read, name)?, PageCursor::after(query.cursor.as_deref())?);
        let after = after.map(|batch| batch.parse::<u64>()).transpose();
        let after =
            after.map_err(|_| Error::new(Code::CursorInvalid, "the cursor was not made by this call"))?.unwrap_or(0);
        let reading = self.service.cache.read(move |view| {
            let batches = TriggerRow::load(view, &trigger.name)?.run(view, id)?.batches;
            let (batch, stream) =
                (after.saturating_add(1).max(*batches.start()), StreamRow::load(view, &trigger.stream.name)?);
            let files = if batches.contains(&batch) { stream.members(view, batch)? } else { Vec::new() };
            Ok(FilePage {
                files,
                cursor: PageCursor { last_key: batch.to_string() }.encode(),
                more: batch < *batches.end(),
            })
        });
        let mut page = reading.await?;
        page.files.iter().try_for_each(|file| self.allow_file(&file.url))?;
        page.files.iter_mut().for_each(|file| self.within_sight(file));
        Ok(page)
    }

    pub async fn complete_run(&self, name: &str, id: u64, completion: Completion) -> Result<Done> {
        self.trigger_handle(Role::Consume, name)?
            .complete(id, completion)
            .await
            .map(|()| Done::new(format!("the end of run {id} is noted")))
    }
}
