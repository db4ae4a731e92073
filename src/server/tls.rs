//! A listener that speaks TLS, and takes up a renewed certificate after a reload.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::connections::{self, Connection, Peer};
use crate::config::Tls;
use crate::ingest::Sites;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Handshakes run side by side, so that a silent client holds nobody up.
pub struct Listener {
    plain: connections::Listener,
    acceptor: TlsAcceptor,
    sites: watch::Receiver<Arc<Sites>>,
    handshakes: JoinSet<Option<(TlsStream<Connection>, Peer)>>,
}

impl Listener {
    pub fn new(plain: connections::Listener, acceptor: TlsAcceptor, sites: watch::Receiver<Arc<Sites>>) -> Self {
        Listener { plain, acceptor, sites, handshakes: JoinSet::new() }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<Connection>;
    type Addr = Peer;

    async fn accept(&mut self) -> (Self::Io, Peer) {
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.sites.changed() => match self.sites.borrow().config.tls.as_ref().map(Tls::acceptor) {
                    Some(Ok(renewed)) => self.acceptor = renewed,
                    Some(Err(error)) => tracing::error!(%error, "the old certificate stays in use"),
                    None => {}
                },
                Some(ended) = self.handshakes.join_next() => if let Ok(Some(connection)) = ended {
                    return connection;
                },
                (connection, peer) = self.plain.accept() => {
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(connection));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Peer> {
        self.plain.local_addr()
    }
}
