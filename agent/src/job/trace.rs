//! Records the spans and timings of one apply.
//!
//! The spans start before the source is read. Only that read shows whether there is anything to
//! apply, and which trace it belongs to. So the spans are never entered, and get their parents
//! later. Call either `confirm` or `discard`.

use crate::fault::Fault;
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use paddock_client::fleet::{Step, Timings, Write};
use paddock_telemetry::ids::{self, Ids};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::time::Instant;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The root span of an apply, and the time spent in each of its steps.
pub struct ApplyTrace {
    span: Span,
    fetch: Option<(Span, Instant)>,
    began: SystemTime,
    committed: Option<SystemTime>,
    pub trace_id: Option<TraceId>,
    pub timings: Timings,
    /// From the commit until the files were in place.
    pub propagation: Option<Duration>,
}

impl ApplyTrace {
    pub fn begin(name: &'static str) -> Self {
        Self {
            span: info_span!(parent: None, "attempt", otel.name = name),
            fetch: None,
            began: SystemTime::now(),
            committed: None,
            trace_id: None,
            timings: Timings::new(),
            propagation: None,
        }
    }

    pub fn begin_with_fetch() -> Self {
        Self {
            fetch: Some((info_span!(parent: None, "fetch"), Instant::now())),
            ..Self::begin("apply")
        }
    }

    /// Joins the trace that `cause` carries, or else the one derived from its zxid.
    pub fn set_cause(&mut self, cause: &Write, ids: Ids, session: i64) {
        let carried = ids::carried_context(&cause.data_prefix);
        let trace_id = carried.as_ref().map_or(ids.write_trace(cause.zxid), SpanContext::trace_id);
        let watch = ids::context(trace_id, ids.watch_span(cause.zxid, session, 0));
        // The writer's own span is the better parent, because it exists even if the server exports
        // no spans. The server's watch span then becomes a link.
        if carried.is_some() {
            self.span.add_link(watch.clone());
        }
        let _ =
            self.span.set_parent(Context::new().with_remote_span_context(carried.unwrap_or(watch)));
        self.span.set_attribute("paddock.zxid", cause.zxid);
        self.span.set_attribute("paddock.session.id", format!("{session:#x}"));
        self.trace_id = Some(trace_id);
    }

    /// Sets the start of `propagation`. A deletion has no timestamp, so `notified_at` is used.
    pub fn set_commit_time(&mut self, cause: &Write, notified_at: SystemTime) {
        let committed =
            cause.unix_ms.map_or(notified_at, |ms| UNIX_EPOCH + Duration::from_millis(ms));
        self.add_time(Step::Wait, self.began.duration_since(committed).unwrap_or_default());
        self.committed = Some(committed);
    }

    /// Keeps the spans, because there is something to apply. Ends the fetch span.
    pub fn confirm(&mut self, path: &str, host: &str) {
        self.span.set_attribute("paddock.path", path.to_owned());
        self.span.set_attribute("host.name", host.to_owned());
        if let Some((fetch, began)) = self.fetch.take() {
            let _ = fetch.set_parent(self.span.context());
            self.add_time(Step::Fetch, began.elapsed());
        }
    }

    /// Drops the spans without exporting them, by giving them a parent that is not sampled.
    pub fn discard(self) {
        let unsampled = SpanContext::new(
            TraceId::from(1),
            SpanId::from(1),
            TraceFlags::default(),
            true,
            Default::default(),
        );
        for span in self.fetch.iter().map(|(span, _)| span).chain([&self.span]) {
            let _ = span.set_parent(Context::new().with_remote_span_context(unsampled.clone()));
        }
    }

    /// Runs `work` in a child span and times it.
    pub async fn step<T>(
        &mut self,
        step: Step,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let span = info_span!(parent: None, "step", otel.name = step.name());
        let began = Instant::now();
        let _ = span.set_parent(self.span.context());
        let result = work.await;
        self.add_time(step, began.elapsed());
        set_error_status(&span, &result);
        result.map_err(|fault| fault.during(step))
    }

    pub fn record_installed(&mut self) {
        self.propagation = self.committed.map(|committed| committed.elapsed().unwrap_or_default());
    }

    pub fn end(&self, result: &Result<(), Fault>) {
        set_error_status(&self.span, result);
    }

    fn add_time(&mut self, step: Step, duration: Duration) {
        *self.timings.entry(step).or_default() += duration.as_micros() as u64;
    }
}

fn set_error_status<T>(span: &Span, result: &Result<T, Fault>) {
    if let Err(fault) = result {
        span.set_status(opentelemetry::trace::Status::error(fault.reason().to_owned()));
    }
}
