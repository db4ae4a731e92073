//! The bucket.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::SystemTime;

use axum::body::Bytes;
use filetide::model::Time;

use super::{Cloud, Kind, Notice};

/// Real generations are times in microseconds.
const FIRST_GENERATION: u64 = 1_700_000_000_000_000;

#[derive(Clone, Default)]
pub struct Object {
    /// Counts writes and deletes, and so serves as the sequencer too.
    pub generation: u64,
    pub created: u64,
    pub is_append_blob: bool,
    pub content: Bytes,
    pub modified_at: Time,
    pub metadata: BTreeMap<String, String>,
}

impl Object {
    pub fn version(&self, kind: Kind) -> String {
        match kind {
            Kind::Aws => {
                format!("{:032x}", u128::from(self.generation).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
            }
            Kind::Azure => format!("0x8D{:013X}", self.generation),
            Kind::Gcp => self.generation.to_string(),
        }
    }

    pub fn http_date(&self) -> String {
        self.modified_at.timestamp().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string()
    }
}

/// What a call asks of the version that is there.
#[derive(Clone, Copy, Default)]
pub struct Conditions<'a> {
    pub version: Option<&'a str>,
    pub target_free: bool,
}

impl Cloud {
    pub fn next_generation(&self) -> u64 {
        let mut state = self.state();
        state.writes += 1;
        FIRST_GENERATION + state.writes
    }

    /// Stores an object and sends no notice.
    pub fn plant(&self, key: &str, content: impl Into<Bytes>) -> Object {
        let generation = self.next_generation();
        let object = Object {
            generation,
            created: generation,
            content: content.into(),
            modified_at: SystemTime::now().into(),
            ..Object::default()
        };
        self.state().objects.insert(key.to_owned(), object.clone());
        object
    }

    /// Stores an object that has been there for a long time.
    pub fn plant_old(&self, key: &str) {
        let object = Object { modified_at: Time(1_600_000_000_000), ..self.plant(key, "old") };
        self.state().objects.insert(key.to_owned(), object);
    }

    pub fn put(&self, key: &str, content: impl Into<Bytes>) -> Object {
        let object = self.plant(key, content);
        self.notify(Notice::Written(key.to_owned(), object.clone()));
        object
    }

    pub fn delete(&self, key: &str) {
        let (sequencer, removed) = (self.next_generation(), self.state().objects.remove(key));
        self.notify(Notice::Removed(key.to_owned(), removed.unwrap_or_default(), sequencer));
    }

    pub fn keys(&self) -> Vec<String> {
        self.state().objects.keys().cloned().collect()
    }

    pub(super) async fn get(&self, key: &str) -> Result<Object, u16> {
        self.admit("probe").await?;
        self.state().objects.get(key).cloned().ok_or(404)
    }

    fn matching(&self, key: &str, conditions: Conditions) -> Result<Object, u16> {
        let state = self.state();
        let object = state.objects.get(key).ok_or(404_u16)?;
        let differs = conditions.version.is_some_and(|version| version.trim_matches('"') != object.version(self.kind));
        if differs && !state.faults.ignores_preconditions { Err(412) } else { Ok(object.clone()) }
    }

    pub(super) async fn delete_if(&self, key: &str, version: Option<&str>) -> Result<(), u16> {
        self.admit("delete").await?;
        self.matching(key, Conditions { version, target_free: false }).map(|_| self.delete(key))
    }

    pub(super) async fn copy_if(
        &self,
        key: &str,
        target: &str,
        conditions: Conditions<'_>,
        metadata: BTreeMap<String, String>,
    ) -> Result<(), u16> {
        self.admit("copy").await?;
        if self.state().faults.stuck_key.as_deref() == Some(key) {
            std::future::pending::<()>().await;
        }
        let source = self.matching(key, conditions)?;
        if conditions.target_free && self.state().objects.contains_key(target) {
            return Err(412);
        }
        let copy = Object { metadata, ..self.put(target, source.content) };
        self.state().objects.insert(target.to_owned(), copy);
        Ok(())
    }

    /// Renders one page, and answers it with the last key if more follow.
    pub(super) async fn page(
        &self,
        prefix: &str,
        start: Bound<&str>,
        usual_size: usize,
        row: impl Fn(&str, &Object) -> String,
    ) -> Result<(Vec<String>, Option<String>), u16> {
        self.admit("list").await?;
        let mut state = self.state();
        if let Some(left) = &mut state.faults.pages_until_failure {
            *left = left.checked_sub(1).ok_or(403_u16)?;
        }
        let start = match start {
            Bound::Included(key) | Bound::Excluded(key) if key >= prefix => start,
            _ => Bound::Included(prefix),
        };
        let mut rest =
            state.objects.range::<str, _>((start, Bound::Unbounded)).take_while(|(key, _)| key.starts_with(prefix));
        let page: Vec<_> = rest.by_ref().take(state.faults.page_size.unwrap_or(usual_size)).collect();
        let (mut rows, last): (Vec<_>, _) =
            (page.iter().map(|(key, object)| row(key, object)).collect(), rest.next().and(page.last()));
        if state.faults.shuffles_pages {
            fastrand::Rng::with_seed(rows.len() as u64).shuffle(&mut rows);
        }
        Ok((rows, last.map(|(key, _)| hex::encode(key))))
    }
}

/// Where a page starts: after its token, or else where the listing was asked to.
pub fn start<'a>(token: Option<&str>, asked: Bound<&'a str>, buffer: &'a mut String) -> Bound<&'a str> {
    let Some(token) = token.filter(|token| !token.is_empty()) else { return asked };
    *buffer = String::from_utf8(hex::decode(token).unwrap()).unwrap();
    Bound::Excluded(buffer)
}
