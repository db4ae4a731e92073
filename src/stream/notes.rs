//! What the decisions on some files change in a stream's records and counts. Gathered first, and stored in one commit.

use std::collections::{BTreeMap, HashMap};
use std::hash::BuildHasher;

use super::decision::{Decision, Former, Why};
use super::judge::{Finding, Judge};
use super::stored::{Records, StreamRow, trail_key};
use crate::cache::Txn;
use crate::model::change::Change;
use crate::model::codec::Codec;
use crate::model::entry::Announced;
use crate::model::filter::Excluded;
use crate::model::record::{Record, Trail, Version};
use crate::model::wire::{FileState, Kind, Overwrites, StreamCounts};
use crate::model::{Result, Time};

const OVERWRITTEN: &str = "it overwrote an earlier file of this name. Set allow_overwrites to true to replace that \
                           file, to \"as_new\" to keep both, or to false to pass over overwrites; retry offers just \
                           this one as new";
const PASSED_OVER: &str = "it is an overwrite, and allow_overwrites is false";
const UNREADABLE: &str = "workers twice found it missing or rewritten, yet the store still shows this version; check \
                          that they read the same store, under the same path, as the service";
const RENAMED_OUT: &str = "it had grown since its delivery when it got a name that the glob does not match; widen \
                           the glob to get the rest";
pub(super) const LEFT_OUT: &str = "the path or the filter no longer covers it";

/// Each identity gets at most one new record.
pub(super) struct Notes {
    location: u32,
    now: Time,
    pub counts: StreamCounts,
    records: Vec<(String, Option<Vec<u8>>)>,
    /// Where each identity's hash is in `records`.
    places: HashMap<u64, usize>,
    /// Identities to put on the waiting list, or to take off it.
    pub waiting: BTreeMap<String, bool>,
    /// The new place of each renamed file's record, and the records that other files have pushed out, by file.
    moved: BTreeMap<u64, String>,
    displaced: BTreeMap<u64, (String, Record)>,
    /// Records that waited under a name which their file has left.
    left_behind: Vec<Former>,
}

impl Notes {
    pub fn new(row: &StreamRow, now: Time) -> Notes {
        Notes {
            location: row.binding.location,
            now,
            counts: row.counts,
            records: Vec::new(),
            places: HashMap::new(),
            waiting: BTreeMap::new(),
            moved: BTreeMap::new(),
            displaced: BTreeMap::new(),
            left_behind: Vec::new(),
        }
    }

    pub fn has(&self, identity: &str) -> bool {
        let hash = self.places.hasher().hash_one(identity);
        self.places.get(&hash).is_some_and(|&place| self.records[place].0 == identity)
    }

    pub fn set(&mut self, identity: String, old: Option<&Record>, new: Record) {
        // A plan that is made ahead can meet records that are later than its counts. It is then thrown away.
        let was_parked = old.is_some_and(|old| old.state == FileState::Parked);
        self.counts.parked = self.counts.parked.saturating_sub(u64::from(was_parked));
        self.counts.parked += u64::from(new.state == FileState::Parked);
        // The file that the name held may live on under another, and must then be known again.
        if let Some(old) = old.filter(|old| old.location == self.location && old.file_id != new.file_id) {
            self.counts.missing += u64::from(old.is_waiting());
            self.displaced.insert(old.file_id, (identity.clone(), old.clone()));
        }
        self.places.insert(self.places.hasher().hash_one(&identity), self.records.len());
        self.records.push((identity, Some(new.to_bytes())));
    }

    fn settled(&self, record: Record, state: FileState, error: Option<&str>) -> Record {
        Record { state, settled_at: Some(self.now), error: error.map(Into::into), ..record }
    }

    pub fn dismiss(&mut self, identity: String, old: Option<&Record>, record: Record) {
        self.counts.dismissed += 1;
        self.waiting.insert(identity.clone(), false);
        self.set(identity, old, self.settled(record, FileState::Dismissed, Some(LEFT_OUT)));
    }

