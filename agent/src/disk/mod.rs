//! Everything that a job does to files. These calls block, so run them with `blocking`.
//!
//! There is one way to change dest: compare it with a goal (`plan`), write what differs in a
//! private directory, and rename that into place (`stage`). An apply, a revert, a repair and the
//! recovery after a crash differ only in their goal.

mod attributes;
mod drift;
mod mounts;

mod dir;

mod journal;
mod rendering;
mod store;

mod remembered;

mod handle;
mod plan;

mod candidate;
mod preflight;
mod stage;

pub use drift::{DriftWatcher, EVERYTHING};
pub use handle::{Disk, WORK_PREFIX};
pub use journal::{BadContent, Generation, Hold, JournalState, Record, Trial, Undo};
pub use plan::Plan;
pub use preflight::{check_dest, check_state_dir};
pub use rendering::{Reads, Rendering, SeenData, SeenList, Version};
pub use stage::Staged;
pub use store::Store;
