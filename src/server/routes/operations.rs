//! Looking after the service as a whole.

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use tokio_util::io::ReaderStream;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Json};
use crate::model::wire::Done;
use crate::model::{Error, Result};
use crate::server::App;
use crate::service::Access;

pub fn routes() -> OpenApiRouter<App> {
    let probes = OpenApiRouter::new().routes(routes!(healthz)).routes(routes!(readyz));
    probes.routes(routes!(metrics)).routes(routes!(reload)).routes(routes!(backup))
}

/// Whether the process answers
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, body = Done)))]
async fn healthz() -> Json<Done> {
    Json(Done::new("alive"))
}

/// Whether the cache is open, whatever the locations are doing
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, body = Done)))]
async fn readyz(State(app): State<App>) -> Answer<Done> {
    if app.service.is_ready() { Ok(Json(Done::new("ready"))) } else { Err(Error::unavailable("the cache is not open")) }
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", responses((status = 200, content_type = "application/openmetrics-text")))]
async fn metrics(access: Access) -> Result<impl IntoResponse> {
    Ok((
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")],
        access.metrics().await?,
    ))
}

/// Read the configuration file again
#[utoipa::path(post, path = "/v1/reload", responses((status = 200, body = Done)))]
async fn reload(access: Access) -> Answer<Done> {
    access.reload().await.map(Json)
}

/// Download a consistent copy of everything stored
#[utoipa::path(get, path = "/v1/backup", responses((status = 200, content_type = "application/octet-stream")))]
async fn backup(access: Access) -> Result<impl IntoResponse> {
    let file = access.back_up().await?;
    let length = file.metadata().await.map_err(|error| Error::unavailable(error.to_string()))?.len();
    let headers =
        [(header::CONTENT_TYPE, "application/octet-stream".to_owned()), (header::CONTENT_LENGTH, length.to_string())];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(file, 1 << 20))))
}
