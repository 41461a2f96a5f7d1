//! Reads the TOML config files of all Paddock's programs. An error in one is a line that names the
//! place and the likely fix. It never quotes a string of the wrong type, which might be a password.

pub mod size;

use serde::de::DeserializeOwned;
use std::path::Path;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

pub fn read<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| Error(format!("cannot read {}: {error}", path.display())))?;
    parse(&path.display().to_string(), &text)
}

pub fn parse<T: DeserializeOwned>(name: &str, text: &str) -> Result<T, Error> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or("");
        let line = before.matches('\n').count() + 1;
        let mut message = error.message().trim().replace('\n', "; ");
        // The misplaced text may be a password.
        if message.starts_with("invalid type: string")
            && let Some((_, expected)) = message.rsplit_once(", expected ")
        {
            message = format!("found text in quotes, but expected {expected}");
        }
        if let Some((found, expected)) = message.rsplit_once("expected ")
            && let Some(words) = describe_number_type(expected)
        {
            message = format!("{found}expected {words}");
        }
        let is_in_table = before.lines().any(|line| line.trim_start().starts_with('['));
        Error(format!("{name}:{line}: {}", suggest_key(&message, is_in_table).unwrap_or(message)))
    })
}

/// serde names a number by its type in Rust.
fn describe_number_type(name: &str) -> Option<&'static str> {
    Some(match name {
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number from 0 up",
        "i32" => "a whole number of up to nine digits",
        "i64" => "a whole number",
        "f32" | "f64" => "a number",
        _ => return None,
    })
}

/// Rewrites serde's "unknown field `a`, expected one of `b`, `c`".
fn suggest_key(message: &str, is_in_table: bool) -> Option<String> {
    let mut quoted = message.strip_prefix("unknown field ")?.split('`').skip(1).step_by(2);
    let key = quoted.next()?;
    let known: Vec<&str> = quoted.collect();
    let nearest = known.iter().min_by_key(|known| strsim::damerau_levenshtein(key, known))?;
    Some(if strsim::damerau_levenshtein(key, nearest) <= 2 {
        format!("unknown key {key:?}; did you mean {nearest:?}?")
    } else {
        // A key that is added at the end of a file lands in its last table.
        let hint = if is_in_table { "; a top-level key goes above the first [table]" } else { "" };
        format!("unknown key {key:?}; the keys here are {}{hint}", known.join(", "))
    })
}

#[cfg(test)]
mod tests {
    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Mirror {
        dest: String,
    }

    #[test]
    fn a_misspelt_key_gets_its_line_and_a_suggestion() {
        let error = super::parse::<Mirror>("agent.toml", "\n\ndst = 'x'").unwrap_err();
        assert_eq!(error.to_string(), r#"agent.toml:3: unknown key "dst"; did you mean "dest"?"#);
    }

    #[test]
    fn a_stray_key_in_a_table_is_told_where_top_level_keys_go() {
        type Tables = std::collections::BTreeMap<String, Mirror>;
        let in_table = super::parse::<Tables>("agent.toml", "[a]\nthreads = 2").unwrap_err();
        assert!(
            in_table.to_string().ends_with("dest; a top-level key goes above the first [table]")
        );
        let at_top = super::parse::<Mirror>("agent.toml", "threads = 2").unwrap_err();
        assert!(at_top.to_string().ends_with("the keys here are dest"));
    }

    #[test]
    fn a_wrong_number_is_described_without_its_type_in_rust() {
        type Ports = std::collections::BTreeMap<String, u16>;
        for text in ["port = -1", "port = 65536", "port = 'auto'", "port = 1.5"] {
            let error = super::parse::<Ports>("server.toml", text).unwrap_err().to_string();
            assert!(error.ends_with(" expected a whole number from 0 to 65535"), "{error}");
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let mirror: Mirror = super::parse("agent.toml", "\u{feff} dest = 'x' \r\n\r\n").unwrap();
        assert_eq!(mirror.dest, "x");
    }
}
