//! What every route needs to read its request and to make its reply.

use paddock_net::http::{self, Request, Response, StatusCode, text};
use serde::Serialize;

/// An error response: a status code, and one line of text for the body.
#[derive(Clone)]
pub(super) struct HttpError(pub StatusCode, pub String);

pub(super) type Reply = Result<Response, HttpError>;

impl HttpError {
    pub(super) fn bad(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }

    pub(super) fn missing(what: impl ToString) -> Self {
        Self(StatusCode::NOT_FOUND, what.to_string())
    }

    pub(super) fn not_serving() -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, "this server has no quorum, or is catching up".into())
    }
}

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
    }
}

pub(super) fn json(value: &impl Serialize) -> Reply {
    let body = serde_json::to_vec(value).map_err(anyhow::Error::from)?;
    Ok(http::respond(StatusCode::OK, "application/json", body))
}

pub(super) fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(request.uri().query()?.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

pub(super) fn into_response(answer: Reply) -> Response {
    answer.unwrap_or_else(|HttpError(status, why)| text(status, why))
}
