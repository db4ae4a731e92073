//! Streams.

use axum::response::Response;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Answer, Json, finished_or_started};
use crate::model::Result;
use crate::model::wire::*;
use crate::server::App;
use crate::server::extract::{Body, Path, Query};
use crate::service::Access;

pub fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(streams))
        .routes(routes!(stream, put_stream, delete_stream))
        .routes(routes!(next))
        .routes(routes!(batch))
        .routes(routes!(commit))
        .routes(routes!(renew))
        .routes(routes!(release))
        .routes(routes!(part))
        .routes(routes!(stream_files))
        .routes(routes!(retry))
        .routes(routes!(import))
        .routes(routes!(replay))
        .routes(routes!(cleanup))
}

/// List the streams
#[utoipa::path(get, path = "/v1/streams", responses((status = 200, body = Streams)))]
async fn streams(access: Access) -> Answer<Streams> {
    access.streams().await.map(Json)
}

/// Show a stream and its backlog
#[utoipa::path(
    get, path = "/v1/streams/{name}",
    params(("name" = String, Path)),
    responses((status = 200, body = StreamStatus))
)]
async fn stream(access: Access, Path(name): Path<String>) -> Answer<StreamStatus> {
    access.stream(&name).await.map(Json)
}

/// Create a stream, or replace its options
#[utoipa::path(
    put, path = "/v1/streams/{name}",
    params(("name" = String, Path)),
    request_body = StreamOptions,
    responses((status = 200, body = StreamStatus))
)]
async fn put_stream(access: Access, Path(name): Path<String>, Body(body): Body<StreamOptions>) -> Answer<StreamStatus> {
    access.put_stream(&name, body).await.map(Json)
}

/// Delete a stream and its records
#[utoipa::path(
    delete, path = "/v1/streams/{name}",
    params(("name" = String, Path)),
    responses((status = 200, body = Done))
)]
async fn delete_stream(access: Access, Path(name): Path<String>) -> Answer<Done> {
    access.delete_stream(&name).await.map(Json)
}

/// Lease the next batch
#[utoipa::path(
    post, path = "/v1/streams/{name}/next",
    params(("name" = String, Path)),
    request_body = NextRequest,
    responses((status = 200, body = Next))
)]
async fn next(access: Access, Path(name): Path<String>, Body(body): Body<NextRequest>) -> Answer<Next> {
    access.next(&name, body).await.map(Json)
}

/// Read a batch again
#[utoipa::path(
    get, path = "/v1/streams/{name}/batches/{id}",
    params(("name" = String, Path), ("id" = u64, Path)),
    responses((status = 200, body = Batch))
)]
async fn batch(access: Access, Path((name, id)): Path<(String, u64)>) -> Answer<Batch> {
    access.batch(&name, id).await.map(Json)
}

/// Commit a batch
#[utoipa::path(
    post, path = "/v1/streams/{name}/commit",
    params(("name" = String, Path)),
    request_body = CommitRequest,
    responses((status = 200, body = Done))
)]
async fn commit(access: Access, Path(name): Path<String>, Body(body): Body<CommitRequest>) -> Answer<Done> {
    access.commit(&name, body).await.map(Json)
}

/// Extend a lease
#[utoipa::path(
    post, path = "/v1/streams/{name}/renew",
    params(("name" = String, Path)),
    request_body = LeaseRequest,
    responses((status = 200, body = Lease))
)]
async fn renew(access: Access, Path(name): Path<String>, Body(body): Body<LeaseRequest>) -> Answer<Lease> {
    access.renew(&name, body).await.map(Json)
}

/// Give a batch back
#[utoipa::path(
    post, path = "/v1/streams/{name}/release",
    params(("name" = String, Path)),
    request_body = LeaseRequest,
    responses((status = 200, body = Done))
)]
async fn release(access: Access, Path(name): Path<String>, Body(body): Body<LeaseRequest>) -> Answer<Done> {
    access.release(&name, body).await.map(Json)
}

/// Take some files of a leased batch as a batch of their own
#[utoipa::path(
    post, path = "/v1/streams/{name}/part",
    params(("name" = String, Path)),
    request_body = PartRequest,
    responses((status = 200, body = Batch))
)]
async fn part(access: Access, Path(name): Path<String>, Body(body): Body<PartRequest>) -> Answer<Batch> {
    access.take_part(&name, body).await.map(Json)
}

/// List a stream's files and their states
#[utoipa::path(
    get, path = "/v1/streams/{name}/files",
    params(("name" = String, Path), StreamFilesQuery),
    responses((status = 200, body = StreamFilePage))
)]
async fn stream_files(
    access: Access,
    Path(name): Path<String>,
    Query(query): Query<StreamFilesQuery>,
) -> Answer<StreamFilePage> {
    access.stream_files(&name, query).await.map(Json)
}

/// Offer parked files again
#[utoipa::path(
    post, path = "/v1/streams/{name}/retry",
    params(("name" = String, Path)),
    request_body = RetryRequest,
    responses((status = 200, body = Affected))
)]
async fn retry(access: Access, Path(name): Path<String>, Body(body): Body<RetryRequest>) -> Answer<Affected> {
    access.retry(&name, body).await.map(Json)
}

/// Mark files as already committed
#[utoipa::path(
    post, path = "/v1/streams/{name}/import",
    params(("name" = String, Path)),
    request_body = ImportRequest,
    responses((status = 200, body = Affected))
)]
async fn import(access: Access, Path(name): Path<String>, Body(body): Body<ImportRequest>) -> Answer<Affected> {
    access.import(&name, body).await.map(Json)
}

/// Offer committed files again
#[utoipa::path(
    post, path = "/v1/streams/{name}/replay",
    params(("name" = String, Path)),
    request_body = ReplayRequest,
    responses((status = 200, body = Affected))
)]
async fn replay(access: Access, Path(name): Path<String>, Body(body): Body<ReplayRequest>) -> Answer<Affected> {
    access.replay(&name, body).await.map(Json)
}

/// Run a cleanup pass now
#[utoipa::path(
    post, path = "/v1/streams/{name}/cleanup",
    params(("name" = String, Path), CleanupQuery),
    responses((status = 200, body = CleanupReport), (status = 202, body = Done))
)]
async fn cleanup(access: Access, Path(name): Path<String>, Query(query): Query<CleanupQuery>) -> Result<Response> {
    Ok(finished_or_started(access.clean(&name, query).await?, "a cleanup pass was started"))
}
