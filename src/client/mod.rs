//! A typed client of the HTTP interface.

mod calls;
mod load;
mod narrow;
pub mod token;

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;

pub use load::{Failure, Handler, LoadOptions, Progress, Report};

use crate::config::DEFAULT_LISTEN;
use crate::model::{Code, Error, Result};
use crate::provider::describe;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    server: url::Url,
    token: String,
}

impl Client {
    /// Finds the service through `FILETIDE_SERVER` and `FILETIDE_TOKEN`.
    pub fn from_env() -> Result<Client> {
        Client::new(std::env::var("FILETIDE_SERVER").ok().as_deref(), std::env::var("FILETIDE_TOKEN").ok().as_deref())
    }

    /// Without a token, a service on this machine is sent the one that `serve` made for this user.
    pub fn new(server: Option<&str>, token: Option<&str>) -> Result<Client> {
        let server = server.map(str::trim).filter(|server| !server.is_empty()).unwrap_or(DEFAULT_LISTEN);
        let address = if server.contains("://") { server.to_owned() } else { format!("http://{server}") };
        let server = url::Url::parse(&address).ok().filter(|url| url.has_host() && url.scheme().starts_with("http"));
        let server = server.ok_or_else(|| {
            Error::bad_request(format!("{address:?} is not a server's address"))
                .hint("Write it like http://127.0.0.1:7480.")
        })?;
        let local = match server.host() {
            Some(url::Host::Ipv4(address)) => address.is_loopback(),
            Some(url::Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(url::Host::Domain("localhost")),
        };
        let token = token
            .map(str::trim)
            .filter(|token| !token.is_empty())
            .map(Into::into)
            .or_else(|| local.then(token::read)?);
        let builder =
            reqwest::Client::builder().connect_timeout(CONNECT_TIMEOUT).tcp_keepalive(Duration::from_secs(30));
        let builder = if local { builder.no_proxy() } else { builder };
        // Reading the system's certificates takes longer than most calls.
        let builder = if server.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
        let http = builder.build().map_err(|error| Error::unavailable(describe(&error.into())))?;
        Ok(Client { http, server, token: token.unwrap_or_default() })
    }

    /// The segments follow `/v1/`, and are escaped.
    fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.server.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(segments);
        self.http.request(method, url).bearer_auth(&self.token)
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        if error.is_builder() {
            return Error::bad_request("the token holds a character that HTTP does not allow");
        }
        let (server, cause) =
            (self.server.origin().ascii_serialization(), anyhow::Error::new(error).root_cause().to_string());
        Error::unavailable(format!("no filetide answers at {server}: {cause}"))
            .hint("Start one with `filetide serve`, or give its address with --server or FILETIDE_SERVER.")
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let code = if status.is_server_error() { Code::Unavailable } else { Code::BadRequest };
        Err(response.json().await.unwrap_or_else(|_| {
            Error::new(code, format!("{} answered {status}, and not as filetide does", self.server))
        }))
    }

    async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self.send(request).await?.bytes().await.map_err(|error| self.unreachable(error))?;
        serde_json::from_slice(&body)
            .map_err(|error| Error::bad_request(format!("the answer of {} cannot be read: {error}", self.server)))
    }
}

/// Repeats a call for as long as the service is away, as it is during a restart.
pub async fn patiently<T, F: Future<Output = Result<T>>>(mut call: impl FnMut() -> F) -> Result<T> {
    const LONGEST_PAUSE: Duration = Duration::from_secs(2);
    let mut pause = Duration::ZERO;
    loop {
        match call().await {
            Err(error) if error.code == Code::Unavailable && pause.is_zero() => tracing::warn!("{error}; trying again"),
            Err(error) if error.code == Code::Unavailable => {}
            result => return result,
        }
        pause = (pause * 2).clamp(Duration::from_millis(50), LONGEST_PAUSE);
        tokio::time::sleep(pause).await;
    }
}
