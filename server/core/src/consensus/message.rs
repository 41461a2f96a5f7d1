//! The Raft messages that peers exchange, and their conversion to and from the Raft crate's type.
//!
//! Every message from a peer must go through `Message::into_raft`, which rejects those that would
//! make the crate panic. Snapshots are not messages: they have a connection of their own.

use super::Entry;
use super::ids::MAX_NUMBER;
use crate::{convert_enum, convert_struct, format};
use bytes::Bytes;
use raft::eraftpb::{self, MessageType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MessageKind {
    Append,
    AppendResponse,
    Heartbeat,
    HeartbeatResponse,
    PreVote,
    PreVoteResponse,
    Vote,
    VoteResponse,
    TimeoutNow,
}

const KINDS: [(MessageKind, MessageType); 9] = [
    (MessageKind::Append, MessageType::MsgAppend),
    (MessageKind::AppendResponse, MessageType::MsgAppendResponse),
    (MessageKind::Heartbeat, MessageType::MsgHeartbeat),
    (MessageKind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (MessageKind::PreVote, MessageType::MsgRequestPreVote),
    (MessageKind::PreVoteResponse, MessageType::MsgRequestPreVoteResponse),
    (MessageKind::Vote, MessageType::MsgRequestVote),
    (MessageKind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (MessageKind::TimeoutNow, MessageType::MsgTimeoutNow),
];

#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) kind: MessageKind,
    term: u64,
    log_term: u64,
    pub(crate) index: u64,
    commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Bytes,
    entries: Vec<Entry>,
}

impl Message {
    pub(crate) fn data_bytes(&self) -> usize {
        self.entries.iter().map(|entry| entry.data.len()).sum()
    }

    /// Returns whether the message depends on a vote or on entries, and so must wait until they
    /// are on the disk.
    pub(super) fn needs_sync(&self) -> bool {
        matches!(
            self.kind,
            MessageKind::AppendResponse | MessageKind::Vote | MessageKind::VoteResponse
        )
    }

    pub(super) fn from_raft(message: eraftpb::Message) -> Option<Self> {
        Some(Self {
            kind: KINDS.iter().find(|(_, msg_type)| *msg_type == message.msg_type)?.0,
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

    /// Returns `None` for a message that no correct server sends, because the Raft crate could
    /// panic on it.
    pub(super) fn into_raft(self, from: u64, to: u64) -> Option<eraftpb::Message> {
        let numbers = [self.term, self.index, self.commit, self.reject_hint];
        let in_range = numbers.iter().all(|&number| number < MAX_NUMBER) && self.term > 0;
        let in_order = || {
            (self.entries.iter().zip(self.index + 1..))
                .all(|(entry, index)| entry.index == index && (1..=self.term).contains(&entry.term))
        };
        let msg_type = KINDS.iter().find(|(kind, _)| *kind == self.kind)?.1;
        // Raft gives a missing entry term 0, so an append whose previous entry has term 0 would
        // match at any index.
        let anchored = msg_type != MessageType::MsgAppend || self.log_term > 0 || self.index == 0;
        if !in_range || !in_order() || !anchored || from == to {
            return None;
        }
        Some(eraftpb::Message {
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

convert_enum!(MessageKind as format::link::RaftKind {
    Append, AppendResponse, Heartbeat, HeartbeatResponse, PreVote, PreVoteResponse, Vote,
    VoteResponse, TimeoutNow,
});
convert_struct!(Message as format::link::RaftMessage {
    kind, term, log_term, index, commit, commit_term, reject, reject_hint, context, entries,
});
