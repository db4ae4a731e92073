//! The admin token that `serve` makes when it is given none, kept where only its user can read it.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use crate::model::{random_id, random_secret};

pub fn path() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("filetide/token"))
}

pub fn read() -> Option<String> {
    Some(fs::read_to_string(path()?).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
}

pub fn read_or_create() -> io::Result<String> {
    if let Some(token) = read() {
        return Ok(token);
    }
    let path = path().ok_or_else(|| io::Error::other("there is no home folder"))?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(&path))?;
    let draft = path.with_extension(format!("{:x}", random_id()));
    let mut file = fs::File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    file.write_all(random_secret().as_bytes()).and_then(|()| file.sync_all())?;
    // A link never replaces, so two services that start together end up with one token.
    let linked = fs::hard_link(&draft, &path);
    if linked.is_err() && read().is_none() { fs::rename(&draft, &path) } else { fs::remove_file(&draft) }?;
    read().ok_or_else(|| io::Error::other("the file cannot be read back"))
}
