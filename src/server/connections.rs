//! Time limits and a cap for connections, so that callers without a token cannot take the descriptors or the memory
//! that ingest and jobs need.
//!
//! A connection is a stranger's until it has made a call with a valid token. One that is in such a call is never closed.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::Next;
use axum::response::Response;
use axum::serve::IncomingStream;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::admission::Limits;

/// For a stranger to send a whole request and be answered.
const STRANGER_TIME: Duration = Duration::from_secs(10);
const STRANGER_BYTES: usize = 128 << 10;
/// A caller with a token shows it within this, so only an older stranger is closed to make room.
const STRANGER_GRACE: Duration = Duration::from_secs(3);
/// Longer than clients keep an idle connection, so that it is they who close it.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// For a caller to read on in an answer.
const UNREAD_TIME: Duration = Duration::from_secs(30);
const REAP_EVERY: Duration = Duration::from_secs(1);
const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(5);

struct State {
    trusted: bool,
    /// Calls with a valid token that are under way.
    calls: u32,
    /// When it was accepted, last answered, or last took bytes of an answer.
    active_at: Instant,
    bytes_read: usize,
    is_unread: bool,
    is_closed: bool,
}

impl State {
    fn is_overdue(&self) -> bool {
        let limit = match (self.trusted, self.is_unread) {
            (false, _) => STRANGER_TIME,
            (true, true) => UNREAD_TIME,
            (true, false) => IDLE_TIME,
        };
        self.calls == 0 && self.active_at.elapsed() > limit
    }
}

/// One connection, as its calls and the listener see it.
#[derive(Clone)]
pub struct Peer(Arc<PeerInner>);

struct PeerInner {
    number: u64,
    state: Mutex<State>,
    waker: AtomicWaker,
    registry: Arc<Mutex<Registry>>,
}

#[derive(Default)]
struct Registry {
    strangers: HashMap<u64, Peer>,
    trusted: HashMap<u64, Peer>,
}

impl Peer {
    fn close(&self) {
        self.0.state.lock().is_closed = true;
        self.0.waker.wake();
    }

    fn check_open(&self, context: &Context) -> io::Result<()> {
        self.0.waker.register(context.waker());
        if self.0.state.lock().is_closed { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }
}

/// Closes the connection that has been idle longest, unless one is closing already.
fn close_idlest(peers: &HashMap<u64, Peer>) {
    let idle = peers.values().filter_map(|peer| {
        let state = peer.0.state.lock();
        let may_close = state.calls == 0 && state.active_at.elapsed() > STRANGER_GRACE;
        may_close.then_some((!state.is_closed, state.active_at, peer))
    });
    if let Some((_, _, peer)) = idle.min_by_key(|&(is_open, active_at, _)| (is_open, active_at)) {
        peer.close();
    }
}

pub struct Listener {
    inner: TcpListener,
    limits: Limits,
    accepted: u64,
    registry: Arc<Mutex<Registry>>,
    /// A connection that has been accepted, and waits for room.
    next: Option<TcpStream>,
    _reaper: AbortOnDropHandle<()>,
}

impl Listener {
    pub fn new(inner: TcpListener, limits: Limits) -> Listener {
        let registry = Arc::<Mutex<Registry>>::default();
        let watched = registry.clone();
        let reaper = tokio::spawn(async move {
            loop {
                tokio::time::sleep(REAP_EVERY).await;
                let Registry { strangers, trusted } = &*watched.lock();
                let overdue = strangers.values().chain(trusted.values()).filter(|it| it.0.state.lock().is_overdue());
                overdue.for_each(Peer::close);
            }
        });
        Listener { inner, limits, accepted: 0, registry, next: None, _reaper: AbortOnDropHandle::new(reaper) }
    }

