//! The bodies of requests, borrowed from their frames.

use super::Op;
use super::jute::{Malformed, Reader};
use std::borrow::Cow;

pub type Text<'a> = Cow<'a, str>;

pub const ANY_VERSION: i32 = -1;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub xid: i32,
    pub op: Op,
    pub body: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn parse(frame: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader(frame);
        Ok(Self { xid: reader.int()?, op: Op::from_code(reader.int()?), body: reader.0 })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestedAcl<'a> {
    pub permissions: i32,
    pub scheme: Text<'a>,
    pub id: Text<'a>,
}

pub fn acl_list<'a>(reader: &mut Reader<'a>) -> Result<Vec<RequestedAcl<'a>>, Malformed> {
    reader.list(|r| Ok(RequestedAcl { permissions: r.int()?, scheme: r.text()?, id: r.text()? }))
}

pub struct Create<'a> {
    pub op: Op,
    pub path: Text<'a>,
    pub data: Option<&'a [u8]>,
    pub acl: Vec<RequestedAcl<'a>>,
    pub flags: i32,
    pub ttl_ms: Option<i64>,
}

pub enum Write<'a> {
    Create(Create<'a>),
    Delete { path: Text<'a>, version: i32 },
    SetData { path: Text<'a>, data: Option<&'a [u8]>, version: i32 },
    SetAcl { path: Text<'a>, acl: Vec<RequestedAcl<'a>>, version: i32 },
    Check { path: Text<'a>, version: i32 },
}

impl<'a> Write<'a> {
    pub fn parse(op: Op, r: &mut Reader<'a>) -> Result<Self, Malformed> {
        let path = r.text()?;
        Ok(match op {
            Op::Delete => Self::Delete { path, version: r.int()? },
            Op::SetData => Self::SetData { path, data: r.nullable_bytes()?, version: r.int()? },
            Op::SetAcl => Self::SetAcl { path, acl: acl_list(r)?, version: r.int()? },
            Op::Check => Self::Check { path, version: r.int()? },
            _ if op.is_create() => Self::Create(Create {
                op,
                path,
                data: r.nullable_bytes()?,
                acl: acl_list(r)?,
                flags: r.int()?,
                ttl_ms: (op == Op::CreateTtl).then(|| r.long()).transpose()?,
            }),
            _ => return Err(Malformed),
        })
    }
}

/// The path that a read names. Unlike a write's, it may not be null.
pub fn read_path<'a>(reader: &mut Reader<'a>) -> Result<Text<'a>, Malformed> {
    reader.nullable_bytes()?.map(super::jute::text).ok_or(Malformed)
}

/// The ops of a multi or a multiRead.
pub fn multi<'a, T>(
    mut reader: Reader<'a>,
    mut parse: impl FnMut(Op, &mut Reader<'a>) -> Result<T, Malformed>,
) -> Result<Vec<T>, Malformed> {
    let mut ops = Vec::new();
    loop {
        let (op, done, _error) = (reader.int()?, reader.bool()?, reader.int()?);
        if done {
            return Ok(ops);
        }
        ops.push(parse(Op::from_code(op), &mut reader)?);
    }
}
