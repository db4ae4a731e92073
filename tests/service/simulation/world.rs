//! The true state of a store, what writers do to it, and the notices that are on their way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use filetide::model::Time;
use filetide::model::notice::{Action, Notice, Order, Progress, Sighting, Write, version_tag};

const QUEUE_RETENTION: Duration = Duration::from_secs(4 * 86_400);
const FOLDERS: [&str; 3] = ["in/a/", "in/cleaned/", "in/c/"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    /// S3
    Sequenced,
    Versioned,
    /// MinIO
    Unsequenced,
    /// Cloud Storage
    Generations,
    DataLake,
    /// No queue
    Listed,
}

pub const FLAVOURS: [Flavour; 6] = [
    Flavour::Sequenced,
    Flavour::Versioned,
    Flavour::Unsequenced,
    Flavour::Generations,
    Flavour::DataLake,
    Flavour::Listed,
];

#[derive(Clone, Debug)]
pub struct Object {
    pub version: String,
    /// New each time that the key is written after being absent.
    pub life: u64,
    /// New each time that it is written afresh. Growth and renames keep it.
    pub file: u64,
    /// Something other than an empty file had this key before it, within this life.
    pub overwrote: bool,
    pub size: u64,
    pub modified_at: Time,
    pub open: bool,
    pub older: Option<Box<Object>>,
}

pub struct World {
    pub flavour: Flavour,
    pub random: Rng,
    pub now: Time,
    pub objects: BTreeMap<String, Object>,
    pub queue: Vec<Notice>,
    pub loss: f64,
    /// Keys whose notices do not tell their whole story.
    pub obscured: BTreeSet<String>,
    /// Files that the store showed, or that changed again, while a notice of their key was still on its way.
    pub blurred: BTreeSet<u64>,
    /// Lives in which a version was deleted by its id, which can bring an older one back.
    pub uncovered: BTreeSet<u64>,
    /// Lives that began before the end of the one before could be known.
    pub hasty: BTreeSet<u64>,
    /// The keys that have ever been deleted or empty, or that cleanup may have set out to delete.
    pub ever_emptied: BTreeSet<String>,
    /// The notices that have been delivered since the last backup, which a restore loses.
    pub since_backup: Vec<Notice>,
    pub ever_written: BTreeSet<(String, String)>,
    counter: u64,
}

pub fn all_keys() -> impl Iterator<Item = String> {
    FOLDERS.into_iter().flat_map(|folder| (0..3).map(move |index| format!("{folder}{index}")))
}

fn concerns(notice: &Notice, key: &str) -> bool {
    key.starts_with(&notice.key) || matches!(&notice.action, Action::Renamed { from } if key.starts_with(from))
}

impl World {
    pub fn new(flavour: Flavour, random: Rng, now: Time) -> World {
        World {
            flavour,
            random,
            now,
            objects: BTreeMap::new(),
            queue: Vec::new(),
            loss: 1.0,
            obscured: BTreeSet::new(),
            blurred: BTreeSet::new(),
            uncovered: BTreeSet::new(),
            hasty: BTreeSet::new(),
            ever_emptied: all_keys().filter(|key| key.contains("cleaned")).collect(),
            since_backup: Vec::new(),
            ever_written: BTreeSet::new(),
            counter: 0,
        }
    }

    /// Nothing shows which of several writes followed a delete, and any of them may be taken for the arrival.
    pub fn may_seem_new(&self, key: &str, object: &Object) -> bool {
        self.ever_emptied.contains(key) || self.obscured.contains(key) || self.blurred.contains(&object.file)
    }

    pub fn may_seem_overwritten(&self, key: &str, object: &Object) -> bool {
        let was_hidden = self.obscured.contains(key) || self.blurred.contains(&object.file);
        object.overwrote || was_hidden || self.hasty.contains(&object.life) || self.uncovered.contains(&object.life)
    }

    /// A bucket's bytes are not read, so only notices tell a longer file from one that grew.
    pub fn may_seem_to_continue(&self, old_key: &str, key: &str, object: &Object) -> bool {
        let was_hidden = self.obscured.contains(key) || self.blurred.contains(&object.file);
        self.flavour == Flavour::DataLake && old_key == key && was_hidden
    }

    /// The service has been shown what `key` holds, or its writer has changed it.
    pub fn blur_if_unnoticed(&mut self, key: &str) {
        let is_unnoticed = self.queue.iter().any(|notice| concerns(notice, key));
        if is_unnoticed {
            self.blurred.extend(self.objects.get(key).map(|object| object.file));
        }
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        let now = self.now;
        for notice in
            self.queue.extract_if(.., |notice| notice.time.unwrap() + QUEUE_RETENTION < now).collect::<Vec<_>>()
        {
            self.lose(&notice);
        }
    }

    pub fn lose(&mut self, notice: &Notice) {
        for key in all_keys().filter(|key| concerns(notice, key)) {
            self.blurred.extend(self.objects.get(&key).map(|object| object.file));
            self.obscured.insert(key);
        }
    }

    fn send(&mut self, action: Action, key: &str) {
        self.counter += 1;
        let sequenced = match self.flavour {
            Flavour::Generations => matches!(action, Action::Written(_)),
            flavour => flavour != Flavour::Unsequenced,
        };
        let order = if sequenced { Order::Sequenced(self.counter.into()) } else { Order::Unknown };
        let notice = Notice { order, time: Some(self.now), ..Notice::new(action, "lake", key) };
        if self.flavour == Flavour::Listed || self.random.f64() < self.loss {
            return self.lose(&notice);
        }
        self.queue.extend(std::iter::repeat_n(notice, if self.random.u8(..8) == 0 { 2 } else { 1 }));
    }

