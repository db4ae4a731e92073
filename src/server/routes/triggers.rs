//! Triggers.

use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Json};

use crate::model::wire::*;
use crate::server::App;
use crate::server::extract::{Body, Path, Query};
use crate::service::Access;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(triggers))
        .routes(routes!(trigger, put_trigger, delete_trigger))
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(run_now))
        .routes(routes!(retry_trigger))
        .routes(routes!(trigger_files))
        .routes(routes!(runs))
        .routes(routes!(run))
        .routes(routes!(run_files))
        .routes(routes!(complete))
}

/// List the triggers
#[utoipa::path(get, path = "/v1/triggers", responses((status = 200, body = Triggers)))]
async fn triggers(access: Access) -> Answer<Triggers> {
    access.triggers().await.map(Json)
}

/// Show a trigger and what it waits for
#[utoipa::path(
    get, path = "/v1/triggers/{name}",
    params(("name" = String, Path)),
    responses((status = 200, body = TriggerStatus))
)]
async fn trigger(access: Access, Path(name): Path<String>) -> Answer<TriggerStatus> {
    access.trigger(&name).await.map(Json)
}

/// Create a trigger, or replace its options
#[utoipa::path(
    put, path = "/v1/triggers/{name}",
    params(("name" = String, Path)),
    request_body = TriggerOptions,
    responses((status = 200, body = TriggerStatus))
)]
async fn put_trigger(
    access: Access,
    Path(name): Path<String>,
    Body(body): Body<TriggerOptions>,
) -> Answer<TriggerStatus> {
    access.put_trigger(&name, body).await.map(Json)
}

/// Delete a trigger
#[utoipa::path(
    delete, path = "/v1/triggers/{name}",
    params(("name" = String, Path)),
    responses((status = 200, body = Done))
)]
async fn delete_trigger(access: Access, Path(name): Path<String>) -> Answer<Done> {
    access.delete_trigger(&name).await.map(Json)
}

/// Pause a trigger
#[utoipa::path(
    post, path = "/v1/triggers/{name}/pause",
    params(("name" = String, Path)),
    responses((status = 200, body = TriggerStatus))
)]
async fn pause(access: Access, Path(name): Path<String>) -> Answer<TriggerStatus> {
    access.set_paused(&name, true).await.map(Json)
}

/// Resume a trigger
#[utoipa::path(
    post, path = "/v1/triggers/{name}/resume",
    params(("name" = String, Path)),
    responses((status = 200, body = TriggerStatus))
)]
async fn resume(access: Access, Path(name): Path<String>) -> Answer<TriggerStatus> {
    access.set_paused(&name, false).await.map(Json)
}

/// Start a run now
#[utoipa::path(
    post, path = "/v1/triggers/{name}/run",
    params(("name" = String, Path)),
    responses((status = 200, body = Done))
)]
async fn run_now(access: Access, Path(name): Path<String>) -> Answer<Done> {
    access.run_trigger(&name).await.map(Json)
}

/// Put parked files into the next run
#[utoipa::path(
    post, path = "/v1/triggers/{name}/retry",
    params(("name" = String, Path)),
    responses((status = 200, body = Affected))
)]
async fn retry_trigger(access: Access, Path(name): Path<String>) -> Answer<Affected> {
    access.retry_trigger(&name).await.map(Json)
}

/// List a trigger's files and their states
#[utoipa::path(
    get, path = "/v1/triggers/{name}/files",
    params(("name" = String, Path), StreamFilesQuery),
    responses((status = 200, body = StreamFilePage))
)]
async fn trigger_files(
    access: Access,
    Path(name): Path<String>,
    Query(query): Query<StreamFilesQuery>,
) -> Answer<StreamFilePage> {
    access.trigger_files(&name, query).await.map(Json)
}

/// List the latest runs
#[utoipa::path(
    get, path = "/v1/triggers/{name}/runs",
    params(("name" = String, Path)),
    responses((status = 200, body = Runs))
)]
async fn runs(access: Access, Path(name): Path<String>) -> Answer<Runs> {
    access.runs(&name).await.map(Json)
}

/// Show a run
#[utoipa::path(
    get, path = "/v1/triggers/{name}/runs/{id}",
    params(("name" = String, Path), ("id" = u64, Path)),
    responses((status = 200, body = Run))
)]
async fn run(access: Access, Path((name, id)): Path<(String, u64)>) -> Answer<Run> {
    access.run(&name, id).map(Json)
}

/// List a run's files
#[utoipa::path(
    get, path = "/v1/triggers/{name}/runs/{id}/files",
    params(("name" = String, Path), ("id" = u64, Path), RunFilesQuery),
    responses((status = 200, body = FilePage))
)]
async fn run_files(
    access: Access,
    Path((name, id)): Path<(String, u64)>,
    Query(query): Query<RunFilesQuery>,
) -> Answer<FilePage> {
    access.run_files(&name, id, query).await.map(Json)
}

/// Report the end of a webhook's work
#[utoipa::path(
    post, path = "/v1/triggers/{name}/runs/{id}/complete",
    params(("name" = String, Path), ("id" = u64, Path)),
    request_body = Completion,
    responses((status = 200, body = Done))
)]
async fn complete(access: Access, Path((name, id)): Path<(String, u64)>, Body(body): Body<Completion>) -> Answer<Done> {
    access.complete_run(&name, id, body).await.map(Json)
}
