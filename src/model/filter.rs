//! Which files below a path a consumer wants.

use globset::{GlobBuilder, GlobSet};

use super::{Error, Result, Time};

const MAX_GLOB_BYTES: usize = 1024;

/// What upload tools, browsers and editors add to the name of a file that they have not finished, or of its backup.
const TEMPORARY_ENDINGS: [&str; 14] = [
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".download",
    ".opdownload",
    ".crswap",
    ".gstmp",
    ".aria2",
    ".uploading",
    "._COPYING_",
    "~",
];

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub glob: Option<Glob>,
    pub skips_hidden: bool,
    pub modified_after: Option<Time>,
    pub modified_before: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excluded {
    Hidden,
    Glob,
    Time,
}

impl Filter {
    /// `relative` is the file's name below the consumer's path.
    pub fn excludes(&self, relative: &str, modified_at: Time) -> Option<Excluded> {
        if !self.matches_glob(relative) {
            return Some(Excluded::Glob);
        }
        if self.skips_hidden && (is_hidden(relative) || self.is_unwanted_temporary(relative)) {
            return Some(Excluded::Hidden);
        }
        let too_early = self.modified_after.is_some_and(|after| modified_at <= after);
        let too_late = self.modified_before.is_some_and(|before| modified_at >= before);
        (too_early || too_late).then_some(Excluded::Time)
    }

    pub fn matches_glob(&self, relative: &str) -> bool {
        self.glob.as_ref().is_none_or(|glob| glob.matches(relative))
    }

    /// A glob asks for a temporary ending if it matches the name, and would not with another last letter.
    fn is_unwanted_temporary(&self, relative: &str) -> bool {
        let Some(all_but_last_letter) = without_end_of_temporary_name(relative) else { return false };
        self.glob.as_ref().is_none_or(|glob| glob.matches(&format!("{all_but_last_letter}\u{1}")))
    }
}

/// Whether a consumer of the file's own folder leaves it out by default.
pub fn has_hidden_name(key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    is_hidden(name) || without_end_of_temporary_name(name).is_some()
}

fn is_hidden(relative: &str) -> bool {
    let (folders, name) = relative.rsplit_once('/').unwrap_or(("", relative));
    let marked = |segment: &str| segment.starts_with(['.', '_']);
    let is_office_lock = name.starts_with("~$");
    marked(name) || is_office_lock || folders.split('/').any(|part| marked(part) && !part.contains('='))
}

fn without_end_of_temporary_name(name: &str) -> Option<&str> {
    let has_ending = |ending: &&str| {
        let start = name.len().checked_sub(ending.len());
        start.is_some_and(|start| name.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes()))
    };
    TEMPORARY_ENDINGS.iter().any(has_ending).then(|| &name[..name.len() - 1])
}

/// Without a slash it matches a file's name; with one, its path below the consumer's.
#[derive(Clone, Debug)]
pub struct Glob {
    set: GlobSet,
    whole_path: bool,
}

impl Glob {
    pub fn new(pattern: &str) -> Result<Glob> {
        if pattern.is_empty() || pattern.len() > MAX_GLOB_BYTES {
            return Err(Error::bad_request(format!("a glob has 1 to {MAX_GLOB_BYTES} bytes")));
        }
        let below = pattern.trim_start_matches("./").trim_start_matches('/');
        let glob = GlobBuilder::new(below).literal_separator(true).empty_alternates(true).build();
        let set = glob.and_then(|glob| GlobSet::new([glob])).map_err(|error| {
            Error::bad_request(format!("the glob {pattern:?} is not valid: {}", error.kind()))
                .hint("Use *, **, ?, [abc] and {a,b}, and a backslash before one that is meant literally.")
        })?;
        Ok(Glob { set, whole_path: pattern.contains('/') })
    }

    pub fn matches(&self, relative: &str) -> bool {
        self.set.is_match(if self.whole_path { relative } else { relative.rsplit('/').next().unwrap_or(relative) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_names_are_those_of_unfinished_and_bookkeeping_files() {
        for name in [".a.csv", "_SUCCESS", "_temporary/0/p", "d/.x/a", "d/~$book.xlsx", "_a=1"] {
            assert!(is_hidden(name), "{name}");
        }
        for name in ["a.csv", "_day=1/a.csv", "a_b/c.d", "a//b"] {
            assert!(!is_hidden(name), "{name}");
        }
    }

    #[test]
    fn a_temporary_name_is_hidden_unless_the_glob_asks_for_its_very_ending() {
        let hides = |pattern: Option<&str>, name| {
            let glob = pattern.map(|pattern| Glob::new(pattern).unwrap());
            Filter { glob, skips_hidden: true, ..Filter::default() }.excludes(name, Time(0)) == Some(Excluded::Hidden)
        };
        for name in ["a.csv.filepart", "d/A.TMP", "é.crdownload", "a.csv._COPYING_", "a.csv~"] {
            assert!(hides(None, name) && hides(Some("*"), name), "{name}");
        }
        assert!(hides(Some("*.csv*"), "a.csv.tmp") && hides(Some("*.???"), "a.tmp") && hides(Some("*.tmp"), ".a.tmp"));
        assert!(!hides(Some("*.tmp"), "a.tmp") && !hides(Some("d/*.{csv,part}"), "d/a.part"));
        assert!(!hides(None, "tmp") && !hides(None, "a.tmp.csv") && !hides(None, "counterpart"));
    }

    #[test]
    fn a_glob_with_a_slash_matches_the_path() {
        let matches = |pattern, name| Glob::new(pattern).unwrap().matches(name);
        assert!(matches("*.{csv,tsv}", "2027/01/a.csv") && matches("2027/**/*.csv", "2027/01/a.csv"));
        assert!(!matches("2027/*.csv", "2027/01/a.csv"));
        assert!(Glob::new("[a").unwrap_err().detail.contains("not valid"));
    }
}
