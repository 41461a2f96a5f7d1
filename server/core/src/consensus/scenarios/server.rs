//! One server of a scripted cluster: a `Consensus`, its disk, and the words for what it does.

use crate::consensus::{
    Consensus, Entry, HardState, LogWrite, Message, MessageKind, Position, Recovered,
};
use crate::ids::{SECOND_US, ServerId};
use crate::scripts::list;
use raft::StateRole;

/// Enough that no entry of a script leaves memory.
const RETAINED_BYTES: usize = 1 << 20;

pub(super) struct Server {
    id: ServerId,
    pub consensus: Consensus,
    snapshot: Position,
    disk: Recovered,
    unsynced: Vec<LogWrite>,
    /// The term and the index that it announced last.
    pub announced: (u64, u64),
    /// The role that was printed last.
    shown_role: String,
    /// What has happened since the cluster last took these.
    pub lines: Vec<String>,
}

impl Server {
    pub(super) fn new(id: ServerId, voter_count: u64, joining: bool) -> Self {
        let voters = (1..=voter_count).collect();
        let snapshot = Position { index: 1, term: 1, voters, ..Position::default() };
        let hard_state = HardState { term: 1, vote: None, commit: 1, joining };
        let disk = Recovered { hard_state, entries: Vec::new() };
        let consensus = Consensus::new(id, snapshot.clone(), disk.clone(), RETAINED_BYTES).unwrap();
        let shown_role = describe_role(&consensus);
        Self {
            id,
            consensus,
            snapshot,
            disk,
            unsynced: Vec::new(),
            announced: (0, 0),
            shown_role,
            lines: Vec::new(),
        }
    }

    fn print(&mut self, text: String) {
        self.lines.push(format!("{} {text}", self.id));
    }

    pub(super) fn restart(&mut self) {
        self.unsynced.clear();
        self.consensus =
            Consensus::new(self.id, self.snapshot.clone(), self.disk.clone(), RETAINED_BYTES)
                .unwrap();
    }

    pub(super) fn campaign(&mut self) {
        self.consensus.campaign_soon(None, 0);
        // That is later than any server's place in the stagger.
        self.consensus.handle_timeout(SECOND_US);
    }

    pub(super) fn propose(&mut self, data: &str) {
        if !self.consensus.can_propose() || !self.consensus.propose(data.into()) {
            self.print(format!("cannot propose {data}"));
        }
    }

    pub(super) fn sync(&mut self) {
        for write in std::mem::take(&mut self.unsynced) {
            let HardState { term, vote, .. } = write.hard_state;
            if term != self.disk.hard_state.term || vote != self.disk.hard_state.vote {
                self.print(format!("syncs term {term}, vote {}", list(vote)));
            }
            if !write.entries.is_empty() {
                self.print(format!("syncs {}", list(write.entries.iter().map(describe_entry))));
            }
            self.consensus.handle_synced(write.number);
            assert!(self.disk.replay(self.snapshot.index, write), "a write leaves a gap");
        }
    }

    /// Does the pending work, and returns the messages to send.
    pub(super) fn poll(&mut self) -> Vec<(ServerId, Message)> {
        let role = describe_role(&self.consensus);
        if role != self.shown_role {
            self.print(format!("is {role}"));
            self.shown_role = role;
        }
        let mut messages = Vec::new();
        while self.consensus.has_work() {
            let work = self.consensus.poll();
            assert!(work.snapshot_wanted.is_empty() && work.read.is_none());
            if let Some(index) = self.consensus.poll_announcement() {
                self.announced = (self.consensus.term(), index);
                self.print(format!("announces {index}"));
            }
            self.unsynced.extend(work.write);
            messages.extend(work.messages);
            while let Some(entry) = self.consensus.next_committed() {
                self.print(format!("applies {}", describe_entry(&entry)));
                self.consensus.handle_applied();
            }
            self.consensus.release_applied();
        }
        // The Raft crate visits its peers in hash order. The sort keeps each peer's own order.
        messages.sort_by_key(|(to, _)| *to);
        messages
    }

    pub(super) fn status(&self) -> String {
        let role = describe_role(&self.consensus);
        let commit = self.consensus.committed_index();
        let log = list(self.disk.entries.iter().map(describe_entry));
        format!("{}: {role}, commit {commit}, log {log}", self.id)
    }
}

fn describe_role(consensus: &Consensus) -> String {
    let role = match (consensus.node.raft.state, consensus.leader()) {
        (StateRole::Leader, _) => "leader".to_owned(),
        (StateRole::Candidate, _) => "candidate".to_owned(),
        (StateRole::PreCandidate, _) => "pre-candidate".to_owned(),
        (StateRole::Follower, Some(leader)) => format!("follower of {leader}"),
        (StateRole::Follower, None) => "follower".to_owned(),
    };
    let joining = if consensus.is_joining() { ", joining" } else { "" };
    format!("{role}, term {}{joining}", consensus.term())
}

fn describe_entry(entry: &Entry) -> String {
    let data = if entry.data.is_empty() { b"no-op" } else { &entry.data[..] };
    format!("{}@{} {}", entry.index, entry.term, String::from_utf8_lossy(data))
}

/// Returns `None` for a message that is not printed.
pub(super) fn describe_message(message: &Message) -> Option<String> {
    // Any two ids will do: the conversion is only for reading the message's fields.
    let fields = message.clone().into_raft(1, 2).expect("a server sends only valid messages");
    let entry = format!("{}@{}", fields.index, fields.log_term);
    let answer = if fields.reject { "refused" } else { "granted" };
    let text = match message.kind {
        MessageKind::Heartbeat | MessageKind::HeartbeatResponse => return None,
        MessageKind::PreVote => format!("pre-vote request, last {entry}"),
        MessageKind::PreVoteResponse => format!("pre-vote {answer}"),
        MessageKind::Vote => format!("vote request, last {entry}"),
        MessageKind::VoteResponse => format!("vote {answer}"),
        MessageKind::Append => {
            let entries = fields.entries.iter().map(|one| describe_entry(&Entry::from_raft(one)));
            let entries = entries.collect::<Vec<_>>().join(", ");
            format!("append [{entries}] after {entry}, commit {}", fields.commit)
        }
        MessageKind::AppendResponse if fields.reject => {
            format!("append after {} rejected", fields.index)
        }
        MessageKind::AppendResponse => format!("append accepted up to {}", fields.index),
        MessageKind::TimeoutNow => "timeout now".to_owned(),
    };
    Some(format!("{text}, term {}", fields.term))
}
