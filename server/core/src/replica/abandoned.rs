//! Counts the sessions that expired after their server had gone, so that `doctor` can name the
//! cause. Some clients open a new session when their server dies, and leave the old one to expire.
//!
//! Invariant: this is one server's own knowledge. It is not replicated, and nothing depends on it.

use super::Replica;
use crate::ids::{SECOND_US, ServerId, SessionId};
use crate::store::effects::SessionChange;
use crate::store::session::{Attachment, EndReason};
use std::collections::BTreeMap;

const MAX_COUNTS: usize = 4096;

#[derive(Default)]
pub(super) struct Abandoned {
    /// The end of this server's log when it started. Later entries were logged without it, or are
    /// new.
    pub(super) last_index_at_start: u64,
    /// By the second of the expiry, and by the server.
    counts: BTreeMap<(u64, ServerId), usize>,
}

impl Replica {
    /// Call it after each control of the entry at `index` is applied.
    pub(super) fn note_abandoned(&mut self, index: u64, time_us: u64) {
        let Some(SessionChange::Ended { session, reason: EndReason::Expired, .. }) =
            &self.effects.session_change
        else {
            return;
        };
        let server = session.attachment.server;
        let was_down_itself = server == self.settings.id
            && !self.forwarding.is_open
            && index > self.abandoned.last_index_at_start;
        if was_down_itself || self.is_gone(session.attachment) {
            let counts = &mut self.abandoned.counts;
            *counts.entry((time_us / SECOND_US, server)).or_default() += 1;
            if counts.len() > MAX_COUNTS {
                counts.pop_first();
            }
        }
    }

    /// Whether the server of this connection has restarted since, or does not answer.
    fn is_gone(&self, Attachment { server, boot, .. }: Attachment) -> bool {
        // While this server replays its log, it cannot tell who answered at the time.
        let is_silent = self.forwarding.is_open
            && server != self.settings.id
            && !self.live_servers.contains(&server);
        server == 0 || boot != self.store.origin(server).boot || is_silent
    }

    /// The server that this live session was last connected to, if that server has gone. It is 0
    /// for a session that came with an import or a backup.
    pub fn gone_server_of(&self, session: SessionId) -> Option<ServerId> {
        let attachment = self.store.state.sessions.get(session)?.attachment;
        self.is_gone(attachment).then_some(attachment.server)
    }

    /// How many sessions of each server that had gone have expired since this time.
    pub fn abandoned_since(&self, since_us: u64) -> BTreeMap<ServerId, usize> {
        let mut by_server = BTreeMap::new();
        for (&(_, server), count) in self.abandoned.counts.range((since_us / SECOND_US, 0)..) {
            *by_server.entry(server).or_default() += count;
        }
        by_server
    }
}
