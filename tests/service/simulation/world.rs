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
    pub size: u64,
    pub modified_at: Time,
    pub created: u64,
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
    /// Lives in which a version was overwritten while a delete was unexplained. Nothing shows which write followed the
    /// delete, and the later one is taken for an arrival.
    pub ambiguous: BTreeSet<u64>,
    /// The keys for which the service holds a delete that it has yet to place.
    pub unplaced_deletes: BTreeSet<String>,
    pub ever_written: BTreeSet<(String, String)>,
    counter: u64,
}

pub fn all_keys() -> impl Iterator<Item = String> {
    FOLDERS.into_iter().flat_map(|folder| (0..3).map(move |index| format!("{folder}{index}")))
}

impl World {
    pub fn new(flavour: Flavour, random: Rng, now: Time) -> World {
        let (objects, queue, obscured, ambiguous, unplaced_deletes, ever_written) = Default::default();
        World {
            flavour,
            random,
            now,
            objects,
            queue,
            loss: 1.0,
            obscured,
            ambiguous,
            unplaced_deletes,
            ever_written,
            counter: 0,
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

    fn lose(&mut self, notice: &Notice) {
        let from = if let Action::Renamed { from } = &notice.action { from } else { &notice.key };
        self.obscured.extend(all_keys().filter(|key| key.starts_with(&notice.key) || key.starts_with(from)));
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
            origin: data_lake.then(|| object.created.to_be_bytes().into()),
            ..Sighting::finished(object.version.clone(), object.size, object.modified_at)
        }
    }

    fn store(&mut self, key: &str, size: u64, open: bool, appends: bool) -> Object {
        self.counter += 1;
        let old = self.objects.remove(key);
        let (life, created) = old
            .as_ref()
            .map_or((self.counter, self.counter), |old| (old.life, if appends { old.created } else { self.counter }));
        let deletes = |notice: &Notice| match &notice.action {
            Action::Renamed { from } => from == key,
            action => notice.key == key && matches!(action, Action::Removed { .. }),
        };
        if old.is_some() && (self.unplaced_deletes.contains(key) || self.queue.iter().any(deletes)) {
            self.ambiguous.insert(life);
        }
        let older = old.filter(|_| self.flavour == Flavour::Versioned).map(Box::new);
        let object =
            Object { version: format!("v{}", self.counter), life, size, modified_at: self.now, created, open, older };
        self.ever_written.insert((key.to_owned(), object.version.clone()));
        self.objects.insert(key.to_owned(), object.clone());
        object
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
        let object = self.store(key, 10, false, false);
        self.announce(key, &object, false);
    }

    pub fn delete(&mut self, key: &str) {
        if let Some(object) = self.objects.remove(key) {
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
                self.objects.remove(key);
                self.ambiguous.insert(object.life);
                self.objects.extend(object.older.clone().map(|older| (key.clone(), *older)));
                self.send(Action::Removed { tag: self.tag(&object) }, key);
            }
            (Flavour::Versioned, 4, Some(Object { older: Some(older), .. })) => {
                self.ambiguous.insert(older.life);
                self.objects.get_mut(key).unwrap().older = older.older.clone();
                self.send(Action::Removed { tag: self.tag(&older) }, key);
            }
            (Flavour::DataLake, roll, Some(object)) if object.open => {
                let object = self.store(key, object.size + 10, roll < 6, true);
                if !object.open {
                    self.announce(key, &object, true);
                }
            }
            (Flavour::DataLake, 3, Some(_))
                if key != other && self.objects.get(other).is_none_or(|there| !there.open) =>
            {
                self.objects.remove(key);
                self.store(other, 10, false, false);
                self.send(Action::Renamed { from: key.clone() }, other);
            }
            (Flavour::DataLake, 4, Some(_)) => self.rename_folder(&key[..key.len() - 1], &other[..other.len() - 1]),
            (Flavour::DataLake, 5..8, None) => {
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
        for (key, object) in self.objects.extract_if(.., |key, _| key.starts_with(from)).collect::<Vec<_>>() {
            let target = key.replacen(from, to, 1);
            self.counter += 1;
            // Its files send no notices, so nothing shows that one was absent for a moment.
            self.obscured.extend([key, target.clone()]);
            self.ever_written.insert((target.clone(), object.version.clone()));
            self.objects.insert(target, Object { life: self.counter, ..object });
        }
        self.send(Action::Renamed { from: from.into() }, to);
    }
}
