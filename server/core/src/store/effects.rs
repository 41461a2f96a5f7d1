//! What one applied command did, as input for replies, watches and `observe`.
//!
//! One `Effects` value is reused for every command to save allocations, so its contents are valid
//! only until the next command is applied.

use super::acl::AclId;
use super::images::Images;
use super::index::Guess;
use super::session::{Attachment, EndReason, Session};
use crate::ids::SessionId;
use std::ops::Range;

const TRACEPARENT_PREFIX: &[u8] = br#"{"traceparent":""#;

/// The buffers shrink to these capacities between commands, so that one large transaction does not
/// pin its memory.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_CHANGES: usize = 16 << 10;

/// A W3C `traceparent` value, which has a fixed length.
pub(crate) type Traceparent = [u8; 55];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChangeKind {
    Created { owner: Option<SessionId>, sequential: bool },
    Deleted,
    DataChanged,
    AclChanged,
}

pub(crate) struct Change<'a> {
    pub(crate) kind: ChangeKind,
    pub(crate) path: &'a str,
    pub(crate) acl: AclId,
    pub(crate) parent_acl: AclId,
}

pub(crate) enum SessionChange {
    Opened,
    Resumed { left: Attachment },
    Ended { session: Box<Session>, reason: EndReason, silent_us: Option<u64> },
}

#[derive(Default)]
pub struct Effects {
    /// The session that the command came from or was about.
    pub session: SessionId,
    pub(crate) session_change: Option<SessionChange>,
    /// The most ephemerals that one command deletes. The caller sets it.
    pub max_deletes: Option<usize>,
    /// The node that the request probably names. The caller sets it.
    pub(crate) guess: Guess,
    /// If these changes are a part of a session's end, and not the last: why it ends, and how many
    /// ephemerals are left.
    pub(crate) unfinished_end: Option<(EndReason, usize)>,
    /// The body of the reply to a client's request.
    pub(crate) reply: Vec<u8>,
    /// The path of an ephemeral create that failed because the node exists.
    pub(crate) contended: Option<String>,
    /// The path whose quota this write exceeded without being refused.
    pub over_quota: Option<String>,
    /// The trace context at the start of the written data, if the client put one there.
    pub(crate) traceparent: Option<Traceparent>,
    /// Whether the patterns, the groups or the cluster version by which locks are recognised changed.
    pub(crate) changes_lock_rules: bool,
    pub(crate) images: Images,
    /// How many ACLs the command has had `name_binding` work out.
    pub(super) confined_acl_count: usize,
    /// Each change's kind, its path as a range of `paths`, its node's ACL and its parent's ACL.
    changes: Vec<(ChangeKind, Range<usize>, AclId, AclId)>,
    paths: String,
}

impl Effects {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.session = SessionId::NONE;
        self.session_change = None;
        self.unfinished_end = None;
        self.contended = None;
        self.changes_lock_rules = false;
        self.confined_acl_count = 0;
        self.forget_writes();
        self.reply.shrink_to(KEPT_BYTES);
        self.paths.shrink_to(KEPT_BYTES);
        self.changes.shrink_to(KEPT_CHANGES);
    }

    #[inline(always)]
    pub(super) fn forget_writes(&mut self) {
        self.reply.clear();
        self.over_quota = None;
        self.traceparent = None;
        self.images.clear();
        self.changes.clear();
        self.paths.clear();
    }

    pub(super) fn push(&mut self, change: Change) {
        let start = self.paths.len();
        self.paths.push_str(change.path);
        self.changes.push((change.kind, start..self.paths.len(), change.acl, change.parent_acl));
    }

    /// Keeps the first `traceparent` that the command's data begins with.
    pub(super) fn note_data(&mut self, data: Option<&[u8]>) {
        if let Some(value) = data.and_then(|data| data.strip_prefix(TRACEPARENT_PREFIX)) {
            self.traceparent = self.traceparent.or(value.first_chunk().copied());
        }
    }

    /// Why the session ends, if the changes are all or a part of its end.
    pub(crate) fn end_reason(&self) -> Option<EndReason> {
        match self.session_change {
            Some(SessionChange::Ended { reason, .. }) => Some(reason),
            _ => self.unfinished_end.map(|(reason, _)| reason),
        }
    }

    /// Whether the command has done nothing but set data, if it has done anything.
    #[inline]
    pub(crate) fn only_sets_data(&self) -> bool {
        self.session_change.is_none()
            && self.unfinished_end.is_none()
            && self.contended.is_none()
            && !self.changes_lock_rules
            && self.change_kinds().all(|kind| kind == ChangeKind::DataChanged)
    }

    pub(crate) fn change_kinds(&self) -> impl Iterator<Item = ChangeKind> {
        self.changes.iter().map(|&(kind, ..)| kind)
    }

    pub(crate) fn changes(&self) -> impl ExactSizeIterator<Item = Change<'_>> {
        self.changes.iter().map(|&(kind, ref path, acl, parent_acl)| Change {
            kind,
            path: &self.paths[path.clone()],
            acl,
            parent_acl,
        })
    }
}
