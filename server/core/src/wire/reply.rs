//! Encodes what a server sends to clients: replies, watch events, and the `Stat` inside replies.
//! The bytes must match ZooKeeper's.

use super::ErrorCode;
use super::jute::Put;
use crate::ids::{SessionId, Zxid};
use std::cmp::Ordering;

pub(crate) const PING_XID: i32 = -2;
const EVENT_XID: i32 = -1;
const STATE_CONNECTED: i32 = 3;
/// A reply starts with its length, the xid, the zxid and the error code.
const REPLY_HEAD_BYTES: usize = 20;
/// The size of an event's frame without its path.
const EVENT_HEAD_BYTES: usize = 32;

pub type Status = Result<(), ErrorCode>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime_ms: i64,
    pub mtime_ms: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: SessionId,
    pub data_length: i32,
    pub child_count: i32,
    pub pzxid: Zxid,
}

impl Stat {
    pub(crate) const BYTES: usize = 68;

    #[inline(always)]
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        use bytes::BufMut;
        // Growing `out` once is several times faster than once for each field.
        let start = out.len();
        out.extend_from_slice(&[0; Self::BYTES]);
        let mut rest = &mut out[start..start + Self::BYTES];
        rest.put_i64(self.czxid.0);
        rest.put_i64(self.mzxid.0);
        rest.put_i64(self.ctime_ms);
        rest.put_i64(self.mtime_ms);
        rest.put_i32(self.version);
        rest.put_i32(self.cversion);
        rest.put_i32(self.aversion);
        rest.put_i64(self.ephemeral_owner.0);
        rest.put_i32(self.data_length);
        rest.put_i32(self.child_count);
        rest.put_i64(self.pzxid.0);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(strum::Display), strum(serialize_all = "snake_case"))]
pub enum Event {
    Created = 1,
    Deleted = 2,
    DataChanged = 3,
    ChildrenChanged = 4,
}

impl Event {
    pub(crate) fn put(self, out: &mut Vec<u8>, zxid: Zxid, path: &str) {
        out.reserve(EVENT_HEAD_BYTES + path.len());
        let _ = put_reply(out, EVENT_XID, zxid, |out| {
            out.put_int(self as i32);
            out.put_int(STATE_CONNECTED);
            out.put_bytes(path.as_bytes());
            Ok(())
        });
    }
}

/// Writes one reply. If `body` fails, whatever it wrote is discarded and the reply has only the
/// error code.
#[inline(always)]
pub(crate) fn put_reply(
    out: &mut Vec<u8>,
    xid: i32,
    zxid: Zxid,
    body: impl FnOnce(&mut Vec<u8>) -> Status,
) -> Status {
    use bytes::BufMut;
    let start = out.len();
    out.extend_from_slice(&[0; REPLY_HEAD_BYTES]);
    let status = body(out).inspect_err(|_| out.truncate(start + REPLY_HEAD_BYTES));
    let length = out.len() - start - size_of::<i32>();
    let mut head = &mut out[start..start + REPLY_HEAD_BYTES];
    head.put_i32(length as i32);
    head.put_i32(xid);
    head.put_i64(zxid.0);
    head.put_i32(status.map_or_else(|error| error as i32, |()| 0));
    status
}

/// Writes ZooKeeper's `MultiHeader` for an op that succeeded: the op code, `done` as false, and no
/// error.
pub(crate) fn put_multi_header(out: &mut Vec<u8>, op_code: i32) {
    out.put_int(op_code);
    out.push(0);
    out.put_int(0);
}

/// Writes the result of one op of a failed multi. `error` is `None` for the ops before the one that
/// failed.
pub(crate) fn put_multi_failure(out: &mut Vec<u8>, error: Option<ErrorCode>) {
    let code = error.map_or(0, |error| error as i32);
    out.put_int(-1);
    out.push(0);
    out.put_int(code);
    out.put_int(code);
}

/// The whole body of a multi whose op at position `failed` gave `error`.
pub(crate) fn put_failed_multi(
    out: &mut Vec<u8>,
    op_count: usize,
    failed: usize,
    error: ErrorCode,
) {
    for position in 0..op_count {
        let error = match position.cmp(&failed) {
            Ordering::Less => None,
            Ordering::Equal => Some(error),
            Ordering::Greater => Some(ErrorCode::RuntimeInconsistency),
        };
        put_multi_failure(out, error);
    }
    put_multi_end(out);
}

/// Writes the `MultiHeader` that ends a multi: no op code, `done` as true, and no error code.
pub(crate) fn put_multi_end(out: &mut Vec<u8>) {
    out.put_int(-1);
    out.push(1);
    out.put_int(-1);
}
