//! Bounds the calls that are under way, so that waiting readers never take the descriptors that the queues need.

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::header;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

use crate::model::Error;

const MAX_CALLS: u64 = 20_000;
/// A full service is not a dead one.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

pub(super) fn limit(router: Router) -> Router {
    let most = getrlimit(Resource::Nofile).current.map_or(MAX_CALLS, |files| (files / 2).min(MAX_CALLS));
    let calls = Arc::new(Semaphore::new(most as usize));
    router.layer(from_fn(move |request: Request, next: Next| {
        let place = calls.clone().try_acquire_owned();
        async move {
            if place.is_ok() || PROBES.contains(&request.uri().path()) {
                let response = next.run(request).await;
                drop(place);
                return response;
            }
            let refusal = Error::unavailable(format!("{most} calls are under way, which is the limit"))
                .hint(format!("Try again shortly. The limit is half of `ulimit -Hn`, up to {MAX_CALLS}."));
            ([(header::CONNECTION, "close")], refusal).into_response()
        }
    }))
}
