//! The operations that a client may request. The numbers are those of ZooKeeper's `OpCode`.

use strum::{IntoStaticStr, VariantArray};

/// Each variant's value is its code on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(i8)]
pub enum Op {
    Create = 1,
    Delete = 2,
    Exists = 3,
    GetData = 4,
    SetData = 5,
    GetAcl = 6,
    SetAcl = 7,
    GetChildren = 8,
    Sync = 9,
    Ping = 11,
    #[strum(serialize = "get_children")]
    GetChildren2 = 12,
    Check = 13,
    Multi = 14,
    #[strum(serialize = "create")]
    Create2 = 15,
    Reconfig = 16,
    CheckWatches = 17,
    RemoveWatches = 18,
    #[strum(serialize = "create")]
    CreateContainer = 19,
    #[strum(serialize = "create")]
    CreateTtl = 21,
    MultiRead = 22,
    Auth = 100,
    SetWatches = 101,
    Sasl = 102,
    GetEphemerals = 103,
    GetAllChildrenNumber = 104,
    #[strum(serialize = "set_watches")]
    SetWatches2 = 105,
    AddWatch = 106,
    WhoAmI = 107,
    CloseSession = -11,
    /// Any other code.
    Unknown = -1,
}

/// Indexed by the code as an unsigned byte. A `match` would be a jump that is often mispredicted.
static BY_CODE: [Op; 256] = {
    let mut table = [Op::Unknown; 256];
    let mut place = 0;
    while place < Op::ALL.len() {
        table[Op::ALL[place] as u8 as usize] = Op::ALL[place];
        place += 1;
    }
    table
};

impl Op {
    pub const ALL: &[Self] = Self::VARIANTS;

    #[inline(always)]
    pub fn from_code(code: i32) -> Self {
        i8::try_from(code).map_or(Self::Unknown, |code| BY_CODE[code as u8 as usize])
    }

    pub fn code(self) -> i32 {
        self as i32
    }

    /// Its place in `ALL`.
    pub fn index(self) -> usize {
        Self::ALL.iter().take_while(|&&op| op != self).count()
    }

    /// The `op` label. Variants of one operation share a name.
    pub fn name(self) -> &'static str {
        self.into()
    }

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
