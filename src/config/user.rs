//! The user that a job runs as.

use std::ffi::{CStr, CString};

use crate::model::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: String,
    pub home: String,
    pub id: u32,
    pub group: u32,
}

impl User {
    pub(super) fn named(name: &str) -> Result<User> {
        let unknown = || Error::bad_request(format!("there is no user named {name:?} on this machine"));
        let wanted = CString::new(name).map_err(|_| unknown())?;
        let (mut entry, mut found) = (std::mem::MaybeUninit::<libc::passwd>::uninit(), std::ptr::null_mut());
        let mut strings = vec![0; 16 << 10];
        // SAFETY: the call writes only to `entry`, `strings` and `found`. If it has found the user, `found` points to
        // `entry`, whose strings lie in `strings`, and both outlive their use here.
        unsafe {
            libc::getpwnam_r(wanted.as_ptr(), entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found);
            let entry = found.as_ref().ok_or_else(unknown)?;
            let home = CStr::from_ptr(entry.pw_dir).to_string_lossy().into_owned();
            Ok(User { name: name.to_owned(), home, id: entry.pw_uid, group: entry.pw_gid })
        }
    }
}
