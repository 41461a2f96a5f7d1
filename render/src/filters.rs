//! The filters that templates get besides MiniJinja's own.
//!
//! Each also has the names that it has in confd, consul-template and Ansible.

use crate::formats::{self, check_defined, invalid};
use crate::protocol::Dialect;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, State, Value, filters};
use sha2::Digest;

pub fn add_to(environment: &mut Environment<'static>, dialect: Dialect) {
    macro_rules! add {
        ($filter:expr, $($name:literal),+) => { $(environment.add_filter($name, $filter);)+ };
    }
    add!(formats::to_json, "tojson", "to_json", "toJSON");
    add!(of_text(formats::from_json), "fromjson", "from_json", "parseJSON", "json");
    add!(formats::to_toml, "totoml", "to_toml", "toTOML");
    add!(of_text(formats::from_toml), "fromtoml", "from_toml", "parseTOML");
    add!(formats::to_yaml, "toyaml", "to_yaml", "toYAML");
    add!(of_text(formats::from_yaml), "fromyaml", "from_yaml", "parseYAML");
    add!(of_text(encode_base64), "b64encode", "base64", "base64encode", "base64Encode");
    add!(of_text(decode_base64), "b64decode", "base64decode", "base64Decode");
    add!(of_text(hex_digest::<md5::Md5>), "md5", "md5sum");
    add!(of_text(hex_digest::<sha1::Sha1>), "sha1", "sha1sum");
    add!(of_text(hex_digest::<sha2::Sha256>), "sha256", "sha256sum", "sha256Hex");
    add!(of_text(hex_digest::<sha2::Sha512>), "sha512", "sha512sum");
    add!(of_text(basename), "basename", "base");
    add!(of_text(dirname), "dirname", "dir");
    if dialect == Dialect::Local {
        return;
    }

    add!(strict(Value::from_function(filters::escape)), "escape", "e");
    add!(strict(Value::from_function(filters::indent)), "indent");
    add!(strict(Value::from_function(filters::join)), "join");
    add!(strict(Value::from_function(filters::max)), "max");
    add!(strict(Value::from_function(filters::min)), "min");
    add!(strict(Value::from_function(filters::pprint)), "pprint");
    add!(strict(Value::from_function(filters::split)), "split");
    add!(strict(Value::from_function(filters::string)), "string");
    add!(strict(Value::from_function(filters::sum)), "sum");
}

/// For those of MiniJinja's filters that would pass over an undefined argument or item in silence.
fn strict(filter: Value) -> impl Fn(&mut State, Rest<ValueOrKwargs>) -> Result<Value, Error> {
    move |state, arguments| {
        let arguments = arguments.into_values();
        let is_list = |value: &&Value| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable);
        let items = arguments.first().filter(is_list).map(Value::try_iter).transpose()?;
        for value in arguments.iter().cloned().chain(items.into_iter().flatten()) {
            state.consume_fuel(1)?;
            if value.is_undefined() {
                // It names the expression, and accepts the empty result of `x if false`.
                filters::string(state, &value)?;
            }
        }
        filter.call(state, &arguments)
    }
}

/// Makes a filter of a function of text. A number is taken as its digits.
fn of_text(
    filter: fn(&str) -> Result<Value, Error>,
) -> impl Fn(&State, &Value) -> Result<Value, Error> {
    move |state, value| {
        check_defined(state, value)?;
        match value.as_str() {
            Some(text) => filter(text),
            None if value.is_number() => filter(&value.to_string()),
            None => Err(invalid(format!("this filter needs text, but got {}", value.kind()))),
        }
    }
}

fn encode_base64(text: &str) -> Result<Value, Error> {
    Ok(STANDARD.encode(text).into())
}

/// Takes line breaks and missing padding, as other tools write them.
fn decode_base64(text: &str) -> Result<Value, Error> {
    let compact: String = text.split_whitespace().collect();
    let bytes = STANDARD_NO_PAD.decode(compact.trim_end_matches('='));
    let bytes = bytes.map_err(|_| invalid("not base64"))?;
    String::from_utf8(bytes).map(Value::from).map_err(|_| invalid("the decoded data is not UTF-8"))
}

fn hex_digest<D: Digest>(text: &str) -> Result<Value, Error> {
    Ok(hex::encode(D::digest(text)).into())
}

fn basename(path: &str) -> Result<Value, Error> {
    Ok(path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into())
}

fn dirname(path: &str) -> Result<Value, Error> {
    Ok(paddock_client::path::parent(path.trim_end_matches('/')).unwrap_or_default().into())
}
