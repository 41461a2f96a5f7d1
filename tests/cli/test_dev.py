"""`paddock dev`, as a newcomer uses it."""

import json
from types import SimpleNamespace

import pytest

from harness import free_port, http, program, wait_for

# Each further server takes the next ports, and a peer port is this far above its client port.
SERVER_OFFSETS = range(3)
PEER_PORT_OFFSET = 707


def start_dev(rig, *words):
    port = free_port([*SERVER_OFFSETS, *(PEER_PORT_OFFSET + n for n in SERVER_OFFSETS)])
    ports = ["--port", port, "--http-port", free_port(SERVER_OFFSETS), "--agent-port", 0]
    dev = rig.spawn(program("paddock"), "dev", *ports, *words)
    dev.wait_for_log("Try, in another terminal")
    shown = dict(line.split()[:2] for line in dev.log.splitlines() if line.startswith("  C"))
    return dev, SimpleNamespace(address=shown["Clients"], url=shown["Console"])


@pytest.mark.parametrize("servers", [1, 3])
def test_an_edit_reaches_the_folder_and_outlives_a_restart(rig, servers):
    dev, cluster = start_dev(rig, "--servers", servers)
    home = dev.log_file.parent / "paddock-dev"
    wait_for(lambda: "Welcome" in (home / "mirror/motd").read_text())
    reloads = wait_for(lambda: (home / "reloads.log").read_text())
    rig.cli(cluster, "set", "/config/app/motd", "hello")
    wait_for(lambda: (home / "mirror/motd").read_text() == "hello")
    wait_for(lambda: (home / "reloads.log").read_text() != reloads)
    assert len(http(f"{cluster.url}/api/cluster").json()["members"]) == servers

    second = rig.run(*dev.argv, check=False)
    assert second.returncode == 1 and "--port" in second.stderr
    assert dev.stop() == 0
    dev.launch()
    wait_for(lambda: rig.cli(cluster, "get", "/config/app/motd").stdout == "hello")


def test_the_demo_shows_marked_trouble(rig):
    dev, cluster = start_dev(rig, "--demo")
    assert "simulated" in dev.log
    wait_for(lambda: "DEADLOCKED" in rig.cli(cluster, "locks").stdout, interval=0.3)
    wait_for(lambda: "expired" in rig.cli(cluster, "locks", "--history").stdout, interval=0.3)
    locks = json.loads(rig.cli(cluster, "locks", "--json").stdout)
    assert all(lock["path"].startswith("/demo/") for lock in locks)
    assert all(one["identifier"].startswith("demo") for lock in locks for one in lock["holders"])
