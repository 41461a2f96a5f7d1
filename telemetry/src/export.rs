//! Sends spans to an OTLP collector as http/protobuf.

use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, Span, SpanData};
use opentelemetry_sdk::trace::{SpanExporter, SpanProcessor};
use prometheus::IntCounter;
use serde::Deserialize;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::mpsc;

const QUEUED_SPANS: usize = 8192;
const SPANS_PER_REQUEST: usize = 512;
const GATHER: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot export spans to {0:?}; give a URL such as http://127.0.0.1:4318")]
    Endpoint(String),
    #[error("cannot export spans: {0}; check the OTEL_* variables")]
    Build(#[from] opentelemetry_otlp::ExporterBuildError),
    #[error("cannot start the span exporter: {0}")]
    Start(#[from] std::io::Error),
}

/// The `[traces]` table of a config file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The collector's base URL. Without it the standard `OTEL_*` variables decide.
    pub endpoint: Option<String>,
    /// Mixed into derived ids; servers and agents of one cluster must agree on it.
    pub cluster_name: String,
}

impl Settings {
    /// Where spans are posted, if anywhere.
    pub(crate) fn url(&self) -> Result<Option<String>, Error> {
        let under = |base: &str| {
            format!("{}/v1/traces", base.trim_end_matches('/').trim_end_matches("/v1/traces"))
        };
        let url = (self.endpoint.as_deref().map(under))
            .or_else(|| variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
            .or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT").as_deref().map(under));
        let disabled = variable("OTEL_SDK_DISABLED")
            .is_some_and(|v| v.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").is_some_and(|v| v == "none");
        match url.filter(|_| !disabled) {
            Some(url) if !url.starts_with("http://") || url.parse::<hyper::Uri>().is_err() => {
                Err(Error::Endpoint(url))
            }
            url => Ok(url),
        }
    }
}

pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn resource(service: &str) -> Resource {
    let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    Resource::builder()
        .with_service_name(variable("OTEL_SERVICE_NAME").unwrap_or_else(|| service.to_owned()))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_attribute(KeyValue::new("host.name", host))
        .build()
}

pub struct Exporter(opentelemetry_otlp::SpanExporter);

impl Exporter {
    /// `None` when no endpoint is set.
    pub fn new(service: &str, settings: &Settings) -> Result<Option<Self>, Error> {
        let Some(url) = settings.url()? else { return Ok(None) };
        let mut exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_retry_policy(RetryPolicy::disabled())
            .with_endpoint(url)
            .build()?;
        exporter.set_resource(&resource(service));
        Ok(Some(Self(exporter)))
    }

    async fn send(&self, spans: Vec<SpanData>) -> OTelSdkResult {
        self.0.export(spans).await
    }
}

/// Exports the spans of the `tracing` crate from a bounded queue, on a thread of its own.
pub struct Traces {
    provider: SdkTracerProvider,
    queue: Queue,
}

impl Traces {
    /// Without an exporter spans still get ids, and go nowhere.
    pub fn start(exporter: Option<Exporter>, dropped: IntCounter) -> Result<Self, Error> {
        let queue = Queue { sender: Arc::default(), dropped };
        let provider = SdkTracerProvider::builder().with_span_processor(queue.clone()).build();
        let traces = Self { provider, queue };
        traces.set_exporter(exporter)?;
        Ok(traces)
    }

    /// The thread of the exporter before ends when it has sent the spans that wait for it.
    pub fn set_exporter(&self, exporter: Option<Exporter>) -> Result<(), Error> {
        let mut sender = None;
        if let Some(exporter) = exporter {
            let (queue, waiting) = mpsc::channel(QUEUED_SPANS);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let dropped = self.queue.dropped.clone();
            std::thread::Builder::new()
                .name("traces".into())
                .spawn(move || runtime.block_on(drain(waiting, exporter, dropped)))?;
            sender = Some(queue);
        }
        *self.queue.sender() = sender;
        Ok(())
    }

    pub fn tracer(&self) -> SdkTracer {
        self.provider.tracer("paddock")
    }

    /// Waits, for a few seconds at most, until the spans that have ended are sent.
    pub fn flush(&self) {
        let _ = self.provider.force_flush();
    }
}

/// `paddock_spans_dropped_total`, for the caller to register.
pub fn dropped_counter() -> IntCounter {
    let help = "Spans that were not exported because the collector was slow or down.";
    IntCounter::new("paddock_spans_dropped_total", help).expect("the name is valid")
}

enum Queued {
    Span(Box<SpanData>),
    Flush(SyncSender<()>),
}

#[derive(Clone, Debug)]
struct Queue {
    /// `None` while there is no exporter.
    sender: Arc<Mutex<Option<mpsc::Sender<Queued>>>>,
    dropped: IntCounter,
}

impl Queue {
    fn sender(&self) -> MutexGuard<'_, Option<mpsc::Sender<Queued>>> {
        self.sender.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SpanProcessor for Queue {
    fn on_start(&self, _: &mut Span, _: &opentelemetry::Context) {}

    fn on_end(&self, span: SpanData) {
        if let Some(sender) = &*self.sender()
            && sender.try_send(Queued::Span(Box::new(span))).is_err()
        {
            self.dropped.inc();
        }
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.shutdown_with_timeout(Duration::from_secs(3))
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        let (done, flushed) = std::sync::mpsc::sync_channel(1);
        let sender = self.sender().clone();
        if sender.is_some_and(|sender| sender.try_send(Queued::Flush(done)).is_ok()) {
            let _ = flushed.recv_timeout(timeout.min(Duration::from_secs(3)));
        }
        Ok(())
    }
}

async fn drain(mut waiting: mpsc::Receiver<Queued>, exporter: Exporter, dropped: IntCounter) {
    let mut taken = Vec::new();
    while waiting.recv_many(&mut taken, SPANS_PER_REQUEST).await > 0 {
        let full = taken.len() == SPANS_PER_REQUEST;
        let mut spans = Vec::new();
        let mut flushes = Vec::new();
        for queued in taken.drain(..) {
            match queued {
                Queued::Span(span) => spans.push(*span),
                Queued::Flush(done) => flushes.push(done),
            }
        }
        let count = spans.len() as u64;
        if count > 0 && exporter.send(spans).await.is_err() {
            dropped.inc_by(count);
        }
        for done in flushes {
            let _ = done.send(());
        }
        if !full {
            tokio::time::sleep(GATHER).await;
        }
    }
}
