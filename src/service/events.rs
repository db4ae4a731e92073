//! Reading a path: its feed of events, and the files that are there now.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::sight::hide_unseen_origin;
use super::{Access, page_size};
use crate::cache::{Feed, Inventory, Item, LocationState, View};
use crate::config::Role;
use crate::ingest::Place;
use crate::model::cursor::{Cursor, Opaque, PageCursor, Position};
use crate::model::entry::{Announced, Earlier};
use crate::model::filter::Glob;
use crate::model::wire::{Event, EventPage, EventsQuery, File, FilePage, FilesQuery, FoundBy, Kind, Start};
use crate::model::{Code, Error, Result, Time};

/// A reader is noted again only after this long, so that reading does not mean writing.
const NOTE_READER_EVERY: Duration = Duration::from_secs(3600);
/// How far back in the log a look at recent activity goes.
const ACTIVITY_EVENTS: u64 = 50_000;
const ACTIVITY_LATEST: usize = 15;

/// A location's recent arrivals.
#[derive(Debug, Default)]
pub struct Activity {
    /// For each of the last minutes, oldest first: those that a notice told of, and those that a listing found.
    pub minutes: Vec<(u64, u64)>,
    /// The log's latest events do not reach back over all those minutes.
    pub truncated: bool,
    /// Newest first.
    pub latest: VecDeque<Event>,
}

impl Access {
    pub async fn events(&self, query: EventsQuery) -> Result<EventPage> {
        let (limit, deadline) = (page_size(query.limit)?, Instant::now() + query.wait.unwrap_or_default().duration());
        let (place, mut cursor) = self.open_feed(&query)?;
        let (cache, glob) = (&self.service.cache, cursor.glob.as_deref().map(Glob::new).transpose()?);
        let mut logged = cache.subscribe(place.feed.topic());
        self.note_reader(&place).await?;
        loop {
            let (place_read, glob) = (place.clone(), glob.clone());
            let reading = cache.read(move |view| {
                read_events(view, &place_read, &mut cursor, glob.as_ref(), limit).map(|page| (page, cursor))
            });
            let page;
            (page, cursor) = reading.await?;
            if !page.events.is_empty() {
                return Ok(page);
            }
            if !page.more {
                tokio::select! {
                    biased;
                    () = sleep_until(deadline) => return Ok(page),
                    () = place.location.stop.cancelled() => return Ok(page),
                    _ = logged.changed() => {}
                }
            }
        }
    }

    fn open_feed(&self, query: &EventsQuery) -> Result<(Place, Cursor)> {
        let (cache, glob) = (&self.service.cache, query.glob.clone().filter(|glob| !glob.is_empty()));
        let given = query.path.as_deref().map(|path| self.folder(Role::Read, path)).transpose()?;
        let Some(text) = query.cursor.as_ref().filter(|text| !text.is_empty()) else {
            let place = given.ok_or_else(|| Error::bad_request("give a `path`, or a `cursor`"))?;
            let (head, skips_existing) = (place.location.state()?.head, query.start == Some(Start::Now));
            let position = if skips_existing { Position::at(head) } else { Position::catching_up(0, head) };
            let Feed { location, prefix } = place.feed.clone();
            return Ok((place, Cursor { epoch: cache.epoch(), location, prefix, glob, skips_existing, position }));
        };
        let cursor = Cursor::decode(text)?;
        let place = given.map_or_else(|| self.place_of(&cursor), Ok)?;
        cursor.check_history(&cache.snapshot()?, place.feed.location, cache.epoch())?;
        if cursor.prefix != place.feed.prefix || glob.is_some() && glob != cursor.glob {
            return Err(Error::new(Code::CursorInvalid, "the cursor was opened on another path or glob"));
        }
        Ok((place, Cursor { epoch: cache.epoch(), ..cursor }))
    }

    fn place_of(&self, cursor: &Cursor) -> Result<Place> {
        let location = self.service.sites().locations.values().find(|location| location.id == cursor.location).cloned();
        let location = location.ok_or_else(|| {
            Error::new(Code::CursorInvalid, "the cursor belongs to a location that is not configured")
        })?;
        let base = location.config.root.key_base();
        // Anyone can make a cursor, so its folder is checked like one that was typed.
        self.folder(Role::Read, &format!("{base}{}", cursor.prefix))
    }

