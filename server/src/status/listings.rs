//! The four-letter words that list connections, watches or ephemerals.

use super::Status;
use paddock_core::clients::Connection;
use paddock_core::ids::{MILLISECOND_US, SessionId};
use paddock_core::observe::record::clip;
use std::collections::BTreeMap;
use std::fmt::{Display, Write};

/// Clients wait while a listing is made.
const MAX_LINES: usize = 100_000;

/// A watch may be set on any text at all.
fn printable(path: &str) -> String {
    clip(path).replace(char::is_control, "\u{fffd}")
}

fn grouped<K: Ord + Display>(pairs: impl Iterator<Item = (K, impl Display)>) -> String {
    let mut groups = BTreeMap::<K, String>::new();
    for (heading, item) in pairs.take(MAX_LINES) {
        let _ = writeln!(groups.entry(heading).or_default(), "\t{item}");
    }
    groups.iter().map(|(heading, items)| format!("{heading}\n{items}")).collect()
}

impl Status<'_> {
    pub(super) fn established_ms(&self, connection: &Connection) -> u64 {
        let age_us = self.now.steady_us.saturating_sub(connection.opened_us);
        self.now.unix_us.saturating_sub(age_us) / MILLISECOND_US
    }

    /// Paddock keeps no last request or latency for each connection; those fields stay empty.
    pub(super) fn connection_lines(&self, with_sessions: bool) -> String {
        let line = |connection: &Connection| {
            let Connection { address, received, replied, session, timeout_ms, .. } = connection;
            let queued = connection.queued();
            let mut line =
                format!(" /{address}[1](queued={queued},recved={received},sent={replied}");
            if with_sessions && *session != SessionId::NONE {
                let _ = write!(
                    line,
                    ",sid={session},lop=NA,est={},to={timeout_ms},lcxid=0x0,lzxid=0x0,lresp=0,\
                     llat=0,minlat=0,avglat=0,maxlat=0",
                    self.established_ms(connection)
                );
            }
            line + ")\n"
        };
        self.connections().take(MAX_LINES).map(line).collect()
    }

    fn watches(&self) -> impl Iterator<Item = (SessionId, String)> {
        let clients = self.replica.clients();
        clients.iter().flat_map(|(slot, connection)| {
            clients.watches.paths_of(slot).map(|(path, _)| (connection.session, printable(path)))
        })
    }

    pub(super) fn watches_by_session(&self) -> String {
        grouped(self.watches()) + "\n"
    }

    pub(super) fn watches_by_path(&self) -> String {
        grouped(self.watches().map(|(session, path)| (path, session))) + "\n"
    }

    pub(super) fn dump(&self) -> String {
        let (tree, sessions) = (&self.replica.store().tree, &self.replica.store().state.sessions);
        let timeouts: String = (sessions.iter().take(MAX_LINES))
            .map(|(id, session)| format!("{id}\t{}ms\n", session.timeout_ms))
            .collect();
        let owners = sessions.iter().filter(|&(id, _)| tree.ephemeral_count_of(id) > 0).count();
        let ephemerals = grouped(sessions.iter().flat_map(|(id, _)| {
            tree.ephemerals_of(id).map(move |node| (format!("{id}:"), printable(&tree.path(node))))
        }));
        format!(
            "SessionTracker dump:\nGlobal Sessions({}):\n{timeouts}ephemeral nodes dump:\n\
             Sessions with Ephemerals ({owners}):\n{ephemerals}",
            sessions.count()
        )
    }
}
