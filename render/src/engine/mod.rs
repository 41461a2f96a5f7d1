//! Renders templates with MiniJinja. Everything that it reads comes through one function.
//!
//! An engine keeps each answer, so it sees one version of every file and znode, and rendering for
//! many hosts compiles each template once. Past `MAX_KEPT_TEMPLATES`, it asks for a template again.

mod errors;
mod znodes;

mod secrets;

use crate::failure::{Cause, Failure};
use crate::formats;
use crate::placeholders::{self, placeholder};
use crate::protocol::{Answer, Dialect, Job, Output, Question};
use crate::values::{self, Layers};
use errors::{MAX_STEPS, describe, describe_without_details};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, Rest};
use minijinja::{AutoEscape, Environment, Error, Template, UndefinedBehavior, Value};
use paddock_client::fleet::Entry;
use secrets::Values;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use znodes::{Ask, Znodes};

const MAX_OUTPUT_BYTES: usize = 16 << 20;
/// No pushed file that a host can install has a longer name.
const MAX_NAME_BYTES: usize = 8192;
/// Even a one-line template takes 12 KB once it is compiled, so later ones are dropped after use.
const MAX_KEPT_TEMPLATES: usize = 4096;

pub struct Engine {
    dialect: Dialect,
    environment: Environment<'static>,
    znodes: Arc<Znodes>,
    /// The files of values, with placeholders for the encrypted ones.
    tables: BTreeMap<String, toml::Table>,
    /// The plain text of the encrypted ones. Away from the host it is empty.
    decrypted: BTreeMap<String, toml::Table>,
    /// The outputs that did not depend on the host's name, so that other hosts can share them.
    shared: HashMap<SharedKey, Output>,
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
        Ok(Self {
            dialect,
            environment,
            znodes,
            tables: BTreeMap::new(),
            decrypted: BTreeMap::new(),
            shared: HashMap::new(),
        })
    }

    /// For a local template outside a worker, where nothing else would end it.
    pub fn limit_steps(&mut self) {
        self.environment.set_fuel(Some(MAX_STEPS));
    }

    /// Passes each template's output to `emit`, in order, until one fails.
    pub fn run(&mut self, job: &Job, mut emit: impl FnMut(Output)) -> Result<(), Failure> {
        self.znodes.allow_empty.store(job.allow_empty, Relaxed);
        let values = self.values(&job.layers)?;
        for (position, template) in job.templates.iter().enumerate() {
            emit(self.render(job, template, &values)?);
            if position >= MAX_KEPT_TEMPLATES {
                self.environment.remove_template(template);
            }
        }
        Ok(())
    }

    fn values(&mut self, layers: &Layers) -> Result<Values, Failure> {
        for name in layers.names() {
            if !self.tables.contains_key(name) {
                self.load_values(name)?;
            }
        }
        let unlisted = layers
            .encrypted()
            .find(|name| self.tables[*name].is_empty() && !self.decrypted.contains_key(*name));
        let reads_placeholder = Arc::default();
        let merged = layers.merge(&self.tables)?.into();
        let public = match layers.encrypted().next() {
            Some(_) => secrets::watch(merged, &reads_placeholder),
            None => formats::toml_value(merged),
        };
        let mut real = None;
        if !self.decrypted.is_empty() {
            let mut tables = self.tables.clone();
            tables.extend(self.decrypted.clone());
            real = Some(formats::toml_value(layers.merge(&tables)?.into()));
        }
        Ok(Values { public, real, reads_placeholder, unlisted: unlisted.cloned() })
    }

    fn load_values(&mut self, name: &str) -> Result<(), Failure> {
        let table = if values::is_encrypted_values(name) {
            let names = match (self.znodes.ask)(Question::Secret(name.to_owned())) {
                Answer::Text(text) => {
                    let table = placeholders::parse_secret(name, &text)?;
                    let names = placeholders::names_in(&table);
                    self.decrypted.insert(name.to_owned(), table);
                    names
                }
                Answer::Names(names) => names,
                Answer::Failed(failure) => return Err(failure),
                Answer::Missing | Answer::Children(_) => Vec::new(),
            };
            placeholders::table_of(&names)
        } else {
            values::parse(name, &read_file(&self.znodes.ask, name)?.unwrap_or_default())?
        };
        self.tables.insert(name.to_owned(), table);
        Ok(())
    }

    fn render(&mut self, job: &Job, template: &str, values: &Values) -> Result<Output, Failure> {
        if !job.wants_text {
            for (labels, values) in [(false, false), (true, false), (false, true), (true, true)] {
                if let Some(output) =
                    self.shared.get(&SharedKey::new(job, template, labels, values))
                {
                    return Ok(output.clone());
                }
            }
        }
        let variables = self.variables(job, &values.public);
        let mut output = if job.encrypted.contains(template) {
            self.render_encrypted(job, template, values, &variables)?
        } else {
            self.render_plain(job, template, values, &variables)?
        };
        if output.text.len() > MAX_OUTPUT_BYTES {
            let message = format!("{template}: the result has over {MAX_OUTPUT_BYTES} bytes");
            return Err(Cause::Limit.failure(message));
        }
        if job.wants_text {
            return Ok(output);
        }
        output.text = String::new();
        if !variables.reads_host.load(Relaxed) {
            let labels = variables.reads_labels.load(Relaxed);
            let values = variables.reads_values.load(Relaxed);
            self.shared.insert(SharedKey::new(job, template, labels, values), output.clone());
        }
        Ok(output)
    }

    fn variables(&self, job: &Job, values: &Value) -> Arc<Variables> {
        Arc::new(Variables {
            host: job.host.as_str().into(),
            labels: Value::from_pairs(job.labels.clone()),
            values: (self.dialect == Dialect::Pushed).then(|| values.clone()),
            ..Variables::default()
        })
    }

    /// `variables` has the placeholders. See [`secrets`] for the two runs.
    fn render_plain(
        &self,
        job: &Job,
        template: &str,
        values: &Values,
        variables: &Arc<Variables>,
    ) -> Result<Output, Failure> {
        let compiled = self.environment.get_template(template);
        let compiled = compiled.map_err(|error| describe(template, &error))?;
        values.reads_placeholder.store(false, Relaxed);
        let first = compiled.render(Value::from_dyn_object(variables.clone()));
        let unlisted = values.unlisted.as_ref().filter(|_| variables.reads_values.load(Relaxed));
        let is_secret = values.reads_placeholder.load(Relaxed) || unlisted.is_some();
        if let Some(real) = values.real.as_ref().filter(|_| is_secret) {
            let failure = |error| secrets::safe_failure(template, &error, first.as_ref().err());
            let text = self.render_with_secrets(&compiled, job, real).map_err(failure)?;
            return Ok(output(text, true));
        }
        let error = match first {
            Ok(text) => return Ok(output(text, is_secret)),
            Err(error) => error,
        };
        let failure = describe(template, &error);
        match unlisted {
            Some(file) => Ok(unchecked(format!("{failure}, but {file} does not list its names"))),
            None if is_secret && !secrets::is_certain(template, &error) => {
                Ok(unchecked(format!("with placeholders, {failure}")))
            }
            None => Err(failure),
        }
    }

    /// It is compiled apart from the other templates, so that none of them can include it.
    fn render_encrypted(
        &self,
        job: &Job,
        template: &str,
        values: &Values,
        variables: &Arc<Variables>,
    ) -> Result<Output, Failure> {
        let source = match (self.znodes.ask)(Question::Secret(template.to_owned())) {
            Answer::Text(source) => source,
            Answer::Failed(failure) => return Err(failure),
            _ => return Ok(unchecked(format!("{template} is encrypted"))),
        };
        let failure = |error| describe_without_details(template, &error);
        let compiled = self.environment.template_from_named_str(template, &source);
        let compiled = compiled.map_err(failure)?;
        let first = compiled.render(Value::from_dyn_object(variables.clone()));
        let text = match &values.real {
            Some(real) => self.render_with_secrets(&compiled, job, real),
            None => first,
        };
        Ok(output(text.map_err(failure)?, true))
    }

    fn render_with_secrets(
        &self,
        template: &Template,
        job: &Job,
        real: &Value,
    ) -> Result<String, Error> {
        self.znodes.is_closed.store(true, Relaxed);
        let text = template.render(Value::from_dyn_object(self.variables(job, real)));
        self.znodes.is_closed.store(false, Relaxed);
        text
    }
}

fn output(text: String, is_secret: bool) -> Output {
    Output { entry: Entry::of(text.as_bytes()), text, is_secret, unchecked: None }
}

fn unchecked(reason: String) -> Output {
    let text = placeholder("file, which only the host can render") + "\n";
    Output { unchecked: Some(reason), ..output(text, true) }
}

fn read_file(ask: &Ask, name: &str) -> Result<Option<String>, Failure> {
    if name.len() > MAX_NAME_BYTES {
        return Ok(None);
    }
    match ask(Question::File(name.to_owned())) {
        Answer::Text(text) => Ok(Some(text)),
        Answer::Failed(failure) => Err(failure),
        Answer::Missing | Answer::Names(_) | Answer::Children(_) => Ok(None),
    }
}

#[cfg(test)]
mod tests;
