//! Which folders are watched, and under which names.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::Access;

use super::reports::{Reports, WatchId};
use crate::provider::local::{Folder, LOST_AND_FOUND, is_absent};

/// Tools that copy a tree keep each folder private until they have filled it, which is no trouble.
const UNREADABLE_GRACE: Duration = Duration::from_secs(2);

/// Folders are named by their prefixes. The names follow the reports that have been taken in, not the disk.
pub struct Tree {
    folder: Arc<Folder>,
    reports: Arc<Reports>,
    prefixes: HashMap<WatchId, String>,
    ids: BTreeMap<String, WatchId>,
    unreadable: BTreeMap<String, Unreadable>,
}

struct Unreadable {
    cause: String,
    trouble_from: Instant,
}

impl Tree {
    pub fn start(folder: Arc<Folder>, reports: Arc<Reports>) -> Result<Tree> {
        let mut tree =
            Tree { folder, reports, prefixes: HashMap::new(), ids: BTreeMap::new(), unreadable: BTreeMap::new() };
        tree.watch_below(String::new())?;
        for unreadable in tree.unreadable.values_mut() {
            unreadable.trouble_from = Instant::now();
        }
        Ok(tree)
    }

    pub fn prefix(&self, id: WatchId) -> Option<&str> {
        self.prefixes.get(&id).map(String::as_str)
    }

    /// Each folder is watched before it is read, so a subfolder is either found or reported.
    pub fn watch_below(&mut self, top: String) -> Result<()> {
        let mut waiting = vec![top];
        while let Some(prefix) = waiting.pop() {
            if self.folder.is_own_data(&prefix) {
                continue;
            }
            match self.watch_one(&prefix, &mut waiting) {
                Ok(()) => _ = self.unreadable.remove(&prefix),
                Err(error) => self.note_failure(prefix, error)?,
            }
        }
        Ok(())
    }

    fn watch_one(&mut self, prefix: &str, subfolders: &mut Vec<String>) -> io::Result<()> {
        // With its last slash, the path would be followed even if it is a link.
        let path = self.folder.path(prefix.trim_end_matches('/'));
        let id = self.reports.watch(&path, prefix.is_empty())?;
        self.name(id, prefix.to_owned());
        rustix::fs::access(&path, Access::READ_OK | Access::EXEC_OK)?;
        for entry in path.read_dir()? {
            let entry = entry?;
            if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && let Some(name) = entry.file_name().to_str()
            {
                subfolders.push(format!("{prefix}{name}/"));
            }
        }
        Ok(())
    }

    fn name(&mut self, id: WatchId, prefix: String) {
        self.forget(id);
        self.prefixes.insert(id, prefix.clone());
        self.ids.insert(prefix, id);
    }

    fn note_failure(&mut self, prefix: String, error: io::Error) -> Result<()> {
        let path = self.folder.path(&prefix);
        if error.kind() == io::ErrorKind::StorageFull {
            bail!("there are too many folders to watch; raise fs.inotify.max_user_watches");
        }
        if prefix.is_empty() {
            return Err(error).with_context(|| format!("the folder {} cannot be watched", path.display()));
        }
        if is_absent(&error) || prefix == LOST_AND_FOUND {
            self.unreadable.remove(&prefix);
            return Ok(());
        }
        let cause = format!("{} cannot be read: {error}", path.display());
        self.unreadable.entry(prefix).or_insert(Unreadable { cause, trouble_from: Instant::now() + UNREADABLE_GRACE });
        Ok(())
    }

    /// The kernel has ended this watch, as it does when a folder is deleted.
    pub fn forget(&mut self, id: WatchId) {
        if let Some(prefix) = self.prefixes.remove(&id)
            && self.ids.get(&prefix) == Some(&id)
        {
            self.ids.remove(&prefix);
        }
    }

    /// Follows a folder to its new prefix or, without one, out of sight.
    pub fn move_folder(&mut self, from: &str, to: Option<&str>) {
        let below = self.ids.range(from.to_owned()..).take_while(|(prefix, _)| prefix.starts_with(from));
        let moved: Vec<_> = below.map(|(prefix, &id)| (prefix[from.len()..].to_owned(), id)).collect();
        for (rest, id) in moved {
            match to {
                Some(to) => self.name(id, format!("{to}{rest}")),
                None => {
                    self.forget(id);
                    self.reports.unwatch(id);
                }
            }
        }
        self.unreadable.retain(|prefix, _| !prefix.starts_with(from));
    }

    /// Tries to watch a folder that could not be read, and answers whether it now is watched.
    pub fn retry(&mut self, prefix: &str) -> Result<bool> {
        if !self.unreadable.contains_key(prefix) {
            return Ok(false);
        }
        self.watch_below(prefix.to_owned())?;
        Ok(!self.unreadable.contains_key(prefix))
    }

    pub fn unreadable(&self) -> Vec<String> {
        self.unreadable.keys().cloned().collect()
    }

    pub fn trouble(&self) -> Option<String> {
        let now = Instant::now();
        self.unreadable.values().find(|it| it.trouble_from <= now).map(|it| it.cause.clone())
    }
}
