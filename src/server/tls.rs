//! TLS from a certificate and a key, both read again on each reload.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;

use crate::config::Tls;
use crate::ingest::Sites;
use crate::model::{Error, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

pub fn acceptor(Tls { certificate, key }: &Tls) -> Result<TlsAcceptor> {
    let unreadable = |path: &std::path::Path, error| {
        Error::bad_request(format!("[tls]: {} cannot be read as PEM: {error}", path.display()))
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(certificate, error))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
    let builder = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let mut config = config
        .map_err(|error| Error::bad_request(format!("[tls]: the certificate and key cannot be used: {error}")))?;
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

/// Handshakes run side by side, so that a silent client holds nobody up.
pub struct Listener<L> {
    plain: L,
    acceptor: TlsAcceptor,
    sites: watch::Receiver<Arc<Sites>>,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl<L> Listener<L> {
    pub fn new(plain: L, acceptor: TlsAcceptor, sites: watch::Receiver<Arc<Sites>>) -> Self {
        Listener { plain, acceptor, sites, handshakes: JoinSet::new() }
    }
}

impl<L: axum::serve::Listener<Io = TcpStream, Addr = SocketAddr>> axum::serve::Listener for Listener<L> {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                biased;
                Ok(()) = self.sites.changed() => match self.sites.borrow().config.tls.as_ref().map(acceptor) {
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

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.plain.local_addr()
    }
}
