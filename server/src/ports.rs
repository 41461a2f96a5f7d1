//! The listening sockets. All are bound at start, so that a taken port is the first thing said.

use crate::config::Config;
use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};

const BACKLOG: i32 = 4096;

pub struct Ports {
    pub clients: Option<TcpListener>,
    pub clients_tls: Option<TcpListener>,
    pub peers: Option<TcpListener>,
    pub http: Option<TcpListener>,
    pub metrics: Option<TcpListener>,
}

impl Ports {
    pub fn bind(config: &Config) -> Result<Self> {
        let peers = config.peer_listen.as_ref().or(config.member().map(|own| &own.peer));
        let bind = |address: Option<&String>, whom: &str| {
            let failure = |address| format!("cannot listen for {whom} on {address}");
            address.map(|address| listen(address).with_context(|| failure(address))).transpose()
        };
        Ok(Self {
            clients: bind(config.listen.as_ref(), "clients")?,
            clients_tls: bind(config.listen_tls.as_ref(), "TLS clients")?,
            peers: bind(peers, "peers")?,
            http: bind(config.http.as_ref(), "HTTP")?,
            metrics: bind(config.metrics.as_ref(), "metrics")?,
        })
    }
}

fn listen(address: &str) -> io::Result<TcpListener> {
    let address = address.to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable)?;
    // As in Java, 0.0.0.0 takes in IPv6 where the machine has it.
    let everywhere = SocketAddr::from((Ipv6Addr::UNSPECIFIED, address.port()));
    match address.ip() == Ipv4Addr::UNSPECIFIED {
        true => listen_on(everywhere).or_else(|_| listen_on(address)),
        false => listen_on(address),
    }
}

fn listen_on(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    // Accepted sockets inherit this.
    socket.set_tcp_nodelay(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