    /// Makes the path a consumer, which has it indexed, polled and reconciled.
    async fn note_reader(&self, Place { location, feed, .. }: &Place) -> Result<()> {
        let (cache, feed) = (&self.service.cache, feed.clone());
        let read_at = feed.read_at(&cache.snapshot()?)?;
        if read_at.is_none_or(|at| location.now().since(at) > NOTE_READER_EVERY.min(location.retention / 4)) {
            let noted = cache.write(move |txn| feed.note_reader(txn)).await;
            // A full disk must not stop readers.
            return noted.or_else(|error| if cache.fault().is_some() { Ok(()) } else { Err(error) });
        }
        Ok(())
    }

    pub async fn files(&self, query: FilesQuery) -> Result<FilePage> {
        let (place, limit) = (self.folder(Role::Read, &query.path)?, page_size(query.limit)?);
        let after = PageCursor::after(query.cursor.as_deref())?;
        if after.as_ref().is_some_and(|key| !key.starts_with(&place.feed.prefix)) {
            return Err(Error::new(Code::CursorInvalid, "the cursor was opened on another path"));
        }
        self.note_reader(&place).await?;
        let reading = self.service.cache.read(move |view| {
            let mut files = Vec::new();
            let complete = Inventory::open(view, place.feed.location)?.scan(
                &place.feed.prefix,
                after.as_deref(),
                |key, entry| {
                    let room = files.len() < limit || entry.file.is_none();
                    files.extend(entry.file.filter(|_| room).map(|file| file.to_file(&place.location.url_base, key)));
                    Ok(room)
                },
            )?;
            let last_key = files.last().map(|file| file.key.clone()).or(after).unwrap_or_default();
            Ok(FilePage { files, cursor: PageCursor { last_key }.encode(), more: !complete })
        });
        reading.await
    }

    /// One level of a folder: its subfolders' names, its files, and the name to go on after.
    pub async fn browse(
        &self,
        path: &str,
        after: Option<String>,
        limit: usize,
    ) -> Result<(Vec<String>, Vec<File>, Option<String>)> {
        self.allow_role(Role::Read)?;
        let sites = self.service.sites();
        // Unlike a path that someone types, this one may hold any character that a folder's name does.
        let url = sites.config.url(path)?.into_folder();
        let Place { location, feed, .. } = self.allow(Role::Read, &url).and_then(|()| sites.place(&url))?;
        let reading = self.service.cache.read(move |view| {
            let (inventory, mut folders, mut files, mut last) =
                (Inventory::open(view, feed.location)?, Vec::new(), Vec::new(), after);
            while folders.len() + files.len() < limit {
                let beyond = |name: &String| {
                    if name.ends_with('/') {
                        format!("{}{name}{}", feed.prefix, char::MAX)
                    } else {
                        format!("{}{name}", feed.prefix)
                    }
                };
                let finished = inventory.scan(&feed.prefix, last.as_ref().map(beyond).as_deref(), |key, entry| {
                    let Some(file) = entry.file else { return Ok(true) };
                    let name = key[feed.prefix.len()..].split_inclusive('/').next().unwrap_or_default();
                    if name.ends_with('/') {
                        folders.push(name.to_owned())
                    } else {
                        files.push(file.to_file(&location.url_base, key))
                    }
                    last = Some(name.to_owned());
                    Ok(!name.ends_with('/') && folders.len() + files.len() < limit)
                })?;
                if finished {
                    return Ok((folders, files, None));
                }
            }
            Ok((folders, files, last))
        });
        reading.await
    }

