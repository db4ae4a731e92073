//! The configuration file, parsed and validated. Nothing that is wrong in it gets past [`Config::load`].

mod jobs;
mod location;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;
mod user;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use jobs::{CommandJob, Completion, Destination, Job, JobKind, Smtp, SmtpSecurity, WebhookJob};
pub use location::{AllowCleanup, AzureCredential, LocationConfig, QueueSource};
pub use tls::Tls;
pub use user::User;

use crate::model::url::{Provider, StorageUrl, absolute};
use crate::model::wire::TriggerOptions;
use crate::model::{Error, Interval, Result, check_name};

pub const DEFAULT_LISTEN: &str = "127.0.0.1:7480";

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ConfigFile {
    listen: String,
    public_url: Option<String>,
    data_dir: String,
    retention: Interval,
    tls: Option<Tls>,
    backup: Option<BackupFile>,
    smtp: Option<Smtp>,
    locations: BTreeMap<String, location::LocationFile>,
    volumes: BTreeMap<String, Volume>,
    jobs: BTreeMap<String, jobs::JobFile>,
    triggers: BTreeMap<String, TriggerOptions>,
    destinations: BTreeMap<String, jobs::DestinationFile>,
    tokens: BTreeMap<String, TokenFile>,
}

impl Default for ConfigFile {
    fn default() -> Self {
        ConfigFile {
            listen: DEFAULT_LISTEN.into(),
            public_url: None,
            data_dir: "filetide-data".into(),
            retention: Interval::days(7),
            tls: None,
            backup: None,
            smtp: None,
            locations: BTreeMap::new(),
            volumes: BTreeMap::new(),
            jobs: BTreeMap::new(),
            triggers: BTreeMap::new(),
            destinations: BTreeMap::new(),
            tokens: BTreeMap::new(),
        }
    }
}

/// TOML reads `main.sales.landing` without quotes as nested tables.
#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a folder's URL")]
enum Volume {
    Url(String),
    Nested(BTreeMap<String, Volume>),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct BackupFile {
    to: String,
    every: Option<Interval>,
    keep: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub to: StorageUrl,
    pub every: Interval,
    pub keep: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// May only post notifications. [`Service::authenticate`](crate::service::Service::authenticate) refuses it.
    Notify,
    Read,
    Consume,
    Admin,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenFile {
    secret_env: String,
    role: Role,
    paths: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub secret: Secret,
    pub role: Role,
    /// Everywhere, if absent.
    pub paths: Option<Vec<StorageUrl>>,
}

/// A text that stays out of logs.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("<secret>")
    }
}

/// What the configuration needs from outside its own text.
pub struct Surroundings<'a> {
    /// Relative paths count from here.
    pub folder: &'a Path,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
}

impl Surroundings<'_> {
    fn secret(&self, variable: &str) -> Result<Secret> {
        if !variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Err(Error::bad_request(
                "a key ending in _env takes the name of an environment variable, not its value",
            ));
        }
        let value = (self.variable)(variable).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        value.map(Secret).ok_or_else(|| Error::bad_request(format!("the environment variable {variable} is not set")))
    }

    fn path(&self, text: &str) -> PathBuf {
        absolute(text, self.folder).into()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub listen: String,
    /// How jobs and alerts reach the service, if not at `listen`.
    pub public_url: Option<String>,
    pub data_dir: PathBuf,
    pub retention: Interval,
    pub tls: Option<Tls>,
    pub backup: Option<Backup>,
    pub smtp: Option<Smtp>,
    pub locations: BTreeMap<String, LocationConfig>,
    /// By their paths, such as `/Volumes/main/sales/landing/`.
    pub volumes: BTreeMap<String, StorageUrl>,
    pub jobs: BTreeMap<String, Job>,
    pub triggers: BTreeMap<String, TriggerOptions>,
    pub destinations: BTreeMap<String, Destination>,
    pub tokens: BTreeMap<String, Token>,
    /// The environment variables that the file names. Any may hold a secret, so no job inherits them.
    pub secret_variables: Vec<String>,
}

/// Where the configuration comes from: a file, the command line, or both. Kept so that it can be read again.
#[derive(Clone, Debug, Default)]
pub struct ConfigSource {
    pub file: Option<PathBuf>,
    pub url: Option<String>,
    pub queue: Option<String>,
    pub data_dir: Option<PathBuf>,
    pub listen: Option<String>,
}

