//! Reads the SASL users from a JAAS file, such as
//! `Server { DigestLoginModule required user_bob="secret"; };`.
//!
//! Invariant: a section that asks for Kerberos is an error. Paddock does not support it, and must
//! not silently run without it.

use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;

/// Returns the password of each `user_NAME` option in `section`, by user name.
pub fn users(text: &str, section: &str) -> Result<BTreeMap<String, String>> {
    let tokens = tokens(text).context("a quote or a comment is never closed")?;
    let start = tokens.windows(2).position(|pair| pair[0] == section && pair[1] == "{");
    // A missing section is not an error. ZooKeeper then starts without SASL, and the same file
    // often configures clients too.
    let body = &tokens[start.unwrap_or(tokens.len())..];
    let body = &body[..body.iter().position(|token| token == "}").unwrap_or(body.len())];
    ensure!(
        !body.iter().any(|token| token.ends_with("Krb5LoginModule")),
        "Paddock does not support Kerberos; use DigestLoginModule or client certificates"
    );
    let user = |option: &[String]| {
        let name = option[0].strip_prefix("user_").filter(|_| option[1] == "=")?;
        Some((name.to_owned(), option[2].strip_prefix('"').unwrap_or(&option[2]).to_owned()))
    };
    Ok(body.windows(3).filter_map(user).collect())
}

/// Splits `text` into tokens, or returns `None` if a quote or comment is never closed. A quoted
/// string keeps its opening quote, so that it is never mistaken for punctuation.
fn tokens(mut text: &str) -> Option<Vec<String>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        if text.is_empty() {
            return Some(tokens);
        } else if let Some(comment) = text.strip_prefix("//") {
            text = comment.split_once('\n').map_or("", |(_, rest)| rest);
        } else if let Some(comment) = text.strip_prefix("/*") {
            text = comment.split_once("*/")?.1;
        } else if let Some(quoted) = text.strip_prefix('"') {
            let mut token = String::from('"');
            let mut rest = quoted.chars();
            loop {
                match rest.next()? {
                    '"' => break,
                    '\\' => token.push(rest.next()?),
                    character => token.push(character),
                }
            }
            tokens.push(token);
            text = rest.as_str();
        } else {
            let end = text.find(|c: char| c.is_whitespace() || "{};=\"".contains(c));
            let (token, rest) = text.split_at(end.unwrap_or(text.len()).max(1));
            tokens.push(token.to_owned());
            text = rest;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::users;

    #[test]
    fn only_the_named_section_counts_and_passwords_keep_their_punctuation() {
        let text = "// Server { user_no=\"1\"; };\r\nQuorumServer { M required user_q=\"2\"; };\r\n\
            Server{ M required /* user_old=\"3\" */ user_bob = \"}a\\\"//;\" user_eve=plain; };";
        let found: Vec<_> = users(text, "Server").unwrap().into_iter().collect();
        assert_eq!(found, [("bob".into(), "}a\"//;".into()), ("eve".into(), "plain".into())]);
    }

    #[test]
    fn a_file_without_the_section_has_no_users() {
        assert!(users("", "Server").unwrap().is_empty());
        assert!(users("Client { Krb5LoginModule required; };", "Server").unwrap().is_empty());
    }

    #[test]
    fn kerberos_is_refused() {
        let error = users("Server { com.sun.Krb5LoginModule required; };", "Server").unwrap_err();
        assert!(error.to_string().contains("Kerberos"));
    }
}
