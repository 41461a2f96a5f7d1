//! A server's lease: the last moment at which it knows that a leader with a quorum was hearing
//! about its clients. A server stops serving when its lease is too old.
//!
//! Each tick the leader sends a `Beat`, a follower answers with a `Report` of the sessions it has
//! heard from, and the leader returns a `Receipt`. A timestamp is taken when a message is sent, and
//! is compared only with the clock that made it, so network delay can only shorten a lease. A
//! follower subtracts the age of the leader's lease from its own, so it never outlasts the
//! leader's.

use crate::ids::{ServerId, SessionId};
use crate::timing::LIVE_FOLLOWER_US;
use crate::{convert_struct, format};
use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Beat {
    pub(crate) term: u64,
    pub(crate) sent_us: u64,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) beat: Beat,
    pub(crate) sent_us: u64,
    /// The sessions that the follower has heard from, and that no receipt has covered yet.
    pub(crate) touched: Vec<SessionId>,
    /// Whether the follower cannot be relied on to vote, because it is joining or its disk is
    /// stuck.
    pub(crate) is_unfit: bool,
    pub(crate) last_index: u64,
    pub(crate) applied_index: u64,
    pub(crate) digest: u64,
}

#[derive(Clone, Debug)]
pub struct Receipt {
    pub(crate) report_sent_us: u64,
    pub(crate) lease_age_us: u64,
    pub(crate) committed_index: u64,
    /// Whether the follower's digest equals the leader's. It is `None` if the leader has no digest
    /// for that index, or if a difference is still disputed.
    pub(crate) digest_matches: Option<bool>,
}

#[derive(Default)]
pub(crate) struct Lease {
    since_us: Option<u64>,
    /// On the leader: for each follower, the send time of the latest beat that it has answered, and
    /// whether it is unfit to vote.
    answered: BTreeMap<ServerId, (u64, bool)>,
    /// On a follower: the sessions that it has heard from, and when, until a receipt confirms that
    /// the leader knows.
    unreported: BTreeMap<SessionId, u64>,
}

impl Lease {
    pub(crate) fn age_us(&self, now_us: u64) -> Option<u64> {
        self.since_us.map(|since_us| now_us.saturating_sub(since_us))
    }

    pub(crate) fn handle_new_leader(&mut self) {
        self.answered.clear();
    }

    pub(crate) fn handle_report(&mut self, from: ServerId, report: &Report, now_us: u64) {
        let answered = self.answered.entry(from).or_default();
        *answered = (answered.0.max(report.beat.sent_us.min(now_us)), report.is_unfit);
    }

    /// On the leader: moves the lease to the latest beat that a quorum has answered.
    pub(crate) fn renew(&mut self, me: ServerId, voters: &[ServerId], now_us: u64) {
        self.unreported.clear();
        let answered = |id: &ServerId| self.answered.get(id).map(|answered| answered.0);
        let mut moments: Vec<_> =
            voters.iter().map(|id| if *id == me { Some(now_us) } else { answered(id) }).collect();
        moments.sort_unstable_by(|a, b| b.cmp(a));
        self.since_us = self.since_us.max(moments.get(voters.len() / 2).copied().flatten());
    }

    /// On the leader: the followers that have answered lately and could vote.
    pub(crate) fn live_followers(&self, now_us: u64) -> impl Iterator<Item = ServerId> {
        let live =
            move |&(at_us, is_unfit): &(u64, bool)| !is_unfit && now_us < at_us + LIVE_FOLLOWER_US;
        self.answered.iter().filter(move |(_, answered)| live(answered)).map(|(&id, _)| id)
    }

    pub(crate) fn forget_follower(&mut self, id: ServerId) {
        self.answered.remove(&id);
    }

    pub(crate) fn note_touches(&mut self, sessions: Vec<SessionId>, now_us: u64) {
        self.unreported.extend(sessions.into_iter().map(|session| (session, now_us)));
    }

    pub(crate) fn unreported(&self) -> Vec<SessionId> {
        self.unreported.keys().copied().collect()
    }

    pub(crate) fn handle_receipt(&mut self, receipt: &Receipt, now_us: u64) {
        if receipt.report_sent_us <= now_us {
            self.unreported.retain(|_, touched_us| *touched_us >= receipt.report_sent_us);
            self.since_us =
                self.since_us.max(receipt.report_sent_us.checked_sub(receipt.lease_age_us));
        }
    }
}

convert_struct!(Beat as format::link::Beat { term, sent_us });
convert_struct!(Report as format::link::Report {
    beat, sent_us, touched, is_unfit, last_index, applied_index, digest,
});
convert_struct!(Receipt as format::link::Receipt {
    report_sent_us, lease_age_us, committed_index, digest_matches,
});
