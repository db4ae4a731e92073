//! The calls to the store that take one file from one commit to the next.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::removal::{Kept, Removal, Stage, Verdict};
use super::setting::Setting;
use crate::ingest::Call;
use crate::model::url::{Provider, StorageUrl};
use crate::provider::{Outcome, describe};

const MAX_NAME_TRIES: usize = 10;
const CALL_TIME: Duration = Duration::from_secs(25);
/// Far below what any store copies at.
const SLOWEST_COPY_BYTES_PER_SECOND: u64 = 2 << 20;

fn store_key(url: &StorageUrl) -> String {
    if url.provider == Provider::Local { format!("/{}", url.path) } else { url.path.clone() }
}

impl Removal {
    /// Does what its stage asks for. A failure ends it, and leaves its intent for the next try.
    pub async fn call_store(&mut self, setting: &Setting) {
        let copied_bytes = if self.stage == Stage::Copying { self.record.size } else { 0 };
        let limit = CALL_TIME + Duration::from_secs(copied_bytes / SLOWEST_COPY_BYTES_PER_SECOND);
        let calling = async {
            match self.stage.clone() {
                Stage::Naming => self.choose_target(setting).await,
                Stage::Copying => self.copy(setting).await,
                Stage::Deleting => self.delete(setting).await,
                Stage::Undoing(kept) => self.undo(setting, kept).await,
                Stage::Recording | Stage::Ended(_) => Ok(()),
            }
        };
        let unanswered = |_| anyhow!("the store did not answer within {} seconds", limit.as_secs());
        if let Err(error) = tokio::time::timeout(limit, calling).await.map_err(unanswered).flatten() {
            self.stage = Stage::Ended(Verdict::Failed(describe(&error)));
        }
    }

    /// Keeps the relative path, and puts a mark before the extension if that name is taken.
    async fn choose_target(&mut self, setting: &Setting) -> Result<()> {
        let (Some(wanted), location) = (setting.target(&self.key), &setting.place.location) else {
            bail!("there is no move_destination")
        };
        let name_start = wanted.path.rfind('/').map_or(0, |slash| slash + 1);
        let dot = wanted.path[name_start..].match_indices('.').find(|(index, _)| *index > 0);
        let (stem, extension) = wanted.path.split_at(dot.map_or(wanted.path.len(), |(index, _)| name_start + index));
        for attempt in 0..MAX_NAME_TRIES {
            let mark = crc32fast::hash(format!("{} {} {attempt}", self.wanted.version, self.record.written).as_bytes());
            let candidate =
                if attempt == 0 { wanted.clone() } else { wanted.with_path(format!("{stem}-{mark:08x}{extension}")) };
            location.vitals.count(Call::Probe);
            if location.connection.store.probe(&store_key(&candidate)).await?.is_none() {
                (self.target, self.stage) = (Some(candidate.to_string()), Stage::Recording);
                return Ok(());
            }
        }
        bail!("no free name was found for {wanted}")
    }

    fn destination_key(&self) -> Result<Option<String>> {
        Ok(self.destination().map(StorageUrl::parse).transpose()?.as_ref().map(store_key))
    }

    async fn copy(&mut self, setting: &Setting) -> Result<()> {
        let (Some(target), location) = (self.destination_key()?, &setting.place.location) else {
            bail!("its intent has no destination")
        };
        location.vitals.count(Call::Copy);
        match location.connection.store.copy(&self.key, &self.wanted, &target).await? {
            Outcome::Done => {
                self.record.archive.iter_mut().for_each(|archive| archive.copied = true);
                // On disk the copy is the whole move.
                let is_moved = location.config.root.provider == Provider::Local;
                self.stage = if is_moved { Stage::Ended(Verdict::Removed) } else { Stage::Recording };
            }
            Outcome::Changed => self.keep(Kept::Rewritten),
            Outcome::Gone => self.keep_because("it is already gone"),
            Outcome::Taken => self.keep_because("its name at the destination was taken meanwhile"),
        }
        Ok(())
    }

    async fn delete(&mut self, setting: &Setting) -> Result<()> {
        let location = &setting.place.location;
        location.vitals.count(Call::Delete);
        match location.connection.store.delete(&self.key, &self.wanted).await? {
            Outcome::Changed | Outcome::Taken => self.keep(Kept::Rewritten),
            Outcome::Done | Outcome::Gone => self.stage = Stage::Ended(Verdict::Removed),
        }
        Ok(())
    }

    async fn undo(&mut self, setting: &Setting, kept: Kept) -> Result<()> {
        let (store, target) = (&setting.place.location.connection.store, self.destination_key()?);
        let verdict = match store.abandon(&self.key, &self.wanted, target.as_deref()).await? {
            Outcome::Done => Verdict::RemovedFromAside,
            _ => Verdict::Kept(kept),
        };
        self.stage = Stage::Ended(verdict);
        Ok(())
    }
}
