//! Writes finished spans straight into OTLP's protobuf. A server has one for every watch, and the
//! types of `opentelemetry-proto` would cost it several allocations for each. `benches/encoding.rs`
//! measures both, and checks that their bytes are equal. docs/performance.md has the figures.

use opentelemetry::trace::{SpanId, TraceId};
use opentelemetry_sdk::Resource;
use std::fmt::Display;
use std::io::Write;

const KIND_INTERNAL: u64 = 1;
const STATUS_ERROR: u64 = 2;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Text(&'a str),
    Shown(&'a dyn Display),
    Number(i64),
}

#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub name: &'a str,
    pub id: (TraceId, SpanId),
    pub parent: Option<SpanId>,
    pub link: Option<(TraceId, SpanId)>,
    pub start_us: u64,
    pub end_us: u64,
    pub failed: bool,
    pub attributes: &'a [(&'a str, Value<'a>)],
}

impl<'a> Span<'a> {
    pub fn new(name: &'a str, id: (TraceId, SpanId), start_us: u64, end_us: u64) -> Self {
        let parent = None;
        let link = None;
        Self { name, id, parent, link, start_us, end_us, failed: false, attributes: &[] }
    }
}

/// The spans of one request.
#[derive(Default)]
pub struct Spans {
    encoded: Message,
    count: usize,
}

impl Spans {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn bytes(&self) -> usize {
        self.encoded.0.len()
    }

    pub fn push(&mut self, span: Span) {
        self.count += 1;
        self.encoded.nested(2, |out| {
            out.ids(span.id);
            if let Some(parent) = span.parent {
                out.bytes(4, &parent.to_bytes());
            }
            out.bytes(5, span.name.as_bytes());
            out.number(6, KIND_INTERNAL);
            // The two ends may come from different servers' clocks.
            out.time(7, span.start_us.min(span.end_us));
            out.time(8, span.end_us);
            for &(key, value) in span.attributes {
                out.attribute(9, key, value);
            }
            if let Some(link) = span.link {
                out.nested(13, |out| out.ids(link));
            }
            if span.failed {
                out.nested(15, |out| out.number(3, STATUS_ERROR));
            }
        });
    }

    /// Returns an encoded `ExportTraceServiceRequest`.
    pub fn into_request(self, resource: &Resource) -> Vec<u8> {
        // The head is built from the inside out, so that the spans are moved only once.
        let mut spans = self.encoded.0;
        let mut head = Message::default();
        head.nested(1, |scope| scope.bytes(1, b"paddock"));
        head.wrap_in_field(2, spans.len());
        head.prepend(|out| {
            out.nested(1, |out| {
                for (key, value) in resource {
                    out.attribute(1, key.as_str(), Value::Shown(value));
                }
            });
        });
        head.wrap_in_field(1, spans.len());
        spans.splice(..0, head.0);
        spans
    }
}

/// Protobuf, for field numbers below 16.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }

    fn number(&mut self, field: u8, value: u64) {
        self.0.push(field << 3);
        self.varint(value);
    }

    fn time(&mut self, field: u8, time_us: u64) {
        self.0.push(field << 3 | 1);
        self.0.extend_from_slice(&time_us.saturating_mul(1000).to_le_bytes());
    }

    #[inline(always)]
    fn bytes(&mut self, field: u8, bytes: &[u8]) {
        self.0.push(field << 3 | 2);
        self.varint(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    /// Guesses that the length fits one byte, and makes room afterwards if not.
    fn nested(&mut self, field: u8, write: impl FnOnce(&mut Self)) {
        self.0.extend_from_slice(&[field << 3 | 2, 0]);
        let start = self.0.len();
        write(self);
        let end = self.0.len();
        let length = self.0.len() - start;
        self.0[start - 1] = length as u8;
        if length >= 0x80 {
            self.0[start - 1] |= 0x80;
            self.varint(length as u64 >> 7);
            let added = self.0.len() - end;
            self.0[start..].rotate_right(added);
        }
    }

    fn prepend(&mut self, write: impl FnOnce(&mut Self)) {
        let mut start = Self::default();
        write(&mut start);
        self.0.splice(..0, start.0);
    }

    /// The field also takes in the `following_bytes` that will come after this message.
    fn wrap_in_field(&mut self, field: u8, following_bytes: usize) {
        let length = (self.0.len() + following_bytes) as u64;
        self.prepend(|out| {
            out.0.push(field << 3 | 2);
            out.varint(length);
        });
    }

    fn ids(&mut self, (trace, span): (TraceId, SpanId)) {
        self.bytes(1, &trace.to_bytes());
        self.bytes(2, &span.to_bytes());
    }

    fn attribute(&mut self, field: u8, key: &str, value: Value) {
        self.nested(field, |out| {
            out.bytes(1, key.as_bytes());
            out.nested(2, |out| match value {
                Value::Text(text) => out.bytes(1, text.as_bytes()),
                Value::Shown(shown) => out.nested(1, |out| drop(write!(out.0, "{shown}"))),
                Value::Number(number) => out.number(3, number as u64),
            });
        });
    }
}
