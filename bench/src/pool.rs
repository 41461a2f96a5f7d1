//! Many sessions on one thread, at one read and one write for each batch of replies.

use crate::socket::Socket;
use crate::target::{Stream, Target};
use crate::wire::{self, Op, Request, Ticket};
use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Buf;
use futures_util::future::join_all;
use mio::{Events, Interest, Poll, Token};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// Under ZooKeeper's listen backlog of 50.
const CONNECTS_AT_ONCE: usize = 32;
const GIVE_UP_AFTER: Duration = Duration::from_secs(60);
const POLL_TIMEOUT: Duration = Duration::from_millis(100);
const READ_BYTES: usize = 256 << 10;
const MAX_REPLY_BYTES: usize = 64 << 20;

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
        ensure!(self.error == 0, "{:?} failed: {}", self.op, wire::explain(self.error));
        Ok(self.body)
    }
}

struct Awaited {
    xid: i32,
    op: Op,
    tag: u64,
    sent: Instant,
}

struct Session {
    socket: Socket,
    /// The start of a frame whose end has not arrived.
    partial: Vec<u8>,
    awaited: VecDeque<Awaited>,
    last_xid: i32,
    last_sent: Instant,
    is_closed: bool,
}

impl Session {
    fn is_closing(&self) -> bool {
        self.awaited.back().is_some_and(|awaited| awaited.op == Op::Close)
    }
}

pub struct Pool {
    target: Target,
    sessions: Vec<Session>,
    poll: Poll,
    events: Option<Events>,
    scratch: Vec<u8>,
    unflushed: Vec<usize>,
    in_flight: usize,
    ping_period: Duration,
    last_ping_round: Instant,
    last_message: Instant,
    /// When the messages being handled were read.
    pub now: Instant,
    /// Another thread sets this to make the workload return early, with an error.
    pub is_cancelled: Arc<AtomicBool>,
    /// Off only for a server that keeps no data, and so cannot give the right answers.
    pub checks_data: bool,
}

impl Pool {
    pub fn new(target: Target) -> Result<Self> {
        let now = Instant::now();
        Ok(Self {
            target,
            sessions: Vec::new(),
            poll: Poll::new()?,
            events: Some(Events::with_capacity(1024)),
            scratch: vec![0; READ_BYTES],
            unflushed: Vec::new(),
            in_flight: 0,
            ping_period: Duration::MAX,
            last_ping_round: now,
            last_message: now,
            now,
            is_cancelled: Arc::default(),
            checks_data: true,
        })
    }

    /// Opens `count` sessions, which all see the new persistent node `root`.
    pub fn open(&mut self, count: usize, root: &str) -> Result<()> {
        self.connect(count)?;
        self.send(0, Request::Create { path: root, data: b"", flags: wire::PERSISTENT }, 0);
        self.barrier()
    }

