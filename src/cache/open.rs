//! Opening a data folder: its lock, its format version, and the start of a new epoch.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, RwLock};
use redb::{Database, ReadableDatabase};
use tokio::sync::Semaphore;

use super::guard::{CacheFile, Checksums, Guarded, Storage};
use super::writer::Writer;
use super::{Cache, Opener, Shared, Snapshot, Txn, View};
use crate::model::clock::Clock;
use crate::model::{Error, Result, random_id};

/// The version of everything stored. Raise it, with a migration, when a stored form changes.
pub const FORMAT: u64 = 2;
pub const CACHE_FILE: &str = "cache.redb";
pub(super) const META: &str = "meta";
/// The system's page cache stands behind it, and the allocator holds on to a multiple of it.
const PAGE_CACHE_BYTES: usize = 32 << 20;
const READS_AT_ONCE: usize = 16;
const SCANS_AT_ONCE: usize = 4;
const WRITE_ONCE_CACHE_BYTES: usize = 8 << 20;

pub(super) fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(PAGE_CACHE_BYTES);
    builder
}

pub(super) fn file_error(path: &Path, error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("{}: {error}", path.display()))
}

/// Opens the storage each time that it is called. The first time, it checks every page in use.
fn opener<B: Storage>(
    storage: impl Fn() -> io::Result<B> + Send + Sync + 'static,
    checksums: Arc<Checksums>,
) -> Opener {
    let is_checked = AtomicBool::new(false);
    Box::new(move || {
        let storage = storage().map_err(|error| Error::unavailable(error.to_string()))?;
        // redb would make a new database of it.
        if storage.len().is_ok_and(|length| length == 0) {
            return Err(Error::unavailable("it is empty"));
        }
        let mut builder = builder();
        builder.set_check_integrity_on_open(!is_checked.load(Relaxed));
        let guarded = Guarded { storage, checksums: checksums.clone() };
        // redb trusts parts of the file, and a damaged one can make it panic.
        let opened = catch_unwind(AssertUnwindSafe(|| builder.create_with_backend(guarded)));
        let database = opened.map_err(|_| Error::unavailable("it is damaged"))??;
        is_checked.store(true, Relaxed);
        Ok(database)
    })
}

/// Holds the data folder's lock for as long as it lives.
pub(super) fn folder_opener(data_dir: &Path, lock: File, checksums: Arc<Checksums>) -> Opener {
    let (path, shown) = (data_dir.join(CACHE_FILE), data_dir.join(CACHE_FILE).display().to_string());
    let open = opener(move || File::options().read(true).write(true).open(&path).map(CacheFile), checksums);
    Box::new(move || {
        let _held_while_open = &lock;
        open().map_err(|cause| {
            Error::unavailable(format!("the cache {shown} cannot be opened: {cause}")).hint(
                "The file was left as it is. If it is damaged, restore a backup into a new data folder with \
                 `filetide restore`.",
            )
        })
    })
}

impl Cache {
    pub fn open(data_dir: &Path, clock: Clock) -> Result<Cache> {
        let lock = lock_folder(data_dir)?;
        let path = data_dir.join(CACHE_FILE);
        if !path.try_exists().map_err(|error| file_error(&path, error))? {
            create_whole(&path, stamp)?;
        }
        let checksums = Arc::<Checksums>::default();
        Cache::start(folder_opener(data_dir, lock, checksums.clone()), checksums, data_dir.to_owned(), clock)
    }

    /// On other storage than a file, which is how tests make a disk fail.
    pub fn on_backend<B: Storage>(backend: impl Fn() -> B + Send + Sync + 'static, clock: Clock) -> Result<Cache> {
        if backend().len().is_ok_and(|length| length == 0) {
            stamp(&builder().create_with_backend(backend())?)?;
        }
        let checksums = Arc::<Checksums>::default();
        Cache::start(opener(move || Ok(backend()), checksums.clone()), checksums, std::env::temp_dir(), clock)
    }

    fn start(opener: Opener, checksums: Arc<Checksums>, scratch_folder: PathBuf, clock: Clock) -> Result<Cache> {
        let database = opener()?;
        let format = check_format(&Snapshot(database.begin_read()?))?;
        let epoch = random_id();
        let mut txn = Txn::begin(&database, clock.now(), Default::default())?;
        txn.migrate(format)?;
        txn.begin_epoch(epoch)?;
        txn.commit()?;
        let (database, opener) = (RwLock::new(Some(database)), Mutex::new(Some(opener)));
        let shared = Arc::new(Shared {
            database,
            opener,
            checksums,
            scratch_folder,
            clock,
            watchers: Default::default(),
            fault: Default::default(),
        });
        let reads =
            Arc::new(Semaphore::new(READS_AT_ONCE.max(std::thread::available_parallelism().map_or(0, usize::from))));
        Ok(Cache {
            writer: Arc::new(Writer::start(shared.clone())),
            reads,
            scans: Arc::new(Semaphore::new(SCANS_AT_ONCE)),
            shared,
            epoch,
        })
    }
}

pub(super) fn stamp(database: &Database) -> Result<()> {
    let txn = Txn::begin(database, Default::default(), Default::default())?;
    txn.table(META)?.put_value(b"format", &FORMAT)?;
    txn.commit().map(drop)
}

/// Answers the format, if it is this one or an older one.
pub(super) fn check_format(view: &impl View) -> Result<u64> {
    match view.table(META)?.value::<u64>(b"format")? {
        Some(format @ 1..=FORMAT) => Ok(format),
        Some(format) => Err(Error::conflict(format!(
            "the data was written by a newer version of filetide: it has format {format}, and this one reads up to {FORMAT}"
        ))
        .hint("Run the newer version. The data was not changed.")),
        None => Err(Error::conflict("the file is not a filetide cache")),
    }
}

/// The cache and its backups name every file, so only their owner may look at them.
pub fn create_private_folder(path: &Path) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub(super) fn lock_folder(data_dir: &Path) -> Result<File> {
    let failed = |error| file_error(data_dir, error);
    create_private_folder(data_dir).map_err(failed)?;
    let lock = File::create(data_dir.join("lock")).map_err(failed)?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::Error(error)) => Err(failed(error)),
        Err(TryLockError::WouldBlock) => Err(Error::conflict(format!(
            "the data folder {} is already in use by another filetide",
            data_dir.display()
        ))
        .hint("Stop that one, or give this one its own --data-dir.")),
    }
}

/// Builds a database under another name, so that a crash never leaves half of one at `path`.
pub(super) fn create_whole(path: &Path, fill: impl FnOnce(&Database) -> Result<()>) -> Result<()> {
    let unfinished = path.with_added_extension("unfinished");
    let failed = |error| file_error(path, error);
    File::create(&unfinished).map_err(failed)?;
    let built = builder().set_cache_size(WRITE_ONCE_CACHE_BYTES).create(&unfinished).map_err(Error::from).and_then(
        |database| {
            fill(&database)?;
            Ok(database.close()?)
        },
    );
    if built.is_err() {
        let _ = fs::remove_file(&unfinished);
    }
    built?;
    fs::rename(&unfinished, path).map_err(failed)?;
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)
}
