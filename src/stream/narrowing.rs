//! What a change of path, filter or `allow_overwrites` does to the files that a stream has pending or parked.

use std::collections::BTreeMap;

use super::decision::Decision;
use super::judge::Judge;
use super::notes::Notes;
use super::stored::{Records, StreamRow};
use crate::cache::{LocationState, Txn, View};
use crate::model::Result;
use crate::model::codec::text;
use crate::model::record::Record;
use crate::model::wire::FileState;

impl StreamRow {
    /// Lets go, on record, of what the stream no longer covers, and settles the overwrites that now have a choice.
    pub(super) fn review_waiting_files(&mut self, txn: &Txn, before: &StreamRow) -> Result<()> {
        let (filter, mut notes) = (self.filter()?, Notes::new(self, txn.now));
        let mut overwrites = Vec::new();
        for (identity, record) in self.waiting_records(txn)? {
            if !self.covers(&filter, &identity, record.modified_at) {
                notes.dismiss(identity, Some(&record), record.clone());
            } else if record.overwrite {
                overwrites.extend(self.binding.key(&identity).map(str::to_owned));
            }
        }
        if self.records_backlog_it_drops() && LocationState::load(txn, before.binding.location).is_ok() {
            for (identity, record) in before.unrecorded_backlog(txn.before())? {
                if !self.covers(&filter, &identity, record.modified_at) {
                    notes.dismiss(identity, None, record);
                }
            }
        }
        notes.finish();
        notes.store(txn, self)?;
        self.note(txn, &overwrites)
    }

    /// A trigger has promised a run for each arrival. A stream's backlog may be a whole bucket that nobody has begun.
    fn records_backlog_it_drops(&self) -> bool {
        self.options.include_existing_files == Some(false)
    }

    /// The pending files whose names have no record. A record of an earlier content says what the sink holds, and so
    /// must stay as it is.
    fn unrecorded_backlog(&self, view: &impl View) -> Result<BTreeMap<String, Record>> {
        let mut found = BTreeMap::new();
        Judge::scan_backlog(view, self, |finding| {
            let is_pending = matches!(finding.decision, Decision::Take { .. } | Decision::Wait(_));
            if let Some(file) = finding.file.filter(|_| is_pending && finding.record.is_none()) {
                found.insert(finding.identity, Record::of(&file, self.binding.location, FileState::Pending));
            }
        })?;
        Ok(found)
    }

    /// The records that are parked or pending, under any path.
    fn waiting_records(&self, txn: &Txn) -> Result<BTreeMap<String, Record>> {
        let (mut records, mut found) = (Records::open(txn, self)?, BTreeMap::new());
        let mut after = None;
        while (found.len() as u64) < self.counts.parked {
            after = records.slice("", after.as_deref(), |identity, record, _| {
                if record.state == FileState::Parked {
                    found.insert(identity.to_owned(), record);
                }
                Ok(true)
            })?;
            if after.is_none() {
                break;
            }
        }
        // Every pending record is on the waiting list.
        self.table(txn, "waiting")?.scan(&[], |identity, _| {
            let identity = text(identity)?;
            if let Some(record) = records.get(identity)?.filter(Record::is_waiting) {
                found.insert(identity.to_owned(), record);
            }
            Ok(true)
        })?;
        Ok(found)
    }
}
