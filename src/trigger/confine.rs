//! Keeps the service's capabilities from jobs, and the admin token's file where the service has the right to.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null;

use tokio::process::Command;

use crate::client::token;
use crate::process::Running;

/// Starts the job with the token's file hidden. That takes `CAP_SYS_ADMIN`; without it the job starts as it is.
pub(super) async fn start(command: Command) -> io::Result<Running> {
    let file = token::path().filter(|path| path.exists());
    let (runtime, (reply, started)) = (tokio::runtime::Handle::current(), tokio::sync::oneshot::channel());
    // A thread of its own, since its view of the mounts stays changed, and the job inherits that.
    std::thread::Builder::new().name("job-starter".into()).spawn(move || {
        let _within = runtime.enter();
        let _shown_without_the_right = file.as_deref().map(hide_from_this_thread);
        // SAFETY: it takes no pointer, and changes only what this thread's children inherit.
        unsafe { libc::prctl(libc::PR_CAP_AMBIENT, libc::PR_CAP_AMBIENT_CLEAR_ALL, 0_usize, 0_usize, 0_usize) };
        let _killed_if_nobody_waits = reply.send(Running::start(command));
    })?;
    started.await.map_err(io::Error::other)?
}

fn hide_from_this_thread(file: &Path) -> io::Result<()> {
    let file = CString::new(file.as_os_str().as_bytes())?;
    // SAFETY: each pointer is null or a string that outlives the call. Only this thread's mounts change: the second
    // call keeps the third from reaching anybody else.
    let hidden = unsafe {
        libc::unshare(libc::CLONE_NEWNS) == 0
            && libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_SLAVE, null()) == 0
            && libc::mount(c"/dev/null".as_ptr(), file.as_ptr(), null(), libc::MS_BIND, null()) == 0
    };
    if hidden { Ok(()) } else { Err(io::Error::last_os_error()) }
}
