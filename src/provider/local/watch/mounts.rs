//! Notices that a file system was mounted or unmounted below the root, which inotify does not report.

use std::fs::File;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const MOUNT_TABLE: &str = "/proc/self/mountinfo";

pub struct Mounts {
    /// Absent where `/proc` is. Then the daily listing finds what a new mount holds.
    table: Option<File>,
    root: String,
    below_root: Vec<String>,
}

impl Mounts {
    /// `root` must have its links followed.
    pub fn below(root: &Path) -> Mounts {
        let root = format!(" {}/", root.display().to_string().trim_end_matches('/').replace(' ', "\\040"));
        Mounts { table: File::open(MOUNT_TABLE).ok(), below_root: lines_with(&root), root }
    }

    pub fn have_changed(&self) -> bool {
        let Some(table) = &self.table else { return false };
        let any_changed = poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Timespec::default())) == Ok(1);
        any_changed && lines_with(&self.root) != self.below_root
    }
}

fn lines_with(text: &str) -> Vec<String> {
    let table = std::fs::read(MOUNT_TABLE).unwrap_or_default();
    String::from_utf8_lossy(&table).lines().filter(|line| line.contains(text)).map(Into::into).collect()
}
