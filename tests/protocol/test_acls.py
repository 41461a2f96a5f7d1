"""ACL schemes, identities and the permission that each operation needs."""

import pytest
from kazoo.security import make_digest_acl_credential

from harness.wire import (
    ADMIN,
    ALL,
    CREATE,
    DELETE,
    EPHEMERAL,
    OPEN,
    READ,
    WRITE,
    Err,
    Op,
    Request,
    auth,
    check,
    children,
    create,
    delete,
    exists,
    get,
    get_acl,
    multi,
    read,
    set_acl,
    set_data,
    with_path,
)

ALICE = make_digest_acl_credential("alice", "secret")
BOB = make_digest_acl_credential("bob", "pass:word")


@pytest.mark.parametrize("granted", [0, READ, WRITE, CREATE, DELETE, ADMIN])
def test_each_operation_needs_its_own_bit(me, node, granted):
    me.ok(create(f"{node}/old"))
    acl = [(granted, "world", "anyone")]
    me.ok(set_acl(node, acl))
    for request, needs in [
        (get(node), READ),
        (children(node), READ),
        (read(Op.GET_CHILDREN2, node), READ),
        (with_path(Op.COUNT_DESCENDANTS, node), READ),
        (get_acl(node), READ | ADMIN),
        (set_data(node), WRITE),
        (set_data(f"{node}/old"), -1),
        (create(f"{node}/new"), CREATE),
        (delete(f"{node}/old"), DELETE),
        (set_acl(node, acl), ADMIN),
    ]:
        allowed = needs == -1 or granted & needs
        assert me.err(request) == (Err.OK if allowed else Err.NO_AUTH), Op(request.op)
    assert me.ok(multi(check(node)))[0][1] == (Err.OK if granted & READ else Err.NO_AUTH)


@pytest.mark.unlike_3_8
def test_exists_needs_read_on_a_node_that_exists(me, node):
    me.ok(set_acl(node, [(WRITE, "world", "anyone")]))
    assert me.err(exists(node)) == Err.NO_AUTH
    assert me.err(exists(f"{node}/absent")) == Err.NO_NODE


def test_an_identity_belongs_to_the_connection(rig, server, me, node):
    me.ok(set_acl(node, [(ALL, "digest", ALICE)]))
    me.ok(auth("alice:wrong"))
    assert me.err(set_data(node)) == Err.NO_AUTH
    me.send(auth("alice:secret"), set_data(node), get(node))
    assert [me.receive().err for _ in range(3)] == [Err.OK] * 3

    resumed = rig.session(server, session=me.session, password=me.password)
    assert resumed.err(get(node)) == resumed.err(set_data(node)) == Err.NO_AUTH


@pytest.mark.parametrize(
    ("network", "matches"),
    [("127.0.0.1", True), ("127.9.9.9/8", True), ("0.0.0.0/0", True), ("127.0.0.2/32", False)],
)
def test_ip_matches_the_peers_address(me, node, network, matches):
    me.ok(set_acl(node, [(ALL, "ip", network)]))
    assert me.err(get(node)) == me.err(set_data(node)) == (Err.OK if matches else Err.NO_AUTH)


def test_the_auth_scheme_stands_for_every_identity_held(me, node):
    assert me.err(set_acl(node, [(ALL, "auth", "")])) == Err.INVALID_ACL
    me.ok(auth("alice:secret"))
    me.ok(auth("bob:pass:word"))
    me.ok(set_acl(node, [(ALL, "auth", "ignored")]))
    assert sorted(me.ok(get_acl(node))[0]) == [(ALL, "digest", ALICE), (ALL, "digest", BOB)]
    identities = [("digest", "alice"), ("digest", "bob"), ("ip", "127.0.0.1")]
    assert me.ok(Request(Op.WHO_AM_I)) == identities


@pytest.mark.parametrize(
    ("scheme", "id_"),
    [
        ("unknown", "x"),
        ("super", ""),
        ("world", "someone"),
        ("digest", "no-colon"),
        ("digest", "too:many:colons"),
        ("ip", "host.example"),
        ("ip", "127.0.0.1/33"),
    ],
)
def test_a_malformed_entry_is_refused(me, node, scheme, id_):
    acl = [*OPEN, (ALL, scheme, id_)]
    assert me.err(set_acl(node, acl)) == me.err(create(f"{node}/a", acl=acl)) == Err.INVALID_ACL


def test_entries_keep_their_order_without_duplicates(me, other, node):
    acl = [(READ, "digest", ALICE), *OPEN, (0, "ip", "127.0.0.2")]
    path = me.ok(create(f"{node}/a", acl=acl + acl))
    assert me.ok(get_acl(path))[0] == acl
    assert other.ok(set_data(path)).version == 1


def test_digests_are_hidden_from_those_without_admin(me, other, node):
    me.ok(auth("alice:secret"))
    me.ok(set_acl(node, [(ALL, "digest", ALICE), (READ, "world", "anyone")]))
    assert me.ok(get_acl(node))[0][0] == (ALL, "digest", ALICE)
    assert other.ok(get_acl(node))[0][0] == (ALL, "digest", "alice:x")


def test_an_unknown_auth_scheme_costs_the_connection_and_not_the_session(rig, server, me):
    assert me.err(auth("x", scheme="unknown")) == Err.AUTH_FAILED
    assert me.closes_silently()
    assert rig.session(server, session=me.session, password=me.password).session == me.session


def test_owning_an_ephemeral_does_not_protect_it(me, other, node):
    other.ok(delete(me.ok(create(f"{node}/e", flags=EPHEMERAL, acl=[(ALL, "digest", ALICE)]))))
    assert me.ok(children(node)) == []
