//! The keys of a zoo.cfg. Each is taken out as it is read, so what is left was not understood.
//!
//! The crate for Java's properties builds regular expressions, which cost an idle server a fifth
//! of its memory.

use anyhow::{Context, Result, anyhow};
use std::collections::BTreeMap;
use std::str::{Chars, FromStr};

#[derive(Default)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// As JVM flags the same keys begin with `zookeeper.`, so they may here.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let mut lines = text.split(['\n', '\r']).map(str::trim_start).filter(|l| !l.is_empty());
        while let Some(mut line) =
            lines.find(|line| !line.starts_with(['#', '!'])).map(String::from)
        {
            while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
                line.pop();
                line += lines.next().unwrap_or_default();
            }
            let mut rest = line.chars();
            let key = unescape(&mut rest, |c| c.is_whitespace() || "=:".contains(c))?;
            let rest = rest.as_str().trim_start();
            let value =
                unescape(&mut rest.strip_prefix(['=', ':']).unwrap_or(rest).chars(), |_| false);
            let key = key.strip_prefix("zookeeper.").unwrap_or(&key);
            self.0.insert(key.to_owned(), value.context(key.to_owned())?.trim().to_owned());
        }
        Ok(())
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

/// Takes characters up to one that `ends` it and is not escaped.
fn unescape(rest: &mut Chars, ends: impl Fn(char) -> bool) -> Result<String> {
    let mut text = String::new();
    while let Some(character) = rest.clone().next().filter(|&character| !ends(character)) {
        rest.next();
        text.extend(match (character == '\\').then(|| rest.next()) {
            None => Some(character),
            Some(Some('t')) => Some('\t'),
            Some(Some('n')) => Some('\n'),
            Some(Some('r')) => Some('\r'),
            Some(Some('u')) => {
                let code = u32::from_str_radix(&rest.take(4).collect::<String>(), 16).ok();
                Some(
                    code.and_then(char::from_u32)
                        .context("\\u must be followed by a character's code")?,
                )
            }
            Some(other) => other,
        });
    }
    Ok(text)
}

pub fn split_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}

#[test]
fn every_form_of_a_line_is_read() {
    let mut keys = Properties::default();
    let text =
        "# no=1\r\n ! no\na = 1 \rb:x\\:\\u00e9\nc 3\n\nzookeeper.d=4,\\\r\n  5\ne\\=f=a=b\\\\\ng";
    keys.add(text).unwrap();
    let pairs = [("a", "1"), ("b", "x:é"), ("c", "3"), ("d", "4,5"), ("e=f", "a=b\\"), ("g", "")];
    assert_eq!(keys.starting_with(""), pairs.map(|(key, value)| (key.into(), value.into())));
}
