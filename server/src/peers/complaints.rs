//! Decides which warnings about peers are logged. A complaint that repeats is logged once in a
//! period, and does not hide one about another peer or with another reason.
//!
//! Invariant: memory and the rate of logging are bounded, whatever callers send.

use paddock_core::ids::SECOND_US;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

const PERIOD_US: u64 = 10 * SECOND_US;
const MAX_IN_A_PERIOD: usize = 64;

#[derive(Default)]
pub(super) struct Complaints {
    hasher: RandomState,
    /// When each complaint of the last period was logged, by the hash of its text.
    logged_us: HashMap<u64, u64>,
}

impl Complaints {
    pub fn allow(&mut self, complaint: &str, now_us: u64) -> bool {
        self.logged_us.retain(|_, logged_us| now_us < *logged_us + PERIOD_US);
        let key = self.hasher.hash_one(complaint);
        if self.logged_us.len() >= MAX_IN_A_PERIOD || self.logged_us.contains_key(&key) {
            return false;
        }
        self.logged_us.insert(key, now_us);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_complaint_waits_and_hides_no_other() {
        let mut complaints = Complaints::default();
        assert!(complaints.allow("server 2: certificate", 0));
        assert!(!complaints.allow("server 2: certificate", PERIOD_US - 1));
        assert!(complaints.allow("server 2: version", PERIOD_US - 1));
        assert!(complaints.allow("server 3: certificate", PERIOD_US - 1));
        assert!(complaints.allow("server 2: certificate", PERIOD_US));
    }

    #[test]
    fn a_flood_of_different_complaints_is_bounded() {
        let mut complaints = Complaints::default();
        let logged = (0..1000).filter(|n| complaints.allow(&n.to_string(), 0)).count();
        assert_eq!(logged, MAX_IN_A_PERIOD);
        assert!(complaints.allow("later", PERIOD_US));
    }
}
