"""The version that a new cluster has, and the files that the release wrote."""

import json
import os
import shutil

import pytest

from harness import Paddock, holds_for, http, program, wait_for
from harness.wire import SEQUENTIAL, auth, create
from upgrade.golden import GOLDEN, READER, describe
from upgrade.versions import finalize_is_due, header_versions, versions, wait_until_at

SEGMENT_BYTES = 8 << 20


@pytest.mark.parametrize("size", [0, 3], ids=["standalone", "cluster"])
def test_a_first_start_reaches_the_newest_version_by_itself(rig, size):
    servers = list(rig.cluster(size)) if size else [rig.paddock()]
    wait_until_at(2, *servers)
    status = json.loads(rig.cli(servers[0], "--json", "cluster", "status").stdout)
    assert status["cluster_version"] == 2
    for member, server in zip(status["members"], servers, strict=True):
        said, metrics = member["status"], server.metrics()
        assert (said["cluster_version"], said["newest_cluster_version"]) == (2, 2)
        assert said["problems"] == []
        assert metrics("paddock_cluster_version") == metrics("paddock_newest_cluster_version") == 2
    assert not finalize_is_due(rig, servers[0])
    rig.cli(servers[0], "cluster", "finalize")
    assert versions(servers[0].restart()) == (2, 2)


def test_a_new_cluster_waits_to_hear_every_member_before_it_moves_on(rig):
    cluster = rig.ensemble(Paddock)
    first, second, _ = cluster
    first.launch()
    rig.session(second.start()).ok(create("/a"))
    holds_for(lambda: versions(second) == (1, 2), 2)
    wait_until_at(2, *cluster.start())


def test_finalize_needs_the_admin_token(rig):
    server = rig.paddock()
    for token in (None, "wrong"):
        assert http(f"{server.url}/api/cluster/finalize", "POST", token=token).status in (401, 403)
    assert server.admin("POST", "cluster/finalize").status == 200


def golden_tree():
    return json.loads((GOLDEN / "tree.json").read_text())


def tree_of(rig, server):
    session = rig.session(server)
    session.ok(auth(READER))
    return describe(session)


def test_the_releases_data_directory_opens_and_is_finalized(rig):
    # Its log names observers. Listing them here makes it dial ports that are this test's own.
    server = rig.ensemble(Paddock, 1, observers=4)[0]
    directory = server.data_dir / "paddock"
    directory.mkdir(parents=True)
    names = json.loads((GOLDEN / "names.json").read_text())
    for kept, name in names.items():
        shutil.copyfile(GOLDEN / kept, directory / name)
    os.truncate(directory / names["log.paddock"], SEGMENT_BYTES)

    assert "sound" in rig.run(program("paddock-server"), "verify", server.data_dir).stdout
    assert tree_of(rig, server.start()) == golden_tree()
    locks = {lock["path"]: lock for lock in server.api("locks")}
    for home in ("in-snapshot", "in-log"):
        for name, holders in [("mutex", 1), ("shared", 2), ("semaphore", 2), ("election", 1)]:
            lock = locks[f"/locks/{home}/{name}"]
            assert (len(lock["holders"]), len(lock["waiters"])) == (holders, 1)
    assert header_versions(server) == {1}
    assert versions(server) == (1, 2)

    rig.cli(server, "cluster", "remove", 4)
    rig.cli(server, "cluster", "finalize")
    assert tree_of(rig, server.restart()) == golden_tree()
    assert versions(server) == (2, 2)


def lasting(tree):
    """Without ephemerals, and without what their deletion changes in a parent."""
    changing = {"cversion": None, "pzxid": None, "children": None}
    return {
        path: node | {"stat": node["stat"] | changing}
        for path, node in tree.items()
        if not node["stat"]["owner"]
    }


def test_the_releases_backup_restores(rig):
    server = rig.server(Paddock)
    rig.run(program("paddock"), "restore", GOLDEN / "backup.paddock", server.data_dir)
    server.start()
    wait_for(lambda: server.metrics()("paddock_sessions") == 0, "the old sessions to expire")
    restored = tree_of(rig, server)
    assert lasting(restored) == lasting(golden_tree())
    assert restored.keys() == lasting(restored).keys()
    assert rig.session(server).ok(create("/in-log/multi/", flags=SEQUENTIAL)).endswith("0000000002")
