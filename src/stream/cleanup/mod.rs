//! Moves or deletes files some time after their commit.

mod removal;
mod safety;

use std::time::{Duration, Instant};

use super::Stream;
use super::stored::{Records, StreamRow};
use crate::cache::Inventory;
use crate::config::AllowCleanup;
use crate::ingest::{Place, Sites, provider_error};
use crate::model::url::{Provider, StorageUrl};
use crate::model::wire::{CleanSource, CleanupMode, CleanupOutcome, CleanupReport, FileState};
use crate::model::{Error, Interval, Result, Time};
use removal::{Removal, Verdict};

const FILES_PER_ROUND: usize = 500;
const REPORTED_FILES: usize = 100;
/// A pass reads all of a stream's records, so the pause after one grows with the time that took.
const PAUSE_FACTOR: u32 = 20;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
/// For files that were kept or failed.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// Checks the setting, and answers the folder that files move to.
pub(super) fn destination(sites: &Sites, place: &Place, setting: &CleanSource) -> Result<Option<StorageUrl>> {
    let refuse = |why: &str| Err(Error::bad_request(format!("clean_source: {why}")));
    let given = match (setting.mode, &setting.move_destination) {
        (CleanupMode::Off, _) => return Ok(None),
        _ if place.location.config.allow_cleanup == AllowCleanup::No => {
            let refusal = Error::bad_request(format!("the location {} does not allow cleanup", place.location.name));
            return Err(refusal.hint("Set allow_cleanup = true for it in the configuration file."));
        }
        (CleanupMode::Delete, _) if setting.retention <= Interval::days(7) => {
            return refuse("delete needs a retention of more than 7 days");
        }
        (CleanupMode::Delete, _) => return Ok(None),
        (CleanupMode::Move, None) => return refuse("move needs a move_destination"),
        (CleanupMode::Move, Some(given)) => sites.config.folder(given)?,
    };
    if !given.same_bucket(&place.url) || given.provider == Provider::Local && given.device() != place.url.device() {
        return refuse("move_destination must be in the same bucket, container or file system as the stream's path");
    }
    if place.url.resolved().contains(&given.resolved()) {
        return refuse("move_destination must lie outside the stream's path");
    }
    Ok(Some(place.url.with_path(given.path)))
}

/// One pass's fixed surroundings.
struct Pass<'a> {
    stream: &'a Stream,
    sites: std::sync::Arc<Sites>,
    place: Place,
    setting: CleanSource,
    destination: Option<StorageUrl>,
}

impl Stream {
    pub(super) async fn run_cleanup(&self) {
        let (mut changed, mut sites) = (self.changed.subscribe(), self.sites.clone());
        loop {
            let mut next = Time::NEVER;
            if self.row().is_ok_and(|row| row.cleaning || row.options.clean_source.mode != CleanupMode::Off) {
                let started = Instant::now();
                let report = self.clean(false).await;
                let retry_at = self.cache.clock().now() + RETRY_AFTER;
                next = report.as_ref().map_or(retry_at, |report| {
                    report
                        .next_due_at
                        .into_iter()
                        .chain((report.kept + report.failed > 0).then_some(retry_at))
                        .min()
                        .unwrap_or(Time::NEVER)
                });
                let worked = report.as_ref().is_ok_and(|report| report.moved + report.deleted > 0);
                let failed = report.as_ref().ok().is_none_or(|report| report.failed > 0);
                tokio::time::sleep(match () {
                    () if failed => RETRY_AFTER / 3,
                    () if worked => SHORTEST_PAUSE,
                    () => SHORTEST_PAUSE.max(started.elapsed() * PAUSE_FACTOR),
                })
                .await;
            }
            tokio::select! {
                _ = changed.changed() => {}
                Ok(()) = sites.changed() => {}
                () = self.cache.clock().sleep_until(next) => {}
            }
        }
    }

    /// Deals with every file that is due.
    pub async fn clean(&self, dry_run: bool) -> Result<CleanupReport> {
        let _alone = if dry_run { None } else { Some(self.cleaning.lock().await) };
        let result = self.clean_all(dry_run).await;
        if !dry_run {
            *self.cleanup_problem.lock() = match &result {
                Ok(report) if report.failed == 0 => None,
                Ok(report) => Some(format!(
                    "cleanup failed for {} files, and tries again; `stream files` has the errors",
                    report.failed
                )),
                Err(error) => Some(format!("cleanup cannot run: {}", error.advice())),
            };
        }
        result
    }

