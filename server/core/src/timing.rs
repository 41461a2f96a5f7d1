//! The periods and timeouts between servers. The assertions at the end state the inequalities that
//! must hold among them, and are checked at compile time.

use crate::ids::{MILLISECOND_US, SECOND_US};

/// The longest round trip between servers that the other constants here allow for.
pub(crate) const SUPPORTED_ROUND_TRIP_US: u64 = 200 * MILLISECOND_US;

/// The period of the timers. On each tick the leader asks its followers for a report.
pub const TICK_US: u64 = 50 * MILLISECOND_US;
pub(crate) const HEARTBEAT_TICKS: usize = 2;

/// The election timeout: a leader that is silent for this long is presumed dead.
pub(crate) const ELECTION_TICKS: usize = 20;
/// Each voter waits this much longer than the one with the next lower id.
pub(crate) const ELECTION_STAGGER_TICKS: usize = 3;
pub(crate) const LONGEST_ELECTION_TICKS: usize = ELECTION_TICKS + 9 * ELECTION_STAGGER_TICKS;
/// The stagger for an early election, which starts without waiting for the timeout because there is
/// evidently no leader.
pub(crate) const EARLY_ELECTION_STAGGER_US: u64 = 20 * MILLISECOND_US;
/// How long a pre-candidate is given to win before others compete with it.
pub(crate) const PRE_VOTE_TICKS: usize = 10;

/// A server stops serving when no quorum has been known to hear it for this long.
pub const MAX_LEASE_AGE_US: u64 = 3 * SECOND_US;
/// The leader expires sessions only while its lease is younger than this.
pub(crate) const EXPIRY_LEASE_AGE_US: u64 = SECOND_US;
/// A follower counts as live if it has answered a beat that is younger than this.
pub(crate) const LIVE_FOLLOWER_US: u64 = 500 * MILLISECOND_US;
/// A disk counts as stuck if it finishes no sync in this long. So does a server that knows of
/// committed entries and applies none.
pub(crate) const STUCK_TICKS: u32 = 50;

/// An idle link sends an empty frame this often.
pub(crate) const KEEPALIVE_US: u64 = SECOND_US;
/// A linked peer counts as live if anything has come from it within this time.
pub(crate) const LIVE_LINK_US: u64 = 1500 * MILLISECOND_US;
/// A link on which nothing arrives for this long is closed.
pub(crate) const SILENT_LINK_US: u64 = 3 * SECOND_US;
/// How much delay bulk data may add to a link, and so to the heartbeats on it.
pub(crate) const LINK_QUEUE_DELAY_US: u64 = 100 * MILLISECOND_US;

const ELECTION_US: u64 = ELECTION_TICKS as u64 * TICK_US;
/// The round trip when the link is full in both directions.
const LOADED_ROUND_TRIP_US: u64 = SUPPORTED_ROUND_TRIP_US + 2 * LINK_QUEUE_DELAY_US;

const _: () = {
    // A live leader is never presumed dead.
    assert!(HEARTBEAT_TICKS as u64 * TICK_US + LOADED_ROUND_TRIP_US < ELECTION_US);
    // A pre-candidate has time for both a pre-vote and a vote, and that time ends before the
    // election timeout, so that other servers get their chance.
    assert!(2 * SUPPORTED_ROUND_TRIP_US <= PRE_VOTE_TICKS as u64 * TICK_US);
    assert!(PRE_VOTE_TICKS < ELECTION_TICKS);
    // A healthy follower always counts as live, and a healthy leader can always expire sessions.
    assert!(TICK_US + LOADED_ROUND_TRIP_US < LIVE_FOLLOWER_US);
    assert!(TICK_US + LOADED_ROUND_TRIP_US < EXPIRY_LEASE_AGE_US);
    // A lease survives the replacement of a silent leader. That takes the election timeout and
    // seven round trips at most, which cover the lease's age when the leader fell silent, the
    // pre-vote, the vote, a report and a receipt.
    assert!(ELECTION_US + 7 * SUPPORTED_ROUND_TRIP_US < MAX_LEASE_AGE_US);
    // A server with a stuck disk serves stale reads for less time than a partitioned one does.
    assert!(STUCK_TICKS as u64 * TICK_US < MAX_LEASE_AGE_US);
    // An idle link always counts as live.
    assert!(KEEPALIVE_US + TICK_US + SUPPORTED_ROUND_TRIP_US < LIVE_LINK_US);
    assert!(LIVE_LINK_US < SILENT_LINK_US);
};
