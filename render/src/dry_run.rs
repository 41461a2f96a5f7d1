//! Finds mistakes in a local template without a server, by rendering it with made-up znodes.
//!
//! Every znode is empty and has one child. A failure that such data could explain is not reported,
//! and neither is one in a branch that is not taken.

use crate::engine::Engine;
use crate::failure::{Cause, Failure};
use crate::protocol::{Answer, Job, Question};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Parts of the engine's messages about a filter, test, function or label that does not exist.
const INDEPENDENT_OF_DATA: [&str; 2] = [" is unknown", "`labels."];

/// It runs in this process, so it is for trusted files only.
pub fn dry_run(
    name: &str,
    text: String,
    host: &str,
    labels: &BTreeMap<String, String>,
) -> Result<(), Failure> {
    let has_read = Arc::new(AtomicBool::new(false));
    let own_name = name.to_owned();
    let reads = has_read.clone();
    let ask = move |question| {
        let answer = match question {
            Question::File(name) if name == own_name => return Answer::Text(text.clone()),
            Question::File(_) => return Answer::Missing,
            Question::Get(_) => Answer::Text(String::new()),
            Question::Children(_) => {
                Answer::Children(vec![("child".to_owned(), Answer::Text(String::new()))])
            }
        };
        reads.store(true, Relaxed);
        answer
    };
    let engine = Engine::new(Arc::new(ask));
    let mut engine = engine.map_err(|error| Cause::Template.failure(error.to_string()))?;
    let job = Job {
        host: host.to_owned(),
        labels: labels.clone(),
        templates: vec![name.to_owned()],
        ..Job::default()
    };
    let Err(failure) = engine.run(&job, drop) else { return Ok(()) };
    let is_certain = !has_read.load(Relaxed)
        || INDEPENDENT_OF_DATA.iter().any(|part| failure.message.contains(part));
    if is_certain { Err(failure) } else { Ok(()) }
}
