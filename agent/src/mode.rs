//! Whether the agent keeps running, or installs once and exits.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Daemon,
    /// For `--once`: the agent serves no HTTP and writes no znode.
    Once,
}
