//! The client's side of ZooKeeper's protocol, for the scripts of `store` and `clients`: encodes a
//! request, and describes its reply in words.

use super::{Result, list};
use crate::ids::Zxid;
use crate::store::acl::Identity;
use crate::wire::jute::{Put, Reader};
use crate::wire::request::ANY_VERSION;
use crate::wire::{ErrorCode, Op};

const ALL_PERMISSIONS: i32 = 31;
/// Longer data is shown only by its length.
const MAX_SHOWN_BYTES: usize = 32;

/// The requests that a script can send. Where there is `data`, `bytes=N` gives N bytes instead.
#[derive(goldenscript::Command)]
pub(crate) enum Request {
    /// `create PATH [data=TEXT] [ephemeral=true] [sequential=true] [only="USER:PASSWORD"]`. With
    /// `only`, the ACL admits that user alone.
    Create {
        path: String,
        #[arg(key, optional)]
        data: String,
        #[arg(key)]
        bytes: Option<usize>,
        #[arg(key, optional)]
        ephemeral: bool,
        #[arg(key, optional)]
        sequential: bool,
        #[arg(key)]
        only: Option<String>,
    },
    /// `set PATH [data=TEXT] [version=N]`
    Set {
        path: String,
        #[arg(key, optional)]
        data: String,
        #[arg(key)]
        bytes: Option<usize>,
        #[arg(key)]
        version: Option<i32>,
    },
    /// `delete PATH`
    Delete(String),
    /// `get PATH [watch=true]`
    Get(String, #[arg(key = "watch", optional)] bool),
    /// `exists PATH [watch=true]`
    Exists(String, #[arg(key = "watch", optional)] bool),
    /// `children PATH [watch=true]`
    Children(String, #[arg(key = "watch", optional)] bool),
    /// `add_watch PATH [recursive=true]` sets a persistent watch.
    AddWatch(String, #[arg(key = "recursive", optional)] bool),
    /// `set_watches [data=PATH] [exists=PATH] [child=PATH] [persistent=PATH] [recursive=PATH]`.
    /// Each key may be repeated.
    SetWatches(Vec<(String, String)>),
    /// `auth SCHEME CREDENTIAL`
    Auth(String, String),
    /// `close_session`
    CloseSession,
}

impl Request {
    /// Returns the op and the body. Only `set_watches` uses `last_zxid_seen`.
    pub(crate) fn encode(&self, last_zxid_seen: Zxid) -> (Op, Vec<u8>) {
        let mut body = Vec::new();
        if let Some(path) = self.path() {
            body.put_bytes(path.as_bytes());
        }
        match self {
            Self::Create { data, bytes, ephemeral, sequential, only, .. } => {
                put_data(&mut body, data, *bytes);
                put_acl(&mut body, only.as_deref());
                body.put_int(i32::from(*ephemeral) + 2 * i32::from(*sequential));
            }
            Self::Set { data, bytes, version, .. } => {
                put_data(&mut body, data, *bytes);
                body.put_int(version.unwrap_or(ANY_VERSION));
            }
            Self::Delete(_) => body.put_int(ANY_VERSION),
            Self::Get(_, watch) | Self::Exists(_, watch) | Self::Children(_, watch) => {
                body.push(u8::from(*watch));
            }
            Self::AddWatch(_, recursive) => body.put_int(i32::from(*recursive)),
            Self::SetWatches(watches) => {
                body.put_long(last_zxid_seen.0);
                put_watch_lists(&mut body, watches);
            }
            Self::Auth(scheme, credential) => {
                body.put_int(0);
                body.put_bytes(scheme.as_bytes());
                body.put_bytes(credential.as_bytes());
            }
            Self::CloseSession => {}
        }
        (self.op(), body)
    }

    fn op(&self) -> Op {
        match self {
            Self::Create { .. } => Op::Create,
            Self::Set { .. } => Op::SetData,
            Self::Delete(_) => Op::Delete,
            Self::Get(..) => Op::GetData,
            Self::Exists(..) => Op::Exists,
            Self::Children(..) => Op::GetChildren,
            Self::AddWatch(..) => Op::AddWatch,
            Self::SetWatches(_) => Op::SetWatches2,
            Self::Auth(..) => Op::Auth,
            Self::CloseSession => Op::CloseSession,
        }
    }

    fn path(&self) -> Option<&str> {
        match self {
            Self::Create { path, .. }
            | Self::Set { path, .. }
            | Self::Delete(path)
            | Self::Get(path, _)
            | Self::Exists(path, _)
            | Self::Children(path, _)
            | Self::AddWatch(path, _) => Some(path),
            Self::SetWatches(_) | Self::Auth(..) | Self::CloseSession => None,
        }
    }
}

fn put_data(body: &mut Vec<u8>, text: &str, bytes: Option<usize>) {
    match bytes {
        Some(length) => body.put_bytes(&vec![b'x'; length]),
        None => body.put_bytes(text.as_bytes()),
    }
}

fn put_acl(body: &mut Vec<u8>, only: Option<&str>) {
    body.put_int(1);
    body.put_int(ALL_PERMISSIONS);
    if let Some(credential) = only {
        body.put_bytes(b"digest");
        body.put_bytes(Identity::digest(credential.as_bytes()).id.as_bytes());
    } else {
        body.put_bytes(b"world");
        body.put_bytes(b"anyone");
    }
}

fn put_watch_lists(body: &mut Vec<u8>, watches: &[(String, String)]) {
    const KINDS: [&str; 5] = ["data", "exists", "child", "persistent", "recursive"];
    for (kind, _) in watches {
        assert!(KINDS.contains(&kind.as_str()), "{kind} is not one of {KINDS:?}");
    }
    for wanted in KINDS {
        let of_kind: Vec<_> = watches.iter().filter(|(kind, _)| kind == wanted).collect();
        body.put_int(of_kind.len() as i32);
        for (_, path) in of_kind {
            body.put_bytes(path.as_bytes());
        }
    }
}

/// Describes a reply with this error code, and takes its body from `body`.
pub(crate) fn describe_reply(op: Op, code: i32, body: &mut Reader) -> Result<String> {
    if code != 0 {
        return Ok(describe_code(code));
    }
    Ok(match op {
        Op::Create => format!("ok {}", body.text()?),
        Op::SetData | Op::Exists => format!("ok version {}", read_version(body)?),
        Op::GetData => {
            let data = describe_data(body.bytes()?);
            format!("ok {data}, version {}", read_version(body)?)
        }
        Op::GetChildren => {
            let mut names = body.list(Reader::text)?;
            names.sort();
            format!("ok children {}", list(names))
        }
        Op::Multi => describe_multi(body)?,
        _ => "ok".to_owned(),
    })
}

pub(crate) fn describe_data(data: &[u8]) -> String {
    if data.len() > MAX_SHOWN_BYTES {
        return format!("{} bytes", data.len());
    }
    format!("{:?}", String::from_utf8_lossy(data))
}

fn describe_multi(body: &mut Reader) -> Result<String> {
    let mut results = Vec::new();
    loop {
        let op_code = body.int()?;
        let is_end = body.bool()?;
        let _error = body.int()?;
        if is_end {
            return Ok(format!("multi [{}]", list(results)));
        }
        // In a failed multi every op has the code -1, and those before the failure have no error.
        results.push(match op_code {
            -1 => match body.int()? {
                0 => "rolled back".to_owned(),
                code => describe_code(code),
            },
            _ => describe_reply(Op::from_code(op_code), 0, body)?,
        });
    }
}

/// Takes a whole `Stat`, and returns its version.
fn read_version(body: &mut Reader) -> Result<i32> {
    let _zxids_and_times: [u8; 32] = body.array()?;
    let version = body.int()?;
    let _rest: [u8; 32] = body.array()?;
    Ok(version)
}

fn describe_code(code: i32) -> String {
    use ErrorCode::*;
    let known = [
        AuthFailed,
        AuthRequired,
        BadArguments,
        BadVersion,
        NoAuth,
        NoChildrenForEphemerals,
        NodeExists,
        NoNode,
        NotReadOnly,
        RuntimeInconsistency,
        SessionExpired,
    ];
    match known.into_iter().find(|&error| error as i32 == code) {
        Some(error) => error.name().to_owned(),
        None => format!("error {code}"),
    }
}
