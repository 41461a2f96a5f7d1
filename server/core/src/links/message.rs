//! What servers say to each other on a link.

use crate::consensus::{Message, MessageKind};
use crate::convert_enum;
use crate::format::{self, ClusterVersion};
use crate::ids::ServerId;
use crate::liveness::{Beat, Receipt, Report};
use bytes::Bytes;

#[derive(Clone, Debug)]
pub enum PeerMessage {
    Raft(Message),
    /// A batch for the leader to propose.
    Forward {
        batch: Bytes,
        first_unapplied: u64,
    },
    Beat(Beat),
    Report(Report),
    Receipt(Receipt),
    /// Asks the leader to hand over.
    HandOver {
        to: Option<ServerId>,
    },
    /// The first message on a link: the receiver is known to have synced the log up to `index`.
    /// `term` is the sender's.
    YouSynced {
        index: u64,
        term: u64,
    },
}

impl PeerMessage {
    /// The oldest cluster version whose servers can all read it.
    pub fn since(&self) -> ClusterVersion {
        match self {
            Self::YouSynced { .. } => ClusterVersion::V2,
            _ => ClusterVersion::V1,
        }
    }

    /// The data that it carries, if it is bulk. An empty append is bulk too: it must not overtake
    /// the entries before it, or the follower would reject it and they would be sent again.
    pub(super) fn bulk_bytes(&self) -> Option<usize> {
        match self {
            Self::Forward { batch, .. } => Some(batch.len()),
            Self::Raft(message) if message.kind == MessageKind::Append => {
                Some(message.data_bytes())
            }
            _ => None,
        }
    }
}

convert_enum!(PeerMessage as format::link::Message {
    Raft(message),
    Forward { batch, first_unapplied },
    Beat(beat),
    Report(report),
    Receipt(receipt),
    HandOver { to },
    YouSynced { index, term },
});
