//! The configuration in force, with the locations that serve it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Location;
use crate::cache::Feed;
use crate::config::Config;
use crate::model::url::StorageUrl;
use crate::model::{Error, Result};

pub struct Sites {
    pub config: Config,
    pub locations: BTreeMap<String, Arc<Location>>,
}

/// A folder or a file in a location.
#[derive(Clone)]
pub struct Place {
    pub location: Arc<Location>,
    pub url: StorageUrl,
    /// For a file, the prefix is its key.
    pub feed: Feed,
}

impl Sites {
    pub fn location(&self, name: &str) -> Result<&Arc<Location>> {
        let missing = || {
            Error::not_found(format!("there is no location named {name:?}"))
                .hint("`filetide status` lists the locations.")
        };
        self.locations.get(name).ok_or_else(missing)
    }

    pub fn folder(&self, path: &str) -> Result<Place> {
        self.place(&self.config.folder(path)?)
    }

    pub fn place(&self, url: &StorageUrl) -> Result<Place> {
        let (name, url) = self.config.locate(url)?;
        let location = self.location(name)?.clone();
        let feed =
            Feed { location: location.id, prefix: location.config.root.key_of(&url).unwrap_or_default().to_owned() };
        Ok(Place { location, url, feed })
    }
}
