//! Patterns that select files by their relative names. `*` stops at a slash, and `**` does not.

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct Glob(String);

impl Glob {
    pub fn new(pattern: &str) -> Result<Self> {
        let pattern = pattern.trim();
        // The library reads a leading `!` as "not", which would turn an `allow` list inside out.
        let escape = if pattern.starts_with('!') { "\\" } else { "" };
        fast_glob::validate(pattern).with_context(|| format!("error parsing glob '{pattern}'"))?;
        Ok(Self(format!("{escape}{pattern}")))
    }

    pub fn is_match(&self, name: &str) -> bool {
        fast_glob::glob_match(&self.0, name)
    }

    /// False for a pattern that no relative name can match, such as an absolute path.
    pub fn can_match(&self) -> bool {
        !self.0.split('/').any(|step| matches!(step, "" | "." | ".."))
    }

    /// False only if no name can match both, because their fixed starts or ends differ.
    pub fn may_overlap(&self, other: &Self) -> bool {
        const SPECIAL: [char; 7] = ['*', '?', '[', ']', '{', '}', '\\'];
        if !self.0.contains(SPECIAL) {
            return other.is_match(&self.0);
        }
        if !other.0.contains(SPECIAL) {
            return self.is_match(&other.0);
        }
        let [start, other_start] =
            [self, other].map(|glob| glob.0.split(SPECIAL).next().unwrap_or(""));
        // `**/a` also matches `a`, so the slash is not fixed.
        let [end, other_end] = [self, other]
            .map(|glob| glob.0.rsplit(SPECIAL).next().unwrap_or("").trim_start_matches('/'));
        (start.starts_with(other_start) || other_start.starts_with(start))
            && (end.ends_with(other_end) || other_end.ends_with(end))
    }
}

#[test]
fn patterns_match_as_the_manual_says() {
    let cases = [
        ("*.conf", "a.conf", true),
        ("*.conf", ".conf", true),
        ("*.conf", "d/a.conf", false),
        ("**/*.conf", "a.conf", true),
        ("**/*.conf", "d/e/a.conf", true),
        ("tls/**", "tls/old/key", true),
        ("tls/**", "tls", false),
        (" {a,b}.[ch] ", "b.h", true),
        ("!a", "b", false),
        ("!a", "!a", true),
    ];
    for (pattern, name, expected) in cases {
        assert_eq!(Glob::new(pattern).unwrap().is_match(name), expected, "{pattern} {name}");
    }
    assert!(Glob::new("[a").is_err());
}
