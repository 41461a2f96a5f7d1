//! The error codes that a server sends to clients. The numbers are those of ZooKeeper's
//! `KeeperException.Code`.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(i16)]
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
        match self {
            Self::RuntimeInconsistency => "runtime_inconsistency",
            Self::Marshalling => "marshalling",
            Self::Unimplemented => "unimplemented",
            Self::BadArguments => "bad_arguments",
            Self::NewConfigNoQuorum => "new_config_no_quorum",
            Self::NoNode => "no_node",
            Self::NoAuth => "no_auth",
            Self::BadVersion => "bad_version",
            Self::NoChildrenForEphemerals => "no_children_for_ephemerals",
            Self::NodeExists => "node_exists",
            Self::NotEmpty => "not_empty",
            Self::SessionExpired => "session_expired",
            Self::InvalidAcl => "invalid_acl",
            Self::AuthFailed => "auth_failed",
            Self::NotReadOnly => "not_read_only",
            Self::NoWatcher => "no_watcher",
            Self::ReconfigDisabled => "reconfig_disabled",
            Self::AuthRequired => "auth_required",
            Self::QuotaExceeded => "quota_exceeded",
        }
    }

    /// Returns this error unless the condition holds.
    pub fn unless(self, holds: bool) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(self) }
    }
}
