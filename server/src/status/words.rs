//! The four-letter words.

use super::Status;
use super::figures::VERSION;
use serde_json::{Value, json};

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

fn plain(value: Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Status<'_> {
    /// Empty for what is not a word.
    pub fn answer_word(&self, word: &str) -> String {
        let answer: fn(&Self) -> String = match word {
            "padk" => return self.whereabouts(),
            "ruok" => |_| "imok".into(),
            "isro" => Self::access,
            "envi" => Self::envi,
            "srvr" => |status| status.statistics(""),
            "stat" => |s| s.statistics(&format!("Clients:\n{}\n", s.connection_lines(false))),
            "mntr" => Self::mntr,
            "conf" => Self::conf,
            "cons" => |status| status.connection_lines(true) + "\n",
            "wchs" => Self::wchs,
            "wchc" => Self::watches_by_session,
            "wchp" => Self::watches_by_path,
            "dump" => Self::dump,
            _ => return String::new(),
        };
        if !self.instance.config.words.iter().any(|allowed| allowed == word || allowed == "*") {
            format!("{word} is not executed because it is not in the whitelist.\n")
        } else if self.answers_reads() || ["ruok", "isro", "envi"].contains(&word) {
            answer(self)
        } else {
            NOT_SERVING.into()
        }
    }

    /// Paddock's own word, by which the CLI finds the HTTP port.
    fn whereabouts(&self) -> String {
        let token_file = std::path::absolute(self.instance.config.token_file()).unwrap_or_default();
        let (http, tls) = (self.instance.http_address, self.instance.http_tls.is_some());
        json!({ "http": http, "tls": tls, "token_file": token_file.to_str() }).to_string()
    }

    fn access(&self) -> String {
        let without_quorum = if self.replica.is_read_only() { "ro" } else { "null" };
        if self.replica.is_serving() { "rw" } else { without_quorum }.into()
    }

    fn statistics(&self, clients: &str) -> String {
        let ((received, sent), (mean_ms, most_ms)) = (self.packets(), self.latency());
        let store = self.replica.store();
        // Parsers expect the line from a leader; -1 is how ZooKeeper says that it has no figure.
        let proposals =
            if self.mode() == "leader" { "Proposal sizes last/min/max: -1/-1/-1\n" } else { "" };
        format!(
            "Zookeeper version: {VERSION}\n{clients}Latency min/avg/max: 0/{mean_ms:?}/{most_ms}\n\
             Received: {received}\nSent: {sent}\nConnections: {}\nOutstanding: {}\nZxid: {}\n\
             Mode: {}\nNode count: {}\n{proposals}",
            self.connections().len(),
            self.outstanding(),
            store.state.last_zxid,
            self.mode(),
            self.node_count()
        )
    }

    fn mntr(&self) -> String {
        let line = |(name, value)| format!("zk_{name}\t{}\n", plain(value));
        self.monitor().into_iter().map(line).collect()
    }

    fn conf(&self) -> String {
        let line = |(name, _, value)| format!("{name}={}\n", plain(value));
        let settings: String = self.configuration().into_iter().map(line).collect();
        match self.replica.store().state.members.text() {
            members if members.is_empty() => settings,
            members => format!("{settings}membership: \n{members}"),
        }
    }

    fn envi(&self) -> String {
        let line = |(name, value)| format!("{name}={}\n", plain(value));
        format!("Environment:\n{}", self.environment().into_iter().map(line).collect::<String>())
    }

    fn wchs(&self) -> String {
        let (connections, paths, watches) = self.watch_summary();
        format!("{connections} connections watching {paths} paths\nTotal watches:{watches}\n")
    }
}
