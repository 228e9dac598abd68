//! A small HTTP server for operators, which no client can make hold much or for long.

use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::map_response,
    response::Response,
    serve::Listener,
};
use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::oneshot,
    time::{Timeout, timeout},
};

const MOST_CONNECTIONS: usize = 64;
/// For the one request and its answer.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const MOST_REQUEST_BYTES: usize = 32 * 1024;

/// The variables that set the port and the address, for errors and the log.
type Settings = (&'static str, &'static str);

/// A port that cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} (see {} and {})", settings.0, settings.1)]
pub(crate) struct BindError {
    settings: Settings,
    address: SocketAddr,
    source: io::Error,
}

/// Binds now, and serves `routes` for as long as the runtime lives. Without an address it listens
/// on all of them.
pub(crate) fn serve(
    address: Option<IpAddr>,
    port: u16,
    settings: Settings,
    routes: Router,
) -> Result<(), BindError> {
    let routes = routes.layer(map_response(close_afterwards));
    for socket in bind(address, port, settings)? {
        if let Ok(address) = socket.local_addr() {
            tracing::info!(%address, setting = settings.0, "Serving HTTP");
        }
        let listener = Bounded {
            socket,
            open: VecDeque::new(),
        };
        tokio::spawn(axum::serve(listener, routes.clone()).into_future());
    }
    Ok(())
}

fn bind(
    address: Option<IpAddr>,
    port: u16,
    settings: Settings,
) -> Result<Vec<TcpListener>, BindError> {
    let listen = |address: IpAddr| {
        let address = SocketAddr::new(address, port);
        std::net::TcpListener::bind(address)
            .and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
            .and_then(TcpListener::from_std)
            .map_err(|source| BindError {
                settings,
                address,
                source,
            })
    };
    if let Some(address) = address {
        return Ok(vec![listen(address)?]);
    }
    let ipv4 = || listen(Ipv4Addr::UNSPECIFIED.into());
    match listen(Ipv6Addr::UNSPECIFIED.into()) {
        // The IPv6 socket covers IPv4, and the second bind fails, unless the host says otherwise.
        Ok(ipv6) => Ok([ipv6].into_iter().chain(ipv4().ok()).collect()),
        Err(error) if error.source.kind() == io::ErrorKind::AddrInUse => Err(error),
        Err(_no_ipv6) => Ok(vec![ipv4()?]),
    }
}

async fn close_afterwards(mut response: Response) -> Response {
    let close = HeaderValue::from_static("close");
    response.headers_mut().insert(header::CONNECTION, close);
    response
}

struct Bounded {
    socket: TcpListener,
    /// Oldest first. Dropping one ends its connection.
    open: VecDeque<oneshot::Sender<()>>,
}

impl Listener for Bounded {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        let (stream, peer) = Listener::accept(&mut self.socket).await;
        self.open.retain(|connection| !connection.is_closed());
        if self.open.len() >= MOST_CONNECTIONS {
            // Refusing the newest instead would let idle clients fail the liveness probe.
            self.open.pop_front();
        }
        let (keep, displaced) = oneshot::channel();
        self.open.push_back(keep);
        let connection = Connection {
            stream,
            end: Some(Box::pin(timeout(CONNECTION_LIFETIME, displaced))),
            bytes_read: 0,
        };
        (connection, peer)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

struct Connection {
    stream: TcpStream,
    /// `None` once it has come.
    end: Option<Pin<Box<Timeout<oneshot::Receiver<()>>>>>,
    bytes_read: usize,
}

impl Connection {
    fn stream(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut TcpStream>> {
        self.end
            .take_if(|end| end.as_mut().poll(context).is_ready());
        if self.end.is_none() || self.bytes_read > MOST_REQUEST_BYTES {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(Pin::new(&mut self.stream))
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(self.stream(context)?.poll_read(context, buffer))?;
        self.bytes_read += buffer.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream(context)?.poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
