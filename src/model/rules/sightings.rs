//! What a listing row or a probe does to an entry, and what a write in a bucket is.

use std::time::Duration;

use super::renames::take_moved_in_bucket;
use super::writes::{Absence, Finding, emptied_key};
use super::{Relation, Rules, Source};
use crate::model::Time;
use crate::model::change::Audience;
use crate::model::entry::{Claim, Entry, Open, Says, WritesSince};
use crate::model::notice::{Progress, Sighting};
use crate::model::wire::{FoundBy, Kind};

/// After this, growth of an unclosed file is left to the daily listing.
const RECHECK_FOR: Duration = Duration::from_secs(86_400);
const SHORTEST_RECHECK: Duration = Duration::from_secs(1);
/// Azure shows nothing of an upload until its first flush, so a long one looks like an empty file that has settled.
const SETTLE_WHILE_EMPTY: Duration = Duration::from_secs(86_400);

/// What the notice of a write says that its writer did.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writer {
    /// There is no notice.
    Silent,
    /// It closed the file, which it may have added to.
    Closed,
    /// It put a whole file in the key's place.
    Replaced,
}

impl Rules {
    pub(super) fn seen(&mut self, entry: &mut Entry, sighting: Option<Sighting>, asked: u64, source: Source) {
        let unchanged = entry.file.as_ref().map(|file| &file.version) == sighting.as_ref().map(|seen| &seen.version);
        let on_disk = sighting.as_ref().is_some_and(|seen| seen.disk.is_some());
        if entry.touched > asked {
            // Something was learned after the request, so the answer cannot overrule it. On disk, equal versions
            // do not prove that it agrees.
            if (!unchanged || on_disk && source != Source::Probe) && entry.doubt.is_none() {
                self.suspect(entry);
            }
            return;
        }
        if unchanged && !on_disk && source != Source::Probe && entry.doubt.is_none() && entry.open.is_none() {
            return self.learn_checksum(entry, sighting.and_then(|seen| seen.checksum));
        }
        self.touch(entry);
        entry.probe_failures = 0;
        let claim = entry.doubt.take().unwrap_or_default();
        let Some(seen) = sighting else {
            let notified = claim.says == Says::Removed;
            entry.sighted = !(notified && claim.newest);
            let absence = if notified || entry.removal.is_some() { Absence::Deleted } else { Absence::Inferred };
            return self.remove(entry, found_by(source, notified), absence);
        };
        if on_disk {
            return self.seen_on_disk(entry, seen, Some(source));
        }
        if seen.progress == Progress::Writing {
            self.wait_for_writer(entry);
            entry.doubt = matches!(claim.says, Says::Replaced | Says::Closed).then_some(claim);
            return;
        }
        let confirmed = matches!(claim.says, Says::Replaced | Says::Closed)
            && claim.version.as_ref().is_none_or(|version| *version == seen.version);
        let opened_by_notice = entry.open.as_ref().is_some_and(|open| open.by_notice);
        if confirmed && claim.newest && claim.time >= seen.modified_at {
            entry.sighted = false;
        } else if (!unchanged && !opened_by_notice) || claim.says != Says::Nothing {
            entry.sighted = true;
        }
        if unchanged {
            self.seen_unchanged(entry, seen, confirmed.then_some(claim));
        } else if has_returned(entry, &seen) {
            entry.sighted = true;
            self.bring_back(entry, found_by(source, false));
        } else {
            self.seen_changed(entry, seen, claim, confirmed, source);
        }
    }

    /// Azure's notices have no checksum, and one is needed to know new metadata from new bytes later.
    fn learn_checksum(&self, entry: &mut Entry, checksum: Option<u32>) {
        if let Some(file) = entry.file.as_mut().filter(|file| file.checksum.is_none() && checksum.is_some()) {
            file.checksum = checksum;
            self.touch(entry);
        }
    }

    /// Looks again ever less often, in case the end of the write sends no notice.
    pub(super) fn wait_for_writer(&self, entry: &mut Entry) {
        let open = entry.open.get_or_insert(Open { since: self.now, by_notice: true, ..Open::default() });
        let waited = self.now.since(open.since);
        entry.probe_at = Some(self.now + waited.min(self.policy.settle).max(SHORTEST_RECHECK));
    }

