//! A TCP proxy that takes a server away from one client, while others still reach it.

use std::net::SocketAddr;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::{ports, wait};

/// What the proxy's clients meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// Traffic passes.
    Up,
    /// Connections are refused.
    Down,
    /// Connections are accepted and never answered.
    Hang,
}

/// A loopback proxy in front of one server. It stops when dropped.
pub struct FaultProxy {
    address: SocketAddr,
    upstream: SocketAddr,
    server: Option<JoinHandle<()>>,
}

impl FaultProxy {
    /// Starts a proxy to `upstream`, with the link up.
    pub async fn start(upstream: SocketAddr) -> Result<Self> {
        let mut proxy = Self {
            address: ports::free_address()?,
            upstream,
            server: None,
        };
        proxy.set(Link::Up).await?;
        Ok(proxy)
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Changes the link. Open connections are closed.
    pub async fn set(&mut self, link: Link) -> Result<()> {
        if let Some(server) = self.server.take() {
            server.abort();
            let _ = server.await;
        }
        // A child that another thread is starting may still have a copy of the old listener.
        let hold = async || Ok(ports::hold(self.address).ok());
        let socket = wait::until_some("the proxy's port to be free", hold).await?;
        self.server = Some(match link {
            Link::Up => tokio::spawn(serve(socket.listen(1024)?, Some(self.upstream))),
            Link::Hang => tokio::spawn(serve(socket.listen(1024)?, None)),
            Link::Down => tokio::spawn(async move {
                let _keeps_the_port = socket;
                std::future::pending().await
            }),
        });
        Ok(())
    }
}

impl Drop for FaultProxy {
    fn drop(&mut self) {
        if let Some(server) = &self.server {
            server.abort();
        }
    }
}

async fn serve(listener: TcpListener, upstream: Option<SocketAddr>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay(client, upstream));
        while connections.try_join_next().is_some() {}
    }
}

async fn relay(mut client: TcpStream, upstream: Option<SocketAddr>) -> std::io::Result<()> {
    let Some(upstream) = upstream else {
        return tokio::io::copy(&mut client, &mut tokio::io::sink())
            .await
            .map(drop);
    };
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server)
        .await
        .map(drop)
}
