//! Finds a command's program as `execvp` would, and says why it could not be run.

use nix::unistd::{AccessFlags, eaccess};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// What the C library searches when `PATH` is not set.
const DEFAULT_PATH: &str = "/bin:/usr/bin";
/// How much of a script's first line the kernel reads.
const SHEBANG_BYTES: u64 = 256;

/// The error starts with "cannot run".
pub fn check_executable(program: &str) -> Result<(), String> {
    let checked = find(program).and_then(|path| check_interpreter(&path));
    checked.map_err(|reason| format!("cannot run {program}: {reason}"))
}

fn find(program: &str) -> Result<PathBuf, String> {
    let found = if program.contains('/') {
        check_file(Path::new(program)).map(|()| program.into())
    } else {
        let directories = std::env::var_os("PATH").unwrap_or(DEFAULT_PATH.into());
        let mut paths = std::env::split_paths(&directories).map(|path| path.join(program));
        let found = paths.find(|path| check_file(path).is_ok());
        found.ok_or("it is not in PATH; install it, or give its full path".to_owned())
    };
    found.map_err(|reason| {
        if program.contains(' ') {
            return r#"no program has that name; write each word apart: ["PROGRAM", "ARG"]"#.into();
        }
        reason
    })
}

fn check_file(path: &Path) -> Result<(), String> {
    if !path.metadata().map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a file".to_owned());
    }
    eaccess(path, AccessFlags::X_OK).map_err(|_| "it is not executable; use chmod +x".to_owned())
}

fn check_interpreter(path: &Path) -> Result<(), String> {
    let mut start = Vec::new();
    // A program may be executable without being readable.
    let _ = File::open(path).and_then(|file| file.take(SHEBANG_BYTES).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let Some(script) = start.strip_prefix("#!") else { return Ok(()) };
    let line = script.split('\n').next().unwrap_or_default();
    if line.ends_with('\r') {
        return Err("it has Windows line endings; convert it with dos2unix".to_owned());
    }
    let Some(interpreter) = line.split_whitespace().next() else { return Ok(()) };
    let checked = check_file(Path::new(interpreter));
    checked.map_err(|reason| format!("its interpreter {interpreter:?}: {reason}"))
}
