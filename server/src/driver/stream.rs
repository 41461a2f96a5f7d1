//! A socket that never blocks, with or without TLS.

use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use paddock_net::tls::rustls::Connection;
use std::io::{self, ErrorKind, Read, Write};

pub struct Stream {
    tcp: TcpStream,
    tls: Option<Box<Connection>>,
}

impl Stream {
    pub fn new(tcp: TcpStream, tls: Option<Connection>) -> Self {
        Self { tcp, tls: tls.map(Box::new) }
    }

    pub(super) fn register(&mut self, registry: &Registry, token: usize) -> io::Result<()> {
        registry.register(&mut self.tcp, Token(token), Interest::READABLE | Interest::WRITABLE)
    }

    pub(super) fn is_plain(&self) -> bool {
        self.tls.is_none()
    }

    pub(super) fn certificate_subject(&self) -> Option<String> {
        paddock_net::tls::subject(self.tls.as_ref()?.peer_certificates()?.first()?)
    }

    /// `None` if nothing has come. The end of the stream is an error.
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        match unless_blocked(self.read(buffer))? {
            Some(0) => Err(ErrorKind::UnexpectedEof.into()),
            read => Ok(read),
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.tcp.read(buffer) };
        loop {
            if let Some(length) = unless_blocked(tls.reader().read(buffer))? {
                return Ok(length);
            }
            tls.read_tls(&mut self.tcp)?;
            let processed = tls.process_new_packets();
            // The next step of the handshake, or the alert that says what was wrong.
            flush(tls, &mut self.tcp)?;
            processed.map_err(io::Error::other)?;
        }
    }

    /// Returns how much it took. With less than all, the next event says when to go on.
    pub(super) fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else {
            let written = if bytes.is_empty() { Ok(0) } else { self.tcp.write(bytes) };
            return Ok(unless_blocked(written)?.unwrap_or(0));
        };
        let mut taken = 0;
        while flush(tls, &mut self.tcp)? && taken < bytes.len() && !tls.is_handshaking() {
            taken += tls.writer().write(&bytes[taken..])?;
        }
        Ok(taken)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            let _ = flush(tls, &mut self.tcp);
        }
    }
}

/// Whether all of it went.
fn flush(tls: &mut Connection, tcp: &mut TcpStream) -> io::Result<bool> {
    while tls.wants_write() && unless_blocked(tls.write_tls(tcp))?.is_some() {}
    Ok(!tls.wants_write())
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
