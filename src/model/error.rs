//! The one error type: a stable code to branch on, the cause, and what to do about it.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Conflict,
    CursorInvalid,
    CursorExpired,
    LeaseLost,
    TooLarge,
    /// The store or queue refused or failed a call.
    ProviderFailed,
    /// The service cannot answer now, and the call may be repeated.
    Unavailable,
}

impl Code {
    pub fn status(self) -> u16 {
        match self {
            Code::BadRequest => 400,
            Code::Unauthorized => 401,
            Code::Forbidden => 403,
            Code::NotFound => 404,
            Code::MethodNotAllowed => 405,
            Code::Conflict | Code::CursorInvalid | Code::LeaseLost => 409,
            Code::CursorExpired => 410,
            Code::TooLarge => 413,
            Code::ProviderFailed => 502,
            Code::Unavailable => 503,
        }
    }

    fn usual_hint(self) -> &'static str {
        match self {
            Code::BadRequest | Code::MethodNotAllowed => "The calls and their fields are described at /openapi.json.",
            Code::Unauthorized => "Send a token as `Authorization: Bearer TOKEN`, with --token, or in FILETIDE_TOKEN.",
            Code::Forbidden => "Use a token whose role and paths cover this call.",
            Code::NotFound => "Check the spelling of the name.",
            Code::Conflict => "Read the current state, then decide again.",
            Code::CursorInvalid => "Open a new feed with `start`, and compare files by url and version.",
            Code::CursorExpired => "Continue with `catch_up_cursor`: it yields every file that arrived meanwhile.",
            Code::LeaseLost => "Another worker has this batch. Drop your work on it and ask for the next.",
            Code::TooLarge => "Send less in one call.",
            Code::ProviderFailed => "`filetide check` names the permission or setting to fix.",
            Code::Unavailable => "Try again shortly. `filetide status` shows the service's health.",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Error {
    pub code: Code,
    pub detail: String,
    pub hint: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catch_up_cursor: Option<String>,
}

impl Error {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Self { code, detail: detail.into(), hint: code.usual_hint().to_owned(), catch_up_cursor: None }
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = hint.into();
        self
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(Code::BadRequest, detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(Code::NotFound, detail)
    }

    pub fn conflict(detail: impl Into<String>) -> Self {
        Self::new(Code::Conflict, detail)
    }

    pub fn unavailable(detail: impl Into<String>) -> Self {
        Self::new(Code::Unavailable, detail)
    }

    pub fn stopping() -> Self {
        Self::unavailable("the service is stopping")
    }

    /// The cause and the hint on one line, for places that have no field for a hint.
    pub fn advice(&self) -> String {
        if self.hint == self.code.usual_hint() {
            self.detail.clone()
        } else {
            format!("{}. {}", self.detail, self.hint)
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.detail)
    }
}

impl std::error::Error for Error {}
