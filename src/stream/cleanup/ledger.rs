//! The commit between two calls: records intents, finished copies and results, for any number of files.

use std::collections::BTreeMap;

use super::removal::{Kept, Removal, Stage, Verdict};
use super::safety;
use super::setting::Setting;
use crate::cache::{LocationState, Observations, Txn};
use crate::model::Result;
use crate::model::record::{Archive, Record, Setback};
use crate::model::rules::{Evidence, Source};
use crate::model::time::pause_after;
use crate::model::url::StorageUrl;
use crate::stream::stored::{Records, StreamRow};

struct Ledger<'a> {
    setting: &'a Setting,
    /// About the stream's own location.
    evidence: Vec<(String, Evidence)>,
    /// About the locations that hold destinations.
    elsewhere: Vec<Observations>,
}

/// Takes each removal that is at `Recording` to its next call, and stores what became of those that have ended.
pub fn record(txn: &mut Txn, row: &mut StreamRow, setting: &Setting, removals: &mut [Removal]) -> Result<()> {
    let location = &setting.place.location;
    let is_in_force = setting.is_in_force(row) && !location.stop.is_cancelled();
    let mut recording: Vec<_> = removals.iter_mut().filter(|removal| removal.stage == Stage::Recording).collect();
    if is_in_force {
        safety::screen(txn, row, setting, &mut recording)?;
    }
    let mut ledger = Ledger { setting, evidence: Vec::new(), elsewhere: Vec::new() };
    for removal in recording.into_iter().filter(|removal| removal.may_go()) {
        let has_other_intent = removal.record.archive.as_ref().is_some_and(|it| it.mode != setting.clean_source.mode);
        if has_other_intent || !is_in_force {
            removal.keep_because("the setting has changed");
        } else {
            ledger.intend(removal);
            row.cleaning = true;
        }
    }
    for removal in removals.iter_mut() {
        if let Stage::Ended(verdict) = removal.stage.clone() {
            row.counts.archived += u64::from(matches!(verdict, Verdict::Removed | Verdict::RemovedFromAside));
            ledger.end(removal, verdict, txn);
        }
    }
    let Ledger { evidence, mut elsewhere, .. } = ledger;
    elsewhere.push(location.observations(evidence));
    while let Some(location) = elsewhere.first().map(|observations| observations.location) {
        txn.apply(elsewhere.extract_if(.., |observations| observations.location == location).collect())?;
    }
    let asked = LocationState::load(txn, location.id)?.tick;
    removals.iter_mut().for_each(|removal| removal.asked = asked);
    store_records(txn, row, removals)
}

impl Ledger<'_> {
    fn intend(&mut self, removal: &mut Removal) {
        if removal.record.archive.is_none() {
            let (mode, destination) = (self.setting.clean_source.mode, removal.target.take());
            removal.record.archive = Some(Archive { mode, destination, copied: false, done_at: None });
            self.expect_copy(removal, Some(removal.record.size));
        }
        self.evidence.push((removal.key.clone(), Evidence::Condemned(true)));
        let is_to_be_copied = removal.destination().is_some() && !removal.is_copied();
        removal.stage = if is_to_be_copied { Stage::Copying } else { Stage::Deleting };
    }

    fn end(&mut self, removal: &mut Removal, verdict: Verdict, txn: &Txn) {
        let key = removal.key.clone();
        match verdict {
            Verdict::Failed(cause) => {
                let failures = removal.record.setback.map_or(0, |setback| setback.failures) + 1;
                removal.record.setback = Some(Setback { failures, retry_at: txn.now + pause_after(failures) });
                removal.record.error = Some(cause);
                return;
            }
            Verdict::Removed | Verdict::RemovedFromAside => {
                removal.record.archive.iter_mut().for_each(|archive| archive.done_at = Some(txn.now));
                let gone = Evidence::Seen { sighting: None, asked: removal.asked, source: Source::Probe };
                self.evidence.push((key, if verdict == Verdict::Removed { gone } else { Evidence::Suspect }));
            }
            Verdict::Kept(kept) if removal.record.is_half_removed() => {
                if !removal.is_copied() {
                    self.expect_copy(removal, None);
                }
                removal.record.archive = None;
                // What a writer put there while cleanup was at work stays an arrival. A later overwrite is none.
                if kept != Kept::Rewritten {
                    self.evidence.push((key.clone(), Evidence::Condemned(false)));
                }
                self.evidence.push((key, Evidence::Suspect));
            }
            Verdict::Kept(_) => {}
        }
        (removal.record.error, removal.record.setback) = (None, None);
    }

    /// Tells the location that holds the destination, if any does, whether a copy is on its way.
    fn expect_copy(&mut self, removal: &Removal, size: Option<u64>) {
        let url = removal.destination().and_then(|destination| StorageUrl::parse(destination).ok());
        if let Some(place) = url.and_then(|url| self.setting.sites.place(&url).ok()) {
            self.elsewhere.push(place.location.observations(vec![(place.feed.prefix, Evidence::CopyExpected(size))]));
        }
    }
}

/// Stores cleanup's part of each record, unless the file has been offered again meanwhile.
fn store_records(txn: &Txn, row: &StreamRow, removals: &[Removal]) -> Result<()> {
    let (mut records, mut changed) = (Records::open(txn, row)?, BTreeMap::new());
    for Removal { key, record: own, .. } in removals {
        let identity = row.binding.identity(key);
        let is_same_commit = |now: &Record| (now.state, now.batch, now.written) == (own.state, own.batch, own.written);
        let Some(now) = records.get(&identity)?.filter(is_same_commit) else { continue };
        let new =
            Record { archive: own.archive.clone(), error: own.error.clone(), setback: own.setback, ..now.clone() };
        if new != now {
            changed.insert(identity, Some(new));
        }
    }
    drop(records);
    row.put_records(txn, changed)
}
