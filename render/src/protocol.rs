//! What a worker and its parent say to each other: one JSON value on each line.
//!
//! The parent sends the [`Dialect`] once, and then [`Job`]s. For each, the worker sends [`Message`]s
//! until every template is rendered or one has failed, and waits for an answer after each question.
//! Both are the same program file, so this format may change freely.

use crate::failure::Failure;
use crate::values::Layers;
use paddock_client::fleet::Entry;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Which rules a template is rendered by.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Dialect {
    /// Steps are limited, and an undefined value is an error even inside a list.
    Pushed,
    /// MiniJinja's own rules, so that what release 0.1 rendered still gives the same bytes.
    Local,
}

/// The templates to render for one host.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub host: String,
    pub labels: BTreeMap<String, String>,
    pub layers: Layers,
    pub templates: Vec<String>,
    /// Whether `children` may find no children.
    pub allow_empty: bool,
    /// If not, each output has only its hash and size, which is enough to compare it.
    pub wants_text: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    pub entry: Entry,
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub enum Message {
    Question(Question),
    /// The result of the job's next template.
    Rendered(Output),
    Failed(Failure),
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    File(String),
    Get(String),
    Children(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Answer {
    Missing,
    Text(String),
    /// Each child's name, and the answer to `Get` for it.
    Children(Vec<(String, Answer)>),
    Failed(Failure),
}
