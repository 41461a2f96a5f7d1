//! Decides whether the source looks so wrong that nothing may change.

use crate::disk::{Generation, Hold, Memory};
use crate::source::Provenance;
use std::collections::BTreeMap;

const LOSS_WINDOW_MS: u64 = 10 * 60 * 1000;
const LEAST_LOSS: usize = 3;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// With the files that hand edits have removed lately, this change included.
    Pass(BTreeMap<String, u64>),
    Hold(Option<Hold>, String),
}

pub fn judge(wanted: &Generation, provenance: Provenance, memory: &Memory, now_ms: u64) -> Verdict {
    let nothing = Generation::default();
    let good = memory.good.as_ref().map_or(&nothing, |record| &record.generation);
    let unchanged = memory.good.is_some() && wanted.files == good.files;
    if provenance == Provenance::Accepted {
        return Verdict::Pass(BTreeMap::new());
    }
    if !unchanged && (wanted.zxid < good.zxid || memory.hold == Some(Hold::Rewound)) {
        let reason = "the source's zxids went backwards, as after a restore; see paddock accept";
        return Verdict::Hold(Some(Hold::Rewound), reason.into());
    }
    if provenance == Provenance::Pushed {
        return Verdict::Pass(BTreeMap::new());
    }

    let on_trial = |name: &String| good.trial.as_ref().is_some_and(|t| t.added.contains(name));
    let had: Vec<&String> = good.files.keys().filter(|name| !on_trial(name)).collect();
    let leaves_first_trial = had.is_empty() && !good.files.is_empty();
    if wanted.files.is_empty() && !leaves_first_trial && !unchanged {
        return Verdict::Hold(memory.hold, "the source has no files for this host".into());
    }

    let counts =
        |at_ms: u64| memory.hold.is_some() || now_ms.saturating_sub(at_ms) < LOSS_WINDOW_MS;
    let earlier =
        good.lost.iter().map(|(name, at_ms)| (name, *at_ms)).filter(|(_, at)| counts(*at));
    let mut lost: BTreeMap<&String, u64> =
        earlier.chain(had.into_iter().map(|n| (n, now_ms))).collect();
    let before = lost.len();
    lost.retain(|name, _| !wanted.files.contains_key(*name));
    if !unchanged && lost.len() >= LEAST_LOSS && 2 * lost.len() > before {
        let gone = lost.len();
        let reason = format!("hand edits removed {gone} of {before} files; see paddock accept");
        return Verdict::Hold(Some(Hold::Loss), reason);
    }
    Verdict::Pass(lost.into_iter().map(|(name, at_ms)| (name.clone(), at_ms)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::Record;
    use paddock_client::fleet::{Entry, Manifest};
    use std::sync::Arc;

    const MINUTE: u64 = 60_000;

    fn generation(files: usize) -> Generation {
        let files = (0..files).map(|n| (n.to_string(), Entry::of(b"")));
        Generation { files: Arc::new(Manifest(files.collect())), ..Generation::default() }
    }

    /// Edits the source down to each count at each time, and says which edits passed.
    fn passes(edits: &[(usize, u64)]) -> Vec<bool> {
        let mut memory = Memory::default();
        let edit = |&(files, now_ms): &(usize, u64)| {
            let wanted = generation(files);
            match judge(&wanted, Provenance::HandEdit, &memory, now_ms) {
                Verdict::Pass(lost) => {
                    let generation = Generation { lost, ..wanted };
                    memory.good = Some(Arc::new(Record { generation, ..Record::default() }));
                    memory.hold = None;
                    true
                }
                Verdict::Hold(hold, _) => {
                    memory.hold = hold;
                    false
                }
            }
        };
        edits.iter().map(edit).collect()
    }

    #[test]
    fn losses_add_up_over_ten_minutes_and_no_longer() {
        assert_eq!(passes(&[(10, 0), (5, 0), (4, 9 * MINUTE)]), [true, true, false]);
        assert_eq!(passes(&[(10, 0), (5, 0), (4, 11 * MINUTE)]), [true, true, true]);
    }

    #[test]
    fn a_hold_is_lifted_by_putting_files_back_and_not_by_time() {
        let edits = [(10, 0), (5, 0), (4, MINUTE), (4, 99 * MINUTE), (6, 99 * MINUTE)];
        assert_eq!(passes(&edits), [true, true, false, false, true]);
    }

    #[test]
    fn two_files_of_three_may_go_but_never_the_last() {
        assert_eq!(passes(&[(3, 0), (1, 0), (0, 99 * MINUTE)]), [true, true, false]);
    }
}
