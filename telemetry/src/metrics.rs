//! The answer to a scrape of `/metrics`, in Prometheus's text format.

use paddock_net::http::{Response, StatusCode, respond, text};
use prometheus::{Registry, TextEncoder};

pub fn response(registry: &Registry) -> Response {
    match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(body) => respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", body),
        Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}
