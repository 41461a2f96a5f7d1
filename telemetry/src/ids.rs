//! Trace and span ids that separate processes derive alike, so that a write, the watches it fired
//! and each host's reload meet in one trace with nothing added to the protocol.

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId, TraceState};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use std::collections::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128_with_seed};

/// Derives ids for one cluster. The name keeps apart clusters that share a tracing backend.
#[derive(Clone, Copy, Debug)]
pub struct Ids {
    seed: u64,
}

impl Ids {
    pub fn new(cluster_name: &str) -> Self {
        Self { seed: xxh3_64(cluster_name.as_bytes()) }
    }

    /// The trace of a write that carries no context of its own.
    pub fn write_trace(self, zxid: i64) -> TraceId {
        self.trace(b'w', [zxid as u64, 0, 0])
    }

    /// The span of the `ordinal`th event that a write sent to a session. An agent makes the first
    /// the parent of its `apply`.
    pub fn watch_span(self, zxid: i64, session: i64, ordinal: u64) -> SpanId {
        self.span(b'e', [zxid as u64, session as u64, ordinal])
    }

    pub fn trace(self, kind: u8, parts: [u64; 3]) -> TraceId {
        TraceId::from(xxh3_128_with_seed(&key(kind, parts), self.seed).max(1))
    }

    pub fn span(self, kind: u8, parts: [u64; 3]) -> SpanId {
        SpanId::from(xxh3_64_with_seed(&key(kind, parts), self.seed).max(1))
    }
}

fn key(kind: u8, parts: [u64; 3]) -> [u8; 25] {
    let mut key = [kind; 25];
    key[1..].copy_from_slice(parts.map(u64::to_be_bytes).as_flattened());
    key
}

pub fn context(trace: TraceId, span: SpanId) -> SpanContext {
    SpanContext::new(trace, span, TraceFlags::SAMPLED, true, TraceState::NONE)
}

pub fn parse_traceparent(text: &str) -> Option<SpanContext> {
    let carrier = HashMap::from([("traceparent".to_owned(), text.to_owned())]);
    let found = TraceContextPropagator::new()
        .extract_with_context(&opentelemetry::Context::new(), &carrier);
    Some(found.span().span_context().clone()).filter(SpanContext::is_valid)
}

/// The context of znode data that begins `{"traceparent":"`.
pub fn carried_context(data: &[u8]) -> Option<SpanContext> {
    let value = data.strip_prefix(br#"{"traceparent":""#)?.get(..55)?;
    parse_traceparent(str::from_utf8(value).ok()?)
}

pub fn traceparent(context: &SpanContext) -> String {
    format!("00-{}-{}-01", context.trace_id(), context.span_id())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_context_survives_the_trip_through_znode_data() {
        let ids = Ids::new("");
        let sent = context(ids.write_trace(7), ids.watch_span(7, 1, 0));
        let data = format!(r#"{{"traceparent":"{}","rest":1}}"#, traceparent(&sent));
        assert_eq!(carried_context(data.as_bytes()), Some(sent));
        assert_eq!(carried_context(br#"{"traceparent":"short"}"#), None);
    }

    #[test]
    fn clusters_with_different_names_share_no_trace() {
        assert_ne!(Ids::new("ams").write_trace(7), Ids::new("fra").write_trace(7));
    }
}
