//! The latest messages that could not be understood.

use super::locations::own_table;
use super::{LocationId, Snapshot, Txn, View};
use crate::model::wire::{Counters, Quarantined};
use crate::model::{Result, clip};

const MAX_MESSAGES: u64 = 1000;
const MAX_BODY_BYTES: usize = 16 << 10;
const MAX_REASON_BYTES: usize = 1000;

impl Txn {
    pub(super) fn quarantine(&self, location: LocationId, message: Quarantined, counters: &mut Counters) -> Result<()> {
        counters.quarantined += 1;
        let (body, reason) =
            (clip(&message.body, MAX_BODY_BYTES).into(), clip(&message.reason, MAX_REASON_BYTES).into());
        let mut table = self.table(&own_table("quarantine", location))?;
        table.put_json(&counters.quarantined.to_be_bytes(), &Quarantined { body, reason, ..message })?;
        table.remove(&counters.quarantined.saturating_sub(MAX_MESSAGES).to_be_bytes())
    }
}

impl Snapshot {
    /// Oldest first.
    pub fn quarantined(&self, location: LocationId) -> Result<Vec<Quarantined>> {
        self.table(&own_table("quarantine", location))?.all_json()
    }
}
