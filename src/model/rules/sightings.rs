//! What a listing row or a probe does to an entry.

use std::time::Duration;

use super::{Evidence, Finding, Rules, Source};
use crate::model::entry::{Audience, Claim, Entry, Open, Says};
use crate::model::notice::{Progress, Sighting};
use crate::model::wire::{FoundBy, Kind};

/// After this, growth of an unclosed file is left to the daily listing.
const RECHECK_FOR: Duration = Duration::from_secs(86_400);
const SHORTEST_RECHECK: Duration = Duration::from_secs(1);

impl Rules {
    pub(super) fn seen(&mut self, entry: &mut Entry, sighting: Option<Sighting>, asked: u64, source: Source) {
        let unchanged = entry.file.as_ref().map(|file| &file.version) == sighting.as_ref().map(|seen| &seen.version);
        if entry.touched > asked {
            // Something was learned after the request, so the answer cannot overrule it.
            if !unchanged && entry.doubt.is_none() {
                self.apply(entry, Evidence::Suspect);
            }
            return;
        }
        if unchanged && source != Source::Probe && entry.doubt.is_none() && entry.open.is_none() {
            return;
        }
        self.touch(entry);
        let claim = entry.doubt.take().unwrap_or_default();
        let Some(seen) = sighting else {
            entry.sighted = !(claim.says == Says::Removed && claim.newest);
            return self.remove(entry, found_by(source, claim.says == Says::Removed));
        };
        if seen.progress == Progress::Writing {
            return self.keep_waiting(entry, claim);
        }
        let confirmed = matches!(claim.says, Says::Replaced | Says::Closed)
            && claim.version.as_ref().is_none_or(|version| *version == seen.version);
        if confirmed && claim.newest && claim.time >= seen.modified_at {
            entry.sighted = false;
        } else if !unchanged && entry.open.as_ref().is_none_or(|open| !open.by_notice) || claim.says != Says::Nothing {
            entry.sighted = true;
        }
        if unchanged {
            self.seen_unchanged(entry, seen, confirmed.then_some(claim));
        } else {
            self.seen_changed(entry, seen, confirmed.then_some(claim), source);
        }
    }

    fn keep_waiting(&self, entry: &mut Entry, claim: Claim) {
        let blank =
            Open { version: None, since: self.now, by_notice: true, anew: false, existing: false, missed: false };
        let waited = self.now.since(entry.open.get_or_insert(blank).since);
        entry.probe_at = Some(self.now + waited.min(self.policy.settle).max(SHORTEST_RECHECK));
        entry.doubt = matches!(claim.says, Says::Replaced | Says::Closed).then_some(claim);
    }

    fn seen_unchanged(&mut self, entry: &mut Entry, seen: Sighting, confirmed: Option<Claim>) {
        entry.open = None;
        let Some(file) = &mut entry.file else { return };
        let written_again = seen.modified_at > file.modified_at;
        file.modified_at = file.modified_at.max(seen.modified_at);
        if seen.tag.is_some() && seen.tag != file.tag {
            file.previous_tag = file.tag.or(file.previous_tag);
            file.tag = seen.tag;
        }
        file.unclosed &= confirmed.is_none();
        let age = self.now.since(file.discovered_at);
        let rechecks = file.unclosed && self.policy.rechecks && age < RECHECK_FOR;
        entry.probe_at = rechecks.then(|| self.now + age.max(self.policy.settle).max(SHORTEST_RECHECK));
        if !written_again && confirmed.is_some_and(|claim| self.may_promote(file, claim.time)) {
            file.promoted = Some(self.log(Kind::Created, file, FoundBy::Notification, Audience::SkipsExisting));
        }
        // Times are coarse, so a delete placed by its time alone counts only if there was a write since the arrival.
        let placed =
            entry.removal.as_ref().is_some_and(|removal| removal.sequencer.is_some()) && file.arrival_time.is_none();
        if placed || written_again || file.written > file.arrival {
            self.arrive_late(entry, true);
        }
        entry.removal.take_if(|removal| removal.tag.is_none());
    }

    fn seen_changed(&mut self, entry: &mut Entry, seen: Sighting, confirmed: Option<Claim>, source: Source) {
        let earlier = entry.open.clone();
        let by_notice = earlier.as_ref().is_some_and(|open| open.by_notice);
        let finished = confirmed.is_some() || seen.progress == Progress::Finished && !by_notice;
        let same_as_before = earlier.as_ref().filter(|open| open.version.as_ref() == Some(&seen.version));
        let since = match (same_as_before, &earlier) {
            (Some(open), _) => open.since,
            (None, Some(open)) => seen.written_at.max(open.since).min(self.now),
            (None, None) => seen.written_at.min(self.now),
        };
        let first_sight = source == Source::FirstListing && earlier.is_none() && entry.file.is_none();
        let existing = confirmed.is_none()
            && (same_as_before.is_some_and(|open| open.existing) || first_sight && self.predates_enabling(&seen));
        let missed =
            confirmed.is_none() && earlier.as_ref().map_or(source == Source::Reconciliation, |open| open.missed);

        let waits_for_close = by_notice && self.policy.waits_for_close;
        let settled = !waits_for_close && self.now >= since + self.policy.settle;
        if !(finished || settled || source == Source::Rename && !by_notice) {
            let anew = earlier.is_some_and(|open| open.anew);
            entry.open = Some(Open { version: Some(seen.version), since, by_notice, anew, existing, missed });
            entry.probe_at = (!waits_for_close).then(|| since + self.policy.settle);
            return;
        }
        let found_by = match &earlier {
            Some(open) if !open.by_notice && confirmed.is_none() => FoundBy::Listing,
            _ => found_by(source, confirmed.is_some()),
        };
        let finding = Finding {
            sequenced: !entry.sighted && confirmed.as_ref().is_some_and(|claim| claim.newest),
            replaced: confirmed.is_some_and(|claim| claim.says == Says::Replaced),
            // Rewrites of old files are far more common than writers who were idle when the location was enabled.
            unclosed: !finished && !first_sight,
            existing,
            missed,
            ..Finding::by(found_by)
        };
        entry.sighted = !finding.sequenced;
        self.announce(entry, seen, finding);
        if finding.unclosed && earlier.is_some() && self.policy.rechecks {
            entry.probe_at = Some(self.now + self.policy.settle.max(SHORTEST_RECHECK));
        }
    }

    /// A time in whole seconds cannot place a file within the second of enabling. Such a file is taken for an
    /// arrival, unless the listing saw it straight away.
    fn predates_enabling(&self, seen: &Sighting) -> bool {
        let ambiguous = seen.written_at == self.enabled_at.whole_second();
        seen.written_at <= self.enabled_at && (!ambiguous || self.now < self.enabled_at + Duration::from_secs(1))
    }
}

fn found_by(source: Source, confirms_notice: bool) -> FoundBy {
    match source {
        _ if confirms_notice => FoundBy::Notification,
        Source::Probe => FoundBy::Probe,
        _ => FoundBy::Listing,
    }
}
