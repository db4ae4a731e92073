//! Creating, changing, describing and deleting a stream.

use std::sync::Arc;

use super::stored::{Binding, Past, StreamRow};
use super::{Stream, cleanup};
use crate::cache::{LocationState, Txn};
use crate::ingest::{Place, Sites};
use crate::model::cursor::Position;
use crate::model::filter::Glob;
use crate::model::wire::{InFlight, MAX_PAGE, StreamOptions, StreamStatus};
use crate::model::{Error, Interval, Result, Time, random_id};

const MAX_IN_FLIGHT: usize = 1000;

impl Binding {
    fn to(Place { location, feed, .. }: &Place) -> Binding {
        let identity_base = location.config.root.key_base().identity();
        Binding {
            location: feed.location,
            prefix: feed.prefix.clone(),
            url_base: location.url_base.clone(),
            identity_base,
        }
    }
}

impl StreamRow {
    /// Checks the options that a user gave.
    pub fn check(sites: &Sites, options: &StreamOptions) -> Result<Place> {
        let refuse = |why: String| Err(Error::bad_request(why));
        let place = sites.folder(&options.path)?;
        options.glob.as_deref().map(Glob::new).transpose()?;
        cleanup::destination(sites, &place, &options.clean_source)?;
        match options {
            _ if !(1..=MAX_PAGE).contains(&options.max_files_per_batch) => {
                refuse(format!("max_files_per_batch must be 1 to {MAX_PAGE}"))
            }
            _ if !(1..=MAX_IN_FLIGHT).contains(&options.max_in_flight) => {
                refuse(format!("max_in_flight must be 1 to {MAX_IN_FLIGHT}"))
            }
            _ if options.max_bytes_per_batch == Some(0) => refuse("max_bytes_per_batch must be more than zero".into()),
            _ if options.lease_duration == Interval::default() => {
                refuse("lease_duration must be more than zero".into())
            }
            StreamOptions { modified_after: Some(after), modified_before: Some(before), .. } if after >= before => {
                refuse("modified_after must be earlier than modified_before".into())
            }
            _ => Ok(place),
        }
    }

    /// Creates the stream or changes its options.
    pub fn define(
        txn: &mut Txn,
        name: &str,
        place: &Place,
        mut options: StreamOptions,
        wait_for: Option<String>,
    ) -> Result<()> {
        let head = LocationState::load(txn, place.feed.location)?.head;
        let Some(mut row) = StreamRow::find(txn, name)? else {
            let existing = *options.include_existing_files.get_or_insert(true);
            let position = if existing { Position::catching_up(0, head) } else { Position::at(head) };
            let (id, origin, binding) =
                (format!("{:016x}", random_id()), (place.feed.location, head), Binding::to(place));
            place.feed.hold(txn, name)?;
            return StreamRow {
                name: name.into(),
                id,
                options,
                wait_for,
                created_at: txn.now,
                origin,
                binding,
                position,
                ..Default::default()
            }
            .store(txn);
        };
        let before = row.clone();
        let old = &before.options;
        if options.include_existing_files.is_some_and(|existing| Some(existing) != old.include_existing_files) {
            return Err(Error::conflict(
                "include_existing_files counts only when a stream is created, and cannot be changed",
            )
            .hint("Leave it out, or make a new stream."));
        }
        options.include_existing_files = old.include_existing_files;
        let filter = |it: &StreamOptions| {
            (it.glob.clone(), it.include_hidden, it.modified_after, it.modified_before, it.allow_overwrites)
        };
        let takes_other_files = filter(old) != filter(&options) || row.wait_for != wait_for;
        (row.options, row.wait_for) = (options, wait_for);
        row.bind(txn, place)?;
        if takes_other_files {
            row.position = Position::catching_up(0, head);
        }
        if takes_other_files || row.binding != before.binding {
            row.review_waiting_files(txn, &before)?;
        }
        row.store(txn)
    }

