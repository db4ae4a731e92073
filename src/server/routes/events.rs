//! Reading a path.

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Json};

use crate::model::wire::*;
use crate::server::App;
use crate::server::extract::Query;
use crate::service::Access;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new().routes(routes!(events)).routes(routes!(files)).routes(routes!(explain))
}

/// Read a feed of events
#[utoipa::path(get, path = "/v1/events", params(EventsQuery), responses((status = 200, body = EventPage)))]
async fn events(access: Access, Query(query): Query<EventsQuery>) -> Answer<EventPage> {
    access.events(query).await.map(Json)
}

/// List the files that are there now
#[utoipa::path(get, path = "/v1/files", params(FilesQuery), responses((status = 200, body = FilePage)))]
async fn files(access: Access, Query(query): Query<FilesQuery>) -> Answer<FilePage> {
    access.files(query).await.map(Json)
}

/// Explain one file
#[utoipa::path(get, path = "/v1/explain", params(ExplainQuery), responses((status = 200, body = Explanation)))]
async fn explain(access: Access, Query(query): Query<ExplainQuery>) -> Answer<Explanation> {
    access.explain(&query.url).await.map(Json)
}