    fn seen_unchanged(&mut self, entry: &mut Entry, seen: Sighting, confirmed: Option<Claim>) {
        entry.open = None;
        entry.incoming.clear();
        entry.moved_away = false;
        let Some(file) = &mut entry.file else { return };
        let written_again = seen.modified_at > file.modified_at;
        file.modified_at = file.modified_at.max(seen.modified_at);
        file.checksum = seen.checksum.or(file.checksum);
        if seen.tag.is_some() && seen.tag != file.tag {
            file.previous_tag = file.tag.or(file.previous_tag);
            file.tag = seen.tag;
        }
        file.unclosed &= confirmed.is_none() || seen.appendable;
        let age = self.now.since(file.discovered_at);
        let rechecks = file.unclosed && self.policy.rechecks && age < RECHECK_FOR;
        entry.probe_at = rechecks.then(|| self.now + age.max(self.policy.settle).max(SHORTEST_RECHECK));
        if !written_again && confirmed.is_some_and(|claim| self.may_promote(file, claim.time)) {
            file.promoted = Some(self.log(Kind::Created, file, FoundBy::Notification, Audience::SkipsExisting));
        }
        // Times are coarse, so a delete placed by its time alone counts only if there was a write since the arrival.
        let placed =
            entry.removal.as_ref().is_some_and(|removal| removal.sequencer.is_some()) && file.arrival_time.is_none();
        if placed || written_again || file.was_written_since_arrival() {
            self.arrive_late(entry, true);
        }
        entry.removal.take_if(|removal| removal.tag.is_none());
    }

    /// `confirmed` says that `claim` is the notice of this very version.
    fn seen_changed(&mut self, entry: &mut Entry, seen: Sighting, claim: Claim, confirmed: bool, source: Source) {
        let earlier = entry.open.take();
        let first_sight = source == Source::FirstListing && earlier.is_none() && entry.file.is_none();
        let found_by = match &earlier {
            Some(open) if open.closed && open.is_at(&seen.version) => FoundBy::Notification,
            Some(open) if !open.by_notice && !confirmed => FoundBy::Listing,
            _ => found_by(source, confirmed),
        };
        let was_waiting = earlier.is_some();
        let mut open = self.follow(earlier, &seen, source, first_sight);
        // Even a notice of a version that is gone again tells how the announced file ended.
        open.anew |= claim.says == Says::Replaced;
        open.extends |= claim.says == Says::Closed;
        if confirmed {
            (open.closed, open.existing, open.missed) = (true, false, false);
        }
        entry.open = Some(open.clone());

        let relation = relation_in_bucket(entry, &seen, Writer::Silent);
        if self.restamp_if_same_bytes(entry, &seen, relation) {
            return;
        }
        let came_finished = seen.progress == Progress::Finished || source == Source::Rename;
        let finished = open.closed || (came_finished && !open.by_notice);
        let completes = open.closed && entry.file.as_ref().is_some_and(|file| file.unclosed);
        let grew_after_rename = entry.incoming.iter().any(|incoming| incoming.writes == WritesSince::OnlyAppends);
        let must_settle = !finished || (relation == Relation::Growth && !completes) || grew_after_rename;
        if must_settle && !self.has_settled(entry, &seen, finished) {
            return;
        }
        let finding = Finding {
            moved: take_moved_in_bucket(entry, &seen),
            sequenced: !entry.sighted && confirmed && claim.newest,
            // Rewrites of old files are far more common than writers who were idle when the location was enabled.
            unclosed: !finished && (!first_sight || seen.appendable),
            existing: open.existing,
            missed: open.missed,
            ..Finding::new(relation, found_by)
        };
        let is_recent = self.now.since(seen.written_at) < RECHECK_FOR;
        let rechecks = finding.unclosed && self.policy.rechecks && (was_waiting || seen.appendable && is_recent);
        entry.sighted = !finding.sequenced;
        self.announce(entry, seen, finding);
        if was_waiting && open.only_settles() && source == Source::Probe {
            self.awaited_through = self.head;
        }
        if rechecks {
            entry.probe_at = Some(self.now + self.policy.settle.max(SHORTEST_RECHECK));
        }
    }

    /// The open write, brought up to `seen`. A version that is new starts its settling afresh.
    pub(super) fn follow(&self, earlier: Option<Open>, seen: &Sighting, source: Source, first_sight: bool) -> Open {
        let version = Some(seen.version.clone());
        match earlier {
            Some(open) if open.version == version => open,
            Some(open) => {
                let since = seen.written_at.max(open.since).min(self.now);
                Open { version, since, existing: false, closed: false, stays_empty: false, ..open }
            }
            None => Open {
                version,
                since: seen.written_at.min(self.now),
                existing: first_sight && self.predates_enabling(seen),
                missed: source == Source::Reconciliation,
                ..Open::default()
            },
        }
    }

