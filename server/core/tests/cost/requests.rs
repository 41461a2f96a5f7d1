//! Builds the bodies of requests.

use paddock_core::wire::Op;
use paddock_core::wire::jute::Put;

pub const PERSISTENT: i32 = 0;
const EPHEMERAL: i32 = 1;
pub const EPHEMERAL_SEQUENTIAL: i32 = 3;
const CONTAINER: i32 = 4;
const RECURSIVE: i32 = 1;
pub const ALL_PERMISSIONS: i32 = 31;
const ANY_VERSION: i32 = -1;

/// Permissions, scheme and id.
pub type Entry = (i32, &'static str, String);

#[derive(Clone)]
pub struct Request {
    pub op: Op,
    pub body: Vec<u8>,
}

pub fn open_acl() -> Vec<Entry> {
    vec![(ALL_PERMISSIONS, "world", "anyone".into())]
}

fn on_path(op: Op, path: &str, rest: impl FnOnce(&mut Vec<u8>), last: i32) -> Request {
    let mut body = Vec::new();
    body.put_bytes(path.as_bytes());
    rest(&mut body);
    body.put_int(last);
    Request { op, body }
}

fn put_acl(body: &mut Vec<u8>, acl: &[Entry]) {
    body.put_int(acl.len() as i32);
    for (permissions, scheme, id) in acl {
        body.put_int(*permissions);
        body.put_bytes(scheme.as_bytes());
        body.put_bytes(id.as_bytes());
    }
}

pub fn create_with(path: &str, data: &[u8], acl: &[Entry], flags: i32) -> Request {
    let rest = |body: &mut Vec<u8>| {
        body.put_bytes(data);
        put_acl(body, acl);
    };
    on_path(Op::Create, path, rest, flags)
}

pub fn create(path: &str, data: &[u8]) -> Request {
    create_with(path, data, &open_acl(), PERSISTENT)
}

pub fn set_data(path: &str, data: &[u8]) -> Request {
    on_path(Op::SetData, path, |body| body.put_bytes(data), ANY_VERSION)
}

pub fn set_acl(path: &str, acl: &[Entry]) -> Request {
    on_path(Op::SetAcl, path, |body| put_acl(body, acl), ANY_VERSION)
}

pub fn delete(path: &str) -> Request {
    on_path(Op::Delete, path, |_| {}, ANY_VERSION)
}

pub fn check(path: &str) -> Request {
    on_path(Op::Check, path, |_| {}, ANY_VERSION)
}

pub fn multi(ops: &[Request]) -> Request {
    let mut body = Vec::new();
    for request in ops {
        body.put_int(request.op.code());
        body.push(0);
        body.put_int(-1);
        body.extend(&request.body);
    }
    body.put_int(-1);
    body.push(1);
    body.put_int(-1);
    Request { op: Op::Multi, body }
}

pub fn ephemeral(path: &str) -> Request {
    create_with(path, b"", &open_acl(), EPHEMERAL)
}

pub fn container(path: &str) -> Request {
    Request { op: Op::CreateContainer, ..create_with(path, b"", &open_acl(), CONTAINER) }
}

pub fn close() -> Request {
    Request { op: Op::CloseSession, body: Vec::new() }
}

fn read_with(op: Op, path: &str, is_watching: bool) -> Request {
    let mut body = Vec::new();
    body.put_bytes(path.as_bytes());
    body.push(is_watching.into());
    Request { op, body }
}

pub fn read(op: Op, path: &str) -> Request {
    read_with(op, path, false)
}

pub fn watch(op: Op, path: &str) -> Request {
    read_with(op, path, true)
}

pub fn watch_subtree(path: &str) -> Request {
    on_path(Op::AddWatch, path, |_| {}, RECURSIVE)
}

/// The lists are those of data, exists and child watches.
pub fn set_watches(seen_zxid: i64, lists: [&[String]; 3]) -> Request {
    let mut body = Vec::new();
    body.put_long(seen_zxid);
    for paths in lists {
        body.put_int(paths.len() as i32);
        paths.iter().for_each(|path| body.put_bytes(path.as_bytes()));
    }
    Request { op: Op::SetWatches, body }
}
