"""Every list has a total and pages, and one item can be asked for exactly."""

import base64
import json

import pytest

from harness.wire import (
    ALL,
    EPHEMERAL,
    EPHEMERAL_SEQUENTIAL,
    auth,
    create,
    delete,
    exists,
    set_acl,
    set_data,
)
from observe.busy import SETTINGS, ask, client, contend, everything, pages, total


@pytest.fixture(scope="module")
def server(module_rig):
    return module_rig.paddock(SETTINGS)


def test_locks_come_in_pages_and_one_is_found_by_its_path(rig, server):
    me = client(rig, server)
    locks = [f"/order/{number}" for number in range(25)]
    me.all_ok([create("/order"), *map(create, locks), *map(contend, locks)])
    me.all_ok([contend("/order/12")] * 1100)
    listed = everything(server, "locks", filter="/order/", limit=7)
    assert sorted(lock["path"] for lock in listed) == sorted(locks)
    assert total(server, "locks", filter="/order/", limit=1) == 25
    assert ask(server, "locks", filter="/order/1/ ").json()[0]["path"] == "/order/1"
    assert [lock["path"] for lock in ask(server, "locks", path="/order/1").json()] == ["/order/1"]
    assert ask(server, "locks", path="/order/99").json() == []
    queue = everything(server, "locks", path="/order/12")
    assert len({waiter["token"] for lock in queue for waiter in lock["waiters"]}) == 1100

    first = rig.cli(server, "locks", "/order/", "-n", "20", "--json")
    assert "Only 20 of 25 are shown" in first.stderr and "--cursor 20" in first.stderr
    rest = rig.cli(server, "locks", "/order/", "--cursor", "20", "--json")
    assert len(json.loads(rest.stdout)) == 5 and not rest.stderr


def test_sessions_and_what_one_owns_come_in_pages(rig, server):
    sessions = [client(rig, server) for _ in range(5)]
    for session in sessions:
        session.ok(auth("paged:password"))
    listed = everything(server, "sessions", filter="PAGED", limit=2)
    assert [one["id"] for one in listed] == [hex(session.session) for session in sessions]

    me = sessions[0]
    paths = [f"/owned-{number:02}" for number in range(30)]
    me.all_ok([create(path, flags=EPHEMERAL) for path in paths])
    me.all_ok([exists(path, watch=True) for path in paths])
    details = list(pages(server, f"sessions/{me.session}", limit=8))
    assert [path for page in details for path in page["ephemeral_paths"]] == paths
    assert [one["path"] for page in details for one in page["watched"]] == paths
    shown = rig.cli(server, "session", "show", hex(me.session), "-n", "8").stdout
    assert shown.count("and 22 more, beyond --limit") == 2


def test_paging_children_skips_none_while_others_are_deleted(rig, server):
    me = client(rig, server)
    names = [f"{number:03}" for number in range(200)]
    me.all_ok([create("/family"), *[create(f"/family/{name}") for name in names]])
    assert ask(server, "tree", path="/family/ ", filter="0").json()["matching_children"] == 119
    seen = []
    for page in pages(server, "tree", path="/family", limit=30):
        seen += page["children"]
        me.ok(delete(f"/family/{page['children'][0]}"))
    assert seen == names


def test_children_whose_names_would_not_fit_in_a_header_are_paged_too(rig, server):
    names = ["a", "b" * 70_000, "c" * 70_000, "d", "e"]
    client(rig, server).all_ok([create("/long"), *[create(f"/long/{name}") for name in names]])
    listed = pages(server, "tree", path="/long", limit=1)
    assert [name for page in listed for name in page["children"]] == names


def test_a_node_has_all_of_its_bytes_and_its_whole_stat(rig, server):
    me = client(rig, server)
    data = bytes(range(256)) * 400
    me.all_ok([create("/bin"), set_data("/bin", data), create("/bin/a", "text\n")])
    me.all_ok([create("/bin/b"), delete("/bin/b"), set_acl("/bin", [(ALL, "world", "anyone")])])
    stat = me.ok(exists("/bin"))
    node = ask(server, "tree", path="/bin", bytes=True).json()
    assert base64.b64decode(node["data_base64"]) == data and not node["is_text"]
    assert (node["cversion"], node["aversion"]) == (3, 1)
    assert (node["pzxid"], node["pzxid_hex"]) == (stat.pzxid, hex(stat.pzxid))
    assert ask(server, "tree", path="/bin/a").json()["is_text"]

    me.all_ok([auth("alice:password"), set_acl("/bin", [(ALL, "auth", "")])])
    assert ask(server, "tree", path="/bin", bytes=True).json()["data_base64"] is None


@pytest.mark.parametrize(
    ("route", "name", "value"),
    [
        ("locks", "offset", "-1"),
        ("locks", "offset", "18446744073709551615"),
        ("sessions", "cursor", "next"),
        ("tree", "cursor", "!"),
        ("handoffs", "cursor", "7"),
        ("handoffs", "since", "yesterday"),
        ("handoffs", "until", "18446744073709551615"),
        ("handoffs", "end", "stolen"),
        ("handoffs", "session", "me"),
        ("lanes", "by", "colour"),
        ("lanes", "since", "9999-01-01T00:00:00Z"),
        ("timeline", "kind", "party"),
        ("search", "type", "file"),
        ("watchers", "path", "relative"),
    ],
)
def test_a_bad_parameter_is_named(server, route, name, value):
    answer = ask(server, route, **{name: value})
    assert answer.status == 400 and name in answer.text


@pytest.mark.parametrize("route", ["locks", "handoffs", "lanes", "timeline", "search", "findings"])
def test_extreme_parameters_are_answered(server, route):
    for extreme in [{"limit": 0, "buckets": 0}, {"since": 0, "until": 1}, {"since": "9999y"}]:
        assert ask(server, route, q="/", offset=1_000_000, **extreme).status == 200


def test_every_holder_of_a_shared_lock_can_be_listed(rig):
    server = rig.paddock()
    name = "/shared/_c_00000000-0000-4000-8000-000000000000-__READ__"
    readers = [create(name, f"reader {n}", EPHEMERAL_SEQUENTIAL) for n in range(1003)]
    rig.session(server).all_ok([create("/shared"), *readers])
    assert "and 3 more that hold it" in rig.cli(server, "locks", "--path", "/shared").stdout
    paged = ["locks", "--path", "/shared", "--holders-offset"]
    assert "and 1 more that hold it" in rig.cli(server, *paged, 2).stdout
    assert "more that hold it" not in rig.cli(server, *paged, 1000).stdout
    rest = rig.cli(server, *paged, 1000, "--json")
    [lock] = json.loads(rest.stdout)
    assert [one["identifier"] for one in lock["holders"]] == [
        f"reader {n}" for n in range(1000, 1003)
    ]
