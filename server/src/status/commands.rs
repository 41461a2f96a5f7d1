//! The JSON of ZooKeeper's admin server.

use super::Status;
use super::figures::VERSION;
use paddock_core::clients::Connection;
use paddock_core::store::members::split_address;
use serde_json::{Value, json};

type Answer = fn(&Status) -> Value;

/// Each with its name and its short name.
pub const COMMANDS: &[(&str, &str, Answer)] = &[
    ("configuration", "conf", |s| s.configuration().into_iter().map(|(_, k, v)| (k, v)).collect()),
    ("connections", "cons", |s| json!({ "connections": connections(s), "secure_connections": [] })),
    ("environment", "envi", |s| s.environment().into_iter().collect()),
    ("is_read_only", "isro", |s| json!({ "read_only": s.replica.is_read_only() })),
    ("leader", "lead", leader),
    ("monitor", "mntr", |s| s.monitor().into_iter().collect()),
    ("ruok", "ruok", |_| json!({})),
    ("server_stats", "srvr", server_stats),
    ("stats", "stat", stats),
    ("watch_summary", "wchs", watch_summary),
];

impl Status<'_> {
    pub fn answer_command(&self, asked: &str) -> Option<Value> {
        let (name, _, answer) = COMMANDS.iter().find(|c| [c.0, c.1].contains(&asked))?;
        if !self.answers_reads() && *name != "environment" {
            let error = "This ZooKeeper instance is not currently serving requests";
            return Some(json!({ "command": name, "error": error }));
        }
        let mut answer = answer(self);
        answer["command"] = json!(name);
        answer["error"] = Value::Null;
        Some(answer)
    }
}

fn connections(status: &Status) -> Value {
    let describe = |connection: &Connection| {
        json!({
            "remote_socket_address": connection.address,
            "session_id": connection.session.0,
            "session_timeout": connection.timeout_ms,
            "established": status.established_ms(connection),
            "outstanding_requests": connection.queued(),
            "packets_received": connection.received,
            "packets_sent": connection.replied,
        })
    };
    status.connections().map(describe).collect()
}

fn leader(status: &Status) -> Value {
    let leader = status.replica.leader();
    let member = status.members().into_iter().find(|member| Some(member.id) == leader);
    let host = member.as_ref().and_then(|member| split_address(&member.peer)).map(|(host, _)| host);
    json!({ "is_leader": status.replica.is_leading(), "leader_id": leader, "leader_ip": host })
}

fn server_stats(status: &Status) -> Value {
    let ((received, sent), (mean_ms, most_ms)) = (status.packets(), status.latency());
    json!({
        "version": VERSION,
        "read_only": status.replica.is_read_only(),
        "node_count": status.node_count(),
        "server_stats": {
            "server_state": status.mode(),
            "last_processed_zxid": status.replica.store().state.last_zxid.0,
            "num_alive_client_connections": status.connections().len(),
            "outstanding_requests": status.outstanding(),
            "packets_received": received,
            "packets_sent": sent,
            "min_latency": 0,
            "avg_latency": mean_ms,
            "max_latency": most_ms,
            "uptime": status.instance.started.elapsed().as_millis() as u64,
        },
    })
}

fn stats(status: &Status) -> Value {
    let mut stats = server_stats(status);
    stats["connections"] = connections(status);
    stats
}

fn watch_summary(status: &Status) -> Value {
    let (connections, paths, watches) = status.watch_summary();
    json!({ "num_connections": connections, "num_paths": paths, "num_total_watches": watches })
}
