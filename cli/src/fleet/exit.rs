//! The errors that have an exit status of their own, so that scripts can tell them apart.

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
    pub fn code(&self) -> u8 {
        match self {
            Self::RolledBack(_) => 3,
            Self::Conflict(_) => 4,
            Self::Paused(_) => 5,
        }
    }
}
