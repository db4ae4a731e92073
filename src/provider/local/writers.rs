//! What the kernel can tell about who writes to a folder.

use std::path::Path;

/// Whether a process has the file open for writing, where that can be told.
///
/// Linux grants a read lease on just that condition, to the file's owner or with `CAP_LEASE`.
#[cfg(target_os = "linux")]
pub fn has_writer(path: &Path) -> Option<bool> {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    let file = super::open(path).ok()?;
    // A writer who comes while the lease is held sends us a signal, and SIGURG is ignored by default.
    // SAFETY: both calls take plain integers, on a descriptor that stays open. Closing it ends the lease.
    let leased = unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
    };
    (leased || std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN)).then_some(!leased)
}

#[cfg(not(target_os = "linux"))]
pub fn has_writer(_path: &Path) -> Option<bool> {
    None
}

pub fn network_file_system(path: &Path) -> Option<&'static str> {
    match rustix::fs::statfs(path).ok().filter(|_| cfg!(target_os = "linux"))?.f_type as u32 {
        0x6969 => Some("NFS"),
        0x517b | 0xfe53_4d42 | 0xff53_4d42 => Some("SMB"),
        _ => None,
    }
}
