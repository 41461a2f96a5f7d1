//! What the log holds. An entry is one server's batch of commands: a client's write as it came off
//! the wire, or a control. `format::batch` has their encoding.

use super::acl::Identity;
use super::members::{Member, MemberChange};
use crate::format::{self, ClusterVersion, Convert, batch};
use crate::ids::{ConnectionId, ServerId, SessionId, Zxid};
use crate::view::LockKind;
use crate::wire::Op;
use crate::wire::handshake::Password;
use crate::wire::jute::{Malformed, Reader};
use crate::{convert_enum, convert_struct};
use std::collections::BTreeMap;
use std::net::SocketAddr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchId {
    pub origin: ServerId,
    pub boot: u64,
    /// Batch 0 opens the boot.
    pub sequence: u64,
}

pub struct Batch<'a> {
    pub id: BatchId,
    pub time_us: u64,
    commands: Reader<'a>,
}

impl<'a> Batch<'a> {
    pub fn put_header(out: &mut Vec<u8>, id: BatchId) {
        let BatchId { origin, boot, sequence } = id;
        batch::Header { time_us: 0, origin, boot, sequence }.put(out);
    }

    /// The leader's clock is the only one that reaches the tree.
    pub fn stamped(batch: &[u8], time_us: u64) -> Vec<u8> {
        batch::with_time(batch, time_us)
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut commands = Reader(bytes);
        let batch::Header { time_us, origin, boot, sequence } =
            batch::Header::parse(&mut commands)?;
        Ok(Self { id: BatchId { origin, boot, sequence }, time_us, commands })
    }

    /// The bodies of the requests that come next, up to the first control.
    pub fn upcoming(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        batch::request_bodies(self.commands)
    }

    pub fn next_command(&mut self) -> Result<Option<Command<'a>>, Malformed> {
        if self.commands.is_empty() {
            return Ok(None);
        }
        Ok(Some(match batch::Command::parse(&mut self.commands)? {
            batch::Command::Request { session, connection, op, body } => {
                Command::Request(LoggedRequest {
                    session: SessionId(session),
                    connection: ConnectionId::from_format(connection),
                    op: Op::from_code(op.into()),
                    body,
                })
            }
            batch::Command::Control(control) => Command::Control(Control::from_format(control)),
        }))
    }
}

pub enum Command<'a> {
    Request(LoggedRequest<'a>),
    Control(Control),
}

pub struct LoggedRequest<'a> {
    pub session: SessionId,
    pub connection: ConnectionId,
    pub op: Op,
    pub body: &'a [u8],
}

impl Command<'_> {
    pub fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Request(request) => batch::Command::Request {
                session: request.session.0,
                connection: request.connection.to_format(),
                op: request.op.code() as i8,
                body: request.body,
            }
            .put(out),
            Self::Control(control) => batch::Command::Control(control.to_format()).put(out),
        }
    }

    /// The connection, on the origin, that waits for the outcome.
    pub fn connection(&self) -> Option<ConnectionId> {
        match self {
            Self::Request(request) => Some(request.connection),
            Self::Control(Control::Attach(attach)) => Some(attach.connection),
            Self::Control(_) => None,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Control {
    /// A server has started. `members` are the addresses in its own config.
    Open {
        nonce: u64,
        members: Vec<Member>,
    },
    Attach(Attach),
    Detach {
        session: SessionId,
        connection: ConnectionId,
    },
    /// Identities are logged, never passwords.
    Authenticate {
        session: SessionId,
        connection: ConnectionId,
        identity: Identity,
    },
    /// Void in another term, or if the session has reconnected since the leader decided.
    Expire {
        session: SessionId,
        term: u64,
        reconnects: u32,
        silent_us: u64,
    },
    /// `ticket` finds the administrator who waits for the outcome.
    Evict {
        session: SessionId,
        ticket: u64,
    },
    ChangeMembers {
        change: MemberChange,
        ticket: u64,
    },
    /// Deletes a container or a TTL node, if it is still due.
    Sweep {
        path: String,
    },
    Configure(Settings),
    /// For `observe`: these sessions watch this lock node.
    Watching {
        path: String,
        sessions: Vec<SessionId>,
    },
    /// For `observe`: drops the waiters that have gone quiet.
    ForgetIdleWaiters,
    /// For `observe`: records below this serial have reached the collector.
    Exported {
        serial: u64,
    },
    /// Once it is applied, so is everything acknowledged before it was sent.
    Barrier {
        ticket: u64,
    },
    Finalize(Finalize),
    /// The client addresses in the origin's config, for `/zookeeper/config`.
    ListClientAddresses {
        listed: BTreeMap<ServerId, String>,
    },
    /// From the leader: how far each server has synced the committed log. A server that later has
    /// less has been put back from an old copy.
    RecordSynced {
        indexes: BTreeMap<ServerId, u64>,
    },
}

impl Control {
    /// The oldest cluster version whose servers can all read it.
    pub fn since(&self) -> ClusterVersion {
        match self {
            Self::Finalize(finalize) => finalize.version,
            Self::ListClientAddresses { .. } | Self::RecordSynced { .. } => ClusterVersion::V2,
            _ => ClusterVersion::V1,
        }
    }
}

/// Raises the cluster version.
#[derive(Clone, Debug)]
pub struct Finalize {
    pub version: ClusterVersion,
    /// The servers that were seen to speak it. It is void if another has been added since.
    pub checked: Vec<ServerId>,
    /// As in `ListClientAddresses`.
    pub listed: BTreeMap<ServerId, String>,
    pub ticket: u64,
}

#[derive(Clone, Debug)]
pub struct Attach {
    pub connection: ConnectionId,
    /// `NONE` for a new session.
    pub session: SessionId,
    pub password: Password,
    pub timeout_ms: u32,
    pub last_zxid_seen: Zxid,
    pub address: SocketAddr,
    pub identities: Vec<Identity>,
}

/// The settings that change what a command does. The leader's hold on every replica.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub skip_acl: bool,
    pub ttl_nodes: bool,
    pub enforce_quota: bool,
    pub reconfig: bool,
    pub lock_patterns: Vec<LockPattern>,
    /// Patterns of lock paths, each one value of the `group` label.
    pub lock_groups: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockPattern {
    /// A path in which `*` stands for part of a name and `**` for any number of names.
    pub pattern: String,
    /// `None` says that what matches is no lock.
    pub kind: Option<LockKind>,
    /// How many may hold a home-made semaphore.
    pub limit: u32,
}

convert_enum!(Control as batch::Control {
    Open { nonce, members },
    Attach(attach),
    Detach { session, connection },
    Authenticate { session, connection, identity },
    Expire { session, term, reconnects, silent_us },
    Evict { session, ticket },
    ChangeMembers { change, ticket },
    Sweep { path },
    Configure(settings),
    Watching { path, sessions },
    ForgetIdleWaiters,
    Exported { serial },
    Barrier { ticket },
    Finalize(finalize),
    ListClientAddresses { listed },
    RecordSynced { indexes },
});
convert_struct!(Attach as batch::Attach {
    connection, session, password, timeout_ms, last_zxid_seen, address, identities,
});
convert_struct!(Finalize as batch::Finalize { version, checked, listed, ticket });
convert_struct!(Settings as format::common::Settings {
    skip_acl, ttl_nodes, enforce_quota, reconfig, lock_patterns, lock_groups,
});
convert_struct!(LockPattern as format::common::LockPattern { pattern, kind, limit });
