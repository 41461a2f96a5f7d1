//! The errors that have an exit status of their own, so that scripts can tell them apart.

use paddock_fleet::Error;

#[derive(Debug, thiserror::Error)]
pub enum Exit {
    #[error("{0}")]
    RolledBack(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Paused(String),
}

impl Exit {
    /// A rollout that is past stopping is a conflict, which has its own exit status.
    pub fn from_rule(error: Error) -> anyhow::Error {
        match error {
            Error::AlreadyPromoting(_) | Error::RollingBack(_) => {
                Self::Conflict(error.to_string()).into()
            }
            other => other.into(),
        }
    }

    pub fn code(&self) -> u8 {
        match self {
            Self::RolledBack(_) => 3,
            Self::Conflict(_) => 4,
            Self::Paused(_) => 5,
        }
    }
}
