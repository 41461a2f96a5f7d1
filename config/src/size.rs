//! Reads a size, which is a number of bytes or a number with a unit, from a config file or a flag.

use crate::Error;
use serde::Deserialize;

/// A letter alone counts in 1,024s, as it does for systemd and Java.
const UNITS: [(&[&str], u64); 9] = [
    (&["", "b"], 1),
    (&["kb"], 1000),
    (&["mb"], 1000_u64.pow(2)),
    (&["gb"], 1000_u64.pow(3)),
    (&["tb"], 1000_u64.pow(4)),
    (&["k", "ki", "kib"], 1 << 10),
    (&["m", "mi", "mib"], 1 << 20),
    (&["g", "gi", "gib"], 1 << 30),
    (&["t", "ti", "tib"], 1 << 40),
];

/// A size in a TOML file.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as \"1GiB\"")]
pub enum Size {
    Bytes(u64),
    Text(String),
}

impl Size {
    pub fn bytes(&self) -> Result<u64, Error> {
        match self {
            Self::Bytes(bytes) => Ok(*bytes),
            Self::Text(text) => parse(text),
        }
    }
}

pub fn parse(text: &str) -> Result<u64, Error> {
    let lower = text.trim().to_ascii_lowercase();
    let digits = lower.trim_end_matches(|character: char| !character.is_ascii_digit());
    let unit_name = lower[digits.len()..].trim();
    let unit = UNITS.iter().find(|(names, _)| names.contains(&unit_name));
    let (Some((_, unit_bytes)), Ok(count)) = (unit, digits.parse::<u128>()) else {
        let reason = format!("{text:?} is not a size such as 1GiB or 500MB, with a whole number");
        return Err(Error(reason));
    };
    u64::try_from(count.saturating_mul(u128::from(*unit_bytes)))
        .map_err(|_| Error(format!("{text:?} is too large; a size must be under 16777216TiB")))
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn only_kb_mb_and_the_like_count_in_thousands() {
        for text in ["8388608", "8388608B", "8M", "8m", " 8 MiB ", "8Mi", "8192k"] {
            assert_eq!(parse(text).unwrap(), 8 << 20, "{text}");
        }
        for text in ["8MB", "8 mb", "8000kB"] {
            assert_eq!(parse(text).unwrap(), 8_000_000, "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "MiB", "1.5G", "-1", "8 lots", "8Mé", "1,000"] {
            assert!(parse(text).unwrap_err().0.contains("is not a size"), "{text}");
        }
        for text in ["16777216TiB", "18446744073709551616"] {
            assert!(parse(text).unwrap_err().0.contains("too large"), "{text}");
        }
    }
}
