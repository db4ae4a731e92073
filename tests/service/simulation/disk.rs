//! A disk that can lose power, fail to sync and fill up.

use std::io;
use std::sync::Arc;

use filetide::cache::{Cache, Storage};
use filetide::model::clock::Clock;
use parking_lot::Mutex;
use redb::{BackendError, StorageBackend};

const SECTOR: usize = 512;

#[derive(Debug, Default)]
pub struct Platter {
    pub bytes: Vec<u8>,
    /// What each sector held before a write that is not yet synced.
    unsynced: Vec<(usize, Vec<u8>)>,
    /// The power fails at the sync after this many more.
    pub syncs_left: Option<u32>,
    pub off: bool,
    pub full: bool,
    pub fails_syncs: bool,
    pub pages_were_forgotten: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Disk(pub Arc<Mutex<Platter>>);

impl Disk {
    pub fn open(&self, clock: &Clock) -> filetide::Result<Cache> {
        let disk = self.clone();
        Cache::on_backend(move || disk.clone(), clock.clone())
    }

    /// Of the sectors that were not synced, none, some or all turn out to have been written.
    pub fn power_up(&self, seed: u64) {
        let (platter, mut random) = (&mut *self.0.lock(), fastrand::Rng::with_seed(seed));
        let lost_share = [0.0, 0.3, 1.0][random.usize(..3)];
        for (offset, before) in platter.unsynced.drain(..).rev().filter(|_| random.f64() < lost_share) {
            platter.bytes.iter_mut().skip(offset).zip(before).for_each(|(byte, old)| *byte = old);
        }
        (platter.off, platter.syncs_left) = (false, None);
    }

    fn with<T>(&self, action: impl FnOnce(&mut Platter) -> io::Result<T>) -> Result<T, BackendError> {
        let mut platter = self.0.lock();
        Ok(if platter.off { Err(io::Error::other("the power is off")) } else { action(&mut platter) }?)
    }
}

impl Storage for Disk {
    /// What was not synced is gone, as it may be from a real disk whose sync has failed.
    fn forget_cached_pages(&self) {
        let platter = &mut *self.0.lock();
        if !platter.off {
            platter.pages_were_forgotten = true;
            for (offset, before) in platter.unsynced.drain(..).rev() {
                platter.bytes.iter_mut().skip(offset).zip(before).for_each(|(byte, old)| *byte = old);
            }
        }
    }
}

impl StorageBackend for Disk {
    fn len(&self) -> Result<u64, BackendError> {
        self.with(|platter| Ok(platter.bytes.len() as u64))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.with(|platter| io::Read::read_exact(&mut platter.bytes.get(offset as usize..).unwrap_or_default(), out))
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.with(|platter| {
            if platter.full && length as usize > platter.bytes.len() {
                return Err(io::Error::from_raw_os_error(libc::ENOSPC));
            }
            let zeroes = vec![0; (length as usize).saturating_sub(platter.bytes.len())];
            platter.bytes.truncate(length as usize);
            platter.bytes.extend_from_slice(&zeroes);
            Ok(())
        })
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.with(|platter| {
            platter.off = platter.syncs_left == Some(0);
            platter.syncs_left = platter.syncs_left.map(|left| left.saturating_sub(1));
            if platter.off || platter.fails_syncs {
                return Err(io::Error::from_raw_os_error(libc::EIO));
            }
            platter.unsynced.clear();
            Ok(())
        })
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.with(|platter| {
            let place = &mut platter.bytes[offset as usize..][..data.len()];
            platter.unsynced.extend((offset as usize..).step_by(SECTOR).zip(place.chunks(SECTOR).map(Vec::from)));
            place.copy_from_slice(data);
            Ok(())
        })
    }
}
