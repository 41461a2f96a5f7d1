//! Shell completions and man pages, made from the same definitions as `--help`.

use crate::output;
use anyhow::{Context, Result};
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command into DIR
    Manpages { dir: PathBuf },
}

impl Command {
    /// `definition` is that of the whole program.
    pub fn run(self, mut definition: clap::Command) -> Result<()> {
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut definition, "paddock", &mut script);
                output::raw(&script)
            }
            Self::Manpages { dir } => std::fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(definition, &dir))
                .with_context(|| format!("cannot write man pages to {}", dir.display())),
        }
    }
}
