//! Removes one round of files. The intent is on disk before the store is touched, and a finished copy before the
//! delete, so a crash at any step is taken up where it happened.

use anyhow::bail;
use futures::StreamExt;
use futures::future::BoxFuture;

use super::{Pass, safety};
use crate::cache::{Observations, Txn};
use crate::ingest::{Call, Sites};
use crate::model::Result;
use crate::model::record::{Archive, Record};
use crate::model::rules::{Evidence, Source};
use crate::model::url::{Provider, StorageUrl};
use crate::model::wire::CleanupMode;
use crate::provider::{Outcome, Wanted, describe};
use crate::stream::stored::{Records, StreamRow};

const CALLS_AT_ONCE: usize = 64;
const MAX_NAME_TRIES: usize = 10;

pub struct Removal {
    pub key: String,
    pub record: Record,
    pub wanted: Wanted,
    pub verdict: Verdict,
    /// Where it is to be moved, until its intent says so.
    target: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Undecided,
    Removed,
    Kept(String),
    Failed(String),
}

impl Removal {
    pub fn new(key: String, record: Record) -> Removal {
        Removal { key, record, wanted: Wanted::default(), verdict: Verdict::Undecided, target: None }
    }

    fn proceeds(&self) -> bool {
        self.verdict == Verdict::Undecided
    }

    fn destination(&self) -> Option<&str> {
        self.record.archive.as_ref()?.destination.as_deref()
    }

    fn copied(&self) -> bool {
        self.record.archive.as_ref().is_some_and(|archive| archive.copied)
    }
}

fn store_key(url: &StorageUrl) -> String {
    if url.provider == Provider::Local { format!("/{}", url.path) } else { url.path.clone() }
}

/// Tells the location that holds the destination, if any does, whether a copy is on its way.
fn expect_copy(sites: &Sites, destination: Option<&str>, size: Option<u64>) -> Option<Observations> {
    let place = sites.place(&StorageUrl::parse(destination?).ok()?).ok()?;
    Some(place.location.observations(vec![(place.feed.prefix, Evidence::CopyExpected(size))]))
}

fn apply_by_location(txn: &mut Txn, mut all: Vec<Observations>) -> Result<()> {
    while let Some(location) = all.first().map(|observations| observations.location) {
        txn.apply(all.extract_if(.., |observations| observations.location == location).collect())?;
    }
    Ok(())
}

/// Stores each file's archive state, unless the file has been offered again meanwhile.
fn store_records(txn: &Txn, row: &StreamRow, due: &[Removal]) -> Result<()> {
    let (mut records, mut changed) = (Records::open(txn, row)?, Vec::new());
    for removal in due {
        let identity = row.binding.identity(&removal.key);
        let same = |now: &Record| {
            (now.state, now.batch, now.written) == (removal.record.state, removal.record.batch, removal.record.written)
        };
        if records.get(&identity)?.is_some_and(|now| same(&now) && now != removal.record) {
            changed.push((identity, Some(removal.record.clone())));
        }
    }
    drop(records);
    row.put_records(txn, changed)
}

