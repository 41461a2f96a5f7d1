//! Reads the limits of the history, from the `[history]` table or the `paddock.history.*` keys.

use super::properties::Properties;
use anyhow::{Context, Result, ensure};
use humantime_serde::re::humantime::parse_duration;
use paddock_config::size::{self, Size};
use paddock_core::history::Settings;
use serde::Deserialize;
use std::time::Duration;

const MIN_BYTES: u64 = 64 << 10;
const MIN_AGE: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Table {
    enabled: Option<bool>,
    max_age: Option<String>,
    max_bytes: Option<Size>,
}

impl Table {
    pub(super) fn settings(self) -> Result<Settings> {
        let max_age_us = self.max_age.as_deref().map(age_us).transpose();
        let max_bytes = self.max_bytes.map(|size| at_least_minimum(size.bytes()?)).transpose();
        let max_age_us = max_age_us.context("history.max_age")?;
        Ok(or_defaults(self.enabled, max_age_us, max_bytes.context("history.max_bytes")?))
    }
}

pub(super) fn from_properties(keys: &mut Properties) -> Result<Settings> {
    const AGE_KEY: &str = "paddock.history.maxAge";
    const BYTES_KEY: &str = "paddock.history.maxBytes";
    let max_age_us = keys.text(AGE_KEY).as_deref().map(age_us).transpose().context(AGE_KEY)?;
    let max_bytes = keys.text(BYTES_KEY).map(|text| at_least_minimum(size::parse(&text)?));
    let max_bytes = max_bytes.transpose().context(BYTES_KEY)?;
    Ok(or_defaults(keys.flag("paddock.history.enabled")?, max_age_us, max_bytes))
}

fn or_defaults(is_on: Option<bool>, max_age_us: Option<u64>, max_bytes: Option<u64>) -> Settings {
    let default = Settings::default();
    Settings {
        is_on: is_on.unwrap_or(default.is_on),
        max_age_us: max_age_us.unwrap_or(default.max_age_us),
        max_bytes: max_bytes.unwrap_or(default.max_bytes),
    }
}

fn age_us(text: &str) -> Result<u64> {
    let age = parse_duration(text.trim()).ok();
    let age = age.with_context(|| format!("{text:?} is not a time such as 7d or 12h"))?;
    ensure!(age >= MIN_AGE, "it must be at least 1s; to keep no history, set `enabled` to false");
    Ok(age.as_micros().try_into().unwrap_or(u64::MAX))
}

fn at_least_minimum(size: u64) -> Result<u64> {
    ensure!(
        size >= MIN_BYTES,
        "it must be at least 64KiB; to keep no history, set `enabled` to false"
    );
    Ok(size)
}
