"""Membership, backup and restore, through the CLI."""

import json

from cluster.work import Work, assert_replicas_agree
from harness import Paddock, http, program, wait_for
from harness.wire import EPHEMERAL, SEQUENTIAL, Err, create, exists, get, set_data, sync


def members(rig, server):
    status = json.loads(rig.cli(server, "--json", "cluster", "status").stdout)
    return {member["id"]: member["role"] for member in status["members"]}


def test_status_and_transfer_leader(rig):
    cluster = rig.cluster()
    old, (new, third) = cluster.leader(), cluster.followers()
    with Work(rig, list(cluster)) as work:
        rig.cli(third, "cluster", "transfer-leader", new.id)
    assert all(map(work.undisturbed, range(3)))
    assert members(rig, third) == {new.id: "leader", old.id: "follower", third.id: "follower"}
    old.kill()
    wait_for(lambda: members(rig, third)[old.id] == "unreachable")
    assert rig.cli(third, "cluster", "transfer-leader", 9, check=False).returncode == 1


def test_a_server_is_added_and_the_leader_removed_under_load(rig):
    cluster = rig.cluster()
    leaving, staying = cluster.leader(), cluster.followers()
    joining = rig.server(Paddock, server_id=4)
    peer = f"127.0.0.1:{joining.peer_port}"
    joining.settings |= {k: v for k, v in leaving.settings.items() if k.startswith("server.")}
    joining.settings["server.4"] = f"{peer}:{joining.election_port};{joining.address}"

    with Work(rig, staying) as work:
        rig.cli(staying[0], "cluster", "add", 4, peer, joining.address)
        cluster.servers.append(joining.start())
        wait_for(lambda: members(rig, staying[0])[4] == "follower")
        rig.cli(staying[0], "cluster", "remove", leaving.id)
        wait_for(lambda: not leaving.mode)
        leaving.kill()
    assert work.undisturbed(0) and work.undisturbed(1)
    assert_replicas_agree(rig, cluster)
    config = rig.session(joining).ok(get("/zookeeper/config"))[0].decode()
    assert joining.address in config and leaving.address not in config

    # The old zoo.cfg does not name server 4, and the quorum now needs it.
    for server in staying:
        server.kill()
    rig.session(staying[0].start()).ok(set_data("/"))


def test_changes_and_backups_need_the_admin_token(rig):
    server = rig.paddock()
    victim = rig.session(server)
    assert server.token_file.stat().st_mode & 0o077 == 0
    for method, route in [
        ("POST", "cluster/members"),
        ("DELETE", "cluster/members/1"),
        ("POST", "cluster/transfer-leader"),
        ("POST", f"sessions/{victim.session:#x}/evict"),
        ("GET", "backup"),
    ]:
        for token in (None, "wrong"):
            assert http(f"{server.url}/api/{route}", method, token=token).status in (401, 403)
    assert server.admin("DELETE", "cluster/members/1").status >= 400, "the last voter must stay"
    victim.ok(set_data("/"))


def test_a_backup_taken_under_load_restores_as_a_new_cluster(rig):
    old, backup = rig.cluster(), rig.directory / "backup"
    me = rig.session(old[0])
    me.all_ok([create("/app", None), *[create("/app/", "data", SEQUENTIAL)] * 500])
    expected = me.tree()
    me.ok(create("/of-the-old-cluster", flags=EPHEMERAL))
    with Work(rig, [old]):
        rig.cli(old.followers()[0], "backup", backup)
    assert backup.stat().st_mode & 0o077 == 0

    new = rig.ensemble(Paddock)
    for server in new:
        rig.run(program("paddock"), "restore", backup, server.data_dir)
    session = rig.session(new.start()[1])
    wait_for(lambda: new.metrics()("paddock_sessions") == 1, "the old sessions to expire")
    session.ok(sync())
    assert session.err(exists("/of-the-old-cluster")) == Err.NO_NODE
    assert {p: node for p, node in session.tree().items() if p.startswith("/app")} == expected
    assert session.ok(create("/app/", flags=SEQUENTIAL)) == "/app/0000000500"
    assert_replicas_agree(rig, new)
    assert new[0].api("cluster")["cluster_id"] != old[0].api("cluster")["cluster_id"]

    over_live_data = rig.run(program("paddock"), "restore", backup, old[0].data_dir, check=False)
    assert over_live_data.returncode == 1


def test_a_backup_that_was_cut_short_is_refused(rig):
    server, backup = rig.paddock(), rig.directory / "backup"
    rig.session(server).ok(create("/a", bytes(10_000)))
    rig.cli(server, "backup", backup)
    backup.write_bytes(backup.read_bytes()[:-10])
    done = rig.run(program("paddock"), "restore", backup, "restored", check=False)
    assert done.returncode == 1 and str(backup) in done.stderr
