//! A non-blocking TCP socket, with or without TLS. Clients' connections and links both use it.
//!
//! Its events are edge-triggered, so it remembers whether input may remain. Callers must pass it
//! every event, and call `receive` for as long as `may_have_input` is true.

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use paddock_core::clients::Certificate;
use paddock_net::tls::HANDSHAKE_RECORD;
use paddock_net::tls::rustls::{Connection, ServerConfig, ServerConnection};
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;

/// Whether the connections of a port use TLS.
pub(super) enum PortMode {
    Plain,
    Tls(Arc<ServerConfig>),
    /// Each client's first byte decides.
    Unified(Arc<ServerConfig>),
}

pub struct Transport {
    tcp: Tcp,
    tls: Option<Box<Connection>>,
    /// Set on a unified port until the first byte arrives.
    offered_tls: Option<Arc<ServerConfig>>,
    /// Whether TLS may hold input that it has already taken from the socket.
    has_decrypted_input: bool,
}

/// A socket that knows when a read would find nothing, which saves a system call for each message.
struct Tcp {
    stream: TcpStream,
    may_have_input: bool,
    has_hung_up: bool,
}

impl Read for Tcp {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let result = self.stream.read(buffer);
        self.may_have_input = match &result {
            // A short read has emptied the socket, but the end of the stream needs one more.
            Ok(length) => *length == buffer.len() || self.has_hung_up,
            Err(error) => error.kind() != ErrorKind::WouldBlock,
        };
        result
    }
}

impl Transport {
    /// Takes over a connection that is already in use, and so may have input.
    pub fn new(stream: TcpStream, tls: Option<Connection>) -> Self {
        Self {
            tcp: Tcp { stream, may_have_input: true, has_hung_up: false },
            has_decrypted_input: tls.is_some(),
            tls: tls.map(Box::new),
            offered_tls: None,
        }
    }

    pub(super) fn accept(stream: TcpStream, mode: &PortMode) -> io::Result<Self> {
        let mut transport = Self::new(stream, None);
        // Registering it raises an event if input has arrived.
        transport.tcp.may_have_input = false;
        match mode {
            PortMode::Plain => {}
            PortMode::Tls(config) => transport.start_tls(config.clone())?,
            PortMode::Unified(config) => transport.offered_tls = Some(config.clone()),
        }
        Ok(transport)
    }

    fn start_tls(&mut self, config: Arc<ServerConfig>) -> io::Result<()> {
        let connection = ServerConnection::new(config).map_err(io::Error::other)?;
        self.tls = Some(Box::new(connection.into()));
        Ok(())
    }

    pub(super) fn register(&mut self, registry: &Registry, token: usize) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE;
        registry.register(&mut self.tcp.stream, Token(token), interest)
    }

    pub(super) fn is_plain(&self) -> bool {
        self.tls.is_none() && self.offered_tls.is_none()
    }

    pub(super) fn certificate(&self) -> Option<Certificate> {
        super::certificates::of_client(self.tls.as_ref()?.peer_certificates()?)
    }

    pub(super) fn handle_event(&mut self, event: &Event) {
        self.tcp.has_hung_up |= event.is_read_closed() || event.is_error();
        self.tcp.may_have_input |= event.is_readable() || self.tcp.has_hung_up;
        // TLS may have taken bytes that the socket had no room for. If the socket has failed, the
        // next read says so.
        if let Some(tls) = &mut self.tls {
            let _ = flush(tls, &mut self.tcp.stream);
        }
    }

    pub(super) fn may_have_input(&self) -> bool {
        self.tcp.may_have_input || self.has_decrypted_input
    }

    /// Whether the input that waits would probably fill `buffer`. None of it is consumed.
    pub(super) fn can_fill(&self, buffer: &mut [u8]) -> bool {
        self.has_decrypted_input
            || self.tcp.stream.peek(buffer).is_ok_and(|length| length == buffer.len())
    }

    /// Returns the number of bytes read, which is 0 if no input is available. The end of the stream
    /// is an `UnexpectedEof` error, and a TLS error has the kind `Other`.
    pub(super) fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match unless_blocked(self.read(buffer))? {
            Some(0) => Err(ErrorKind::UnexpectedEof.into()),
            read => Ok(read.unwrap_or(0)),
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.offered_tls.is_some() {
            let mut first = [0];
            self.tcp.stream.peek(&mut first).inspect_err(|_| self.tcp.may_have_input = false)?;
            if let Some(config) = self.offered_tls.take().filter(|_| first == [HANDSHAKE_RECORD]) {
                self.start_tls(config)?;
            }
        }
        let Some(tls) = &mut self.tls else { return self.tcp.read(buffer) };
        self.has_decrypted_input = true;
        let mut filled = 0;
        while filled < buffer.len() {
            match decrypt(tls, &mut self.tcp, &mut buffer[filled..]) {
                Ok(0) => break,
                Ok(length) => filled += length,
                Err(error) => {
                    self.has_decrypted_input = error.kind() != ErrorKind::WouldBlock;
                    // What came before the end of the stream is delivered first. The next call
                    // meets the end again.
                    if filled == 0 || error.kind() == ErrorKind::Other {
                        return Err(error);
                    }
                    break;
                }
            }
        }
        Ok(filled)
    }

    /// Returns how many bytes were taken. If that is fewer than all, the caller should try again
    /// after the next event.
    pub(super) fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let stream = &mut self.tcp.stream;
        let Some(tls) = &mut self.tls else {
            return Ok(unless_blocked(stream.write(bytes))?.unwrap_or(0));
        };
        let mut taken = 0;
        while flush(tls, stream)? && taken < bytes.len() && !tls.is_handshaking() {
            taken += tls.writer().write(&bytes[taken..])?;
        }
        Ok(taken)
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            let _ = flush(tls, &mut self.tcp.stream);
        }
    }
}

/// Reads from the socket until TLS has some plain text, and takes part in the handshake meanwhile.
fn decrypt(tls: &mut Connection, tcp: &mut Tcp, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        if let Some(length) = unless_blocked(tls.reader().read(buffer))? {
            return Ok(length);
        }
        if !tcp.may_have_input {
            return Err(ErrorKind::WouldBlock.into());
        }
        tls.read_tls(tcp)?;
        let processed = tls.process_new_packets();
        // Flush before checking for an error, so that the other side gets either the next
        // handshake message or the alert that says what was wrong.
        let flushed = flush(tls, &mut tcp.stream);
        processed.map_err(io::Error::other)?;
        flushed?;
    }
}

/// Writes the pending TLS records, and returns whether the socket took all of them.
fn flush(tls: &mut Connection, stream: &mut TcpStream) -> io::Result<bool> {
    while tls.wants_write() && unless_blocked(tls.write_tls(stream))?.is_some() {}
    Ok(!tls.wants_write())
}

/// Turns a `WouldBlock` error into `None`.
fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
