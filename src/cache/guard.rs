//! Finds damage to the cache's file when it is read. redb has checksums, but looks at them only when it is asked to
//! check the whole file.
//!
//! So that check runs once, when the file is opened. It reads every page in use, and from then on the checksum of each
//! page that is read or written is kept in memory, at 4 bytes for 4 KiB.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

const PAGE: usize = 4096;
const UNKNOWN: u32 = 0;

pub const RECOVERY: &str = "Stop the service, move the data folder away, and restore a backup with `filetide restore`; `filetide verify` checks one";

/// Outlives each opening of the file, so that one that follows a failed commit need not check everything again.
#[derive(Debug, Default)]
pub struct Checksums {
    by_page: Mutex<Vec<u32>>,
    /// Why the file is not to be trusted. That never ends.
    pub damage: OnceLock<String>,
}

impl Checksums {
    fn set(&self, page: usize, sum: u32) {
        let mut by_page = self.by_page.lock();
        if by_page.len() <= page {
            by_page.resize(page + 1, UNKNOWN);
        }
        by_page[page] = sum;
    }

    fn get(&self, page: usize) -> u32 {
        self.by_page.lock().get(page).copied().unwrap_or(UNKNOWN)
    }
}

/// Each whole page in `bytes`, by its number, with its checksum. The first page is redb's header, which is written in
/// pieces and has checksums of its own.
fn pages(offset: u64, bytes: &[u8]) -> impl Iterator<Item = (usize, u32)> {
    let before_first = (offset as usize).next_multiple_of(PAGE).max(PAGE) - offset as usize;
    let first = (offset as usize + before_first) / PAGE;
    let whole = bytes.get(before_first..).unwrap_or_default().chunks_exact(PAGE);
    (first..).zip(whole.map(|page| crc32fast::hash(page).max(UNKNOWN + 1)))
}

#[derive(Debug)]
pub struct Guarded<B> {
    pub storage: B,
    pub checksums: Arc<Checksums>,
}

/// Storage that a system's cache stands before.
pub trait Storage: StorageBackend {
    /// After a failed sync the system may keep pages that never reached the disk, and show them as if they had.
    fn forget_cached_pages(&self) {}
}

/// It takes no lock of its own, since the data folder's covers it.
#[derive(Debug)]
pub struct CacheFile(pub File);

impl StorageBackend for CacheFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        Ok(self.0.set_len(length)?)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(data, offset)?)
    }
}

impl Storage for CacheFile {
    fn forget_cached_pages(&self) {
        let _the_checksums_remain = rustix::fs::fadvise(&self.0, 0, None, rustix::fs::Advice::DontNeed);
    }
}

impl<B: Storage> StorageBackend for Guarded<B> {
    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.storage.read(offset, out)?;
        for (page, sum) in pages(offset, out) {
            match self.checksums.get(page) {
                UNKNOWN => self.checksums.set(page, sum),
                known if known == sum => {}
                _ => {
                    let cause = format!("the cache's file is damaged at byte {}. {RECOVERY}", page * PAGE);
                    return Err(io::Error::other(self.checksums.damage.get_or_init(|| cause).clone()).into());
                }
            }
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        for page in offset as usize / PAGE..(offset as usize + data.len()).div_ceil(PAGE) {
            self.checksums.set(page, UNKNOWN);
        }
        self.storage.write(offset, data)?;
        pages(offset, data).for_each(|(page, sum)| self.checksums.set(page, sum));
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.checksums.by_page.lock().truncate(length as usize / PAGE);
        self.storage.set_len(length)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.storage.sync_data().inspect_err(|_| self.storage.forget_cached_pages())
    }

    fn len(&self) -> Result<u64, BackendError> {
        self.storage.len()
    }

    fn close(&self) -> Result<(), BackendError> {
        self.storage.close()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_that_changes_on_the_disk_fails_its_next_read() {
        let file = tempfile::tempfile().unwrap();
        let guarded = Guarded { storage: CacheFile(file.try_clone().unwrap()), checksums: Arc::default() };
        guarded.write(PAGE as u64, &[7; 2 * PAGE]).unwrap();
        file.write_all_at(&[6], 2 * PAGE as u64 + 99).unwrap();

        guarded.read(PAGE as u64, &mut [0; PAGE]).unwrap();
        guarded.read(2 * PAGE as u64, &mut [0; PAGE]).unwrap_err();
        assert!(guarded.checksums.damage.get().unwrap().contains("at byte 8192"));
    }
}
