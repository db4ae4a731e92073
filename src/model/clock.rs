//! The source of every stored or scheduled time, so that tests can set it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;

use super::Time;

/// The wall clock can jump, so long sleeps look at it again this often.
const LONGEST_NAP: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default)]
pub struct Clock {
    manual: Option<Arc<watch::Sender<Time>>>,
}

impl Clock {
    pub fn system() -> Clock {
        Clock::default()
    }

    /// A clock that moves only when told to.
    pub fn manual(start: Time) -> Clock {
        Clock { manual: Some(Arc::new(watch::Sender::new(start))) }
    }

    pub fn now(&self) -> Time {
        self.manual.as_ref().map_or_else(|| SystemTime::now().into(), |time| *time.borrow())
    }

    /// # Panics
    /// On the system clock.
    pub fn set(&self, time: Time) {
        self.manual.as_ref().expect("only a manual clock can be set").send_replace(time);
    }

    pub fn advance(&self, duration: Duration) {
        self.set(self.now() + duration);
    }

    pub async fn sleep_until(&self, deadline: Time) {
        if let Some(time) = &self.manual {
            let _ = time.subscribe().wait_for(|now| *now >= deadline).await;
            return;
        }
        while self.now() < deadline {
            tokio::time::sleep(deadline.since(self.now()).min(LONGEST_NAP)).await;
        }
    }

    /// Unlike a deadline, this ends early if the clock is set back.
    pub async fn sleep(&self, duration: Duration) {
        let start = self.now();
        match &self.manual {
            Some(time) => drop(time.subscribe().wait_for(|now| *now >= start + duration || *now < start).await),
            None => tokio::time::sleep(duration).await,
        }
    }
}
