//! Turns answered requests and connects into counts.
//!
//! Each connection has a tally, which costs no lookup. Its owner must hand it to `collect` when the
//! connection ends, before a bucket is closed, and before the window is read.

use super::groups::{GroupCounts, Groups};
use super::report::{Scope, Subject};
use super::sampler::{Class, Sampler};
use super::summary::{Amount, Key};
use super::window::{Busiest, Window, WindowCopy};
use crate::ids::{SECOND_US, SessionId};
use crate::view::load::Counts;
use crate::wire::jute::{Malformed, Reader};
use crate::wire::reply::Status;
use crate::wire::request::{MultiOps, Write};
use crate::wire::{ErrorCode, Op};
use foldhash::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// The length, xid and op of a request, and the length, xid, zxid and status of its reply.
const REQUEST_HEADER_BYTES: usize = 12;
const REPLY_HEADER_BYTES: usize = 20;
/// A longer path is counted under its start and a hash of the whole.
const MAX_PATH_BYTES: usize = 512;
/// The first few requests in a tally skip the sampling, so that a quiet client's paths are known
/// while another client floods the server.
const PREFERRED_REQUESTS: u64 = 4;
/// A connection that ends sooner is short-lived, and a connect within as long again replaces it.
const SHORT_LIVED_US: u64 = 20 * SECOND_US;
const MAX_DEPARTED_ADDRESSES: usize = 1024;
/// Samples go into the window this many at a time. Its tables are too large to stay in the CPU's
/// cache, and the misses of many samples can overlap.
const SAMPLES_AT_ONCE: usize = 512;

/// A request, with what came of it.
pub(crate) struct Answered<'a> {
    pub(crate) session: SessionId,
    pub(crate) address: &'a SocketAddr,
    pub(crate) op: Op,
    pub(crate) body: &'a [u8],
    pub(crate) status: Status,
}

/// Counted since the server started.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub received_bytes: u64,
    pub sent_bytes: u64,
    pub reconnects: u64,
}

#[derive(Default)]
pub struct Tracker {
    sampler: Sampler,
    /// Those that are not yet in the window.
    samples: Vec<(Key, Amount)>,
    window: Window,
    groups: Groups,
    /// For each address: its short-lived connections that no connect has replaced yet, and when the
    /// last of them ended.
    departed: HashMap<IpAddr, (u32, u64)>,
    pub totals: Totals,
}

impl Tracker {
    /// Counts a request that is not a multi. `reply_bytes` is the size of the whole reply.
    // As a call, this costs a pipelined read 2% of its time.
    #[inline(always)]
    pub(crate) fn count_sized(
        &mut self,
        tally: &mut Counts,
        request: &Answered,
        reply_bytes: usize,
    ) {
        if matches!(request.op, Op::Ping | Op::CloseSession) {
            return;
        }
        let bytes = REQUEST_HEADER_BYTES + request.body.len() + reply_bytes;
        let counts = one_request(bytes, is_write(request.op), request.status.err());
        add_request(tally, &counts);
        if request.op == Op::MultiRead {
            return self.sample_multi_read(tally, request, bytes);
        }
        if let Some(weight) = self.pick(tally, &counts) {
            self.count_first_path(request, counts, weight);
        }
    }

    /// Counts any request, given the body of its reply.
    #[inline(always)]
    pub(crate) fn count(&mut self, tally: &mut Counts, request: &Answered, reply: &[u8]) {
        let reply_bytes = REPLY_HEADER_BYTES + request.status.map_or(0, |()| reply.len());
        if request.op == Op::Multi {
            self.count_multi(tally, request, reply, reply_bytes);
        } else {
            self.count_sized(tally, request, reply_bytes);
        }
    }

