"""ZooKeeper's own ways to list and change members, and its read-only mode."""

import pytest
from kazoo.exceptions import (
    BadArgumentsError,
    BadVersionError,
    NewConfigNoQuorumError,
    NoAuthError,
    NotReadOnlyCallError,
)
from kazoo.protocol.states import KeeperState
from kazoo.security import make_digest_acl_credential

from harness import ZooKeeper, free_port, wait_for
from harness.wire import CHANGED, Err, create, get, multi, set_data, sync

RECONFIGURABLE = {
    "reconfigEnabled": "true",
    "standaloneEnabled": "false",
    "DigestAuthenticationProvider.superDigest": make_digest_acl_credential("super", "secret"),
}


def as_super(rig, server):
    return rig.kazoo(server, auth_data=[("digest", "super:secret")])


def spec(number, peer=None, election=None, client=None):
    peer, election, client = (port or free_port() for port in (peer, election, client))
    return f"server.{number}=127.0.0.1:{peer}:{election}:participant;127.0.0.1:{client}"


def test_reconfig_adds_a_voter_and_removes_another(rig, server_kind):
    cluster = rig.ensemble(server_kind, settings=RECONFIGURABLE).start().wait_until_formed()
    leader, (leaving, staying) = cluster.leader(), cluster.followers()
    joining = rig.server(server_kind, RECONFIGURABLE, server_id=4)
    line = spec(4, joining.peer_port, joining.election_port, joining.port)
    joining.settings = staying.settings | joining.settings | dict([line.split("=")])
    joining.launch()
    watcher = rig.session(staying)
    watcher.ok(get("/zookeeper/config", watch=True))

    admin = as_super(rig, leader)
    config, _ = admin.reconfig(joining=line, leaving=None, new_members=None)
    assert line in config.decode().split("\n")
    assert watcher.next_event()[:2] == (CHANGED, "/zookeeper/config")
    wait_for(lambda: joining.mode == "follower")
    version = int(config.rpartition(b"=")[2], 16)
    config, _ = admin.reconfig(None, str(leaving.id), None, from_config=version)
    assert leaving.address not in config.decode()

    wait_for(lambda: leaving.mode != "follower" or server_kind is ZooKeeper)
    leaving.kill()
    staying.kill()
    assert wait_for(lambda: rig.session(joining).ok(set_data("/")))


def test_a_bad_reconfig_changes_nothing(rig, server_kind):
    cluster = rig.ensemble(server_kind, settings=RECONFIGURABLE).start().wait_until_formed()
    admin = as_super(rig, cluster.leader())
    before = admin.get("/zookeeper/config")
    for error, client, change in [
        (NoAuthError, rig.kazoo(cluster), (None, "3", None)),
        (BadVersionError, admin, (None, "3", None, 12345)),
        (BadArgumentsError, admin, ("some thing", None, None)),
        (BadArgumentsError, admin, (None, "1,2,3", None)),
        (NewConfigNoQuorumError, admin, (None, None, ",".join(map(spec, [7, 8, 9])))),
    ]:
        with pytest.raises(error):
            client.reconfig(*change)
    assert admin.get("/zookeeper/config") == before


def test_the_members_may_be_in_a_dynamic_config_file(rig, server_kind):
    cluster = rig.ensemble(server_kind, settings={"clientPort": None, "clientPortAddress": None})
    for server in cluster:
        keys = [key for key in server.settings if key.startswith("server.")]
        file = server.config_file.with_name("zoo.cfg.dynamic.100000000")
        file.write_text("".join(f"{key}={server.settings.pop(key)}\n" for key in keys))
        server.settings["dynamicConfigFile"] = file
    config = rig.session(cluster.start()[0]).ok(get("/zookeeper/config"))[0].decode()
    assert all(server.address in config for server in cluster)


def test_without_a_quorum_read_only_clients_are_served_until_it_is_back(rig, server_kind):
    settings = {"readonlymode.enabled": "true", "localSessionsEnabled": "true"}
    cluster = rig.ensemble(server_kind, settings=settings).start()
    alone, *others = cluster
    rig.session(alone).ok(create("/config", "last known"))
    assert alone.word("isro") == "rw"
    for server in others:
        server.kill()
    wait_for(lambda: alone.word("isro") == "ro" and alone.mode == "read-only")

    with pytest.raises(ConnectionError):
        rig.session(alone)
    raw = rig.connection(alone)
    assert raw.handshake(read_only=b"\1")[-1] == 1
    assert {raw.err(r) for r in [set_data("/"), multi(create("/a")), sync()]} == {Err.READ_ONLY}
    zk = rig.kazoo(alone, read_only=True)
    assert zk.client_state == KeeperState.CONNECTED_RO and zk.get("/config")[0] == b"last known"
    with pytest.raises(NotReadOnlyCallError):
        zk.create("/a")

    cluster.start()
    wait_for(lambda: zk.client_state == KeeperState.CONNECTED)
    assert zk.retry(zk.create, "/a") == "/a"


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_server_that_starts_alone_serves_its_data_read_only(rig, role):
    cluster = rig.cluster(settings={"readonlymode.enabled": "true"})
    alone = cluster.leader() if role == "leader" else cluster.followers()[0]
    others = [server for server in cluster if server is not alone]
    rig.session(alone).ok(create("/config", "last known"))
    for server in [alone, *others]:
        server.stop()
    assert rig.kazoo(alone.start(), read_only=True).get("/config")[0] == b"last known"
