//! The operating system's reports on a folder, as a queue of notices.
//!
//! Reports are gathered by key and the file is looked at once for all of them, so a notice describes it as it is.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use async_trait::async_trait;
use notify::event::{AccessKind, AccessMode, CreateKind, ModifyKind, RemoveKind, RenameMode};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::walk::Walk;
use super::{Folder, writers};
use crate::model::notice::{Action, Notice, Order, Sighting, Write};
use crate::provider::{Capacity, Delivery, Message, Queue, QueueFacts, Unreadable};

/// Past this many unread reports the rest are dropped, and a listing makes up for them.
const MAX_WAITING_REPORTS: usize = 200_000;
const MAX_REPORTS_PER_DELIVERY: usize = 10_000;
/// How often an idle watch makes sure that its root is still the same.
const ROOT_CHECK: Duration = Duration::from_millis(250);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// Only inotify reports that a writer has closed a file. Elsewhere every file waits to settle.
const REPORTS_CLOSE: bool = cfg!(target_os = "linux");

pub struct Watch {
    folder: Arc<Folder>,
    session: Arc<Mutex<Option<Session>>>,
    /// Reaches the session, which is locked while it waits.
    inbox: Arc<Mutex<Option<mpsc::SyncSender<Report>>>>,
}

enum Report {
    Change(notify::Result<Event>),
    /// Goes through the queue twice: the second time behind all that the kernel had when it first came.
    Flush {
        done: oneshot::Sender<()>,
        again: bool,
    },
}

impl Watch {
    pub(super) fn new(folder: Arc<Folder>) -> Watch {
        Watch { folder, session: Arc::default(), inbox: Arc::default() }
    }
}

#[async_trait]
impl Queue for Watch {
    fn capacity(&self) -> Capacity {
        Capacity { batch: MAX_REPORTS_PER_DELIVERY, receivers: 1 }
    }

    async fn receive(&self, _patient: bool) -> Result<Delivery> {
        let (folder, shared, inbox) = (self.folder.clone(), self.session.clone(), self.inbox.clone());
        let receiving = tokio::task::spawn_blocking(move || {
            let mut session = shared.lock();
            let Some(running) = session.as_mut().filter(|running| !running.overflowed.load(Ordering::Relaxed)) else {
                // After an overflow new folders may have gone unreported too, so the watch starts afresh.
                *session = None;
                *inbox.lock() = Some(session.insert(Session::start(folder)?).sender.clone());
                return Ok((Delivery { gap: true, ..Delivery::default() }, Vec::new()));
            };
            let flushed = |running: &mut Session| {
                if running.walks.is_empty() { std::mem::take(&mut running.flushes) } else { Vec::new() }
            };
            running.receive().map(|delivery| (delivery, flushed(running))).inspect_err(|_| *session = None)
        });
        let (mut delivery, flushed) = receiving.await??;
        // Nothing can be delivered again, so notices that are not committed must be made up for by a listing.
        let mut unacknowledged = Unacknowledged(Some(self.session.clone()));
        delivery.acknowledge = Some(Box::pin(async move {
            unacknowledged.disarm();
            drop(flushed);
            Ok(())
        }));
        Ok(delivery)
    }

    async fn flush(&self) {
        let (done, dropped) = oneshot::channel();
        self.inbox.lock().as_ref().map(|inbox| inbox.try_send(Report::Flush { done, again: true }).is_ok());
        let _ = tokio::time::timeout(FLUSH_TIMEOUT, dropped).await;
    }

    async fn inspect(&self) -> Result<QueueFacts> {
        self.folder.root_identity().map(|_| QueueFacts::default())
    }
}

/// Ends the session when dropped, so that the next one starts with a gap.
struct Unacknowledged(Option<Arc<Mutex<Option<Session>>>>);

impl Unacknowledged {
    fn disarm(&mut self) {
        self.0 = None;
    }
}

impl Drop for Unacknowledged {
    fn drop(&mut self) {
        if let Some(mut session) = self.0.as_ref().and_then(|session| session.try_lock()) {
            *session = None;
        }
    }
}

struct Session {
    folder: Arc<Folder>,
    watcher: RecommendedWatcher,
    /// The root with its links followed, as reports spell it.
    root: PathBuf,
    /// Absent once the root has been moved or removed.
    root_identity: Option<(u64, u64)>,
    sender: mpsc::SyncSender<Report>,
    reports: mpsc::Receiver<Report>,
    flushes: Vec<oneshot::Sender<()>>,
    overflowed: Arc<AtomicBool>,
    /// New folders, whose first files came before their watch did.
    walks: Vec<Walk>,
}

