//! The ways in which a job falls short of what is wanted.

use paddock_client::fleet::{State, Step};
use paddock_client::{Error, zk};

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// There is no connection. Nothing new is known, so nothing changes.
    Offline,
    /// The source looks wrong; a change to it will say so.
    Held(String),
    /// The source cannot be read. A new ACL sends no event, so it is tried again.
    Unreadable(String),
    /// No fault of the content, and tried again.
    Passing(String),
    /// The check refused the content.
    Rejected(String),
    /// The service failed on the content.
    Broken(String),
}

impl Fault {
    pub fn state(&self) -> Option<(State, &str)> {
        Some(match self {
            Self::Offline => return None,
            Self::Held(why) | Self::Unreadable(why) => (State::Held, why),
            Self::Passing(why) => (State::Failed, why),
            Self::Rejected(why) => (State::Rejected, why),
            Self::Broken(why) => (State::Reverted, why),
        })
    }

    /// Whether it may go away with no event to say so.
    pub fn is_worth_retrying(&self) -> bool {
        matches!(self, Self::Unreadable(_) | Self::Passing(_))
    }

    /// Names the step in the reason, where it is one that a user configures.
    pub fn during(self, step: Step) -> Self {
        let placed = |why| format!("{}: {why}", step.name());
        match self {
            _ if !matches!(step, Step::Check | Step::Reload | Step::Health) => self,
            Self::Passing(why) => Self::Passing(placed(why)),
            Self::Rejected(why) => Self::Rejected(placed(why)),
            Self::Broken(why) => Self::Broken(placed(why)),
            other => other,
        }
    }

    pub fn reason(&self) -> &str {
        self.state().map_or("there is no connection", |(_, why)| why)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match &error {
            _ if error.is_disconnect() => Self::Offline,
            Error::Invalid { .. } | Error::Node { cause: zk::Error::NoAuth, .. } => {
                Self::Unreadable(format!("cannot read {error}"))
            }
            _ => Self::Passing(error.to_string()),
        }
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Passing(format!("{error:#}"))
    }
}