impl Config {
    pub fn load(source: &ConfigSource) -> Result<Config> {
        let failed = |path: &Path, error| Error::bad_request(format!("{}: {error}", path.display()));
        let here = std::env::current_dir().map_err(|error| failed(Path::new("."), error))?;
        let (text, folder) = match &source.file {
            Some(path) => (
                std::fs::read_to_string(path).map_err(|error| failed(path, error))?,
                here.join(path.parent().unwrap_or(Path::new(""))),
            ),
            None => (String::new(), here.clone()),
        };
        let in_file = |error| source.file.iter().fold(error, |error, path| within(path.display(), error));
        let mut file: ConfigFile = syntax::parse(&text).map_err(in_file)?;
        if let Some(url) = &source.url {
            let url = StorageUrl::folder_from(url, &here)?;
            let location = location::LocationFile::new(url.to_string(), source.queue.clone());
            if file.locations.insert(name_for(&url), location).is_some() {
                return Err(Error::bad_request(format!("the file already has a location named {}", name_for(&url))));
            }
        }
        file.listen = source.listen.clone().unwrap_or(file.listen);
        file.data_dir = source.data_dir.as_ref().map_or(file.data_dir, |path| here.join(path).to_string_lossy().into());
        Self::validate(file, &Surroundings { folder: &folder, variable: &|name| std::env::var(name).ok() })
            .map_err(in_file)
    }

    pub fn parse(text: &str, surroundings: &Surroundings) -> Result<Config> {
        Self::validate(syntax::parse(text)?, surroundings)
    }

    fn validate(file: ConfigFile, surroundings: &Surroundings) -> Result<Config> {
        if file.retention < Interval::seconds(1) {
            return Err(Error::bad_request("retention must be at least 1 second"));
        }
        let tls = file.tls.map(|tls| Tls {
            certificate: surroundings.path(&tls.certificate.to_string_lossy()),
            key: surroundings.path(&tls.key.to_string_lossy()),
        });
        let named = std::cell::RefCell::new(Vec::new());
        let variable = |name: &str| {
            named.borrow_mut().push(name.to_owned());
            (surroundings.variable)(name)
        };
        let surroundings = &Surroundings { folder: surroundings.folder, variable: &variable };
        let mut config = Config {
            listen: file.listen.trim().to_owned(),
            public_url: file.public_url.map(|url| url.trim().trim_end_matches('/').to_owned()),
            data_dir: surroundings.path(&file.data_dir),
            retention: file.retention,
            tls,
            backup: None,
            smtp: file
                .smtp
                .map(|smtp| smtp.validate(surroundings))
                .transpose()
                .map_err(|error| within("[smtp]", error))?,
            locations: each("locations", file.locations, |location| location.validate(surroundings))?,
            volumes: BTreeMap::new(),
            jobs: each("jobs", file.jobs, |job| job.validate(surroundings))?,
            triggers: BTreeMap::new(),
            destinations: each("destinations", file.destinations, |destination| destination.validate(surroundings))?,
            tokens: BTreeMap::new(),
            secret_variables: Vec::new(),
        };
        config.check_locations_apart()?;
        config.add_volumes("", file.volumes, surroundings).map_err(|error| within("[volumes]", error))?;
        let backup = file.backup.map(|backup| config.backup_from(backup, surroundings));
        config.backup = backup.transpose().map_err(|error| within("[backup]", error))?;
        config.tokens = each("tokens", file.tokens, |token| {
            // As a relative path it would mean all that lies beside the file.
            if token.paths.iter().flatten().any(|path| path.trim().is_empty()) {
                return Err(Error::bad_request("paths has an empty entry; write \".\" for the folder of this file"));
            }
            let folders = |paths: Vec<String>| {
                paths.iter().map(|path| config.folder(&absolute(path, surroundings.folder))).collect()
            };
            let paths = token.paths.map(folders).transpose()?;
            Ok(Token { secret: surroundings.secret(&token.secret_env)?, role: token.role, paths })
        })?;
        config.triggers = each("triggers", file.triggers, |trigger| {
            let trigger = TriggerOptions { path: absolute(&trigger.path, surroundings.folder), ..trigger };
            config.check_trigger(&trigger).map(|()| trigger)
        })?;
        config.check_references()?;
        config.secret_variables = named.take();
        Ok(config)
    }

    fn backup_from(&self, backup: BackupFile, surroundings: &Surroundings) -> Result<Backup> {
        let (every, keep) = (backup.every.unwrap_or(Interval::days(1)), backup.keep.unwrap_or(7));
        let to = StorageUrl::folder_from(&backup.to, surroundings.folder)?;
        if every < Interval::seconds(1) || keep == 0 {
            return Err(Error::bad_request("`every` must be at least 1 second, and `keep` at least 1"));
        }
        if let Some((name, _)) =
            self.locations.iter().find(|(_, location)| location.root.resolved().contains(&to.resolved()))
        {
            return Err(Error::bad_request(format!(
                "{to} lies in the location {name}, where each backup would be an arrival"
            )));
        }
        Ok(Backup { to, every, keep })
    }

