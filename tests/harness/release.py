"""The programs of the last release, built from git, to upgrade from and to go back to."""

import fcntl
import functools
import os
import shutil
import subprocess
from pathlib import Path

from harness.base import ROOT, TARGET, require

RELEASE = "53b8b1d"


def released(name: str) -> Path:
    """A program of the release, such as `paddock-server`. The first call may take minutes."""
    given = os.environ.get("PADDOCK_RELEASED_BIN_DIR")
    path = (Path(given).resolve() if given else _build()) / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; unset PADDOCK_RELEASED_BIN_DIR to build it")
    return path


@functools.cache
def _build() -> Path:
    home = TARGET / "releases" / RELEASE
    home.mkdir(parents=True, exist_ok=True)
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "done").exists():
            _check_out(home / "source")
            build = ["cargo", "build", "--locked", "--workspace", "--target-dir", str(home)]
            subprocess.run(build, cwd=home / "source", check=True)
            (home / "done").touch()
    return home / "debug"


def _check_out(directory: Path) -> None:
    git = require("git", "git")
    archive = subprocess.run([git, "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        raise FileNotFoundError(
            f"this clone lacks commit {RELEASE} ({archive.stderr.decode().strip()}); run `git fetch"
            " --unshallow`, or set PADDOCK_RELEASED_BIN_DIR to a directory with its programs"
        )
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
