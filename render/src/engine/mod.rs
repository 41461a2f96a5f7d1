//! Renders templates with MiniJinja. Everything that it reads comes through one function.
//!
//! An engine keeps each answer, so it sees one version of every file and znode, and rendering for
//! many hosts compiles each template once.

use crate::failure::{Cause, Failure};
use crate::formats::{self, invalid};
use crate::protocol::{Answer, Dialect, Job, Output, Question};
use crate::values::{self, Layers};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, Rest};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, UndefinedBehavior, Value, context};
use paddock_client::fleet::Entry;
use paddock_client::path;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// One step is one instruction, or 64 bytes of data. The limit is the same on every machine.
const MAX_STEPS: u64 = 5_000_000;
const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// A server drops the connection of a client that sends a huge path.
const MAX_PUSHED_PATH_BYTES: usize = 1024;
const MAX_LOCAL_PATH_BYTES: usize = 64 << 10;
/// No pushed file that a host can install has a longer name.
const MAX_NAME_BYTES: usize = 8192;

pub type Ask = Arc<dyn Fn(Question) -> Answer + Send + Sync>;

pub struct Engine {
    dialect: Dialect,
    environment: Environment<'static>,
    znodes: Arc<Znodes>,
    tables: BTreeMap<String, toml::Table>,
    /// The outputs that did not depend on the host's name, so that other hosts can share them.
    shared: HashMap<SharedKey, Entry>,
}

/// A template, and those of its variables that it read.
#[derive(PartialEq, Eq, Hash)]
struct SharedKey {
    template: String,
    allow_empty: bool,
    labels: Option<BTreeMap<String, String>>,
    layers: Option<Layers>,
}

impl SharedKey {
    fn new(job: &Job, template: &str, reads_labels: bool, reads_values: bool) -> Self {
        Self {
            template: template.to_owned(),
            allow_empty: job.allow_empty,
            labels: reads_labels.then(|| job.labels.clone()),
            layers: reads_values.then(|| job.layers.clone()),
        }
    }
}

/// What a template sees of its host, and which parts it has looked at.
#[derive(Debug, Default)]
struct Variables {
    host: Value,
    labels: Value,
    /// A local template has none.
    values: Option<Value>,
    reads_host: AtomicBool,
    reads_labels: AtomicBool,
    reads_values: AtomicBool,
}

impl Object for Variables {
    fn get_value(self: &Arc<Self>, name: &Value) -> Option<Value> {
        let (value, is_read) = match name.as_str()? {
            "host" => (&self.host, &self.reads_host),
            "labels" => (&self.labels, &self.reads_labels),
            "values" => (self.values.as_ref()?, &self.reads_values),
            _ => return None,
        };
        is_read.store(true, Relaxed);
        Some(value.clone())
    }
}

/// Finds a syntax error in a template. It runs in this process, so it is for trusted files only.
pub fn check_syntax(name: &str, bytes: &[u8]) -> Result<(), Failure> {
    let text = values::text(name, bytes)?;
    let environment = Environment::new();
    environment.template_from_named_str(name, text).map(drop).map_err(|e| describe(name, &e))
}

impl Engine {
    pub fn new(ask: Ask, dialect: Dialect) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        // This makes the error for an undefined value name it, in a release build too.
        environment.set_debug(true);
        environment.set_formatter(move |out, state, value| {
            if dialect == Dialect::Local {
                formats::check_readable(state, value)?;
            } else if !value.is_undefined() {
                formats::check_defined(state, value)?;
            }
            minijinja::escape_formatter(out, state, value)
        });
        if dialect == Dialect::Pushed {
            environment.set_fuel(Some(MAX_STEPS));
            environment.remove_global("debug");
        }
        crate::filters::add_to(&mut environment, dialect);

        let ask_for_file = ask.clone();
        environment.set_loader(move |name| Ok(read_file(&ask_for_file, name)?));
        let znodes = Arc::new(Znodes::new(ask, dialect));
        let for_get = znodes.clone();
        environment.add_function("get", move |path: &str, default: Rest<Value>| {
            for_get.get(path, &default)
        });
        let for_children = znodes.clone();
        environment.add_function("children", move |path: &str| for_children.children(path));
        Ok(Self { dialect, environment, znodes, tables: BTreeMap::new(), shared: HashMap::new() })
    }

    /// For a local template outside a worker, where nothing else would end it.
    pub fn limit_steps(&mut self) {
        self.environment.set_fuel(Some(MAX_STEPS));
    }

    /// Passes each template's output to `emit`, in order, until one fails.
    pub fn run(&mut self, job: &Job, mut emit: impl FnMut(Output)) -> Result<(), Failure> {
        self.znodes.allow_empty.store(job.allow_empty, Relaxed);
        let values = self.values(&job.layers)?;
        for template in &job.templates {
            emit(self.render(job, template, &values)?);
        }
        Ok(())
    }

    fn values(&mut self, layers: &Layers) -> Result<Value, Failure> {
        for name in layers.names() {
            if !self.tables.contains_key(name) {
                let text = read_file(&self.znodes.ask, name)?.unwrap_or_default();
                self.tables.insert(name.clone(), values::parse(name, &text)?);
            }
        }
        Ok(formats::toml_value(layers.merge(&self.tables)?.into()))
    }

    fn render(&mut self, job: &Job, template: &str, values: &Value) -> Result<Output, Failure> {
        if !job.wants_text {
            for (labels, values) in [(false, false), (true, false), (false, true), (true, true)] {
                if let Some(entry) = self.shared.get(&SharedKey::new(job, template, labels, values))
                {
                    return Ok(Output { entry: *entry, text: String::new() });
                }
            }
        }
        let variables = Arc::new(Variables {
            host: job.host.as_str().into(),
            labels: Value::from_pairs(job.labels.clone()),
            values: (self.dialect == Dialect::Pushed).then(|| values.clone()),
            ..Variables::default()
        });
        let compiled = self.environment.get_template(template);
        let text = compiled.and_then(|t| t.render(Value::from_dyn_object(variables.clone())));
        let text = text.map_err(|error| describe(template, &error))?;
        if text.len() > MAX_OUTPUT_BYTES {
            let message = format!("{template}: the result has over {MAX_OUTPUT_BYTES} bytes");
            return Err(Cause::Limit.failure(message));
        }
        let entry = Entry::of(text.as_bytes());
        if !variables.reads_host.load(Relaxed) {
            let labels = variables.reads_labels.load(Relaxed);
            let values = variables.reads_values.load(Relaxed);
            self.shared.insert(SharedKey::new(job, template, labels, values), entry);
        }
        Ok(Output { entry, text: if job.wants_text { text } else { String::new() } })
    }
}

