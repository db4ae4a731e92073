//! Listening, routing and signals. The logic is all in [`crate::service`].

mod admission;
mod connections;
mod console;
mod extract;
mod routes;
mod tls;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

use crate::config::{Config, ConfigSource, Secret, Tls};
use crate::model::clock::Clock;
use crate::model::{Error, Result};
use crate::service::{Service, Setup};

/// How long calls that are under way get to finish at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
/// Room for thousands of readers that connect at once, as they do after a restart.
const BACKLOG: u32 = 4096;

/// What every handler can reach.
#[derive(Clone)]
struct App {
    service: Arc<Service>,
    sessions: Arc<console::Sessions>,
}

pub struct Server {
    pub service: Arc<Service>,
    /// The address as this machine reaches it.
    pub url: String,
    /// The address that it is bound to.
    pub address: SocketAddr,
    sessions: Arc<console::Sessions>,
    serving: JoinHandle<std::io::Result<()>>,
}

async fn listen(address: &str) -> std::io::Result<TcpListener> {
    let mut addresses: Vec<_> = tokio::net::lookup_host(address).await?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    let address = *addresses.first().ok_or(std::io::ErrorKind::NotFound)?;
    let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Server {
    pub async fn start(config: Config, source: ConfigSource, admin_token: Secret, clock: Clock) -> Result<Server> {
        let certificate = config.tls.as_ref().map(Tls::acceptor).transpose()?;
        let cache = crate::cache::Cache::open(&config.data_dir, clock)?;
        let unusable = |error| {
            Error::bad_request(format!("cannot listen on {}: {error}", config.listen))
                .hint("Give a free HOST:PORT with --listen.")
        };
        let listener = listen(&config.listen).await.map_err(unusable)?;
        let address = listener.local_addr().map_err(unusable)?;
        let reachable = if address.ip().is_unspecified() {
            SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port())
        } else {
            address
        };
        let url = format!("{}://{reachable}", if certificate.is_some() { "https" } else { "http" });

        let sessions = Arc::new(console::Sessions::new(certificate.is_some(), address.port()));
        let service = Service::start(Setup { config, source, cache, admin_token, own_url: url.clone() }).await?;
        let router = routes::router()
            .merge(console::router())
            .with_state(App { service: service.clone(), sessions: sessions.clone() });
        let limits = admission::Limits::of_this_process();
        let router = admission::limit(router, limits)
            .layer(axum::middleware::from_fn(connections::track_call))
            .into_make_service_with_connect_info::<connections::PeerInfo>();
        let stopped = service.stop.clone().cancelled_owned();
        let listener = connections::Listener::new(listener, limits);
        let serving = match certificate {
            Some(acceptor) => {
                let listener = tls::Listener::new(listener, acceptor, service.watch_sites());
                tokio::spawn(axum::serve(listener, router).with_graceful_shutdown(stopped).into_future())
            }
            None => tokio::spawn(axum::serve(listener, router).with_graceful_shutdown(stopped).into_future()),
        };
        Ok(Server { service, url, address, sessions, serving })
    }

    /// A link that signs a browser in to the console, once, with `token`.
    pub fn sign_in_link(&self, token: &Secret) -> String {
        format!("{}/sign-in?code={}", self.url, self.sessions.invite(token))
    }

    /// Starts listening for signals at once. The future reloads on SIGHUP, and ends on SIGTERM or SIGINT.
    pub fn signals(&self) -> std::io::Result<impl Future<Output = ()> + use<>> {
        let (mut terminate, mut interrupt, mut hangup) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
        let service = self.service.clone();
        Ok(async move {
            loop {
                tokio::select! {
                    _ = terminate.recv() => return,
                    _ = interrupt.recv() => return,
                    _ = hangup.recv() => if let Err(error) = service.clone().reload().await {
                        tracing::error!(cause = error.advice(), "the configuration was not reloaded");
                    },
                }
            }
        })
    }

    pub async fn shut_down(mut self) {
        self.service.shut_down().await;
        if tokio::time::timeout(DRAIN_TIMEOUT, &mut self.serving).await.is_err() {
            self.serving.abort();
        }
    }
}
