//! Chooses the next batch on a snapshot, and then fixes it on disk.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use super::judge::{Decision, Finding, Hold, Judge, Why};
use super::stored::{BatchHeader, Flight, Members, StreamRow};
use crate::cache::{Txn, View};
use crate::model::codec::Codec;
use crate::model::cursor::Position;
use crate::model::entry::Announced;
use crate::model::filter::Excluded;
use crate::model::record::{Record, Version};
use crate::model::wire::{Batch, File, FileState, Kind, StreamCounts};
use crate::model::{Result, Time, random_secret};

/// A position that has only passed other paths' events is stored once it has moved this far.
const IDLE_STRIDE: u64 = 10_000;

/// The error of a file that is offered again although the store still shows the version that was reported gone.
pub(super) const UNCHANGED: &str = "the worker could not read this version, yet the store still shows it";

#[derive(Default)]
pub(super) struct Plan {
    pub files: Vec<File>,
    /// More may follow at once.
    pub more: bool,
    /// Why a file was left waiting, if one was.
    pub held: Option<Hold>,
    bytes: u64,
    members: Vec<u8>,
    position: Position,
    counts: StreamCounts,
    records: Vec<(String, Option<Vec<u8>>)>,
    /// Where each identity's hash is in `records`.
    places: HashMap<u64, usize>,
    /// Identities to put on the waiting list, or to take off it.
    waiting: BTreeMap<String, bool>,
    met_files: bool,
}

impl Record {
    pub(super) fn of(file: &Announced, location: u32, state: FileState) -> Record {
        Record {
            location,
            written: file.written,
            version: Version(file.version.clone()),
            size: file.size,
            modified_at: file.modified_at,
            discovered_at: file.discovered_at,
            state,
            ..Record::default()
        }
    }
}

impl Plan {
    pub fn make(view: &impl View, row: &StreamRow, until: u64, impatient: bool, now: Time) -> Result<Plan> {
        let (mut judge, mut position) = (Judge::open(view, row)?, row.position.clone());
        judge.impatient = impatient;
        let mut plan = Plan { counts: row.counts, ..Plan::default() };
        let mut visit = |finding: Finding| plan.add(row, finding, now);
        let more = !judge.scan_waiting(view, &mut visit)? || judge.scan(view, &mut position, until, &mut visit)?;
        plan.records.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Plan { more, position, members: Members::encode(&plan.files), ..plan })
    }

    /// Answers false if the batch has no room for the file.
    fn add(&mut self, row: &StreamRow, finding: Finding, now: Time) -> bool {
        let Finding { key, identity, file, record, decision, event, waited } = finding;
        let hash = self.places.hasher().hash_one(&identity);
        if self.places.get(&hash).is_some_and(|&place| self.records[place].0 == identity) {
            return true;
        }
        let full = self.files.len() >= row.options.max_files_per_batch
            || row.options.max_bytes_per_batch.is_some_and(|most| self.bytes >= most);
        if full && !self.files.is_empty() && matches!(decision, Decision::Take { .. }) {
            return false;
        }
        self.met_files |= !waited;
        if waited != matches!(decision, Decision::Wait(_)) {
            self.waiting.insert(identity.clone(), !waited);
        }
        let (location, arrival) =
            (row.binding.location, event.as_ref().is_none_or(|(_, change)| change.kind == Kind::Created));
        let changed = match (decision, file, record) {
            (Decision::Take { replaces }, Some(file), record) => {
                self.bytes += file.size;
                self.files.push(File { replaces, ..file.to_file(&row.binding.url_base, key) });
                self.counts.parked -=
                    u64::from(record.as_ref().is_some_and(|record| record.state == FileState::Parked));
                let unchanged = record
                    .is_some_and(|record| record.state == FileState::Superseded && record.version.0 == file.version);
                let error = unchanged.then(|| UNCHANGED.to_owned());
                Record { batch: row.last_batch + 1, replaces, error, ..Record::of(&file, location, FileState::Leased) }
            }
            (Decision::Adopt, Some(file), Some(Record { state, batch, settled_at, error, .. })) => {
                Record { batch, settled_at, error, ..Record::of(&file, location, state) }
            }
            (Decision::Gone, _, Some(record)) if record.state == FileState::Pending => {
                self.counts.missing += 1;
                Record { state: FileState::Missing, settled_at: Some(now), ..record }
            }
            (Decision::Gone, _, None) if arrival => {
                let Some((written, change)) = event else { return true };
                self.counts.missing += 1;
                let (version, size, modified_at) = (Version(change.version), change.size, change.modified_at);
                let (state, settled_at) = (FileState::Missing, Some(now));
                Record {
                    location,
                    written,
                    version,
                    size,
                    modified_at,
                    discovered_at: now,
                    state,
                    settled_at,
                    ..Record::default()
                }
            }
            (decision, _, record) => {
                let unseen =
                    event.is_none_or(|(position, _)| !arrival && record.is_none_or(|record| position > record.written));
                match decision {
                    Decision::Wait(hold) if self.held != Some(Hold::Probe) => self.held = Some(hold),
                    Decision::Skip(Why::Overwrite) if unseen && !waited => self.counts.skipped_overwrites += 1,
                    Decision::Skip(Why::Excluded(Excluded::Hidden)) if arrival && !waited => {
                        self.counts.skipped_hidden += 1
                    }
                    _ => {}
                }
                return true;
            }
        };
        self.places.insert(hash, self.records.len());
        self.records.push((identity, Some(changed.to_bytes())));
        true
    }

    pub fn worth_storing(&self, row: &StreamRow) -> bool {
        let strode =
            self.position.after >= row.position.after + IDLE_STRIDE || self.position.catch_up != row.position.catch_up;
        self.met_files || self.more || strode || !self.waiting.is_empty()
    }

    /// `epoch` sets this batch apart from one that a restored copy gives the same id.
    pub fn store(self, txn: &Txn, row: &mut StreamRow, epoch: u64) -> Result<Option<Batch>> {
        // Clean commits may have come since it was made, and they change no other count.
        (row.position, row.counts) = (self.position, StreamCounts { committed: row.counts.committed, ..self.counts });
        row.table(txn, "records")?.merge(&self.records)?;
        if !self.waiting.is_empty() {
            let mut waiting = row.table(txn, "waiting")?;
            for (identity, waits) in self.waiting {
                if waits { waiting.put(identity.as_bytes(), &[]) } else { waiting.remove(identity.as_bytes()) }?;
            }
        }
        let Some(oldest) = self.files.iter().map(|file| file.discovered_at).min() else { return Ok(None) };
        row.last_batch += 1;
        let (id, history) = (row.last_batch, format!("{}-{epoch:016x}", row.id));
        let previous_history = row.last_history.replace(history.clone());
        let header = BatchHeader { history, previous_history, binding: row.binding.clone(), committed: None };
        row.table(txn, "batches")?.put_json(&id.to_be_bytes(), &header)?;
        row.table(txn, "members")?.put(&id.to_be_bytes(), &self.members)?;
        let (lease, expires_at) = (random_secret(), txn.now + row.options.lease_duration.0);
        row.in_flight.insert(
            id,
            Flight { lease, expires_at, attempts: 1, files: self.files.len() as u64, bytes: self.bytes, oldest },
        );
        row.describe(id, header, self.files).map(Some)
    }
}
