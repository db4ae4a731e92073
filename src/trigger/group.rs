//! A job's process group, which must not outlive its attempt: it would overlap with the next one.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::{Pid, Signal, kill_process_group};

/// Ends the job and everything that it started when dropped, and on Linux also when the service is killed.
pub struct Group {
    leader: Pid,
    _tripwire: Vec<OwnedFd>,
}

impl Group {
    pub fn of(leader: u32) -> io::Result<Group> {
        let leader = Pid::from_raw(leader as i32).ok_or(io::ErrorKind::NotFound)?;
        let mut group = Group { leader, _tripwire: Vec::new() };
        group._tripwire = tripwire(leader)?;
        Ok(group)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.leader, Signal::KILL);
    }
}

/// Both ends of a pipe, each set to have the kernel kill the group when the other closes. A parent-death signal would
/// reach only the leader, and needs a fork, which stalls a large process for milliseconds.
#[cfg(target_os = "linux")]
fn tripwire(leader: Pid) -> io::Result<Vec<OwnedFd>> {
    use std::os::fd::AsRawFd;
    const F_SETSIG: libc::c_int = 10;
    let (reader, writer) = io::pipe()?;
    let ends = vec![OwnedFd::from(reader), writer.into()];
    let settings = [(libc::F_SETOWN, -leader.as_raw_pid()), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
    for (end, (setting, value)) in ends.iter().flat_map(|end| settings.map(|setting| (end, setting))) {
        // SAFETY: each call takes a plain integer, on a descriptor that is open.
        if unsafe { libc::fcntl(end.as_raw_fd(), setting, value) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(ends)
}

#[cfg(not(target_os = "linux"))]
fn tripwire(_leader: Pid) -> io::Result<Vec<OwnedFd>> {
    Ok(Vec::new())
}
