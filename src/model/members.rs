//! The stored form of a batch's files.

use super::codec::*;
use super::wire::{File, Replaced};
use super::{Result, Time};

codec_struct!(Replaced { url, version, discovered_at });

pub fn encode(files: &[File]) -> Vec<u8> {
    let mut out = Vec::with_capacity(64 * files.len());
    let mut previous = "";
    for file in files {
        put_key_after(previous.as_bytes(), file.key.as_bytes(), &mut out);
        file.size.put(&mut out);
        put_version(&file.version, &mut out);
        file.discovered_at.put(&mut out);
        put_time_near(file.discovered_at, file.modified_at, &mut out);
        put_flags([file.replaces, file.replaced.is_some()], &mut out);
        put_some(&file.replaced, &mut out);
        previous = &file.key;
    }
    out
}

pub fn decode(mut input: &[u8], url_base: &str) -> Result<Vec<File>> {
    let input = &mut input;
    let mut files = Vec::new();
    let mut key_bytes = Vec::new();
    while !input.is_empty() {
        take_key_after(&mut key_bytes, input)?;
        let key = text(&key_bytes)?.to_owned();
        let size = u64::take(input)?;
        let version = take_version(input)?;
        let discovered_at = Time::take(input)?;
        let modified_at = take_time_near(discovered_at, input)?;
        let [replaces, names_replaced] = take_flags(input)?;
        let replaced = take_if(names_replaced, input)?;
        let url = [url_base, &key].concat();
        files.push(File { url, key, size, version, modified_at, discovered_at, replaces, replaced });
    }
    Ok(files)
}
