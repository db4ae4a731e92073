//! One unbroken stretch of watching: turns reports into notices, a round at a time.
//!
//! Deletes and renames become notices in the order of their reports. What a file holds is found by looking at it, and
//! a look always shows the present. So a look is only used if no report on that file is still waiting: otherwise it
//! may show a later write than the reports taken in so far, and is made again in the next round.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::fs::inotify::ReadFlags;

use super::mounts::Mounts;
use super::reports::{Backlog, Report, Reports};
use super::tree::Tree;
use crate::model::disk::Coverage;
use crate::model::notice::{Action, IN_TRANSIT, Notice, Order, Progress, Sighting, Watched};
use crate::model::random_id;
use crate::provider::local::walk::Walk;
use crate::provider::local::{Folder, removal};
use crate::provider::{Message, Unreadable};

pub const MAX_REPORTS_PER_ROUND: usize = 10_000;
/// The halves of a rename are made together, so only what other processors did meanwhile lies between them.
const RENAME_SPAN: usize = 256;
/// The kernel reports a close an instant before it stops counting the writer.
const CLOSE_LAG: Duration = Duration::from_millis(50);
/// A folder can become readable with no report, as when its parent or its access list is changed.
const RETRY_UNREADABLE_EVERY: Duration = Duration::from_secs(1);
/// One round takes in the report of a stray file, and by the next it has been committed.
const MAX_POSTPONEMENTS: u8 = 2;

pub struct Session {
    folder: Arc<Folder>,
    pub reports: Arc<Reports>,
    pub tree: Tree,
    mounts: Mounts,
    /// Absent once the root has been moved or removed.
    root_identity: Option<(u64, u64)>,
    /// The files to look at, by key.
    due: BTreeMap<String, History>,
    /// The names whose files have just become an editor's backups.
    backed_up: HashSet<String>,
    /// New folders, whose first files came before their watch did.
    walks: Vec<Walk>,
    /// A file that left its name in a report before this one may have gone into a folder that had no watch yet.
    blind_until: u64,
    /// This round has such a stray file.
    has_strays: bool,
    retried_at: Instant,
    messages: Vec<Message>,
}

/// What has been reported of a file since the last look at it.
#[derive(Clone, Copy, Default)]
struct History {
    created: bool,
    wrote: bool,
    restamped: bool,
    moved_in: bool,
    /// A writer closed it, and nothing was written afterwards.
    closed_at: Option<Instant>,
    /// At that close, somebody else had it open.
    shared: bool,
    /// It was only met in a new folder.
    walked: bool,
    /// How often its look has been put off because it might be a stray file.
    postponements: u8,
}

impl Session {
    pub fn start(folder: Arc<Folder>) -> Result<Session> {
        let root_identity = Some(folder.root_identity()?);
        let mounts = Mounts::below(&folder.root.canonicalize()?);
        let reports = Reports::start()?;
        Ok(Session {
            tree: Tree::start(folder.clone(), reports.clone())?,
            folder,
            reports,
            mounts,
            root_identity,
            due: BTreeMap::new(),
            backed_up: HashSet::new(),
            walks: Vec::new(),
            blind_until: 0,
            has_strays: false,
            retried_at: Instant::now(),
            messages: Vec::new(),
        })
    }

    /// Reports have been lost, or there are folders that it does not know of.
    pub fn is_broken(&self) -> bool {
        self.reports.current().overflowed || self.mounts.have_changed()
    }

    /// It has files to look at that no further report will lead it to.
    pub fn is_behind(&self) -> bool {
        !self.walks.is_empty() || self.due.values().any(|history| history.postponements > 0)
    }

    pub fn has_looks_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn round(&mut self) -> Result<Vec<Message>> {
        self.has_strays = false;
        for (report, other_half) in self.take_reports() {
            self.take_in(&report, other_half.as_ref())?;
        }
        // When the root is removed with its files, their deletions get through first.
        if self.messages.is_empty() && Some(self.folder.root_identity()?) != self.root_identity {
            bail!("the folder {} was replaced or unmounted", self.folder.root.display());
        }
        self.retry_unreadable()?;
        self.walk_new_folders();
        self.look_at_due_files();
        Ok(std::mem::take(&mut self.messages))
    }

