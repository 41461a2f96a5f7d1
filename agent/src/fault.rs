//! Why a job does not have the wanted content in place.
//!
//! The variant decides the state that the job reports and whether it retries. Only `Rejected` and
//! `ServiceFailed` blame the content.

use paddock_client::fleet::{State, Step};
use paddock_client::{Error, zk};

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// There is no connection. Nothing new is known, so nothing changes.
    Offline,
    /// The source looks wrong. There is no retry, because a watch fires when it changes.
    Held(String),
    /// The source cannot be read. This is retried, because a change of ACL fires no watch.
    Unreadable(String),
    /// A failure that is not caused by the content, such as a timeout. It is retried.
    Transient(String),
    /// The check refused the content.
    Rejected(String),
    /// The reload or the health probe failed with this content.
    ServiceFailed(String),
    /// The same, but the content stays in place, because the files before it were no better.
    StillUnhealthy(String),
}

impl Fault {
    /// The state and the error to report. `None` for `Offline`, which has no state of its own.
    pub fn state(&self) -> Option<(State, &str)> {
        Some(match self {
            Self::Offline => return None,
            Self::Held(why) | Self::Unreadable(why) => (State::Held, why),
            Self::Transient(why) => (State::Failed, why),
            Self::Rejected(why) => (State::Rejected, why),
            Self::ServiceFailed(why) => (State::Reverted, why),
            Self::StillUnhealthy(why) => (State::Unhealthy, why),
        })
    }

    /// Whether the fault can end without a watch firing, so that only a retry would notice.
    pub fn needs_retry(&self) -> bool {
        matches!(self, Self::Unreadable(_) | Self::Transient(_))
    }

    /// Puts the step's name before the reason, if it is a step that the user configures.
    pub fn during(self, step: Step) -> Self {
        if !matches!(step, Step::Check | Step::Reload | Step::Health) {
            return self;
        }
        let with_step = |why| format!("{}: {why}", step.name());
        match self {
            Self::Transient(why) => Self::Transient(with_step(why)),
            Self::Rejected(why) => Self::Rejected(with_step(why)),
            Self::ServiceFailed(why) => Self::ServiceFailed(with_step(why)),
            other => other,
        }
    }

    pub fn reason(&self) -> &str {
        self.state().map_or("there is no connection", |(_, why)| why)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        if error.is_disconnect() {
            return Self::Offline;
        }
        match &error {
            Error::Invalid { .. } | Error::Node { cause: zk::Error::NoAuth, .. } => {
                Self::Unreadable(format!("cannot read {error}"))
            }
            _ => Self::Transient(error.to_string()),
        }
    }
}

impl From<anyhow::Error> for Fault {
    fn from(error: anyhow::Error) -> Self {
        Self::Transient(format!("{error:#}"))
    }
}
