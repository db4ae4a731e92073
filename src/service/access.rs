//! Who is calling and what they may do. Every operation asks here first.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Service;
use crate::config::Role;
use crate::ingest::{Location, Place};
use crate::model::url::StorageUrl;
use crate::model::wire::label;
use crate::model::{Code, Error, Result};

#[derive(Clone)]
pub struct Access {
    pub(super) service: Arc<Service>,
    pub role: Role,
    /// Everywhere, if absent.
    paths: Option<Vec<StorageUrl>>,
}

impl Service {
    /// For every call but the one that takes notifications.
    pub fn authenticate(self: &Arc<Self>, token: &str) -> Result<Access> {
        let access = self.authenticate_sender(token)?;
        access.allow_role(Role::Read).map(|()| access)
    }

    pub fn authenticate_sender(self: &Arc<Self>, token: &str) -> Result<Access> {
        let (given, sites) = (Sha256::digest(token.trim()), self.sites());
        let matches = |secret: &str| bool::from(Sha256::digest(secret).ct_eq(&given));
        if matches(&self.admin_token.0) {
            return Ok(self.own_access());
        }
        let found = sites.config.tokens.values().find(|token| matches(&token.secret.0));
        let token = found.ok_or_else(|| {
            Error::new(
                Code::Unauthorized,
                if token.is_empty() { "no token was given" } else { "the token is not known" },
            )
        })?;
        Ok(Access { service: self.clone(), role: token.role, paths: token.paths.clone() })
    }

    /// For the process that runs the service.
    pub fn own_access(self: &Arc<Self>) -> Access {
        Access { service: self.clone(), role: Role::Admin, paths: None }
    }
}

impl Access {
    pub(super) fn allow_role(&self, role: Role) -> Result<()> {
        if self.role >= role {
            return Ok(());
        }
        Err(Error::new(
            Code::Forbidden,
            format!("this needs the role {}, and the token has {}", label(role), label(self.role)),
        ))
    }

    pub(super) fn allow_everywhere(&self, role: Role) -> Result<()> {
        self.allow_role(role)?;
        self.paths
            .as_ref()
            .map_or(Ok(()), |_| Err(Error::new(Code::Forbidden, "this needs a token that is not limited to paths")))
    }

    pub(super) fn covers(&self, url: &StorageUrl) -> bool {
        self.paths.as_ref().is_none_or(|paths| paths.iter().any(|path| path.contains(url)))
    }

    /// Whether any part of the folder is covered.
    pub(super) fn touches(&self, url: &StorageUrl) -> bool {
        self.paths.as_ref().is_none_or(|paths| paths.iter().any(|path| path.overlaps(url)))
    }

    pub(super) fn allow(&self, role: Role, url: &StorageUrl) -> Result<()> {
        self.allow_role(role)?;
        if self.covers(url) { Ok(()) } else { Err(Error::new(Code::Forbidden, "the token's paths do not cover this")) }
    }

    /// A consumer whose path no longer means anything is left to tokens without limits.
    pub(super) fn allow_path(&self, role: Role, path: &str) -> Result<()> {
        self.service
            .sites()
            .config
            .folder(path)
            .map_or_else(|_| self.allow_everywhere(role), |url| self.allow(role, &url))
    }

    pub(super) fn folder(&self, role: Role, path: &str) -> Result<Place> {
        self.allow_role(role)?;
        let sites = self.service.sites();
        let url = sites.config.folder(path)?;
        self.allow(role, &url).and_then(|()| sites.place(&url))
    }

    pub(super) fn whole_location(&self, role: Role, name: &str) -> Result<Arc<Location>> {
        self.allow_role(role)?;
        let location = self.service.sites().location(name)?.clone();
        self.allow(role, &location.config.root).map(|()| location)
    }

    /// The folders of a location that the token may read.
    pub fn readable_in(&self, location: &str) -> Result<Vec<String>> {
        let root = self.service.sites().location(location)?.config.root.clone();
        let inside = self.paths.iter().flatten().filter(|path| root.contains(path)).map(ToString::to_string);
        Ok(if self.covers(&root) { vec![root.to_string()] } else { inside.collect() })
    }
}
