//! Runs a command for `load` or for a trigger. All that it starts must end with its attempt, or that would overlap
//! with the next one.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Stdio;

use futures::{Stream, StreamExt};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::model::wire::{File, json_lines};

/// Linux's call to choose the signal that a descriptor sends, which the libc crate lacks.
pub(crate) const F_SETSIG: libc::c_int = 10;

/// A command in a process group of its own. The group is killed when this is dropped, and when this process is.
pub struct Running {
    child: Child,
    leader: Pid,
    _tripwire: Vec<OwnedFd>,
}

impl Running {
    pub fn start(mut command: Command) -> io::Result<Running> {
        let child = command.stdin(Stdio::piped()).process_group(0).kill_on_drop(true).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        let mut running = Running { child, leader, _tripwire: Vec::new() };
        running._tripwire = tripwire(leader)?;
        Ok(running)
    }

    /// Gives it the files as JSON lines, which it need not read, and waits for it. Answers why it failed, if it did.
    pub async fn finish(mut self, batches: impl Stream<Item = crate::Result<Vec<File>>>) -> Option<String> {
        let input = self.child.stdin.take();
        let feeding = async {
            let (mut input, mut batches) = (input?, std::pin::pin!(batches));
            while let Some(files) = batches.next().await {
                match files {
                    Ok(files) => input.write_all(&json_lines(&files)).await.ok()?,
                    // Its input stays open until it has been killed, so that it cannot take a part for the whole.
                    Err(error) => return Some((error, input)),
                }
            }
            None
        };
        tokio::select! {
            Some((error, _input)) = feeding => {
                let _ = kill_process_group(self.leader, Signal::KILL);
                Some(format!("its files could not be read: {error}"))
            }
            status = self.child.wait() => match status.map(|status| (status, status.code())) {
                Ok((_, Some(0))) => None,
                Ok((_, Some(code))) => Some(format!("the command exited with status {code}")),
                Ok((status, None)) => Some(format!("the command was ended by {status}")),
                Err(error) => Some(error.to_string()),
            },
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = kill_process_group(self.leader, Signal::KILL);
    }
}

/// Both ends of a pipe, each set to have the kernel kill the group when the other closes. A parent-death signal would
/// reach only the leader, and needs a fork, which stalls a large process for milliseconds.
fn tripwire(leader: Pid) -> io::Result<Vec<OwnedFd>> {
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
