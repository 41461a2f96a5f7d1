//! The error codes that a server sends to clients. The numbers are those of ZooKeeper's
//! `KeeperException.Code`.

use strum::IntoStaticStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr)]
#[repr(i16)]
#[strum(serialize_all = "snake_case")]
pub enum ErrorCode {
    RuntimeInconsistency = -2,
    Marshalling = -5,
    Unimplemented = -6,
    BadArguments = -8,
    NewConfigNoQuorum = -13,
    NoNode = -101,
    NoAuth = -102,
    BadVersion = -103,
    NoChildrenForEphemerals = -108,
    NodeExists = -110,
    NotEmpty = -111,
    SessionExpired = -112,
    InvalidAcl = -114,
    AuthFailed = -115,
    NotReadOnly = -119,
    NoWatcher = -121,
    ReconfigDisabled = -123,
    AuthRequired = -124,
    QuotaExceeded = -125,
}

impl ErrorCode {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns this error unless the condition holds.
    pub(crate) fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}
