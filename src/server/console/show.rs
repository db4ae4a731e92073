//! How values read on a page.

use std::time::SystemTime;

use crate::model::Time;
use crate::model::wire::label;

pub trait Count {
    fn grouped(&self) -> String;
    fn bytes(&self) -> String;
    fn files(&self) -> String;
    fn seconds(&self) -> String;
}

impl Count for u64 {
    fn files(&self) -> String {
        format!("{} file{}", self.grouped(), if *self == 1 { "" } else { "s" })
    }

    fn seconds(&self) -> String {
        match *self {
            seconds @ 0..120 => format!("{seconds} s"),
            seconds @ 120..7200 => format!("{} min", seconds / 60),
            seconds @ 7200..172_800 => format!("{} h", (seconds + 1800) / 3600),
            seconds => format!("{} days", (seconds + 43_200) / 86_400),
        }
    }

    fn grouped(&self) -> String {
        indicatif::HumanCount(*self).to_string()
    }

    fn bytes(&self) -> String {
        indicatif::HumanBytes(*self).to_string()
    }
}

pub trait Relative {
    /// Such as "3 min ago" or "in 23 h".
    fn relative(&self) -> String;
}

impl Relative for Time {
    fn relative(&self) -> String {
        let now = Time::from(SystemTime::now());
        let seconds = now.since(*self).max(self.since(now)).as_secs();
        if seconds < 2 {
            return "just now".into();
        }
        let amount = seconds.seconds();
        if *self > now { format!("in {amount}") } else { format!("{amount} ago") }
    }
}

pub trait Word {
    /// A state's name in JSON, which is also its class in the style sheet.
    fn word(&self) -> String;
}

impl<T: serde::Serialize> Word for T {
    fn word(&self) -> String {
        label(self)
    }
}
