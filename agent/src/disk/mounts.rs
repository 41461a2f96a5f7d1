//! Finds the mounts that a swap of a directory, or a rename over a file, would break.
//!
//! A mount holds on to a directory, not to its name. After a swap, a bind mount of dest would show
//! the old, deleted directory, and a mount inside dest would be emptied along with it.

use anyhow::{Result, bail};
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// One line of `/proc/PID/mountinfo`.
struct Mount {
    id: String,
    parent_id: String,
    device: String,
    /// The directory that is mounted, as a path from the root of its filesystem.
    root: PathBuf,
    mount_point: PathBuf,
}

impl Mount {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ');
        let mut text = || Some(String::from_utf8_lossy(fields.next()?).into_owned());
        Some(Self {
            id: text()?,
            parent_id: text()?,
            device: text()?,
            root: unescape(fields.next()?),
            mount_point: unescape(fields.next()?),
        })
    }

    /// Where `path` lies in this mount's filesystem.
    fn locate(&self, path: &Path) -> Option<PathBuf> {
        Some(self.root.join(path.strip_prefix(&self.mount_point).ok()?))
    }

    /// systemd's sandboxes bind a directory onto itself. The path then still leads to the new one.
    fn is_onto_itself(&self, table: &[Mount]) -> bool {
        table.iter().any(|parent| {
            parent.id == self.parent_id
                && parent.device == self.device
                && parent.locate(&self.mount_point).as_ref() == Some(&self.root)
        })
    }
}

/// Fails with the reason if swapping `dest`, a canonical path, would break a mount of any process
/// that the agent can see.
pub fn check_swappable(dest: &Path) -> Result<()> {
    let refuse = |reason: String| {
        bail!(r#"{} {reason}, which a swap would break; use install = "files""#, dest.display())
    };
    let own = read_table(Path::new("/proc/self"));
    if let Some(mount) = own.iter().find(|mount| mount.mount_point.starts_with(dest)) {
        if mount.mount_point == dest {
            return refuse("is a mount point or a bind mount".to_owned());
        }
        return refuse(format!("holds the mount point {:?}", mount.mount_point));
    }
    find_bind_mount(dest).map_or(Ok(()), refuse)
}

/// The files at or below `dest`, a canonical path, that are mount points. No rename replaces them.
pub fn mounted_files(dest: &Path) -> BTreeSet<PathBuf> {
    let points = read_table(Path::new("/proc/self")).into_iter().map(|mount| mount.mount_point);
    points.filter(|point| point.starts_with(dest) && point.is_file()).collect()
}

/// Says where `dest`, a canonical path, or a part of it is mounted too.
pub fn find_bind_mount(dest: &Path) -> Option<String> {
    let own = read_table(Path::new("/proc/self"));
    // Of several mounts on one point the last is visible, and `max_by_key` returns the last.
    let above = own.iter().filter_map(|mount| Some((mount, mount.locate(dest)?)));
    let (home, location) = above.max_by_key(|(mount, _)| mount.mount_point.as_os_str().len())?;
    let bound_at = |table: &[Mount]| {
        let mut binds = table.iter().filter(|mount| mount.device == home.device);
        let bind =
            binds.find(|mount| mount.root.starts_with(&location) && !mount.is_onto_itself(table));
        bind.map(|mount| mount.mount_point.clone())
    };
    if let Some(place) = bound_at(&own) {
        return Some(format!("has a bind mount at {place:?}"));
    }
    for (pid, process) in one_process_of_each_namespace() {
        if let Some(place) = bound_at(&read_table(&process)) {
            return Some(format!("has a bind mount at {place:?} in process {pid}"));
        }
    }
    None
}

/// A process whose mount namespace the agent may not identify counts as having its own.
fn one_process_of_each_namespace() -> impl Iterator<Item = (u32, PathBuf)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes =
        entries.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())));
    let mut seen = HashSet::new();
    processes.filter(move |(_, process)| {
        fs::read_link(process.join("ns/mnt")).ok().is_none_or(|namespace| seen.insert(namespace))
    })
}

/// Empty if the process has ended.
fn read_table(process: &Path) -> Vec<Mount> {
    let text = fs::read(process.join("mountinfo")).unwrap_or_default();
    text.split(|byte| *byte == b'\n').filter_map(Mount::parse).collect()
}

/// The kernel writes a space, tab, newline or backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    const DIGITS: usize = 3;
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(DIGITS.min(part.len()));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[test]
fn a_sandbox_is_told_from_a_container() {
    let table = |text: &str| -> Vec<_> {
        text.lines().filter_map(|line| Mount::parse(line.as_bytes())).collect()
    };
    let sandbox = table("1 0 8:1 / / rw\n2 1 8:1 /etc/my\\040app /etc/my\\040app rw");
    assert_eq!(sandbox[1].root, Path::new("/etc/my app"));
    assert!(sandbox[1].is_onto_itself(&sandbox));
    let container = table("1 0 0:50 / / rw\n2 1 8:1 /etc/app /etc/app rw");
    assert!(!container[1].is_onto_itself(&container));
}
