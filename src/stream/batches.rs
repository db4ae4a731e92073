//! What a worker does with a batch that it holds: read it again, renew, release and commit.

use std::collections::{BTreeMap, HashSet};

use super::Stream;
use super::notes::LEFT_OUT;
use super::stored::{BatchHeader, Binding, Flight, Records, StreamRow};
use crate::cache::{Txn, View};
use crate::model::codec::damaged;
use crate::model::record::Record;
use crate::model::rules::Evidence;
use crate::model::wire::{Batch, CommitRequest, File, FileState, Lease, LeaseRequest};
use crate::model::{Code, Error, Result, Time, clip, random_secret};

const MAX_ERROR_BYTES: usize = 1000;

/// What became of a file that was not loaded: its state, and the error if it is parked.
pub type Fate = (FileState, Option<String>);

impl StreamRow {
    /// Fixes a new batch on disk, under a new lease. `epoch` sets it apart from one that a restored copy gives the same id.
    pub(super) fn open_batch(
        &mut self,
        txn: &Txn,
        binding: Binding,
        files: &[File],
        members: &[u8],
        epoch: u64,
    ) -> Result<(u64, BatchHeader)> {
        self.last_batch += 1;
        let (id, history) = (self.last_batch, format!("{}-{epoch:016x}", self.id));
        let previous_history = self.last_history.replace(history.clone());
        let header = BatchHeader { history, previous_history, binding, committed: None };
        self.table(txn, "batches")?.put_json(&id.to_be_bytes(), &header)?;
        self.table(txn, "members")?.put(&id.to_be_bytes(), members)?;
        let flight = Flight {
            lease: random_secret(),
            expires_at: txn.now + self.options.lease_duration.0,
            attempts: 1,
            files: files.len() as u64,
            bytes: files.iter().map(|file| file.size).sum(),
            oldest: files.iter().map(|file| file.discovered_at).min().unwrap_or(txn.now),
            ..Flight::default()
        };
        self.in_flight.insert(id, flight);
        Ok((id, header))
    }

    /// From then on, every record that still says `leased` in this batch reads as committed.
    pub(super) fn end_flight(&mut self, txn: &Txn, batch: u64) -> Result<Flight> {
        let (mut header, flight) = (self.header(txn, batch)?, self.in_flight.remove(&batch).ok_or_else(damaged)?);
        header.committed = Some((flight.clone(), txn.now));
        self.table(txn, "batches")?.put_json(&batch.to_be_bytes(), &header)?;
        Ok(flight)
    }

    pub(super) fn describe(&self, id: u64, header: BatchHeader, files: Vec<File>) -> Result<Batch> {
        let BatchHeader { history, previous_history, committed, .. } = header;
        let Flight { lease, attempts, part_of, .. } =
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
            part_of,
            files,
        })
    }

    pub fn batch(&self, view: &impl View, id: u64) -> Result<Batch> {
        self.describe(id, self.header(view, id)?, self.members(view, id)?)
    }

    /// The batch's flight, or nothing if it was committed under this very lease.
    pub(super) fn leased(&mut self, view: &impl View, batch: u64, lease: &str) -> Result<Option<&mut Flight>> {
        let committed = if self.in_flight.contains_key(&batch) { None } else { self.header(view, batch)?.committed };
        match (self.in_flight.get_mut(&batch), committed) {
            (Some(flight), _) if flight.lease == lease => Ok(Some(flight)),
            (None, Some((flight, _))) if flight.lease == lease => Ok(None),
            _ => Err(Error::new(Code::LeaseLost, format!("batch {batch} is no longer held under this lease"))),
        }
    }

    /// A batch and its part share their lease.
    fn set_expiry(&mut self, view: &impl View, LeaseRequest { batch, lease }: LeaseRequest, time: Time) -> Result<()> {
        if self.leased(view, batch, &lease)?.is_some() {
            let sharing = self.in_flight.values_mut().filter(|flight| flight.lease == lease);
            sharing.for_each(|flight| flight.expires_at = time);
        }
        Ok(())
    }

    /// Commits a batch that is in flight. `fates` names, by key, the files that were not loaded.
    pub fn settle(&mut self, txn: &Txn, batch: u64, mut fates: BTreeMap<String, Fate>) -> Result<()> {
        let flight = self.in_flight.get(&batch).ok_or_else(damaged)?;
        if flight.divided {
            fates = self.fates_of_rest(txn, batch, fates)?;
        } else {
            self.counts.committed += flight.files - fates.len() as u64;
        }
        if !fates.is_empty() {
            self.record_fates(txn, batch, fates)?;
        }
        self.end_flight(txn, batch).map(drop)
    }

    fn record_fates(&mut self, txn: &Txn, batch: u64, fates: BTreeMap<String, Fate>) -> Result<()> {
        let (binding, filter) = (self.header(txn, batch)?.binding, self.filter()?);
        let (mut records, mut changed) = (Records::open(txn, self)?, Vec::new());
        for (key, (state, error)) in fates {
            let identity = binding.identity(&key);
            let Some(record) = records.get(&identity)?.filter(|record| record.batch == batch) else { continue };
            let error = error.map(|error| clip(&error, MAX_ERROR_BYTES).to_owned());
            let settled_at = (state != FileState::Pending).then_some(txn.now);
            let mut record = Record { state, error, settled_at, ..record };
            // The stream has been narrowed since, so nothing would ever offer the file again.
            if record.is_waiting() && !self.covers(&filter, &identity, record.modified_at) {
                record.state = FileState::Dismissed;
                (record.settled_at, record.error) = (Some(txn.now), Some(LEFT_OUT.into()));
            }
            match record.state {
                FileState::Parked => self.counts.parked += 1,
                FileState::Missing => self.counts.missing += 1,
                FileState::Superseded => self.counts.superseded += 1,
                FileState::Dismissed => self.counts.dismissed += 1,
                FileState::Pending | FileState::Leased | FileState::Committed => {}
            }
            changed.push((identity, Some(record)));
        }
        drop(records);
        // The store may still show the file, or a later version of it.
        self.reconsider(txn, changed.iter().map(|(identity, _)| identity))?;
        self.put_records(txn, changed)
    }
}

impl Stream {
    pub async fn renew(&self, request: LeaseRequest) -> Result<Lease> {
        self.update(move |txn, row| {
            let lease_expires_at = txn.now + row.options.lease_duration.0;
            row.set_expiry(txn, request, lease_expires_at).map(|()| Lease { lease_expires_at })
        })
        .await
    }

    pub async fn release(&self, request: LeaseRequest) -> Result<()> {
        self.update(move |txn, row| row.set_expiry(txn, request, Time(0))).await
    }

    pub async fn commit(&self, request: CommitRequest) -> Result<()> {
        let clean = request.failed.is_empty() && request.missing.is_empty() && request.superseded.is_empty();
        let is_divided = self.row()?.in_flight.get(&request.batch).is_some_and(|flight| flight.divided);
        let (sites, turn) =
            (self.sites(), if clean && !is_divided { self.quiet_turn().await } else { self.turn().await });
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
            row.take_back_part(txn, batch)?;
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
