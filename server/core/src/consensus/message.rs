//! Raft's messages in a form that serde can carry, limited to the kinds that peers exchange.

use super::{Entry, MAX_NUMBER};
use bytes::Bytes;
use raft::eraftpb::{self, MessageType};
use serde::{Deserialize, Serialize};

/// Sent as a place in this list, so kinds are only ever added at its end.
const KINDS: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    kind: usize,
    term: u64,
    log_term: u64,
    index: u64,
    commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Bytes,
    entries: Vec<Entry>,
}

impl Message {
    /// Whether it promises something that must survive a crash.
    pub(super) fn is_promise(&self) -> bool {
        use MessageType::{MsgAppendResponse, MsgRequestVote, MsgRequestVoteResponse};
        matches!(KINDS[self.kind], MsgAppendResponse | MsgRequestVote | MsgRequestVoteResponse)
    }

    pub(super) fn from_raft(message: eraftpb::Message) -> Option<Self> {
        Some(Self {
            kind: KINDS.iter().position(|&kind| kind == message.msg_type)?,
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            entries: message.entries.iter().map(Entry::from_raft).collect(),
            context: message.context,
        })
    }

    /// `None` for what no server sends, which the Raft crate would answer with a panic.
    pub(super) fn into_raft(self, from: u64, to: u64) -> Option<eraftpb::Message> {
        let numbers = [self.term, self.index, self.commit, self.reject_hint];
        let in_range = numbers.iter().all(|&number| number < MAX_NUMBER) && self.term > 0;
        let in_order = || {
            (self.entries.iter().zip(self.index + 1..))
                .all(|(entry, index)| entry.index == index && (1..=self.term).contains(&entry.term))
        };
        let msg_type = *KINDS.get(self.kind)?;
        // Raft reads a missing entry as term 0, so such an append would match anywhere.
        let anchored = msg_type != MessageType::MsgAppend || self.log_term > 0 || self.index == 0;
        (in_range && in_order() && anchored && from != to).then(|| eraftpb::Message {
            msg_type,
            from,
            to,
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context,
            entries: self.entries.into_iter().map(Entry::into_raft).collect(),
            ..Default::default()
        })
    }
}
