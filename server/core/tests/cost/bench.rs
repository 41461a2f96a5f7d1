//! One store, with no log and no connections.

use crate::requests::Request;
use paddock_core::ids::{ConnectionId, SessionId, Zxid};
use paddock_core::store::acl::Identity;
use paddock_core::store::command::{Attach, BatchId, Command, Control, LoggedRequest};
use paddock_core::store::effects::Effects;
use paddock_core::store::{Outcome, RefusedWrite, Stamp, Store};
use paddock_core::wire::reply::Status;

#[derive(Default)]
pub struct Bench {
    pub store: Store,
    pub effects: Effects,
}

impl Bench {
    fn apply_command(&mut self, command: &Command) -> Outcome {
        let stamp = Stamp { batch: BatchId::default(), term: 1, time_us: 1 << 50 };
        self.store.apply(command, &stamp, &mut self.effects)
    }

    pub fn open_session(&mut self, identities: Vec<Identity>) -> SessionId {
        let attach = Attach {
            connection: ConnectionId::default(),
            session: SessionId::NONE,
            password: [0; 16],
            timeout_ms: 4000,
            last_zxid_seen: Zxid(0),
            address: ([127, 0, 0, 1], 1).into(),
            identities,
        };
        self.apply_command(&Command::Control(Control::Attach(attach)));
        self.effects.session
    }

    pub fn accept_batch(&self, session: SessionId, request: &Request) -> Result<(), RefusedWrite> {
        let identities = &self.store.state.sessions.get(session).unwrap().identities;
        self.store.admit_write(session, identities, request.op, &request.body)
    }

    /// Without admission, as for an entry that an older program logged.
    pub fn apply(&mut self, session: SessionId, request: &Request) -> Status {
        let connection = ConnectionId::default();
        let logged = LoggedRequest { session, connection, op: request.op, body: &request.body };
        match self.apply_command(&Command::Request(logged)) {
            Outcome::Reply(status) => status,
            other => panic!("a request had the outcome {other:?}"),
        }
    }
}
