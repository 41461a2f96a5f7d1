//! One `[[mirror]]` or `[[template]]`, with its defaults filled in.

use super::access::glob;
use super::{Action, Argv, Health, Install, Permissions, file};
use anyhow::{Context, Result, bail, ensure};
use globset::GlobMatcher;
use paddock_client::fleet::Set;
use std::path::{Path, PathBuf};
use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

#[derive(Debug)]
pub struct JobConfig {
    /// The `mirror` label: a mirror's source, or a template's dest.
    pub name: String,
    pub origin: Origin,
    /// The directory that names are relative to; for a template, the one that holds its file.
    pub dest: PathBuf,
    pub install: Install,
    pub permissions: Permissions,
    pub check: Option<Argv>,
    pub reload: Option<Reload>,
    pub health: Option<Health>,
    /// For the check, and for the reload.
    pub timeout: Duration,
    pub settle: Duration,
    pub splay: Duration,
}

#[derive(Debug)]
pub enum Origin {
    Mirror { set: Set, allow: Option<Vec<GlobMatcher>> },
    Template { file: PathBuf, output: String, allow_empty: bool },
}

#[derive(Clone, Debug)]
pub struct Reload {
    pub target: Target,
    pub action: Action,
    pub min_interval: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Unit(String),
    Command(Argv),
}

impl JobConfig {
    pub(super) fn mirror(mut entry: file::Job, directory: &Path) -> Result<Self> {
        let place = format!("[[mirror]] with dest {:?}", entry.dest);
        let checked = (|| {
            let set = entry.source.take().context("source is missing")?.0;
            let template_keys = entry.file.is_some() || entry.allow_empty.is_some();
            ensure!(!template_keys, "file and allow_empty belong in a [[template]]");
            let allow = entry.allow.take().map(|all| all.iter().map(|one| glob(one)).collect());
            let name = set.source().to_owned();
            let dest = directory.join(&entry.dest);
            Self::new(name, Origin::Mirror { set, allow: allow.transpose()? }, dest, entry)
        })();
        checked.context(place)
    }

    pub(super) fn template(mut entry: file::Job, directory: &Path) -> Result<Self> {
        let place = format!("[[template]] with dest {:?}", entry.dest);
        let checked = (|| {
            let file = directory.join(entry.file.take().context("file is missing")?);
            let mirror_keys =
                entry.source.is_some() || entry.install.is_some() || entry.allow.is_some();
            ensure!(!mirror_keys, "source, install and allow belong in a [[mirror]]");
            crate::source::compile(&file)?;
            let path = directory.join(&entry.dest);
            let (dest, output) = path.parent().zip(path.file_name()).context("dest is no file")?;
            let output = output.to_string_lossy().into_owned();
            let origin =
                Origin::Template { file, output, allow_empty: entry.allow_empty == Some(true) };
            Self::new(path.display().to_string(), origin, dest.to_owned(), entry)
        })();
        checked.context(place)
    }

    fn new(name: String, origin: Origin, dest: PathBuf, entry: file::Job) -> Result<Self> {
        ensure!(!entry.dest.as_os_str().is_empty(), "dest is empty");
        ensure!(entry.unit.is_some() || entry.action.is_none(), "action needs a unit");
        let health = entry.health.iter().flat_map(|health| [health.stable, health.timeout]);
        let waits = [entry.timeout, entry.settle, entry.min_interval, entry.splay];
        let longest = waits.into_iter().flatten().chain(health).max().unwrap_or_default();
        ensure!(longest <= LONGEST_WAIT, "a duration is over a day; shorten it");
        let target = match (entry.unit, entry.command) {
            (Some(_), Some(_)) => bail!("give unit or command, not both"),
            (unit, command) => {
                unit.map(|unit| Target::Unit(unit.0)).or(command.map(Target::Command))
            }
        };
        // A reload that succeeds proves little, so a unit is always watched for a while.
        let watched = matches!(target, Some(Target::Unit(_))).then(Health::default);
        let reload = target.map(|target| Reload {
            target,
            action: entry.action.unwrap_or_default(),
            min_interval: entry.min_interval.unwrap_or(Duration::from_secs(1)),
        });
        Ok(Self {
            name,
            origin,
            dest: dest.components().collect(),
            install: entry.install.unwrap_or_default(),
            permissions: Permissions::new(entry.owner, entry.mode, &entry.modes)?,
            check: entry.check,
            reload,
            health: entry.health.or(watched),
            timeout: entry.timeout.unwrap_or(Duration::from_secs(30)),
            settle: entry.settle.unwrap_or(Duration::from_millis(50)),
            splay: entry.splay.unwrap_or_default(),
        })
    }

    pub fn set(&self) -> Option<&Set> {
        match &self.origin {
            Origin::Mirror { set, .. } => Some(set),
            Origin::Template { .. } => None,
        }
    }

    /// No pass of a job that still works takes longer.
    pub fn longest_pass(&self) -> Duration {
        const TRANSFER: Duration = Duration::from_secs(600);
        let health = self.health.iter().flat_map(|health| [health.stable, health.timeout]);
        let waits = health.chain([self.timeout, self.settle, self.splay, self.min_interval()]);
        TRANSFER + 4 * waits.sum::<Duration>()
    }

    pub fn min_interval(&self) -> Duration {
        self.reload.as_ref().map_or(Duration::ZERO, |reload| reload.min_interval)
    }

    /// Whether `path` would be swept away by a swap.
    pub(super) fn owns(&self, path: &Path) -> bool {
        self.install == Install::Swap && path.starts_with(&self.dest)
    }

    pub(super) fn check_beside(&self, other: &Self) -> Result<()> {
        let (this, that) = (&self.name, &other.name);
        ensure!(this != that, "{this} is in two tables; keep one");
        let nested = self.set().zip(other.set()).is_some_and(|(a, b)| a.overlaps(b.source()));
        ensure!(!nested, "the sources {that} and {this} nest; mirror only the outer one");
        ensure!(
            !self.owns(&other.dest) && !other.owns(&self.dest),
            r#"{that} and {this} share a directory; that needs install = "files""#
        );
        Ok(())
    }
}