/// What has happened to one key since it was last looked at.
#[derive(Clone, Copy, Default)]
struct History {
    removed: bool,
    created: bool,
    moved_in: bool,
    last: Step,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Step {
    #[default]
    Restamped,
    Opened,
    Finished,
    Removed,
}

#[derive(Default)]
struct Gathered {
    order: Vec<String>,
    histories: HashMap<String, History>,
    new_folders: Vec<String>,
    messages: Vec<Message>,
}

impl Gathered {
    fn history(&mut self, key: &str) -> &mut History {
        if !self.histories.contains_key(key) {
            self.order.push(key.to_owned());
        }
        self.histories.entry(key.to_owned()).or_default()
    }
}

fn watch_error(error: notify::Error) -> anyhow::Error {
    match error.kind {
        notify::ErrorKind::MaxFilesWatch => {
            anyhow!("there are too many folders to watch; raise fs.inotify.max_user_watches")
        }
        _ => anyhow!("watching the folder failed: {error}"),
    }
}

impl Session {
    fn start(folder: Arc<Folder>) -> Result<Session> {
        let (root_identity, root) = (Some(folder.root_identity()?), folder.root.canonicalize()?);
        let (sender, reports) = mpsc::sync_channel(MAX_WAITING_REPORTS);
        let overflowed = Arc::new(AtomicBool::new(false));
        let (overflow, own_data) = (overflowed.clone(), folder.own_data.as_ref().map(|key| root.join(key)));
        let forwarder = sender.clone();
        let forward = move |report: notify::Result<Event>| {
            let first_path = report.as_ref().ok().and_then(|event| event.paths.first());
            let own = first_path.zip(own_data.as_ref()).is_some_and(|(path, own)| path.starts_with(own));
            if !own && forwarder.try_send(Report::Change(report)).is_err() {
                overflow.store(true, Ordering::Relaxed);
            }
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let config = notify::Config::default().with_follow_symlinks(false).with_event_kinds(kinds);
        let mut watcher = RecommendedWatcher::new(forward, config).map_err(watch_error)?;
        watcher.watch(&root, RecursiveMode::Recursive).map_err(watch_error)?;
        Ok(Session {
            folder,
            watcher,
            root,
            root_identity,
            sender,
            reports,
            flushes: Vec::new(),
            overflowed,
            walks: Vec::new(),
        })
    }

    fn receive(&mut self) -> Result<Delivery> {
        let first = self.reports.recv_timeout(if self.walks.is_empty() { ROOT_CHECK } else { Duration::ZERO }).ok();
        let mut gathered = Gathered::default();
        for report in first.into_iter().chain(self.reports.try_iter()).take(MAX_REPORTS_PER_DELIVERY) {
            let change = match report {
                Report::Change(change) => change,
                Report::Flush { done, again: true } => {
                    self.watcher.configure(notify::Config::default()).map_err(watch_error)?;
                    let _given_up_when_full = self.sender.try_send(Report::Flush { done, again: false });
                    continue;
                }
                Report::Flush { done, .. } => {
                    self.flushes.push(done);
                    continue;
                }
            };
            match change {
                Ok(event) if event.need_rescan() => self.overflowed.store(true, Ordering::Relaxed),
                Ok(event)
                    if matches!(event.kind, EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)))
                        && event.paths.first() == Some(&self.root) =>
                {
                    self.root_identity = None;
                }
                Ok(event) => self.gather(&event, &mut gathered),
                Err(error) if matches!(error.kind, notify::ErrorKind::MaxFilesWatch) => return Err(watch_error(error)),
                // A folder that cannot be watched cannot be listed either, and the listing reports it.
                Err(error) => tracing::warn!(%error, "part of the folder is not watched"),
            }
        }

        let Gathered { order, histories, new_folders, mut messages } = gathered;
        let deletes = histories.values().any(|history| history.removed);
        messages.extend(order.into_iter().filter_map(|key| self.notice(histories[&key], key)));
        if !new_folders.is_empty() {
            // The watcher answers between rounds of its work, and so only after it has added their watches.
            self.watcher.configure(notify::Config::default()).map_err(watch_error)?;
            self.walks.extend(new_folders.into_iter().map(|prefix| Walk::new(self.folder.clone(), prefix)));
        }
        self.walk_new_folders(&mut messages);
        // When the root is removed with its files, their deletions must get through first: they make later files of the
        // same names arrivals.
        if !deletes && Some(self.folder.root_identity()?) != self.root_identity {
            bail!("the folder {} was replaced or unmounted", self.root.display());
        }
        Ok(Delivery { messages, ..Delivery::default() })
    }

    fn key(&self, path: &Path) -> Option<String> {
        path.strip_prefix(&self.root).ok()?.to_str().map(Into::into)
    }

