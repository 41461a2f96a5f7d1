//! The audit log: who changed what, what an administrator did, and who was turned away.
//!
//! Invariants:
//! - A line has each fact once, as a field. Text that comes from a client is quoted and escaped.
//! - Every denied request and failed login is counted, but their lines are rate-limited, because
//!   anyone can cause them. A later line says how many were left out.

use crate::clock;
use paddock_client::fleet::{ENDED, HOSTS, SETS, Set};
use paddock_core::clients::refusals::{Denial, FailedLogin, LoginMethod, Refusals};
use paddock_core::ids::SECOND_US;
use paddock_core::observe::record::clip;
use paddock_core::observe::views::address_text;
use paddock_core::replica::Audit;
use paddock_core::wire::path;
use paddock_net::http::{Caller, StatusCode};
use prometheus::{IntCounter, IntCounterVec, Opts};
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use tracing::{info, warn};

const PERIOD_US: u64 = 10 * SECOND_US;
const LINES_PER_PERIOD: usize = 100;
/// So that one client that keeps trying does not hide the others.
const LINES_PER_SOURCE: usize = 10;

pub fn log_change(change: &Audit, includes_bookkeeping: bool) {
    let Audit { session, address, identities, action, path, zxid } = change;
    if includes_bookkeeping || *action == "set_acl" || !is_bookkeeping(path) {
        let address = address_text(*address);
        info!(action, ?path, %session, %address, ?identities, %zxid, "audit:");
    }
}

/// A set's head, policy and controls are not: they say what someone has decided that hosts run.
fn is_bookkeeping(node: &str) -> bool {
    let set_name = node.strip_prefix(SETS).and_then(|rest| rest.split('/').nth(1));
    let is_decision = set_name.and_then(Set::from_name).is_some_and(|set| {
        [set.head(), set.policy(), set.controls()].iter().any(|top| path::is_within(node, top))
    });
    !is_decision && [HOSTS, SETS, ENDED].iter().any(|top| path::is_within(node, top))
}

/// A request with the admin token. It is logged when it is dropped, so that a caller cannot avoid
/// the line by hanging up.
pub struct AdminAction {
    /// The method and the target.
    pub request: String,
    pub caller: Caller,
    /// That of the answer, once there is one.
    pub status: Option<StatusCode>,
}

impl Drop for AdminAction {
    fn drop(&mut self) {
        let request = clip(&self.request);
        let status = self.status.as_ref().map_or("unknown", StatusCode::as_str);
        let address = self.caller.address;
        let mut identities = identities(&self.caller);
        identities.push("admin-token".to_owned());
        info!(action = "admin", request, %status, %address, ?identities, "audit:");
    }
}

fn identities(caller: &Caller) -> Vec<String> {
    caller.holder.iter().map(|holder| format!("x509:{}", clip(&holder.subject))).collect()
}

/// Counts and logs denied requests and failed logins, from any thread.
pub struct RefusalLog {
    pub denied: IntCounter,
    pub failed_logins: IntCounterVec,
    period: Mutex<Period>,
}

#[derive(Default)]
struct Period {
    ends_us: u64,
    line_count: usize,
    /// By address, and by identities or method. It has no more entries than lines were logged.
    lines_by_source: HashMap<(IpAddr, String), usize>,
    left_out: u64,
}

impl Default for RefusalLog {
    fn default() -> Self {
        const VALID: &str = "the name is valid";
        let help = "Requests that were denied for lack of a right.";
        let denied = IntCounter::new("paddock_requests_denied_total", help).expect(VALID);
        let options = Opts::new("paddock_logins_failed_total", "Logins that failed.");
        let failed_logins = IntCounterVec::new(options, &["method"]).expect(VALID);
        for method in LoginMethod::ALL {
            failed_logins.with_label_values(&[method.name()]);
        }
        Self { denied, failed_logins, period: Mutex::default() }
    }
}

