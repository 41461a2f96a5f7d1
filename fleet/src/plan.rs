//! Assigns each host to a wave.
//!
//! A plan is made once, when the rollout starts. Every host given is in exactly one wave, and no
//! wave is empty.

use crate::error::Error;
use std::collections::BTreeMap;

/// How many hosts have the revision by the end of a wave, counting those of earlier waves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WaveSize {
    Hosts(usize),
    Percent(f64),
}

impl WaveSize {
    fn out_of(self, total: usize) -> usize {
        match self {
            Self::Hosts(hosts) => hosts.min(total),
            Self::Percent(percent) => (total as f64 * percent / 100.0).ceil() as usize,
        }
    }
}

impl std::str::FromStr for WaveSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let size = match text.strip_suffix('%') {
            Some(percent) => {
                percent.parse().ok().filter(|&p| p > 0.0 && p <= 100.0).map(Self::Percent)
            }
            None => text.parse().ok().filter(|&hosts| hosts > 0).map(Self::Hosts),
        };
        size.ok_or("write a number of hosts or a share of them, such as 3,5%,25%,100%")
    }
}

pub(crate) struct Candidate<'a> {
    pub name: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    /// Its service is running and in sync, so a bad revision would show on it.
    pub is_healthy: bool,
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
    /// Takes the first host of every rack, then the second of every rack, and so on.
    position_in_rack: usize,
    name: &'a str,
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
        let mut rack_sizes = BTreeMap::<_, usize>::new();
        let mut order = Vec::new();
        for host in hosts {
            let rack = (host.is_healthy, host.labels.get("dc"), host.labels.get("rack"));
            let rack_size = rack_sizes.entry(rack).or_default();
            order.push(Rank {
                is_not_canary: !canaries.iter().any(|canary| host.matches(canary)),
                is_unhealthy: !host.is_healthy,
                position_in_rack: *rack_size,
                name: host.name,
            });
            *rack_size += 1;
        }
        order.sort_unstable();

        let mut wave_ends = vec![order.iter().filter(|host| !host.is_not_canary).count()];
        wave_ends.extend(sizes.iter().map(|size| size.out_of(order.len())));
        wave_ends.push(order.len());
        let mut plan = BTreeMap::new();
        let mut wave = 0;
        for end in wave_ends {
            let joining = order.get(plan.len()..end).unwrap_or_default();
            if !joining.is_empty() {
                wave += 1;
                plan.extend(joining.iter().map(|host| (host.name.to_owned(), wave)));
            }
        }
        Ok(Self(plan))
    }

    pub fn waves(&self) -> usize {
        self.0.values().copied().max().unwrap_or(0)
    }

    pub fn hosts_of(&self, wave: usize) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |(_, own)| **own == wave).map(|(host, _)| host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts a to f, two to a rack; a's service is stopped.
    fn waves(sizes: &str, canaries: &[&str]) -> Result<Vec<String>, Error> {
        let racks =
            ["1", "1", "2", "2", "3", "3"].map(|rack| [("rack".into(), rack.into())].into());
        let hosts = ["a", "b", "c", "d", "e", "f"].into_iter().zip(&racks);
        let hosts = hosts.map(|(name, labels)| Candidate { name, labels, is_healthy: name != "a" });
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
    fn named_canaries_are_the_first_wave() {
        assert_eq!(waves("1,100%", &["rack=3"]).unwrap(), ["ef", "abcd"]);
        assert!(waves("1", &["z"]).is_err());
    }
}
