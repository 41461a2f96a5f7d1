"""What servers and their files say of versions."""

import contextlib

from harness import wait_for


def versions(server):
    """The cluster version in force on it, and the newest that it speaks."""
    status = server.status()
    return status["cluster_version"], status["newest_cluster_version"]


def wait_until_at(version, *servers):
    wait_for(lambda: all(versions(s)[0] == version for s in servers), f"version {version}")


def header_versions(*servers):
    """Those of all their logs and snapshots."""
    found = set()
    for server in servers:
        for pattern in ("paddock/log-*.paddock", "paddock/snapshot-*.paddock"):
            for path in server.data_dir.glob(pattern):
                # A running server deletes files that a snapshot has replaced.
                with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
                    found.add(int.from_bytes(file.read(12)[8:]))
    return found


def finalize_is_due(rig, servers):
    return "paddock cluster finalize" in rig.cli(servers, "doctor", check=False).stdout
