//! Meets the files that a stream has yet to decide on, and gathers what each decision needs.

use super::decision::{Case, Decision, Former, Hold, Why};
use super::stored::{Records, StreamRow};
use crate::cache::{Inventory, Item, LocationState, View};
use crate::model::Result;
use crate::model::change::Change;
use crate::model::codec::text;
use crate::model::cursor::Position;
use crate::model::entry::{Announced, Entry};
use crate::model::filter::{Excluded, Filter};
use crate::model::record::Record;
use crate::model::wire::{FileState, Kind, Overwrites};

const ENTRIES_PER_SLICE: usize = 1000;

/// A file that a scan met, and the decision on it.
pub struct Finding<'a> {
    pub key: &'a str,
    pub identity: String,
    pub file: Option<Announced>,
    pub record: Option<Record>,
    pub former: Option<Box<Former>>,
    pub decision: Decision,
    /// The event that led here, with its position.
    pub event: Option<(u64, Change)>,
    /// It comes from the stream's list of waiting files.
    pub waited: bool,
    /// The event ended content that the stream never came to.
    pub missed: bool,
    /// The key is empty because its file was renamed.
    pub moved_away: bool,
}

impl Finding<'_> {
    /// Whether the stream's records must change although no batch is due.
    pub fn needs_note(&self) -> bool {
        match self.decision {
            Decision::ParkOverwrite { .. } | Decision::ParkUnreadable | Decision::LetGo { .. } => true,
            Decision::Skip(Why::Excluded(_) | Why::Marker) => self.record.as_ref().is_some_and(Record::is_waiting),
            _ => false,
        }
    }

    /// Whether the stream will or may yet read the file, so that cleanup must leave it.
    fn is_needed(&self) -> bool {
        let unfinished = self.record.as_ref().is_some_and(|it| it.is_waiting() || it.state == FileState::Leased);
        unfinished
            || !matches!(self.decision, Decision::Skip(_) | Decision::Adopt | Decision::LetGo { .. } | Decision::Gone)
    }
}

pub struct Judge<'a> {
    row: &'a StreamRow,
    filter: Filter,
    inventory: Inventory<'a>,
    pub(super) records: Records<'a>,
    /// Marker files are not waited for.
    pub impatient: bool,
}

impl<'a> Judge<'a> {
    pub fn open(view: &'a impl View, row: &'a StreamRow) -> Result<Self> {
        Ok(Judge {
            row,
            filter: row.filter()?,
            inventory: Inventory::open(view, row.binding.location)?,
            records: Records::open(view, row)?,
            impatient: false,
        })
    }