    fn check_locations_apart(&self) -> Result<()> {
        let all: Vec<_> =
            self.locations.iter().map(|(name, location)| (name, location.root.resolved(), &location.queue)).collect();
        for (index, (name, root, queue)) in all.iter().enumerate() {
            for (other, other_root, other_queue) in &all[..index] {
                if root.overlaps(other_root) {
                    return Err(Error::bad_request(format!(
                        "the locations {other} ({other_root}) and {name} ({root}) overlap"
                    ))
                    .hint("Keep the outer one: any folder below it can be read by its path."));
                }
                if matches!(queue, QueueSource::Named(_)) && queue == other_queue {
                    return Err(Error::bad_request(format!("the locations {other} and {name} share a queue")).hint(
                        "Each would discard the other's notices. Give each its own, or make them one location.",
                    ));
                }
            }
        }
        Ok(())
    }

    fn add_volumes(
        &mut self,
        parent: &str,
        volumes: BTreeMap<String, Volume>,
        surroundings: &Surroundings,
    ) -> Result<()> {
        for (name, volume) in volumes {
            let name = format!("{parent}{name}");
            match volume {
                Volume::Nested(inner) => self.add_volumes(&format!("{name}."), inner, surroundings)?,
                Volume::Url(_)
                    if name.split('.').count() != 3 || name.split('.').any(str::is_empty) || name.contains('/') =>
                {
                    return Err(Error::bad_request(format!("{name:?} is not of the form catalog.schema.volume")));
                }
                Volume::Url(url) => {
                    let folder = self.locate(&StorageUrl::folder_from(&url, surroundings.folder)?)?.1;
                    self.volumes.insert(format!("/Volumes/{}/", name.replace('.', "/")), folder);
                }
            }
        }
        Ok(())
    }

    /// Reads a URL, a volume path or a full local path. A local one is spelled as its location spells it.
    pub fn url(&self, text: &str) -> Result<StorageUrl> {
        let text = text.trim_start();
        let text = text.strip_prefix("dbfs:").filter(|path| path.starts_with("/Volumes/")).unwrap_or(text);
        let in_volume = self.volumes.iter().find_map(|(path, url)| {
            let rest = text.strip_prefix(path.as_str()).or((text == path.trim_end_matches('/')).then_some(""))?;
            Some(format!("{url}{rest}"))
        });
        let url = StorageUrl::parse(in_volume.as_deref().unwrap_or(text))?;
        Ok(self.locate(&url).or_else(|_| self.locate(&url.clone().into_folder())).map_or(url, |(_, url)| url))
    }

    /// Like [`Config::url`], for a folder.
    pub fn folder(&self, text: &str) -> Result<StorageUrl> {
        if text.contains(['*', '?', '{']) || text.contains('[') && text.contains(']') {
            return Err(Error::bad_request("a path is a folder, and takes no wildcards")
                .hint("Give the folder as `path` and the pattern as `glob`."));
        }
        Ok(self.url(text.trim_end())?.into_folder())
    }

    /// The name of the location that holds `url`, and `url` as that location spells it.
    pub fn locate(&self, url: &StorageUrl) -> Result<(&str, StorageUrl)> {
        let spelled = |root: &StorageUrl, seen_as: &StorageUrl, url: &StorageUrl| {
            seen_as.contains(url).then(|| root.with_path(format!("{}{}", root.path, &url.path[seen_as.path.len()..])))
        };
        let find = |matches: &dyn Fn(&StorageUrl) -> Option<StorageUrl>| {
            self.locations.iter().find_map(|(name, location)| Some((name.as_str(), matches(&location.root)?)))
        };
        let through_links = || find(&|root| spelled(root, &root.resolved(), &url.resolved()));
        let found =
            find(&|root| spelled(root, root, url)).or_else(|| (url.provider == Provider::Local).then(through_links)?);
        found.ok_or_else(|| {
            let what = if url.path.starts_with("Volumes/") { "no volume or location" } else { "no location" };
            Error::not_found(format!("{what} covers {url}")).hint("`filetide status` lists the locations.")
        })
    }
}

/// The last folder's name, or the bucket's.
fn name_for(url: &StorageUrl) -> String {
    let name = if url.provider == Provider::Local {
        url.path.split('/').rfind(|part| !part.is_empty())
    } else {
        Some(&url.bucket[..])
    };
    name.filter(|name| check_name("location", name).is_ok()).unwrap_or("default").to_owned()
}

fn within(place: impl std::fmt::Display, error: Error) -> Error {
    Error { detail: format!("{place}: {}", error.detail), ..error }
}

fn each<T, U>(
    section: &str,
    tables: BTreeMap<String, T>,
    validate: impl Fn(T) -> Result<U>,
) -> Result<BTreeMap<String, U>> {
    let checked = tables.into_iter().map(|(name, table)| {
        check_name(section.trim_end_matches('s'), &name)?;
        let value = validate(table).map_err(|error| within(format_args!("[{section}.{name}]"), error))?;
        Ok((name, value))
    });
    checked.collect()
}
