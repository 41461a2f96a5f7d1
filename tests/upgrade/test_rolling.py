"""From the last release to this version and back, one server at a time."""

import hashlib
import json
import re

import pytest

from cluster.work import Work, assert_replicas_agree, outrun_the_log
from harness import Paddock, holds_for, program, released, wait_for
from harness.wire import SEQUENTIAL, create, get, set_data
from observe.contenders import Kazoo, shows
from upgrade.versions import finalize_is_due, header_versions, versions, wait_until_at

# The first of these to run builds the release.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def cluster_with_released(rig, *ids):
    cluster = rig.ensemble(Paddock)
    for server in cluster:
        server.is_released = server.id in ids
    return cluster.start()


def switch(server, to_released, crash=False):
    if crash:
        server.kill()
    else:
        assert server.stop() == 0
    server.is_released = to_released
    server.start()


def upgraded_cluster(rig):
    """Begun by the release, and not finalized."""
    cluster = cluster_with_released(rig, 1, 2, 3)
    rig.session(cluster[0]).ok(create("/from-the-release", "data"))
    for server in cluster:
        switch(server, to_released=False)
    return cluster


def make_leader(rig, cluster, server):
    wait_for(lambda: rig.cli(server, "cluster", "transfer-leader", server.id))
    wait_for(lambda: cluster.leader() is server)


@pytest.mark.parametrize("crash", [False, True], ids=["stopped", "killed"])
def test_a_cluster_rolls_up_down_and_up_again_under_load(rig, crash):
    cluster = cluster_with_released(rig, 1, 2, 3)
    holder = Kazoo(rig.kazoo(cluster), "mutex", "/held-throughout")
    shows(cluster[0], "/held-throughout", [holder])
    waiter = Kazoo(rig.kazoo(cluster), "mutex", "/held-throughout")
    shows(cluster[0], "/held-throughout", [holder], [waiter])

    with Work(rig, [cluster] * 2) as work:
        for to_released in (False, True, False):
            for server in cluster:
                switch(server, to_released, crash)
                # While it is mixed, each version leads in turn.
                for leader in {s.is_released: s for s in cluster}.values():
                    make_leader(rig, cluster, leader)
                    work.progresses()
                # Each version must start from a snapshot that the other wrote.
                rig.cli(server, "backup", rig.new_directory("backup") / "backup")
                assert header_versions(*cluster) == {1}
            assert cluster.metrics()("paddock_replica_diverged") == 0
        for server in cluster:
            shows(server, "/held-throughout", [holder], [waiter])
        assert [versions(server) for server in cluster] == [(1, 2)] * 3
        rig.cli(cluster, "cluster", "finalize")
        wait_until_at(2, *cluster)
        for server in cluster:
            switch(server, to_released=False, crash=crash)
    assert_replicas_agree(rig, cluster)
    assert not any("differs from" in server.log for server in cluster)
    holder.release()
    shows(cluster[0], "/held-throughout", [waiter])


@pytest.mark.parametrize("sender", ["released", "present"])
def test_a_snapshot_passes_between_the_versions(rig, sender):
    cluster = cluster_with_released(rig, 1, 2, 3)
    leader, other, receiver = cluster
    switch(receiver if sender == "released" else leader, to_released=False)
    make_leader(rig, cluster, leader)
    with Work(rig, [leader, other]) as work:
        receiver.lose_disk()
        outrun_the_log(rig, leader)
        receiver.start()
        assert f"caught up by a snapshot from server {leader.id}" in receiver.latest_log
        assert header_versions(*cluster) == {1}
        make_leader(rig, cluster, receiver.restart())
        work.progresses()
    assert_replicas_agree(rig, cluster)


@pytest.mark.parametrize("find", [released, program], ids=["released CLI", "present CLI"])
def test_either_cli_works_with_either_server(rig, find):
    cluster = cluster_with_released(rig, 1, 2)
    session = rig.session(cluster[0])
    session.ok(get("/", watch=True))
    for server in (cluster[0], cluster[2]):

        def cli(*argv, server=server):
            return rig.run(find("paddock"), "--server", server.address, *argv).stdout

        cli("create", f"/by-{server.id}", "data")
        assert cli("get", f"/by-{server.id}").strip() == "data"
        cli("lock", "/lock", "--", "true")
        assert f"{session.session:#x}" in cli("sessions")
        assert f"{session.session:#x}" in cli("watches")
        assert f"{session.session:#x}" in cli("session", "show", f"{session.session:#x}")
        assert "unreachable" not in cli("cluster", "status") + cli("doctor") + cli("locks")
        members = json.loads(cli("--json", "cluster", "status"))["members"]
        assert [bool(member["status"]["serving"]) for member in members] == [True] * 3
        cli("cluster", "transfer-leader", server.id)
        assert cluster.leader() is server

        # Until the finalize, going back may also need a backup that the release can read.
        backup = rig.directory / f"backup-{server.id}"
        cli("backup", backup)
        rig.run(released("paddock"), "restore", backup, rig.new_directory("restored"))


