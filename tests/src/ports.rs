//! Loopback addresses for servers that cannot be given an open socket.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the ephemeral range, so no outgoing connection takes a port while its server restarts.
const PORTS: Range<u16> = 12_000..32_000;

/// A loopback address that is free now, and that this process has not handed out before.
pub fn free_address() -> Result<SocketAddr> {
    static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut handed_out = HANDED_OUT.lock().unwrap_or_else(PoisonError::into_inner);
    std::iter::repeat_with(|| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(PORTS))))
        .take(1000)
        .find(|address| handed_out.insert(address.port()) && hold(*address).is_ok())
        .context("found no free loopback port")
}

/// Binds without listening, so a copy of the socket keeps no server from the address. A child that
/// another thread is starting has such a copy until it has begun its program.
pub(crate) fn hold(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// A loopback address that this process holds and that refuses every connection.
pub fn refusing_address() -> Result<SocketAddr> {
    static HELD: OnceLock<TcpSocket> = OnceLock::new();
    let socket = TcpSocket::new_v4()?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    Ok(HELD.get_or_init(|| socket).local_addr()?)
}
