//! The keys of a zoo.cfg. Reading a key removes it, so the keys left at the end are those that
//! Paddock did not understand.
//!
//! ZooKeeper parses some keys itself, and refuses a bad value. It makes the others system
//! properties, for which Java takes a bad value as false or as the default. There are methods for
//! both kinds.
//!
//! Invariant: a value that ZooKeeper would not accept never turns a protection off.

use super::java::{self, Property};
use anyhow::{Result, anyhow};
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

/// The prefix that keys have as JVM flags. In a zoo.cfg, ZooKeeper ignores a key that has it.
const JVM_PREFIX: &str = "zookeeper.";

#[derive(Default)]
pub struct Properties {
    /// The keys that have not been read yet, without `JVM_PREFIX`.
    values: BTreeMap<String, String>,
    /// The keys that were written without `JVM_PREFIX`, each with its line.
    plain: BTreeMap<String, String>,
    /// The keys that were written with `JVM_PREFIX`.
    prefixed: BTreeSet<String>,
    /// The keys that Paddock has looked up, used to suggest the right case for a misspelt one.
    known: BTreeSet<String>,
    warnings: Vec<String>,
}

impl Properties {
    pub fn add(&mut self, text: &str) -> Result<()> {
        self.add_from(text, "")
    }

    /// Adds the keys of a further file.
    pub fn add_file(&mut self, name: &str, text: &str) -> Result<()> {
        self.add_from(text, &format!(" of {name}"))
    }

    fn add_from(&mut self, text: &str, of_file: &str) -> Result<()> {
        for Property { line, key, value } in java::properties(text)? {
            self.insert(&key, value, format!("line {line}{of_file}"));
        }
        Ok(())
    }

    /// Stores a value. A key with `JVM_PREFIX` is accepted, but never overrides the plain key,
    /// which is the one that ZooKeeper reads.
    fn insert(&mut self, key: &str, value: String, place: String) {
        let name = key.strip_prefix(JVM_PREFIX).unwrap_or(key);
        if name != key {
            self.prefixed.insert(name.to_owned());
            if self.plain.contains_key(name) {
                return;
            }
        } else if let Some(earlier) = self.plain.insert(name.to_owned(), place.clone())
            && (name.starts_with("server.") || self.values.get(name) != Some(&value))
        {
            self.warnings.push(format!(
                "{} is set twice, in {earlier} and {place}; the later one counts, so remove the \
                 other",
                name.escape_debug()
            ));
        }
        self.values.insert(name.to_owned(), value);
    }

    /// Returns the line of a key that ZooKeeper reads, whether or not it has been read here.
    pub fn place(&self, key: &str) -> Option<&String> {
        self.plain.get(key)
    }

    /// Whether `key` is set and not read yet. Its value may be empty.
    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn key_in_another_case(&self, key: &str) -> Option<&String> {
        self.values.keys().find(|other| other.eq_ignore_ascii_case(key))
    }

    /// Records that a key with `JVM_PREFIX`, which has been read, is not obeyed after all.
    pub fn disregard_prefixed(&mut self, key: &str) {
        self.prefixed.remove(key);
        self.warnings.push(format!("{JVM_PREFIX}{key} is ignored, as in ZooKeeper; remove it"));
    }