    /// Answers whether there is room now.
    fn make_room(&self) -> bool {
        let Registry { strangers, trusted } = &*self.registry.lock();
        if strangers.len() < self.limits.strangers && strangers.len() + trusted.len() < self.limits.connections {
            return true;
        }
        close_idlest(if strangers.is_empty() { trusted } else { strangers });
        false
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = Peer;

    async fn accept(&mut self) -> (Connection, Peer) {
        if self.next.is_none() {
            self.next = Some(axum::serve::Listener::accept(&mut self.inner).await.0);
        }
        while !self.make_room() {
            // The connection that was told to close usually has done so by then.
            tokio::task::yield_now().await;
            if !self.make_room() {
                tokio::time::sleep(LOOK_FOR_ROOM_EVERY).await;
            }
        }
        let stream = self.next.take().expect("it was set above");
        let _only_slower_without = stream.set_nodelay(true);
        self.accepted += 1;
        let state = State {
            trusted: false,
            calls: 0,
            active_at: Instant::now(),
            bytes_read: 0,
            is_unread: false,
            is_closed: false,
        };
        let peer = Peer(Arc::new(PeerInner {
            number: self.accepted,
            state: Mutex::new(state),
            waker: AtomicWaker::new(),
            registry: self.registry.clone(),
        }));
        self.registry.lock().strangers.insert(self.accepted, peer.clone());
        (Connection { stream, peer: peer.clone() }, peer)
    }

    fn local_addr(&self) -> io::Result<Peer> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl std::fmt::Debug for Peer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "connection {}", self.0.number)
    }
}

#[derive(Clone)]
pub struct PeerInfo(Peer);

impl Connected<IncomingStream<'_, Listener>> for PeerInfo {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> PeerInfo {
        PeerInfo(stream.remote_addr().clone())
    }
}

impl Connected<IncomingStream<'_, super::tls::Listener>> for PeerInfo {
    fn connect_info(stream: IncomingStream<'_, super::tls::Listener>) -> PeerInfo {
        PeerInfo(stream.remote_addr().clone())
    }
}

pub struct Connection {
    stream: TcpStream,
    peer: Peer,
}

impl Connection {
    fn note_write(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let state = &mut *self.peer.0.state.lock();
        state.is_unread = written.is_pending();
        if state.trusted && written.is_ready() {
            state.active_at = Instant::now();
        }
        written
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let Registry { strangers, trusted } = &mut *self.peer.0.registry.lock();
        strangers.remove(&self.peer.0.number);
        trusted.remove(&self.peer.0.number);
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.peer.check_open(context)?;
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        let state = &mut *self.peer.0.state.lock();
        state.bytes_read += buffer.filled().len() - before;
        state.is_closed |= !state.trusted && state.bytes_read > STRANGER_BYTES;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.peer.check_open(context)?;
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.peer.check_open(context)?;
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

/// One request, from its headers until its answer begins.
pub struct Call {
    peer: Peer,
    has_token: Mutex<bool>,
}

impl Call {
    /// To be called once the request's token has been accepted.
    pub fn trust(parts: &axum::http::request::Parts) {
        let Some(call) = parts.extensions.get::<Arc<Call>>() else { return };
        if std::mem::replace(&mut *call.has_token.lock(), true) {
            return;
        }
        let peer = &call.peer.0;
        let was_trusted = {
            let state = &mut *peer.state.lock();
            state.calls += 1;
            std::mem::replace(&mut state.trusted, true)
        };
        if !was_trusted {
            let Registry { strangers, trusted } = &mut *peer.registry.lock();
            trusted.extend(strangers.remove_entry(&peer.number));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let state = &mut *self.peer.0.state.lock();
        state.calls -= u32::from(*self.has_token.get_mut());
        (state.active_at, state.bytes_read) = (Instant::now(), 0);
    }
}

pub async fn track_call(
    ConnectInfo(PeerInfo(peer)): ConnectInfo<PeerInfo>,
    mut request: Request,
    next: Next,
) -> Response {
    let call = Arc::new(Call { peer, has_token: Mutex::new(false) });
    request.extensions_mut().insert(call.clone());
    next.run(request).await
}
