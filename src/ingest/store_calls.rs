//! Calls to a location's store, and what health says while they go unanswered.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;

use super::{Call, Location, Part};
use crate::model::disk::Fingerprint;
use crate::model::notice::Sighting;

/// A large page can be slow, so a store that has answered before gets longer.
const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(4);
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

impl Location {
    /// A call that hangs fails only after its time limit and its retries, which is too late for health.
    pub(super) async fn timed<T>(&self, call: impl Future<Output = T>) -> T {
        let answers = self.vitals.answers.load(Relaxed);
        let patience = if answers == 0 { FIRST_ANSWER_WITHIN } else { ANSWER_WITHIN };
        let mut call = std::pin::pin!(call);
        let answer = match tokio::time::timeout(patience, &mut call).await {
            Ok(answer) => answer,
            Err(_) => {
                if self.vitals.answers.load(Relaxed) == answers {
                    let cause = format!("{} has not answered for {} seconds", self.config.root, patience.as_secs());
                    self.set_trouble(Part::Unanswered, Some(cause));
                }
                call.await
            }
        };
        self.vitals.answers.fetch_add(1, Relaxed);
        self.set_trouble(Part::Unanswered, None);
        answer
    }

    pub(super) async fn probe(&self, key: &str, earlier: Vec<Fingerprint>) -> Result<Option<Sighting>> {
        self.vitals.count(Call::Probe);
        self.timed(self.connection.store.probe_against(key, earlier)).await
    }
}
