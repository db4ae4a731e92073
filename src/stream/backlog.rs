//! Counts what a stream has yet to commit, at the cost of those files and of what has happened since the last count.

use std::collections::HashSet;

use super::decision::Decision;
use super::judge::{Finding, Judge};
use super::{Stream, StreamRow};
use crate::cache::View;
use crate::model::cursor::Position;
use crate::model::wire::Backlog;
use crate::model::{Result, Time};

/// A larger backlog is counted afresh each time, which costs little beside its own files.
const MAX_REMEMBERED: usize = 2000;

/// How far the last count got, and the keys that it must look at again. Most of the log may be of other files.
pub(super) struct Counted {
    /// The row that it holds for.
    row: StreamRow,
    position: Position,
    keys: HashSet<String>,
}

impl Stream {
    /// Stops at `most` files. Those in flight are among them if `with_flights` says so.
    pub fn backlog(&self, view: &impl View, row: &StreamRow, most: u64, with_flights: bool) -> Result<Backlog> {
        let (mut backlog, mut oldest) = (Backlog::default(), Time::NEVER);
        for flight in row.in_flight.values().filter(|_| with_flights) {
            backlog.files += flight.files;
            backlog.bytes += flight.bytes;
            oldest = oldest.min(flight.oldest);
        }
        let last = self.counted.lock().take().filter(|counted| counted.row.takes_the_same_from_the_same_place(row));
        let (mut position, earlier_keys) =
            last.map_or((row.position.clone(), HashSet::new()), |it| (it.position, it.keys));
        let mut keys = HashSet::new();
        let mut count = |finding: Finding| {
            let is_counted = matches!(finding.decision, Decision::Take { .. });
            if is_counted && backlog.files >= most {
                backlog.truncated = true;
                return false;
            }
            let may_be_taken = is_counted || matches!(finding.decision, Decision::Wait(_));
            let is_new = may_be_taken && keys.insert(finding.key.to_owned());
            if let Some(file) = finding.file.filter(|_| is_new && is_counted) {
                backlog.files += 1;
                backlog.bytes = backlog.bytes.saturating_add(file.size);
                oldest = oldest.min(file.discovered_at);
            }
            true
        };
        let mut judge = Judge::open(view, row)?;
        let mut has_room = judge.scan_waiting(view, &mut count)?;
        for key in &earlier_keys {
            has_room = has_room && count(judge.look_up(key)?);
        }
        while has_room {
            let mut count_while_room = |finding: Finding| {
                has_room = count(finding);
                has_room
            };
            if !judge.scan(view, &mut position, u64::MAX, &mut count_while_room)? {
                break;
            }
        }
        if has_room && keys.len() <= MAX_REMEMBERED {
            *self.counted.lock() = Some(Counted { row: row.clone(), position, keys });
        }
        Ok(Backlog { age_seconds: self.cache.clock().now().since(oldest).as_secs(), ..backlog })
    }
}

impl StreamRow {
    fn takes_the_same_from_the_same_place(&self, other: &StreamRow) -> bool {
        (&self.id, &self.options, &self.wait_for) == (&other.id, &other.options, &other.wait_for)
            && (&self.binding, &self.position) == (&other.binding, &other.position)
    }
}
