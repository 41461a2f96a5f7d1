//! The keys of a zoo.cfg. Each is taken out as it is read, so what is left was not understood.

use anyhow::{Context, Result, anyhow};
use java_properties::PropertiesIter;
use std::collections::BTreeMap;
use std::str::FromStr;

#[derive(Default)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// As JVM flags the same keys begin with `zookeeper.`, so they may here.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let mut lines = PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8);
        Ok(lines.read_into(|key, value| {
            let key = key.strip_prefix("zookeeper.").unwrap_or(&key);
            self.0.insert(key.to_owned(), value.trim().to_owned());
        })?)
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).filter(|value| !value.is_empty())
    }

    /// `wanted` completes "it must be".
    pub fn parsed<T: FromStr>(&mut self, key: &str, wanted: &str) -> Result<Option<T>> {
        let parse = |value: String| {
            value.parse().map_err(|_| anyhow!("{key} is {value:?}; it must be {wanted}"))
        };
        self.text(key).map(parse).transpose()
    }

    pub fn number<T: FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        self.parsed(key, "a whole number")
    }

    pub fn port(&mut self, key: &str) -> Result<Option<u16>> {
        self.parsed(key, "a port, up to 65535")
    }

    /// Java reads sizes in hex too, and its documentation gives them so.
    pub fn size(&mut self, key: &str) -> Result<Option<usize>> {
        let parse = |value: String| {
            let size = value.strip_prefix("0x").map(|hex| usize::from_str_radix(hex, 16));
            size.unwrap_or_else(|| value.parse())
                .map_err(|_| anyhow!("{key} is {value:?}; it must be a number of bytes"))
        };
        self.text(key).map(parse).transpose()
    }

    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        let parse = |value: String| {
            let known = [("true", true), ("yes", true), ("false", false), ("no", false)];
            let found = known.iter().find(|(word, _)| value.eq_ignore_ascii_case(word));
            found
                .map(|&(_, on)| on)
                .context(format!("{key} is {value:?}; it must be true or false"))
        };
        self.text(key).map(parse).transpose()
    }

    pub fn is_on(&mut self, key: &str) -> Result<bool> {
        Ok(self.flag(key)?.unwrap_or(false))
    }

    pub fn list(&mut self, key: &str) -> Vec<String> {
        split_list(&self.text(key).unwrap_or_default())
    }

    pub fn starting_with(&mut self, prefix: &str) -> Vec<(String, String)> {
        self.0.extract_if(.., |key, _| key.starts_with(prefix)).collect()
    }
}

pub fn split_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}
