//! Reads a size, which is a number of bytes or a number with a unit.

use anyhow::{Context, Result};
use serde::Deserialize;

const UNITS: [(&str, u64); 9] = [
    ("", 1),
    ("k", 1000),
    ("m", 1000_u64.pow(2)),
    ("g", 1000_u64.pow(3)),
    ("t", 1000_u64.pow(4)),
    ("ki", 1 << 10),
    ("mi", 1 << 20),
    ("gi", 1 << 30),
    ("ti", 1 << 40),
];

/// A size in a TOML file.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as \"1GiB\"")]
pub(super) enum Size {
    Bytes(u64),
    Text(String),
}

impl Size {
    pub(super) fn bytes(&self) -> Result<u64> {
        match self {
            Self::Bytes(bytes) => Ok(*bytes),
            Self::Text(text) => parse(text),
        }
    }
}

pub(super) fn parse(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.trim_end_matches(|character: char| !character.is_ascii_digit());
    let unit = lower[digits.len()..].trim();
    let unit = UNITS.iter().find(|(name, _)| *name == unit.strip_suffix('b').unwrap_or(unit));
    let size =
        digits.parse::<u64>().ok().zip(unit).and_then(|(count, unit)| count.checked_mul(unit.1));
    size.with_context(|| {
        format!("{text:?} is not a size such as 1GiB or 500MB, with a whole number")
    })
}
