//! A stream's records as users see and change them: file states, explanations, retry, import and replay.

use std::collections::{BTreeMap, BTreeSet};

use super::Stream;
use super::decision::{Decision, Hold, Why};
use super::judge::{Finding, Judge};
use super::stored::{Binding, Records, StreamRow};
use crate::cache::{Inventory, View};
use crate::model::entry::Announced;
use crate::model::filter::Excluded;
use crate::model::record::Record;
use crate::model::wire::{Affected, File, FileState, ReplayRequest, StreamFile};
use crate::model::{Error, Result, clip};

const SAMPLE: usize = 100;
const RECORDS_PER_COMMIT: usize = 10_000;

impl Affected {
    fn add(&mut self, url: impl FnOnce() -> String) {
        self.files += 1;
        self.sample.extend((self.sample.len() < SAMPLE).then(url));
    }
}

fn shown(binding: &Binding, identity: &str, record: Record) -> StreamFile {
    let replaced = record.earlier.as_ref().filter(|_| !record.overwrite).map(|earlier| binding.replaced(earlier));
    let Record { version, size, modified_at, discovered_at, state, batch, settled_at, error, archive, .. } = record;
    let (url, key) = (binding.url(identity), binding.key(identity).unwrap_or(identity).to_owned());
    let archive = archive.filter(|archive| archive.done_at.is_some());
    let file = File { url, key, size, version: version.0, modified_at, discovered_at, replaces: false, replaced: None };
    StreamFile {
        file: file.replacing(replaced),
        state,
        batch: (batch > 0).then_some(batch),
        commit_time: settled_at.filter(|_| state == FileState::Committed),
        archive_time: archive.as_ref().and_then(|archive| archive.done_at),
        archive_mode: archive.as_ref().map(|archive| archive.mode),
        move_location: archive.and_then(|archive| archive.destination),
        error: error.filter(|_| state != FileState::Leased),
    }
}

impl StreamRow {
    /// Up to `limit` files after the identity `after`, the identity to go on after, and whether more follow.
    /// The whole history includes the paths that the stream had before.
    pub fn files(
        &self,
        view: &impl View,
        state: Option<FileState>,
        after: Option<String>,
        limit: usize,
        whole_history: bool,
    ) -> Result<(Vec<StreamFile>, Option<String>, bool)> {
        let own = self.binding.identity(&self.binding.prefix);
        let (mut records, mut found, mut from) = (Records::open(view, self)?, BTreeMap::new(), after.clone());
        // The counts tell when to stop, which saves reading every record for a state that few or none have.
        let most = match state {
            Some(FileState::Parked) => self.counts.parked,
            Some(FileState::Leased) => self.in_flight.values().map(|flight| flight.files).sum(),
            Some(FileState::Missing) => self.counts.missing,
            Some(FileState::Superseded) => self.counts.superseded,
            Some(FileState::Dismissed) => self.counts.dismissed + self.counts.skipped_overwrites,
            _ => u64::MAX,
        };
        while found.len() <= limit && (found.len() as u64) < most {
            from = records.slice(if whole_history { "" } else { &own }, from.as_deref(), |identity, record, _| {
                found.extend(state.is_none_or(|state| state == record.state).then(|| (identity.to_owned(), record)));
                Ok(found.len() <= limit)
            })?;
            if from.is_none() {
                break;
            }
        }
        // A file that has not been in a batch yet has no record.
        let after_key = after.as_deref().and_then(|identity| self.binding.key(identity));
        if state.is_none_or(|state| state == FileState::Pending) && (after_key.is_some() || after.as_ref() < Some(&own))
        {
            let mut judge = Judge::open(view, self)?;
            Inventory::open(view, self.binding.location)?.scan(&self.binding.prefix, after_key, |key, entry| {
                let Finding { identity, file, record, decision, .. } = judge.consider(key, entry)?;
                let on_page = found.len() <= limit || found.last_key_value().is_some_and(|(last, _)| identity < *last);
                if let (Some(file), None, Decision::Take { .. } | Decision::Wait(_), true) =
                    (file, record, decision, on_page)
                {
                    found.insert(identity, Record::of(&file, self.binding.location, FileState::Pending));
                    if found.len() > limit + 1 {
                        found.pop_last();
                    }
                }
                Ok(on_page)
            })?;
        }
        let more = found.len() > limit && found.pop_last().is_some();
        let last = found.keys().next_back().cloned().or(after);
        Ok((found.into_iter().map(|(identity, record)| shown(&self.binding, &identity, record)).collect(), last, more))
    }

