//! One pass over a stream's records. Each file goes through its stages by itself, so a slow one holds up no other;
//! whatever has come back from the store meanwhile shares the next commit.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::removal::{Removal, Stage, Verdict};
use super::setting::Setting;
use super::{PAUSE_FACTOR, SHORTEST_PAUSE, ledger, safety};
use crate::cache::{Inventory, Snapshot};
use crate::model::record::Record;
use crate::model::wire::{CleanupMode, CleanupOutcome, CleanupReport, FileState};
use crate::model::{Error, Result, Time};
use crate::stream::Stream;
use crate::stream::stored::{Records, StreamRow};

const CALLS_AT_ONCE: usize = 64;
const FILES_PER_SEARCH: usize = 500;
const REPORTED_FILES: usize = 100;
/// What a call that is under way gets once the pass is told to stop. Its intent is on disk, should it end later.
const STOP_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// A file that has failed is left alone until its pause is over.
    Routine,
    Requested,
    Rehearsal,
    /// A rehearsal of the first files, due or not.
    Preview,
}

pub struct Pass<'a> {
    stream: &'a Stream,
    setting: Arc<Setting>,
    purpose: Purpose,
    stop: Stop,
    places: Arc<Semaphore>,
    calls: JoinSet<Removal>,
    /// The keys that have a removal under way.
    busy: HashSet<String>,
    report: CleanupReport,
}

#[derive(Clone)]
struct Stop {
    stream_changed: CancellationToken,
    location_changed: CancellationToken,
}

impl Stop {
    fn is_asked(&self) -> bool {
        self.stream_changed.is_cancelled() || self.location_changed.is_cancelled()
    }

    async fn asked(&self) {
        tokio::select! {
            () = self.stream_changed.cancelled() => {}
            () = self.location_changed.cancelled() => {}
        }
    }
}

/// What one slice of the records holds.
struct Search {
    due: Vec<Removal>,
    next_due_at: Option<Time>,
    /// Files that have failed, and are not to be tried yet.
    pausing: u64,
    rest: Option<String>,
}

