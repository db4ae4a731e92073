//! Copies of the whole cache, taken while it is in use. A copy is itself a cache, with no free space in it.

use std::path::Path;

use redb::{Database, ReadOnlyDatabase, ReadableDatabase, TableHandle};

use super::open::{builder, check_format, create_whole, file_error, folder_opener, lock_folder};
use super::{CACHE_FILE, Cache, LocationState, Snapshot, Txn, View};
use crate::model::{Error, Result, Time};

const BYTES_PER_COMMIT: usize = 8 << 20;

impl Cache {
    /// Writes one consistent state to a new file.
    pub async fn back_up(&self, path: &Path) -> Result<()> {
        let path = path.to_owned();
        self.scan(move |snapshot| create_whole(&path, |copy| copy_tables(snapshot, copy))).await
    }
}

fn copy_tables(source: &Snapshot, target: &Database) -> Result<()> {
    for handle in source.0.list_tables()? {
        let (rows, mut next) = (source.table(handle.name())?, Some(Vec::new()));
        while let Some(from) = next.take() {
            let txn = Txn::begin(target, Time::default(), Default::default())?;
            let (mut copy, mut bytes) = (txn.table(handle.name())?, 0);
            rows.scan(&from, |key, value| {
                if bytes > BYTES_PER_COMMIT {
                    next = Some(key.to_vec());
                    return Ok(false);
                }
                bytes += key.len() + value.len();
                copy.put(key, value).map(|()| true)
            })?;
            drop(copy);
            txn.commit()?;
        }
    }
    Ok(())
}

/// Gives the file's free space back, and answers its size before and after. The service must not be running.
pub fn compact(data_dir: &Path) -> Result<(u64, u64)> {
    let path = data_dir.join(CACHE_FILE);
    let size = || path.metadata().map(|metadata| metadata.len()).map_err(|error| file_error(&path, error));
    let before = size()?;
    let opener = folder_opener(data_dir, lock_folder(data_dir)?, Default::default());
    let mut database = opener()?;
    check_format(&Snapshot(database.begin_read()?))?;
    database.compact(redb::CompactionMode::Maximum)?;
    database.close()?;
    Ok((before, size()?))
}

/// Checks every page of a backup, or of a data folder whose service is not running. Answers its format.
pub fn verify(path: &Path) -> Result<u64> {
    let not_found = |path: &Path| Error::not_found(format!("there is no backup or cache at {}", path.display()));
    if !path.exists() {
        return Err(not_found(path));
    }
    if !path.is_dir() {
        return check_format(&Snapshot(open_verified(path)?.begin_read()?));
    }
    if path.join(CACHE_FILE).try_exists().is_ok_and(|exists| !exists) {
        return Err(not_found(path));
    }
    let hint = "Stop the service and run this as its user, or verify a backup.";
    let lock = lock_folder(path).map_err(|error| error.hint(hint))?;
    let opener = folder_opener(path, lock, Default::default());
    check_format(&Snapshot(opener()?.begin_read()?))
}

fn open_verified(backup: &Path) -> Result<ReadOnlyDatabase> {
    let opened = std::panic::catch_unwind(|| builder().set_check_integrity_on_open(true).open_read_only(backup));
    let cause = match opened {
        Ok(Ok(database)) => return Ok(database),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "it is damaged".to_owned(),
    };
    Err(file_error(backup, format!("not a sound backup: {cause}")).hint("Try an older backup."))
}

/// Makes a new data folder from a backup, after verifying every page of it.
pub fn restore(backup: &Path, data_dir: &Path) -> Result<()> {
    let _lock = lock_folder(data_dir)?;
    let path = data_dir.join(CACHE_FILE);
    if path.symlink_metadata().is_ok() {
        return Err(Error::conflict(format!("{} already holds a cache, and is never overwritten", data_dir.display()))
            .hint("Restore into a new folder, or move the old one away."));
    }
    let source = open_verified(backup)?;
    let snapshot = Snapshot(source.begin_read()?);
    check_format(&snapshot)?;
    create_whole(&path, |database| {
        copy_tables(&snapshot, database)?;
        // The notices acknowledged since the backup are gone, so every location must be listed.
        let mut txn = Txn::begin(database, Time::default(), Default::default())?;
        for (_, location) in LocationState::roots(&txn)? {
            txn.update_schedule(location, |schedule| {
                schedule.owe_at(Time(0));
                schedule.checkpoint = None;
            })?;
        }
        txn.commit().map(drop)
    })
}
