//! Reads requests and writes errors, so that every refusal is an RFC 9457 problem.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use super::App;
use super::connections::Call;
use crate::model::{Code, Error, Result};
use crate::service::Access;

/// Room for a commit that reports an error for each of a full batch's files.
pub const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Serialize, ToSchema)]
pub struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    #[serde(flatten)]
    error: Error,
}

impl Error {
    pub(super) fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.code.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, challenge) =
            (self.status(), (self.code == Code::Unauthorized).then_some([(header::WWW_AUTHENTICATE, "Bearer")]));
        let problem = Problem {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            error: self,
        };
        (status, [(header::CONTENT_TYPE, "application/problem+json")], challenge, axum::Json(problem)).into_response()
    }
}

fn credentials<'a>(parts: &'a Parts, scheme: &str) -> Option<&'a str> {
    let (given, credentials) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then_some(credentials)
}

impl FromRequestParts<App> for Access {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Access> {
        app.service.authenticate(credentials(parts, "bearer").unwrap_or_default()).inspect(|_| Call::trust(parts))
    }
}

/// A caller who may have no other role than to post notifications.
pub struct Sender(pub Access);

impl FromRequestParts<App> for Sender {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Sender> {
        let access = app.service.authenticate_sender(credentials(parts, "bearer").unwrap_or_default())?;
        Call::trust(parts);
        Ok(Sender(access))
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let path = axum::extract::Path::from_request_parts(parts, app).await;
        path.map(|path| Path(path.0)).map_err(|rejection| Error::bad_request(rejection.body_text()))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Query(query.0)).map_err(|rejection| Error::bad_request(rejection.body_text()))
    }
}

pub struct RawBody(pub Bytes);

impl FromRequest<App> for RawBody {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        Bytes::from_request(request, app).await.map(RawBody).map_err(|rejection| match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                Error::new(Code::TooLarge, format!("the body is larger than {MAX_BODY_BYTES} bytes"))
            }
            _ => Error::bad_request(rejection.body_text()),
        })
    }
}

/// JSON, whatever the content type says. No body is the same as `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let RawBody(bytes) = RawBody::from_request(request, app).await?;
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let parsed = serde_json::from_slice(if json.is_empty() { b"{}" } else { json });
        parsed.map(Body).map_err(|error| {
            Error::bad_request(format!("the body is not valid: {}", crate::model::clip(&error.to_string(), 1000)))
        })
    }
}
