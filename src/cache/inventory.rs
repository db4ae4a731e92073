//! The inventory: an entry for each key, changed only by applying evidence to it.

use std::ops::Bound;
use std::time::Duration;

use super::locations::own_table;
use super::{BlockReader, LocationId, LocationState, Subtree, Table, Topic, Txn, View};
use crate::model::codec::{Codec, text};
use crate::model::entry::Entry;
use crate::model::rules::{Evidence, Policy, Rules};
use crate::model::wire::{FoundBy, Kind, Quarantined};
use crate::model::{Result, Time};

/// An unreadable message brings the next listing forward, but no closer than this to the last.
const QUARANTINE_LISTING_GAP: Duration = Duration::from_secs(3600);
/// Past this many waiting folders, one full listing takes their place.
const MAX_SUBTREES: usize = 1000;

/// What one delivery, listing page or round of probes has to say about a location.
#[derive(Debug)]
pub struct Observations {
    pub location: LocationId,
    pub policy: Policy,
    pub evidence: Vec<(String, Evidence)>,
    pub messages: u64,
    pub ignored: u64,
    pub unreadable: Vec<Quarantined>,
    pub subtrees: Vec<Subtree>,
    /// Notices may have been lost.
    pub gap: bool,
}

impl Observations {
    pub fn new(location: LocationId, policy: Policy, evidence: Vec<(String, Evidence)>) -> Observations {
        let (messages, ignored, unreadable, subtrees, gap) = Default::default();
        Observations { location, policy, evidence, messages, ignored, unreadable, subtrees, gap }
    }
}

/// What some observations led to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Applied {
    pub announced: u64,
    pub deleted: u64,
    /// Keys that were left waiting for their writer.
    pub settling: u64,
}

impl std::ops::AddAssign for Applied {
    fn add_assign(&mut self, other: Applied) {
        self.announced += other.announced;
        self.deleted += other.deleted;
        self.settling += other.settling;
    }
}

pub struct Inventory<'a>(BlockReader<'a>);

impl<'a> Inventory<'a> {
    pub fn open(view: &'a impl View, location: LocationId) -> Result<Self> {
        Ok(Inventory(BlockReader::new(view.table(&own_table("inventory", location))?)))
    }

    pub fn get(&mut self, key: &str) -> Result<Option<Entry>> {
        self.0.get(key)
    }

    /// See [`BlockReader::scan`].
    pub fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        mut visit: impl FnMut(&str, Entry) -> Result<bool>,
    ) -> Result<bool> {
        self.scan_raw(prefix, after, |key, entry| visit(key, Entry::from_bytes(entry)?))
    }

    /// For a caller that decodes few of the entries.
    pub fn scan_raw(
        &self,
        prefix: &str,
        after: Option<&str>,
        visit: impl FnMut(&str, &[u8]) -> Result<bool>,
    ) -> Result<bool> {
        self.0.scan(prefix, after, visit)
    }

    /// Like [`Inventory::scan_raw`], from `first` on, including that.
    pub fn scan_raw_from(
        &self,
        prefix: &str,
        first: &str,
        visit: impl FnMut(&str, &[u8]) -> Result<bool>,
    ) -> Result<bool> {
        self.0.scan_from(prefix, Bound::Included(first), visit)
    }

    pub(super) fn merge<K: AsRef<str>>(self, changes: &[(K, Option<Vec<u8>>)]) -> Result<()> {
        self.0.into_table().merge(changes)
    }

    /// Visits the keys that are to be probed, soonest first, while `visit` answers true. Its last argument is set
    /// for a file that has only to settle or to be probed: the time since when it has been so.
    pub fn probes(
        view: &impl View,
        location: LocationId,
        mut visit: impl FnMut(Time, &str, Option<Time>) -> bool,
    ) -> Result<()> {
        view.table(&own_table("probes", location))?.scan(&[], |row, settling_since| {
            Ok(visit(Time(Table::number(row)? as i64), text(&row[8..])?, Codec::from_bytes(settling_since)?))
        })
    }
}

/// The parts of an entry that other tables and the counts depend on.
#[derive(Clone, Copy, Default, PartialEq)]
struct Footprint {
    file: bool,
    open: bool,
    tombstone: bool,
    probe: Option<(Time, Option<Time>)>,
}

impl Footprint {
    fn of(entry: &Entry) -> Footprint {
        let settling_since = match &entry.open {
            Some(open) => open.only_settles().then_some(open.since),
            None => entry.doubt.is_some().then_some(entry.touched_at),
        };
        let probe = entry.probe_at.map(|time| (time, settling_since));
        Footprint { file: entry.file.is_some(), open: entry.open.is_some(), tombstone: entry.is_tombstone(), probe }
    }
}

struct Slot<'a> {
    key: &'a str,
    before: Footprint,
    entry: Entry,
}

