//! Instants in milliseconds, and durations as people type them.

use std::cell::RefCell;
use std::fmt::{self, Write};
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::{Span, Timestamp, civil, tz::TimeZone};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

/// Milliseconds since 1970, written as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub i64);

impl Time {
    pub const NEVER: Time = Time(i64::MAX);

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }

    pub fn whole_second(self) -> Time {
        Time(self.0 - self.0.rem_euclid(1000))
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_millisecond(self.0).unwrap_or(if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX })
    }
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Time {
    type Output = Time;
    fn add(self, duration: Duration) -> Time {
        Time(self.0.saturating_add(millis(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;
    fn sub(self, duration: Duration) -> Time {
        Time(self.0.saturating_sub(millis(duration)))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Time {
        Time(Timestamp::try_from(time).map_or(0, Timestamp::as_millisecond))
    }
}

impl FromStr for Time {
    type Err = String;

    /// A date, or a time without an offset, is read in UTC.
    fn from_str(text: &str) -> Result<Time, String> {
        let text = text.trim();
        text.parse::<Timestamp>()
            .or_else(|_| TimeZone::UTC.to_timestamp(text.trim_end_matches(" UTC").parse::<civil::DateTime>()?))
            .map(|timestamp| Time(timestamp.as_millisecond()))
            .map_err(|_| format!("{text:?} is not a time; write it like 2027-01-31T08:00:00Z or 2027-01-31"))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.3}", self.timestamp())
    }
}

impl Serialize for Time {
    /// The files of one answer share few times, and formatting costs more than all the rest of an event.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        thread_local!(static RECENT: RefCell<[(Time, String); 2]> = RefCell::default());
        RECENT.with_borrow_mut(|recent| {
            // The one that was not used last is either the match or the one to replace.
            if recent[0].0 != *self || recent[0].1.is_empty() {
                recent.swap(0, 1);
            }
            let (time, text) = &mut recent[0];
            if time != self || text.is_empty() {
                *time = *self;
                text.clear();
                let _ = write!(text, "{self}");
            }
            serializer.serialize_str(text)
        })
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Time, D::Error> {
        deserializer.deserialize_any(TimeVisitor)
    }
}

struct TimeVisitor;

impl<'de> de::Visitor<'de> for TimeVisitor {
    type Value = Time;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a time like 2027-01-31T08:00:00Z")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Time, E> {
        text.parse().map_err(E::custom)
    }

    /// TOML has dates without quotes.
    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Time, A::Error> {
        self.visit_str(&toml::value::Datetime::deserialize(de::value::MapAccessDeserializer::new(map))?.to_string())
    }
}

/// A duration such as `30s`, `7 days` or `1 month`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ToSchema)]
#[schema(value_type = String, example = "5 minutes")]
pub struct Interval(pub Duration);

impl Interval {
    pub const fn seconds(seconds: u64) -> Interval {
        Interval(Duration::from_secs(seconds))
    }

    pub const fn days(days: u64) -> Interval {
        Interval::seconds(days * 86_400)
    }
}

/// Counted from here, one month is 30 days and twelve are 365.
const MONTHS_START: civil::Date = civil::date(2001, 4, 1);
const LONGEST: Interval = Interval::days(36_600);

impl FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Interval, String> {
        let refuse = |why: &str| format!("{text:?} {why}; write a duration like 30s, 5 minutes or 7 days");
        let trimmed = text.trim();
        if trimmed == "0" {
            return Ok(Interval::default());
        }
        if trimmed.parse::<f64>().is_ok() {
            return Err(refuse("has no unit"));
        }
        if trimmed.ends_with('M') && !trimmed.starts_with('P') {
            return Err(refuse("could mean minutes or months"));
        }
        let words = trimmed.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let span: Span = words.trim_start_matches("interval ").parse().map_err(|_| refuse("is not a duration"))?;
        let signed = span.to_duration(MONTHS_START).map_err(|_| refuse("is too long"))?;
        let interval = Interval(Duration::try_from(signed).map_err(|_| refuse("is negative"))?);
        if interval > LONGEST { Err(refuse("is longer than 100 years")) } else { Ok(interval) }
    }
}

impl fmt::Display for Interval {
    /// In the largest unit that keeps it exact.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = self.0.as_millis();
        let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second")];
        let exact =
            units.into_iter().find(|&(length, _)| total.is_multiple_of(length) && (total > 0 || length == 1000));
        let (length, unit) = exact.unwrap_or((1, "millisecond"));
        write!(formatter, "{} {unit}{}", total / length, if total == length { "" } else { "s" })
    }
}

impl Serialize for Interval {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Takes numbers too, so that they are refused with a message about the missing unit.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a duration like \"30s\" or \"7 days\"")]
enum Typed {
    Text(String),
    Number(f64),
}

impl Typed {
    fn text(self) -> String {
        match self {
            Typed::Text(text) => text,
            Typed::Number(number) => number.to_string(),
        }
    }
}

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Interval, D::Error> {
        Typed::deserialize(deserializer)?.text().parse().map_err(de::Error::custom)
    }
}

/// How long a call may wait for news: a duration or a number of seconds. Longer waits are cut to five minutes.
#[derive(Clone, Copy, Debug, Default, Serialize, ToSchema)]
#[schema(value_type = String, example = "30s")]
pub struct Wait(pub Interval);

impl Wait {
    const LONGEST: Duration = Duration::from_secs(300);

    pub fn duration(self) -> Duration {
        self.0.0.min(Self::LONGEST)
    }
}

impl<'de> Deserialize<'de> for Wait {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Wait, D::Error> {
        let text = Typed::deserialize(deserializer)?.text();
        match text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(duration) => Ok(Wait(Interval(duration))),
            None => text.parse().map(Wait).map_err(de::Error::custom),
        }
    }
}

/// How long to leave something alone that has failed so many times in a row, and that costs a billed call to try.
pub fn pause_after(failures: u32) -> Duration {
    const FIRST: Duration = Duration::from_secs(5);
    const LONGEST: Duration = Duration::from_secs(86_400);
    FIRST.saturating_mul(3_u32.saturating_pow(failures.saturating_sub(1))).min(LONGEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        let cases = [("30s", 30), (" 7  Days ", 604_800), ("2 weeks", 1_209_600), ("1 month", 2_592_000)];
        for (text, seconds) in cases.into_iter().chain([("interval 1 hour", 3600), ("1h30m", 5400), ("PT5M", 300)]) {
            assert_eq!(text.parse(), Ok(Interval::seconds(seconds)), "{text}");
            assert_eq!(Interval::seconds(seconds).to_string().parse(), Ok(Interval::seconds(seconds)));
        }
    }

    #[test]
    fn ambiguous_durations_are_refused_with_the_cause() {
        for (text, cause) in [("7", "no unit"), ("1M", "minutes or months"), ("-1s", "negative"), ("soon", "not a")] {
            assert!(text.parse::<Interval>().unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn times_without_an_offset_are_utc() {
        for text in ["2027-01-02", "2027-01-02 00:00:00", "2027-01-02T01:00:00+01:00", "2027-01-02 00:00:00.000 UTC"] {
            assert_eq!(text.parse::<Time>().unwrap().to_string(), "2027-01-02T00:00:00.000Z");
        }
    }
}
