"""Operating a cluster with the CLI."""

import json
import stat

from harness import Paddock, wait_for


def roles(rig, target):
    status = json.loads(rig.cli(target, "cluster", "status", "--json").stdout)
    return {member["id"]: member["role"] for member in status["members"]}


def test_leadership_moves_and_doctor_follows_failures(rig):
    cluster = rig.cluster(3)
    heir, other = cluster.followers()
    assert f"leader {heir.id}" in rig.cli(other, "cluster", "transfer-leader", heir.id).stdout
    wait_for(lambda: cluster.leader() is heir)
    assert "9" in rig.cli(other, "cluster", "transfer-leader", 9, check=False).stderr

    other.kill()
    wait_for(lambda: roles(rig, cluster)[other.id] == "unreachable")
    doctor = rig.cli(cluster, "doctor", check=False)
    assert doctor.returncode == 1 and f"({other.address}) is unreachable" in doctor.stdout
    heir.kill()
    wait_for(lambda: "no leader" in rig.cli(cluster, "doctor", check=False).stdout)


def test_a_server_is_added_and_another_removed(rig):
    cluster = rig.ensemble(Paddock, 4)
    *initial, newcomer = cluster
    for server in initial:
        del server.settings["server.4"]
        server.launch()
    cluster.wait_until_formed()
    rig.cli(initial[0], "create", "/before", "kept")

    peer = f"127.0.0.1:{newcomer.peer_port}"
    rig.cli(initial[0], "cluster", "add", 4, peer, newcomer.address)
    newcomer.start()
    assert rig.cli(newcomer, "get", "/before").stdout == "kept"
    wait_for(lambda: roles(rig, newcomer)[4] == "follower")
    # A server refuses a removal unless it reaches a quorum of those that stay.
    cluster.wait_until_formed()

    rig.cli(newcomer, "cluster", "remove", cluster.leader().id)
    wait_for(lambda: len(roles(rig, newcomer)) == 3 and "leader" in roles(rig, newcomer).values())


def test_a_backup_becomes_a_new_cluster(rig, tmp_path):
    old = rig.paddock()
    rig.cli(old, "create", "-p", "/config/app", "kept")
    last_id = int(rig.cli(old, "id", "/ids").stdout)
    rig.cli(old, "backup", "copy")
    assert stat.S_IMODE((tmp_path / "copy").stat().st_mode) == 0o600

    new = rig.ensemble(Paddock, 3)
    for server in new:
        rig.cli(old, "restore", "copy", server.data_dir)
    for server in new.start():
        assert rig.cli(server, "get", "/config/app").stdout == "kept"
    assert int(rig.cli(new, "id", "/ids").stdout) > last_id


def test_backup_and_restore_never_destroy_anything(rig, tmp_path):
    server = rig.paddock()
    rig.cli(server, "create", "/first")
    rig.cli(server, "backup", "copy")
    whole = (tmp_path / "copy").read_bytes()
    rig.cli(server, "create", "/second")
    server.stop()

    assert rig.cli(server, "backup", "copy", check=False).returncode == 1
    assert (tmp_path / "copy").read_bytes() == whole
    assert rig.cli(server, "restore", "copy", server.data_dir, check=False).returncode == 1
    assert "second" in rig.cli(server.start(), "ls").stdout

    (tmp_path / "torn").write_bytes(whole[:-9])
    refused = rig.cli(server, "restore", "torn", "new", check=False)
    assert refused.returncode == 1 and "torn" in refused.stderr
