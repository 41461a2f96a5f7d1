"""What a new tree holds, and quotas and reconfig as zkCli drives them."""

import pytest

from harness.wire import (
    OPEN,
    READ,
    Err,
    Op,
    Request,
    Stat,
    buffer,
    children,
    create,
    delete,
    get,
    get_acl,
    int64,
    set_data,
)

BUILT_IN = ["/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"]
ZEROS = Stat(*[0] * 11)


def test_a_new_tree(rig, server_kind):
    server = rig.server(server_kind).start()
    me = rig.session(server)
    assert [me.ok(get(path)) for path in BUILT_IN] == [
        (b"", ZEROS._replace(cversion=-1, children=1)),
        (b"", ZEROS._replace(cversion=-2, children=2)),
        (b"", ZEROS._replace(aversion=-1)),
        (b"", ZEROS),
    ]
    acls = [me.ok(get_acl(path))[0] for path in BUILT_IN]
    assert acls == [OPEN, OPEN, [(READ, "world", "anyone")], OPEN]
    assert me.ok(children("/zookeeper")) == ["config", "quota"]
    assert server.srvr()["Node count"] == "5"


@pytest.mark.parametrize("path", BUILT_IN)
def test_a_built_in_node_cannot_be_deleted(me, path):
    assert me.err(delete(path)) == Err.BAD_ARGUMENTS


def test_the_config_node_is_read_only_and_reconfig_is_off(me):
    assert me.err(set_data("/zookeeper/config", "x")) == Err.NO_AUTH
    remove_server_2 = Request(Op.RECONFIG, buffer(None) + buffer("2") + buffer(None) + int64(-1))
    assert me.err(remove_server_2) == Err.RECONFIG_DISABLED


def test_quota_nodes_can_be_made_and_a_soft_limit_refuses_nothing(me, node):
    quota = me.ok(create(f"/zookeeper/quota{node}"))
    me.ok(create(f"{quota}/zookeeper_limits", "count=1,bytes=-1"))
    me.ok(create(f"{quota}/zookeeper_stats", "count=0,bytes=0"))
    assert me.ok(create(f"{node}/a")) and me.ok(create(f"{node}/b"))
