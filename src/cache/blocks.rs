//! A sorted map kept as front-coded blocks of about a page, which takes less than half the space of a row per key.
//!
//! A block is stored under its first key, and covers everything up to the next block.

use std::ops::{Bound, Range};

use super::Table;
use crate::model::Result;
use crate::model::codec::{Codec, put_bytes, put_key_after, shared_prefix, take_bytes, take_key_after, text};

/// A block and its key fill one redb page.
pub(super) const PAGE_ROOM: usize = 4064;
const RECENT_BLOCKS: usize = 16;

#[derive(Default)]
struct Block {
    row_key: Vec<u8>,
    bytes: Vec<u8>,
    keys: Vec<u8>,
    /// Where each pair lies in `keys` and `bytes`.
    pairs: Vec<(Range<usize>, Range<usize>)>,
}

impl Block {
    fn decode((row_key, bytes): (Vec<u8>, Vec<u8>)) -> Result<Block> {
        let (mut keys, mut pairs) = (Vec::with_capacity(2 * PAGE_ROOM), Vec::with_capacity(96));
        let (mut key, mut input) = (row_key.clone(), &bytes[..]);
        while !input.is_empty() {
            take_key_after(&mut key, &mut input)?;
            let value_length = take_bytes(&mut input)?.len();
            let value_end = bytes.len() - input.len();
            pairs.push((keys.len()..keys.len() + key.len(), value_end - value_length..value_end));
            keys.extend_from_slice(&key);
        }
        Ok(Block { row_key, bytes, keys, pairs })
    }

    fn pairs(&self) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        self.pairs.iter().map(|(key, value)| (&self.keys[key.clone()], &self.bytes[value.clone()]))
    }

    fn get(&self, key: &[u8]) -> Option<&[u8]> {
        let index = self.pairs.binary_search_by(|(candidate, _)| self.keys[candidate.clone()].cmp(key)).ok()?;
        Some(&self.bytes[self.pairs[index].1.clone()])
    }

    fn spans(&self, key: &[u8]) -> bool {
        &self.row_key[..] <= key && self.pairs().next_back().is_some_and(|(last, _)| key <= last)
    }
}

/// Looks keys up, and keeps the latest blocks, so that keys from a few folders in turn cost little.
pub struct BlockReader<'a> {
    table: Table<'a>,
    /// The last one used comes first.
    recent: Vec<Stretch>,
}

/// A block, and how far the keys after it are known to be absent.
struct Stretch {
    block: Block,
    /// Where the next block starts, once that has been asked; `None` inside if there is none.
    end: Option<Option<Vec<u8>>>,
}

impl Stretch {
    fn covers(&self, key: &[u8]) -> bool {
        match &self.end {
            Some(end) => &self.block.row_key[..] <= key && end.as_deref().is_none_or(|end| key < end),
            None => self.block.spans(key),
        }
    }
}

impl<'a> BlockReader<'a> {
    pub fn new(table: Table<'a>) -> Self {
        BlockReader { table, recent: Vec::new() }
    }

    pub fn get<T: Codec>(&mut self, key: &str) -> Result<Option<T>> {
        let key = key.as_bytes();
        match self.recent.iter().position(|stretch| stretch.covers(key)) {
            Some(index) => self.recent[..=index].rotate_right(1),
            None => {
                let block = self.table.last_up_to(key)?.map(Block::decode).transpose()?.unwrap_or_default();
                let next = (!block.spans(key)).then(|| self.table.first_after(key)).transpose()?;
                let end = next.map(|row| row.map(|(start, _)| start));
                self.recent.truncate(RECENT_BLOCKS - 1);
                self.recent.insert(0, Stretch { block, end });
            }
        }
        self.recent[0].block.get(key).map(T::from_bytes).transpose()
    }

