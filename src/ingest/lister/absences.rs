//! Finds the keys that a listing left out, and asks the store about each before it counts as deleted.
//!
//! An answer can be empty, cut or stale and still look whole. So a listing by itself deletes nothing.

use anyhow::Result;
use futures::StreamExt;

use super::Pass;
use super::span::Span;
use crate::cache::{Applied, Inventory, KeyRange, Lane};
use crate::model::codec::Codec;
use crate::model::entry::Entry;
use crate::model::rules::Evidence;
use crate::provider::{Incomplete, KeyOrder};

const KEYS_PER_COMMIT: usize = 5000;
const ENTRIES_PER_READ: usize = 100_000;
const PROBES_AT_ONCE: usize = 64;

/// A key that the inventory has and a listing did not, or not as the inventory has it.
pub(super) struct Contested {
    pub key: String,
    /// The version that the listing should have shown, if it left the key out.
    pub left_out: Option<String>,
}

impl Pass {
    /// `listed` has the keys of one page in byte order, and `range` says which keys that page stands for.
    pub(super) async fn find_absent_from_page(
        &self,
        range: &KeyRange,
        order: KeyOrder,
        listed: &[String],
        asked: u64,
    ) -> Result<Applied> {
        let span = Span::of(range, &self.scope.prefix, order);
        let mut listed = listed.iter().peekable();
        let is_absent = |key: &str| {
            while listed.next_if(|listed| listed.as_str() < key).is_some() {}
            Ok(listed.peek().is_none_or(|listed| *listed != key) && range.contains(key, order))
        };
        self.find_absent(&span.first, |key| span.ends_before(key, order), is_absent, asked).await
    }

    /// For a pass without an order, once it has read everything.
    pub(super) async fn find_absent_from_pass(&self) -> Result<Applied> {
        let mut seen = self.seen.lock().take_sorted()?;
        let unreadable: Vec<_> = self.progress.lock().skipped.iter().map(|(prefix, _)| prefix.clone()).collect();
        let is_absent = |key: &str| Ok(!seen.contains(key)? && !unreadable.iter().any(|it| key.starts_with(it)));
        self.find_absent(&self.scope.prefix, |_| false, is_absent, self.began).await
    }

    /// Goes through the inventory from `first` on. What has been learned of a key after the commit `asked` stands.
    async fn find_absent(
        &self,
        first: &str,
        is_past_end: impl Fn(&str) -> bool,
        mut is_absent: impl FnMut(&str) -> std::io::Result<bool>,
        asked: u64,
    ) -> Result<Applied> {
        let (mut total, mut from) = (Applied::default(), Some(first.to_owned()));
        while let Some(start) = from.take() {
            let (mut absent, mut read, mut failure) = (Vec::new(), 0, Ok(()));
            let view = self.location.cache.snapshot()?;
            Inventory::open(&view, self.location.id)?.scan_raw_from(&self.scope.prefix, &start, |key, entry| {
                if is_past_end(key) {
                    return Ok(false);
                }
                if absent.len() == KEYS_PER_COMMIT || read == ENTRIES_PER_READ {
                    from = Some(key.to_owned());
                    return Ok(false);
                }
                read += 1;
                match is_absent(key) {
                    Ok(false) => {}
                    Ok(true) => absent.extend(contested(key, Entry::from_bytes(entry)?, asked)),
                    Err(error) => failure = Err(error),
                }
                Ok(failure.is_ok())
            })?;
            drop(view);
            failure?;
            total += self.ask_store(absent).await?;
        }
        Ok(total)
    }

    /// Probes the keys, and commits the answers as the listing's own. Fails if that shows the listing to have left out
    /// a file that was there all along, since it may have left out new ones too.
    pub(super) async fn ask_store(&self, keys: Vec<Contested>) -> Result<Applied> {
        if keys.is_empty() {
            return Ok(Applied::default());
        }
        let (location, source) = (&self.location, self.scope.source);
        let asked = location.state()?.tick;
        let probes = futures::stream::iter(keys).map(|contested| async {
            let answer = location.probe(&contested.key, Vec::new()).await;
            (contested, answer)
        });
        let (mut evidence, mut overlooked) = (Vec::new(), None);
        for (Contested { key, left_out }, answer) in probes.buffered(PROBES_AT_ONCE).collect::<Vec<_>>().await {
            let Ok(sighting) = answer else {
                // The prober tries again, and says what fails.
                evidence.push((key, Evidence::Suspect));
                continue;
            };
            // A walk of a disk misses a file that is moved away and back while it goes on.
            if sighting.as_ref().is_some_and(|seen| seen.disk.is_none() && Some(&seen.version) == left_out.as_ref()) {
                overlooked = Some(key);
                continue;
            }
            evidence.push((key, Evidence::Seen { sighting, asked, source }));
        }
        location.let_watch_catch_up().await;
        let applied = location.cache.observe(Lane::Bulk, location.observations(evidence)).await?;
        match overlooked {
            Some(key) => Err(Incomplete(format!("it left out {key:?}, which exists")).into()),
            None => Ok(applied),
        }
    }
}

fn contested(key: &str, entry: Entry, asked: u64) -> Option<Contested> {
    let is_due = entry.touched <= asked && !entry.is_tombstone();
    is_due.then(|| Contested { key: key.to_owned(), left_out: entry.file.map(|file| file.version) })
}
