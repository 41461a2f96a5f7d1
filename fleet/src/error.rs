//! The requests that the rules refuse. Each message says what to do instead.

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the canary {0:?} is no live host; see `paddock hosts`")]
    UnknownCanary(String),
    #[error("no live host has the label {0} of that wave; see `paddock hosts`")]
    UnknownLabel(String),
    #[error("r{0} is a rollback, which a freeze would undo; let it finish first")]
    RollingBack(u64),
    #[error("the policy of this path allows {0}; see `paddock policy show`")]
    FasterThanPolicy(String),
    #[error("wave {0} needs no approval; see `paddock status`")]
    NoApprovalNeeded(usize),
    #[error("every host that mirrors this is offline, so none can try it; --now writes it untried")]
    AllHostsOffline,
    #[error("every live host is pinned, so none can try it; unpin one, or --now writes it untried")]
    AllHostsPinned,
    #[error("no rollout is under way; see `paddock history`")]
    NoRollout,
    #[error(
        "r{0} has passed and is being written into the tree; let it finish, with \
         `paddock rollout resume` if need be, and then use `paddock rollback`"
    )]
    AlreadyPromoting(u64),
    #[error("{0:?} is an ephemeral znode where the revision has a file; end its session")]
    EphemeralInTheWay(String),
}
