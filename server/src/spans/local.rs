//! The spans that only a connection's own server knows: commits, watches and slow requests.

use super::{ADDRESS, Author, END_REASON, Local, PATH, SESSION, ZXID};
use opentelemetry::trace::{SpanId, TraceId};
use paddock_core::clients::activity::{Commit, Served, WatchEnd, WatchEnded};
use paddock_core::ids::Now;
use paddock_core::observe::record::clip;
use paddock_telemetry::encoded::Value::{Number, Shown, Text};
use paddock_telemetry::encoded::{Span, Spans};
use paddock_telemetry::ids::parse_traceparent;

impl Author {
    /// `serial` tells apart spans that have nothing else to be told apart by.
    pub fn write_local(&self, span: &Local, serial: u64, out: &mut Spans) {
        match span {
            Local::Commit(commit) => self.commit(commit, out),
            Local::Watch(ended) => self.watch(ended, serial, out),
            Local::SlowRequest(served, now) => self.slow_request(served, *now, serial, out),
        }
    }

    /// With the writer's span, if the write named one.
    fn commit_span(&self, commit: &Commit) -> ((TraceId, SpanId), Option<SpanId>) {
        let text = commit.traceparent.as_ref().and_then(|text| str::from_utf8(text).ok());
        let carried = text.and_then(parse_traceparent);
        let trace = carried.as_ref().map_or(self.ids.write_trace(commit.zxid.0), |c| c.trace_id());
        let span = self.ids.span(b'c', [commit.zxid.0 as u64, self.server, 0]);
        ((trace, span), carried.map(|context| context.span_id()))
    }

    fn commit(&self, commit: &Commit, out: &mut Spans) {
        let (id, parent) = self.commit_span(commit);
        let attributes = &[
            (SESSION, Shown(&commit.session)),
            (PATH, Text(clip(&commit.path))),
            (ZXID, Number(commit.zxid.0)),
        ];
        let span = Span::new("commit", id, commit.stamped_us, commit.applied_us);
        out.push(Span { parent, attributes, ..span });
    }

    fn watch(&self, ended: &WatchEnded, serial: u64, out: &mut Spans) {
        let session = self.session_span(ended.session);
        let unfired = || (session.0, self.ids.span(b'u', [self.server, ended.ended_us, serial]));
        let (id, parent, reason, zxid) = match &ended.end {
            WatchEnd::Fired { commit, ordinal, .. } => {
                let ((trace, parent), _) = self.commit_span(commit);
                let span = self.ids.watch_span(commit.zxid.0, ended.session.0, (*ordinal).into());
                ((trace, span), parent, "fired", Some(commit.zxid))
            }
            WatchEnd::Removed => (unfired(), session.1, "removed", None),
            WatchEnd::Disconnected => (unfired(), session.1, "disconnected", None),
        };
        let attributes = [
            (SESSION, Shown(&ended.session)),
            (ADDRESS, Shown(&ended.address)),
            (PATH, Text(clip(&ended.watch.path))),
            ("paddock.watch.kind", Text(ended.watch.kind.name())),
            (END_REASON, Text(reason)),
            (ZXID, Number(zxid.unwrap_or_default().0)),
        ];
        out.push(Span {
            parent: Some(parent),
            link: Some(session),
            attributes: &attributes[..attributes.len() - usize::from(zxid.is_none())],
            ..Span::new("watch", id, ended.watch.set_us, ended.ended_us)
        });
    }

    fn slow_request(&self, served: &Served, now: Now, serial: u64, out: &mut Spans) {
        let (trace, session) = self.session_span(served.session);
        let id = (trace, self.ids.span(b'r', [self.server, now.unix_us, serial]));
        let start_us = now.unix_us.saturating_sub(now.steady_us - served.arrived_us);
        let attributes = &[
            (SESSION, Shown(&served.session)),
            ("paddock.op", Text(served.op.name())),
            ("paddock.result", Text(served.status.map_or_else(|error| error.name(), |()| "ok"))),
        ];
        let span = Span::new("request", id, start_us, now.unix_us);
        out.push(Span { parent: Some(session), attributes, ..span });
    }
}
