//! Many sessions on one thread, at one read and one write for each batch of replies.

use crate::wire::{self, Op, Request};
use anyhow::{Context, Result, bail, ensure};
use bytes::Buf;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};
use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const EVENT_XID: i32 = -1;
const PING_XID: i32 = -2;
/// Under ZooKeeper's listen backlog of 50.
const CONNECTS_AT_ONCE: usize = 32;
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);

pub enum Message<'a> {
    Reply(Reply<'a>),
    /// A watch fired.
    Event,
}

pub struct Reply<'a> {
    pub op: Op,
    /// Whatever the workload sent the request with.
    pub tag: u64,
    pub sent: Instant,
    pub error: i32,
    body: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn body(&self) -> Result<&'a [u8]> {
        ensure!(self.error == 0, "{:?} failed with error {}", self.op, self.error);
        Ok(self.body)
    }
}

struct Session {
    stream: TcpStream,
    /// The start of a frame whose end has not arrived.
    partial: Vec<u8>,
    output: Vec<u8>,
    awaited: VecDeque<(Op, u64, Instant)>,
    next_xid: i32,
    last_sent: Instant,
    closed: bool,
}

pub struct Pool {
    servers: Vec<SocketAddr>,
    timeout_ms: i32,
    sessions: Vec<Session>,
    poll: Poll,
    events: Option<Events>,
    scratch: Vec<u8>,
    unflushed: Vec<usize>,
    in_flight: usize,
    last_ping_round: Instant,
    last_message: Instant,
    /// When the messages being handled were read.
    pub now: Instant,
}

impl Pool {
    pub fn new(servers: Vec<SocketAddr>, timeout_ms: i32) -> Result<Self> {
        ensure!(!servers.is_empty(), "give --servers");
        let now = Instant::now();
        Ok(Self {
            servers,
            timeout_ms,
            sessions: Vec::new(),
            poll: Poll::new()?,
            events: Some(Events::with_capacity(1024)),
            scratch: vec![0; 256 << 10],
            unflushed: Vec::new(),
            in_flight: 0,
            last_ping_round: now,
            last_message: now,
            now,
        })
    }

    /// Opens `count` sessions, which all see the persistent node `root`.
    pub fn open(&mut self, count: usize, root: &str) -> Result<()> {
        while self.sessions.len() < count {
            let batch = self.sessions.len()..count.min(self.sessions.len() + CONNECTS_AT_ONCE);
            let streams =
                batch.map(|n| dial(self.servers[n % self.servers.len()], self.timeout_ms));
            for stream in streams.collect::<Result<Vec<_>>>()? {
                self.adopt(stream)?;
            }
            self.now = Instant::now();
            self.ping_idle_sessions();
            self.flush()?;
        }
        self.send(0, Request::Create { path: root, data: b"", flags: wire::PERSISTENT }, 0);
        self.barrier()
    }