    /// The reports of this round, each rename with its second half.
    fn take_reports(&self) -> Vec<(Report, Option<Report>)> {
        let mut backlog = self.reports.current();
        let mut taken = Vec::new();
        while taken.len() < MAX_REPORTS_PER_ROUND {
            // A folder's files are found in the inventory, which must first hold all that happened to them before.
            let Some(report) = backlog.reports.pop_front_if(|next| taken.is_empty() || !moves_folder(next)) else {
                break;
            };
            let mut other_half = None;
            if report.flags.contains(ReadFlags::MOVED_FROM) {
                other_half = take_second_half(&mut backlog, &report);
                if other_half.is_none() && backlog.reports.len() < RENAME_SPAN {
                    drop(backlog);
                    self.await_renames_in(&report);
                    backlog = self.reports.current();
                    other_half = take_second_half(&mut backlog, &report);
                }
            }
            taken.push((report, other_half));
        }
        taken
    }

    /// A rename holds its folder's lock until it has made both reports, and reading the folder takes that lock.
    fn await_renames_in(&self, report: &Report) {
        if let Some(Ok(mut entries)) = self.tree.prefix(report.folder).map(|it| self.folder.path(it).read_dir()) {
            entries.next();
        }
    }

    fn key(&self, report: &Report) -> Option<String> {
        Some([self.tree.prefix(report.folder)?, report.name.to_str()?].concat())
    }

    fn take_in(&mut self, report: &Report, other_half: Option<&Report>) -> Result<()> {
        let flags = report.flags;
        if report.name.is_empty() {
            let folder_went = ReadFlags::DELETE_SELF | ReadFlags::MOVE_SELF | ReadFlags::IGNORED;
            if flags.intersects(folder_went) && self.tree.prefix(report.folder) == Some("") {
                self.root_identity = None;
            }
            if flags.contains(ReadFlags::IGNORED) {
                self.tree.forget(report.folder);
            }
            return Ok(());
        }
        let target = other_half.and_then(|half| self.key(half));
        let Some(key) = self.key(report) else {
            self.note_if_unnamed(report);
            return other_half.map_or(Ok(()), |half| self.take_in(half, None));
        };
        if let Some(half) = other_half {
            self.note_if_unnamed(half);
        }
        let is_stray = flags.contains(ReadFlags::MOVED_FROM) && target.is_none() && report.number < self.blind_until;
        if is_stray {
            let slash = if flags.contains(ReadFlags::ISDIR) { "/" } else { "" };
            self.has_strays = true;
            self.notify(
                Action::Renamed { from: format!("{key}{slash}") },
                format!("{IN_TRANSIT}{:x}{slash}", random_id()),
            );
        }
        if flags.contains(ReadFlags::ISDIR) {
            return self.folder_changed(flags, format!("{key}/"), target.map(|key| format!("{key}/")));
        }
        match target {
            Some(target) if target.strip_suffix('~') == Some(&key) => self.file_backed_up(key, target),
            Some(target) => self.file_renamed(key, target),
            None => self.file_changed(report, key),
        }
        Ok(())
    }

    fn note_if_unnamed(&mut self, report: &Report) {
        let appeared = report.flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
        if let Some(prefix) = self.tree.prefix(report.folder).filter(|_| appeared && report.name.to_str().is_none()) {
            let body = format!("{:?}", self.folder.path(prefix).join(&report.name));
            self.messages.push(Err(Unreadable { body, reason: "the name is not UTF-8".into() }));
        }
    }

