//! Looking at one file: its version, who writes it, and a fingerprint of its bytes, all of the same moment.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Folder, is_absent, stat, writers};
use crate::model::Time;
use crate::model::disk::{self, Coverage, Fingerprint, Look, OnDisk};
use crate::model::notice::{Progress, Sighting};

/// Where the kernel does not say whether a file is still open, it counts as open for this long after a write.
const LONGEST_UNSEEN_WRITER: Duration = Duration::from_secs(3600);
const READ_BYTES: u64 = 64 << 10;

/// What a file's metadata alone tells.
pub fn sighting(metadata: &Metadata, is_symlink: bool) -> Sighting {
    let nanoseconds = |seconds: i64, rest: i64| i128::from(seconds) * 1_000_000_000 + i128::from(rest);
    let time = |nanoseconds: i128| Time(nanoseconds.div_euclid(1_000_000) as i64);
    let modified = nanoseconds(metadata.mtime(), metadata.mtime_nsec());
    let changed = nanoseconds(metadata.ctime(), metadata.ctime_nsec());
    let born = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let file = OnDisk {
        inode: metadata.ino(),
        born: born.map(|since_epoch| since_epoch.as_nanos() as i64),
        changed: changed as i64,
        fingerprint: None,
    };
    Sighting {
        written_at: time(changed),
        progress: Progress::Unknown,
        disk: Some(Box::new(Look { file, linked: is_symlink || metadata.nlink() > 1, ..Look::default() })),
        ..Sighting::finished(disk::version(metadata.size(), modified, metadata.ino()), metadata.size(), time(modified))
    }
}

impl Folder {
    /// Its progress is `Writing` or `Unknown`: only the watch knows that a writer has finished.
    pub(super) fn look(&self, key: &str, coverage: Coverage, earlier: &[Fingerprint]) -> io::Result<Option<Sighting>> {
        let mut seen = look_at(&self.path(key), coverage, earlier)?;
        if let Some(seen) = &mut seen {
            let kernel_denies_it = seen.disk.as_ref().is_some_and(|look| look.has_no_writer);
            let is_recent = Time::from(SystemTime::now()).since(seen.written_at) < LONGEST_UNSEEN_WRITER;
            if !kernel_denies_it && is_recent && self.writing.lock().contains(key) {
                seen.progress = Progress::Writing;
            }
        }
        Ok(seen)
    }
}

pub fn look_at(path: &Path, coverage: Coverage, earlier: &[Fingerprint]) -> io::Result<Option<Sighting>> {
    // Only a plain file is opened, since opening a pipe or a device has effects.
    let (metadata, is_symlink) = match path.symlink_metadata() {
        Ok(metadata) if metadata.is_symlink() => (stat(path)?, true),
        Ok(metadata) => (metadata.is_file().then_some(metadata), false),
        Err(error) if is_absent(&error) => (None, false),
        Err(error) => return Err(error),
    };
    let Some(metadata) = metadata else { return Ok(None) };
    let mut seen = sighting(&metadata, is_symlink);
    match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path) {
        Ok(file) => examine(&file, &mut seen, coverage, earlier)?,
        // Loaders may be able to read what the service cannot.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
        Err(error) if is_absent(&error) => return Ok(None),
        // Somebody holds a write lease, as a file server does for a client that writes.
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => seen.progress = Progress::Writing,
        Err(error) => return Err(error),
    }
    Ok(Some(seen))
}

/// Adds what the open file tells, and marks it as being written if it no longer is the file that `seen` describes.
fn examine(file: &File, seen: &mut Sighting, coverage: Coverage, earlier: &[Fingerprint]) -> io::Result<()> {
    let Some(look) = &mut seen.disk else { return Ok(()) };
    look.file.fingerprint = fingerprint(file, seen.size, coverage).ok();
    for &earlier in earlier.iter().filter(|earlier| earlier.length <= seen.size) {
        let same = fingerprint(file, earlier.length, earlier.coverage).is_ok_and(|own| own == earlier);
        look.compared.push((earlier, same));
    }
    let has_writer = writers::has_writer(file);
    let afterwards = sighting(&file.metadata()?, false);
    let stood_still =
        afterwards.version == seen.version && afterwards.disk.is_some_and(|it| it.file.is_untouched_since(&look.file));
    look.has_no_writer = has_writer == Some(false) && stood_still;
    if has_writer == Some(true) || !stood_still {
        seen.progress = Progress::Writing;
    }
    Ok(())
}

fn fingerprint(file: &File, length: u64, coverage: Coverage) -> io::Result<Fingerprint> {
    let mut hasher = crc32fast::Hasher::new();
    let mut buffer = vec![0; length.min(READ_BYTES) as usize];
    for (start, size) in coverage.pieces(length) {
        for offset in (0..size).step_by(READ_BYTES as usize) {
            let bytes = &mut buffer[..(size - offset).min(READ_BYTES) as usize];
            file.read_exact_at(bytes, start + offset)?;
            hasher.update(bytes);
        }
    }
    Ok(Fingerprint { length, coverage: coverage.fitted_to(length), digest: hasher.finalize() })
}
