//! Signing in, and the guard against requests that another site makes a browser send.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use askama::Template;
use axum::extract::{FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use parking_lot::Mutex;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use super::{Page, Refusal, render};
use crate::config::{Role, Secret};
use crate::model::{Code, Error, random_secret};
use crate::server::App;
use crate::server::connections::Call;
use crate::server::extract::{Query, RawBody};
use crate::service::Access;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const INVITATION_LIFETIME: Duration = Duration::from_secs(3600);
const MAX_SESSIONS: usize = 1000;

/// A session holds its token, and so ends when that leaves the configuration.
#[derive(Clone)]
struct Session {
    token: Secret,
    form_key: String,
    ends: Instant,
}

pub struct Sessions {
    /// Browsers share cookies between a host's ports.
    cookie_name: String,
    secure: bool,
    open: Mutex<HashMap<String, Session>>,
    invitations: Mutex<HashMap<String, Session>>,
}

impl Session {
    fn new(token: Secret) -> Session {
        Session { token, form_key: random_secret(), ends: Instant::now() + LIFETIME }
    }

    fn is_current(&self) -> bool {
        Instant::now() < self.ends
    }
}

impl Sessions {
    pub fn new(secure: bool, port: u16) -> Sessions {
        Sessions {
            cookie_name: format!("filetide-{port}"),
            secure,
            open: Mutex::default(),
            invitations: Mutex::default(),
        }
    }

    /// A code that signs in with `token`, once.
    pub fn invite(&self, token: &Secret) -> String {
        let code = random_secret();
        self.invitations.lock().insert(
            code.clone(),
            Session { ends: Instant::now() + INVITATION_LIFETIME, ..Session::new(token.clone()) },
        );
        code
    }

    fn begin(&self, token: Secret) -> Response {
        let (id, mut open) = (random_secret(), self.open.lock());
        let oldest = open
            .iter()
            .min_by_key(|(_, session)| session.ends)
            .filter(|_| open.len() >= MAX_SESSIONS)
            .map(|(id, _)| id.clone());
        open.retain(|id, session| session.is_current() && Some(id) != oldest.as_ref());
        open.insert(id.clone(), Session::new(token));
        let cookie = format!(
            "{}={id}; Path=/; HttpOnly; SameSite=Lax{}",
            self.cookie_name,
            if self.secure { "; Secure" } else { "" }
        );
        ([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response()
    }

    fn id<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let cookies = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|value| value.split(';'));
        cookies
            .filter_map(|cookie| cookie.trim().split_once('='))
            .find(|(name, _)| *name == self.cookie_name)
            .map(|(_, id)| id)
    }
}

/// What the frame around every page needs.
#[derive(Clone, Default)]
pub struct Frame {
    pub role: Option<Role>,
    pub form_key: String,
}

impl Frame {
    pub fn is_admin(&self) -> bool {
        self.role == Some(Role::Admin)
    }

    pub fn may_consume(&self) -> bool {
        self.role >= Some(Role::Consume)
    }
}

/// A request from someone who is signed in, or who sends a token as the API's callers do.
pub struct Visit {
    pub access: Access,
    pub frame: Frame,
}

impl FromRequestParts<App> for Visit {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Visit, Refusal> {
        let session = app
            .sessions
            .id(&parts.headers)
            .and_then(|id| app.sessions.open.lock().get(id).cloned())
            .filter(Session::is_current);
        let (access, form_key) = match session {
            Some(session) => (app.service.authenticate(&session.token.0)?, session.form_key),
            None => (Access::from_request_parts(parts, app).await?, random_secret()),
        };
        Call::trust(parts);
        Ok(Visit { frame: Frame { role: Some(access.role), form_key }, access })
    }
}

/// A form's fields.
#[derive(Clone, Default)]
pub struct Fields(pub Vec<(String, String)>);

impl Fields {
    async fn read(request: Request, app: &App) -> Result<Fields, Refusal> {
        if request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none") {
            return Err(foreign());
        }
        let RawBody(body) = RawBody::from_request(request, app).await?;
        Ok(Fields(url::form_urlencoded::parse(&body).into_owned().collect()))
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        self.0.iter().filter(|(own, _)| own == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn get(&self, name: &str) -> &str {
        self.all(name).first().map_or("", |value| value.trim())
    }

    pub fn has(&self, name: &str, value: impl AsRef<str>) -> bool {
        self.all(name).contains(&value.as_ref())
    }
}

fn foreign() -> Refusal {
    Error::new(Code::Forbidden, "this form did not come from a current page of the console")
        .hint("Reload the page and try again.")
        .into()
}

/// A form that one of the session's own pages sent.
pub struct Submission(pub Visit, pub Fields);

impl FromRequest<App> for Submission {
    type Rejection = Refusal;

    async fn from_request(request: Request, app: &App) -> Result<Submission, Refusal> {
        let (mut parts, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut parts, app).await?;
        let fields = Fields::read(Request::from_parts(parts, body), app).await?;
        let own = fields.get("form_key").as_bytes().ct_eq(visit.frame.form_key.as_bytes());
        if own.into() { Ok(Submission(visit, fields)) } else { Err(foreign()) }
    }
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn {
    frame: Frame,
    problem: &'static str,
}

fn sign_in_form(problem: &'static str) -> Response {
    render(
        if problem.is_empty() { StatusCode::OK } else { StatusCode::UNAUTHORIZED },
        &SignIn { frame: Frame::default(), problem },
    )
}

#[derive(Deserialize)]
pub struct Invitation {
    code: Option<String>,
}

pub async fn sign_in_page(State(app): State<App>, Query(Invitation { code }): Query<Invitation>) -> Response {
    let Some(code) = code else { return sign_in_form("") };
    let invitation = app.sessions.invitations.lock().remove(&code).filter(Session::is_current);
    invitation.map_or_else(
        || sign_in_form("That link has been used or has expired. Paste a token instead."),
        |it| app.sessions.begin(it.token),
    )
}

pub async fn sign_in(State(app): State<App>, request: Request) -> Page {
    let token = Secret(Fields::read(request, &app).await?.get("token").to_owned());
    Ok(if app.service.authenticate(&token.0).is_ok() {
        app.sessions.begin(token)
    } else {
        sign_in_form("That token is not known.")
    })
}

pub async fn sign_out(State(app): State<App>, headers: HeaderMap, _: Submission) -> Redirect {
    app.sessions.id(&headers).map(|id| app.sessions.open.lock().remove(id));
    Redirect::to("/sign-in")
}
