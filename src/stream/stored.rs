//! What a stream keeps on disk: its row, a record of each file, its batches, and the files that wait.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::cache::{BlockReader, Feed, LocationId, Table, Txn, View};
use crate::model::codec::*;
use crate::model::cursor::Position;
use crate::model::record::Record;
use crate::model::wire::{File, FileState, StreamCounts, StreamOptions};
use crate::model::{Error, Result, Time};

const STREAMS: &str = "streams";
pub(super) const OWN_TABLES: [&str; 4] = ["records", "batches", "members", "waiting"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StreamRow {
    pub name: String,
    pub id: String,
    pub options: StreamOptions,
    /// For a trigger: files wait for a marker of this name.
    pub wait_for: Option<String>,
    pub created_at: Time,
    /// The location and its head when the stream was made, which is where "now" was.
    pub origin: (LocationId, u64),
    pub binding: Binding,
    pub position: Position,
    pub last_batch: u64,
    pub last_history: Option<String>,
    pub in_flight: BTreeMap<u64, Flight>,
    pub counts: StreamCounts,
    /// Cleanup may have left a removal half done.
    pub cleaning: bool,
}

/// Where the stream's path leads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub location: LocationId,
    pub prefix: String,
    pub url_base: String,
    /// Records are kept by this and the key, so that they outlive a change of the location's root or spelling.
    pub identity_base: String,
}

impl Binding {
    pub fn feed(&self) -> Feed {
        Feed { location: self.location, prefix: self.prefix.clone() }
    }

    pub fn identity(&self, key: &str) -> String {
        [&self.identity_base, key].concat()
    }

    pub fn key<'a>(&self, identity: &'a str) -> Option<&'a str> {
        identity.strip_prefix(&self.identity_base)
    }

    pub fn url(&self, identity: &str) -> String {
        self.key(identity).map_or_else(|| identity.to_owned(), |key| [&self.url_base, key].concat())
    }
}

/// A batch that is not committed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Flight {
    pub lease: String,
    pub expires_at: Time,
    pub attempts: u32,
    pub files: u64,
    pub bytes: u64,
    pub oldest: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct BatchHeader {
    pub history: String,
    pub previous_history: Option<String>,
    pub binding: Binding,
    /// Its last lease, and when it was committed under that.
    pub committed: Option<(Flight, Time)>,
}

impl StreamRow {
    pub fn find(view: &impl View, name: &str) -> Result<Option<StreamRow>> {
        view.table(STREAMS)?.json(name.as_bytes())
    }

    pub fn load(view: &impl View, name: &str) -> Result<StreamRow> {
        let missing = || {
            Error::not_found(format!("there is no stream named {name:?}"))
                .hint("`filetide stream list` lists the streams.")
        };
        Self::find(view, name)?.ok_or_else(missing)
    }

    pub fn all(view: &impl View) -> Result<Vec<StreamRow>> {
        view.table(STREAMS)?.all_json()
    }

    pub(super) fn store(&self, txn: &Txn) -> Result<()> {
        txn.table(STREAMS)?.put_json(self.name.as_bytes(), self)
    }

    pub fn remove(&self, txn: &mut Txn) -> Result<()> {
        self.binding.feed().release(txn, &self.name)?;
        txn.table(STREAMS)?.remove(self.name.as_bytes())?;
        OWN_TABLES.iter().try_for_each(|family| txn.drop_table(&self.table_name(family)))
    }

    fn table_name(&self, family: &str) -> String {
        format!("stream/{}/{family}", self.id)
    }

    pub(super) fn table<'a>(&self, view: &'a impl View, family: &str) -> Result<Table<'a>> {
        debug_assert!(OWN_TABLES.contains(&family));
        view.table(&self.table_name(family))
    }

    pub(super) fn header(&self, view: &impl View, batch: u64) -> Result<BatchHeader> {
        self.table(view, "batches")?.json(&batch.to_be_bytes())?.ok_or_else(|| self.no_batch(batch))
    }

    pub fn members(&self, view: &impl View, batch: u64) -> Result<Vec<File>> {
        let url_base = self.header(view, batch)?.binding.url_base;
        self.table(view, "members")?
            .decode(&batch.to_be_bytes(), |bytes| Members::decode(bytes, &url_base))?
            .ok_or_else(damaged)
    }

    fn no_batch(&self, batch: u64) -> Error {
        let why = if (1..=self.last_batch).contains(&batch) { "no longer keeps" } else { "has no" };
        Error::not_found(format!("the stream {} {why} batch {batch}", self.name))
            .hint("A batch is kept for the retention after its commit.")
    }

    /// Sets or removes records, given by identity in order.
    pub(super) fn put_records(
        &self,
        txn: &Txn,
        records: impl IntoIterator<Item = (String, Option<Record>)>,
    ) -> Result<()> {
        let encoded: Vec<_> =
            records.into_iter().map(|(identity, record)| (identity, record.map(|record| record.to_bytes()))).collect();
        self.table(txn, "records")?.merge(&encoded)
    }

    /// Has the next plan look at these files, whatever the log says.
    pub(super) fn reconsider<'a>(&self, txn: &Txn, identities: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let mut waiting = self.table(txn, "waiting")?;
        identities.into_iter().try_for_each(|identity| waiting.put(identity.as_bytes(), &[]))
    }
}