    /// If the open write has not, this also sets the time of the next look.
    fn has_settled(&self, entry: &mut Entry, seen: &Sighting, finished: bool) -> bool {
        let Some(open) = &mut entry.open else { return true };
        if !finished && open.by_notice && self.policy.waits_for_close && !seen.appendable {
            entry.probe_at = None;
            return false;
        }
        let settled_at = open.since + self.policy.settle;
        if self.now < settled_at {
            entry.probe_at = Some(settled_at);
            return false;
        }
        let given_up_at = open.since + SETTLE_WHILE_EMPTY;
        if !finished && seen.size == 0 && self.now < given_up_at {
            open.stays_empty = true;
            let pause = (self.now.since(open.since) / 4).max(self.policy.settle).max(SHORTEST_RECHECK);
            entry.probe_at = Some(given_up_at.min(self.now + pause));
            return false;
        }
        true
    }

    /// The same bytes written again, or new metadata, are no event. Answers whether `seen` was that.
    pub(super) fn restamp_if_same_bytes(&self, entry: &mut Entry, seen: &Sighting, relation: Relation) -> bool {
        let Some(file) = &mut entry.file else { return false };
        let same_bytes = seen.checksum.is_some() && file.checksum == seen.checksum && file.size == seen.size;
        if !same_bytes || relation != Relation::Overwrite || !entry.incoming.is_empty() {
            return false;
        }
        file.version.clone_from(&seen.version);
        file.modified_at = seen.modified_at;
        file.restamped = true;
        (file.previous_tag, file.tag) = (file.tag, seen.tag);
        (entry.open, entry.doubt, entry.probe_at) = (None, None, None);
        true
    }

    /// A time in whole seconds cannot place a file within the second of enabling. Such a file is taken for an
    /// arrival, unless the listing saw it straight away.
    fn predates_enabling(&self, seen: &Sighting) -> bool {
        let ambiguous = seen.written_at == self.enabled_at.whole_second();
        seen.written_at <= self.enabled_at && (!ambiguous || self.now < self.enabled_at + Duration::from_secs(1))
    }
}

/// A bucket's bytes are not read, so growth is told from what its writer did.
pub(super) fn relation_in_bucket(entry: &Entry, seen: &Sighting, writer: Writer) -> Relation {
    let Some(old) = &entry.file else { return Relation::New };
    let deleted = entry.removal.as_ref().is_some_and(|it| emptied_key(it, entry, old.tag, seen.modified_at, true));
    let was_empty = old.size == 0 && seen.size > 0;
    if deleted || was_empty {
        return Relation::New;
    }
    let creation_times: Option<(Time, Time)> = old.created_at.zip(seen.created_at);
    let made_anew = writer == Writer::Replaced
        || entry.incoming.iter().any(|incoming| !incoming.has_left)
        || entry.open.as_ref().is_some_and(|open| open.anew)
        || creation_times.is_some_and(|(old, new)| old != new);
    let can_grow = old.unclosed
        || seen.appendable
        || writer == Writer::Closed
        || entry.open.as_ref().is_some_and(|open| open.extends);
    // Cleanup may have removed it, and then only its creation time shows that it is still the same file.
    let may_be_removed = entry.condemned && creation_times.is_none();
    if seen.size > old.size && can_grow && !made_anew && !may_be_removed {
        return Relation::Growth;
    }
    if entry.condemned { Relation::New } else { Relation::Overwrite }
}

/// The same bytes written again keep their ETag on S3, but not their time.
fn has_returned(entry: &Entry, seen: &Sighting) -> bool {
    let Some(departed) = entry.departed.as_ref().filter(|departed| departed.may_return) else { return false };
    let unchanged = departed.file.version == seen.version && seen.modified_at <= departed.file.modified_at;
    unchanged && entry.incoming.is_empty()
}

pub(super) fn found_by(source: Source, confirms_notice: bool) -> FoundBy {
    match source {
        _ if confirms_notice => FoundBy::Notification,
        Source::Probe => FoundBy::Probe,
        _ => FoundBy::Listing,
    }
}
