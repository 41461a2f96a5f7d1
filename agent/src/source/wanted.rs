//! What every source produces: a description of the wanted content, and bodies in the store.

use crate::disk::{Generation, Hold, Store};
use crate::fault::Fault;
use crate::metrics::JobMetrics;
use paddock_client::fleet::{Bodies, Body, Write};

#[derive(Default)]
pub struct Wanted {
    pub generation: Generation,
    pub provenance: Provenance,
    /// The newest write since the last read.
    pub cause: Option<Write>,
    /// When a retry was last requested, in Unix milliseconds. Rejected or reverted content is tried
    /// again when this grows.
    pub retry: u64,
    /// The revision being rolled out, whether or not this host follows it.
    pub rollout: Option<u64>,
    pub warning: Option<String>,
    pub is_pinned: bool,
    /// When a pin or a freeze ends, in Unix milliseconds. No watch fires for that.
    pub expires_ms: Option<u64>,
    pub refusal: Option<Refusal>,
}

impl Wanted {
    /// Keeps the cause from an earlier read that was not applied, if there has been no write since.
    pub fn or_cause(self, earlier: Option<Write>) -> Self {
        Self { cause: self.cause.or(earlier), ..self }
    }
}

/// Why content whose label is known must not be installed: its templates failed, or the znodes that
/// they read look wrong.
pub struct Refusal {
    pub fault: Fault,
    /// What to write in the journal.
    pub hold: Option<Hold>,
}

/// How the content got into the source. It decides which safety checks apply.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Provenance {
    #[default]
    HandEdit,
    /// A hand edit that an operator confirmed with `paddock accept`, at this time or later.
    Accepted {
        earliest_ms: u64,
    },
    Pushed,
}

/// Puts bodies in the store, and counts them in `fetches_total`.
pub struct CountingStore<'a> {
    pub store: Store,
    pub metrics: &'a JobMetrics,
}

impl Bodies for CountingStore<'_> {
    async fn save(&mut self, bodies: Vec<Body>) -> std::io::Result<()> {
        self.metrics.fetches.inc_by(bodies.len() as u64);
        self.store.save(bodies).await
    }
}