impl RefusalLog {
    /// Takes what the client ports refused in one loop iteration.
    pub fn add(&self, refusals: &Refusals) {
        if refusals.is_empty() {
            return;
        }
        self.denied.inc_by(refusals.denial_count);
        for (&method, count) in LoginMethod::ALL.iter().zip(refusals.failed_login_counts) {
            self.count_failed_logins(method, count);
        }
        for Denial { action, path, session, address, identities } in &refusals.denials {
            if self.admits_line(*address, identities.concat()) {
                warn!(action, ?path, %session, %address, ?identities, "denied:");
            }
        }
        for FailedLogin { method, address, why } in &refusals.failed_logins {
            self.log_failed_login(*method, *address, why);
        }
        let total = refusals.denial_count + refusals.failed_login_counts.iter().sum::<u64>();
        let described = refusals.denials.len() + refusals.failed_logins.len();
        self.period().left_out += total - described as u64;
    }

    pub fn note_denied_http(&self, request: &str, caller: &Caller) {
        self.denied.inc();
        let identities = identities(caller);
        let address = caller.address;
        if self.admits_line(address, identities.concat()) {
            warn!(action = "http", request = clip(request), %address, ?identities, "denied:");
        }
    }

    pub fn note_failed_login(&self, method: LoginMethod, address: SocketAddr, why: &str) {
        self.count_failed_logins(method, 1);
        self.log_failed_login(method, address, why);
    }

    pub fn count_failed_logins(&self, method: LoginMethod, count: u64) {
        self.failed_logins.with_label_values(&[method.name()]).inc_by(count);
    }

    /// Says how many lines the last period left out, once it is over.
    pub fn flush(&self) {
        drop(self.period());
    }

    fn log_failed_login(&self, method: LoginMethod, address: SocketAddr, why: &str) {
        let method = method.name();
        if self.admits_line(address, method.to_owned()) {
            warn!(method, %address, why = clip(why), "failed to authenticate:");
        }
    }

    fn admits_line(&self, address: SocketAddr, who: String) -> bool {
        self.period().admits_line((address.ip(), who))
    }

    /// The current period. One begins when it is first needed.
    fn period(&self) -> MutexGuard<'_, Period> {
        let mut period = self.period.lock().unwrap_or_else(PoisonError::into_inner);
        let now_us = clock::steady_us();
        if now_us >= period.ends_us {
            if period.left_out > 0 {
                warn!("{} more denied requests and failed logins were not logged", period.left_out);
            }
            *period = Period { ends_us: now_us + PERIOD_US, ..Period::default() };
        }
        period
    }
}

impl Period {
    fn admits_line(&mut self, source: (IpAddr, String)) -> bool {
        let is_admitted = self.line_count < LINES_PER_PERIOD
            && self.lines_by_source.get(&source).is_none_or(|&lines| lines < LINES_PER_SOURCE);
        if is_admitted {
            self.line_count += 1;
            *self.lines_by_source.entry(source).or_default() += 1;
        } else {
            self.left_out += 1;
        }
        is_admitted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_source_cannot_use_up_the_lines_and_many_cannot_exceed_them() {
        let mut period = Period::default();
        let mut admitted =
            |who: usize| period.admits_line(([192, 0, 2, 1].into(), who.to_string()));
        assert_eq!((0..1000).filter(|_| admitted(0)).count(), LINES_PER_SOURCE);
        let others = (1..1001).filter(|&who| admitted(who)).count();
        assert_eq!(others, LINES_PER_PERIOD - LINES_PER_SOURCE);
        assert_eq!(period.left_out as usize, 2000 - LINES_PER_PERIOD);
    }

    #[test]
    fn what_people_decide_is_no_bookkeeping() {
        let set = Set::new("/config/nginx").unwrap();
        for node in [set.status("web1"), set.lock(), set.revision(1), set.status("policy")] {
            assert!(is_bookkeeping(&node), "{node}");
        }
        for node in [set.head(), set.policy(), set.controls(), "/paddock/v1/drains/a".into()] {
            assert!(!is_bookkeeping(&node), "{node}");
        }
    }
}
