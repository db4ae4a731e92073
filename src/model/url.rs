//! Storage URLs. Nothing here is percent-encoded, and a cloud key is never normalized.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use super::{Error, Result, clip};

/// Above every store's own limit: 1,024 bytes on S3 and GCS, 1,024 characters on Azure, 4,096 bytes on disk.
pub const MAX_KEY_BYTES: usize = 4096;

const FORMS: &str = "Write s3://bucket/folder/, gs://bucket/folder/, \
    abfss://container@account.dfs.core.windows.net/folder/ or the full path of a local folder.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Aws,
    Azure,
    Gcp,
    Local,
}

/// A file or folder in a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StorageUrl {
    pub provider: Provider,
    /// The URL up to and including the slash before `path`.
    origin: String,
    /// On Azure, the storage account's host.
    pub host: String,
    /// The bucket or container; empty on disk.
    pub bucket: String,
    pub path: String,
}

impl StorageUrl {
    /// Reads a URL or an absolute local path.
    pub fn parse(text: &str) -> Result<StorageUrl> {
        let refuse = |why: &str| {
            // What follows a question mark may be a signature.
            let shown = clip(text.split('?').next().unwrap_or(text), 200);
            Error::bad_request(format!("{shown:?} {why}")).hint(FORMS)
        };
        if text.len() > 2 * MAX_KEY_BYTES {
            return Err(refuse(&format!("is longer than {} bytes, which no store allows", 2 * MAX_KEY_BYTES)));
        }
        let text = text.trim_start();
        if text.starts_with('/') {
            return Ok(Self::local(Path::new(text)));
        }
        let (scheme, rest) = text.split_once(':').ok_or_else(|| refuse("is not a URL or a full path"))?;
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "file" {
            let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//")).unwrap_or(rest);
            return if path.starts_with('/') {
                Ok(Self::local(Path::new(path)))
            } else {
                Err(refuse("is not a full path"))
            };
        }
        let rest = rest.strip_prefix("//").ok_or_else(|| refuse("lacks the // after its scheme"))?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (provider, origin, host, bucket, path) = match scheme.as_str() {
            "s3" | "s3a" | "s3n" => (Provider::Aws, format!("s3://{authority}/"), "", authority, path),
            "gs" | "gcs" => (Provider::Gcp, format!("gs://{authority}/"), "", authority, path),
            "abfss" | "abfs" | "wasbs" | "wasb" => {
                let (container, host) = authority.split_once('@').ok_or_else(|| refuse("lacks container@account"))?;
                (Provider::Azure, format!("{scheme}://{authority}/"), host, container, path)
            }
            "https" if authority.contains(".blob.") || authority.contains(".dfs.") => {
                let (container, path) = path.split_once('/').unwrap_or((path, ""));
                (Provider::Azure, format!("https://{authority}/{container}/"), authority, container, path)
            }
            _ => return Err(refuse("is not a kind of storage URL that filetide knows")),
        };
        let plain = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.$:".contains(&byte));
        if bucket.is_empty() || !plain(bucket) {
            return Err(refuse("has no valid bucket or container name"));
        }
        if provider == Provider::Azure && !(plain(host) && host.contains('.')) {
            return Err(refuse("lacks the account's host name, such as account.dfs.core.windows.net"));
        }
        Ok(StorageUrl { provider, origin, host: host.to_ascii_lowercase(), bucket: bucket.into(), path: path.into() })
    }

    /// Reads a folder's URL, with or without its last slash.
    pub fn folder(text: &str) -> Result<StorageUrl> {
        let url = Self::parse(text.trim_end())?.into_folder();
        if url.path.contains("?") && url.path.contains("sig=") {
            return Err(Error::bad_request("the URL holds a shared access signature")
                .hint("Put the signature in an environment variable, and name that in `sas_token_env`."));
        }
        Ok(url)
    }

    /// Like [`StorageUrl::folder`], and a relative path counts from `base`.
    pub fn folder_from(text: &str, base: &Path) -> Result<StorageUrl> {
        Self::folder(&absolute(text, base))
    }

    pub fn local(path: &Path) -> StorageUrl {
        let mut clean = PathBuf::new();
        for component in path.components() {
            match component {
                Component::Normal(name) => clean.push(name),
                Component::ParentDir => drop(clean.pop()),
                _ => {}
            }
        }
        let (origin, path) = ("file:///".to_owned(), clean.to_string_lossy().into_owned());
        StorageUrl { provider: Provider::Local, origin, host: String::new(), bucket: String::new(), path }
    }

