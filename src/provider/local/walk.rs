//! Walks a folder a page at a time, with one directory open.

use std::fs::{DirEntry, ReadDir};
use std::io;
use std::sync::Arc;

use super::{Folder, LOST_AND_FOUND, is_absent, look, stat};
use crate::provider::Page;

const PAGE_ROWS: usize = 5000;

pub struct Walk {
    folder: Arc<Folder>,
    /// Prefixes still to be read.
    waiting: Vec<String>,
    reading: Option<(String, ReadDir)>,
}

impl Walk {
    pub fn new(folder: Arc<Folder>, prefix: String) -> Walk {
        // A walk from the root does not follow links to folders, and this one must find the same files.
        let linked =
            prefix.match_indices('/').any(|(slash, _)| slash > 0 && folder.path(&prefix[..slash]).is_symlink());
        Walk { folder, waiting: if linked { Vec::new() } else { vec![prefix] }, reading: None }
    }

    pub fn next_page(&mut self) -> Page {
        let mut page = Page::default();
        while page.rows.len() < PAGE_ROWS {
            let Some((prefix, mut entries)) = self.reading.take().or_else(|| self.open_next(&mut page)) else {
                page.last = true;
                break;
            };
            match entries.next() {
                Some(Ok(entry)) => {
                    self.add(&prefix, &entry, &mut page);
                    self.reading = Some((prefix, entries));
                }
                Some(Err(error)) => self.skip(prefix, &error, &mut page),
                None => {}
            }
        }
        page
    }

    fn open_next(&mut self, page: &mut Page) -> Option<(String, ReadDir)> {
        while let Some(prefix) = self.waiting.pop() {
            match self.folder.path(&prefix).read_dir() {
                Ok(entries) => return Some((prefix, entries)),
                Err(error) => self.skip(prefix, &error, page),
            }
        }
        None
    }

    fn add(&mut self, prefix: &str, entry: &DirEntry, page: &mut Page) {
        let name = entry.file_name();
        let Some(key) = name.to_str().map(|name| [prefix, name].concat()) else {
            let cause = format!("the name of {:?} is not UTF-8; rename it", entry.path());
            return page.skipped.push((format!("{prefix}{}", name.display()), cause));
        };
        let metadata = entry.file_type().and_then(|kind| match kind {
            _ if kind.is_dir() => {
                self.waiting.extend(Some(format!("{key}/")).filter(|folder| !self.folder.is_own_data(folder)));
                Ok(None)
            }
            _ if kind.is_file() => entry.metadata().map(Some),
            _ => stat(&entry.path()),
        });
        match metadata {
            Ok(Some(metadata)) if !self.folder.is_own_data(&key) => {
                let seen = look::sighting(&metadata, entry.file_type().is_ok_and(|kind| kind.is_symlink()));
                page.rows.push((key, Some(seen)));
            }
            Ok(_) => {}
            Err(error) => self.skip(key, &error, page),
        }
    }

    fn skip(&self, prefix: String, error: &io::Error, page: &mut Page) {
        if !is_absent(error) && prefix != LOST_AND_FOUND {
            let cause = format!("{} cannot be read: {error}", self.folder.path(&prefix).display());
            page.skipped.push((prefix, cause));
        }
    }
}