impl<'a> Pass<'a> {
    pub async fn begin(stream: &'a Stream, purpose: Purpose, stream_changed: CancellationToken) -> Result<Pass<'a>> {
        stream.rebind().await?;
        let setting = Arc::new(Setting::of(&stream.row()?, stream.sites())?);
        Ok(Pass {
            stream,
            stop: Stop { stream_changed, location_changed: setting.place.location.stop.clone() },
            setting,
            purpose,
            places: Arc::new(Semaphore::new(CALLS_AT_ONCE)),
            calls: JoinSet::new(),
            busy: HashSet::new(),
            report: CleanupReport::default(),
        })
    }

    pub async fn rehearse(mut self) -> Result<CleanupReport> {
        let mut after = None;
        loop {
            let Search { mut due, rest, .. } = self.search(after, self.purpose).await?;
            if self.purpose == Purpose::Preview {
                due.sort_by_key(|removal| removal.record.settled_at);
            }
            due.into_iter().for_each(|removal| self.note(removal));
            after = rest;
            if after.is_none() || self.purpose == Purpose::Preview {
                return Ok(self.report);
            }
        }
    }

    pub async fn run(mut self) -> Result<CleanupReport> {
        let started = Instant::now();
        let mut outcome = self.go_through_records(true).await;
        let mut pause = SHORTEST_PAUSE.max(started.elapsed());
        let mut look_again_at = tokio::time::Instant::now() + pause;
        while !self.calls.is_empty() {
            // Files fall due while the last calls take their time.
            let may_look = outcome.is_ok() && !self.stop.is_asked();
            tokio::select! {
                Some(returned) = self.calls.join_next() => self.commit_with_others(returned.ok()).await?,
                () = tokio::time::sleep_until(look_again_at), if may_look => {
                    let started = Instant::now();
                    outcome = self.go_through_records(false).await;
                    pause = SHORTEST_PAUSE.max(started.elapsed() * PAUSE_FACTOR).min(pause * 2);
                    look_again_at = tokio::time::Instant::now() + pause;
                }
            }
        }
        outcome?;
        if !self.stop.is_asked() && self.report.failed == 0 && self.stream.row()?.cleaning {
            let finishing = self.stream.update(|_, row| {
                row.cleaning = false;
                Ok(())
            });
            finishing.await?;
        }
        Ok(self.report)
    }

    /// Starts a removal for each file that is due. Only the first time does it count those that stay as they are.
    async fn go_through_records(&mut self, is_first: bool) -> Result<()> {
        let (mut after, purpose) = (None, if is_first { self.purpose } else { Purpose::Routine });
        while !self.stop.is_asked() {
            let Search { due, pausing, rest, .. } = self.search(after, purpose).await?;
            let (staying, mut due): (Vec<_>, Vec<_>) =
                due.into_iter().partition(|it| matches!(it.stage, Stage::Ended(_)));
            if is_first {
                self.report.failed += pausing;
                staying.into_iter().for_each(|removal| self.note(removal));
            }
            due.retain(|removal| !self.busy.contains(&removal.key));
            if due.iter().any(Removal::may_go) {
                let Some(checked) =
                    self.stop.stream_changed.run_until_cancelled(self.setting.check_preconditions()).await
                else {
                    break;
                };
                checked?;
            }
            self.busy.extend(due.iter().map(|removal| removal.key.clone()));
            self.advance(due).await?;
            while self.busy.len() > FILES_PER_SEARCH {
                let Some(returned) = self.calls.join_next().await else { break };
                self.commit_with_others(returned.ok()).await?;
            }
            after = rest;
            if after.is_none() {
                break;
            }
        }
        Ok(())
    }

    async fn search(&mut self, after: Option<String>, purpose: Purpose) -> Result<Search> {
        let (name, setting) = (self.stream.name.clone(), self.setting.clone());
        let searching = self.stream.cache.scan(move |view| {
            let row = StreamRow::load(view, &name)?;
            if !setting.is_in_force(&row) {
                return Err(Error::conflict("the stream was changed during the cleanup pass"));
            }
            let mut search = find_due(view, &row, &setting, purpose, after.as_deref())?;
            if !search.due.is_empty() {
                let mut due: Vec<_> = search.due.iter_mut().collect();
                safety::screen(view, &row, &setting, &mut due)?;
                safety::screen_for_moved_streams(view, &row, &mut due)?;
            }
            Ok(search)
        });
        let search = searching.await?;
        self.note_due_at(search.next_due_at);
        Ok(search)
    }

    async fn commit_with_others(&mut self, first: Option<Removal>) -> Result<()> {
        let mut returned = Vec::from_iter(first);
        while let Some(removal) = self.calls.try_join_next() {
            returned.extend(removal.ok());
        }
        self.advance(returned).await
    }

    /// Commits what must be on disk before the removals go on, and starts their next calls.
    async fn advance(&mut self, removals: Vec<Removal>) -> Result<()> {
        let (mut to_record, mut to_call): (Vec<_>, Vec<_>) =
            removals.into_iter().partition(|removal| matches!(removal.stage, Stage::Recording | Stage::Ended(_)));
        if !to_record.is_empty() {
            let setting = self.setting.clone();
            let recording = self.stream.update(move |txn, row| {
                ledger::record(txn, row, &setting, &mut to_record)?;
                Ok(to_record)
            });
            to_call.extend(recording.await?);
        }
        for removal in to_call {
            if matches!(removal.stage, Stage::Ended(_)) {
                self.busy.remove(&removal.key);
                self.note(removal);
            } else {
                self.calls.spawn(call(removal, self.setting.clone(), self.places.clone(), self.stop.clone()));
            }
        }
        Ok(())
    }

    fn note_due_at(&mut self, time: Option<Time>) {
        self.report.next_due_at = self.report.next_due_at.into_iter().chain(time).min();
    }

    fn note(&mut self, removal: Removal) {
        let outcome = match &removal.stage {
            Stage::Ended(Verdict::Removed | Verdict::RemovedFromAside) => match removal.destination() {
                Some(url) => {
                    self.report.moved += 1;
                    format!("moved to {url}")
                }
                None => {
                    self.report.deleted += 1;
                    "deleted".to_owned()
                }
            },
            Stage::Ended(Verdict::Kept(kept)) | Stage::Undoing(kept) => {
                self.report.kept += 1;
                format!("kept: {}", kept.reason())
            }
            Stage::Ended(Verdict::Failed(cause)) => {
                self.report.failed += 1;
                self.note_due_at(removal.record.setback.map(|setback| setback.retry_at));
                format!("failed: {cause}")
            }
            _ => match self.setting.target(&removal.key) {
                Some(target) => format!("would be moved to {target}"),
                None => "would be deleted".to_owned(),
            },
        };
        self.report.due += 1;
        if self.report.files.len() < REPORTED_FILES {
            self.report.files.push(CleanupOutcome {
                url: format!("{}{}", self.setting.place.location.url_base, removal.key),
                due_at: removal.record.settled_at.unwrap_or_default() + self.setting.clean_source.retention.0,
                outcome,
            });
        }
    }
}

/// Once the pass is told to stop, the only call that is still begun is one that puts a file back.
async fn call(mut removal: Removal, setting: Arc<Setting>, places: Arc<Semaphore>, stop: Stop) -> Removal {
    let _place = places.acquire().await;
    if stop.is_asked() && removal.may_go() {
        removal.keep_because("cleanup was stopped");
    }
    let cut_off = async {
        stop.asked().await;
        tokio::time::sleep(STOP_GRACE).await;
    };
    tokio::select! {
        () = removal.call_store(&setting) => {}
        () = cut_off => removal.stage = Stage::Ended(Verdict::Failed("cleanup was stopped during a call".into())),
    }
    removal
}

fn find_due(
    view: &Snapshot,
    row: &StreamRow,
    setting: &Setting,
    purpose: Purpose,
    after: Option<&str>,
) -> Result<Search> {
    let (binding, mode) = (&row.binding, setting.clean_source.mode);
    let now = if purpose == Purpose::Preview { Time::NEVER } else { setting.place.location.now() };
    let due_at = |record: &Record| {
        let is_eligible = mode != CleanupMode::Off && record.state == FileState::Committed && record.archive.is_none();
        let retained_until =
            record.settled_at.filter(|_| is_eligible).map(|time| time + setting.clean_source.retention.0);
        if record.is_half_removed() { Some(Time(0)) } else { retained_until }
    };
    let mut inventory = Inventory::open(view, binding.location)?;
    let mut search = Search { due: Vec::new(), next_due_at: None, pausing: 0, rest: None };
    search.rest =
        Records::open(view, row)?.slice(&binding.identity(&binding.prefix), after, |identity, record, _| {
            let (Some(key), Some(due_at)) = (binding.key(identity), due_at(&record)) else { return Ok(true) };
            let retry_at = record.setback.map(|setback| setback.retry_at).filter(|_| purpose == Purpose::Routine);
            let time = due_at.max(retry_at.unwrap_or(due_at));
            if time > now {
                search.next_due_at = search.next_due_at.into_iter().chain([time]).min();
                search.pausing += u64::from(due_at <= now);
            } else if record.is_half_removed() || inventory.get(key)?.is_some_and(|entry| entry.file.is_some()) {
                search.due.push(Removal::new(key.to_owned(), record, mode == CleanupMode::Move));
            }
            Ok(search.due.len() < FILES_PER_SEARCH)
        })?;
    Ok(search)
}
