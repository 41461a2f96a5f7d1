//! Posts encoded spans to the collector, by the same settings as the SDK's exporter.

use crate::encoded::Spans;
use crate::export::{self, Error, Settings, variable};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_sdk::Resource;
use percent_encoding::percent_decode_str;
use std::time::Duration;

pub struct Collector {
    client: HyperClient,
    url: String,
    headers: HeaderMap,
    resource: Resource,
}

impl Collector {
    /// `None` when no endpoint is set.
    pub fn new(service: &str, settings: &Settings) -> Result<Option<Self>, Error> {
        let Some(url) = settings.url()? else { return Ok(None) };
        let setting = |name| {
            variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
                .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let timeout_ms = setting("TIMEOUT").and_then(|ms| ms.parse().ok()).unwrap_or(10_000);
        let mut headers: HeaderMap =
            setting("HEADERS").unwrap_or_default().split(',').filter_map(header).collect();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        let client = HyperClient::with_default_connector(Duration::from_millis(timeout_ms), None);
        Ok(Some(Self { client, url, headers, resource: export::resource(service) }))
    }

    pub async fn send(&self, spans: Spans) -> Result<(), HttpError> {
        let body = spans.into_request(&self.resource).into();
        let mut request = hyper::Request::post(&self.url).body(body)?;
        *request.headers_mut() = self.headers.clone();
        let status = self.client.send_bytes(request).await?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}").into()) }
    }
}

fn header(pair: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = pair.split_once('=')?;
    let value: Vec<u8> = percent_decode_str(value.trim()).collect();
    Some((name.trim().parse().ok()?, value.try_into().ok()?))
}
