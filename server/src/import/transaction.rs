//! Decodes one record of a ZooKeeper transaction log into changes to the tree and the sessions.
//!
//! Invariant: a transaction of an unknown kind is an error, and is never skipped.

use paddock_core::ids::{SessionId, Zxid};
use paddock_core::store::node::Lifetime;
use paddock_core::wire::jute::{Malformed, Reader};
use paddock_core::wire::request::{RequestedAcl, Text, acl_list};

// These are the values of ZooKeeper's `OpCode`.
const CREATE: i32 = 1;
const DELETE: i32 = 2;
const SET_DATA: i32 = 5;
const SET_ACL: i32 = 7;
const CHECK: i32 = 13;
const MULTI: i32 = 14;
const CREATE_2: i32 = 15;
const RECONFIG: i32 = 16;
const CREATE_CONTAINER: i32 = 19;
const DELETE_CONTAINER: i32 = 20;
const CREATE_TTL: i32 = 21;
const ERROR: i32 = -1;
const OPEN_SESSION: i32 = -10;
const CLOSE_SESSION: i32 = -11;

pub struct Header {
    pub session: SessionId,
    pub zxid: Zxid,
    pub time_ms: i64,
    kind: i32,
}

pub enum Change<'a> {
    Create(Create<'a>),
    Delete {
        path: Text<'a>,
    },
    SetData {
        path: Text<'a>,
        data: Option<&'a [u8]>,
        version: i32,
    },
    SetAcl {
        path: Text<'a>,
        acl: Vec<RequestedAcl<'a>>,
        version: i32,
    },
    OpenSession {
        timeout_ms: i32,
    },
    /// Logs from before 3.6 do not list the ephemerals.
    CloseSession {
        ephemerals: Vec<Text<'a>>,
    },
}

pub struct Create<'a> {
    pub path: Text<'a>,
    pub data: Option<&'a [u8]>,
    pub acl: Vec<RequestedAcl<'a>>,
    pub lifetime: Lifetime,
    /// The parent's count of children ever created, this one included.
    pub siblings_created: i32,
}

impl Header {
    /// Returns the header, and a reader for the rest of the record.
    pub fn parse(record: &[u8]) -> Result<(Self, Reader<'_>), Malformed> {
        let mut r = Reader(record);
        let session = SessionId(r.long()?);
        let _xid = r.int()?;
        Ok((Self { session, zxid: Zxid(r.long()?), time_ms: r.long()?, kind: r.int()? }, r))
    }

    pub fn changes<'a>(&self, mut body: Reader<'a>) -> Result<Vec<Change<'a>>, Malformed> {
        let parts = match self.kind {
            MULTI => body.list(|r| Ok((r.int()?, Reader(r.bytes()?))))?,
            kind => vec![(kind, body)],
        };
        // A failed multi changes nothing, although its earlier operations are logged as if they had
        // succeeded.
        if parts.iter().any(|&(kind, _)| kind == ERROR) {
            return Ok(Vec::new());
        }
        let changing = parts.into_iter().filter(|&(kind, _)| kind != CHECK);
        changing.map(|(kind, mut body)| self.change(kind, &mut body)).collect()
    }

    fn change<'a>(&self, kind: i32, r: &mut Reader<'a>) -> Result<Change<'a>, Malformed> {
        Ok(match kind {
            CREATE | CREATE_2 | CREATE_CONTAINER | CREATE_TTL => {
                let path = r.text()?;
                let data = r.nullable_bytes()?;
                let acl = acl_list(r)?;
                let ephemeral = matches!(kind, CREATE | CREATE_2) && r.bool()?;
                let siblings_created = r.int()?;
                let lifetime = match kind {
                    CREATE_CONTAINER => Lifetime::Container,
                    CREATE_TTL => Lifetime::Ttl { ms: r.long()? },
                    _ if ephemeral => Lifetime::Ephemeral(self.session),
                    _ => Lifetime::Persistent,
                };
                Change::Create(Create { path, data, acl, lifetime, siblings_created })
            }
            DELETE | DELETE_CONTAINER => Change::Delete { path: r.text()? },
            SET_DATA | RECONFIG => {
                Change::SetData { path: r.text()?, data: r.nullable_bytes()?, version: r.int()? }
            }
            SET_ACL => Change::SetAcl { path: r.text()?, acl: acl_list(r)?, version: r.int()? },
            OPEN_SESSION => Change::OpenSession { timeout_ms: r.int()? },
            CLOSE_SESSION => {
                Change::CloseSession { ephemerals: r.list(Reader::text).unwrap_or_default() }
            }
            _ => return Err(Malformed),
        })
    }
}
