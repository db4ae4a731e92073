//! Bounds the calls that wait for news, so that they leave descriptors for the queues and for every other call.

use std::sync::Arc;

use axum::Router;
use axum::extract::{MatchedPath, Request};
use axum::http::header;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

use crate::model::Error;

const MAX_READERS: usize = 20_000;
const MAX_STRANGERS: usize = 1024;
const LONG_POLLS: [&str; 2] = ["/v1/events", "/v1/streams/{name}/next"];

/// How the limit on open files is shared out. At least a quarter of it is left to the queues, the stores and the jobs.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub readers: usize,
    /// Connections that have not shown a token.
    pub strangers: usize,
    pub connections: usize,
}

impl Limits {
    pub fn of_this_process() -> Limits {
        let files = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
        let readers = (files / 2).min(MAX_READERS);
        let connections = readers + (files / 4).min(MAX_STRANGERS);
        Limits { readers, strangers: connections.min(MAX_STRANGERS), connections }
    }
}

pub(super) fn limit(router: Router, limits: Limits) -> Router {
    let most = limits.readers;
    let readers = Arc::new(Semaphore::new(most));
    router.route_layer(from_fn(move |route: MatchedPath, request: Request, next: Next| {
        let place = LONG_POLLS.contains(&route.as_str()).then(|| readers.clone().try_acquire_owned()).transpose();
        async move {
            if let Ok(_held_until_answered) = place {
                return next.run(request).await;
            }
            let refusal = Error::unavailable(format!("{most} readers are waiting, which is the limit"))
                .hint(format!("Try again shortly. The limit is half of `ulimit -Hn`, up to {MAX_READERS}."));
            ([(header::CONNECTION, "close")], refusal).into_response()
        }
    }))
}
