//! Every limit on what a request or a connection may cost. docs/configuration.md lists them.
//!
//! A write is checked against them before it enters the log, by `Store::admit_write`, and never
//! when it is applied. Servers with different limits therefore still agree on the state, and data
//! that was stored under other limits still opens.
//!
//! An operation that has no limit here costs time and memory in proportion to the size of its
//! request.

use crate::wire::ErrorCode;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

// Connections.

/// ZooKeeper's default for `jute.maxbuffer`.
pub const DEFAULT_REQUEST_BYTES: usize = MIB - 1;
/// The default budget for the buffers of all connections together.
pub(crate) const DEFAULT_CLIENT_BUFFER_BYTES: usize = 128 * MIB;
pub(crate) const MAX_HANDSHAKE_BYTES: usize = 4 * KIB;
/// The largest `auth` request, or step of SASL.
pub(crate) const MAX_CREDENTIAL_BYTES: usize = 4 * KIB;
/// The largest step of a Kerberos login. Active Directory puts a user's groups into the ticket.
pub(crate) const MAX_GSSAPI_TOKEN_BYTES: usize = 64 * KIB;
pub const MAX_IDENTITIES: usize = 64;
/// Once a connection exceeds this or `MAX_QUEUED_BYTES`, it is not read until some of its requests
/// finish.
pub(crate) const MAX_QUEUED_REQUESTS: usize = 1024;
pub(crate) const MAX_QUEUED_BYTES: usize = 256 * KIB;
/// A connection's next request waits while this much of its output is unsent.
pub(crate) const OUTPUT_HIGH_WATER_BYTES: usize = 256 * KIB;
/// While this much is proposed and not yet applied, connections that would add to it wait.
pub(crate) const MAX_OUTBOX_BYTES: usize = 4 * MIB;

// Reads.

/// A request or a reply above this size waits while memory is short.
pub(crate) const LARGE_BYTES: usize = 16 * KIB;
/// Reads that are queued between two writes must be answered the moment the first write is applied,
/// even if memory is short. So a write waits if the reads ahead of it exceed this or
/// `MAX_REPLY_BYTES_AHEAD_OF_WRITE`.
pub(crate) const MAX_READS_AHEAD_OF_WRITE: usize = 64;
pub(crate) const MAX_REPLY_BYTES_AHEAD_OF_WRITE: usize = MIB;
/// Once the reads of one loop iteration have done this much work, some wait for a later
/// iteration: large ones, those behind `LARGE_BYTES` of unsent replies, and long lists of watches.
/// The unit of work is a byte of a reply.
pub(crate) const READ_WORK_PER_ITERATION_BYTES: usize = 2 * MIB;

/// How many bytes one iteration takes of the requests that have waited for the end of a session.
pub(crate) const RESUMED_BYTES_PER_ITERATION: usize = 128 * KIB;

/// The longest list of children, ephemerals or ACL entries in one reply.
pub const fn max_list_bytes(client_buffer_bytes: usize) -> usize {
    client_buffer_bytes / 2
}

/// The largest reply to a multiRead. It is lower than the limit for a list, because the client can
/// split a multiRead.
pub(crate) const fn max_multi_read_bytes(client_buffer_bytes: usize) -> usize {
    client_buffer_bytes / 4
}

// Watches.

/// A watch counts as its path and this much more.
pub(crate) const WATCH_OVERHEAD_BYTES: usize = 128;
pub(crate) const MAX_SERVER_WATCH_BYTES: usize = 1024 * MIB;
pub(crate) const MAX_SESSION_WATCH_BYTES: usize = 256 * MIB;
/// The last part of the server's allowance is only for sessions with few watches. A few sessions
/// that leak watches then cannot stop the others.
pub(crate) const RESERVED_WATCH_BYTES: usize = 128 * MIB;
pub(crate) const FEW_WATCHES_BYTES: usize = MIB;
/// Each change looks up one ancestor for each depth that has a recursive watch. The nodes below a
/// watch may be of any depth.
pub(crate) const MAX_RECURSIVE_WATCH_DEPTH: usize = 256;
/// The most ended watches that one loop iteration keeps for spans. The rest are counted as dropped.
pub(crate) const MAX_WATCH_SPANS_PER_ITERATION: usize = 1 << 18;

// Writes.