    /// Whether the stream has been given the key's current version, why or why not, and its record.
    pub fn explain(&self, view: &impl View, key: &str) -> Result<(bool, String, Option<StreamFile>)> {
        let mut finding = Judge::open(view, self)?.look_up(key)?;
        let recorded = finding.record.as_ref().map(|record| match record.state {
            FileState::Committed if record.batch == 0 => "it was imported as already committed".to_owned(),
            FileState::Committed => format!("it was committed in batch {}", record.batch),
            FileState::Leased => format!("it is in batch {}, which is not committed yet", record.batch),
            FileState::Parked => format!("it is parked: {}", record.error.as_deref().unwrap_or_default()),
            FileState::Missing => "it vanished before it was read".to_owned(),
            FileState::Superseded => "it was rewritten before it was read".to_owned(),
            FileState::Pending => "it was to be offered again".to_owned(),
            FileState::Dismissed => format!("it was let go: {}", record.error.as_deref().unwrap_or_default()),
        });
        let is_parked = finding.record.as_ref().is_some_and(|record| record.state == FileState::Parked);
        // It was committed before the filter came to leave it out.
        let is_committed = finding
            .record
            .as_ref()
            .zip(finding.file.as_ref())
            .is_some_and(|(record, file)| record.state == FileState::Committed && record.version.0 == file.version);
        if is_committed && matches!(finding.decision, Decision::Skip(Why::Excluded(_))) {
            finding.decision = Decision::Skip(Why::Recorded);
        }
        let reason = match finding.decision {
            Decision::Take { .. } => "it is pending, and will be offered next",
            Decision::ParkOverwrite { .. } => "it is an overwrite, and will be parked, since allow_overwrites is unset",
            Decision::ParkUnreadable => "workers could not read it twice, and it will be parked",
            Decision::Wait(Hold::Writer) => "it is being written again, and waits for its writer or to settle",
            Decision::Wait(Hold::Probe) => "it waits for the store to say which version it holds",
            Decision::Wait(Hold::EarlierBatch) => "it waits for the batch with its earlier version to be committed",
            Decision::Wait(Hold::Marker) => "it waits for its folder's marker file",
            Decision::Skip(Why::Excluded(Excluded::Hidden)) => "its name is hidden, and include_hidden is off",
            Decision::Skip(Why::Excluded(Excluded::Glob)) => "it does not match the glob",
            Decision::Skip(Why::Excluded(Excluded::Time)) => "its time lies outside modified_after and modified_before",
            Decision::Skip(Why::Marker) => "it is the marker that other files wait for",
            Decision::Skip(Why::BeforeStart) => "it was there before this consumer, which takes no existing files",
            Decision::Skip(Why::OwnCopy) => "it is a copy that cleanup made",
            Decision::Skip(Why::Overwrite) => "it is an overwrite, and allow_overwrites is false",
            Decision::LetGo { .. } => "it grew after its delivery, but its new name does not match the glob",
            Decision::Gone if is_parked => "it was parked, and has left the store since",
            Decision::Skip(Why::Recorded) | Decision::Adopt | Decision::Gone => {
                recorded.as_deref().unwrap_or("no file has been announced under this name")
            }
        };
        let handed_over =
            finding.record.as_ref().is_some_and(|record| record.batch > 0 || record.state == FileState::Committed);
        let delivered =
            handed_over && matches!(finding.decision, Decision::Skip(Why::Recorded) | Decision::Adopt | Decision::Gone);
        Ok((delivered, reason.to_owned(), finding.record.map(|record| shown(&self.binding, &finding.identity, record))))
    }
}

impl Stream {
    /// Marks files as committed, whether or not the inventory has them yet.
    pub async fn import(&self, urls: Vec<String>) -> Result<Affected> {
        let identities = self.identities(&urls).await?;
        self.update(move |txn, row| {
            let (mut records, mut inventory) = (Records::open(txn, row)?, Inventory::open(txn, row.binding.location)?);
            let (mut affected, mut changed) = (Affected::default(), BTreeMap::new());
            for given in identities {
                let mut look_up = |identity: &str| {
                    inventory.get(row.binding.key(identity).unwrap_or_default()).map(|entry| entry?.file)
                };
                // Spark percent-encodes the paths that it reports.
                let decoded = percent_encoding::percent_decode_str(&given).decode_utf8_lossy().into_owned();
                let identity = if look_up(&given)?.is_none() && look_up(&decoded)?.is_some() { decoded } else { given };
                if records.get(&identity)?.is_none() && !changed.contains_key(&identity) {
                    let record =
                        look_up(&identity)?.map(|file| Record::of(&file, row.binding.location, FileState::Committed));
                    affected.add(|| row.binding.url(&identity));
                    affected.unknown += u64::from(record.is_none());
                    changed.insert(
                        identity,
                        Some(Record {
                            state: FileState::Committed,
                            settled_at: Some(txn.now),
                            ..record.unwrap_or_default()
                        }),
                    );
                }
            }
            drop(records);
            row.counts.committed += affected.files;
            row.put_records(txn, changed).map(|()| Affected { skipped: urls.len() as u64 - affected.files, ..affected })
        })
        .await
    }

