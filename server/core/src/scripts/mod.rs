//! What the scenario runners share. A scenario is a script in `server/core/scenarios/<part>/`: some
//! commands, a line `---`, and the output that is expected of them. The `scenarios` module of each
//! part lists its commands, and the `goldenscript` crate documents the syntax. Paths need quotes,
//! and a command in parentheses prints nothing.
//!
//! After a deliberate change of behaviour, rewrite the expected output and read the diff:
//!
//! ```sh
//! UPDATE_GOLDENFILES=1 cargo test -p paddock-core --lib scenarios
//! ```

pub(crate) mod requests;

use std::path::Path;
use std::{fs, panic};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs every file in the part's directory, each with a new runner.
pub(crate) fn run_all<R: goldenscript::Runner + Default>(part: &str) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios").join(part);
    let entries = fs::read_dir(&directory)
        .unwrap_or_else(|error| panic!("cannot list {}: {error}", directory.display()));
    let mut scripts: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    assert!(!scripts.is_empty(), "{} has no scripts", directory.display());
    scripts.sort();

    // A script fails by panicking. The others still run, so that one run shows every difference.
    let mut failed = Vec::new();
    for script in scripts {
        if panic::catch_unwind(|| run::<R>(&script)).is_err() {
            failed.push(script);
        }
    }
    assert!(failed.is_empty(), "these scripts failed: {failed:#?}");
}

fn run<R: goldenscript::Runner + Default>(script: &Path) {
    let name = script.display();
    let text = fs::read_to_string(script).unwrap_or_else(|error| panic!("{name}: {error}"));
    assert!(text.starts_with('#'), "{name} must open with a comment that says what it shows");
    goldenscript::run(&mut R::default(), script).unwrap_or_else(|error| panic!("{name}: {error}"));
}

/// Joins the items with commas, or says that there are none.
pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}
