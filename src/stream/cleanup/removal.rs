//! One file on its way out. Its intent is on disk before the store is touched, and a finished copy before the delete,
//! so a crash at any step is taken up where it happened.

use crate::model::record::Record;
use crate::provider::Wanted;

pub const REWRITTEN: &str = "it was rewritten since its commit";

pub struct Removal {
    pub key: String,
    pub record: Record,
    pub wanted: Wanted,
    pub stage: Stage,
    /// Where it is to be moved, until its intent says so.
    pub target: Option<String>,
    /// The location's last commit before the file was deleted.
    pub asked: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// It needs a free name at the destination.
    Naming,
    /// Its intent, or its finished copy, is to be recorded, if the file may still go.
    Recording,
    Copying,
    Deleting,
    /// It must stay, and what was done to it is to be undone.
    Undoing(Kept),
    Ended(Verdict),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Removed,
    /// Its name had been taken by another file, so it could not be put back, and has been removed after all.
    RemovedFromAside,
    Kept(Kept),
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kept {
    /// The store refused the call, since it has other content under the key.
    Rewritten,
    Because(String),
}

impl Kept {
    pub fn reason(&self) -> &str {
        match self {
            Kept::Rewritten => REWRITTEN,
            Kept::Because(reason) => reason,
        }
    }
}

impl Removal {
    pub fn new(key: String, record: Record, moves: bool) -> Removal {
        let stage = if moves && record.archive.is_none() { Stage::Naming } else { Stage::Recording };
        Removal { key, record, wanted: Wanted::default(), stage, target: None, asked: 0 }
    }

    pub fn keep(&mut self, kept: Kept) {
        let is_begun = self.record.is_half_removed();
        self.stage = if is_begun { Stage::Undoing(kept) } else { Stage::Ended(Verdict::Kept(kept)) };
    }

    pub fn keep_because(&mut self, reason: impl Into<String>) {
        self.keep(Kept::Because(reason.into()));
    }

    pub fn may_go(&self) -> bool {
        !matches!(self.stage, Stage::Undoing(_) | Stage::Ended(_))
    }

    pub fn destination(&self) -> Option<&str> {
        self.record.archive.as_ref()?.destination.as_deref()
    }

    pub fn is_copied(&self) -> bool {
        self.record.archive.as_ref().is_some_and(|archive| archive.copied)
    }
}
