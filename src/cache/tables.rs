//! Named tables of bytes, read the same way from a snapshot and from a commit in the making.

use std::collections::HashSet;
use std::ops::Bound;

use redb::{
    Database, ReadOnlyTable, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, TableError,
    WriteTransaction,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Topic;
use super::paths::PathIndex;
use crate::model::codec::{Codec, damaged};
use crate::model::{Error, Result, Time};

type Bytes = &'static [u8];
pub type Row = (Vec<u8>, Vec<u8>);

pub(super) fn definition(name: &str) -> TableDefinition<'_, Bytes, Bytes> {
    TableDefinition::new(name)
}

macro_rules! storage_errors {
    ($($source:ident),+) => {$(
        impl From<redb::$source> for Error {
            fn from(error: redb::$source) -> Error {
                Error::unavailable(format!("the cache's file failed: {error}"))
            }
        }
    )+};
}

storage_errors!(StorageError, TableError, TransactionError, CommitError, DatabaseError, CompactionError);

/// A consistent state of the cache.
pub trait View: Sized {
    /// A table that was never written is empty. A commit can have each table open only once at a time.
    fn table(&self, name: &str) -> Result<Table<'_>>;
}

pub struct Snapshot(pub(super) ReadTransaction);

impl View for Snapshot {
    fn table(&self, name: &str) -> Result<Table<'_>> {
        match self.0.open_table(definition(name)) {
            Ok(table) => Ok(Table(Access::Read(table))),
            Err(TableError::TableDoesNotExist(_)) => Ok(Table(Access::Empty)),
            Err(error) => Err(error.into()),
        }
    }
}

pub struct Txn {
    inner: WriteTransaction,
    before: Snapshot,
    pub now: Time,
    pub(super) paths: PathIndex,
    pub(super) changed: HashSet<Topic>,
}

impl View for Txn {
    fn table(&self, name: &str) -> Result<Table<'_>> {
        Ok(Table(Access::Write(self.inner.open_table(definition(name))?)))
    }
}

impl Txn {
    pub(super) fn begin(database: &Database, now: Time, paths: PathIndex) -> Result<Txn> {
        let mut inner = database.begin_write()?;
        // Without this, a start after a kill reads the whole file.
        inner.set_quick_repair(true);
        Ok(Txn { inner, before: Snapshot(database.begin_read()?), now, paths, changed: HashSet::new() })
    }

    pub(super) fn commit(self) -> Result<(PathIndex, HashSet<Topic>)> {
        drop(self.before);
        self.inner.commit()?;
        Ok((self.paths, self.changed))
    }

    /// The state that this commit starts from. Unlike the commit, it can have a table open twice.
    pub fn before(&self) -> &Snapshot {
        &self.before
    }

    pub fn drop_table(&self, name: &str) -> Result<()> {
        Ok(self.inner.delete_table(definition(name)).map(drop)?)
    }
}

enum Access<'a> {
    Read(ReadOnlyTable<Bytes, Bytes>),
    Write(redb::Table<'a, Bytes, Bytes>),
    Empty,
}

pub struct Table<'a>(Access<'a>);

impl<'a> Table<'a> {
    /// Stands before the first row that `from` admits.
    fn cursor(&self, from: Bound<&[u8]>) -> Result<Option<redb::Cursor<'_, Bytes, Bytes>>> {
        Ok(match &self.0 {
            Access::Read(table) => Some(table.lower_bound(from)?),
            Access::Write(table) => Some(table.lower_bound(from)?),
            Access::Empty => None,
        })
    }

    fn writable(&mut self) -> &mut redb::Table<'a, Bytes, Bytes> {
        match &mut self.0 {
            Access::Write(table) => table,
            _ => unreachable!("a snapshot's table is never written"),
        }
    }

    pub fn decode<T>(&self, key: &[u8], decode: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let found = match &self.0 {
            Access::Read(table) => table.get(key)?,
            Access::Write(table) => table.get(key)?,
            Access::Empty => None,
        };
        found.map(|value| decode(value.value())).transpose()
    }

    pub fn value<T: Codec>(&self, key: &[u8]) -> Result<Option<T>> {
        self.decode(key, T::from_bytes)
    }

    pub fn json<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.decode(key, Self::from_json)
    }

    pub fn from_json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
        serde_json::from_slice(bytes).map_err(|_| damaged())
    }

    /// Every row, for a small table of JSON.
    pub fn all_json<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.scan(&[], |_, value| {
            all.push(Self::from_json(value)?);
            Ok(true)
        })?;
        Ok(all)
    }

    /// Visits the rows from `from` on, while `visit` answers true.
    pub fn scan(&self, from: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>) -> Result<()> {
        let Some(mut cursor) = self.cursor(Bound::Included(from))? else { return Ok(()) };
        while let Some((key, value)) = cursor.next()?
            && visit(key.value(), value.value())?
        {}
        Ok(())
    }

    pub fn first_after(&self, key: &[u8]) -> Result<Option<Row>> {
        let row = self.cursor(Bound::Excluded(key))?.map(|mut cursor| cursor.peek_next()).transpose()?.flatten();
        Ok(row.map(|(key, value)| (key.value().to_vec(), value.value().to_vec())))
    }

    pub fn last_up_to(&self, key: &[u8]) -> Result<Option<Row>> {
        let row = self.cursor(Bound::Excluded(key))?.map(|mut cursor| cursor.peek_prev()).transpose()?.flatten();
        Ok(row.map(|(key, value)| (key.value().to_vec(), value.value().to_vec())))
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        Ok(self.writable().insert(key, value).map(drop)?)
    }

    pub fn put_value(&mut self, key: &[u8], value: &impl Codec) -> Result<()> {
        self.put(key, &value.to_bytes())
    }

    pub fn put_json(&mut self, key: &[u8], value: &impl Serialize) -> Result<()> {
        self.put(key, &serde_json::to_vec(value).expect("stored types have only string keys"))
    }

    pub fn remove(&mut self, key: &[u8]) -> Result<()> {
        Ok(self.writable().remove(key).map(drop)?)
    }

    /// Removes the rows from `from` up to, but not including, `to`.
    pub fn remove_between(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        Ok(self.writable().retain_in(from..to, |_, _| false)?)
    }

    /// Reads a key that starts with a big-endian number, which sorts as the number does.
    pub fn number(key: &[u8]) -> Result<u64> {
        key.first_chunk().map(|bytes| u64::from_be_bytes(*bytes)).ok_or_else(damaged)
    }
}