    fn gather(&self, event: &Event, gathered: &mut Gathered) {
        let Some(path) = event.paths.first() else { return };
        let Some(key) = self.key(path) else {
            if matches!(event.kind, EventKind::Create(_) | EventKind::Modify(ModifyKind::Name(RenameMode::To))) {
                gathered
                    .messages
                    .push(Err(Unreadable { body: format!("{path:?}"), reason: "the name is not UTF-8".into() }));
            }
            return;
        };
        let is_folder = || path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir());
        let mut writing = self.folder.writing.lock();
        match event.kind {
            EventKind::Create(CreateKind::Folder) => gathered.new_folders.push(format!("{key}/")),
            EventKind::Remove(RemoveKind::Folder) | EventKind::Modify(ModifyKind::Name(RenameMode::Both)) => {}
            EventKind::Modify(ModifyKind::Name(RenameMode::To | RenameMode::Any)) if is_folder() => {
                gathered.new_folders.push(format!("{key}/"));
            }
            EventKind::Modify(ModifyKind::Name(RenameMode::To)) => {
                // A writer that renames before it closes still has the file open, and its close will be reported.
                let unfinished = event.tracker().is_some_and(|tracker| writing.remove(&moving(tracker)));
                if unfinished {
                    writing.insert(key.clone())
                } else {
                    writing.remove(&key)
                };
                let history = gathered.history(&key);
                (history.moved_in, history.last) = (true, if unfinished { Step::Opened } else { Step::Finished });
            }
            EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => {
                if writing.remove(&key) {
                    writing.extend(event.tracker().map(moving));
                }
                if event.kind != EventKind::Remove(RemoveKind::File) {
                    // The report does not say whether it was a folder, whose files would go unreported.
                    let prefix = format!("{key}/");
                    writing.retain(|key| !key.starts_with(&prefix));
                    gathered.messages.push(Ok(vec![live(Action::FolderRemoved, prefix)]));
                }
                *gathered.history(&key) = History { removed: true, last: Step::Removed, ..History::default() };
            }
            EventKind::Create(_) => {
                let history = gathered.history(&key);
                (history.created, history.last) = (true, Step::Opened);
            }
            EventKind::Modify(ModifyKind::Metadata(_)) => drop(gathered.history(&key)),
            EventKind::Modify(_) if writing.contains(&key) => {}
            EventKind::Modify(_) => {
                gathered.history(&key).last = Step::Opened;
                writing.extend(REPORTS_CLOSE.then_some(key));
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => {
                writing.remove(&key);
                gathered.history(&key).last = Step::Finished;
            }
            _ => {}
        }
    }

    fn notice(&self, history: History, key: String) -> Option<Message> {
        let anew = history.created || history.moved_in;
        let action = match history.last {
            Step::Removed => Action::Removed { tag: None },
            Step::Opened if history.removed => {
                return Some(Ok(vec![
                    live(Action::Removed { tag: None }, key.clone()),
                    live(Action::Opened { anew }, key),
                ]));
            }
            Step::Opened => Action::Opened { anew },
            Step::Restamped if self.folder.writing.lock().contains(&key) => return None,
            Step::Finished | Step::Restamped => match self.folder.look(&key) {
                Ok(Some(seen)) if history.last == Step::Restamped => Action::Restamped(write(seen)),
                Ok(Some(seen)) => {
                    Action::Written(Write { may_extend: !anew, recreated: history.removed, ..write(seen) })
                }
                Ok(None) if history.removed => Action::Removed { tag: None },
                // It is gone again, and a report of that is on its way.
                Ok(None) => return None,
                Err(_) => Action::Written(Write::default()),
            },
        };
        Some(Ok(vec![live(action, key)]))
    }

    fn walk_new_folders(&mut self, messages: &mut Vec<Message>) {
        while messages.len() < MAX_REPORTS_PER_DELIVERY {
            let Some(mut walk) = self.walks.pop() else { return };
            let page = walk.next_page();
            for (key, _) in page.rows {
                let path = self.folder.path(&key);
                let linked =
                    path.symlink_metadata().is_ok_and(|metadata| metadata.nlink() > 1 || metadata.is_symlink());
                let last =
                    if !linked && writers::has_writer(&path) == Some(false) { Step::Finished } else { Step::Opened };
                messages.extend(self.notice(History { created: true, last, ..History::default() }, key));
            }
            self.walks.extend((!page.last).then_some(walk));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.folder.writing.lock().clear();
    }
}

/// Stands in `writing` for a file between the two halves of its rename. No key starts with a slash.
fn moving(tracker: usize) -> String {
    format!("/{tracker}")
}

fn live(action: Action, key: String) -> Notice {
    Notice { order: Order::Live, ..Notice::new(action, "", key) }
}

fn write(seen: Sighting) -> Write {
    let Sighting { version, size, modified_at, origin, .. } = seen;
    Write { version: Some(version), size: Some(size), modified_at: Some(modified_at), origin, ..Write::default() }
}
