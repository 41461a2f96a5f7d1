//! One thing that is wrong, and how to fix it.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Problem,
    Warning,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub what: String,
    pub fix: String,
}

pub fn problem(what: String, fix: impl Into<String>) -> Finding {
    Finding { severity: Severity::Problem, what, fix: fix.into() }
}

pub fn warning(what: String, fix: impl Into<String>) -> Finding {
    Finding { severity: Severity::Warning, ..problem(what, fix) }
}

impl Finding {
    pub fn headline(&self) -> String {
        format!("{:?}: {}", self.severity, self.what)
    }
}
