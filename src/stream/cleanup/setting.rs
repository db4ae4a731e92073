//! What a pass acts on: a stream's `clean_source`, checked against the configuration.

use std::sync::Arc;

use crate::config::AllowCleanup;
use crate::ingest::{Place, Sites, provider_error};
use crate::model::url::{Provider, StorageUrl};
use crate::model::wire::{CleanSource, CleanupMode};
use crate::model::{Error, Interval, Result};
use crate::stream::stored::StreamRow;

/// Checks the setting, and answers the folder that files move to.
pub fn destination(sites: &Sites, place: &Place, setting: &CleanSource) -> Result<Option<StorageUrl>> {
    let refuse = |why: &str| Err(Error::bad_request(format!("clean_source: {why}")));
    let given = match (setting.mode, &setting.move_destination) {
        (CleanupMode::Off, _) => return Ok(None),
        _ if place.location.config.allow_cleanup == AllowCleanup::No => {
            let refusal = Error::bad_request(format!("the location {} does not allow cleanup", place.location.name));
            return Err(refusal.hint("Set allow_cleanup = true for it in the configuration file."));
        }
        (CleanupMode::Delete, _) if setting.retention <= Interval::days(7) => {
            return refuse("delete needs a retention of more than 7 days");
        }
        (CleanupMode::Delete, _) => return Ok(None),
        (CleanupMode::Move, None) => return refuse("move needs a move_destination"),
        (CleanupMode::Move, Some(given)) => sites.config.folder(given)?,
    };
    if !given.same_bucket(&place.url) || given.provider == Provider::Local && given.device() != place.url.device() {
        return refuse("move_destination must be in the same bucket, container or file system as the stream's path");
    }
    if place.url.resolved().contains(&given.resolved()) {
        return refuse("move_destination must lie outside the stream's path");
    }
    Ok(Some(place.url.with_path(given.path)))
}

pub struct Setting {
    pub sites: Arc<Sites>,
    pub place: Place,
    pub clean_source: CleanSource,
    destination: Option<StorageUrl>,
}

impl Setting {
    pub fn of(row: &StreamRow, sites: Arc<Sites>) -> Result<Setting> {
        let (place, clean_source) = (sites.folder(&row.options.path)?, row.options.clean_source.clone());
        Ok(Setting { destination: destination(&sites, &place, &clean_source)?, sites, place, clean_source })
    }

    pub fn is_in_force(&self, row: &StreamRow) -> bool {
        row.options.clean_source == self.clean_source && row.binding.feed() == self.place.feed
    }

    /// Where a file is moved to, if that name is free.
    pub fn target(&self, key: &str) -> Option<StorageUrl> {
        let (folder, below) = (self.destination.as_ref()?, &key[self.place.feed.prefix.len()..]);
        Some(folder.with_path(format!("{}{below}", folder.path)))
    }

    pub async fn check_preconditions(&self) -> Result<()> {
        let location = &self.place.location;
        let waived =
            location.config.allow_cleanup == AllowCleanup::Unconditional || self.clean_source.mode == CleanupMode::Off;
        if waived || location.honours_preconditions(&self.sites.config.data_dir).await.map_err(provider_error)? {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "the store of {} ignores preconditions, so a file that was just rewritten could be removed",
            location.name
        ))
        .hint("Set allow_cleanup = \"unconditional\" if files there are never rewritten."))
    }
}
