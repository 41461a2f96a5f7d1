//! Chooses the `group` label for a lock's metrics.
//!
//! The label must have few values, however many lock paths there are. A lock gets the first
//! configured pattern that it matches, or else a name derived from its path. Once
//! `MAX_DERIVED_GROUPS` names have been derived, locks that would need another get `OTHER_GROUP`.

use crate::{convert_struct, format};
use std::collections::BTreeSet;
use std::sync::Arc;

pub const OTHER_GROUP: &str = "other";

const MAX_DERIVED_GROUPS: usize = 32;
const MAX_NAME_BYTES: usize = 40;

#[derive(Clone, Default)]
pub(super) struct Groups {
    derived: BTreeSet<Arc<str>>,
}

impl Groups {
    pub(crate) fn of(&mut self, lock: &str, configured: &[String]) -> Arc<str> {
        if let Some(pattern) =
            configured.iter().find(|pattern| fast_glob::glob_match(pattern, lock))
        {
            return pattern.as_str().into();
        }
        let name = derive(lock);
        if let Some(known) = self.derived.get(&*name) {
            return known.clone();
        }
        if self.derived.len() == MAX_DERIVED_GROUPS {
            return OTHER_GROUP.into();
        }
        let name: Arc<str> = name.into();
        self.derived.insert(name.clone());
        name
    }
}

/// Derives a group from the first two components of a path, or from only the first if the path has
/// no more than two. It stops at a component that looks like a key, such as an order number.
fn derive(lock: &str) -> String {
    let depth = lock.matches('/').count();
    let mut group = String::with_capacity(2 * (1 + MAX_NAME_BYTES));
    for name in lock.split('/').skip(1).take(if depth > 2 { 2 } else { 1 }) {
        let plain = |c: char| c.is_ascii_alphabetic() || "-_.".contains(c);
        let is_key = name.len() > MAX_NAME_BYTES || !name.chars().all(plain);
        if is_key && !group.is_empty() {
            break;
        }
        group.push('/');
        group.extend(name.chars().take_while(|&c| plain(c)).take(MAX_NAME_BYTES));
        if is_key {
            group.push('*');
            break;
        }
    }
    group
}

convert_struct!(Groups as format::monitor::Groups { derived });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_left_out_of_a_group() {
        let paths = ["/lock", "/locks/a", "/locks/order/123", "/locks/123/x", "/lock-7/x", "/<b>"];
        assert_eq!(
            paths.map(derive),
            ["/lock", "/locks", "/locks/order", "/locks", "/lock-*", "/*"]
        );
    }

    #[test]
    fn a_million_paths_do_not_grow_the_label_set() {
        let mut groups = Groups::default();
        let letters =
            |n: u32| n.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
        let labels: BTreeSet<_> =
            (0..1_000_000).map(|n| groups.of(&format!("/{}", letters(n)), &[])).collect();
        assert_eq!(labels.len(), MAX_DERIVED_GROUPS + 1);
    }
}