    /// `key` must lie under the stream's path.
    pub fn look_up<'k>(&mut self, key: &'k str) -> Result<Finding<'k>> {
        let entry = self.inventory.get(key)?.unwrap_or_default();
        self.consider(key, entry)
    }

    pub fn consider<'k>(&mut self, key: &'k str, entry: Entry) -> Result<Finding<'k>> {
        let identity = self.row.binding.identity(key);
        let record = self.records.get(&identity)?;
        let (mut former, mut decision) = (None, Decision::Gone);
        if let Some(file) = &entry.file {
            decision = match self.row.leaves_out(&self.filter, key, file.modified_at) {
                Some(why @ Why::Excluded(Excluded::Glob)) => {
                    former = self.former_record(&identity, file)?;
                    former.as_ref().and_then(|former| former.leaves_bytes_behind(file)).unwrap_or(Decision::Skip(why))
                }
                Some(why) => Decision::Skip(why),
                None => {
                    former = self.former_record(&identity, file)?;
                    let (record, former) = (record.as_ref(), former.as_deref());
                    self.decide(key, &entry, Case { row: self.row, identity: &identity, file, record, former })?
                }
            };
        }
        Ok(Finding {
            key,
            identity,
            file: entry.file,
            record,
            former,
            decision,
            event: None,
            waited: false,
            missed: false,
            moved_away: entry.moved_away,
        })
    }

    fn decide(&mut self, key: &str, entry: &Entry, case: Case) -> Result<Decision> {
        let contested = case.record.is_some_and(|it| matches!(it.state, FileState::Superseded | FileState::Missing));
        if contested && entry.doubt.is_some() {
            return Ok(Decision::Wait(Hold::Probe));
        }
        Ok(match case.decide() {
            Decision::Take { .. } | Decision::ParkOverwrite { .. } | Decision::ParkUnreadable
                if entry.open.is_some() =>
            {
                Decision::Wait(Hold::Writer)
            }
            // A name has one record, and a batch's files keep theirs until it ends.
            Decision::Take { .. } if case.record.is_some_and(|record| record.state == FileState::Leased) => {
                Decision::Wait(Hold::EarlierBatch)
            }
            Decision::Take { .. } if !self.marker_has_landed(key, case.file)? => Decision::Wait(Hold::Marker),
            decision => decision,
        })
    }

    /// The stream's latest record of this very file, if that is not the one under `identity`.
    fn former_record(&mut self, identity: &str, file: &Announced) -> Result<Option<Box<Former>>> {
        let Some(first_key) = &file.lineage.first_key else { return Ok(None) };
        let (location, file_id) = (self.row.binding.location, file.lineage.file_id);
        let (recorded_under, displaced) = match self.records.trail(location, file_id)? {
            Some(trail) => (trail.identity, trail.displaced),
            None => (self.row.binding.identity(first_key), None),
        };
        let is_its_own = |it: &Record| (it.location, it.file_id) == (location, file_id) || is_import_of(it, file);
        let in_place = self.records.get(&recorded_under)?.filter(is_its_own);
        let former = match (in_place, displaced) {
            (Some(_), _) if recorded_under == identity => return Ok(None),
            (Some(record), _) => Former { identity: recorded_under, record, displaced: false },
            (None, Some(record)) => Former { identity: recorded_under, record, displaced: true },
            (None, None) => return Ok(None),
        };
        Ok(Some(Box::new(former)))
    }

    /// Whether the stream will or may yet read the file, or needs it as the marker of one that it will.
    pub fn needs(&mut self, key: &str) -> Result<bool> {
        let finding = self.look_up(key)?;
        if finding.decision != Decision::Skip(Why::Marker) {
            return Ok(finding.is_needed());
        }
        let folder = &key[..key.rfind('/').map_or(0, |slash| slash + 1)];
        let mut after: Option<String> = None;
        loop {
            let mut entries = Vec::new();
            let complete = self.inventory.scan(folder, after.as_deref(), |key, entry| {
                entries.push((key.to_owned(), entry));
                Ok(entries.len() < ENTRIES_PER_SLICE)
            })?;
            after = entries.last().map(|(key, _)| key.clone());
            for (key, entry) in entries {
                let is_on_its_way =
                    entry.open.is_some() && self.row.leaves_out(&self.filter, &key, entry.touched_at).is_none();
                if is_on_its_way || self.consider(&key, entry)?.is_needed() {
                    return Ok(true);
                }
            }
            if complete {
                return Ok(false);
            }
        }
    }

    /// Whether an event has ended content that the stream wanted, and has no record of.
    fn has_missed(&mut self, key: &str, change: &Change) -> Result<bool> {
        let Some(ended) = change.ended else { return Ok(false) };
        let StreamRow { options, origin, binding, .. } = self.row;
        let predates_stream = options.include_existing_files == Some(false)
            && (origin.0 != binding.location || ended.written <= origin.1);
        if predates_stream || self.row.leaves_out(&self.filter, key, change.modified_at).is_some() {
            return Ok(false);
        }
        let in_place = self.records.get(&binding.identity(key))?;
        if in_place.as_ref().is_some_and(|record| record.location != binding.location) {
            return Ok(false);
        }
        // Those are counted as passed over.
        if in_place.is_some() && options.allow_overwrites == Overwrites::PassOver {
            return Ok(false);
        }
        let displaced = self.records.trail(binding.location, ended.file_id)?.and_then(|trail| trail.displaced);
        Ok(in_place.iter().chain(&displaced).all(|record| record.written != ended.written))
    }

    /// A marker releases its own folder's files, and those further down that it came after.
    fn marker_has_landed(&mut self, key: &str, file: &Announced) -> Result<bool> {
        let Some(marker) = self.row.wait_for.as_ref().filter(|_| !self.impatient) else { return Ok(true) };
        let ends = key.rmatch_indices('/').map(|(slash, _)| slash + 1).chain([0]);
        for (height, end) in ends.take_while(|&end| end >= self.row.binding.prefix.len()).enumerate() {
            let Some(entry) = self.inventory.get(&format!("{}{marker}", &key[..end]))? else { continue };
            let came_later = match (&entry.file, &entry.open) {
                // An empty marker that is written again keeps its version, and only its entry's time moves.
                (Some(marker), _) => {
                    marker.written > file.written
                        || marker.modified_at >= file.modified_at
                        || entry.touched_at > file.discovered_at
                }
                // A marker is meant to be empty, so it need not wait for content as an upload does.
                (None, Some(open)) if open.stays_empty => open.since >= file.modified_at,
                _ => continue,
            };
            if height == 0 || came_later {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Visits the files on the waiting list while `visit` answers true, and answers whether it saw them all.
    pub fn scan_waiting(&mut self, view: &impl View, visit: &mut impl FnMut(Finding) -> bool) -> Result<bool> {
        let (row, mut complete) = (self.row, true);
        let own = row.binding.identity(&row.binding.prefix);
        row.table(view, "waiting")?.scan(own.as_bytes(), |identity, _| {
            let Some(key) = row.binding.key(text(identity)?).filter(|_| identity.starts_with(own.as_bytes())) else {
                return Ok(false);
            };
            complete = visit(Finding { waited: true, ..self.look_up(key)? });
            Ok(complete)
        })?;
        Ok(complete)
    }

    /// Moves `position` over each file that `visit` accepts, and answers whether any may remain up to `until`.
    pub fn scan(
        &mut self,
        view: &impl View,
        position: &mut Position,
        until: u64,
        visit: &mut impl FnMut(Finding) -> bool,
    ) -> Result<bool> {
        let feed = self.row.binding.feed();
        if let Some(catching_up) = feed.catch_up_from(view, position)? {
            *position = catching_up;
        }
        let skips_existing = self.row.options.include_existing_files == Some(false);
        let until = until.min(LocationState::load(view, feed.location)?.head);
        feed.advance(view, position, until, |item| match item {
            Item::Stored { key, entry, after, through } => {
                // A later arrival is met in the log, once the catch-up has joined it.
                let due = |file: &Announced| file.arrival <= through && file.last_event() > after;
                Ok(!entry.file.as_ref().is_some_and(due) || visit(self.consider(key, entry)?))
            }
            Item::Logged(event) => {
                let change = event.change()?;
                let is_for_others = self.row.origin.0 == feed.location && !change.audience.includes(skips_existing);
                // With a rare glob this is most of the log, so it costs no look-up.
                let is_unwanted =
                    change.replaced.is_none() && !self.filter.matches_glob(&event.key[feed.prefix.len()..]);
                if is_for_others || is_unwanted {
                    return Ok(true);
                }
                let missed = self.has_missed(event.key, &change)?;
                if change.kind == Kind::Deleted && !missed {
                    return Ok(true);
                }
                let mut finding = Finding { missed, ..self.look_up(event.key)? };
                if finding.decision == Decision::Gone
                    && let Some(why) = self.row.leaves_out(&self.filter, event.key, change.modified_at)
                {
                    finding.decision = Decision::Skip(why);
                }
                finding.event = Some((event.position, change));
                Ok(visit(finding))
            }
        })
    }

    /// Visits every file that the stream has yet to decide on.
    pub fn scan_backlog(view: &'a impl View, row: &'a StreamRow, mut visit: impl FnMut(Finding)) -> Result<()> {
        let mut visit_all = |finding: Finding| {
            visit(finding);
            true
        };
        let (mut judge, mut position) = (Judge::open(view, row)?, row.position.clone());
        judge.scan_waiting(view, &mut visit_all)?;
        while judge.scan(view, &mut position, u64::MAX, &mut visit_all)? {}
        Ok(())
    }
}

/// Whether the record under a file's first key is an import that was made while the file was there, as it is now.
fn is_import_of(record: &Record, file: &Announced) -> bool {
    let was_renamed_once = file.replaced.as_ref().is_some_and(|earlier| earlier.key == file.lineage.first_key);
    let is_between = |imported_at| file.modified_at <= imported_at && imported_at <= file.discovered_at;
    record.location == 0 && was_renamed_once && record.settled_at.is_some_and(is_between)
}