    /// Content that left the store before the stream came to it can only be counted.
    pub fn count_missed(&mut self, finding: &Finding) {
        // Where the key is empty, the arrival's own event has left a record that says so.
        let is_on_record = finding.file.is_none() && finding.record.is_none() && self.has(&finding.identity);
        self.counts.missing += u64::from(finding.missed && !is_on_record);
    }

    /// Notes any decision. A file that is taken goes into `batch`.
    pub fn add(&mut self, finding: Finding, batch: u64) {
        let Finding { identity, file, record, former, decision, event, waited, moved_away, .. } = finding;
        let old = record.as_ref();
        let new = match (decision, &file, old) {
            (Decision::Take { replaced }, Some(file), _) => {
                let disputed = old.is_some_and(|old| {
                    let reported = matches!(old.state, FileState::Missing | FileState::Superseded) && old.batch > 0;
                    reported && old.written == file.written && old.version.0 == file.version
                });
                Record { batch, earlier: replaced, disputed, ..Record::of(file, self.location, FileState::Leased) }
            }
            (Decision::ParkOverwrite { held }, Some(file), _) => {
                let parked = Record::of(file, self.location, FileState::Parked);
                self.settled(Record { earlier: held, overwrite: true, ..parked }, FileState::Parked, Some(OVERWRITTEN))
            }
            (Decision::ParkUnreadable, _, Some(old)) => self.settled(old.clone(), FileState::Parked, Some(UNREADABLE)),
            (Decision::LetGo { held }, Some(file), _) if old.is_none_or(|old| old.state != FileState::Leased) => {
                self.counts.dismissed += 1;
                let record = Record { earlier: held, ..Record::of(file, self.location, FileState::Dismissed) };
                self.settled(record, FileState::Dismissed, Some(RENAMED_OUT))
            }
            (Decision::Adopt, Some(file), _) => {
                match former.as_ref().map(|it| &it.record).filter(|it| it.location == 0).or(old) {
                    Some(known) => self.adopted(file, known),
                    None => return,
                }
            }
            (Decision::Skip(Why::Overwrite), Some(file), Some(old)) => match self.passed_over(file, old) {
                Some(new) => new,
                None => return,
            },
            (Decision::Skip(Why::Overwrite), _, None) => {
                self.counts.skipped_overwrites += u64::from(event.is_some());
                return;
            }
            (Decision::Skip(Why::Excluded(_) | Why::Marker), _, Some(old)) if old.is_waiting() => {
                return self.dismiss(identity, Some(old), old.clone());
            }
            (Decision::Skip(Why::Excluded(Excluded::Hidden)), ..) => {
                let is_arrival = event.is_none_or(|(_, change)| change.kind == Kind::Created);
                self.counts.skipped_hidden += u64::from(is_arrival && !waited);
                return;
            }
            (Decision::Gone, _, Some(old)) if old.state == FileState::Pending => {
                self.counts.missing += 1;
                self.settled(old.clone(), FileState::Missing, None)
            }
            (Decision::Gone, _, None) if !moved_away => match event {
                Some((position, change)) if change.kind == Kind::Created && !change.is_plain_rename() => {
                    self.vanished(position, change)
                }
                _ => return,
            },
            _ => return,
        };
        if file.is_some_and(|file| file.lineage.first_key.is_some() && file.lineage.file_id == new.file_id) {
            self.moved.insert(new.file_id, identity.clone());
            self.left_behind.extend(former.map(|former| *former).filter(|it| !it.displaced && it.record.is_waiting()));
        }
        self.set(identity, old, new);
    }

    fn vanished(&mut self, position: u64, change: Change) -> Record {
        self.counts.missing += 1;
        let record = Record {
            location: self.location,
            written: position,
            file_id: position,
            version: Version(change.version),
            size: change.size,
            modified_at: change.modified_at,
            discovered_at: change.discovered_at,
            ..Record::default()
        };
        self.settled(record, FileState::Missing, None)
    }

