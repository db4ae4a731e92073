//! When a trigger's next run is due. Pure: the same times give the same answer, before and after a restart.

use std::time::Duration;

use crate::model::Time;
use crate::model::wire::TriggerOptions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaited {
    Quiet,
    Cooldown,
}

/// `first` and `last` are when the pending files were discovered; `finished_at` is the end of the last run.
pub fn due(options: &TriggerOptions, (first, last): (Time, Time), finished_at: Option<Time>) -> (Time, Awaited) {
    // Without a wait there is nothing to count, which matters if the clock has been set back.
    let after =
        |time: Time, seconds: f64| if seconds > 0.0 { time + Duration::from_secs_f64(seconds) } else { Time(0) };
    let overdue = options.max_wait_seconds.map_or(Time::NEVER, |seconds| after(first, seconds));
    let quiet = after(last, options.wait_after_last_change_seconds).min(overdue);
    let cooled = finished_at.map_or(Time(0), |time| after(time, options.min_time_between_triggers_seconds));
    if cooled > quiet { (cooled, Awaited::Cooldown) } else { (quiet, Awaited::Quiet) }
}
