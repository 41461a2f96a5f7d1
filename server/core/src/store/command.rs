//! The contents of the Raft log. An entry is one server's batch of commands. A command is either a
//! client's request, as it came off the wire, or a `Control`, which a server issues itself.
//!
//! `format::batch` defines the encoding. A control must not be submitted before the cluster version
//! has reached `Control::since`, because older servers could not read it.

use super::acl::Identity;
use super::members::{Member, MemberChange};
use super::restrictions::{Restriction, Target};
use crate::format::{self, ClusterVersion, Convert, batch};
use crate::ids::{ConnectionId, ServerId, SessionId, Zxid};
use crate::view::LockKind;
use crate::wire::Op;
use crate::wire::handshake::Password;
use crate::wire::jute::{Malformed, Reader};
use crate::{convert_enum, convert_struct};
use prefetch_index::prefetch_index;
use std::collections::BTreeMap;
use std::net::SocketAddr;

/// About one small command's cache lines, far enough ahead to arrive before a `Lookahead` reads them.
const PREFETCHED_OFFSETS: [usize; 3] = [8192, 8192 + 64, 8192 + 128];

/// Identifies a batch, so that apply can skip one that was sent twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchId {
    /// The server that created the batch.
    pub(crate) origin: ServerId,
    /// Rises with each start of the origin.
    pub(crate) boot: u64,
    /// Counts the batches of one boot. Batch 0 holds the boot's `Control::Open`.
    pub(crate) sequence: u64,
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

    /// Returns a copy of the batch with the leader's time in its header. Apply uses only this time,
    /// so every replica stores the same timestamps.
    pub fn stamped(batch: &[u8], time_us: u64) -> Vec<u8> {
        batch::with_time(batch, time_us)
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut commands = Reader(bytes);
        let batch::Header { time_us, origin, boot, sequence } =
            batch::Header::parse(&mut commands)?;
        Ok(Self { id: BatchId { origin, boot, sequence }, time_us, commands })
    }

    /// The bodies of the requests that `rest` begins with, up to the first control.
    pub(crate) fn request_bodies(rest: &[u8]) -> impl Iterator<Item = &[u8]> {
        batch::request_bodies(Reader(rest))
    }

    /// The encoded commands that `next_command` has not yet returned.
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.commands.0
    }

    /// `rest` must be what `rest` returned for the same batch.
    pub(crate) fn resume_at(&mut self, rest: &'a [u8]) {
        self.commands = Reader(rest);
    }

    #[inline(always)]
    pub fn next_command(&mut self) -> Result<Option<Command<'a>>, Malformed> {
        if self.commands.is_empty() {
            return Ok(None);
        }
        // An entry has left the CPU's cache by the time that it is committed.
        for offset in PREFETCHED_OFFSETS {
            prefetch_index(self.commands.0, offset.min(self.commands.0.len() - 1));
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
    #[inline(always)]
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
}

