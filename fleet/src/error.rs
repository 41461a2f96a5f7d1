//! The requests that the rules refuse. Each message says what to do instead.

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the canary {0:?} is no live host; see `paddock hosts`")]
    UnknownCanary(String),
    #[error("every host that mirrors this is offline, so none can try it; --now writes it untried")]
    AllHostsOffline,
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
