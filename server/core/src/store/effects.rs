//! What one command did, for watches and for `observe`. One value is reused for every command.

use super::acl::AclId;
use super::session::{Attachment, EndReason, Session};
use crate::ids::SessionId;
use std::ops::Range;

const TRACEPARENT_PREFIX: &[u8] = br#"{"traceparent":""#;

/// The buffers keep this much between commands. One large transaction must not pin its memory.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_CHANGES: usize = 16 << 10;

pub type Traceparent = [u8; 55];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    Created { owner: Option<SessionId>, sequential: bool },
    Deleted,
    DataChanged,
    AclChanged,
}

pub struct Change<'a> {
    pub kind: ChangeKind,
    pub path: &'a str,
    pub acl: AclId,
    pub parent_acl: AclId,
}

pub enum SessionChange {
    Opened,
    Resumed { left: Attachment },
    Ended { session: Box<Session>, reason: EndReason, silent_us: Option<u64> },
}

#[derive(Default)]
pub struct Effects {
    /// The session that the command came from or was about.
    pub session: SessionId,
    pub session_change: Option<SessionChange>,
    /// The body of the reply to a client's request.
    pub reply: Vec<u8>,
    /// The path of an ephemeral create that met an existing node.
    pub contended: Option<String>,
    /// The path whose soft quota this write went past.
    pub over_quota: Option<String>,
    pub traceparent: Option<Traceparent>,
    changes: Vec<(ChangeKind, Range<usize>, AclId, AclId)>,
    paths: String,
}

impl Effects {
    pub(super) fn clear(&mut self) {
        self.session = SessionId::NONE;
        self.session_change = None;
        self.contended = None;
        self.forget_writes();
        self.reply.shrink_to(KEPT_BYTES);
        self.paths.shrink_to(KEPT_BYTES);
        self.changes.shrink_to(KEPT_CHANGES);
    }

    pub(super) fn forget_writes(&mut self) {
        self.reply.clear();
        self.over_quota = None;
        self.traceparent = None;
        self.changes.clear();
        self.paths.clear();
    }

    pub(super) fn push(&mut self, change: Change) {
        let start = self.paths.len();
        self.paths.push_str(change.path);
        self.changes.push((change.kind, start..self.paths.len(), change.acl, change.parent_acl));
    }

    pub(super) fn note_data(&mut self, data: Option<&[u8]>) {
        if let Some(value) = data.and_then(|data| data.strip_prefix(TRACEPARENT_PREFIX)) {
            self.traceparent = self.traceparent.or(value.first_chunk().copied());
        }
    }

    pub fn changes(&self) -> impl ExactSizeIterator<Item = Change<'_>> {
        self.changes.iter().map(|&(kind, ref path, acl, parent_acl)| Change {
            kind,
            path: &self.paths[path.clone()],
            acl,
            parent_acl,
        })
    }
}