impl Txn {
    /// Applies observations of one location, in order.
    pub fn apply(&mut self, mut all: Vec<Observations>) -> Result<Vec<Applied>> {
        let Some(&Observations { location, policy, .. }) = all.last() else { return Ok(Vec::new()) };
        let mut state = LocationState::load(self, location)?;
        state.tick += 1;
        let mut rules = Rules::new(policy, state.enabled_at, self.now, state.tick, state.head);
        let counts: Vec<usize> = all.iter().map(|observations| observations.evidence.len()).collect();
        let (keys, evidence): (Vec<_>, Vec<_>) =
            all.iter_mut().flat_map(|each| std::mem::take(&mut each.evidence)).unzip();
        let (mut slots, slot_of) = self.load_slots(location, &keys)?;

        let (mut events, mut applied) = (Vec::with_capacity(keys.len()), Vec::with_capacity(counts.len()));
        let mut evidence = slot_of.into_iter().zip(evidence);
        for count in counts {
            let mut own = Applied::default();
            for (index, evidence) in evidence.by_ref().take(count) {
                let slot = &mut slots[index];
                rules.apply(&mut slot.entry, evidence);
                own.settling += u64::from(slot.entry.open.is_some());
                for change in rules.changes.drain(..) {
                    *(if change.kind == Kind::Deleted { &mut own.deleted } else { &mut own.announced }) += 1;
                    events.push((slot.key, change));
                }
            }
            applied.push(own);
        }

        if let Some(index) = events.iter().rposition(|(_, change)| change.found_by == FoundBy::Listing) {
            state.listed_through = state.head + index as u64 + 1;
        }
        state.listed_through = state.listed_through.max(rules.awaited_through);
        self.append(location, state.head, &events)?;
        slots.retain(|slot| slot.entry.touched == state.tick);
        self.store_slots(location, &slots, &mut state)?;
        state.head = rules.head;
        state.counters.duplicates += rules.duplicates;
        state.counters.missed = state.counters.missed.saturating_add_signed(rules.missed);
        for observations in all {
            self.note_delivery(observations, &mut state)?;
        }
        state.store(self, location)?;
        Ok(applied)
    }

    /// The entries of the distinct keys, sorted, and for each key the index of its entry.
    fn load_slots<'a>(&self, location: LocationId, keys: &'a [String]) -> Result<(Vec<Slot<'a>>, Vec<usize>)> {
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by_key(|&index| &keys[index]);
        let mut inventory = Inventory::open(self, location)?;
        let (mut slots, mut slot_of) = (Vec::<Slot>::with_capacity(keys.len()), vec![0; keys.len()]);
        for index in order {
            let key = &keys[index];
            if slots.last().is_none_or(|slot| slot.key != key) {
                let entry = inventory.get(key)?;
                let before = entry.as_ref().map(Footprint::of).unwrap_or_default();
                slots.push(Slot { key, before, entry: entry.unwrap_or_default() });
            }
            slot_of[index] = slots.len() - 1;
        }
        Ok((slots, slot_of))
    }

    fn store_slots(&mut self, location: LocationId, slots: &[Slot], state: &mut LocationState) -> Result<()> {
        let changes: Vec<_> = slots.iter().map(|slot| (slot.key, Some(slot.entry.to_bytes()))).collect();
        Inventory::open(self, location)?.merge(&changes)?;

        let (mut probes, mut scheduled) = (self.table(&own_table("probes", location))?, false);
        for Slot { key, before, entry } in slots {
            let after = Footprint::of(entry);
            state.files = state.files + u64::from(after.file) - u64::from(before.file);
            state.settling = state.settling + u64::from(after.open) - u64::from(before.open);
            state.tombstones = state.tombstones + u64::from(after.tombstone) - u64::from(before.tombstone);
            if before.probe == after.probe {
                continue;
            }
            let row = |time: Time| [&(time.0.max(0) as u64).to_be_bytes()[..], key.as_bytes()].concat();
            if let Some((time, _)) = before.probe {
                probes.remove(&row(time))?;
            }
            if let Some((time, settling_since)) = after.probe {
                probes.put_value(&row(time), &settling_since)?;
                scheduled = true;
            }
        }
        drop(probes);
        self.changed.extend(scheduled.then_some(Topic::Probes(location)));
        Ok(())
    }

    fn note_delivery(&mut self, observations: Observations, state: &mut LocationState) -> Result<()> {
        let Observations { location, messages, ignored, unreadable, subtrees, gap, .. } = observations;
        state.counters.messages += messages;
        state.counters.ignored += ignored;
        if unreadable.is_empty() && subtrees.is_empty() && !gap {
            return Ok(());
        }
        let now = self.now;
        self.update_schedule(location, |schedule| {
            if !unreadable.is_empty() {
                schedule.owe_at(schedule.last_finished_at.unwrap_or(now) + QUARANTINE_LISTING_GAP);
            }
            let overflows = schedule.subtrees.len() + subtrees.len() > MAX_SUBTREES;
            if gap || overflows {
                schedule.owe_at(now);
            }
            schedule.subtrees.extend(subtrees.into_iter().filter(|_| !overflows));
        })?;
        unreadable.into_iter().try_for_each(|message| self.quarantine(location, message, &mut state.counters))
    }
}