    fn file_changed(&mut self, report: &Report, key: String) {
        let flags = report.flags;
        if flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
            self.folder.writing.lock().remove(&key);
            self.due.remove(&key);
            self.notify(Action::Removed { tag: None }, key);
        } else if flags.contains(ReadFlags::CREATE) {
            self.folder.writing.lock().insert(key.clone());
            // The name was free, even if the delete that freed it came before the watch began.
            if !self.backed_up.remove(&key) {
                self.notify(Action::Removed { tag: None }, key.clone());
            }
            self.due.insert(key, History { created: true, ..History::default() });
        } else if flags.contains(ReadFlags::MOVED_TO) {
            self.folder.writing.lock().remove(&key);
            self.notify(Action::Renamed { from: String::new() }, key.clone());
            self.due.insert(key, History { moved_in: true, ..History::default() });
        } else if flags.contains(ReadFlags::CLOSE_WRITE) {
            self.folder.writing.lock().remove(&key);
            let history = self.due.entry(key).or_default();
            (history.closed_at, history.shared) = (Some(Instant::now()), report.in_use);
        } else if flags.contains(ReadFlags::MODIFY) {
            self.file_written(key, report.in_use);
        } else if flags.contains(ReadFlags::ATTRIB) {
            self.due.entry(key).or_default().restamped = true;
        }
    }

    /// Setting a file's length or only its mtime is reported as a write too, and no close follows that.
    fn file_written(&mut self, key: String, in_use: bool) {
        let mut writing = self.folder.writing.lock();
        let is_known = writing.contains(&key) && !self.due.contains_key(&key);
        if is_known {
            return;
        }
        if in_use {
            writing.insert(key.clone());
        }
        let history = self.due.entry(key).or_default();
        (history.wrote, history.closed_at, history.moved_in, history.walked) = (true, None, false, false);
    }

    /// An editor saves by renaming the file to its backup's name, and writing a new one. That is an overwrite, so the
    /// name is not reported as free. If no file follows, a probe finds it gone.
    fn file_backed_up(&mut self, key: String, backup: String) {
        if self.backed_up.len() >= MAX_REPORTS_PER_ROUND {
            self.backed_up.clear();
        }
        self.folder.writing.lock().remove(&key);
        self.due.remove(&key);
        self.backed_up.insert(key.clone());
        self.notify(Action::Renamed { from: String::new() }, key);
        self.notify(Action::Renamed { from: String::new() }, backup.clone());
        self.due.insert(backup, History { moved_in: true, ..History::default() });
    }

    fn file_renamed(&mut self, from: String, to: String) {
        let mut writing = self.folder.writing.lock();
        // A writer that renames before it closes still has the file open, and its close will be reported.
        if writing.remove(&from) {
            writing.insert(to.clone())
        } else {
            writing.remove(&to)
        };
        drop(writing);
        let earlier = self.due.remove(&from).unwrap_or_default();
        self.due.insert(to.clone(), History { moved_in: true, walked: false, ..earlier });
        // When two files are exchanged, both names remain, and the reports do not say so.
        self.due.insert(from.clone(), History { walked: true, ..History::default() });
        let is_put_back = self.folder.path(&from) == removal::aside(&self.folder.path(&to));
        self.notify(Action::Renamed { from: if is_put_back { to.clone() } else { from } }, to);
    }

    fn folder_changed(&mut self, flags: ReadFlags, prefix: String, target: Option<String>) -> Result<()> {
        if flags.contains(ReadFlags::MOVED_FROM) {
            self.folder_moved(&prefix, target.as_deref());
            if let Some(target) = target {
                self.add_folder(target)?;
            }
            // It is there still if two folders were exchanged.
            if self.folder.path(&prefix).is_dir() {
                self.add_folder(prefix)?;
            }
        } else if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            self.add_folder(prefix)?;
        } else if flags.intersects(ReadFlags::ATTRIB | ReadFlags::DELETE) && self.tree.retry(&prefix)? {
            self.walks.push(Walk::new(self.folder.clone(), prefix));
        }
        Ok(())
    }

    fn folder_moved(&mut self, from: &str, to: Option<&str>) {
        self.tree.move_folder(from, to);
        let renamed = |key: &str| to.map(|to| format!("{to}{}", &key[from.len()..]));
        let moved: Vec<_> = self.due.extract_if(.., |key, _| key.starts_with(from)).collect();
        self.due.extend(moved.into_iter().filter_map(|(key, history)| Some((renamed(&key)?, history))));
        let mut writing = self.folder.writing.lock();
        let moved: Vec<_> = writing.extract_if(|key| key.starts_with(from)).collect();
        writing.extend(moved.iter().filter_map(|key| renamed(key)));
        drop(writing);
        match to {
            Some(to) => self.notify(Action::Renamed { from: from.to_owned() }, to.to_owned()),
            None => self.notify(Action::FolderRemoved, from.to_owned()),
        }
    }

    fn add_folder(&mut self, prefix: String) -> Result<()> {
        self.tree.watch_below(prefix.clone())?;
        self.blind_until = self.reports.current().added;
        self.walks.push(Walk::new(self.folder.clone(), prefix));
        Ok(())
    }

    fn retry_unreadable(&mut self) -> Result<()> {
        if self.retried_at.elapsed() < RETRY_UNREADABLE_EVERY {
            return Ok(());
        }
        for prefix in self.tree.unreadable() {
            if self.tree.retry(&prefix)? {
                self.walks.push(Walk::new(self.folder.clone(), prefix));
            }
        }
        self.retried_at = Instant::now();
        Ok(())
    }

    fn walk_new_folders(&mut self) {
        while self.due.len() < MAX_REPORTS_PER_ROUND {
            let Some(mut walk) = self.walks.pop() else { return };
            let page = walk.next_page();
            for (key, _) in page.rows {
                self.due.entry(key).or_insert(History { walked: true, ..History::default() });
            }
            if !page.last {
                self.walks.push(walk);
            }
        }
    }

    fn look_at_due_files(&mut self) {
        if self.due.is_empty() {
            return;
        }
        let mut due = std::mem::take(&mut self.due);
        if self.has_strays || self.may_have_strays_waiting() {
            self.due.extend(due.extract_if(.., |_, history| history.postponements < MAX_POSTPONEMENTS));
            self.due.values_mut().for_each(|history| history.postponements += 1);
        }
        let looks: Vec<_> = due.into_iter().map(|(key, history)| (self.look(&key, history), key, history)).collect();
        let (newer_files, moved_folders) = self.waiting_reports();
        for (sighting, key, history) in looks {
            let overtaken = newer_files.contains(&key) || moved_folders.iter().any(|prefix| key.starts_with(prefix));
            let writing = sighting.as_ref().is_some_and(|seen| seen.progress == Progress::Writing);
            let close_may_lag = writing && history.closed_at.is_some_and(|at| at.elapsed() < CLOSE_LAG);
            // That a file is being written is safe to say early, and its reports may never pause.
            let is_usable =
                if overtaken { writing && history.wrote && history.closed_at.is_none() } else { !close_may_lag };
            if !is_usable {
                self.due.insert(key, History { postponements: 0, ..history });
            } else if sighting.is_some() || !history.walked {
                // While a file is in `writing`, its further writes are not followed: its close is.
                let mut open_files = self.folder.writing.lock();
                if writing && history.wrote && history.closed_at.is_none() {
                    open_files.insert(key.clone());
                }
                let wrote = history.wrote || (writing && open_files.contains(&key));
                drop(open_files);
                self.notify(Action::Watched(Watched { wrote, restamped: history.restamped, sighting }), key);
            }
        }
    }

    fn may_have_strays_waiting(&self) -> bool {
        let backlog = self.reports.current();
        let mut from_blind_time = backlog.reports.iter().take_while(|report| report.number < self.blind_until);
        from_blind_time.any(|report| report.flags.contains(ReadFlags::MOVED_FROM))
    }

    /// The keys, and the prefixes of moved folders, that reports not yet taken in concern.
    fn waiting_reports(&self) -> (HashSet<String>, Vec<String>) {
        let (mut files, mut folders) = (HashSet::new(), Vec::new());
        let backlog = self.reports.current();
        if backlog.overflowed {
            folders.push(String::new());
        }
        for report in &backlog.reports {
            let Some(key) = self.key(report) else { continue };
            if !report.flags.contains(ReadFlags::ISDIR) {
                files.insert(key);
            } else if report.flags.intersects(ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO | ReadFlags::DELETE) {
                folders.push(format!("{key}/"));
            }
        }
        (files, folders)
    }

    fn look(&self, key: &str, history: History) -> Option<Sighting> {
        let mut seen = self.folder.look(key, Coverage::Spread, &[]).ok()??;
        let look = seen.disk.as_deref()?;
        let made_by_link = history.created && !history.wrote && (look.linked || seen.size > 0);
        if made_by_link && self.folder.writing.lock().remove(key) {
            return self.look(key, history);
        }
        // A file that has only been created is not finished, even with no writer: its `open` may not have returned.
        let closed_by_all = history.closed_at.is_some() && (look.has_no_writer || !history.shared);
        let found_idle = history.walked && look.has_no_writer && !look.linked;
        if seen.progress != Progress::Writing && (closed_by_all || history.moved_in || found_idle) {
            seen.progress = Progress::Finished;
        }
        Some(seen)
    }

    fn notify(&mut self, action: Action, key: String) {
        self.messages.push(Ok(vec![Notice { order: Order::Live, ..Notice::new(action, "", key) }]));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.folder.writing.lock().clear();
    }
}

fn moves_folder(report: &Report) -> bool {
    report.flags.contains(ReadFlags::MOVED_FROM | ReadFlags::ISDIR)
}

fn take_second_half(backlog: &mut Backlog, first: &Report) -> Option<Report> {
    let is_second = |report: &Report| report.flags.contains(ReadFlags::MOVED_TO) && report.cookie == first.cookie;
    let place = backlog.reports.iter().take(RENAME_SPAN).position(is_second)?;
    backlog.reports.remove(place)
}