fn read_file(ask: &Ask, name: &str) -> Result<Option<String>, Failure> {
    if name.len() > MAX_NAME_BYTES {
        return Ok(None);
    }
    match ask(Question::File(name.to_owned())) {
        Answer::Text(text) => Ok(Some(text)),
        Answer::Failed(failure) => Err(failure),
        Answer::Missing | Answer::Children(_) => Ok(None),
    }
}

/// Formats an error as `FILE:LINE: what`. For an error in an included file, that is the file.
fn describe(template: &str, error: &Error) -> Failure {
    let chain = || std::iter::successors(Some(error as &dyn std::error::Error), |e| e.source());
    let engine_errors = || chain().filter_map(|error| error.downcast_ref::<Error>());
    let placed = engine_errors().filter(|error| error.line().is_some()).last().unwrap_or(error);
    let innermost = engine_errors().last().unwrap_or(error);
    let what = match (innermost.kind(), innermost.detail()) {
        (ErrorKind::OutOfFuel, _) => format!("the template takes over {MAX_STEPS} steps"),
        (_, Some(detail)) => detail.to_owned(),
        (kind, None) => kind.to_string(),
    };
    let file = placed.name().unwrap_or(template);
    let failure = chain().find_map(|error| error.downcast_ref::<Failure>());
    let own = if innermost.kind() == ErrorKind::OutOfFuel { Cause::Limit } else { Cause::Template };
    let cause = failure.map_or(own, |failure| failure.cause);
    cause.failure(format!("{file}:{}: {what}", placed.line().unwrap_or(1)))
}

/// `None` is a missing znode.
type Read = Result<Option<Value>, Failure>;

/// The functions `get` and `children`.
struct Znodes {
    ask: Ask,
    max_path_bytes: usize,
    allow_empty: AtomicBool,
    /// By whether it is a list of children, and the path.
    answers: Mutex<HashMap<(bool, String), Read>>,
}

impl Znodes {
    fn new(ask: Ask, dialect: Dialect) -> Self {
        let max_path_bytes = match dialect {
            Dialect::Pushed => MAX_PUSHED_PATH_BYTES,
            Dialect::Local => MAX_LOCAL_PATH_BYTES,
        };
        Self { ask, max_path_bytes, allow_empty: AtomicBool::new(false), answers: Mutex::default() }
    }

    fn get(&self, path: &str, default: &[Value]) -> Result<Value, Error> {
        if default.len() > 1 {
            return Err(ErrorKind::TooManyArguments.into());
        }
        let missing = || Cause::Znode.failure(format!("{path} is missing")).into();
        self.read(false, path)?.or(default.first().cloned()).ok_or_else(missing)
    }

    fn children(&self, path: &str) -> Result<Value, Error> {
        let children = self.read(true, path)?.unwrap_or(Vec::<Value>::new().into());
        if children.len() == Some(0) && !self.allow_empty.load(Relaxed) {
            let message = format!("{path} has no children; allow_empty = true would render anyway");
            return Err(Cause::Znode.failure(message).into());
        }
        Ok(children)
    }

    fn read(&self, is_list: bool, path: &str) -> Result<Option<Value>, Error> {
        if path.len() > self.max_path_bytes {
            return Err(invalid(format!("a path has over {} bytes", self.max_path_bytes)));
        }
        let path = path::parse(path).map_err(invalid)?;
        let question = if is_list { Question::Children } else { Question::Get };
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = answers.entry((is_list, path.clone()));
        Ok(answer.or_insert_with(|| to_value((self.ask)(question(path)))).clone()?)
    }
}

fn to_value(answer: Answer) -> Read {
    // Data that could not be read is an error only for a template that uses it.
    let child = |(name, answer)| {
        let data = to_value(answer).unwrap_or_else(|failure| Some(Error::from(failure).into()));
        Some(context! { name => Value::from(name), data => data? })
    };
    match answer {
        Answer::Missing => Ok(None),
        Answer::Text(text) => Ok(Some(text.into())),
        Answer::Children(children) => Ok(Some(children.into_iter().filter_map(child).collect())),
        Answer::Failed(failure) => Err(failure),
    }
}

#[cfg(test)]
mod tests;