/// Reads records. A commit writes only its batch's header, so a record that says `leased` may be committed by now.
pub(super) struct Records<'a> {
    pub blocks: BlockReader<'a>,
    commits: Commits<'a>,
}

struct Commits<'a> {
    headers: Table<'a>,
    known: BTreeMap<u64, Option<Time>>,
}

impl Commits<'_> {
    fn complete(&mut self, mut record: Record) -> Result<Record> {
        if record.state == FileState::Leased {
            if !self.known.contains_key(&record.batch) {
                let header: BatchHeader = self.headers.json(&record.batch.to_be_bytes())?.ok_or_else(damaged)?;
                self.known.insert(record.batch, header.committed.map(|(_, time)| time));
            }
            if let Some(time) = self.known[&record.batch] {
                (record.state, record.settled_at, record.error) = (FileState::Committed, Some(time), None);
            }
        }
        Ok(record)
    }
}

impl<'a> Records<'a> {
    pub fn open(view: &'a impl View, row: &StreamRow) -> Result<Self> {
        let commits = Commits { headers: row.table(view, "batches")?, known: BTreeMap::new() };
        Ok(Records { blocks: BlockReader::new(row.table(view, "records")?), commits })
    }

    pub fn get(&mut self, identity: &str) -> Result<Option<Record>> {
        self.blocks.get(identity)?.map(|record| self.commits.complete(record)).transpose()
    }

    /// Visits one slice of the records under `prefix`, and answers where the next slice begins, if there is one.
    /// `visit` is also told whether the stored record is out of date, and answers false to end the slice.
    pub fn slice(
        &mut self,
        prefix: &str,
        after: Option<&str>,
        mut visit: impl FnMut(&str, Record, bool) -> Result<bool>,
    ) -> Result<Option<String>> {
        const RECORDS_PER_SLICE: usize = 100_000;
        let (mut last, mut seen) = (String::new(), 0);
        let complete = self.blocks.scan(prefix, after, |identity, bytes| {
            let stored = Record::from_bytes(bytes)?;
            let (stored_state, record) = (stored.state, self.commits.complete(stored)?);
            identity.clone_into(&mut last);
            seen += 1;
            let outdated = record.state != stored_state;
            Ok(visit(identity, record, outdated)? && seen < RECORDS_PER_SLICE)
        })?;
        Ok((!complete).then_some(last))
    }
}

/// The stored form of a batch's files.
pub struct Members;

impl Members {
    pub(super) fn encode(files: &[File]) -> Vec<u8> {
        let (mut out, mut previous) = (Vec::with_capacity(64 * files.len()), "");
        for file in files {
            put_key_after(previous.as_bytes(), file.key.as_bytes(), &mut out);
            file.size.put(&mut out);
            put_version(&file.version, &mut out);
            file.discovered_at.put(&mut out);
            put_time_near(file.discovered_at, file.modified_at, &mut out);
            file.replaces.put(&mut out);
            previous = &file.key;
        }
        out
    }

    pub fn decode(mut input: &[u8], url_base: &str) -> Result<Vec<File>> {
        let (mut files, mut key, input) = (Vec::new(), Vec::new(), &mut input);
        while !input.is_empty() {
            take_key_after(&mut key, input)?;
            let (key, size, version, discovered_at) =
                (text(&key)?.to_owned(), u64::take(input)?, take_version(input)?, Time::take(input)?);
            let (modified_at, replaces) = (take_time_near(discovered_at, input)?, bool::take(input)?);
            files.push(File {
                url: [url_base, &key].concat(),
                key,
                size,
                version,
                modified_at,
                discovered_at,
                replaces,
            });
        }
        Ok(files)
    }
}
