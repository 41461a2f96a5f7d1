//! A policy: the pace, the approvals and the gates of a push. It is written as a TOML file, and
//! stored as JSON with the same keys.
//!
//! An unknown key is an error in both forms, so that no rule is ever ignored.

use crate::plan::WaveSize;
use paddock_client::fleet::Gate;
use serde::{Deserialize, Serialize};
use std::time::Duration;

const MAX_GATES: usize = 20;
const MAX_QUERY_BYTES: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bake: Option<String>,
    pub approve_after: Vec<usize>,
    #[serde(rename = "gate")]
    pub gates: Vec<Gate>,
}

impl Policy {
    pub fn waves(&self) -> Result<Vec<WaveSize>, String> {
        let sizes = self.waves.iter().flat_map(|waves| waves.split(','));
        sizes.map(|size| size.parse().map_err(|why| format!("waves has {size:?}; {why}"))).collect()
    }

    pub fn bake(&self) -> Result<Option<Duration>, String> {
        let parse = |text: &String| {
            humantime::parse_duration(text.trim())
                .map_err(|_| format!(r#"bake is {text:?}; write a time such as "5m""#))
        };
        self.bake.as_ref().map(parse).transpose()
    }

    pub fn is_gated(&self) -> bool {
        !self.gates.is_empty() || !self.approve_after.is_empty()
    }

    /// Returns the first mistake, with what to write instead.
    pub fn check(&self) -> Result<(), String> {
        self.waves()?;
        self.bake()?;
        if self.approve_after.contains(&0) {
            return Err("approve_after has 0, but waves are counted from 1".into());
        }
        if self.gates.len() > MAX_GATES {
            return Err(format!("it has over {MAX_GATES} gates; combine some"));
        }
        for gate in &self.gates {
            check_gate(gate).map_err(|why| format!("gate {:?}: {why}", gate.name))?;
        }
        Ok(())
    }

    /// Takes the pace from `own` where it has one. Gates and approvals add up, so that the policy
    /// of one push cannot lift those of its set.
    pub fn with(mut self, own: Self) -> Self {
        self.waves = own.waves.or(self.waves);
        self.bake = own.bake.or(self.bake);
        self.approve_after.extend(own.approve_after);
        for gate in own.gates {
            if !self.gates.contains(&gate) {
                self.gates.push(gate);
            }
        }
        self
    }
}

fn check_gate(gate: &Gate) -> Result<(), String> {
    let url = gate.prometheus.trim().to_lowercase();
    let Some(address) = url.strip_prefix("http://").or(url.strip_prefix("https://")) else {
        return Err("prometheus must be a URL such as http://prometheus:9090".into());
    };
    if address.contains(['@', '?', '#']) {
        return Err("the URL is stored in a znode, so it may have no password and no parameters; \
                    use --prometheus-token-file"
            .into());
    }
    if gate.query.trim().is_empty() || gate.query.len() > MAX_QUERY_BYTES {
        return Err(format!("query must be PromQL of at most {MAX_QUERY_BYTES} bytes"));
    }
    match (gate.min, gate.max) {
        (None, None) => Err("give it a min, a max or both".into()),
        (Some(min), Some(max)) if min > max => Err("min is above max, so nothing passes".into()),
        (min, max) if min.iter().chain(&max).any(|bound| !bound.is_finite()) => {
            Err("min and max must be finite numbers".into())
        }
        _ => Ok(()),
    }
}
