//! Counts the files that a stream would be offered, without offering them.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use super::decision::{Decision, Hold, Why};
use super::judge::{Finding, Judge};
use super::stored::StreamRow;
use crate::cache::View;
use crate::model::cursor::Position;
use crate::model::wire::Backlog;
use crate::model::{Result, Time};

/// Past this many files, one that is written twice may be counted twice.
const MAX_REMEMBERED: usize = 1_000_000;

/// A count that can be brought up to date at the cost of what has happened since.
#[derive(Default)]
pub struct Tally {
    pub files: u64,
    pub bytes: u64,
    /// When the first and the last of them were discovered.
    pub span: Option<(Time, Time)>,
    /// Files that wait for their writer or for a marker, and are not counted.
    pub held: u64,
    pub held_for_marker: bool,
    /// A marker has landed since held files were met, so the count must start again.
    pub stale: bool,
    /// The keys whose records must change although they are not to be offered. Whoever notes them takes them.
    pub to_note: Vec<String>,
    position: Option<Position>,
    counted: HashSet<u64>,
    hasher: RandomState,
}

impl Tally {
    /// Stops at `most` files, and answers whether the count is complete.
    pub fn update(&mut self, view: &impl View, row: &StreamRow, most: u64) -> Result<bool> {
        let (mut judge, fresh) = (Judge::open(view, row)?, self.position.is_none());
        let mut position = self.position.take().unwrap_or_else(|| row.position.clone());
        if fresh {
            row.in_flight.values().for_each(|flight| self.add(flight.files, flight.bytes, flight.oldest));
        }
        let mut complete = !fresh || judge.scan_waiting(view, &mut |finding| self.count(finding, most, fresh))?;
        while complete && judge.scan(view, &mut position, u64::MAX, &mut |finding| self.count(finding, most, fresh))? {
            complete = self.files < most;
        }
        self.position = Some(position);
        Ok(complete)
    }

    fn count(&mut self, finding: Finding, most: u64, fresh: bool) -> bool {
        if finding.needs_note() && self.to_note.len() < MAX_REMEMBERED {
            self.to_note.push(finding.key.to_owned());
        }
        match (finding.decision, finding.file) {
            (Decision::Take { .. }, _) if self.files >= most => return false,
            (Decision::Take { .. }, Some(file)) => {
                let hash = self.hasher.hash_one(finding.key);
                let first_time = if self.counted.len() < MAX_REMEMBERED { self.counted.insert(hash) } else { true };
                self.add(u64::from(first_time), if first_time { file.size } else { 0 }, file.discovered_at);
            }
            (Decision::Wait(hold), _) => {
                self.held += 1;
                self.held_for_marker |= hold == Hold::Marker;
            }
            (Decision::Skip(Why::Marker), _) => self.stale |= !fresh && self.held_for_marker,
            _ => {}
        }
        true
    }

    fn add(&mut self, files: u64, bytes: u64, time: Time) {
        (self.files, self.bytes) = (self.files + files, self.bytes.saturating_add(bytes));
        self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
    }

    pub fn backlog(&self, now: Time) -> Backlog {
        let age_seconds = self.span.map_or(0, |(first, _)| now.since(first).as_secs());
        Backlog { files: self.files, bytes: self.bytes, age_seconds, truncated: false }
    }
}

impl StreamRow {
    pub fn backlog(&self, view: &impl View, most: u64, now: Time) -> Result<Backlog> {
        let mut tally = Tally::default();
        let complete = tally.update(view, self, most)?;
        Ok(Backlog { truncated: !complete, ..tally.backlog(now) })
    }
}
