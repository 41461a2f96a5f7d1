//! A scripted client. It frames requests, and turns the server's bytes into lines of output. Like a
//! real client, it keeps its session and the last zxid that it has seen when it connects again.

use crate::ids::{ConnectionId, SessionId, Zxid};
use crate::scripts::Result;
use crate::scripts::requests::{Request, describe_reply};
use crate::wire::Op;
use crate::wire::handshake::Grant;
use crate::wire::jute::{Put, Reader};
use crate::wire::reply::Event;

const EVENT_XID: i32 = -1;
const EVENTS: [Event; 4] =
    [Event::Created, Event::Deleted, Event::DataChanged, Event::ChildrenChanged];

#[derive(Default)]
pub(super) struct Client {
    pub socket: Option<ConnectionId>,
    pub is_reading: bool,
    pub grant: Grant,
    /// The bytes that the server has not read yet.
    pub unsent: Vec<u8>,
    /// What it has received and not yet printed.
    pub lines: Vec<String>,
    last_zxid_seen: Zxid,
    awaits_grant: bool,
    /// The op of each request. The first has xid 1.
    ops: Vec<Op>,
    /// The start of a frame whose end has not arrived.
    received: Vec<u8>,
}

impl Client {
    pub(super) fn connect(&mut self, id: ConnectionId) {
        assert!(self.socket.is_none(), "the client is connected already");
        *self = Self {
            socket: Some(id),
            is_reading: true,
            awaits_grant: true,
            grant: self.grant,
            last_zxid_seen: self.last_zxid_seen,
            ..Self::default()
        };
    }

    pub(super) fn send_handshake(&mut self, timeout_ms: i32, accepts_read_only: bool) {
        self.unsent.put_framed(|out| {
            let protocol_version = 0;
            out.put_int(protocol_version);
            out.put_long(self.last_zxid_seen.0);
            out.put_int(timeout_ms);
            out.put_long(self.grant.session.0);
            out.put_bytes(&self.grant.password);
            out.push(u8::from(accepts_read_only));
        });
    }

    pub(super) fn send_request(&mut self, request: &Request) {
        assert!(self.socket.is_some(), "the client is not connected");
        let (op, body) = request.encode(self.last_zxid_seen);
        self.ops.push(op);
        self.unsent.put_framed(|out| {
            out.put_int(self.ops.len() as i32);
            out.put_int(op.code());
            out.extend_from_slice(&body);
        });
    }

    pub(super) fn receive(&mut self, bytes: &[u8]) -> Result<()> {
        let bytes = [&self.received, bytes].concat();
        let mut frames = Reader(&bytes);
        loop {
            let rest = frames.0;
            let Ok(frame) = frames.bytes() else {
                self.received = rest.to_vec();
                return Ok(());
            };
            let line = if std::mem::take(&mut self.awaits_grant) {
                self.read_grant(Reader(frame))?
            } else {
                self.read_reply_or_event(Reader(frame))?
            };
            self.lines.push(line);
        }
    }

    fn read_grant(&mut self, mut frame: Reader) -> Result<String> {
        let _protocol_version = frame.int()?;
        self.grant = Grant {
            timeout_ms: frame.int()? as u32,
            session: SessionId(frame.long()?),
            password: frame.bytes()?.try_into()?,
        };
        let Grant { session, timeout_ms, .. } = self.grant;
        let is_read_only = frame.bool()?;
        Ok(if timeout_ms == 0 {
            "session expired".to_owned()
        } else if is_read_only {
            format!("read-only session, timeout {timeout_ms} ms")
        } else {
            format!("session {session}, timeout {timeout_ms} ms")
        })
    }

    fn read_reply_or_event(&mut self, mut frame: Reader) -> Result<String> {
        let xid = frame.int()?;
        let zxid = Zxid(frame.long()?);
        let code = frame.int()?;
        if xid == EVENT_XID {
            let event_type = frame.int()?;
            let _state = frame.int()?;
            let event = EVENTS.into_iter().find(|&event| event as i32 == event_type);
            return Ok(format!("event {} {}", event.ok_or("no such event")?, frame.text()?));
        }
        self.last_zxid_seen = self.last_zxid_seen.max(zxid);
        let op = self.ops[xid as usize - 1];
        Ok(format!("reply xid={xid} {} {}", op.name(), describe_reply(op, code, &mut frame)?))
    }
}
