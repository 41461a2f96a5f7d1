//! The operations that a client may request. The numbers are those of ZooKeeper's `OpCode`.

macro_rules! ops {
    ($($variant:ident = $code:literal, $name:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op {
            $($variant,)*
            Unknown,
        }

        impl Op {
            pub const ALL: &[Self] = &[$(Self::$variant,)* Self::Unknown];

            pub fn from_code(code: i32) -> Self {
                match code {
                    $($code => Self::$variant,)*
                    _ => Self::Unknown,
                }
            }

            pub fn code(self) -> i32 {
                match self {
                    $(Self::$variant => $code,)*
                    Self::Unknown => -1,
                }
            }

            /// The value of the `op` label in metrics. Variants of one operation share a name.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Unknown => "unknown",
                }
            }
        }
    };
}

ops! {
    Create = 1, "create";
    Delete = 2, "delete";
    Exists = 3, "exists";
    GetData = 4, "get_data";
    SetData = 5, "set_data";
    GetAcl = 6, "get_acl";
    SetAcl = 7, "set_acl";
    GetChildren = 8, "get_children";
    Sync = 9, "sync";
    Ping = 11, "ping";
    GetChildren2 = 12, "get_children";
    Check = 13, "check";
    Multi = 14, "multi";
    Create2 = 15, "create";
    Reconfig = 16, "reconfig";
    CheckWatches = 17, "check_watches";
    RemoveWatches = 18, "remove_watches";
    CreateContainer = 19, "create";
    CreateTtl = 21, "create";
    MultiRead = 22, "multi_read";
    Auth = 100, "auth";
    SetWatches = 101, "set_watches";
    Sasl = 102, "sasl";
    GetEphemerals = 103, "get_ephemerals";
    GetAllChildrenNumber = 104, "get_all_children_number";
    SetWatches2 = 105, "set_watches";
    AddWatch = 106, "add_watch";
    WhoAmI = 107, "who_am_i";
    CloseSession = -11, "close_session";
}

impl Op {
    pub fn is_create(self) -> bool {
        matches!(self, Self::Create | Self::Create2 | Self::CreateContainer | Self::CreateTtl)
    }

    /// Returns whether the operation goes through the Raft log.
    pub fn is_logged(self) -> bool {
        use Op::*;
        self.is_create()
            || matches!(self, Delete | SetData | SetAcl | Multi | Sync | Reconfig | CloseSession)
    }
}
