//! Conditional removal on a disk, which has no preconditions: rename aside, verify, then finish or put back.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};
use sha2::{Digest, Sha256};

use super::look::look_at;
use super::{is_absent, stat};
use crate::model::disk::{Coverage, EarlierBytes};
use crate::model::notice::{Progress, Sighting};
use crate::model::random_id;
use crate::provider::{OWN_NAME, Outcome, Wanted};

/// The same for each try, so that the next one finds what a crash left there.
pub fn aside(path: &Path) -> PathBuf {
    let digest = Sha256::digest(path.file_name().unwrap_or_default().as_encoded_bytes());
    path.with_file_name(format!("{OWN_NAME}aside-{}", hex::encode(&digest[..12])))
}

fn look(path: &Path, wanted: &Wanted) -> io::Result<Option<Sighting>> {
    look_at(path, Coverage::Ends, wanted.disk.and_then(|disk| disk.fingerprint).as_slice())
}

/// Whether this is the wanted content, and finished. A version alone does not say so: a writer can set the time, and
/// the next file often gets the same inode.
fn is_wanted(seen: &Sighting, wanted: &Wanted) -> bool {
    let same_content = wanted.disk.zip(seen.disk.as_ref()).is_none_or(|(wanted, look)| {
        look.file.is_same_inode(&wanted) && look.compare(wanted.fingerprint) != EarlierBytes::Absent
    });
    seen.version == wanted.version && same_content && seen.progress != Progress::Writing
}

/// Stricter, for a file that is still in its place: renaming it changes its ctime.
fn is_wanted_and_untouched(seen: &Sighting, wanted: &Wanted) -> bool {
    let untouched = wanted.disk.zip(seen.disk.as_ref()).is_none_or(|(it, look)| look.file.is_untouched_since(&it));
    untouched && is_wanted(seen, wanted)
}

fn holds(path: &Path, wanted: &Wanted) -> io::Result<bool> {
    Ok(look(path, wanted)?.is_some_and(|seen| is_wanted(&seen, wanted)))
}

fn rename_if_free(from: &Path, to: &Path) -> io::Result<()> {
    match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS lacks the flag, and a link does not replace either.
        Err(rustix::io::Errno::INVAL) => std::fs::hard_link(from, to).and_then(|()| std::fs::remove_file(from)),
        renamed => Ok(renamed?),
    }
}

/// `Done` means that the wanted version is now aside.
fn set_aside(path: &Path, wanted: &Wanted) -> io::Result<Outcome> {
    let aside = aside(path);
    if stat(&aside)?.is_none() {
        match look(path, wanted)?.map(|seen| is_wanted_and_untouched(&seen, wanted)) {
            Some(true) => std::fs::rename(path, &aside)?,
            Some(false) => return Ok(Outcome::Changed),
            None => return Ok(Outcome::Gone),
        }
    }
    if holds(&aside, wanted)? { Ok(Outcome::Done) } else { abandon(path, wanted, None) }
}

/// Puts back what is aside. If another file has taken its name, nothing that may be unread is destroyed: the wanted
/// content goes where it was going, and any other gets a name of its own, under which it arrives.
pub fn abandon(path: &Path, wanted: &Wanted, target: Option<&Path>) -> io::Result<Outcome> {
    let aside = aside(path);
    match rename_if_free(&aside, path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) if !is_absent(&error) => return Err(error),
        _ => return Ok(Outcome::Changed),
    }
    if !holds(&aside, wanted)? {
        let name = path.file_name().unwrap_or_default().display();
        rename_if_free(&aside, &path.with_file_name(format!("recovered-{:08x}-{name}", random_id() as u32)))?;
        return Ok(Outcome::Changed);
    }
    match target {
        Some(target) => rename_if_free(&aside, target)?,
        None => std::fs::remove_file(&aside)?,
    }
    Ok(Outcome::Done)
}

pub fn delete(path: &Path, wanted: &Wanted) -> io::Result<Outcome> {
    let outcome = set_aside(path, wanted)?;
    if outcome == Outcome::Done {
        std::fs::remove_file(aside(path))?;
    }
    Ok(outcome)
}

pub fn relocate(path: &Path, wanted: &Wanted, target: &Path) -> io::Result<Outcome> {
    if target.symlink_metadata().is_ok() {
        return Ok(if holds(target, wanted)? { Outcome::Done } else { Outcome::Taken });
    }
    // What can fail is tried before the file is touched, so that it is not out of its place for long.
    let folder = target.parent().unwrap_or(target);
    std::fs::create_dir_all(folder)
        .and_then(|()| Ok(rustix::fs::access(folder, rustix::fs::Access::WRITE_OK)?))
        .map_err(|error| {
            io::Error::other(format!("the destination {} cannot be written: {error}", folder.display()))
        })?;
    let device = |path: &Path| rustix::fs::stat(path).map(|stat| stat.st_dev);
    if device(path.parent().unwrap_or(path)).is_ok_and(|own| Ok(own) != device(folder)) {
        return Err(io::Error::new(ErrorKind::CrossesDevices, "the destination is on another file system"));
    }
    match set_aside(path, wanted)? {
        Outcome::Done => {}
        other => return Ok(other),
    }
    match rename_if_free(&aside(path), target) {
        Ok(()) => Ok(Outcome::Done),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(Outcome::Taken),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_crash_left_aside_is_not_destroyed_when_its_name_has_been_taken() {
        for is_the_wanted_one in [true, false] {
            let folder = tempfile::tempdir().unwrap();
            let (path, target) = (folder.path().join("a.csv"), folder.path().join("archived"));
            std::fs::write(&path, "original").unwrap();
            let version = look_at(&path, Coverage::Whole, &[]).unwrap().unwrap().version;
            std::fs::rename(&path, aside(&path)).unwrap();
            std::fs::write(&path, "newer").unwrap();

            let wanted = Wanted::version(if is_the_wanted_one { &version } else { "another" });
            abandon(&path, &wanted, Some(&target)).unwrap();
            let left = folder.path().read_dir().unwrap().map(|entry| std::fs::read_to_string(entry.unwrap().path()));
            let mut left: Vec<_> = left.map(Result::unwrap).collect();
            left.sort();
            assert_eq!(left, ["newer", "original"]);
            assert_eq!((target.exists(), aside(&path).exists()), (is_the_wanted_one, false));
        }
    }
}
