//! Assigns each host to a wave.
//!
//! A plan is made when the rollout starts, and changes only if a canary must be replaced. Every host
//! given is in exactly one wave, and no wave is empty.

use crate::error::Error;
use paddock_client::fleet::Hash;
use std::collections::{BTreeMap, BTreeSet};

/// Which hosts have the revision by the end of a wave. Numbers count those of earlier waves too.
#[derive(Clone, Debug, PartialEq)]
pub enum WaveSize {
    Hosts(usize),
    Percent(f64),
    /// Every host with this label, written as `KEY=VALUE`.
    Label(String),
}

impl std::str::FromStr for WaveSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Some((key, value)) = text.split_once('=') {
            return Ok(Self::Label(format!("{}={}", key.trim(), value.trim())));
        }
        let size = match text.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|&p| p > 0.0 && p <= 100.0).map(Self::Percent)
            }
            None => text.parse().ok().filter(|&hosts| hosts > 0).map(Self::Hosts),
        };
        size.ok_or("write a number of hosts, a share of them or a label, such as 3,5%,dc=ams,100%")
    }
}

pub(crate) struct Candidate<'a> {
    pub name: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    /// Its service is running and in sync, so a bad revision would show on it.
    pub is_healthy: bool,
    /// Equal for hosts whose files change in the same way. `None` if its files stay as they are.
    pub change: Option<Hash>,
}

impl Candidate<'_> {
    /// A selector is a host name, or a label written as `KEY=VALUE`.
    fn matches(&self, selector: &str) -> bool {
        match selector.split_once('=') {
            Some((key, value)) => self.labels.get(key).is_some_and(|own| own == value),
            None => self.name == selector,
        }
    }
}

/// Sorts hosts into the order of admission: by each field in turn, `false` before `true`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    is_not_canary: bool,
    is_unhealthy: bool,
    is_unaffected: bool,
    /// A host that is earlier in the order has the same kind of change.
    repeats_change: bool,
    /// Takes the first host of every rack, then the second of every rack, and so on.
    position_in_rack: usize,
    name: &'a str,
    index: usize,
}

/// Each host's wave, counted from 1.
#[derive(Clone, Debug, Default)]
pub struct Plan(pub BTreeMap<String, usize>);

impl Plan {
    /// The hosts that `canaries` select are the first wave. The last wave takes all that are left.
    pub(crate) fn new(
        hosts: &[Candidate],
        sizes: &[WaveSize],
        canaries: &[String],
    ) -> Result<Self, Error> {
        for canary in canaries {
            if !hosts.iter().any(|host| host.matches(canary)) {
                return Err(Error::UnknownCanary(canary.clone()));
            }
        }
        let order = admission_order(hosts, canaries);
        let mut plan = Self::default();
        plan.add_wave(order.iter().filter(|host| canaries.iter().any(|one| host.matches(one))));
        for size in sizes {
            let total = match size {
                WaveSize::Hosts(total) => *total,
                WaveSize::Percent(percent) => {
                    (order.len() as f64 * percent / 100.0).ceil() as usize
                }
                WaveSize::Label(label) => {
                    if !order.is_empty() && !order.iter().any(|host| host.matches(label)) {
                        return Err(Error::UnknownLabel(label.clone()));
                    }
                    plan.add_wave(order.iter().filter(|host| host.matches(label)));
                    continue;
                }
            };
            let waiting = order.iter().filter(|host| !plan.0.contains_key(host.name));
            let joining: Vec<_> = waiting.take(total.saturating_sub(plan.0.len())).collect();
            plan.add_wave(joining.into_iter());
        }
        plan.add_wave(order.iter());
        Ok(plan)
    }

    /// Makes a wave of those `hosts` that are in none yet, if there are any.
    fn add_wave<'a>(&mut self, hosts: impl Iterator<Item = &'a &'a Candidate<'a>>) {
        let wave = self.waves() + 1;
        for host in hosts {
            self.0.entry(host.name.to_owned()).or_insert(wave);
        }
    }

    /// The same plan with `host` in the first wave. If that empties its wave, later ones move up.
    pub(crate) fn with_canary(&self, host: &str) -> Self {
        let mut plan = self.clone();
        if let Some(left) = plan.0.insert(host.to_owned(), 1)
            && plan.hosts_of(left).next().is_none()
        {
            plan.0.values_mut().filter(|wave| **wave > left).for_each(|wave| *wave -= 1);
        }
        plan
    }

    pub fn waves(&self) -> usize {
        self.0.values().copied().max().unwrap_or(0)
    }

    pub fn hosts_of(&self, wave: usize) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |(_, own)| **own == wave).map(|(host, _)| host)
    }
}

fn admission_order<'a>(hosts: &'a [Candidate<'a>], canaries: &[String]) -> Vec<&'a Candidate<'a>> {
    let mut rack_sizes = BTreeMap::<_, usize>::new();
    let mut order = Vec::new();
    for (index, host) in hosts.iter().enumerate() {
        let rack = (host.is_healthy, host.labels.get("dc"), host.labels.get("rack"));
        let rack_size = rack_sizes.entry(rack).or_default();
        order.push(Rank {
            is_not_canary: !canaries.iter().any(|canary| host.matches(canary)),
            is_unhealthy: !host.is_healthy,
            is_unaffected: host.change.is_none(),
            repeats_change: false,
            position_in_rack: *rack_size,
            name: host.name,
            index,
        });
        *rack_size += 1;
    }
    order.sort_unstable();
    let mut seen_changes = BTreeSet::new();
    for rank in &mut order {
        rank.repeats_change = !seen_changes.insert(hosts[rank.index].change);
    }
    order.sort_unstable();
    order.iter().map(|rank| &hosts[rank.index]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts a to f, two to a rack; a's service is stopped.
    fn waves(sizes: &str, canaries: &[&str]) -> Result<Vec<String>, Error> {
        let racks =
            ["1", "1", "2", "2", "3", "3"].map(|rack| [("rack".into(), rack.into())].into());
        let hosts = ["a", "b", "c", "d", "e", "f"].into_iter().zip(&racks);
        let hosts = hosts.map(|(name, labels)| Candidate {
            name,
            labels,
            is_healthy: name != "a",
            change: Some(Hash::default()),
        });
        let sizes: Vec<_> = sizes.split(',').map(|size| size.parse().unwrap()).collect();
        let canaries: Vec<_> = canaries.iter().map(ToString::to_string).collect();
        let plan = Plan::new(&hosts.collect::<Vec<_>>(), &sizes, &canaries)?;
        Ok((1..=plan.waves()).map(|wave| plan.hosts_of(wave).cloned().collect()).collect())
    }

    #[test]
    fn waves_spread_over_racks_and_end_with_every_host() {
        assert_eq!(waves("1,10%,50%", &[]).unwrap(), ["b", "ce", "adf"]);
        assert_eq!(waves("99", &[]).unwrap(), ["abcdef"]);
    }

    #[test]
    fn a_label_admits_its_hosts_and_a_later_number_counts_them() {
        assert_eq!(waves("1, rack = 3 ,4", &[]).unwrap(), ["b", "ef", "c", "ad"]);
        assert_eq!(waves("1,rack=9", &[]), Err(Error::UnknownLabel("rack=9".into())));
    }

    #[test]
    fn named_canaries_are_the_first_wave() {
        assert_eq!(waves("1,100%", &["rack=3"]).unwrap(), ["ef", "abcd"]);
        assert!(waves("1", &["z"]).is_err());
    }
}