    fn count_multi(
        &mut self,
        tally: &mut Counts,
        request: &Answered,
        reply: &[u8],
        reply_bytes: usize,
    ) {
        let failed = failed_op(reply).filter(|_| request.status.is_ok());
        let error = request.status.err().or(failed.map(|(_, error)| error));
        let bytes = REQUEST_HEADER_BYTES + request.body.len() + reply_bytes;
        add_request(tally, &one_request(bytes, true, error));
        // Each op counts as a request on its own path.
        let ops = MultiOps::new(Reader(request.body), |op, reader| {
            let start = reader.0;
            Write::parse(op, reader)?;
            Ok((op, &start[..start.len() - reader.0.len()]))
        });
        for (position, (op, body)) in ops.map_while(Result::ok).enumerate() {
            let own_error = error.filter(|_| failed.is_none_or(|(at, _)| at == position));
            let counts = one_request(body.len(), is_write(op), own_error);
            if let Some(weight) = self.pick(tally, &counts) {
                self.count_first_path(&Answered { op, body, ..*request }, counts, weight);
            }
        }
    }

    /// The paths of a multiRead share its bytes equally.
    #[inline(never)]
    fn sample_multi_read(&mut self, tally: &Counts, read: &Answered, bytes: usize) {
        let paths = || {
            let ops = MultiOps::new(Reader(read.body), |_, reader| {
                let path = reader.text()?;
                let _watch = reader.bool()?;
                Ok(path)
            });
            ops.map_while(Result::ok)
        };
        let counts = one_request(bytes / paths().count().max(1), false, read.status.err());
        for path in paths() {
            if let Some(weight) = self.pick(tally, &counts) {
                self.count_path(read, &path, counts, weight);
            }
        }
    }

    #[inline]
    fn pick(&mut self, tally: &Counts, request: &Counts) -> Option<u64> {
        let class = if request.errors > 0 {
            Class::Error
        } else if request.writes > 0 {
            Class::Write
        } else {
            Class::Read
        };
        self.sampler.pick(class, request.bytes, tally.requests <= PREFERRED_REQUESTS)
    }

    #[inline(never)]
    fn count_first_path(&mut self, request: &Answered, counts: Counts, weight: u64) {
        if starts_with_path(request.op)
            && let Ok(path) = Reader(request.body).text()
        {
            self.count_path(request, &path, counts, weight);
        }
    }

    fn count_path(&mut self, request: &Answered, path: &str, counts: Counts, weight: u64) {
        let amount = Amount::sampled(counts, weight);
        self.groups.add(path, amount.counts);
        let address = Some(request.address.ip().to_canonical());
        let key = Key { session: request.session, address, path: Some(bounded(path)) };
        self.samples.push((key, amount));
        if self.samples.len() == SAMPLES_AT_ONCE {
            self.add_samples_to_window();
        }
    }

    fn add_samples_to_window(&mut self) {
        self.window.add_all(Subject::SessionPath, &self.samples);
        self.samples.iter_mut().for_each(|(key, _)| key.session = SessionId::NONE);
        self.window.add_all(Subject::AddressPath, &self.samples);
        self.samples.iter_mut().for_each(|(key, _)| key.address = None);
        self.window.add_all(Subject::Path, &self.samples);
        self.samples.clear();
    }

    pub(crate) fn count_connect(&mut self, tally: &mut Counts, address: SocketAddr) {
        tally.connects += 1;
        if let Some((unreplaced @ 1.., _)) = self.departed.get_mut(&address.ip()) {
            *unreplaced -= 1;
            tally.reconnects += 1;
            self.totals.reconnects += 1;
        }
    }

    /// Notes the end of a connection that had asked for a session.
    pub(crate) fn count_departure(&mut self, address: SocketAddr, opened_us: u64, now_us: u64) {
        let ip = address.ip();
        let fits = self.departed.len() < MAX_DEPARTED_ADDRESSES || self.departed.contains_key(&ip);
        if fits && now_us < opened_us + SHORT_LIVED_US {
            let departed = self.departed.entry(ip).or_default();
            *departed = (departed.0.saturating_add(1), now_us);
        }
    }

