//! What is known of one file, and what each consumer did with it.

use super::Access;
use crate::cache::{Feed, Inventory};
use crate::config::Role;
use crate::ingest::Place;
use crate::model::Result;
use crate::model::entry::Entry;
use crate::model::wire::{Explanation, Presence, Verdict, label};
use crate::stream::StreamRow;
use crate::trigger::STREAM_PREFIX;

impl Access {
    pub async fn explain(&self, url: &str) -> Result<Explanation> {
        let (sites, access) = (self.service.sites(), self.clone());
        let url = sites.config.url(url)?;
        self.allow(Role::Read, &url)?;
        let Place { location, url, feed: Feed { prefix: key, .. } } = sites.place(&url)?;
        let reading = self.service.cache.read(move |view| {
            let entry = Inventory::open(view, location.id)?.get(&key)?;
            let (state, summary) = presence(entry.as_ref());
            let file = entry.and_then(|entry| entry.file);
            let mut positions: Vec<_> = file.iter().flat_map(|file| [file.arrival, file.written]).collect();
            positions.sort_unstable();
            positions.dedup();
            let events = positions
                .into_iter()
                .filter_map(|at| Feed::event_at(view, location.id, at, &location.url_base).transpose());
            let events = events.map(|event| {
                let mut event = event?;
                access.within_sight(&mut event.file);
                Ok(event)
            });
            let mut consumers = Vec::new();
            for holder in Feed::holders_above(view, location.id, &key)? {
                let row = StreamRow::load(view, &holder)?;
                if access.allow_path(Role::Read, &row.options.path).is_ok() {
                    let (kind, name) =
                        holder.strip_prefix(STREAM_PREFIX).map_or(("stream", &holder[..]), |name| ("trigger", name));
                    let (delivered, reason, mut record) = row.explain(view, &key)?;
                    record.iter_mut().for_each(|record| access.within_sight(&mut record.file));
                    consumers.push(Verdict { kind: kind.into(), name: name.into(), delivered, reason, record });
                }
            }
            let (events, file) =
                (events.collect::<Result<_>>()?, file.map(|file| file.to_file(&location.url_base, &key)));
            Ok(Explanation {
                url: url.to_string(),
                location: location.name.clone(),
                state,
                summary,
                file,
                events,
                consumers,
            })
        });
        reading.await
    }
}

fn presence(entry: Option<&Entry>) -> (Presence, String) {
    match entry {
        Some(Entry { open: Some(_), probe_at, .. }) => {
            let until = probe_at.map_or("its writer closes it".to_owned(), |at| {
                format!("its writer closes it, or it has settled; the next look is at {at}")
            });
            (Presence::Settling, format!("It may be unfinished, and is announced when {until}."))
        }
        Some(Entry { file: Some(file), .. }) => {
            let how = match file {
                _ if file.written == 0 => "Cleanup moved it here, so it is no arrival.",
                _ if file.written > file.arrival => {
                    "It has been overwritten since it arrived, which is no new arrival."
                }
                _ if file.existing => "It was there before the location was enabled.",
                _ if file.missed => "No notice for it has come.",
                _ if file.disk.is_some() => "Writing over it would be an overwrite, even with the same content.",
                _ => "Writing the same content again would be no event.",
            };
            (
                Presence::Present,
                format!("This version was found by {} at {}. {how}", label(file.found_by), file.discovered_at),
            )
        }
        Some(Entry { doubt: Some(_), .. }) => {
            (Presence::Settling, "A notice has named it, and the store is being asked.".into())
        }
        Some(entry) => (Presence::Deleted, format!("It was gone at {}.", entry.touched_at)),
        None => (
            Presence::Unknown,
            "No notice or listing has named it. If it is in the store, `filetide reconcile` finds it.".into(),
        ),
    }
}
