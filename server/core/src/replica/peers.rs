//! What servers say to each other.

use super::{Notice, Replica};
use crate::consensus::Message;
use crate::ids::ServerId;
use crate::liveness::{Beat, Receipt, Report};
use crate::{convert_enum, format};
use bytes::Bytes;

#[derive(Clone, Debug)]
pub enum PeerMessage {
    Raft(Message),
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
    YouSynced {
        index: u64,
        term: u64,
    },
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

impl Replica {
    pub fn handle_message(&mut self, from: ServerId, message: PeerMessage) {
        match message {
            PeerMessage::Raft(message) => {
                self.consensus.handle_message(from, message);
                self.follow_leadership();
            }
            PeerMessage::Forward { batch, first_unapplied } => {
                if self.consensus.applied().includes(from) {
                    self.propose(&batch, first_unapplied);
                }
            }
            PeerMessage::Beat(beat) => self.handle_beat(from, beat),
            PeerMessage::Report(report) => self.handle_report(from, &report),
            PeerMessage::Receipt(receipt) => self.handle_receipt(&receipt),
            PeerMessage::HandOver { to } if self.consensus.is_leader() => drop(self.hand_over(to)),
            PeerMessage::HandOver { .. } | PeerMessage::YouSynced { .. } => {}
        }
    }

    pub fn handle_link_up(&mut self, peer: ServerId) {
        match self.consensus.leader() {
            None => self.consensus.campaign_soon(None, self.now.steady_us),
            Some(leader) if leader == peer => self.resend(),
            Some(_) => {}
        }
    }

    pub fn handle_link_down(&mut self, peer: ServerId) {
        self.lease.forget_follower(peer);
        self.consensus.handle_link_down(peer, self.now.steady_us);
    }

    /// Starts moving leadership to `to`, or to the best follower. False if there is none to try.
    pub fn hand_over(&mut self, to: Option<ServerId>) -> bool {
        let Some(leader) = self.consensus.leader() else { return false };
        if leader != self.settings.id {
            self.output.messages.push((leader, PeerMessage::HandOver { to }));
            return true;
        }
        let candidates = self
            .lease
            .live_followers(self.now.steady_us)
            .filter(|&id| to.is_none_or(|to| to == id));
        let heir = self.consensus.best_successor(candidates);
        heir.inspect(|&heir| self.consensus.transfer_leadership(heir)).is_some()
    }

    pub(super) fn beat(&mut self) {
        let beat = Beat { term: self.consensus.term(), sent_us: self.now.steady_us };
        let members = self.consensus.applied();
        self.lease.renew(self.settings.id, &members.voters, self.now.steady_us);
        let followers =
            members.voters.iter().chain(&members.learners).filter(|&&id| id != self.settings.id);
        self.output.messages.extend(followers.map(|&id| (id, PeerMessage::Beat(beat.clone()))));
    }

    fn handle_beat(&mut self, from: ServerId, beat: Beat) {
        if (self.consensus.leader(), self.consensus.term()) != (Some(from), beat.term) {
            return;
        }
        self.lease.note_touches(self.clients.take_touched(), self.now.steady_us);
        let (applied_index, digest) = self.digests.back().copied().unwrap_or_default();
        let report = Report {
            beat,
            sent_us: self.now.steady_us,
            touched: self.lease.unreported(),
            is_unfit: self.consensus.is_joining(),
            last_index: self.consensus.last_index(),
            applied_index,
            digest,
        };
        self.output.messages.push((from, PeerMessage::Report(report)));
    }

    fn handle_report(&mut self, from: ServerId, report: &Report) {
        let now_us = self.now.steady_us;
        let members = self.consensus.applied();
        if !self.consensus.is_leader()
            || report.beat.term != self.consensus.term()
            || !members.includes(from)
        {
            return;
        }
        for &session in &report.touched {
            self.expiry.touch(session, now_us);
        }
        self.lease.handle_report(from, report, now_us);
        self.lease.renew(self.settings.id, &members.voters, now_us);
        self.consensus.handle_follower_length(from, report.last_index);

        let Some(lease_age_us) = self.lease.age_us(now_us) else { return };
        let own = self.digests.binary_search_by_key(&report.applied_index, |&(index, _)| index);
        let receipt = Receipt {
            report_sent_us: report.sent_us,
            lease_age_us,
            committed_index: self.consensus.committed_index(),
            digest_matches: own.ok().map(|place| self.digests[place].1 == report.digest),
        };
        self.output.messages.push((from, PeerMessage::Receipt(receipt)));
    }

    fn handle_receipt(&mut self, receipt: &Receipt) {
        self.lease.handle_receipt(receipt, self.now.steady_us);
        self.leader_committed_index = receipt.committed_index;
        if let Some(matches) = receipt.digest_matches
            && !std::mem::replace(&mut self.diverged, !matches)
            && !matches
        {
            self.output.notices.push(Notice::Diverged { index: self.consensus.applied().index });
        }
    }
}
