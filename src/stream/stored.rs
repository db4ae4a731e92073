//! What a stream keeps on disk: its row, a record of each file, its batches, and the files that wait.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::decision::Why;
use crate::cache::{BlockReader, Feed, LocationId, Table, Txn, View};
use crate::model::codec::*;
use crate::model::cursor::Position;
use crate::model::filter::{Filter, Glob};
use crate::model::record::{Delivered, Record, Trail};
use crate::model::wire::{File, FileState, Replaced, StreamCounts, StreamOptions};
use crate::model::{Error, Result, Time, members};

const STREAMS: &str = "streams";
pub(super) const OWN_TABLES: [&str; 5] = ["records", "trails", "batches", "members", "waiting"];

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
    #[serde(default)]
    pub past: Option<Past>,
}

/// The paths that a stream had before its present one, and how far it had come when it left the last of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub folders: BTreeSet<String>,
    pub ended_at: Time,
    pub last_batch: u64,
    pub counts: StreamCounts,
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

    pub fn folder(&self) -> String {
        [&self.url_base[..], &self.prefix].concat()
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

    pub fn replaced(&self, delivered: &Delivered) -> Replaced {
        let Delivered { identity, version, discovered_at } = delivered;
        Replaced { url: self.url(identity), version: version.0.clone(), discovered_at: *discovered_at }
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
    /// Parts have been taken from it, and `files` and `bytes` count what is left.
    #[serde(default)]
    pub divided: bool,
    #[serde(default)]
    pub part_of: Option<u64>,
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

    pub(super) fn filter(&self) -> Result<Filter> {
        Ok(Filter {
            glob: self.options.glob.as_deref().map(Glob::new).transpose()?,
            skips_hidden: !self.options.include_hidden,
            modified_after: self.options.modified_after,
            modified_before: self.options.modified_before,
        })
    }

    /// Why the stream does not want a file under its path, whatever its records say.
    pub(super) fn leaves_out(&self, filter: &Filter, key: &str, modified_at: Time) -> Option<Why> {
        if self.wait_for.as_deref().is_some_and(|marker| key.rsplit('/').next() == Some(marker)) {
            return Some(Why::Marker);
        }
        filter.excludes(&key[self.binding.prefix.len()..], modified_at).map(Why::Excluded)
    }

    pub(super) fn covers(&self, filter: &Filter, identity: &str, modified_at: Time) -> bool {
        let key = self.binding.key(identity).filter(|key| key.starts_with(&self.binding.prefix));
        key.is_some_and(|key| self.leaves_out(filter, key, modified_at).is_none())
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
            .decode(&batch.to_be_bytes(), |bytes| members::decode(bytes, &url_base))?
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

pub(super) fn trail_key(location: LocationId, file_id: u64) -> Vec<u8> {
    [&file_id.to_be_bytes()[..], &location.to_be_bytes()].concat()
}

/// Reads records. A commit writes only its batch's header, so a record that says `leased` may be committed by now.
pub(super) struct Records<'a> {
    pub blocks: BlockReader<'a>,
    pub trails: Table<'a>,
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
        Ok(Records {
            blocks: BlockReader::new(row.table(view, "records")?),
            trails: row.table(view, "trails")?,
            commits,
        })
    }

    pub fn trail(&self, location: LocationId, file_id: u64) -> Result<Option<Trail>> {
        self.trails.value(&trail_key(location, file_id))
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