    fn tag(&self, object: &Object) -> Option<u32> {
        matches!(self.flavour, Flavour::Versioned | Flavour::Generations).then(|| version_tag(&object.version))
    }

    pub fn sighting(&self, object: &Object) -> Sighting {
        let data_lake = self.flavour == Flavour::DataLake;
        Sighting {
            tag: self.tag(object),
            progress: if data_lake { Progress::Unknown } else { Progress::Finished },
            created_at: data_lake.then_some(Time(object.file as i64)),
            ..Sighting::finished(object.version.clone(), object.size, object.modified_at)
        }
    }

    fn store(&mut self, key: &str, size: u64, open: bool, appends: bool) -> Object {
        self.counter += 1;
        let old = self.objects.remove(key);
        let object = Object {
            version: format!("v{}", self.counter),
            life: old.as_ref().map_or(self.counter, |old| old.life),
            file: old.as_ref().filter(|_| appends).map_or(self.counter, |old| old.file),
            overwrote: old.as_ref().is_some_and(|old| old.overwrote || !appends),
            size,
            modified_at: self.now,
            open,
            older: old.filter(|_| self.flavour == Flavour::Versioned).map(Box::new),
        };
        self.place(key, object.clone());
        object
    }

    fn place(&mut self, key: &str, object: Object) {
        if self.queue.iter().any(|notice| concerns(notice, key)) {
            self.hasty.insert(object.life);
        }
        if object.size == 0 {
            self.ever_emptied.insert(key.to_owned());
        }
        if self.obscured.contains(key) {
            self.blurred.insert(object.file);
        }
        self.ever_written.insert((key.to_owned(), object.version.clone()));
        self.objects.insert(key.to_owned(), object);
        self.blur_if_unnoticed(key);
    }

    fn take(&mut self, key: &str) -> Option<Object> {
        self.blur_if_unnoticed(key);
        self.ever_emptied.insert(key.to_owned());
        self.objects.remove(key)
    }

    fn rename(&mut self, from: &str, to: &str) {
        let Some(object) = self.take(from) else { return };
        self.counter += 1;
        let there = self.objects.get(to);
        let (life, overwrote) = there.map_or((self.counter, false), |there| (there.life, true));
        self.place(to, Object { life, overwrote, ..object });
    }

    fn announce(&mut self, key: &str, object: &Object, may_extend: bool) {
        let write = Write {
            version: Some(object.version.clone()),
            size: Some(object.size),
            tag: self.tag(object),
            may_extend,
            ..Write::default()
        };
        self.send(Action::Written(write), key);
    }

    pub fn put(&mut self, key: &str) {
        let object = self.store(key, self.next_size(), false, false);
        self.announce(key, &object, false);
    }

    /// Each is larger than the last, so that an overwrite always looks like growth by its size.
    fn next_size(&self) -> u64 {
        self.counter + 1
    }

    pub fn delete(&mut self, key: &str) {
        if let Some(object) = self.take(key) {
            self.send(Action::Removed { tag: self.tag(&object).filter(|_| self.flavour == Flavour::Generations) }, key);
        }
    }

    /// Something that a writer does.
    pub fn act(&mut self) {
        self.pass(Duration::from_millis(2));
        let keys: Vec<_> = all_keys().collect();
        let (key, other) = (self.random.choice(&keys).unwrap(), self.random.choice(&keys).unwrap());
        match (self.flavour, self.random.u8(..10), self.objects.get(key).cloned()) {
            (_, 0..3, Some(_)) => self.delete(key),
            (Flavour::Versioned, 3, Some(object)) => {
                self.take(key);
                self.uncovered.insert(object.life);
                self.objects.extend(object.older.clone().map(|older| (key.clone(), *older)));
                self.send(Action::Removed { tag: self.tag(&object) }, key);
            }
            (Flavour::Versioned, 4, Some(Object { older: Some(older), .. })) => {
                self.uncovered.insert(older.life);
                self.ever_emptied.insert(key.clone());
                self.objects.get_mut(key).unwrap().older = older.older.clone();
                self.send(Action::Removed { tag: self.tag(&older) }, key);
            }
            (Flavour::DataLake, roll, Some(object)) if object.open => {
                let object = self.store(key, self.next_size(), roll < 6, true);
                if !object.open {
                    self.announce(key, &object, true);
                }
            }
            (Flavour::DataLake, 3, Some(_))
                if key != other && self.objects.get(other).is_none_or(|there| !there.open) =>
            {
                self.rename(key, other);
                self.send(Action::Renamed { from: key.clone() }, other);
            }
            (Flavour::DataLake, 4, Some(_)) => self.rename_folder(&key[..key.len() - 1], &other[..other.len() - 1]),
            (Flavour::DataLake, 5..7, Some(_)) => {
                let object = self.store(key, self.next_size(), false, true);
                self.announce(key, &object, true);
            }
            (Flavour::DataLake, 5..8, _) => {
                self.store(key, 0, true, false);
                self.send(Action::Opened { anew: true }, key);
            }
            _ => self.put(key),
        }
        self.pass(Duration::from_millis(2));
    }

    fn rename_folder(&mut self, from: &str, to: &str) {
        if self.objects.keys().any(|key| key.starts_with(to)) {
            return;
        }
        for key in all_keys().filter(|key| key.starts_with(from)) {
            self.rename(&key, &key.replacen(from, to, 1));
        }
        self.send(Action::Renamed { from: from.into() }, to);
    }
}