    pub fn into_folder(mut self) -> StorageUrl {
        if !self.path.is_empty() && !self.path.ends_with('/') {
            self.path.push('/');
        }
        self
    }

    pub fn with_path(&self, path: String) -> StorageUrl {
        StorageUrl { path, ..self.clone() }
    }

    pub fn local_path(&self) -> PathBuf {
        Path::new("/").join(self.path.trim_end_matches('/'))
    }

    /// The same place with symbolic links followed, as far as it exists on disk.
    pub fn resolved(&self) -> StorageUrl {
        if self.provider != Provider::Local {
            return self.clone();
        }
        let path = self.local_path();
        let real = path.ancestors().find_map(|top| Some(top.canonicalize().ok()?.join(path.strip_prefix(top).ok()?)));
        let url = Self::local(&real.unwrap_or(path));
        if self.path.ends_with('/') { url.into_folder() } else { url }
    }

    /// The file system that a local path lies on, or would if it were made.
    pub fn device(&self) -> Option<u64> {
        self.local_path().ancestors().find_map(|path| path.metadata().ok()).map(|metadata| metadata.dev())
    }

    pub fn account(&self) -> &str {
        self.host.split('.').next().unwrap_or_default()
    }

    pub fn same_bucket(&self, other: &StorageUrl) -> bool {
        self.provider == other.provider && self.bucket == other.bucket && self.account() == other.account()
    }

    pub fn contains(&self, other: &StorageUrl) -> bool {
        self.same_bucket(other) && other.path.starts_with(&self.path)
    }

    pub fn overlaps(&self, other: &StorageUrl) -> bool {
        self.contains(other) || other.contains(self)
    }

    /// One spelling for each place, whichever of Azure's schemes and hosts was used.
    pub fn identity(&self) -> String {
        match self.provider {
            Provider::Azure => format!("az://{}/{}/{}", self.account(), self.bucket, self.path),
            _ => self.to_string(),
        }
    }

    /// For a location's root: the folder that its files' keys count from.
    pub fn key_base(&self) -> StorageUrl {
        if self.provider == Provider::Local { self.clone() } else { self.with_path(String::new()) }
    }

    /// For a location's root: the key or key prefix of `url`, if it lies inside.
    pub fn key_of<'a>(&self, url: &'a StorageUrl) -> Option<&'a str> {
        let skipped = if self.provider == Provider::Local { self.path.len() } else { 0 };
        self.contains(url).then(|| &url.path[skipped..])
    }

    /// For a location's root: what all its keys start with.
    pub fn key_prefix(&self) -> &str {
        self.key_of(self).unwrap_or_default()
    }
}

impl fmt::Display for StorageUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.origin, self.path)
    }
}

/// Makes a relative or `~/` path absolute, and leaves URLs alone.
pub fn absolute(text: &str, base: &Path) -> String {
    let text = text.trim_start();
    if text.split('/').next().is_some_and(|first| first.ends_with(':')) {
        return text.to_owned();
    }
    let home = text.strip_prefix("~/").zip(std::env::home_dir()).map(|(rest, home)| home.join(rest));
    home.unwrap_or_else(|| base.join(text)).to_string_lossy().into_owned()
}

/// Folder markers, which tools write to make an empty folder visible, are not files.
pub fn is_folder_marker(key: &str) -> bool {
    key.is_empty() || key.ends_with('/') || key.ends_with("_$folder$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_never_matches_its_longer_sibling() {
        let folder = StorageUrl::folder("s3://lake/in").unwrap();
        assert!(folder.contains(&StorageUrl::parse("s3a://lake/in//a/../b").unwrap()));
        assert!(!folder.contains(&StorageUrl::parse("s3://lake/in2/a").unwrap()));
    }

    #[test]
    fn azure_spellings_name_one_place() {
        let spellings = [
            "abfss://c@acct.dfs.core.windows.net/in",
            "wasbs://c@acct.blob.core.windows.net/in/",
            "https://acct.blob.core.windows.net/c/in",
        ];
        for text in spellings {
            assert_eq!(StorageUrl::folder(text).unwrap().identity(), "az://acct/c/in/");
        }
    }

    #[test]
    fn wrong_urls_are_refused_without_echoing_a_signature() {
        for text in ["s3:/lake", "s3://", "ftp://lake/", "lake/raw", "abfss://c/in", "https://a.blob.x/c/in?sig=SECRET"]
        {
            let error = StorageUrl::folder(text).unwrap_err();
            assert!(!error.advice().contains("SECRET"), "{text}");
        }
    }
}
