//! Stands in for a stream's `head` before callers who must not learn how many events its location has had.
//!
//! A ticket is a time. It means the head at its first use, which is never earlier than the head when it was given out,
//! so a run up to it takes all that it should, and ends.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;

use crate::model::{Result, Time};

/// Above any log position. As times in milliseconds, they are the years 2004 to 2527.
const TICKETS: Range<u64> = 1 << 40..1 << 44;
/// One that has been pushed out gets a later head, should it be used again.
const KEPT: usize = 256;

#[derive(Default)]
pub struct Tickets(Mutex<BTreeMap<u64, u64>>);

impl Tickets {
    /// Never one that has been used, since that means an earlier head.
    pub fn issue(&self, now: Time) -> u64 {
        let after_last_used = self.0.lock().last_key_value().map_or(0, |(ticket, _)| ticket + 1);
        (now.0 as u64).max(after_last_used).max(TICKETS.start)
    }

    /// The log position that `until` stands for.
    pub fn redeem(&self, until: u64, head: impl FnOnce() -> Result<u64>) -> Result<u64> {
        if !TICKETS.contains(&until) {
            return Ok(until);
        }
        let used = &mut *self.0.lock();
        if let Some(position) = used.get(&until) {
            return Ok(*position);
        }
        if used.len() == KEPT {
            used.pop_first();
        }
        let position = head()?;
        used.insert(until, position);
        Ok(position)
    }
}
