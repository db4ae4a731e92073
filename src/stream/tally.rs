//! Follows the files that a trigger would be offered, without offering them.

use super::decision::{Decision, Hold, Why};
use super::judge::{Finding, Judge};
use super::stored::StreamRow;
use crate::cache::View;
use crate::model::cursor::Position;
use crate::model::{Result, Time};

/// The rest are noted when the next run is planned.
const MAX_TO_NOTE: usize = 1_000_000;

/// A count that can be brought up to date at the cost of what has happened since.
#[derive(Default)]
pub struct Tally {
    /// When the first and the last of the pending files were discovered.
    pub span: Option<(Time, Time)>,
    /// Files that wait for their writer or for a marker, and are not counted.
    pub held: u64,
    pub held_for_marker: bool,
    /// A marker has landed since held files were met, so the count must start again.
    pub stale: bool,
    /// The keys whose records must change although they are not to be offered. Whoever notes them takes them.
    pub to_note: Vec<String>,
    position: Option<Position>,
}

impl Tally {
    pub fn update(&mut self, view: &impl View, row: &StreamRow) -> Result<()> {
        let (mut judge, fresh) = (Judge::open(view, row)?, self.position.is_none());
        let mut position = self.position.take().unwrap_or_else(|| row.position.clone());
        if fresh {
            row.in_flight.values().for_each(|flight| self.add(flight.oldest));
        }
        let mut count = |finding: Finding| {
            self.count(finding, fresh);
            true
        };
        if fresh {
            judge.scan_waiting(view, &mut count)?;
        }
        while judge.scan(view, &mut position, u64::MAX, &mut count)? {}
        self.position = Some(position);
        Ok(())
    }

    fn count(&mut self, finding: Finding, fresh: bool) {
        if finding.needs_note() && self.to_note.len() < MAX_TO_NOTE {
            self.to_note.push(finding.key.to_owned());
        }
        match (finding.decision, finding.file) {
            (Decision::Take { .. }, Some(file)) => self.add(file.discovered_at),
            (Decision::Wait(hold), _) => {
                self.held += 1;
                self.held_for_marker |= hold == Hold::Marker;
            }
            (Decision::Skip(Why::Marker), _) => self.stale |= !fresh && self.held_for_marker,
            _ => {}
        }
    }

    fn add(&mut self, time: Time) {
        self.span = Some(self.span.map_or((time, time), |(first, last)| (first.min(time), last.max(time))));
    }
}