@pytest.mark.parametrize("fault", ["older", "dead", "frozen"])
def test_finalize_is_refused_while_a_member_is_older_or_unheard(rig, fault):
    cluster = upgraded_cluster(rig)
    leader, (odd, other) = cluster.leader(), cluster.followers()
    inflict, repair = {
        "older": (lambda: switch(odd, to_released=True), lambda: switch(odd, to_released=False)),
        "dead": (odd.kill, odd.start),
        "frozen": (odd.freeze, odd.thaw),
    }[fault]
    inflict()
    for asked in (leader, other):
        refused = rig.cli(asked, "cluster", "finalize", check=False)
        assert refused.returncode == 1 and f"server {odd.id}" in refused.stderr
        assert f"server {other.id}" not in refused.stderr
    assert not finalize_is_due(rig, leader)

    repair()
    wait_for(lambda: finalize_is_due(rig, leader), "doctor to say that a finalize is due")
    assert [versions(server) for server in cluster] == [(1, 2)] * 3
    assert header_versions(*cluster) == {1}
    rig.cli(other, "cluster", "finalize")
    assert [versions(server) for server in cluster] == [(2, 2)] * 3
    assert not finalize_is_due(rig, leader)


def test_finalize_disturbs_neither_the_clients_nor_the_leader(rig):
    cluster = upgraded_cluster(rig)
    leader = cluster.leader()
    term = leader.api("cluster")["term"]
    assert cluster.metrics()("paddock_cluster_version") == 3 * 1
    assert cluster.metrics()("paddock_newest_cluster_version") == 3 * 2
    with Work(rig, list(cluster)) as work:
        for _ in range(2):
            rig.cli(cluster.followers()[0], "cluster", "finalize")
            work.progresses()
    assert all(map(work.undisturbed, range(3)))
    status = leader.api("cluster")
    assert (status["leader"], status["term"], status["cluster_version"]) == (leader.id, term, 2)
    assert cluster.metrics()("paddock_cluster_version") == 3 * 2
    assert_replicas_agree(rig, cluster)


def contents(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def test_after_finalize_the_release_refuses_the_data_and_changes_nothing(rig):
    cluster = upgraded_cluster(rig)
    rig.cli(cluster, "cluster", "finalize")
    # At once, so that the refusal cannot rest on a snapshot that is written later.
    cluster.kill()
    for server in cluster:
        before = contents(server.data_dir)
        server.is_released = True
        assert server.launch().wait() == 1
        assert "run a newer Paddock" in server.latest_log
        assert contents(server.data_dir) == before
        server.is_released = False
    assert rig.session(cluster.start()[0]).ok(get("/from-the-release"))[0] == b"data"
    wait_until_at(2, *cluster)


def test_after_finalize_the_release_cannot_join_with_an_empty_disk(rig):
    cluster = upgraded_cluster(rig)
    rig.cli(cluster, "cluster", "finalize")
    leader, old = cluster.leader(), cluster.followers()[0].lose_disk()
    session = rig.session(leader)
    old.is_released = True
    old.launch()
    wait_for(lambda: re.search(r"(cannot talk to|turned away).*version", old.latest_log))
    holds_for(lambda: not old.mode and session.ok(set_data("/")), 3)
    assert not header_versions(old), "it began to keep data"
    assert f"Upgrade server {old.id}" in rig.cli(leader, "doctor", check=False).stdout

    switch(old, to_released=False)
    wait_until_at(2, old)
    assert_replicas_agree(rig, cluster)


@pytest.mark.parametrize("old_id", [1, 3])
def test_a_cluster_begun_with_one_released_server_waits_for_finalize(rig, old_id):
    cluster = cluster_with_released(rig, old_id)
    old, new = cluster[old_id - 1], cluster[1]
    rig.session(old).ok(create("/a"))
    status = new.api("cluster")
    newest = {m["id"]: m["status"]["newest_cluster_version"] for m in status["members"]}
    assert (status["cluster_version"], newest) == (1, {1: 2, 2: 2, 3: 2} | {old_id: 1})

    switch(old, to_released=False)
    holds_for(lambda: all(versions(server) == (1, 2) for server in cluster), 3)
    # Nor does it move on when all have forgotten what they held only in memory.
    cluster.kill()
    cluster.start()
    holds_for(lambda: all(versions(server) == (1, 2) for server in cluster), 3)
    assert header_versions(*cluster) == {1} and finalize_is_due(rig, cluster)


def test_a_lone_server_goes_up_and_back_until_it_is_finalized(rig):
    server = rig.server(Paddock)
    server.is_released = True
    paths = [rig.session(server.start()).ok(create("/", flags=SEQUENTIAL))]
    for to_released in (False, True, False):
        switch(server, to_released)
        paths.append(rig.session(server).ok(create("/", flags=SEQUENTIAL)))
    assert set(rig.session(server).tree()) == set(paths)
    holds_for(lambda: versions(server) == (1, 2), 2)
    rig.cli(server, "cluster", "finalize")
    assert versions(server) == (2, 2)


def test_a_backup_from_the_release_restores_as_a_cluster_of_this_version(rig):
    old, backup = cluster_with_released(rig, 1, 2, 3), rig.directory / "backup"
    session = rig.session(old[0])
    session.all_ok([create("/app", None), *[create("/app/", "data", SEQUENTIAL)] * 100])
    rig.run(released("paddock"), "--server", old.address, "backup", backup)

    new = rig.ensemble(Paddock)
    for server in new:
        rig.run(program("paddock"), "restore", backup, server.data_dir)
    assert rig.session(new.start()[0]).tree() == session.tree()
    assert_replicas_agree(rig, new)
    rig.cli(new, "cluster", "finalize")
    wait_until_at(2, *new)