    /// Opens sessions until there are `count`.
    pub fn connect(&mut self, count: usize) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        while self.sessions.len() < count {
            self.check_cancelled()?;
            let batch = self.sessions.len()..count.min(self.sessions.len() + CONNECTS_AT_ONCE);
            let opening = join_all(batch.map(|session| open_session(&self.target, session)));
            // Those that did open are kept even after a failure, so that `close` ends them.
            let mut result = Ok(());
            for opened in runtime.block_on(opening) {
                result =
                    result.and(opened.and_then(|(stream, ticket)| self.adopt(stream, &ticket)));
            }
            result?;
            self.now = Instant::now();
            self.last_message = self.now;
            self.ping_idle_sessions();
            self.flush()?;
        }
        Ok(())
    }

    fn adopt(&mut self, stream: Stream, ticket: &Ticket) -> Result<()> {
        let mut socket = Socket::new(stream)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut socket.stream, Token(self.sessions.len()), interest)?;
        // A session is idle for up to two periods, which is a third of its timeout.
        self.ping_period = self.ping_period.min(ticket.timeout / 6);
        self.sessions.push(Session {
            socket,
            partial: Vec::new(),
            awaited: VecDeque::new(),
            last_xid: 0,
            last_sent: Instant::now(),
            is_closed: false,
        });
        Ok(())
    }

    pub fn send(&mut self, index: usize, request: Request, tag: u64) {
        let session = &mut self.sessions[index];
        if session.socket.output.is_empty() {
            self.unflushed.push(index);
        }
        session.last_sent = self.now;
        let op = request.op();
        if op == Op::Ping {
            return request.encode(wire::PING_XID, &mut session.socket.output);
        }
        // Negative xids are reserved.
        let xid = session.last_xid.checked_add(1).unwrap_or(1);
        session.last_xid = xid;
        request.encode(xid, &mut session.socket.output);
        session.awaited.push_back(Awaited { xid, op, tag, sent: self.now });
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

    /// Ends every session after its requests in flight, so that none is left to expire. It works
    /// after a failure or a cancellation too.
    pub fn close(&mut self) -> Result<()> {
        self.is_cancelled = Arc::default();
        for index in 0..self.sessions.len() {
            if !self.sessions[index].is_closed {
                self.send(index, Request::Close, 0);
            }
        }
        let patience = self.ping_period.saturating_mul(6);
        self.last_message = Instant::now();
        let mut result = Ok(());
        while self.in_flight > 0 && self.last_message.elapsed() < patience {
            // One lost connection must not keep the other sessions open.
            result = result.and(self.poll_once(|_, _, _| Ok(())));
        }
        self.sessions.clear();
        self.unflushed.clear();
        ensure!(std::mem::take(&mut self.in_flight) == 0, "the server stopped answering");
        result
    }

    /// Waits for messages and hands each, with the index of its session, to `handle`.
    pub fn poll_once(
        &mut self,
        mut handle: impl FnMut(&mut Self, usize, Message) -> Result<()>,
    ) -> Result<()> {
        self.check_cancelled()?;
        self.ping_idle_sessions();
        self.flush()?;
        let mut events = self.events.take().context("a handler polled")?;
        let mut result = match self.poll.poll(&mut events, Some(POLL_TIMEOUT)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(error.into()),
            _ => Ok(()),
        };
        self.now = Instant::now();
        // Each event is reported only once, so the rest are handled even after a failure.
        for event in &events {
            let Token(index) = event.token();
            if self.sessions[index].socket.has_unsent() {
                self.unflushed.push(index);
            }
            if event.is_readable()
                && let Err(error) = self.read(index, event.is_read_closed(), &mut handle)
            {
                result = result.and(Err(error));
            }
            result = result.and(self.flush());
        }
        self.events = Some(events);
        result?;
        ensure!(self.now - self.last_message < GIVE_UP_AFTER, "the server stopped answering");
        Ok(())
    }

    fn check_cancelled(&self) -> Result<()> {
        ensure!(!self.is_cancelled.load(Ordering::Relaxed), "cancelled");
        Ok(())
    }

    fn read(
        &mut self,
        index: usize,
        has_ended: bool,
        handle: &mut impl FnMut(&mut Self, usize, Message) -> Result<()>,
    ) -> Result<()> {
        let mut has_more = true;
        let mut result = Ok(());
        while has_more && !self.sessions[index].is_closed {
            let session = &mut self.sessions[index];
            let length = match session.socket.read(&mut self.scratch, &mut session.partial) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return result.and(self.lose(index, error.into())),
                Ok(0) => return result.and(self.lose(index, anyhow!("the server closed it"))),
                Ok(length) => length,
            };
            has_more = has_ended || length == READ_BYTES;
            self.now = Instant::now();
            let mut input = std::mem::take(&mut session.partial);
            let mut rest = &input[..];
            while let Some(frame) = wire::take_buffer(&mut rest) {
                match self.decode(index, frame) {
                    Ok(Some(message)) => {
                        result = result.and_then(|()| handle(self, index, message))
                    }
                    Ok(None) => {}
                    Err(error) => return result.and(self.lose(index, error)),
                }
            }
            if rest.len() > MAX_REPLY_BYTES {
                return result.and(self.lose(index, anyhow!("a reply has no end")));
            }
            input.drain(..input.len() - rest.len());
            self.sessions[index].partial = input;
        }
        result
    }

    /// Gives a connection up. That is no failure for a session that was closing, because ZooKeeper
    /// may close the socket before its reply to a close is out.
    fn lose(&mut self, index: usize, cause: anyhow::Error) -> Result<()> {
        let session = &mut self.sessions[index];
        let was_closing = session.is_closing();
        session.is_closed = true;
        self.in_flight -= std::mem::take(&mut session.awaited).len();
        if was_closing {
            return Ok(());
        }
        let server = &self.target.endpoint_of(index).server;
        bail!("the connection to {server} was lost: {cause:#}; if it still runs, see its log")
    }

    fn decode<'a>(&mut self, index: usize, mut body: &'a [u8]) -> Result<Option<Message<'a>>> {
        let xid = body.try_get_i32()?;
        let _zxid = body.try_get_i64()?;
        let error = body.try_get_i32()?;
        if xid == wire::PING_XID {
            return Ok(None);
        }
        self.last_message = self.now;
        if xid == wire::EVENT_XID {
            return Ok(Some(Message::Event));
        }
        let session = &mut self.sessions[index];
        let Some(Awaited { op, tag, sent, .. }) = session.awaited.pop_front_if(|a| a.xid == xid)
        else {
            bail!("a reply came out of order");
        };
        session.is_closed = op == Op::Close;
        self.in_flight -= 1;
        Ok(Some(Message::Reply(Reply { op, tag, sent, error, body })))
    }

    fn flush(&mut self) -> Result<()> {
        let mut result = Ok(());
        for position in 0..self.unflushed.len() {
            let index = self.unflushed[position];
            let session = &mut self.sessions[index];
            if !session.is_closed
                && let Err(error) = session.socket.flush()
            {
                result = result.and(self.lose(index, error.into()));
            }
        }
        self.unflushed.clear();
        result
    }

    fn ping_idle_sessions(&mut self) {
        if self.now - self.last_ping_round < self.ping_period {
            return;
        }
        self.last_ping_round = self.now;
        for index in 0..self.sessions.len() {
            let session = &self.sessions[index];
            let is_idle = self.now - session.last_sent > self.ping_period;
            if is_idle && !session.is_closed && !session.is_closing() {
                self.send(index, Request::Ping, 0);
            }
        }
    }
}

async fn open_session(target: &Target, session: usize) -> Result<(Stream, Ticket)> {
    let opening = async {
        let opened = tokio::time::timeout(GIVE_UP_AFTER, target.open(session, None)).await;
        opened.context("the server does not answer")??.context("the server refused it")
    };
    opening.await.with_context(|| {
        format!(
            "cannot open session {} at {}; check that the server has a quorum, and that its \
             maxClientCnxns and this host's `ulimit -n` allow so many",
            session + 1,
            target.endpoint_of(session).server
        )
    })
}