    /// A stream that moves looks at every file again, and its records keep it from repeating any.
    fn bind(&mut self, txn: &mut Txn, place: &Place) -> Result<()> {
        if self.binding.feed() != place.feed {
            self.leave_path(txn.now, &Binding::to(place));
            self.binding.feed().release(txn, &self.name)?;
            place.feed.hold(txn, &self.name)?;
            self.position = Position::catching_up(0, LocationState::load(txn, place.feed.location)?.head);
        }
        self.binding = Binding::to(place);
        Ok(())
    }

    fn leave_path(&mut self, now: Time, next: &Binding) {
        if self.binding.folder() == next.folder() {
            return;
        }
        let mut folders = self.past.take().map(|past| past.folders).unwrap_or_default();
        folders.insert(self.binding.folder());
        self.past = Some(Past { folders, ended_at: now, last_batch: self.last_batch, counts: self.counts });
    }
}

impl Stream {
    /// Runs `action` in one commit, in the stream's turn. For defining and removing it.
    pub async fn exclusively<T: Send + 'static>(
        &self,
        action: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.write(self.turn().await, action).await
    }

    pub async fn put(&self, options: StreamOptions) -> Result<()> {
        let (name, place) = (self.name.clone(), StreamRow::check(&self.sites(), &options)?);
        let cleans_otherwise =
            |row: StreamRow| row.options.clean_source != options.clean_source || row.binding.feed() != place.feed;
        let interrupts = self.row().is_ok_and(cleans_otherwise);
        // A pass that is told to stop puts its files back, which it can do only while the stream has their path.
        let _no_cleanup = if interrupts { Some(self.cleanup.hold_off().await) } else { None };
        self.exclusively(move |txn| StreamRow::define(txn, &name, &place, options, None)).await
    }

    pub async fn delete(&self) -> Result<()> {
        let (name, _no_cleanup) = (self.name.clone(), self.cleanup.hold_off().await);
        self.exclusively(move |txn| StreamRow::load(txn, &name)?.remove(txn)).await
    }

    /// Follows the configuration, in which the stream's path may now lead elsewhere.
    pub async fn rebind(&self) -> Result<()> {
        let (row, sites) = (self.row()?, self.sites());
        if row.binding == Binding::to(&self.place(&row)?) {
            return Ok(());
        }
        self.update(move |txn, row| {
            let before = row.clone();
            row.bind(txn, &sites.folder(&row.options.path)?)?;
            row.review_waiting_files(txn, &before)
        })
        .await
    }

    /// The backlog is counted up to `count_up_to` files, or left out.
    pub async fn status(self: &Arc<Self>, count_up_to: Option<u64>) -> Result<StreamStatus> {
        let stream = self.clone();
        self.cache
            .read(move |view| {
                let row = StreamRow::load(view, &stream.name)?;
                let place = stream.place(&row);
                let counted = count_up_to.filter(|_| place.is_ok());
                let backlog = counted.map(|most| stream.backlog(view, &row, most, true)).transpose()?;
                let in_flight = row.in_flight.iter();
                let in_flight = in_flight.map(|(&id, it)| InFlight {
                    id,
                    files: it.files,
                    attempts: it.attempts,
                    lease_expires_at: it.expires_at,
                });
                Ok(StreamStatus {
                    head: place.as_ref().map_or(Ok(0), |place| {
                        LocationState::load(view, place.feed.location).map(|state| state.head)
                    })?,
                    in_flight: in_flight.collect(),
                    url: place.as_ref().ok().map(|place| place.url.to_string()),
                    problem: place.err().map(|error| error.detail).or_else(|| stream.cleanup.problem()),
                    name: row.name,
                    id: row.id,
                    options: row.options,
                    created_at: row.created_at,
                    last_batch: row.last_batch,
                    counts: row.counts,
                    backlog,
                })
            })
            .await
    }
}
