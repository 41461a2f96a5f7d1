//! The spans and timings of one apply.

use crate::Fault;
use opentelemetry::Context;
use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
use paddock_client::fleet::{Step, Timings, Write};
use paddock_telemetry::ids::{self, Ids};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use tokio::time::Instant;
use tracing::{Span, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The spans begin before the read that shows whether there is anything to apply, and whose
/// trace it belongs to. So they are never entered, and get their parents later.
pub struct Attempt {
    span: Span,
    fetch: Option<(Span, Instant)>,
    began: SystemTime,
    committed: Option<SystemTime>,
    pub trace: Option<TraceId>,
    pub timings: Timings,
    /// From the commit until the files were in place.
    pub propagation: Option<Duration>,
}

impl Attempt {
    pub fn begin(name: &'static str) -> Self {
        Self {
            span: info_span!(parent: None, "attempt", otel.name = name),
            fetch: None,
            began: SystemTime::now(),
            committed: None,
            trace: None,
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
    pub fn follow(&mut self, cause: &Write, ids: Ids, session: i64) {
        let carried = ids::carried_context(&cause.opening);
        let trace = carried.as_ref().map_or(ids.write_trace(cause.zxid), SpanContext::trace_id);
        let watch = ids::context(trace, ids.watch_span(cause.zxid, session, 0));
        // A carried span exists even where the server exports none.
        if carried.is_some() {
            self.span.add_link(watch.clone());
        }
        let _ =
            self.span.set_parent(Context::new().with_remote_span_context(carried.unwrap_or(watch)));
        self.span.set_attribute("paddock.zxid", cause.zxid);
        self.span.set_attribute("paddock.session.id", format!("{session:#x}"));
        self.trace = Some(trace);
    }

    /// A deletion has no time, so `heard` stands in for it.
    pub fn count_from(&mut self, cause: &Write, heard: SystemTime) {
        let committed = cause.unix_ms.map_or(heard, |ms| UNIX_EPOCH + Duration::from_millis(ms));
        self.time(Step::Wait, self.began.duration_since(committed).unwrap_or_default());
        self.committed = Some(committed);
    }

    /// There is work to do, so the spans will be exported.
    pub fn confirm(&mut self, path: &str, host: &str) {
        self.span.set_attribute("paddock.path", path.to_owned());
        self.span.set_attribute("host.name", host.to_owned());
        if let Some((fetch, began)) = self.fetch.take() {
            let _ = fetch.set_parent(self.span.context());
            self.time(Step::Fetch, began.elapsed());
        }
    }

    /// A span whose parent is not sampled is not exported.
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

    pub async fn step<T>(
        &mut self,
        step: Step,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        let (span, began) =
            (info_span!(parent: None, "step", otel.name = step.name()), Instant::now());
        let _ = span.set_parent(self.span.context());
        let result = work.await;
        self.time(step, began.elapsed());
        mark(&span, &result);
        result.map_err(|fault| fault.during(step))
    }

    pub fn note_installed(&mut self) {
        self.propagation = self.committed.map(|committed| committed.elapsed().unwrap_or_default());
    }

    pub fn end(&self, result: &Result<(), Fault>) {
        mark(&self.span, result);
    }

    fn time(&mut self, step: Step, duration: Duration) {
        *self.timings.entry(step).or_default() += duration.as_micros() as u64;
    }
}

fn mark<T>(span: &Span, result: &Result<T, Fault>) {
    if let Err(fault) = result {
        span.set_status(opentelemetry::trace::Status::error(fault.reason().to_owned()));
    }
}
