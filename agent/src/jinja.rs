//! Compiles a template file. Validating the config and rendering use the same settings.

use anyhow::Context;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, UndefinedBehavior};
use std::path::Path;

/// The name of the only template in the environment that [`compile`] returns.
pub const TEMPLATE_NAME: &str = "template";
const BYTE_ORDER_MARK: char = '\u{feff}';

pub fn compile(file: &Path) -> anyhow::Result<Environment<'static>> {
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    let added = environment
        .add_template_owned(TEMPLATE_NAME, text.trim_start_matches(BYTE_ORDER_MARK).to_owned());
    added.map_err(|error| anyhow::anyhow!(describe(file, &error)))?;
    Ok(environment)
}

/// Formats an error as `FILE:LINE: what`.
pub fn describe(file: &Path, error: &minijinja::Error) -> String {
    let what = error.detail().map_or(error.kind().to_string(), str::to_owned);
    format!("{}:{}: {what}", file.display(), error.line().unwrap_or(1))
}
