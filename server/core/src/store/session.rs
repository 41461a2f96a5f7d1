//! The replicated table of sessions.
//!
//! A session is attached to one connection at a time, and only that connection may write for it.
//! When a session was last heard from is not replicated: the leader tracks that in `liveness`.

use super::acl::Identity;
use crate::format;
use crate::ids::{ConnectionId, ServerId, SessionId};
use crate::wire::handshake::Password;
use crate::{convert_enum, convert_struct};
use foldhash::HashMap;
use std::net::SocketAddr;
use strum::IntoStaticStr;

#[derive(Clone, Debug)]
pub struct Session {
    pub password: Password,
    pub timeout_ms: u32,
    pub opened_us: u64,
    /// The only connection that may write for this session.
    pub attachment: Attachment,
    /// The client's address. It is `None` for an imported session that has not reconnected.
    pub address: Option<SocketAddr>,
    pub identities: Vec<Identity>,
    pub reconnects: u32,
    pub disconnected_us: Option<u64>,
}

/// Identifies a client connection across all servers and their restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Attachment {
    pub(crate) server: ServerId,
    pub(crate) boot: u64,
    pub(crate) connection: ConnectionId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum EndReason {
    Closed,
    Expired,
    Evicted,
}

impl EndReason {
    pub const ALL: [Self; 3] = [Self::Closed, Self::Expired, Self::Evicted];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Default)]
pub struct Sessions {
    live: HashMap<SessionId, Session>,
    /// The low 56 bits of the last id given out.
    counter: u64,
    digest: u64,
}

impl Sessions {
    pub fn get(&self, id: SessionId) -> Option<&Session> {
        self.live.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: SessionId) -> Option<&mut Session> {
        self.live.get_mut(&id)
    }

    /// The order is arbitrary, so the result of apply must not depend on it.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (SessionId, &Session)> {
        self.live.iter().map(|(&id, session)| (id, session))
    }

    pub fn count(&self) -> usize {
        self.live.len()
    }

    pub(super) fn digest(&self) -> u64 {
        self.digest
    }

    /// Returns a new session id: the server's id in the top byte, and a counter below it. The
    /// counter starts from the clock, so that a rebuilt cluster does not repeat the ids of the old
    /// one.
    pub(super) fn unused_id(&mut self, server: ServerId, time_ms: u64) -> SessionId {
        const COUNTER_BITS: u32 = 56;
        const COUNTER_MASK: u64 = (1 << COUNTER_BITS) - 1;
        const IDS_PER_MILLISECOND_BITS: u32 = 16;
        if self.counter == 0 {
            self.counter = time_ms << IDS_PER_MILLISECOND_BITS;
        }
        loop {
            self.counter = self.counter.wrapping_add(1) & COUNTER_MASK;
            let id = SessionId((server << COUNTER_BITS | self.counter) as i64);
            if id != SessionId::NONE && !self.live.contains_key(&id) {
                return id;
            }
        }
    }

    pub fn insert(&mut self, id: SessionId, session: Session) {
        if self.live.insert(id, session).is_none() {
            self.digest ^= hash(id);
        }
    }

    pub fn remove(&mut self, id: SessionId) -> Option<Session> {
        self.live.remove(&id).inspect(|_| self.digest ^= hash(id))
    }

    pub(super) fn disconnect_all_on(&mut self, server: ServerId, time_us: u64) {
        for session in self.live.values_mut().filter(|s| s.attachment.server == server) {
            session.disconnected_us.get_or_insert(time_us);
        }
    }

    /// Makes every session time out at once, and changes its password so that no client can resume
    /// it first.
    pub(super) fn invalidate_all(&mut self) {
        for session in self.live.values_mut() {
            session.timeout_ms = 1;
            session.password = session.password.map(|byte| byte.wrapping_add(1));
        }
    }

    pub(super) fn forget_connections(&mut self) {
        self.counter = 0;
        for session in self.live.values_mut() {
            session.attachment = Attachment::default();
        }
    }
}

fn hash(id: SessionId) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&id.0.to_le_bytes())
}

convert_struct!(Sessions as format::snapshot::Sessions { live, counter, digest });
convert_struct!(Session as format::snapshot::Session {
    password, timeout_ms, opened_us, attachment, address, identities, reconnects, disconnected_us,
});
convert_struct!(Attachment as format::snapshot::Attachment { server, boot, connection });
convert_enum!(EndReason as format::monitor::EndReason { Closed, Expired, Evicted });
