//! Picks the requests whose paths are counted: all of them while the server is quiet, and a random
//! share when it is busy, so that counting paths takes a bounded part of each second.
//!
//! Invariant: a request that is picked with probability 1/w gets the weight w, so a sum of weights
//! is an unbiased estimate. The choice is random so that no periodic workload can hide from it.

use crate::ids::SECOND_US;

/// For each `Class`. A steady rate up to this is counted exactly.
const SAMPLES_PER_SECOND: u64 = 2 << 10;
/// After a quiet time there are this many more, so that a short burst is counted exactly too.
const SPARE_SAMPLES: u64 = 4 << 10;
/// Once a second's samples are used up, the probability halves each time this many more are taken.
const SAMPLES_PER_HALVING: u64 = 1 << 10;
/// However many samples a flood has taken, this many preferred requests a second are picked.
const RESERVED_SAMPLES: u64 = 1 << 8;
/// A rate that cannot be counted exactly anyway gets at most this many samples a second.
const FLOOD_SAMPLES_PER_SECOND: u64 = 1 << 10;
/// A request is as likely to be picked as several small ones if it has several times this size.
/// Otherwise a few large requests would make the ranking by bytes a matter of luck.
const SMALL_REQUEST_BYTES: u64 = 1 << 10;
const MAX_HALVINGS: u32 = 24;

/// Knuth's linear congruential generator. Only its high bits are used.
const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
const INCREMENT: u64 = 1_442_695_040_888_963_407;

/// Each is sampled apart, so that a flood of reads does not hide a few writes or errors.
#[derive(Clone, Copy)]
pub(super) enum Class {
    Read,
    Write,
    Error,
}

#[derive(Clone, Copy, Default)]
struct Rate {
    /// The probability for a small request is 2 to the power of minus this.
    halvings: u32,
    /// These three count from the start of the period.
    seen: u64,
    picked: u64,
    preferred: u64,
    /// How many of the `SPARE_SAMPLES` earlier periods have used.
    borrowed: u64,
}

impl Rate {
    /// The samples that this period may take.
    fn allowance(&self) -> u64 {
        SAMPLES_PER_SECOND + SPARE_SAMPLES - self.borrowed
    }
}

#[derive(Default)]
pub(super) struct Sampler {
    random: u64,
    rates: [Rate; 3],
    period_began_us: u64,
}

impl Sampler {
    /// Returns the request's weight if it is picked. One that `is_preferred` is always picked,
    /// unless many others were and this second's samples are used up.
    #[inline]
    pub(crate) fn pick(&mut self, class: Class, bytes: u64, is_preferred: bool) -> Option<u64> {
        let rate = &mut self.rates[class as usize];
        rate.seen += 1;
        rate.preferred += u64::from(is_preferred);
        let has_room = || rate.picked < rate.allowance() || rate.preferred <= RESERVED_SAMPLES;
        let halvings = if is_preferred && has_room() {
            0
        } else {
            rate.halvings.saturating_sub((bytes / SMALL_REQUEST_BYTES + 1).ilog2())
        };
        self.random = self.random.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT);
        if self.random.leading_zeros() < halvings {
            return None;
        }
        rate.picked += 1;
        if rate.picked > rate.allowance() && rate.picked.is_multiple_of(SAMPLES_PER_HALVING) {
            rate.halvings = MAX_HALVINGS.min(rate.halvings + 1);
        }
        Some(1 << halvings)
    }

    /// Once a second, chooses each probability from the rate in the second before.
    pub(crate) fn handle_tick(&mut self, now_us: u64) {
        let elapsed_us = now_us.saturating_sub(self.period_began_us);
        if elapsed_us < SECOND_US {
            return;
        }
        self.period_began_us = now_us;
        for rate in &mut self.rates {
            let per_second = rate.seen.saturating_mul(SECOND_US) / elapsed_us;
            let earned = SAMPLES_PER_SECOND.saturating_mul(elapsed_us) / SECOND_US;
            let borrowed = (rate.borrowed + rate.picked).saturating_sub(earned).min(SPARE_SAMPLES);
            *rate = Rate { borrowed, ..Rate::default() };
            let is_exact = per_second <= rate.allowance();
            let halvings = if is_exact {
                0
            } else {
                per_second.div_ceil(FLOOD_SAMPLES_PER_SECOND).next_power_of_two().ilog2()
            };
            rate.halvings = halvings.min(MAX_HALVINGS);
        }
    }
}