    async fn pass(&self) -> Result<Pass<'_>> {
        self.rebind().await?;
        let (row, sites) = (self.row()?, self.sites());
        let (place, setting) = (self.place(&row)?, row.options.clean_source);
        Ok(Pass { stream: self, destination: destination(&sites, &place, &setting)?, sites, place, setting })
    }

    /// A dry run of one round of files, due or not, soonest first.
    pub async fn preview_cleanup(&self) -> Result<CleanupReport> {
        let (pass, mut report) = (self.pass().await?, CleanupReport::default());
        let mut next = pass.rehearse(pass.find_due(Time::NEVER, None, &mut report).await?.0).await?;
        next.sort_by_key(|removal| removal.record.settled_at);
        next.into_iter().for_each(|removal| pass.note(removal, &mut report));
        Ok(report)
    }

    async fn clean_all(&self, dry_run: bool) -> Result<CleanupReport> {
        let (pass, mut report, mut after) = (self.pass().await?, CleanupReport::default(), None);
        loop {
            let due;
            (due, after) = pass.find_due(self.cache.clock().now(), after, &mut report).await?;
            if !due.is_empty() {
                let removals = if dry_run { pass.rehearse(due).await? } else { pass.remove(due).await? };
                removals.into_iter().for_each(|removal| pass.note(removal, &mut report));
            }
            if after.is_none() {
                break;
            }
        }
        if !dry_run && report.failed == 0 && self.row()?.cleaning {
            self.update(|_, row| {
                row.cleaning = false;
                Ok(())
            })
            .await?;
        }
        Ok(report)
    }
}

impl Pass<'_> {
    /// The row, provided that it still says what this pass acts on.
    fn check_unchanged(row: StreamRow, place: &Place, setting: &CleanSource) -> Result<StreamRow> {
        let same = row.options.clean_source == *setting && row.binding.feed() == place.feed;
        if same { Ok(row) } else { Err(Error::conflict("the stream was changed during the cleanup pass")) }
    }

    async fn find_due(
        &self,
        now: Time,
        after: Option<String>,
        report: &mut CleanupReport,
    ) -> Result<(Vec<Removal>, Option<String>)> {
        let row = Self::check_unchanged(self.stream.row()?, &self.place, &self.setting)?;
        let mut next_due_at = report.next_due_at;
        let searching = self.stream.cache.scan(move |view| {
            let (binding, setting) = (&row.binding, &row.options.clean_source);
            let (mut inventory, mut due) = (Inventory::open(view, binding.location)?, Vec::new());
            let rest = Records::open(view, &row)?.slice(
                &binding.identity(&binding.prefix),
                after.as_deref(),
                |identity, record, _| {
                    let (key, half_done) = (binding.key(identity).unwrap_or_default(), record.is_half_removed());
                    let eligible = setting.mode != CleanupMode::Off
                        && record.state == FileState::Committed
                        && record.archive.is_none();
                    let due_at = record.settled_at.filter(|_| eligible).map(|time| time + setting.retention.0);
                    if half_done
                        || due_at.is_some_and(|at| at <= now)
                            && inventory.get(key)?.is_some_and(|entry| entry.file.is_some())
                    {
                        due.push(Removal::new(key.to_owned(), record));
                    }
                    next_due_at = next_due_at.into_iter().chain(due_at.filter(|at| *at > now)).min();
                    Ok(due.len() < FILES_PER_ROUND)
                },
            )?;
            Ok((due, rest, next_due_at))
        });
        let (due, rest, next_due_at) = searching.await?;
        report.next_due_at = next_due_at;
        Ok((due, rest))
    }

    async fn rehearse(&self, mut due: Vec<Removal>) -> Result<Vec<Removal>> {
        let (place, name) = (self.place.clone(), self.stream.name.clone());
        self.stream.cache.read(move |view| safety::screen(view, &name, &place, &mut due).map(|()| due)).await
    }

    async fn check_preconditions(&self) -> Result<()> {
        let location = &self.place.location;
        let waived =
            location.config.allow_cleanup == AllowCleanup::Unconditional || self.setting.mode == CleanupMode::Off;
        if waived || location.honours_preconditions(&self.sites.config.data_dir).await.map_err(provider_error)? {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "the store of {} ignores preconditions, so a file that was just rewritten could be removed",
            location.name
        ))
        .hint("Set allow_cleanup = \"unconditional\" if files there are never rewritten."))
    }

    fn note(&self, removal: Removal, report: &mut CleanupReport) {
        let moves = self.setting.mode == CleanupMode::Move;
        let target = || self.target(&removal.key).map(|url| url.to_string()).unwrap_or_default();
        let due_at = removal.record.settled_at.unwrap_or_default() + self.setting.retention.0;
        let outcome = match removal.verdict {
            Verdict::Undecided if moves => format!("would be moved to {}", target()),
            Verdict::Undecided => "would be deleted".to_owned(),
            Verdict::Removed => {
                let destination = removal.record.archive.and_then(|archive| archive.destination);
                *(if destination.is_some() { &mut report.moved } else { &mut report.deleted }) += 1;
                destination.map_or("deleted".to_owned(), |url| format!("moved to {url}"))
            }
            Verdict::Kept(why) => {
                report.kept += 1;
                format!("kept: {why}")
            }
            Verdict::Failed(cause) => {
                report.failed += 1;
                format!("failed: {cause}")
            }
        };
        report.due += 1;
        if report.files.len() < REPORTED_FILES {
            report.files.push(CleanupOutcome {
                url: format!("{}{}", self.place.location.url_base, removal.key),
                due_at,
                outcome,
            });
        }
    }

    fn target(&self, key: &str) -> Option<StorageUrl> {
        self.destination
            .as_ref()
            .map(|folder| folder.with_path(format!("{}{}", folder.path, &key[self.place.feed.prefix.len()..])))
    }
}
