//! Turns a template's values into JSON, TOML and YAML, and back.
//!
//! An undefined value is an error wherever it is, so that it never becomes `null` in a config file.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};
use yaml_rust2::{Yaml, YamlEmitter, YamlLoader};

const MAX_DEPTH: usize = 100;
const YAML_MERGE_KEY: &str = "<<";
/// Some parsers know these in any mix of upper and lower case.
const YAML_KEYWORDS: [&str; 7] = ["true", "false", "yes", "no", "on", "off", "null"];
/// Besides the control characters.
const YAML_UNPRINTABLE: [char; 5] = ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'];

pub fn invalid(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// Fails if any part of `value` is undefined, or is the data of a znode that could not be read.
pub fn check_defined(state: &State, value: &Value) -> Result<(), Error> {
    check_at_depth(state, value, 0, false)
}

/// Fails if any part of `value` is the data of a znode that could not be read.
pub fn check_readable(state: &State, value: &Value) -> Result<(), Error> {
    check_at_depth(state, value, 0, true)
}

fn check_at_depth(
    state: &State,
    value: &Value,
    depth: usize,
    allows_undefined: bool,
) -> Result<(), Error> {
    state.consume_fuel(1)?;
    if depth > MAX_DEPTH {
        return Err(invalid(format!("a value is over {MAX_DEPTH} levels deep")));
    }
    let check = |item: Value| check_at_depth(state, &item, depth + 1, allows_undefined);
    match value.kind() {
        ValueKind::Undefined if allows_undefined => Ok(()),
        ValueKind::Undefined if depth > 0 => Err(ErrorKind::UndefinedError.into()),
        // The engine's own error names the expression.
        ValueKind::Undefined => value.get_attr("").map(drop),
        // Only a checked iterator gives back the error inside an invalid value.
        ValueKind::Invalid => {
            Value::from(vec![value.clone()]).try_iter()?.checked().try_for_each(|v| v.map(drop))
        }
        ValueKind::Map => value.try_iter()?.try_for_each(|key| check(value.get_item(&key)?)),
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.try_for_each(check),
        _ => Ok(()),
    }
}

fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

pub fn to_json(
    state: &State,
    value: &Value,
    indent: Option<Value>,
    options: Kwargs,
) -> Result<Value, Error> {
    check_defined(state, value)?;
    minijinja::filters::tojson(value, indent, options)
}

pub fn from_json(text: &str) -> Result<Value, Error> {
    serde_json::from_str(without_mark(text)).map_err(|error| invalid(format!("not JSON: {error}")))
}

/// A map becomes a document. Anything else becomes a value that can stand after `key =`.
pub fn to_toml(state: &State, value: &Value) -> Result<String, Error> {
    check_defined(state, value)?;
    match toml::Value::try_from(value) {
        Ok(toml::Value::Table(table)) => Ok(table.to_string()),
        Ok(other) => Ok(other.to_string()),
        Err(error) => Err(invalid(format!("cannot write this as TOML: {error}"))),
    }
}

pub fn from_toml(text: &str) -> Result<Value, Error> {
    let table = paddock_config::parse("TOML", text).map_err(invalid)?;
    Ok(toml_value(toml::Value::Table(table)))
}

pub fn toml_value(value: toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.into(),
        toml::Value::Integer(number) => number.into(),
        toml::Value::Float(number) => number.into(),
        toml::Value::Boolean(truth) => truth.into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(toml_value).collect(),
        toml::Value::Table(table) => {
            Value::from_pairs(table.into_iter().map(|(key, value)| (key, toml_value(value))))
        }
    }
}

pub fn to_yaml(state: &State, value: &Value) -> Result<String, Error> {
    check_defined(state, value)?;
    let mut text = String::new();
    YamlEmitter::new(&mut text).dump(&yaml_node(value)?).map_err(invalid)?;
    Ok(text.strip_prefix("---\n").unwrap_or(&text).to_owned())
}

fn yaml_node(value: &Value) -> Result<Yaml, Error> {
    Ok(match value.kind() {
        ValueKind::None => Yaml::Null,
        ValueKind::Bool => Yaml::Boolean(value.is_true()),
        // The emitter writes this text as it is.
        ValueKind::Number => Yaml::Real(value.to_string()),
        ValueKind::Seq | ValueKind::Iterable => {
            Yaml::Array(value.try_iter()?.map(|item| yaml_node(&item)).collect::<Result<_, _>>()?)
        }
        ValueKind::Map => {
            let pair = |key: Value| Ok((yaml_node(&key)?, yaml_node(&value.get_item(&key)?)?));
            Yaml::Hash(value.try_iter()?.map(pair).collect::<Result<_, Error>>()?)
        }
        _ => yaml_string(value.to_string()),
    })
}

/// The emitter leaves unquoted some strings that other parsers read as dates, numbers or line
/// breaks. So it decides only about those that start like a word or a path.
fn yaml_string(text: String) -> Yaml {
    let needs_escape = |c: char| c.is_control() || YAML_UNPRINTABLE.contains(&c);
    if text.starts_with(|c: char| c.is_alphabetic() || c == '/')
        && !text.contains(needs_escape)
        && !YAML_KEYWORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
    {
        return Yaml::String(text);
    }
    // A JSON string is a YAML string too, but JSON escapes fewer characters.
    let json = serde_json::Value::String(text).to_string();
    let escape = |c| if needs_escape(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    // The emitter writes this text as it is.
    Yaml::Real(json.chars().map(escape).collect())
}

pub fn from_yaml(text: &str) -> Result<Value, Error> {
    let documents = YamlLoader::load_from_str(without_mark(text))
        .map_err(|error| invalid(format!("not YAML: {error}")))?;
    match &documents[..] {
        [] => Ok(Value::from(())),
        [document] => yaml_value(document),
        _ => Err(invalid("the YAML has more than one document")),
    }
}

fn yaml_value(node: &Yaml) -> Result<Value, Error> {
    Ok(match node {
        Yaml::Null => Value::from(()),
        Yaml::Boolean(truth) => (*truth).into(),
        Yaml::Integer(number) => (*number).into(),
        Yaml::Real(text) => node.as_f64().map_or_else(|| text.as_str().into(), Value::from),
        Yaml::String(text) => text.as_str().into(),
        Yaml::Array(items) => items.iter().map(yaml_value).collect::<Result<_, _>>()?,
        Yaml::Hash(_) => Value::from_pairs(yaml_pairs(node)?),
        Yaml::Alias(_) | Yaml::BadValue => return Err(invalid("the YAML has an invalid value")),
    })
}

/// The pairs of a map, after those that it takes from other maps. Of two equal keys the last wins.
fn yaml_pairs(node: &Yaml) -> Result<Vec<(Value, Value)>, Error> {
    let map = node.as_hash().ok_or_else(|| invalid("in YAML, << needs a map"))?;
    let merge_key = Yaml::String(YAML_MERGE_KEY.into());
    let mut pairs = Vec::new();
    if let Some(merged) = map.get(&merge_key) {
        let others = merged.as_vec().map_or(std::slice::from_ref(merged), Vec::as_slice);
        for other in others.iter().rev() {
            pairs.extend(yaml_pairs(other)?);
        }
    }
    for (key, value) in map.iter().filter(|(key, _)| **key != merge_key) {
        pairs.push((yaml_value(key)?, yaml_value(value)?));
    }
    Ok(pairs)
}
