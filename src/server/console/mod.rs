//! The web console. Each page calls the same operations as the API, and has no logic of its own.

mod locations;
mod session;
mod show;
mod streams;
mod triggers;

use askama::Template;
use axum::Router;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
pub use session::Sessions;
use session::{Frame, Visit};

use super::App;
use crate::model::{Code, Error};

const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'";
const ROWS: usize = 50;

type Page = Result<Response, Refusal>;

pub(super) fn router() -> Router<App> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(locations::overview))
        .route("/sign-in", get(session::sign_in_page).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/find", get(locations::find))
        .route("/locations/{name}", get(locations::location).post(locations::act))
        .route("/streams", get(streams::list))
        .route("/streams/{name}", get(streams::stream).post(streams::retry))
        .route("/streams/{name}/batches/{id}", get(streams::batch))
        .route("/triggers", get(triggers::list))
        .route("/edit-trigger", get(triggers::edit).post(triggers::save))
        .route("/triggers/{name}", get(triggers::trigger).post(triggers::act))
        .route("/triggers/{name}/runs/{id}", get(triggers::run))
        .route("/console.css", asset("text/css; charset=utf-8", include_str!("console.css")))
        .route("/console.js", asset("text/javascript; charset=utf-8", include_str!("console.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("icon.svg")))
        .layer(axum::middleware::map_response(async |mut response: Response| {
            let guards = [
                (header::CONTENT_SECURITY_POLICY, POLICY),
                (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
                (header::REFERRER_POLICY, "same-origin"),
                (header::CACHE_CONTROL, "no-store"),
            ];
            response.headers_mut().extend(guards.map(|(name, value)| (name, HeaderValue::from_static(value))));
            response
        }))
}

fn render(status: StatusCode, page: &impl Template) -> Response {
    page.render().map_or_else(
        |error| Error::unavailable(error.to_string()).into_response(),
        |html| (status, Html(html)).into_response(),
    )
}

fn page(page: impl Template) -> Page {
    Ok(render(StatusCode::OK, &page))
}

fn go_to(path: &str) -> Page {
    Ok(Redirect::to(path).into_response())
}

/// An error, shown as a page.
#[derive(Template)]
#[template(path = "refusal.html")]
pub struct Refusal {
    frame: Frame,
    error: Error,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        Refusal { frame: Frame::default(), error }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        if self.error.code == Code::Unauthorized {
            Redirect::to("/sign-in").into_response()
        } else {
            render(self.error.status(), &self)
        }
    }
}