    fn adopt(&mut self, mut stream: std::net::TcpStream) -> Result<()> {
        read_handshake(&mut stream)?;
        stream.set_nonblocking(true)?;
        let mut stream = TcpStream::from_std(stream);
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut stream, Token(self.sessions.len()), interest)?;
        self.sessions.push(Session {
            stream,
            partial: Vec::new(),
            output: Vec::new(),
            awaited: VecDeque::new(),
            next_xid: 1,
            last_sent: Instant::now(),
            closed: false,
        });
        Ok(())
    }

    pub fn send(&mut self, index: usize, request: Request, tag: u64) {
        let session = &mut self.sessions[index];
        if session.output.is_empty() {
            self.unflushed.push(index);
        }
        session.last_sent = self.now;
        if request.op() == Op::Ping {
            return request.encode(PING_XID, &mut session.output);
        }
        request.encode(session.next_xid, &mut session.output);
        session.next_xid += 1;
        session.awaited.push_back((request.op(), tag, self.now));
        self.in_flight += 1;
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Waits until every request has succeeded and every session sees all that was written.
    pub fn barrier(&mut self) -> Result<()> {
        self.drain()?;
        (0..self.sessions.len()).for_each(|index| self.send(index, Request::Sync, 0));
        self.drain()
    }

    /// Waits until every request has succeeded.
    pub fn drain(&mut self) -> Result<()> {
        while self.in_flight > 0 {
            self.poll_once(|_, _, message| match message {
                Message::Reply(reply) => reply.body().map(drop),
                Message::Event => Ok(()),
            })?;
        }
        Ok(())
    }

    /// Ends every session, so that the next workload does not pay for their expiry.
    pub fn close(&mut self) -> Result<()> {
        (0..self.sessions.len()).for_each(|index| self.send(index, Request::Close, 0));
        while self.in_flight > 0 {
            self.poll_once(|_, _, _| Ok(()))?;
        }
        self.sessions.clear();
        Ok(())
    }

    /// Waits for messages and hands each, with the index of its session, to `handle`.
    pub fn poll_once(
        &mut self,
        mut handle: impl FnMut(&mut Self, usize, Message) -> Result<()>,
    ) -> Result<()> {
        self.ping_idle_sessions();
        self.flush()?;
        let mut events = self.events.take().context("a handler polled")?;
        self.poll.poll(&mut events, Some(Duration::from_millis(100)))?;
        self.now = Instant::now();
        for event in &events {
            let Token(index) = event.token();
            if !self.sessions[index].output.is_empty() {
                self.unflushed.push(index);
            }
            if event.is_readable() {
                self.read(index, &mut handle).with_context(|| format!("session {index}"))?;
            }
            self.flush()?;
        }
        self.events = Some(events);
        ensure!(self.now - self.last_message < GIVE_UP_AFTER, "the server stopped answering");
        Ok(())
    }

    fn read(
        &mut self,
        index: usize,
        handle: &mut impl FnMut(&mut Self, usize, Message) -> Result<()>,
    ) -> Result<()> {
        let mut more = true;
        while more && !self.sessions[index].closed {
            let session = &mut self.sessions[index];
            let length = match session.stream.read(&mut self.scratch) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                // ZooKeeper may close the socket before its reply to a close is out.
                Ok(0) | Err(_) if matches!(session.awaited.back(), Some((Op::Close, ..))) => {
                    self.in_flight -= session.awaited.drain(..).count();
                    session.closed = true;
                    break;
                }
                Ok(0) => bail!("the server closed the connection"),
                length => length?,
            };
            more = length == self.scratch.len()
                || matches!(session.awaited.back(), Some((Op::Close, ..)));
            self.now = Instant::now();
            let mut input = std::mem::take(&mut session.partial);
            input.extend_from_slice(&self.scratch[..length]);
            let mut rest = &input[..];
            while let Some(frame) = wire::take_buffer(&mut rest) {
                if let Some(message) = self.decode(index, frame)? {
                    self.last_message = self.now;
                    handle(self, index, message)?;
                }
            }
            input.drain(..input.len() - rest.len());
            self.sessions[index].partial = input;
        }
        Ok(())
    }

    fn decode<'a>(&mut self, index: usize, mut body: &'a [u8]) -> Result<Option<Message<'a>>> {
        let xid = body.try_get_i32()?;
        let _zxid = body.try_get_i64()?;
        let error = body.try_get_i32()?;
        let session = &mut self.sessions[index];
        match xid {
            PING_XID => return Ok(None),
            EVENT_XID => return Ok(Some(Message::Event)),
            _ => ensure!(xid == session.next_xid - session.awaited.len() as i32, "out of order"),
        }
        let (op, tag, sent) = session.awaited.pop_front().context("a reply to nothing")?;
        session.closed = op == Op::Close;
        self.in_flight -= 1;
        Ok(Some(Message::Reply(Reply { op, tag, sent, error, body })))
    }

    fn flush(&mut self) -> Result<()> {
        for index in self.unflushed.drain(..) {
            let session = &mut self.sessions[index];
            match session.stream.write(&session.output) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                written => drop(session.output.drain(..written?)),
            }
        }
        Ok(())
    }

    fn ping_idle_sessions(&mut self) {
        let period = Duration::from_millis(self.timeout_ms as u64) / 6;
        if self.now - self.last_ping_round < period {
            return;
        }
        self.last_ping_round = self.now;
        for index in 0..self.sessions.len() {
            let session = &self.sessions[index];
            if !session.closed && self.now - session.last_sent > period {
                self.send(index, Request::Ping, 0);
            }
        }
    }
}

/// Connects and asks for a session.
pub fn dial(server: SocketAddr, timeout_ms: i32) -> Result<std::net::TcpStream> {
    let mut stream = std::net::TcpStream::connect(server).context(server)?;
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(GIVE_UP_AFTER))?;
    stream.write_all(&wire::handshake(timeout_ms))?;
    Ok(stream)
}

pub fn read_handshake(stream: &mut std::net::TcpStream) -> Result<()> {
    let mut reply = [0; 40];
    stream.read_exact(&mut reply).context("no reply to the handshake")?;
    ensure!((&reply[8..]).get_i32() > 0, "the session was refused");
    Ok(())
}
