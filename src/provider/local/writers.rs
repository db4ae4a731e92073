//! What the kernel can tell about who writes to a folder.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::process::F_SETSIG;

/// Whether a process has the file open for writing, where that can be told. Close `file` soon: until then, a writer
/// who opens it has to wait.
///
/// Linux grants a read lease on just that condition, to the file's owner or with `CAP_LEASE`.
pub fn has_writer(file: &File) -> Option<bool> {
    // A writer who comes while the lease is held sends us a signal, and SIGURG is ignored by default.
    // SAFETY: both calls take plain integers, on a descriptor that stays open. Closing it ends the lease.
    let leased = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
    };
    if leased {
        return Some(false);
    }
    let refused = std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN);
    // NFS and SMB refuse in the same way whenever their server has not delegated the file.
    (refused && rustix::fs::fstatfs(file).is_ok_and(|facts| network_kind(&facts).is_none())).then_some(true)
}

pub fn network_file_system(path: &Path) -> Option<&'static str> {
    network_kind(&rustix::fs::statfs(path).ok()?)
}

fn network_kind(facts: &rustix::fs::StatFs) -> Option<&'static str> {
    match facts.f_type as u32 {
        0x6969 => Some("NFS"),
        0x517b | 0xfe53_4d42 | 0xff53_4d42 => Some("SMB"),
        _ => None,
    }
}
