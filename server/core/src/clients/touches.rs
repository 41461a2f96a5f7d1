//! Collects the sessions whose clients have been heard, for the next report to the leader, which
//! then postpones their expiry. A connection is listed once in a round, however much it sends.

use super::connection::{Connection, Phase};
use crate::ids::SessionId;

pub(super) struct Touches {
    sessions: Vec<SessionId>,
    round: u32,
}

impl Default for Touches {
    fn default() -> Self {
        // A new connection's round is 0, so it does not count as already listed.
        Self { sessions: Vec::new(), round: 1 }
    }
}

impl Touches {
    pub(crate) fn touch(&mut self, connection: &mut Connection) {
        if connection.phase == Phase::Serving && connection.touched_round != self.round {
            connection.touched_round = self.round;
            self.sessions.push(connection.session);
        }
    }

    /// Ends the round, and returns its sessions.
    pub(crate) fn take(&mut self) -> Vec<SessionId> {
        self.round = self.round.wrapping_add(1);
        std::mem::take(&mut self.sessions)
    }
}
