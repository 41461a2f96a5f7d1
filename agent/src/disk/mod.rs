//! Everything that a job does to files. These calls block, so run them with `blocking`.
//!
//! There is one way to change dest: compare it with a goal (`plan`), write what differs in a
//! private directory, and rename that into place (`stage`). An apply, a revert, a repair and the
//! recovery after a crash differ only in their goal.

mod dir;
mod drift;
mod journal;
mod store;

mod handle;
mod plan;
mod stage;

pub use drift::{DriftWatcher, EVERYTHING};
pub use handle::{Disk, WORK_PREFIX};
pub use journal::{BadContent, Generation, Hold, JournalState, Record, Trial, Undo};
pub use plan::Plan;
pub use stage::Staged;
pub use store::Store;