impl Pass<'_> {
    pub(super) async fn remove(&self, due: Vec<Removal>) -> Result<Vec<Removal>> {
        let mut due = self.rehearse(due).await?;
        if !due.iter().any(|removal| removal.proceeds() || removal.record.is_half_removed()) {
            return Ok(due);
        }
        self.check_preconditions().await?;
        self.for_each(&mut due, |pass, removal| Box::pin(pass.choose_target(removal))).await;
        let mut due = self.record_intents(due).await?;
        self.for_each(&mut due, |pass, removal| Box::pin(pass.copy(removal))).await;
        if self.setting.mode == CleanupMode::Move {
            due = self.stream.update(move |txn, row| store_records(txn, row, &due).map(|()| due)).await?;
        }
        let asked = self.place.location.state()?.tick;
        self.for_each(&mut due, |pass, removal| Box::pin(pass.delete(removal))).await;
        self.record_results(due, asked).await
    }

    async fn for_each(
        &self,
        due: &mut [Removal],
        step: for<'a> fn(&'a Self, &'a mut Removal) -> BoxFuture<'a, anyhow::Result<()>>,
    ) {
        let mut steps = Vec::new();
        for removal in due {
            steps.push(async move {
                if let Err(error) = step(self, removal).await {
                    removal.verdict = Verdict::Failed(describe(&error));
                }
            });
        }
        futures::stream::iter(steps).buffer_unordered(CALLS_AT_ONCE).count().await;
    }

    /// Keeps the relative path, and puts a mark before the extension if that name is taken.
    async fn choose_target(&self, removal: &mut Removal) -> anyhow::Result<()> {
        let Some(wanted) = self.target(&removal.key).filter(|_| removal.proceeds() && removal.record.archive.is_none())
        else {
            return Ok(());
        };
        let name_start = wanted.path.rfind('/').map_or(0, |slash| slash + 1);
        let dot = wanted.path[name_start..].match_indices('.').find(|(index, _)| *index > 0);
        let (stem, extension) = wanted.path.split_at(dot.map_or(wanted.path.len(), |(index, _)| name_start + index));
        for attempt in 0..MAX_NAME_TRIES {
            let mark =
                crc32fast::hash(format!("{} {} {attempt}", removal.wanted.version, removal.record.written).as_bytes());
            let candidate =
                if attempt == 0 { wanted.clone() } else { wanted.with_path(format!("{stem}-{mark:08x}{extension}")) };
            self.place.location.vitals.count(Call::Probe);
            if self.place.location.connection.store.probe(&store_key(&candidate)).await?.is_none() {
                removal.target = Some(candidate.to_string());
                return Ok(());
            }
        }
        bail!("no free name was found for {wanted}")
    }

    async fn record_intents(&self, mut due: Vec<Removal>) -> Result<Vec<Removal>> {
        let (sites, place, setting) = (self.sites.clone(), self.place.clone(), self.setting.clone());
        self.stream
            .update(move |txn, row| {
                Self::check_unchanged(row.clone(), &place, &setting)?;
                safety::screen(txn, &row.name, &place, &mut due)?;
                let (mut condemned, mut observations) = (Vec::new(), Vec::new());
                for removal in due.iter_mut().filter(|removal| removal.proceeds()) {
                    let intent = Archive {
                        mode: setting.mode,
                        destination: removal.target.take(),
                        copied: false,
                        done_at: None,
                    };
                    match &removal.record.archive {
                        Some(archive) if archive.mode != setting.mode => {
                            removal.verdict = Verdict::Kept("the setting has changed".into())
                        }
                        Some(_) => condemned.push((removal.key.clone(), Evidence::Condemned)),
                        None => {
                            observations.extend(expect_copy(
                                &sites,
                                intent.destination.as_deref(),
                                Some(removal.record.size),
                            ));
                            condemned.push((removal.key.clone(), Evidence::Condemned));
                            removal.record.archive = Some(intent);
                        }
                    }
                }
                observations.push(place.location.observations(condemned));
                apply_by_location(txn, observations)?;
                row.cleaning = true;
                store_records(txn, row, &due).map(|()| due)
            })
            .await
    }

    async fn copy(&self, removal: &mut Removal) -> anyhow::Result<()> {
        let Some(destination) = removal.destination().filter(|_| removal.proceeds() && !removal.copied()) else {
            return Ok(());
        };
        let (location, target) = (&self.place.location, store_key(&StorageUrl::parse(destination)?));
        location.vitals.count(Call::Copy);
        match location.connection.store.copy(&removal.key, &removal.wanted, &target).await? {
            Outcome::Done => removal.record.archive.iter_mut().for_each(|archive| archive.copied = true),
            Outcome::Changed => removal.verdict = Verdict::Kept("it was rewritten since its commit".into()),
            Outcome::Gone => removal.verdict = Verdict::Kept("it is already gone".into()),
            Outcome::Taken => removal.verdict = Verdict::Kept("its name at the destination was taken meanwhile".into()),
        }
        Ok(())
    }

    async fn delete(&self, removal: &mut Removal) -> anyhow::Result<()> {
        let location = &self.place.location;
        if removal.proceeds() {
            location.vitals.count(Call::Delete);
            removal.verdict = match location.connection.store.delete(&removal.key, &removal.wanted).await? {
                Outcome::Changed | Outcome::Taken => Verdict::Kept("it was rewritten since its commit".into()),
                Outcome::Done | Outcome::Gone => Verdict::Removed,
            };
        }
        if matches!(removal.verdict, Verdict::Kept(_)) && removal.record.is_half_removed() {
            location.connection.store.abandon(&removal.key).await?;
        }
        Ok(())
    }

    async fn record_results(&self, mut due: Vec<Removal>, asked: u64) -> Result<Vec<Removal>> {
        let (sites, location) = (self.sites.clone(), self.place.location.clone());
        self.stream
            .update(move |txn, row| {
                let (mut evidence, mut observations) = (Vec::new(), Vec::new());
                for removal in &mut due {
                    match &removal.verdict {
                        Verdict::Failed(cause) => removal.record.error = Some(cause.clone()),
                        Verdict::Removed => {
                            removal.record.archive.iter_mut().for_each(|archive| archive.done_at = Some(txn.now));
                            removal.record.error = None;
                            row.counts.archived += 1;
                            evidence.push((
                                removal.key.clone(),
                                Evidence::Seen { sighting: None, asked, source: Source::Probe },
                            ));
                        }
                        _ if removal.record.is_half_removed() => {
                            observations.extend(expect_copy(
                                &sites,
                                removal.destination().filter(|_| !removal.copied()),
                                None,
                            ));
                            (removal.record.archive, removal.record.error) = (None, None);
                            evidence.push((removal.key.clone(), Evidence::Suspect));
                        }
                        _ => {}
                    }
                }
                observations.push(location.observations(evidence));
                apply_by_location(txn, observations)?;
                store_records(txn, row, &due).map(|()| due)
            })
            .await
    }
}
