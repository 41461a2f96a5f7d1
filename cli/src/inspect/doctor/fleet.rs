//! Finds hosts that are not running their config, and rollouts that have stopped.
//!
//! These are warnings, not problems: doctor's exit status says whether the cluster itself is well.

use super::finding::{Finding, warning};
use crate::fleet::overview::{OFFLINE, SetHealth};
use crate::output::{self, count};

const MAX_HOST_LIST_CHARACTERS: usize = 120;

pub fn examine(set: &SetHealth) -> Vec<Finding> {
    let path = &set.path;
    let mut findings = Vec::new();
    if let Some(rollout) = &set.rollout {
        let resume =
            format!("Run `paddock rollout resume {path}` or `paddock rollout abort {path}`.");
        let subject = format!("The rollout of r{} to {path}", rollout.revision);
        if rollout.paused {
            let reason = rollout.terms.pause_reason.as_deref().unwrap_or("someone asked");
            findings.push(warning(format!("{subject} is paused: {reason}."), resume));
        } else if !set.has_controller {
            findings.push(warning(format!("{subject} has no driver."), resume));
        } else if rollout.terms.awaits_approval.is_some() {
            let fix = format!("Run `paddock rollout approve {path}`.");
            findings.push(warning(format!("{subject} waits for approval."), fix));
        }
    }
    for (&state, hosts) in &set.troubled {
        let names = output::shorten(&hosts.join(", "), MAX_HOST_LIST_CHARACTERS);
        let fix = match state {
            OFFLINE => "Start paddock-agent there. For a host that is gone, run `paddock hosts forget HOST`.".into(),
            "held" => format!("`paddock status {path}` says why. Run `paddock rollback {path}` if files were deleted by mistake, or `paddock accept {path}` if the tree is right."),
            "rejected" | "reverted" => {
                format!("`paddock status {path}` says why. Push a fix, or run `paddock retry {path}`.")
            }
            _ => format!("`paddock status {path}` says why."),
        };
        let verb = if hosts.len() == 1 { "is" } else { "are" };
        findings.push(warning(
            format!("{} of {path} {verb} {state}: {names}.", count(hosts.len(), "host")),
            fix,
        ));
    }
    findings
}