    async fn identities(&self, urls: &[String]) -> Result<BTreeSet<String>> {
        self.rebind().await?;
        self.prepare_drain().await?;
        let (sites, place) = (self.sites(), self.place(&self.row()?)?);
        let identity = |text: &String| match sites.config.url(text)? {
            url if place.url.contains(&url) => Ok(url.identity()),
            _ => {
                Err(Error::bad_request(format!("{:?} is not under the stream's path, {}", clip(text, 500), place.url)))
            }
        };
        urls.iter().map(identity).collect()
    }

    /// Offers parked files again: all of them, or those named.
    pub async fn retry(&self, urls: Option<Vec<String>>) -> Result<Affected> {
        let named = match &urls {
            Some(urls) => Some(self.identities(urls).await?),
            None => None,
        };
        let wanted = named.as_ref().map(|named| named.len() as u64);
        let parked = move |identity: &str, record: &Record| {
            record.state == FileState::Parked && named.as_ref().is_none_or(|named| named.contains(identity))
        };
        let affected = self.offer_again(parked, false).await?;
        Ok(Affected { skipped: wanted.map_or(affected.skipped, |wanted| wanted - affected.files), ..affected })
    }

    pub async fn replay(&self, ReplayRequest { from, to, dry_run }: ReplayRequest) -> Result<Affected> {
        if from.zip(to).is_some_and(|(from, to)| from > to) {
            return Err(Error::bad_request("`from` must not be later than `to`"));
        }
        let _no_cleanup = if dry_run { None } else { Some(self.cleanup.hold_off().await) };
        let in_range = move |time| from.is_none_or(|from| time >= from) && to.is_none_or(|to| time < to);
        self.offer_again(
            move |_, record| {
                record.state == FileState::Committed
                    && record.settled_at.is_some_and(in_range)
                    && !record.is_half_removed()
            },
            dry_run,
        )
        .await
    }

    async fn offer_again(
        &self,
        chosen: impl Fn(&str, &Record) -> bool + Send + 'static,
        dry_run: bool,
    ) -> Result<Affected> {
        self.rebind().await?;
        let (mut chosen, mut affected, mut after) = (chosen, Affected::default(), None::<String>);
        loop {
            let (turn, row) = (self.turn().await, self.row()?);
            let choosing = self.cache.read(move |view| {
                let (binding, mut inventory, mut changed) =
                    (&row.binding, Inventory::open(view, row.binding.location)?, Vec::new());
                let rest = Records::open(view, &row)?.slice(
                    &binding.identity(&binding.prefix),
                    after.as_deref(),
                    |identity, record, _| {
                        if chosen(identity, &record) {
                            let entry = inventory.get(binding.key(identity).unwrap_or_default())?;
                            let exists =
                                entry.and_then(|it| it.file).is_some_and(|it| can_offer(&record, &it, binding));
                            if exists {
                                affected.add(|| binding.url(identity))
                            } else {
                                affected.skipped += 1
                            }
                            // A parked file that is gone becomes a missing one.
                            changed.extend(
                                (exists || record.state == FileState::Parked).then(|| (identity.to_owned(), record)),
                            );
                        }
                        Ok(changed.len() < RECORDS_PER_COMMIT)
                    },
                )?;
                Ok((changed, rest, chosen, affected))
            });
            let changed;
            (changed, after, chosen, affected) = choosing.await?;
            if !dry_run && !changed.is_empty() {
                let offering = self.update_in(turn, move |txn, row| {
                    row.counts.parked -=
                        changed.iter().filter(|(_, record)| record.state == FileState::Parked).count() as u64;
                    row.reconsider(txn, changed.iter().map(|(identity, _)| identity))?;
                    let pending = |(identity, record): (String, Record)| {
                        let pending = made_pending(&identity, record);
                        (identity, Some(pending))
                    };
                    row.put_records(txn, changed.into_iter().map(pending))
                });
                offering.await?;
            }
            if after.is_none() {
                return Ok(affected);
            }
        }
    }
}

/// A replay offers a committed file as it was or grown, and never what has overwritten it or taken its name.
fn can_offer(record: &Record, file: &Announced, binding: &Binding) -> bool {
    let is_same_file = match record.location == binding.location {
        true => file.lineage.began <= record.written,
        false => file.version == record.version.0,
    };
    is_same_file || record.state == FileState::Parked
}

fn made_pending(identity: &str, record: Record) -> Record {
    // An overwrite is retried as a new file, so what it overwrote stays in the sink.
    let earlier = record.held_by_sink(identity).filter(|_| !record.overwrite);
    Record {
        state: FileState::Pending,
        earlier,
        overwrite: false,
        disputed: false,
        setback: None,
        settled_at: None,
        error: None,
        ..record
    }
}