    pub async fn activity(&self, name: &str, minutes: usize) -> Result<Activity> {
        let location = self.service.sites().location(name)?.clone();
        let readable = self
            .readable_in(name)?
            .into_iter()
            .map(|url| url[location.url_base.len()..].to_owned())
            .collect::<Vec<_>>();
        let sees_all = self.covers(&location.config.root);
        let reading = self.service.cache.read(move |view| {
            let (state, now) = (LocationState::load(view, location.id)?, location.now());
            let start = state.head.saturating_sub(ACTIVITY_EVENTS).max(state.floor);
            let (mut activity, mut latest, mut first) =
                (Activity { minutes: vec![(0, 0); minutes], ..Activity::default() }, VecDeque::new(), Time::NEVER);
            Feed { location: location.id, prefix: String::new() }.advance(
                view,
                &mut Position::at(start),
                state.head,
                |item| {
                    let Item::Logged(event) = item else { return Ok(true) };
                    first = first.min(event.committed_at);
                    let (kind, found_by) = event.summary()?;
                    if kind == Kind::Created && readable.iter().any(|prefix| event.key.starts_with(prefix)) {
                        let age = (now.since(event.committed_at).as_secs() / 60) as usize;
                        if let Some((notified, listed)) = activity.minutes.iter_mut().nth_back(age) {
                            *(if found_by == FoundBy::Listing { listed } else { notified }) += 1;
                        }
                        latest.truncate(ACTIVITY_LATEST - 1);
                        latest.push_front(event.position);
                    }
                    Ok(true)
                },
            )?;
            activity.truncated = sees_all && start > state.floor && now.since(first).as_secs() < 60 * minutes as u64;
            for position in latest {
                let event = Feed::event_at(view, location.id, position, &location.url_base)?;
                let is_readable = |key: &str| readable.iter().any(|prefix| key.starts_with(prefix));
                activity.latest.extend(event.map(|event| within_sight(event, &location.url_base, &is_readable)));
            }
            Ok(activity)
        });
        reading.await
    }
}

fn read_events(
    view: &impl View,
    place: &Place,
    cursor: &mut Cursor,
    glob: Option<&Glob>,
    limit: usize,
) -> Result<EventPage> {
    let Place { location, feed, .. } = place;
    if let Some(position) = feed.catch_up_from(view, &cursor.position)? {
        let error = Error::new(Code::CursorExpired, "events after this cursor have passed their retention");
        return Err(Error { catch_up_cursor: Some(Cursor { position, ..cursor.clone() }.encode()), ..error });
    }
    let (mut events, skips_existing) = (Vec::new(), cursor.skips_existing);
    let wanted = |key: &str| glob.is_none_or(|glob| glob.matches(&key[feed.prefix.len()..]));
    let covers = |key: &str| key.starts_with(&feed.prefix) && wanted(key);
    let catching_up = cursor.position.catch_up.is_some();
    let more = feed.advance(view, &mut cursor.position, u64::MAX, |item| {
        let event = match item {
            Item::Logged(event) if wanted(event.key) => {
                let change = event.change()?;
                change.audience.includes(skips_existing).then(|| event.to_event(change, &location.url_base))
            }
            Item::Stored { key, entry, after, through } if wanted(key) => entry.file.and_then(|file| {
                let (kind, replaced) = caught_up(&file, after, through, skips_existing)?;
                let replaced = replaced.map(|earlier| earlier.to_wire(&location.url_base, key));
                let found_by = file.found_by;
                Some(Event { kind, file: file.to_file(&location.url_base, key).replacing(replaced), found_by })
            }),
            _ => None,
        };
        let event = event.map(|event| within_sight(event, &location.url_base, &covers));
        let room = events.len() < limit || event.is_none();
        events.extend(event.filter(|_| room));
        Ok(room)
    })?;
    // Events that expired during a catch-up are made up for without asking again.
    if let Some(position) = feed.catch_up_from(view, &cursor.position)?.filter(|_| catching_up) {
        cursor.position = position;
    }
    Ok(EventPage { events, cursor: cursor.encode(), more })
}

/// What a catch-up on the positions after `after`, up to and including `through`, says of a file.
fn caught_up(file: &Announced, after: u64, through: u64, skips_existing: bool) -> Option<(Kind, Option<Box<Earlier>>)> {
    let within = |position: u64| position > after && position <= through;
    // A backfill's reader has no earlier delivery.
    let replaced = || file.replaced.clone().filter(|_| after > 0);
    match file.arrival_for(skips_existing) {
        Some(arrival) if within(arrival) => Some((Kind::Created, replaced())),
        Some(arrival) if arrival > through => None,
        _ if within(file.written) && file.written > file.arrival => Some((Kind::Modified, replaced())),
        _ if file.returned.is_some_and(within) => Some((Kind::Created, Some(file.as_earlier(None)))),
        _ => None,
    }
}

/// `sees` is asked about a key.
fn within_sight(mut event: Event, url_base: &str, sees: &impl Fn(&str) -> bool) -> Event {
    hide_unseen_origin(&mut event.file, |url| url.strip_prefix(url_base).is_none_or(sees));
    event
}