    /// It keeps the version and the time by which the sink knows its delivery.
    fn adopted(&self, file: &Announced, old: &Record) -> Record {
        let is_import = old.location == 0;
        if is_import {
            return Record { settled_at: old.settled_at, ..Record::of(file, self.location, old.state) };
        }
        Record { location: self.location, written: file.written, file_id: file.lineage.file_id, ..old.clone() }
    }

    /// Nothing, if this overwrite has been counted before.
    fn passed_over(&mut self, file: &Announced, old: &Record) -> Option<Record> {
        if old.passed_over == Some(file.written) && !old.is_waiting() {
            return None;
        }
        self.counts.skipped_overwrites += u64::from(old.passed_over != Some(file.written));
        let record = Record { passed_over: Some(file.written), ..old.clone() };
        // What it waited with is no longer in the store.
        Some(if old.is_waiting() { self.settled(record, FileState::Dismissed, Some(PASSED_OVER)) } else { record })
    }

    /// Done before the commit, where it holds up nobody else.
    pub fn finish(&mut self) {
        for Former { identity, record, .. } in std::mem::take(&mut self.left_behind) {
            if !self.has(&identity) {
                self.set(identity, Some(&record), self.settled(record.clone(), FileState::Missing, None));
            }
        }
        self.records.sort_by(|a, b| a.0.cmp(&b.0));
        self.places.clear();
    }

    pub fn store(mut self, txn: &Txn, row: &mut StreamRow) -> Result<()> {
        // Clean commits may have come since it was made, and they change no other count.
        row.counts = StreamCounts { committed: row.counts.committed, ..self.counts };
        self.store_trails(txn, row)?;
        row.table(txn, "records")?.merge(&self.records)?;
        if !self.waiting.is_empty() {
            let mut waiting = row.table(txn, "waiting")?;
            for (identity, waits) in self.waiting {
                if waits { waiting.put(identity.as_bytes(), &[]) } else { waiting.remove(identity.as_bytes()) }?;
            }
        }
        Ok(())
    }

    fn store_trails(&mut self, txn: &Txn, row: &StreamRow) -> Result<()> {
        if self.moved.is_empty() && self.displaced.is_empty() {
            return Ok(());
        }
        let mut trails = BTreeMap::new();
        let records = Records::open(txn, row)?;
        for (file_id, (identity, record)) in std::mem::take(&mut self.displaced) {
            // A trail that leads elsewhere leads to a later record of the file.
            if records.trail(self.location, file_id)?.is_none_or(|trail| trail.identity == identity) {
                trails.insert(file_id, Trail { identity, displaced: Some(record), noted_at: self.now });
            }
        }
        drop(records);
        for (file_id, identity) in std::mem::take(&mut self.moved) {
            trails.insert(file_id, Trail { identity, displaced: None, noted_at: self.now });
        }
        let mut table = row.table(txn, "trails")?;
        trails.iter().try_for_each(|(&file_id, trail)| table.put_value(&trail_key(self.location, file_id), trail))
    }
}

impl StreamRow {
    /// Brings the records of these keys up to date, and offers nothing. An overwrite that was parked for want of a
    /// choice, and has one now, becomes pending.
    pub fn note(&mut self, txn: &Txn, keys: &[String]) -> Result<()> {
        let (mut judge, mut notes) = (Judge::open(txn, self)?, Notes::new(self, txn.now));
        let has_choice = self.options.allow_overwrites != Overwrites::Park;
        for key in keys {
            let finding = judge.look_up(key)?;
            if notes.has(&finding.identity) {
                continue;
            }
            let was_parked = finding.record.as_ref().filter(|it| it.overwrite && it.state == FileState::Parked);
            if finding.needs_note() || finding.decision == Decision::Skip(Why::Overwrite) {
                notes.add(finding, 0);
            } else if let Some(old) = was_parked.filter(|_| has_choice) {
                let pending = Record { state: FileState::Pending, settled_at: None, error: None, ..old.clone() };
                notes.waiting.insert(finding.identity.clone(), true);
                notes.set(finding.identity.clone(), Some(old), pending);
            }
        }
        drop(judge);
        notes.finish();
        notes.store(txn, self)
    }
}
