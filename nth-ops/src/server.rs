//! A small HTTP server for operators, which no client can make hold much or for long.

use axum::{Router, serve::Listener};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};
use tokio::{net::TcpListener, task::JoinHandle, time::timeout};

const MOST_CONNECTIONS: usize = 64;
/// For the one request and its answer.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const MOST_REQUEST_BYTES: usize = 32 * 1024;

/// The variables that set the port and the address, for errors and the log.
type Variables = (&'static str, &'static str);

/// A port that cannot be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address} (see {} and {})", variables.0, variables.1)]
pub(crate) struct BindError {
    variables: Variables,
    address: SocketAddr,
    source: io::Error,
}

/// Binds now, and serves `routes` for as long as the runtime lives. Without an address it listens
/// on all of them.
pub(crate) fn serve(
    address: Option<IpAddr>,
    port: u16,
    variables: Variables,
    routes: Router,
) -> Result<(), BindError> {
    for socket in bind(address, port, variables)? {
        if let Ok(address) = socket.local_addr() {
            tracing::info!(%address, setting = variables.0, "Serving HTTP");
        }
        tokio::spawn(accept(socket, routes.clone()));
    }
    Ok(())
}

pub(crate) fn bind(
    address: Option<IpAddr>,
    port: u16,
    variables: Variables,
) -> Result<Vec<TcpListener>, BindError> {
    let listen = |address: IpAddr| {
        let address = SocketAddr::new(address, port);
        std::net::TcpListener::bind(address)
            .and_then(|socket| socket.set_nonblocking(true).map(|()| socket))
            .and_then(TcpListener::from_std)
            .map_err(|source| BindError {
                variables,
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

async fn accept(mut socket: TcpListener, routes: Router) {
    let mut http = http1::Builder::new();
    http.keep_alive(false).max_buf_size(MOST_REQUEST_BYTES);
    // Oldest first.
    let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
    loop {
        // Unlike the socket's own method, this one outlasts errors.
        let (stream, _) = Listener::accept(&mut socket).await;
        open.retain(|connection| !connection.is_finished());
        // Refusing the newest instead would let idle clients fail the liveness probe.
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        let service = TowerToHyperService::new(routes.clone());
        let connection = http.serve_connection(TokioIo::new(stream), service);
        open.push_back(tokio::spawn(timeout(CONNECTION_LIFETIME, connection)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    async fn start() -> SocketAddr {
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        tokio::spawn(accept(socket, Router::new().fallback(async || "fine")));
        address
    }

    /// All that the server says before it closes the connection, which it must do early.
    async fn answer(mut stream: TcpStream, request: &str) -> String {
        let _ = stream.write_all(request.as_bytes()).await;
        let mut answer = Vec::new();
        let _ = timeout(CONNECTION_LIFETIME / 2, stream.read_to_end(&mut answer))
            .await
            .unwrap();
        String::from_utf8(answer).unwrap()
    }

    #[tokio::test]
    async fn the_oldest_idle_client_makes_room_for_a_probe() {
        let address = start().await;
        let mut idle = Vec::new();
        for _ in 0..MOST_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        let probe = TcpStream::connect(address).await.unwrap();
        let answered = answer(probe, "GET / HTTP/1.1\r\n\r\n").await;
        assert!(
            answered.contains("connection: close") && answered.ends_with("fine"),
            "{answered}"
        );
        assert_eq!(answer(idle.remove(0), "").await, "");
    }

    #[tokio::test]
    async fn an_oversized_request_is_not_served() {
        let stream = TcpStream::connect(start().await).await.unwrap();
        let request = format!(
            "GET / HTTP/1.1\r\nx: {}\r\n\r\n",
            "a".repeat(4 * MOST_REQUEST_BYTES)
        );
        assert!(!answer(stream, &request).await.contains("fine"));
    }
}
