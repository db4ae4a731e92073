//! Brings a cache of an older format up to date. All of it happens in one commit, so a kill leaves either format whole.

use std::collections::{BTreeMap, HashMap};

use serde_json::{Value, json};

use super::open::{FORMAT, META};
use super::{BlockReader, LocationState, Table, Txn, View};
use crate::model::codec::{Codec, damaged};
use crate::model::cursor::Position;
use crate::model::record::{Delivered, Record, Version};
use crate::model::wire::{File, FileState, Replaced};
use crate::model::{Result, members};

impl Txn {
    pub(super) fn migrate(&self, format: u64) -> Result<()> {
        if format < 2 {
            from_format_1(self)?;
        }
        self.table(META)?.put_value(b"format", &FORMAT)
    }
}

/// Format 2 only adds parts that may be absent to the stored forms, so most rows stay as they are.
fn from_format_1(txn: &Txn) -> Result<()> {
    for table in ["triggers", "streams"] {
        let rows: Vec<Value> = txn.table(table)?.all_json()?;
        for mut row in rows {
            // It was the default, so it does not show that anybody chose to drop overwrites.
            if row["options"]["allow_overwrites"] == false {
                row["options"]["allow_overwrites"] = Value::Null;
            }
            if table == "streams" {
                look_at_every_file_again(txn, &mut row)?;
                name_replaced_deliveries(txn, &row)?;
            }
            txn.table(table)?.put_json(text(&row["name"])?.as_bytes(), &row)?;
        }
    }
    Ok(())
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().ok_or_else(damaged)
}

/// That finds the overwrites which format 1 passed over, and the files that it gave up as missing.
fn look_at_every_file_again(txn: &Txn, stream: &mut Value) -> Result<()> {
    let location = stream["binding"]["location"].as_u64().ok_or_else(damaged)?;
    // A stream whose location has been purged starts afresh when it gets another.
    if let Ok(state) = LocationState::load(txn, location as u32) {
        stream["position"] = json!(Position::catching_up(0, state.head));
    }
    Ok(())
}

/// Format 1 says that a file replaces an earlier delivery, but not which. That matters for those not yet committed.
fn name_replaced_deliveries(txn: &Txn, stream: &Value) -> Result<()> {
    let table = |family: &str| txn.table(&format!("stream/{}/{family}", text(&stream["id"])?));
    let (identity_base, url_base) = (text(&stream["binding"]["identity_base"])?, text(&stream["binding"]["url_base"])?);
    let is_in_flight = |batch: u64| stream["in_flight"].get(batch.to_string()).is_some();

    let mut replacing = BTreeMap::new();
    BlockReader::new(table("records")?).scan("", None, |identity, mut bytes| {
        let (record, replaces) = Record::take_with_mark(&mut bytes)?;
        let is_committed =
            record.state == FileState::Committed || (record.state == FileState::Leased && !is_in_flight(record.batch));
        if replaces && !is_committed {
            replacing.insert(identity.to_owned(), record);
        }
        Ok(true)
    })?;
    if replacing.is_empty() {
        return Ok(());
    }

    // The last batch before its own that held the name. For a replay that is pending, that is its own.
    let mut earlier: HashMap<String, File> = HashMap::new();
    let mut in_flight = Vec::new();
    table("members")?.scan(&[], |id, bytes| {
        let (batch, files) = (Table::number(id)?, members::decode(bytes, url_base)?);
        for file in &files {
            let identity = [identity_base, &file.key].concat();
            let precedes = |record: &Record| batch < record.batch || record.state == FileState::Pending;
            if replacing.get(&identity).is_some_and(precedes) {
                earlier.insert(identity, file.clone());
            }
        }
        if is_in_flight(batch) {
            in_flight.push((batch, files));
        }
        Ok(true)
    })?;

    for (identity, record) in &mut replacing {
        // Where that batch has expired, it names itself: right for a replay, and otherwise a sink removes nothing.
        record.earlier = Some(match earlier.remove(identity) {
            Some(File { version, discovered_at, .. }) => {
                Box::new(Delivered { identity: identity.clone(), version: Version(version), discovered_at })
            }
            None => record.as_delivered(identity),
        });
    }
    for (batch, mut files) in in_flight {
        for file in files.iter_mut().filter(|file| file.replaces) {
            let record = replacing.get(&[identity_base, &file.key].concat());
            let (version, discovered_at) = match record.and_then(|record| record.earlier.as_ref()) {
                Some(earlier) => (earlier.version.0.clone(), earlier.discovered_at),
                None => (file.version.clone(), file.discovered_at),
            };
            file.replaced = Some(Box::new(Replaced { url: file.url.clone(), version, discovered_at }));
        }
        table("members")?.put(&batch.to_be_bytes(), &members::encode(&files))?;
    }
    let changed: Vec<_> = replacing.into_iter().map(|(identity, record)| (identity, Some(record.to_bytes()))).collect();
    table("records")?.merge(&changed)
}