    /// Visits the keys that start with `prefix` and follow `after`, in order, while `visit` answers true.
    /// Answers whether it saw them all.
    pub fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        visit: impl FnMut(&str, &[u8]) -> Result<bool>,
    ) -> Result<bool> {
        self.scan_from(prefix, after.map_or(Bound::Unbounded, Bound::Excluded), visit)
    }

    pub fn scan_from(
        &self,
        prefix: &str,
        from: Bound<&str>,
        mut visit: impl FnMut(&str, &[u8]) -> Result<bool>,
    ) -> Result<bool> {
        let prefix = prefix.as_bytes();
        let (start, after) = match from.map(str::as_bytes) {
            Bound::Included(first) => (first.max(prefix), None),
            Bound::Excluded(after) => (after.max(prefix), Some(after)),
            Bound::Unbounded => (prefix, None),
        };
        let first_block = self.table.last_up_to(start)?.map(|(key, _)| key).unwrap_or_default();
        let (mut key, mut started, mut complete) = (Vec::new(), false, true);
        self.table.scan(&first_block, |row_key, mut input| {
            row_key.clone_into(&mut key);
            while !input.is_empty() {
                take_key_after(&mut key, &mut input)?;
                let value = take_bytes(&mut input)?;
                started = started || &key[..] >= start && Some(&key[..]) != after;
                if !started {
                    continue;
                }
                if !key.starts_with(prefix) {
                    return Ok(false);
                }
                if !visit(text(&key)?, value)? {
                    complete = false;
                    return Ok(false);
                }
            }
            Ok(true)
        })?;
        Ok(complete)
    }

    pub fn into_table(self) -> Table<'a> {
        self.table
    }
}

type Pair<'a> = (&'a [u8], &'a [u8]);

impl Table<'_> {
    /// Sets, or for `None` removes, each key. The keys must be sorted and distinct.
    pub fn merge<K: AsRef<str>>(&mut self, mut changes: &[(K, Option<Vec<u8>>)]) -> Result<()> {
        debug_assert!(changes.is_sorted_by(|a, b| a.0.as_ref() < b.0.as_ref()));
        // From the end, since a block's row tells where it starts and not where it stops.
        while let Some((last, _)) = changes.last() {
            let (row, start) = match self.last_up_to(last.as_ref().as_bytes())? {
                Some(row) => {
                    let start = changes.partition_point(|(key, _)| key.as_ref().as_bytes() < &row.0[..]);
                    (Some(row), start)
                }
                None => (self.first_after(&[])?, 0),
            };
            self.rewrite(&row.map(Block::decode).transpose()?.unwrap_or_default(), &changes[start..])?;
            changes = &changes[..start];
        }
        Ok(())
    }

    fn rewrite<K: AsRef<str>>(&mut self, block: &Block, changes: &[(K, Option<Vec<u8>>)]) -> Result<()> {
        let mut merged: Vec<Pair> = Vec::with_capacity(block.pairs.len() + changes.len());
        let mut old = block.pairs().peekable();
        for (key, value) in changes {
            let key = key.as_ref().as_bytes();
            merged.extend(std::iter::from_fn(|| old.next_if(|(kept, _)| *kept < key)));
            old.next_if(|(kept, _)| *kept == key);
            merged.extend(value.as_deref().map(|value| (key, value)));
        }
        let changed_until = merged.len();
        merged.extend(old);
        if !block.pairs.is_empty() && merged.first().is_none_or(|(key, _)| *key != block.row_key) {
            self.remove(&block.row_key)?;
        }

        let mut bytes = Vec::with_capacity(PAGE_ROOM + 256);
        if fill(&merged, &mut bytes) == merged.len() {
            return merged.first().map_or(Ok(()), |(key, _)| self.put(key, &bytes));
        }
        let (left, right) = merged.split_at(split_point(&merged, changed_until, block.pairs.len()));
        for mut part in [left, right] {
            while let Some((key, _)) = part.first() {
                part = &part[fill(part, &mut bytes)..];
                self.put(key, &bytes)?;
            }
        }
        Ok(())
    }
}

/// Encodes as many pairs as fit in a block, and at least one.
fn fill(pairs: &[Pair], bytes: &mut Vec<u8>) -> usize {
    bytes.clear();
    let Some(&(first, _)) = pairs.first() else { return 0 };
    let mut previous = first;
    for (index, &(key, value)) in pairs.iter().enumerate() {
        let fitting = bytes.len();
        put_key_after(previous, key, bytes);
        put_bytes(value, bytes);
        if index > 0 && bytes.len() + first.len() > PAGE_ROOM {
            bytes.truncate(fitting);
            return index;
        }
        previous = key;
    }
    pairs.len()
}

/// Names that grow at the end of a folder leave full blocks behind them. Others get room in both halves.
fn split_point(merged: &[Pair], changed_until: usize, old_count: usize) -> usize {
    let shared_with_previous = |index: usize| shared_prefix(merged[index - 1].0, merged[index].0);
    let ends_folder = || {
        let least = (1..merged.len()).map(shared_with_previous).min();
        changed_until == merged.len() || changed_until > 0 && Some(shared_with_previous(changed_until)) == least
    };
    if merged.len() > 2 * old_count || ends_folder() { changed_until } else { merged.len() / 2 }
}