    /// Returns a warning for each key read so far that ZooKeeper would have understood differently.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let mut warnings = std::mem::take(&mut self.warnings);
        for key in self.prefixed.iter().filter(|&key| !self.values.contains_key(key)) {
            let outcome = if self.plain.contains_key(key) {
                format!("so does Paddock, because {key} is set too; remove it")
            } else {
                format!("Paddock obeys it; write {key} if you mean it, or else remove it")
            };
            warnings.push(format!(
                "ZooKeeper would have ignored {JVM_PREFIX}{key} in a zoo.cfg, and {outcome}"
            ));
        }
        warnings
    }

    /// Removes `key` and returns its value. An empty value counts as unset.
    pub fn text(&mut self, key: &str) -> Option<String> {
        self.known.insert(key.to_owned());
        self.values.remove(key).filter(|value| !value.is_empty())
    }

    pub fn known_in_another_case(&self, key: &str) -> Option<&String> {
        self.known.iter().find(|known| known.eq_ignore_ascii_case(key))
    }

    /// Removes `key` and parses its value. In the error, `expected` follows the words "it must be".
    pub fn parsed<T: FromStr>(&mut self, key: &str, expected: &str) -> Result<Option<T>> {
        let parse = |value: String| {
            value.parse().map_err(|_| anyhow!("{key} is {value:?}; it must be {expected}"))
        };
        self.text(key).map(parse).transpose()
    }

    pub fn number<T: FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        self.parsed(key, "a whole number")
    }

    pub fn port(&mut self, key: &str) -> Result<Option<u16>> {
        self.parsed(key, "a port, up to 65535")
    }

    /// Reads a system property as Java's `Integer.getInteger` does. A value that is not a number
    /// from `min` on counts as unset, with a warning.
    pub fn integer(&mut self, key: &str, min: i32) -> Option<i32> {
        let value = self.text(key)?;
        let number = java::decode_integer(&value).filter(|&number| number >= min);
        match number {
            None => self.warnings.push(format!(
                "{key}={} is ignored, as in ZooKeeper, because it is not a valid number; write a \
                 whole one of at least {min}, with no unit",
                value.escape_debug()
            )),
            Some(number) if value.parse().is_ok_and(|decimal: i32| decimal != number) => {
                self.warnings.push(format!(
                    "{key}={value} means {number}, as in ZooKeeper, because a leading 0 is octal"
                ));
            }
            Some(_) => {}
        }
        number
    }

    /// Reads a size, or a number of bytes in hex, for a key that is Paddock's own.
    pub fn size(&mut self, key: &str) -> Result<Option<usize>> {
        let parse = |value: String| {
            let hex = value.strip_prefix("0x").and_then(|hex| u64::from_str_radix(hex, 16).ok());
            let bytes = hex.map_or_else(|| paddock_config::size::parse(&value), Ok);
            bytes.map(|bytes| bytes as usize).map_err(|error| anyhow!("{key}: {error}"))
        };
        self.text(key).map(parse).transpose()
    }

    fn parse_flag(key: &str, value: &str) -> Result<bool> {
        match value.to_ascii_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => Err(anyhow!("{key} is {value:?}; it must be true or false")),
        }
    }

    /// Reads a switch for which any other value than true, false, yes and no is an error.
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        let Some(value) = self.text(key) else { return Ok(None) };
        self.warn_of_yes(key, &value);
        Self::parse_flag(key, &value).map(Some)
    }

    fn warn_of_yes(&mut self, key: &str, value: &str) {
        if value.eq_ignore_ascii_case("yes") && !key.starts_with("paddock.") {
            self.warnings.push(format!(
                "ZooKeeper would not have taken {key}={value} as true, and Paddock does; write \
                 true or false"
            ));
        }
    }

    /// Reads a system property as Java's `Boolean.getBoolean` does: only `true` turns it on.
    pub fn switch(&mut self, key: &str) -> bool {
        let Some(value) = self.text(key) else { return false };
        let is_true = value.eq_ignore_ascii_case("true");
        if Self::parse_flag(key, &value).ok() != Some(is_true) {
            self.warn_of_ignored_value(key, &value, "true");
        }
        is_true
    }

    /// Like `switch`, for one that protects the server. `yes` turns it on too, with a warning,
    /// because a server of release 0.1 may rely on that.
    pub fn protection(&mut self, key: &str) -> Option<bool> {
        let value = self.text(key)?;
        self.warn_of_yes(key, &value);
        let is_on = Self::parse_flag(key, &value).ok();
        if is_on.is_none() {
            self.warnings.push(format!(
                "{key}={} turns it off, as in ZooKeeper; write true or false",
                value.escape_debug()
            ));
        }
        Some(is_on.unwrap_or(false))
    }

    /// Like `flag`, but a bad value gives `default`, with a warning.
    pub fn switch_or(&mut self, key: &str, default: bool) -> bool {
        let Some(value) = self.text(key) else { return default };
        Self::parse_flag(key, &value).unwrap_or_else(|error| {
            self.warnings.push(format!("{error}, and is taken as {default}"));
            default
        })
    }

    /// Like `flag`, for a switch that weakens a protection. Only `true` turns it on.
    pub fn is_true(&mut self, key: &str) -> Result<bool> {
        let Some(value) = self.text(key) else { return Ok(false) };
        let is_true = value.eq_ignore_ascii_case("true");
        if Self::parse_flag(key, &value)? && !is_true {
            self.warn_of_ignored_value(key, &value, "true");
        }
        Ok(is_true)
    }

    /// Reads a switch that ZooKeeper turns on only for `accepted` in lower case, such as `skipACL`.
    pub fn is_exactly(&mut self, key: &str, accepted: &str) -> bool {
        let Some(value) = self.text(key) else { return false };
        let is_off = Self::parse_flag(key, &value).is_ok_and(|is_on| !is_on);
        if value != accepted && !is_off {
            self.warn_of_ignored_value(key, &value, accepted);
        }
        value == accepted
    }

    pub fn warn_of_ignored_value(&mut self, key: &str, value: &str, accepted: &str) {
        self.warnings.push(format!(
            "{key}={} is ignored, because ZooKeeper takes only {key}={accepted}; write that if you \
             mean it, or else remove it",
            value.escape_debug()
        ));
    }

    /// Like `flag`, with a default of false.
    pub fn is_on(&mut self, key: &str) -> Result<bool> {
        Ok(self.flag(key)?.unwrap_or(false))
    }

    pub fn list(&mut self, key: &str) -> Vec<String> {
        split_list(&self.text(key).unwrap_or_default())
    }

    /// Removes the keys that are known to have no effect.
    pub fn discard(&mut self, has_no_effect: impl Fn(&str) -> bool) {
        self.values.retain(|key, _| !has_no_effect(key));
    }

    /// Removes and returns every key that starts with `prefix`, with its value.
    pub fn take_with_prefix(&mut self, prefix: &str) -> Vec<(String, String)> {
        self.values.extract_if(.., |key, _| key.starts_with(prefix)).collect()
    }
}

pub fn split_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}
