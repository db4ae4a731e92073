//! What a worker does with a batch that it holds: read it again, renew, release and commit.

use std::collections::{BTreeMap, HashSet};

use super::Stream;
use super::stored::{BatchHeader, Flight, Records, StreamRow};
use crate::cache::{Txn, View};
use crate::model::codec::damaged;
use crate::model::record::Record;
use crate::model::rules::Evidence;
use crate::model::wire::{Batch, CommitRequest, File, FileState, Lease, LeaseRequest};
use crate::model::{Code, Error, Result, Time, clip};

const MAX_ERROR_BYTES: usize = 1000;

/// What became of a file that was not loaded: its state, and the error if it is parked.
pub type Fate = (FileState, Option<String>);

impl StreamRow {
    pub(super) fn describe(&self, id: u64, header: BatchHeader, files: Vec<File>) -> Result<Batch> {
        let BatchHeader { history, previous_history, committed, .. } = header;
        let Flight { lease, attempts, .. } =
            self.in_flight.get(&id).or(committed.as_ref().map(|(flight, _)| flight)).ok_or_else(damaged)?.clone();
        let lease_seconds = self.options.lease_duration.0.as_secs_f64();
        Ok(Batch {
            id,
            history,
            previous_history,
            lease,
            lease_seconds,
            attempts,
            committed: committed.is_some(),
            files,
        })
    }

    pub fn batch(&self, view: &impl View, id: u64) -> Result<Batch> {
        self.describe(id, self.header(view, id)?, self.members(view, id)?)
    }

    /// The batch's flight, or nothing if it was committed under this very lease.
    fn leased(&mut self, view: &impl View, batch: u64, lease: &str) -> Result<Option<&mut Flight>> {
        let committed = if self.in_flight.contains_key(&batch) { None } else { self.header(view, batch)?.committed };
        match (self.in_flight.get_mut(&batch), committed) {
            (Some(flight), _) if flight.lease == lease => Ok(Some(flight)),
            (None, Some((flight, _))) if flight.lease == lease => Ok(None),
            _ => Err(Error::new(Code::LeaseLost, format!("batch {batch} is no longer held under this lease"))),
        }
    }

    /// Commits a batch that is in flight. `fates` names, by key, the files that were not loaded.
    pub fn settle(&mut self, txn: &Txn, batch: u64, fates: BTreeMap<String, Fate>) -> Result<()> {
        let (mut header, flight) = (self.header(txn, batch)?, self.in_flight.remove(&batch).ok_or_else(damaged)?);
        self.counts.committed += flight.files - fates.len() as u64;
        let mut changed = Vec::new();
        if !fates.is_empty() {
            let mut records = Records::open(txn, self)?;
            for (key, (state, error)) in fates {
                let identity = header.binding.identity(&key);
                let Some(record) = records.get(&identity)?.filter(|record| record.batch == batch) else { continue };
                // A file that is reported as rewritten twice, with no change in the store, would go round for ever.
                let (state, error) = if state == FileState::Superseded && record.error.is_some() {
                    (FileState::Parked, record.error)
                } else {
                    (state, error)
                };
                *match state {
                    FileState::Parked => &mut self.counts.parked,
                    FileState::Missing => &mut self.counts.missing,
                    _ => &mut self.counts.superseded,
                } += 1;
                let error = error.map(|error| clip(&error, MAX_ERROR_BYTES).to_owned());
                changed.push((identity, Some(Record { state, error, settled_at: Some(txn.now), ..record })));
            }
            drop(records);
            // A rewrite that the stream has already passed over may be due now.
            self.reconsider(txn, changed.iter().map(|(identity, _)| identity))?;
            self.put_records(txn, changed)?;
        }
        header.committed = Some((flight, txn.now));
        self.table(txn, "batches")?.put_json(&batch.to_be_bytes(), &header)
    }
}

impl Stream {
    pub async fn renew(&self, LeaseRequest { batch, lease }: LeaseRequest) -> Result<Lease> {
        self.update(move |txn, row| {
            let lease_expires_at = txn.now + row.options.lease_duration.0;
            if let Some(flight) = row.leased(txn, batch, &lease)? {
                flight.expires_at = lease_expires_at;
            }
            Ok(Lease { lease_expires_at })
        })
        .await
    }

    pub async fn release(&self, LeaseRequest { batch, lease }: LeaseRequest) -> Result<()> {
        self.update(move |txn, row| {
            if let Some(flight) = row.leased(txn, batch, &lease)? {
                flight.expires_at = Time(0);
            }
            Ok(())
        })
        .await
    }

    pub async fn commit(&self, request: CommitRequest) -> Result<()> {
        let clean = request.failed.is_empty() && request.missing.is_empty() && request.superseded.is_empty();
        let (sites, turn) = (self.sites(), if clean { self.quiet_turn().await } else { self.turn().await });
        self.update_in(turn, move |txn, row| {
            let batch = request.batch;
            if row.leased(txn, batch, &request.lease)?.is_none() {
                return Ok(());
            }
            let binding = row.header(txn, batch)?.binding;
            let fates = fates(txn, row, &binding.url_base, request)?;
            // The worker has seen the store, and it differs from the inventory.
            let doubted = fates.iter().filter(|(_, (state, _))| *state != FileState::Parked);
            let evidence: Vec<_> = doubted.map(|(key, _)| (key.clone(), Evidence::Suspect)).collect();
            if let Some(location) =
                sites.locations.values().find(|location| location.id == binding.location && !evidence.is_empty())
            {
                txn.apply(vec![location.observations(evidence)])?;
            }
            row.settle(txn, batch, fates)
        })
        .await
    }
}

fn fates(view: &impl View, row: &StreamRow, url_base: &str, request: CommitRequest) -> Result<BTreeMap<String, Fate>> {
    let CommitRequest { batch, failed, missing, superseded, .. } = request;
    let mut fates = BTreeMap::new();
    if failed.is_empty() && missing.is_empty() && superseded.is_empty() {
        return Ok(fates);
    }
    let members: HashSet<String> = row.members(view, batch)?.into_iter().map(|file| file.key).collect();
    for (state, reports) in
        [(FileState::Missing, missing), (FileState::Superseded, superseded), (FileState::Parked, failed)]
    {
        for (url, error) in reports.into_iter().map(|report| report.into_parts()) {
            let Some(key) = url.strip_prefix(url_base).filter(|key| members.contains(*key)) else {
                let refusal = Error::bad_request(format!("{:?} is not in batch {batch}", clip(&url, 500)));
                return Err(refusal.hint("Name each file by its `url`, exactly as the batch gives it."));
            };
            let error =
                (state == FileState::Parked).then(|| error.unwrap_or_else(|| "the worker gave no reason".into()));
            fates.insert(key.to_owned(), (state, error));
        }
    }
    Ok(fates)
}
