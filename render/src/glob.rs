//! Patterns that select files by their relative names. `*` stops at a slash, and `**` does not.

use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Debug)]
pub struct Glob(String);

impl Glob {
    pub fn new(pattern: &str) -> Result<Self> {
        let pattern = pattern.trim();
        let checked = translate(pattern).and_then(|translated| {
            fast_glob::validate(&translated)?;
            Ok(Self(translated))
        });
        checked.with_context(|| format!("error parsing glob '{pattern}'"))
    }

    pub fn is_match(&self, name: &str) -> bool {
        fast_glob::glob_match(&self.0, name)
    }

    /// False for a pattern that no relative name can match, such as an absolute path.
    pub fn can_match(&self) -> bool {
        !self.0.split('/').any(|step| matches!(step, "" | "." | ".."))
    }

    /// False only if no name below `directory` can match.
    pub fn may_match_below(&self, directory: &str) -> bool {
        let mut steps = self.0.split('/');
        for name in directory.split('/').filter(|name| !name.is_empty()) {
            let Some(step) = steps.next() else { return false };
            // A step is invalid alone if the slash was inside braces or brackets.
            if step.contains("**") || fast_glob::validate(step).is_err() {
                return true;
            }
            if !fast_glob::glob_match(step, name) {
                return false;
            }
        }
        steps.next().is_some()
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

/// Rewrites the patterns that the library would read differently from release 0.1. They choose the
/// modes of secret files, so none may match more than before, and a typo must stay an error.
fn translate(pattern: &str) -> Result<String> {
    let mut out = String::new();
    // For each open brace, where its current alternative starts in `out`.
    let mut alternatives = Vec::new();
    let mut rest = pattern.chars();
    while let Some(character) = rest.next() {
        let is_in_empty_alternative = alternatives.last() == Some(&out.len());
        match character {
            '!' if out.is_empty() => out += "\\!",
            '\\' => match rest.next() {
                Some(letter) if letter.is_alphabetic() => out.push(letter),
                escaped => out.extend([Some('\\'), escaped].into_iter().flatten()),
            },
            '[' => out += &translate_class(&mut rest)?,
            ',' if is_in_empty_alternative => {}
            '{' | ',' => {
                out.push(character);
                if character == '{' || alternatives.pop().is_some() {
                    alternatives.push(out.len());
                }
            }
            '}' => {
                ensure!(alternatives.pop().is_some(), "it has a }} without a {{");
                if is_in_empty_alternative && out.ends_with(',') {
                    out.pop();
                }
                out.push('}');
            }
            _ => out.push(character),
        }
    }
    Ok(out)
}

/// Reads a class such as `[!a-z]`, after its `[`. A backslash in it is an ordinary character.
fn translate_class(rest: &mut std::str::Chars) -> Result<String> {
    let mut class = Vec::new();
    loop {
        match rest.next() {
            None => bail!("it has a [ without a ]"),
            Some(']') if !matches!(class[..], [] | ['!' | '^']) => break,
            Some(character) => class.push(character),
        }
    }
    let is_reversed = |three: &[char]| matches!(three, [low, '-', high] if low > high);
    ensure!(!class.windows(3).any(is_reversed), "a range in it runs backwards");
    Ok(format!("[{}]", String::from_iter(class).replace('\\', "\\\\")))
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
        ("key{,.pub}", "key", false),
        ("key{.pub,}", "key.pub", true),
        ("a,b", "a,b", true),
        (r"\n[\]", r"n\", true),
    ];
    for (pattern, name, expected) in cases {
        assert_eq!(Glob::new(pattern).unwrap().is_match(name), expected, "{pattern} {name}");
    }
    for typo in ["[a", "*.{key,pem}}", "{a", "[z-a]"] {
        assert!(Glob::new(typo).is_err(), "{typo}");
    }
}