    /// Moves a connection's tally into the window.
    pub(crate) fn collect(&mut self, tally: &mut Counts, session: SessionId, address: SocketAddr) {
        if *tally == Counts::default() {
            return;
        }
        let amount = Amount::exact(std::mem::take(tally));
        self.window.add_to_total(amount.counts);
        let mut key = Key { address: Some(address.ip().to_canonical()), ..Key::default() };
        self.window.add(Subject::Address, &key, &amount);
        if session != SessionId::NONE {
            key.session = session;
            self.window.add(Subject::Session, &key, &amount);
        }
    }

    /// Whether every tally must be collected before the next `handle_tick`.
    pub(crate) fn is_bucket_over(&self, now_us: u64) -> bool {
        self.window.is_bucket_over(now_us)
    }

    pub(crate) fn handle_tick(&mut self, now_us: u64) {
        self.sampler.handle_tick(now_us);
        if self.window.is_bucket_over(now_us) {
            self.add_samples_to_window();
            self.window.open_next_bucket(now_us);
            self.departed.retain(|_, &mut (_, ended_us)| now_us < ended_us + SHORT_LIVED_US);
        }
    }

    pub(crate) fn copy_window(&mut self, scope: Scope, now_us: u64) -> WindowCopy {
        self.add_samples_to_window();
        self.window.copy(scope, now_us)
    }

    /// In the last whole bucket.
    pub fn busiest(&self) -> Busiest {
        self.window.busiest()
    }

    /// The counts of each group of paths since the last call.
    pub fn take_groups(&mut self) -> Vec<GroupCounts> {
        self.groups.take()
    }
}

#[inline]
fn one_request(bytes: usize, is_write: bool, error: Option<ErrorCode>) -> Counts {
    Counts {
        requests: 1,
        bytes: bytes as u64,
        writes: is_write.into(),
        errors: error.is_some().into(),
        missing: (error == Some(ErrorCode::NoNode)).into(),
        ..Counts::default()
    }
}

/// Cheaper than `Counts::add`. A tally is emptied long before it could overflow.
#[inline]
fn add_request(tally: &mut Counts, request: &Counts) {
    tally.requests += 1;
    tally.bytes += request.bytes;
    tally.writes += request.writes;
    tally.errors += request.errors;
    tally.missing += request.missing;
}

#[inline]
fn is_write(op: Op) -> bool {
    op.is_logged() && op != Op::Sync
}

/// Other bodies must not be read as paths: that of `Op::Auth` holds a password.
fn starts_with_path(op: Op) -> bool {
    use Op::*;
    op.is_create()
        || matches!(op, Delete | SetData | SetAcl | Check | Sync)
        || matches!(op, Exists | GetData | GetAcl | GetChildren | GetChildren2)
        || matches!(op, GetAllChildrenNumber | AddWatch | CheckWatches | RemoveWatches)
}

/// The position of the op that made a multi fail, and its error, if that is `NoNode`. Any other
/// error is given as `RuntimeInconsistency`, since the counts do not tell them apart.
fn failed_op(reply: &[u8]) -> Option<(usize, ErrorCode)> {
    let results =
        MultiOps::new(
            Reader(reply),
            |op, reader| {
                if op == Op::Unknown { reader.int() } else { Err(Malformed) }
            },
        );
    let (position, code) =
        results.map_while(Result::ok).enumerate().find(|&(_, code)| code != 0)?;
    let is_missing = code == ErrorCode::NoNode as i32;
    Some((position, if is_missing { ErrorCode::NoNode } else { ErrorCode::RuntimeInconsistency }))
}

fn bounded(path: &str) -> Arc<str> {
    if path.len() <= MAX_PATH_BYTES {
        return path.into();
    }
    let start = &path[..path.floor_char_boundary(MAX_PATH_BYTES)];
    format!("{start}…{:08x}", xxh3_64(path.as_bytes()) as u32).into()
}
