"""kazoo and its recipes."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from kazoo.client import KazooState
from kazoo.exceptions import BadVersionError, NoAuthError, RolledBackError
from kazoo.recipe.cache import TreeCache
from kazoo.security import CREATOR_ALL_ACL

from harness import wait_for


def test_a_chroot_with_auth_and_transactions(rig, server, zk):
    zk.create("/app")
    app = rig.kazoo(f"{server.address}/app", auth_data=[("digest", "alice:secret")])
    transaction = app.transaction()
    transaction.create("/a", b"1", acl=CREATOR_ALL_ACL)
    transaction.create("/b-", sequence=True)
    assert transaction.commit() == ["/a", "/b-0000000001"]
    with pytest.raises(NoAuthError):
        zk.get("/app/a")

    transaction = app.transaction()
    transaction.delete("/a")
    transaction.check("/", 3)
    assert [type(result) for result in transaction.commit()] == [RolledBackError, BadVersionError]
    assert app.get("/a")[0] == b"1"


def test_watchers_and_the_tree_cache_follow_changes_across_a_reconnect(rig, server, zk):
    link = rig.proxy(server)
    client = rig.kazoo(link)
    zk.create("/app/db", b"0", makepath=True)
    data, members = [], []
    client.DataWatch("/app/db", lambda value, _: data.append(value))
    client.ChildrenWatch("/app", lambda names: members.append(sorted(names)))
    cache = TreeCache(client, "/app")
    cache.start()
    wait_for(lambda: cache.get_data("/app/db"))
    for value in (b"1", b"2"):
        zk.set("/app/db", value)
        zk.create(f"/app/{value.decode()}")
        wait_for(lambda value=value: data[-1] == value == cache.get_data("/app/db").data)
        link.reset()
    wait_for(lambda: members[-1] == ["1", "2", "db"])


def test_a_lock_keeps_a_careless_counter_right(rig, server, zk):
    zk.create("/count", b"0")

    def count(client):
        for _ in range(10):
            with client.Lock("/lock"):
                value = int(client.get("/count")[0])
                time.sleep(0.001)
                client.set("/count", str(value + 1).encode())

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(count, [rig.kazoo(server) for _ in range(6)]))
    assert zk.get("/count")[0] == b"60"


def test_counter_queue_and_party(rig, server, zk):
    other = rig.kazoo(server)
    counter = zk.Counter("/counter")
    counter += 5
    assert other.Counter("/counter").value == 5

    zk.LockingQueue("/jobs").put_all([b"first", b"second"])
    jobs = other.LockingQueue("/jobs")
    assert (jobs.get(10), jobs.consume(), jobs.get(10)) == (b"first", True, b"second")

    other.Party("/party", "other").join()
    assert list(zk.Party("/party")) == ["other"]
    other.stop()
    assert list(zk.Party("/party")) == []


def test_a_client_that_was_cut_off_learns_that_its_session_expired(rig, server_kind):
    server = rig.server(server_kind, {"tickTime": 200}).start()
    link = rig.proxy(server)
    client, observer = rig.kazoo(link, timeout=2), rig.kazoo(server)
    states = queue.Queue()
    client.add_listener(states.put)
    client.create("/mine", ephemeral=True)
    link.cut()
    wait_for(lambda: not observer.exists("/mine"))
    link.heal()
    seen = [states.get(timeout=60) for _ in range(3)]
    assert seen == [KazooState.SUSPENDED, KazooState.LOST, KazooState.CONNECTED]
