//! The kernel's reports, read as they come so that its own short queue does not overflow.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// Past this many unread reports the rest are dropped, and a listing makes up for them.
const MAX_WAITING: usize = 200_000;
const MAX_COUNTED_FILES: usize = 100_000;
/// How long the reading thread can outlive its watch.
const READER_NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

/// The kernel's number for a watched folder.
pub type WatchId = i32;

#[derive(Debug)]
pub struct Report {
    /// How many reports came before it.
    pub number: u64,
    pub folder: WatchId,
    /// Empty if it concerns the folder itself.
    pub name: OsString,
    pub flags: ReadFlags,
    /// Equal in the two halves of a rename.
    pub cookie: u32,
    /// Afterwards somebody still had the file open, to read or to write, as far as opens and closes tell.
    pub in_use: bool,
}

#[derive(Default)]
pub struct Backlog {
    pub reports: VecDeque<Report>,
    /// How many reports have ever been added.
    pub added: u64,
    /// Reports have been lost.
    pub overflowed: bool,
    /// The kernel merges equal reports that follow each other, so these counts are only a hint.
    opens: HashMap<(WatchId, OsString), u32>,
}

pub struct Reports {
    inotify: Arc<OwnedFd>,
    backlog: Mutex<Backlog>,
    pub arrived: Condvar,
}

impl Reports {
    pub fn start() -> io::Result<Arc<Reports>> {
        let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
        let reports =
            Arc::new(Reports { inotify: inotify.clone(), backlog: Mutex::default(), arrived: Condvar::new() });
        let weak = Arc::downgrade(&reports);
        std::thread::Builder::new().name("folder-watch".into()).spawn(move || keep_reading(&inotify, &weak))?;
        Ok(reports)
    }

    /// A folder that is already watched, under whatever name, keeps its number.
    pub fn watch(&self, folder: &Path, follows_link: bool) -> io::Result<WatchId> {
        let mut flags = WatchFlags::ALL_EVENTS.difference(WatchFlags::ACCESS) | WatchFlags::ONLYDIR;
        // The writer of a file that has been deleted has no bearing on the next file of its name.
        flags |= WatchFlags::EXCL_UNLINK;
        flags.set(WatchFlags::DONT_FOLLOW, !follows_link);
        Ok(inotify::add_watch(&self.inotify, folder, flags)?)
    }

    pub fn unwatch(&self, folder: WatchId) {
        let _gone_with_its_folder = inotify::remove_watch(&self.inotify, folder);
    }

    /// The backlog, with every report that the kernel had made before this call.
    pub fn current(&self) -> MutexGuard<'_, Backlog> {
        let mut backlog = self.backlog.lock();
        let added_before = backlog.added;
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while !backlog.overflowed {
            match reader.next() {
                Ok(event) => backlog.add(&event),
                Err(Errno::AGAIN) => break,
                Err(Errno::INTR) => {}
                Err(_) => backlog.overflowed = true,
            }
        }
        if backlog.added > added_before || backlog.overflowed {
            self.arrived.notify_one();
        }
        backlog
    }
}

fn keep_reading(inotify: &OwnedFd, reports: &Weak<Reports>) {
    loop {
        let _read_either_way = poll(&mut [PollFd::new(inotify, PollFlags::IN)], Some(&READER_NAP));
        if reports.upgrade().is_none_or(|reports| reports.current().overflowed) {
            return;
        }
    }
}

impl Backlog {
    /// Every report with a lower number has been taken.
    pub fn first_waiting(&self) -> u64 {
        self.reports.front().map_or(self.added, |report| report.number)
    }

    fn add(&mut self, event: &inotify::Event) {
        let flags = event.events();
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) || self.reports.len() >= MAX_WAITING {
            self.overflowed = true;
            return;
        }
        let name = OsStr::from_bytes(event.file_name().map_or(&[], |name| name.to_bytes())).to_owned();
        let in_use = !flags.contains(ReadFlags::ISDIR) && self.count_opens((event.wd(), name.clone()), flags);
        if !flags.intersects(ReadFlags::OPEN | ReadFlags::CLOSE_NOWRITE) {
            let number = self.added;
            self.reports.push_back(Report { number, folder: event.wd(), name, flags, cookie: event.cookie(), in_use });
            self.added += 1;
        }
    }

    /// Answers whether the file is open after this report.
    fn count_opens(&mut self, file: (WatchId, OsString), flags: ReadFlags) -> bool {
        let before = self.opens.remove(&file).unwrap_or(0);
        let name_changed_hands = ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO;
        let after = match flags {
            _ if flags.intersects(name_changed_hands) => 0,
            _ if flags.contains(ReadFlags::OPEN) => before.saturating_add(1),
            _ if flags.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::CLOSE_NOWRITE) => before.saturating_sub(1),
            _ => before,
        };
        if self.opens.len() >= MAX_COUNTED_FILES {
            self.opens.clear();
        }
        if after > 0 {
            self.opens.insert(file, after);
        }
        after > 0
    }
}
