//! Accepts connections on one endpoint, and serves HTTP/1.1 and HTTP/2 on each.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use spanway_settings::Endpoint;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

use super::ListenerConfig;
use super::answer::{Failure, Protocol};
use super::body::Lingering;
use super::descriptors::Descriptor;
use super::layers::Stack;

/// Connections past the limit that are still told why. Any more are closed at once.
const REFUSED_CONNECTIONS: usize = 64;
/// Far longer than SDKs wait between exports, so that one never meets a closing connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a connection on a lent descriptor may stay silent.
const LENT_SILENCE: Duration = Duration::from_secs(5);
const WINDOW_BYTES: u32 = 4 << 20;

#[derive(Clone)]
pub struct Settings {
    pub service: Stack,
    pub tls: Option<TlsAcceptor>,
    pub timeout: Duration,
    pub max_connections: usize,
}

/// An open port. Dropping it closes the port and, once their requests are answered, its connections.
pub struct Listener {
    endpoint: Endpoint,
    settings: watch::Sender<Settings>,
    stop: CancellationToken,
    connections: TaskTracker,
    sockets: Vec<TcpListener>,
}

impl Listener {
    /// Connections queue up until [`Self::start`].
    pub fn bind(config: &ListenerConfig) -> io::Result<Self> {
        Descriptor::raise_limit();
        let (sockets, endpoint) = config.endpoint.bind()?;
        Ok(Self {
            endpoint,
            settings: watch::Sender::new(config.settings.clone()),
            stop: CancellationToken::new(),
            connections: TaskTracker::new(),
            sockets: sockets.into_iter().map(TcpListener::from_std).collect::<Result<_, _>>()?,
        })
    }

    /// With the port that it really has.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Serves `config` from now on, on the connections that are open too.
    pub fn start(&mut self, config: &ListenerConfig) {
        self.settings.send_replace(config.settings.clone());
        for socket in self.sockets.drain(..) {
            let accept =
                accept(socket, self.settings.subscribe(), self.connections.clone(), self.stop.clone());
            tokio::spawn(self.stop.clone().run_until_cancelled_owned(accept));
        }
    }

    /// Stops accepting, and waits for the requests under way.
    pub async fn close(self) {
        self.stop.cancel();
        self.connections.close();
        self.connections.wait().await;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

async fn accept(
    socket: TcpListener,
    settings: watch::Receiver<Settings>,
    open: TaskTracker,
    stop: CancellationToken,
) {
    loop {
        let stream = match socket.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            }
        };
        // Until there is one, further senders wait in the kernel's queue, where they take none.
        let descriptor = Descriptor::acquire().await;
        let excess = (open.len() + 1).saturating_sub(settings.borrow().max_connections);
        if excess <= REFUSED_CONNECTIONS {
            let connection = Connection {
                settings: settings.clone(),
                stop: stop.clone(),
                is_refused: excess > 0,
                descriptor,
            };
            open.spawn(connection.run(stream));
        }
    }
}

struct Connection {
    settings: watch::Receiver<Settings>,
    stop: CancellationToken,
    is_refused: bool,
    descriptor: Descriptor,
}

impl Connection {
    async fn run(self, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let Settings { tls, timeout, .. } = self.settings.borrow().clone();
        let Some(tls) = tls else { return self.serve(stream, timeout).await };
        match self.stop.run_until_cancelled(tokio::time::timeout(timeout, tls.accept(stream))).await {
            Some(Ok(Ok(stream))) => self.serve(stream, timeout).await,
            // Probes connect and say nothing.
            Some(Ok(Err(error))) if error.kind() != io::ErrorKind::UnexpectedEof => {
                tracing::warn!("a sender failed the TLS handshake: {error}");
            }
            _ => {}
        }
    }

    async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, timeout: Duration) {
        let Self { settings, stop, is_refused, descriptor } = self;
        let (has_asked, closing) = (Arc::new(AtomicBool::new(false)), stop.child_token());
        let service = hyper::service::service_fn(|request: http::Request<_>| {
            has_asked.store(true, Ordering::Relaxed);
            let (service, request) = (settings.borrow().service.clone(), request.map(Lingering::new));
            if is_refused || descriptor.is_lent {
                closing.cancel();
            }
            async move {
                if is_refused {
                    let failure = Failure::Busy("too many connections; see limits.max_connections".into());
                    return Ok(failure.respond(Protocol::of(request.headers())));
                }
                service.oneshot(request).await
            }
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT.max(timeout));
        server
            .http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(1 << 18);
        let mut connection = pin!(server.serve_connection(TokioIo::new(stream), service));
        let stays_silent = async {
            tokio::time::sleep(if descriptor.is_lent { timeout.min(LENT_SILENCE) } else { timeout }).await;
            if has_asked.load(Ordering::Relaxed) {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            _ = connection.as_mut() => return,
            () = stays_silent => return,
            () = closing.cancelled() => connection.as_mut().graceful_shutdown(),
        }
        let _ = tokio::time::timeout(timeout, connection).await;
    }
}
