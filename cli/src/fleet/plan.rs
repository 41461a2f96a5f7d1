//! Which host goes in which wave.

use anyhow::{Result, ensure};
use std::collections::BTreeMap;

/// How many hosts have been admitted by the end of a wave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Hosts(usize),
    Percent(f64),
}

impl std::str::FromStr for Reach {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let reach = match text.trim().strip_suffix('%') {
            Some(percent) => {
                percent.parse().ok().filter(|&p| p > 0.0 && p <= 100.0).map(Self::Percent)
            }
            None => text.trim().parse().ok().filter(|&hosts| hosts > 0).map(Self::Hosts),
        };
        reach.ok_or("write a number of hosts or a share of them, such as 3,5%,25%,100%")
    }
}

pub struct Candidate<'a> {
    pub name: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    /// Its service runs and is in sync, so it can show what a revision does.
    pub is_telling: bool,
}

/// Each host's wave, counted from 1.
#[derive(Default)]
pub struct Plan(pub BTreeMap<String, usize>);

impl Plan {
    /// `canaries` are names of hosts, or labels as `KEY=VALUE`.
    pub fn new(hosts: Vec<Candidate>, reaches: &[Reach], canaries: &[String]) -> Result<Self> {
        let matches = |host: &Candidate, canary: &str| match canary.split_once('=') {
            Some((key, value)) => host.labels.get(key).is_some_and(|own| own == value),
            None => host.name == canary,
        };
        for canary in canaries {
            let is_known = hosts.iter().any(|host| matches(host, canary));
            ensure!(is_known, "the canary {canary:?} is no live host; see `paddock hosts`");
        }
        // The first of every rack, then the second of every rack, and so on.
        let mut taken = BTreeMap::<_, usize>::new();
        let mut order: Vec<_> = (hosts.iter())
            .map(|host| {
                let is_canary = canaries.iter().any(|canary| matches(host, canary));
                let rack = (host.is_telling, host.labels.get("dc"), host.labels.get("rack"));
                let place = *taken.entry(rack).and_modify(|count| *count += 1).or_default();
                (!is_canary, !host.is_telling, place, host.name)
            })
            .collect();
        order.sort_unstable();

        let named = order.iter().filter(|(is_other, ..)| !is_other).count();
        let reached = reaches.iter().map(|reach| match *reach {
            Reach::Hosts(hosts) => hosts,
            Reach::Percent(percent) => (order.len() as f64 * percent / 100.0).ceil() as usize,
        });
        let (mut plan, mut wave) = (BTreeMap::new(), 0);
        for end in [named].into_iter().chain(reached).chain([order.len()]) {
            let joining = order.get(plan.len()..end.min(order.len())).unwrap_or_default();
            wave += usize::from(!joining.is_empty());
            plan.extend(joining.iter().map(|&(.., name)| (name.to_owned(), wave)));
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
    fn waves(reaches: &str, canaries: &[&str]) -> Result<Vec<String>> {
        let racks =
            ["1", "1", "2", "2", "3", "3"].map(|rack| [("rack".into(), rack.into())].into());
        let hosts = ["a", "b", "c", "d", "e", "f"].into_iter().zip(&racks);
        let hosts = hosts.map(|(name, labels)| Candidate { name, labels, is_telling: name != "a" });
        let reaches: Vec<_> = reaches.split(',').map(|reach| reach.parse().unwrap()).collect();
        let canaries: Vec<_> = canaries.iter().map(ToString::to_string).collect();
        let plan = Plan::new(hosts.collect(), &reaches, &canaries)?;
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
