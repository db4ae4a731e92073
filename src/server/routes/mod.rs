//! The HTTP interface. The OpenAPI document is generated from these handlers.

mod events;
mod locations;
mod operations;
mod streams;
mod triggers;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::Serialize;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use super::App;
use super::extract::{MAX_BODY_BYTES, Problem};
use crate::model::wire::{Done, FileState, Start};
use crate::model::{Code, Error, Result, time::Wait};
use crate::service::Access;

#[derive(OpenApi)]
#[openapi(info(title = "filetide"), security(("token" = [])), components(schemas(Problem, FileState, Start, Wait)))]
struct Document;

/// axum's own writes through a slower kind of buffer, which shows on a page of 10,000 events.
struct Json<T>(T);

impl<T: Serialize> IntoResponse for Json<T> {
    fn into_response(self) -> Response {
        (
            [(header::CONTENT_TYPE, "application/json")],
            serde_json::to_vec(&self.0).expect("wire types have only string keys"),
        )
            .into_response()
    }
}

type Answer<T> = Result<Json<T>>;

/// For a call that waits for its work only when asked to.
fn finished_or_started(result: Option<impl Serialize>, started: &str) -> Response {
    result.map_or_else(
        || (StatusCode::ACCEPTED, Json(Done::new(started))).into_response(),
        |result| Json(result).into_response(),
    )
}

pub(super) fn router() -> Router<App> {
    let groups = [events::routes(), locations::routes(), streams::routes(), triggers::routes(), operations::routes()];
    let (router, mut document) = groups
        .into_iter()
        .fold(OpenApiRouter::with_openapi(Document::openapi()), OpenApiRouter::merge)
        .split_for_parts();
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let problem = ResponseBuilder::new().description("A problem, with a stable `code` and a `hint`");
    let problem =
        problem.content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem")))).build();
    for item in document.paths.paths.values_mut() {
        for operation in [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), problem.clone().into());
        }
    }
    let document = axum::body::Bytes::from(document.to_json().expect("the document has only string keys"));
    router
        .route("/openapi.json", get(async move |_: Access| ([(header::CONTENT_TYPE, "application/json")], document)))
        .fallback(async || Error::not_found("there is no such call").hint("The calls are described at /openapi.json."))
        .method_not_allowed_fallback(async || Error::new(Code::MethodNotAllowed, "this call takes another method"))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}
