//! Chooses the next batch on a snapshot, and then fixes it on disk.

use super::decision::{Decision, Hold};
use super::judge::{Finding, Judge};
use super::notes::Notes;
use super::stored::StreamRow;
use crate::cache::{Txn, View};
use crate::model::cursor::Position;
use crate::model::wire::{Batch, File};
use crate::model::{Result, Time, members};

/// A position that has only passed other paths' events is stored once it has moved this far.
const IDLE_STRIDE: u64 = 10_000;

pub(super) struct Plan {
    pub files: Vec<File>,
    /// More may follow at once.
    pub more: bool,
    /// Why a file was left waiting, if one was.
    pub held: Option<Hold>,
    bytes: u64,
    members: Vec<u8>,
    position: Position,
    notes: Notes,
    met_files: bool,
}

impl Plan {
    pub fn make(view: &impl View, row: &StreamRow, until: u64, impatient: bool, now: Time) -> Result<Plan> {
        let (mut judge, mut position) = (Judge::open(view, row)?, row.position.clone());
        judge.impatient = impatient;
        let mut plan = Plan {
            files: Vec::new(),
            more: false,
            held: None,
            bytes: 0,
            members: Vec::new(),
            position: Position::default(),
            notes: Notes::new(row, now),
            met_files: false,
        };
        let mut visit = |finding: Finding| plan.add(row, finding);
        let more = !judge.scan_waiting(view, &mut visit)? || judge.scan(view, &mut position, until, &mut visit)?;
        plan.notes.finish();
        Ok(Plan { more, position, members: members::encode(&plan.files), ..plan })
    }

    /// Answers false if the batch has no room for the file.
    fn add(&mut self, row: &StreamRow, finding: Finding) -> bool {
        let is_noted = self.notes.has(&finding.identity);
        if !is_noted && matches!(finding.decision, Decision::Take { .. }) && self.is_full(row) {
            return false;
        }
        self.notes.count_missed(&finding);
        if is_noted {
            return true;
        }
        match (&finding.decision, &finding.file) {
            (Decision::Take { replaced }, Some(file)) => {
                let replaced = replaced.as_ref().map(|delivered| row.binding.replaced(delivered));
                self.bytes += file.size;
                self.files.push(file.to_file(&row.binding.url_base, finding.key).replacing(replaced));
            }
            (Decision::Wait(hold), _) if self.held != Some(Hold::Probe) => self.held = Some(*hold),
            _ => {}
        }
        self.met_files |= !finding.waited;
        let waits = matches!(finding.decision, Decision::Wait(_));
        if waits != finding.waited {
            self.notes.waiting.insert(finding.identity.clone(), waits);
        }
        self.notes.add(finding, row.last_batch + 1);
        true
    }

    fn is_full(&self, row: &StreamRow) -> bool {
        let has_enough_bytes = row.options.max_bytes_per_batch.is_some_and(|most| self.bytes >= most);
        !self.files.is_empty() && (self.files.len() >= row.options.max_files_per_batch || has_enough_bytes)
    }

    pub fn worth_storing(&self, row: &StreamRow) -> bool {
        let strode =
            self.position.after >= row.position.after + IDLE_STRIDE || self.position.catch_up != row.position.catch_up;
        self.met_files || self.more || strode || !self.notes.waiting.is_empty()
    }

    pub fn store(self, txn: &Txn, row: &mut StreamRow, epoch: u64) -> Result<Option<Batch>> {
        row.position = self.position;
        self.notes.store(txn, row)?;
        if self.files.is_empty() {
            return Ok(None);
        }
        let (id, header) = row.open_batch(txn, row.binding.clone(), &self.files, &self.members, epoch)?;
        row.describe(id, header, self.files).map(Some)
    }
}
