//! Locations.

use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Json, finished_or_started};
use crate::model::Result;
use crate::model::wire::*;
use crate::server::App;
use crate::server::extract::{Body, Path, Query, RawBody, Sender};
use crate::service::Access;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(locations))
        .routes(routes!(location))
        .routes(routes!(reconcile))
        .routes(routes!(check))
        .routes(routes!(quarantine))
        .routes(routes!(setup))
        .routes(routes!(teardown))
        .routes(routes!(purge))
        .routes(routes!(notifications))
}

/// List the locations
#[utoipa::path(get, path = "/v1/locations", responses((status = 200, body = Locations)))]
async fn locations(access: Access) -> Answer<Locations> {
    access.locations().await.map(Json)
}

/// Show a location
#[utoipa::path(
    get, path = "/v1/locations/{name}",
    params(("name" = String, Path)),
    responses((status = 200, body = LocationStatus))
)]
async fn location(access: Access, Path(name): Path<String>) -> Answer<LocationStatus> {
    access.location(&name).await.map(Json)
}

/// List the whole location now
#[utoipa::path(
    post, path = "/v1/locations/{name}/reconcile",
    params(("name" = String, Path), ReconcileQuery),
    responses((status = 200, body = Reconciled), (status = 202, body = Done))
)]
async fn reconcile(access: Access, Path(name): Path<String>, Query(query): Query<ReconcileQuery>) -> Result<Response> {
    Ok(finished_or_started(access.reconcile(&name, query.wait).await?, "a listing was requested"))
}

/// Test the connection
#[utoipa::path(
    post, path = "/v1/locations/{name}/check",
    params(("name" = String, Path), CheckQuery),
    responses((status = 200, body = Checks))
)]
async fn check(access: Access, Path(name): Path<String>, Query(query): Query<CheckQuery>) -> Answer<Checks> {
    access.check(&name, query.probe).await.map(Json)
}

/// List the messages that could not be understood
#[utoipa::path(
    get, path = "/v1/locations/{name}/quarantine",
    params(("name" = String, Path)),
    responses((status = 200, body = Quarantine))
)]
async fn quarantine(access: Access, Path(name): Path<String>) -> Answer<Quarantine> {
    access.quarantine(&name).await.map(Json)
}

/// Make the queue and its route
#[utoipa::path(
    post, path = "/v1/locations/{name}/setup",
    params(("name" = String, Path), SetupQuery),
    responses((status = 200, body = Plan))
)]
async fn setup(access: Access, Path(name): Path<String>, Query(query): Query<SetupQuery>) -> Answer<Plan> {
    access.set_up(&name, query.dry_run).await.map(Json)
}

/// Remove the queue and its route
#[utoipa::path(
    post, path = "/v1/locations/{name}/teardown",
    params(("name" = String, Path)),
    responses((status = 200, body = Done))
)]
async fn teardown(access: Access, Path(name): Path<String>) -> Answer<Done> {
    access.tear_down(&name).await.map(Json)
}

/// Delete the data of a location that has left the configuration
#[utoipa::path(post, path = "/v1/purge", request_body = PurgeRequest, responses((status = 200, body = Done)))]
async fn purge(access: Access, Body(body): Body<PurgeRequest>) -> Answer<Done> {
    access.purge(&body.url).await.map(Json)
}

/// Deliver one notification; the answer follows its commit
#[utoipa::path(
    post, path = "/v1/locations/{name}/notifications",
    params(("name" = String, Path)),
    request_body = Object,
    responses((status = 200, body = Done))
)]
async fn notifications(Sender(access): Sender, Path(name): Path<String>, RawBody(body): RawBody) -> Answer<Done> {
    access.notify(&name, &body).await.map(Json)
}
