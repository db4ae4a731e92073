//! Parts of a batch, for a worker that looks for the files at fault by trying fewer at a time.
//!
//! A part is a batch in its own right, with the next id. So whatever a worker is handed, no id ever stands for two
//! sets of files, and ids only rise. The batch that it comes from holds the remaining files meanwhile, and once it
//! has been divided it is never offered again: what it still holds when it ends becomes pending.

use std::collections::{BTreeMap, HashSet};

use super::Stream;
use super::batches::Fate;
use super::stored::{Records, StreamRow};
use crate::cache::Txn;
use crate::model::codec::damaged;
use crate::model::record::Record;
use crate::model::wire::{Batch, File, FileState, PartRequest};
use crate::model::{Error, Result, clip, members};

impl Stream {
    /// An earlier part of the batch that is not committed has failed, and its files go back first.
    pub async fn take_part(&self, request: PartRequest) -> Result<Batch> {
        let epoch = self.cache.epoch();
        self.update(move |txn, row| row.take_part(txn, request, epoch)).await
    }
}

impl StreamRow {
    fn take_part(&mut self, txn: &Txn, PartRequest { batch, lease, urls }: PartRequest, epoch: u64) -> Result<Batch> {
        if self.leased(txn, batch, &lease)?.is_none() {
            return Err(Error::conflict(format!("batch {batch} is committed")));
        }
        let failed_part = self.part_of(batch);
        let holders: Vec<u64> = failed_part.into_iter().chain([batch]).collect();
        let mut wanted: HashSet<&str> = urls.iter().map(String::as_str).collect();
        let mut files = self.files_held(txn, batch, &holders)?;
        files.retain(|file| wanted.remove(file.url.as_str()));
        if let Some(url) = wanted.iter().next() {
            return Err(Error::bad_request(format!(
                "{:?} is not among the files left in batch {batch}",
                clip(url, 500)
            )));
        }
        if files.is_empty() {
            return Err(Error::bad_request("a part needs at least one file"));
        }

        self.take_back_part(txn, batch)?;
        let binding = self.header(txn, batch)?.binding;
        let (id, header) = self.open_batch(txn, binding, &files, &members::encode(&files), epoch)?;
        self.hand_over(txn, &files, batch, id)?;
        let part = self.in_flight.get_mut(&id).ok_or_else(damaged)?;
        (part.lease, part.part_of) = (lease, Some(batch));
        let (count, bytes, expires_at) = (part.files, part.bytes, part.expires_at);
        let whole = self.in_flight.get_mut(&batch).ok_or_else(damaged)?;
        whole.divided = true;
        whole.files -= count;
        whole.bytes -= bytes;
        whole.expires_at = expires_at;
        self.describe(id, header, files)
    }

    /// The part of `batch` that is in flight.
    pub(super) fn part_of(&self, batch: u64) -> Option<u64> {
        self.in_flight.iter().find(|(_, flight)| flight.part_of == Some(batch)).map(|(&id, _)| id)
    }

    /// Ends the part that is in flight, if one is, with none of its files loaded.
    pub(super) fn take_back_part(&mut self, txn: &Txn, batch: u64) -> Result<()> {
        let Some(id) = self.part_of(batch) else { return Ok(()) };
        self.hand_over(txn, &self.members(txn, id)?, id, batch)?;
        let part = self.end_flight(txn, id)?;
        let whole = self.in_flight.get_mut(&batch).ok_or_else(damaged)?;
        whole.files += part.files;
        whole.bytes += part.bytes;
        Ok(())
    }

    /// The members of `batch` whose records still say that one of `holders` has them.
    fn files_held(&self, txn: &Txn, batch: u64, holders: &[u64]) -> Result<Vec<File>> {
        let (binding, members) = (self.header(txn, batch)?.binding, self.members(txn, batch)?);
        let (mut records, mut held) = (Records::open(txn, self)?, Vec::new());
        for file in members {
            if records.get(&binding.identity(&file.key))?.is_some_and(|record| holders.contains(&record.batch)) {
                held.push(file);
            }
        }
        Ok(held)
    }

    fn hand_over(&self, txn: &Txn, files: &[File], from: u64, to: u64) -> Result<()> {
        let binding = self.header(txn, from)?.binding;
        let (mut records, mut changed) = (Records::open(txn, self)?, BTreeMap::new());
        for file in files {
            let identity = binding.identity(&file.key);
            let record = records.get(&identity)?.filter(|record| record.batch == from).ok_or_else(damaged)?;
            changed.insert(identity, Some(Record { batch: to, ..record }));
        }
        drop(records);
        self.put_records(txn, changed)
    }

    /// The fates of all that a divided batch still holds: those reported, and otherwise pending.
    pub(super) fn fates_of_rest(
        &self,
        txn: &Txn,
        batch: u64,
        mut reported: BTreeMap<String, Fate>,
    ) -> Result<BTreeMap<String, Fate>> {
        let fate = |file: File| {
            let fate = reported.remove(&file.key).unwrap_or((FileState::Pending, None));
            (file.key, fate)
        };
        Ok(self.files_held(txn, batch, &[batch])?.into_iter().map(fate).collect())
    }
}
