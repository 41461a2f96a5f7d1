//! Parses the bodies of requests, borrowing from their frames to avoid copies.
//!
//! Only the encoding is checked here. Paths, flags and ACL entries are validated later, so that
//! errors come in ZooKeeper's order.

use super::Op;
use super::jute::{Malformed, Reader};
use std::borrow::Cow;

pub type Text<'a> = Cow<'a, str>;

pub(crate) const ANY_VERSION: i32 = -1;

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) xid: i32,
    pub(crate) op: Op,
    pub(crate) body: &'a [u8],
}

impl<'a> Request<'a> {
    /// Its size on the wire, with its length, xid and op.
    pub(crate) fn frame_bytes(&self) -> usize {
        3 * size_of::<i32>() + self.body.len()
    }

    #[inline(always)]
    pub(crate) fn parse(frame: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(frame);
        Ok(Self { xid: reader.int()?, op: Op::from_code(reader.int()?), body: reader.0 })
    }
}

/// The requests that some input starts with, up to one that is incomplete, too long or malformed.
/// The caller must stop at the first `None`.
#[derive(Clone)]
pub(crate) struct Frames<'a> {
    input: Reader<'a>,
    max_request_bytes: usize,
}

impl<'a> Frames<'a> {
    pub(crate) fn new(input: &'a [u8], max_request_bytes: usize) -> Self {
        Self { input: Reader(input), max_request_bytes }
    }
}

impl<'a> Iterator for Frames<'a> {
    type Item = Request<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Request<'a>> {
        let frame =
            self.input.bytes().ok().filter(|frame| frame.len() <= self.max_request_bytes)?;
        Request::parse(frame).ok()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestedAcl<'a> {
    pub permissions: i32,
    pub scheme: Text<'a>,
    pub id: Text<'a>,
}

impl<'a> RequestedAcl<'a> {
    fn parse(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { permissions: reader.int()?, scheme: reader.text()?, id: reader.text()? })
    }
}

pub fn acl_list<'a>(reader: &mut Reader<'a>) -> Result<Vec<RequestedAcl<'a>>, Malformed> {
    reader.list(RequestedAcl::parse)
}

/// The scheme that stands for every identity that the client has authenticated as.
pub(crate) const AUTH_SCHEME: &str = "auth";

/// A list of ACL entries that is known to be well formed, and is still in its wire encoding.
#[derive(Clone, Copy)]
pub(crate) struct AclList<'a> {
    encoded: &'a [u8],
    auth_count: usize,
}

impl<'a> AclList<'a> {
    fn parse(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let count = reader.int()?;
        let start = reader.0;
        let mut auth_count = 0;
        for _ in 0..count {
            let _permissions = reader.int()?;
            auth_count += usize::from(reader.bytes()? == AUTH_SCHEME.as_bytes());
            let _id = reader.bytes()?;
        }
        Ok(Self { encoded: &start[..start.len() - reader.0.len()], auth_count })
    }

    /// The entries as they came, without their count.
    pub(crate) fn encoded(self) -> &'a [u8] {
        self.encoded
    }

    /// How many entries have `AUTH_SCHEME`.
    pub(crate) fn auth_count(self) -> usize {
        self.auth_count
    }

    pub(crate) fn entries(self) -> impl Iterator<Item = RequestedAcl<'a>> {
        let mut reader = Reader(self.encoded);
        std::iter::from_fn(move || RequestedAcl::parse(&mut reader).ok())
    }
}

pub(crate) struct Create<'a> {
    pub(crate) op: Op,
    pub(crate) path: Text<'a>,
    pub(crate) data: Option<&'a [u8]>,
    pub(crate) acl: AclList<'a>,
    pub(crate) flags: i32,
    pub(crate) ttl_ms: Option<i64>,
}

pub(crate) struct SetData<'a> {
    pub(crate) path: Text<'a>,
    pub(crate) data: Option<&'a [u8]>,
    pub(crate) version: i32,
}

impl<'a> SetData<'a> {
    #[inline(always)]
    pub(crate) fn parse(r: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { path: r.text()?, data: r.nullable_bytes()?, version: r.int()? })
    }
}

pub(crate) enum Write<'a> {
    Create(Create<'a>),
    Delete { path: Text<'a>, version: i32 },
    SetData(SetData<'a>),
    SetAcl { path: Text<'a>, acl: AclList<'a>, version: i32 },
    Check { path: Text<'a>, version: i32 },
}

impl<'a> Write<'a> {
    pub(crate) fn parse(op: Op, r: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match op {
            Op::Delete => Self::Delete { path: r.text()?, version: r.int()? },
            Op::SetData => Self::SetData(SetData::parse(r)?),
            Op::SetAcl => {
                Self::SetAcl { path: r.text()?, acl: AclList::parse(r)?, version: r.int()? }
            }
            Op::Check => Self::Check { path: r.text()?, version: r.int()? },
            _ if op.is_create() => Self::Create(Create {
                op,
                path: r.text()?,
                data: r.nullable_bytes()?,
                acl: AclList::parse(r)?,
                flags: r.int()?,
                ttl_ms: if op == Op::CreateTtl { Some(r.long()?) } else { None },
            }),
            _ => return Err(Malformed),
        })
    }
}

/// The path that a read names. Unlike a write's, it may not be null.
pub(crate) fn read_path<'a>(reader: &mut Reader<'a>) -> Result<Text<'a>, Malformed> {
    reader.nullable_bytes()?.map(super::jute::text).ok_or(Malformed)
}

/// The ops of a multi or a multiRead, parsed one at a time. The caller must stop at the first
/// error.
pub(crate) struct MultiOps<'a, F> {
    reader: Reader<'a>,
    parse: F,
}

impl<'a, T, F: FnMut(Op, &mut Reader<'a>) -> Result<T, Malformed>> MultiOps<'a, F> {
    pub(crate) fn new(reader: Reader<'a>, parse: F) -> Self {
        Self { reader, parse }
    }

    fn parse_next(&mut self) -> Result<Option<T>, Malformed> {
        let op = Op::from_code(self.reader.int()?);
        let is_end = self.reader.bool()?;
        let _error = self.reader.int()?;
        if is_end { Ok(None) } else { (self.parse)(op, &mut self.reader).map(Some) }
    }
}

impl<'a, T, F: FnMut(Op, &mut Reader<'a>) -> Result<T, Malformed>> Iterator for MultiOps<'a, F> {
    type Item = Result<T, Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        self.parse_next().transpose()
    }
}
