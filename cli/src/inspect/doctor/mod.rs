//! Says what is wrong now, and what to do about it.

mod clients;
mod servers;

use super::survey::Survey;
use crate::api::Api;
use crate::options::Options;
use crate::output::{self, count};
use anyhow::Result;
use paddock_core::view::ClusterView;
use serde::Serialize;
use std::process::ExitCode;

const SURVEY_LIMIT: usize = 1000;
const MOST_SHOWN: usize = 25;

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

fn problem(what: String, fix: impl Into<String>) -> Finding {
    Finding { severity: Severity::Problem, what, fix: fix.into() }
}

fn warning(what: String, fix: impl Into<String>) -> Finding {
    Finding { severity: Severity::Warning, ..problem(what, fix) }
}

/// The worst come first.
pub fn examine(survey: &Survey) -> Vec<Finding> {
    let mut findings = servers::examine(&survey.cluster);
    findings.extend(clients::examine(survey, output::now_ms()));
    findings.sort_by_key(|finding| finding.severity);
    findings
}

pub async fn run(options: &Options) -> Result<ExitCode> {
    let survey = async { Survey::take(&Api::find(options).await?, SURVEY_LIMIT).await }.await;
    let findings = survey.as_ref().map(examine).unwrap_or_else(|error| {
        let fix = "Check --server, and on the server's host `systemctl status paddock-server`.";
        vec![problem(format!("Cannot examine the cluster: {error:#}."), fix)]
    });
    match &survey {
        _ if options.json => output::json(&findings)?,
        Ok(survey) if findings.is_empty() => {
            output::say!("Nothing is wrong: {}.", census(&survey.cluster))?;
        }
        _ => output::lines(report(&findings))?,
    }
    let sick = findings.iter().any(|finding| finding.severity == Severity::Problem);
    Ok(ExitCode::from(u8::from(sick)))
}

pub fn census(cluster: &ClusterView) -> String {
    format!(
        "{}, {}, {}, {} held, {} waiting",
        count(cluster.members.len(), "server"),
        count(cluster.znodes, "znode"),
        count(cluster.sessions, "session"),
        count(cluster.locks_held, "lock"),
        cluster.lock_waiters
    )
}

impl Finding {
    pub fn headline(&self) -> String {
        format!("{:?}: {}", self.severity, self.what)
    }
}

fn report(findings: &[Finding]) -> Vec<String> {
    let shown = findings.iter().take(MOST_SHOWN);
    let mut blocks: Vec<_> =
        shown.map(|one| vec![one.headline(), format!("      -> {}", one.fix)]).collect();
    if findings.len() > MOST_SHOWN {
        blocks.push(vec![format!("--json lists {} more.", findings.len() - MOST_SHOWN)]);
    }
    blocks.join(&String::new())
}