/// This and `MAX_SESSION_EPHEMERAL_PATH_BYTES` bound the end of a session. That deletes all of its
/// ephemerals in one transaction, which all other writes wait for, and whose events are held in
/// memory. Creates that are not yet applied are not counted, so a session can exceed both
/// limits by that many.
pub const MAX_SESSION_EPHEMERALS: usize = 1 << 19;
pub const MAX_SESSION_EPHEMERAL_PATH_BYTES: usize = 64 * MIB;
/// The data of a `zookeeper_limits` node. ZooKeeper's shell writes under 150 bytes.
pub const MAX_QUOTA_BYTES: usize = KIB;
/// Enough for 255 servers with long names.
pub(crate) const MAX_RECONFIG_BYTES: usize = 128 * KIB;
/// An ACL entry counts as its id and this much more.
pub(crate) const ACL_ENTRY_OVERHEAD_BYTES: usize = 32;

/// What the `auth` entries of one request may expand to. An ACL that a multi repeats counts once.
pub(crate) const fn max_auth_expansion_bytes(request_bytes: usize) -> usize {
    16 * KIB + 4 * request_bytes
}

// What the limits guarantee. Tests and fuzz targets check `Store::apply` against these two bounds.

/// The most that applying an admitted write allocates, apart from copying nodes for a running
/// snapshot. Any write may be the one that doubles the tables of a tree of `node_count` nodes. For
/// the end of a session, `request_bytes` is the size of the requests that made its ephemerals.
pub const fn max_apply_allocation_bytes(request_bytes: usize, node_count: usize) -> usize {
    256 * KIB + 64 * request_bytes + 256 * node_count
}

/// The most work that applying an admitted write does, in the units of `store::work`.
pub const fn max_apply_work(request_bytes: usize) -> usize {
    256 * KIB + 64 * request_bytes
}

/// A limit that is enforced by refusing the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    AuthExpansion,
    SessionEphemerals,
    SessionEphemeralPaths,
    QuotaText,
    ReconfigText,
    List,
    MultiRead,
    SessionWatches,
    ServerWatches,
    RecursiveWatchDepth,
}

impl Limit {
    /// The error that the client gets. These are all errors after which the common clients keep
    /// their connection.
    pub(crate) fn error(self) -> ErrorCode {
        match self {
            Self::AuthExpansion => ErrorCode::InvalidAcl,
            Self::QuotaText | Self::ReconfigText | Self::RecursiveWatchDepth => {
                ErrorCode::BadArguments
            }
            Self::List | Self::MultiRead => ErrorCode::Marshalling,
            Self::SessionEphemerals
            | Self::SessionEphemeralPaths
            | Self::SessionWatches
            | Self::ServerWatches => ErrorCode::QuotaExceeded,
        }
    }

    pub(crate) fn check(self, size: usize, most: usize) -> Result<(), Refusal> {
        if size <= most { Ok(()) } else { Err(Refusal { limit: self, size, most }) }
    }
}

/// Why a request was refused. A reply has room only for the error code, so the details go to the
/// server's log output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub limit: Limit,
    pub(crate) size: usize,
    pub(crate) most: usize,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { limit, size, most } = self;
        match limit {
            Limit::AuthExpansion => write!(f, "its `auth` ACL entries expand to {size} bytes"),
            Limit::SessionEphemerals => write!(f, "its session would own {size} ephemerals"),
            Limit::SessionEphemeralPaths => {
                write!(f, "the paths of its session's ephemerals would take {size} bytes")
            }
            Limit::QuotaText => write!(f, "the quota's text has {size} bytes"),
            Limit::ReconfigText => write!(f, "the reconfig has {size} bytes"),
            Limit::List => write!(f, "the list that it asks for has {size} bytes"),
            Limit::MultiRead => write!(f, "the multiRead's reply would have {size} bytes"),
            Limit::SessionWatches => write!(f, "its session's watches would take {size} bytes"),
            Limit::ServerWatches => write!(f, "this server's watches would take {size} bytes"),
            Limit::RecursiveWatchDepth => write!(f, "the recursive watch is {size} levels deep"),
        }?;
        write!(f, ", and the limit is {most}")?;
        if matches!(limit, Limit::List | Limit::MultiRead) {
            write!(f, "; see client_buffer_bytes")?;
        }
        Ok(())
    }
}
