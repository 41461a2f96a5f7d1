//! Compares `encoded::Spans` with the types of `opentelemetry-proto`, on the span of a fired watch.
//!
//! `cargo bench -p paddock-telemetry` prints the time that each takes. `cargo test` only checks
//! that both write the same bytes.

use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::{self as otlp, span, status};
use opentelemetry_sdk::Resource;
use paddock_telemetry::encoded::{Span, Spans, Value};
use prost::Message;
use std::hint::black_box;
use std::time::{Duration, Instant};

/// As many as a server sends in one request.
const SPANS_PER_REQUEST: usize = 2048;
const ROUNDS: usize = 200;

fn with_paddock(span: Span) -> Vec<u8> {
    let mut spans = Spans::default();
    for _ in 0..SPANS_PER_REQUEST {
        spans.push(black_box(span));
    }
    spans.into_request(&Resource::builder_empty().build())
}

fn with_prost(span: Span) -> Vec<u8> {
    let scope_spans = otlp::ScopeSpans {
        scope: Some(InstrumentationScope { name: "paddock".into(), ..Default::default() }),
        spans: (0..SPANS_PER_REQUEST).map(|_| convert(black_box(span))).collect(),
        ..Default::default()
    };
    let resource_spans = otlp::ResourceSpans {
        resource: Some(Default::default()),
        scope_spans: vec![scope_spans],
        ..Default::default()
    };
    ExportTraceServiceRequest { resource_spans: vec![resource_spans] }.encode_to_vec()
}

fn convert(span: Span) -> otlp::Span {
    let attribute = |&(key, value): &(&str, Value)| {
        let value = match value {
            Value::Text(text) => any_value::Value::StringValue(text.into()),
            Value::Shown(shown) => any_value::Value::StringValue(shown.to_string()),
            Value::Number(number) => any_value::Value::IntValue(number),
        };
        let value = Some(AnyValue { value: Some(value) });
        KeyValue { key: key.into(), value, ..Default::default() }
    };
    let link = |(trace, span): (TraceId, SpanId)| span::Link {
        trace_id: trace.to_bytes().into(),
        span_id: span.to_bytes().into(),
        ..Default::default()
    };
    let error = || otlp::Status { code: status::StatusCode::Error.into(), ..Default::default() };
    otlp::Span {
        trace_id: span.id.0.to_bytes().into(),
        span_id: span.id.1.to_bytes().into(),
        parent_span_id: span.parent.map_or(Vec::new(), |parent| parent.to_bytes().into()),
        name: span.name.into(),
        kind: span::SpanKind::Internal.into(),
        start_time_unix_nano: span.start_us * 1000,
        end_time_unix_nano: span.end_us * 1000,
        attributes: span.attributes.iter().map(attribute).collect(),
        links: span.link.into_iter().map(link).collect(),
        status: span.failed.then(error),
        ..Default::default()
    }
}

fn best_time_per_span(encode: fn(Span) -> Vec<u8>, span: Span) -> Duration {
    let time_one_request = |_| {
        let start = Instant::now();
        black_box(encode(span));
        start.elapsed()
    };
    (0..ROUNDS).map(time_one_request).min().unwrap_or_default() / SPANS_PER_REQUEST as u32
}

fn main() {
    let id = (TraceId::from(7), SpanId::from(9));
    let address = std::net::SocketAddr::from(([10, 0, 0, 1], 40000));
    let attributes = [
        ("paddock.session", Value::Shown(&"0x1a2c2a3b3b30001")),
        ("client.address", Value::Shown(&address)),
        ("paddock.path", Value::Text("/config/web/nginx.conf")),
        ("paddock.watch.kind", Value::Text("data")),
        ("paddock.end_reason", Value::Text("fired")),
        ("paddock.zxid", Value::Number(0x1_0000_0002)),
    ];
    let watch = Span {
        parent: Some(SpanId::from(8)),
        attributes: &attributes,
        ..Span::new("watch", id, 1_700_000_000_000_000, 1_700_000_001_000_000)
    };
    // This span has lengths of more than one byte, and the fields that a watch does not use.
    let long_path = "/x".repeat(10_000);
    let unusual = [("paddock.path", Value::Text(&long_path)), ("n", Value::Number(-1))];
    for span in [watch, Span { link: Some(id), failed: true, attributes: &unusual, ..watch }] {
        assert!(with_paddock(span) == with_prost(span), "the two encodings differ");
    }
    if std::env::args().any(|argument| argument == "--bench") {
        println!("paddock: {:?} a span", best_time_per_span(with_paddock, watch));
        println!("prost:   {:?} a span", best_time_per_span(with_prost, watch));
    }
}