#[derive(Clone, Debug)]
pub enum Control {
    /// A server has started. `members` are the addresses in its own config.
    Open {
        nonce: u64,
        members: Vec<Member>,
    },
    /// Creates a session, or moves an existing one to a new connection.
    Attach(Attach),
    /// Records that a session's connection has closed. The session stays alive.
    Detach {
        session: SessionId,
        connection: ConnectionId,
    },
    /// Adds an identity to a session. The log holds only the identity, never the credential that
    /// proved it.
    Authenticate {
        session: SessionId,
        connection: ConnectionId,
        identity: Identity,
    },
    /// Ends a session that has timed out. It is ignored if it commits in a term other than `term`,
    /// or if the session has reconnected since the leader decided.
    Expire {
        session: SessionId,
        term: u64,
        reconnects: u32,
        silent_us: u64,
    },
    /// Ends a session at an administrator's request. `ticket` matches the outcome to that request.
    Evict {
        session: SessionId,
        ticket: u64,
    },
    ChangeMembers {
        change: MemberChange,
        ticket: u64,
    },
    /// Deletes a container or a TTL node, if it still qualifies when the command is applied.
    Sweep {
        path: String,
    },
    /// Replaces the replicated settings with those in the leader's config.
    Configure(Settings),
    /// Tells `observe` that these sessions watch this lock node. Watches are local to one server,
    /// so the other replicas learn of them only through the log.
    Watching {
        path: String,
        sessions: Vec<SessionId>,
    },
    /// Tells `observe` to drop the lock waiters that have shown no recent sign of waiting.
    ForgetIdleWaiters,
    /// Tells `observe` that records below this serial number have reached the trace collector.
    Exported {
        serial: u64,
    },
    /// Changes nothing. Once a server has applied it, that server has also applied every write that
    /// was acknowledged before the barrier was sent.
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
    /// Bans or throttles clients.
    Restrict {
        restriction: Restriction,
        ticket: u64,
    },
    /// Ends a ban or a throttle early.
    Lift {
        target: Target,
        is_ban: bool,
        ticket: u64,
    },
    /// Has every server erase a subtree from its history.
    Purge {
        path: String,
        ticket: u64,
    },
    /// Begins or ends giving clients the passwords that ZooKeeper would.
    DerivePasswords {
        is_deriving: bool,
        ticket: u64,
    },
    /// The session's client has its own password again.
    ConfirmPassword {
        session: SessionId,
    },
    /// Tells `observe` which watches went with a connection.
    WatchesLost(WatchLoss),
    /// Refuses the certificates of `subject` that were issued up to this command's time, or up to
    /// `issued_until_ms` if that is later.
    Revoke {
        subject: String,
        issued_until_ms: u64,
        reason: String,
        ticket: u64,
    },
    /// Undoes a `Revoke`.
    Reinstate {
        subject: String,
        ticket: u64,
    },
}

impl Control {
    /// The oldest cluster version in which every server can read this control.
    pub fn since(&self) -> ClusterVersion {
        match self {
            Self::Finalize(finalize) => finalize.version,
            Self::ListClientAddresses { .. }
            | Self::RecordSynced { .. }
            | Self::Restrict { .. }
            | Self::Lift { .. }
            | Self::Purge { .. }
            | Self::WatchesLost(_)
            | Self::Revoke { .. }
            | Self::Reinstate { .. }
            | Self::DerivePasswords { .. }
            | Self::ConfirmPassword { .. } => ClusterVersion::V2,
            _ => ClusterVersion::V1,
        }
    }
}

/// The watches that a session had when its connection closed.
#[derive(Clone, Debug)]
pub struct WatchLoss {
    pub session: SessionId,
    pub count: usize,
    pub path_count: usize,
    /// A few of the paths, each with a bit for every `WatchKind` that was set on it.
    pub paths: Vec<(String, u32)>,
}

/// Raises the cluster version.
#[derive(Clone, Debug)]
pub struct Finalize {
    pub version: ClusterVersion,
    /// The servers that are known to support `version`. The command fails if the cluster has any
    /// other member by the time it is applied.
    pub checked: Vec<ServerId>,
    /// The client addresses in the origin's config, as in `Control::ListClientAddresses`.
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

/// The settings that change what a command does. They are replicated, so the leader's values are in
/// force on every replica.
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
    /// `None` declares that the matching paths are not locks.
    pub kind: Option<LockKind>,
    /// The number of holders that a custom semaphore allows.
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
    Restrict { restriction, ticket },
    Lift { target, is_ban, ticket },
    Purge { path, ticket },
    DerivePasswords { is_deriving, ticket },
    ConfirmPassword { session },
    WatchesLost(loss),
    Revoke { subject, issued_until_ms, reason, ticket },
    Reinstate { subject, ticket },
});
convert_struct!(Attach as batch::Attach {
    connection, session, password, timeout_ms, last_zxid_seen, address, identities,
});
convert_struct!(WatchLoss as format::common::WatchLoss { session, count, path_count, paths });
convert_struct!(Finalize as batch::Finalize { version, checked, listed, ticket });
convert_struct!(Settings as format::common::Settings {
    skip_acl, ttl_nodes, enforce_quota, reconfig, lock_patterns, lock_groups,
});
convert_struct!(LockPattern as format::common::LockPattern { pattern, kind, limit });
