"""What goes wrong between the servers and the disk."""

import os
import shutil
import stat
import threading
import time
from pathlib import Path

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_digest_acl

from harness import SOURCE, Paddock, Tree, holds_for, program, wait_for

MODES = pytest.mark.parametrize("install", ["files", "swap"])


def test_restarts_and_elections_change_no_file_and_reload_nothing(rig):
    cluster = rig.cluster()
    tree = Tree(rig.kazoo(cluster))
    tree["a"] = b"1"
    agents = [rig.agent(cluster).launch() for _ in range(20)]
    for agent in agents:
        agent.wait_for_files({"a": b"1"})
    inodes = [(agent.dest / "a").stat().st_ino for agent in agents]
    for _ in range(2):
        cluster.leader().restart()
    cluster.kill()
    agents[0].stop()
    agents[0].launch()
    holds_for(lambda: agents[0].files == {"a": b"1"}, 1)
    cluster.start()
    wait_for(lambda: all(agent.metrics()("paddock_agent_connected") for agent in agents))
    assert [(agent.dest / "a").stat().st_ino for agent in agents] == inodes
    Tree(rig.kazoo(cluster))["a"] = b"2"
    for agent in agents:
        agent.wait_for_files({"a": b"2"})
        assert agent.reloads == [{"a": b"1"}, {"a": b"2"}]


def test_a_read_that_is_cut_leaves_the_old_generation(rig, server, zk, tree):
    old, new = ({str(n): bytes([byte]) * 200_000 for n in range(30)} for byte in b"ab")
    tree.update(old)
    proxy = rig.proxy(server)
    agent = rig.agent(proxy, settle="0s").start()
    proxy.cut()
    tree.update(new)
    proxy.heal()
    for _ in range(10):
        time.sleep(0.03)
        proxy.reset()
    agent.wait_for_files(new)
    assert agent.reloads == [old, new]


def test_a_child_that_cannot_be_read_holds_the_files_and_is_named(rig, server, zk, tree):
    tree.update({"a": b"1", "b": b"1"})
    agent = rig.agent(server).start()
    zk.add_auth("digest", "ops:secret")
    zk.create(f"{SOURCE}/private", b"x", [make_digest_acl("ops", "secret", all=True)])
    tree["a"] = b"2"
    wait_for(lambda: f"read {SOURCE}/private" in rig.cli(server, "status", SOURCE).stdout)
    assert (agent.state, agent.files) == ("held", {"a": b"1", "b": b"1"})
    zk.set_acls(f"{SOURCE}/private", OPEN_ACL_UNSAFE)
    agent.wait_for_files({"a": b"2", "b": b"1", "private": b"x"})


@pytest.mark.parametrize("outage", ["a lost connection", "an expired session"])
def test_an_edit_made_during_an_outage_arrives_and_so_does_the_next(rig, server, zk, tree, outage):
    tree["a"] = b"1"
    proxy = rig.proxy(server)
    agent = rig.agent(proxy)
    agent.settings["session_timeout"] = "2s"
    agent.start()
    wait_for(lambda: zk.exists(f"/paddock/v1/hosts/{agent.host}"))
    if outage == "a lost connection":
        proxy.cut()
        tree["a"] = b"2"
        proxy.reset()
        proxy.heal()
    else:
        agent.freeze()
        wait_for(lambda: not zk.get_children("/paddock/v1/hosts"))
        tree["a"] = b"2"
        agent.thaw()
    agent.wait_for_files({"a": b"2"})
    tree["a"] = b"3"
    agent.wait_for_files({"a": b"3"})
    wait_for(lambda: zk.get_children("/paddock/v1/hosts") == [agent.host])


@MODES
def test_a_tight_reader_sees_only_whole_versions(rig, server, tree, install):
    versions, seen, done = [b"long" * 100_000, b"short"], set(), threading.Event()
    tree["a"] = versions[1]
    agent = rig.agent(server, install=install, settle="0s", check=None, command=None).start()

    def read():
        while not done.is_set():
            seen.add((agent.dest / "a").read_bytes())

    reader = threading.Thread(target=read)
    reader.start()
    for n in range(20):
        tree["a"] = versions[n % 2]
        wait_for(lambda n=n: (agent.dest / "a").read_bytes() == versions[n % 2], interval=0.005)
    assert reader.is_alive()
    done.set()
    reader.join()
    assert seen == set(versions)


@MODES
def test_dest_on_a_disk_of_its_own_that_fills_up(rig, server, tree, install):
    old, new = {"a": b"1", "b": b"1"}, {"a": b"2" * 500_000, "b": b"2"}
    tree.update(old)
    agent = rig.agent(server, install=install, settle="300ms")
    (disk := agent.home / "disk").mkdir()
    agent.mirror["dest"] = disk / "dest"
    agent.mirror["command"] = None
    mount = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    agent.argv = ["unshare", "-rm", "sh", "-c", mount, str(disk), *agent.argv]
    agent.start()
    agent.dest = Path(f"/proc/{agent.pid}/root{disk}/dest")
    filler = agent.dest.with_name("filler")
    filler.write_bytes(bytes(1_900_000))
    tree.update(new)
    agent.wait_for_log("No space left")
    # Each retry stages its files inside dest for a moment, so only the old names are looked at.
    holds_for(lambda: all((agent.dest / name).read_bytes() == old[name] for name in old), 1)
    wait_for(lambda: agent.files == old)
    filler.unlink()
    agent.wait_for_files(new)


def test_a_mode_is_never_more_open_even_while_staged(rig, server, tree):
    tree["key"] = b"secret"
    agent = rig.agent(server, mode="0440", command=None)
    seen = agent.home / "modes"
    agent.mirror["check"] = ["sh", "-c", 'stat -c %a "$0/key" >"$1"', "{staged}", seen]
    agent.argv = ["sh", "-c", 'umask 0; exec "$@"', "sh", *agent.argv]
    agent.start()
    assert seen.read_text() == "440\n"
    state = agent.home / "state"
    for copy in (path for path in state.rglob("*") if path.is_file()):
        modes = [stat.S_IMODE(path.stat().st_mode) for path in [copy, *copy.parents]]
        assert b"secret" not in copy.read_bytes() or any(mode & 0o007 == 0 for mode in modes[:4])
    assert stat.S_IMODE((agent.dest / "key").stat().st_mode) == 0o440


def test_an_unknown_owner_is_an_error_and_nothing_is_written(rig, server, tree):
    tree["a"] = b"1"
    agent = rig.agent(server, owner="nobody-of-that-name").launch()
    agent.wait_for_log("nobody-of-that-name")
    assert not agent.dest.exists() or agent.files == {}


def test_a_subtree_that_appears_later_is_mirrored(rig, server, tree):
    agent = rig.agent(server).start()
    assert agent.state == "held"
    tree["a"] = b"1"
    agent.wait_for_files({"a": b"1"})


@pytest.mark.parametrize("loss", ["wiped", "restored"])
def test_files_are_held_when_the_ensemble_goes_back_in_time(rig, loss):
    server, backup = rig.server(Paddock).start(), rig.directory / "backup"
    tree = Tree(rig.kazoo(server))
    tree["a"] = b"old"
    rig.cli(server, "backup", backup)
    for _ in range(50):
        tree["a"] = b"new"
    agent = rig.agent(server)
    agent.settings["session_timeout"] = "2s"
    agent.start()
    server.kill()
    shutil.rmtree(server.data_dir)
    if loss == "restored":
        rig.run(program("paddock"), "restore", backup, server.data_dir)
    zk = rig.kazoo(server.start())
    agent.wait_for_state("held")
    wait_for(lambda: zk.exists(f"/paddock/v1/hosts/{agent.host}"))
    assert agent.reloads == [agent.files] == [{"a": b"new"}]
    Tree(zk)["a"] = b"old"
    holds_for(lambda: agent.files == {"a": b"new"}, 0.5)
    rig.cli(server, "accept", SOURCE)
    agent.wait_for_files({"a": b"old"})


def test_a_mass_deletion_is_held_until_accepted(rig, server, zk, tree):
    files = dict.fromkeys("abcde", b"1")
    tree.update(files)
    agent = rig.agent(server).start()
    deletion = zk.transaction()
    for name in "abc":
        deletion.delete(f"{SOURCE}/{name}")
    deletion.commit()
    agent.wait_for_log("removed 3 of 5")
    assert agent.files == files
    rig.cli(server, "accept", SOURCE)
    agent.wait_for_files({"d": b"1", "e": b"1"})


@MODES
def test_sigkill_at_every_step_of_an_apply(rig, server, tree, install):
    """The agent dies at its first sync or rename, then at its second, until it gets through."""
    library = rig.directory / "die_at.so"
    source = Path(__file__).with_name("die_at.c")
    rig.run("cc", "-Wall", "-Werror", "-shared", "-fPIC", "-o", library, source)

    def revision(n):
        return {"a": b"%d" % n, "d/b": b"%d" % n, f"only-in-{n % 2}": b""}

    tree.update(revision(0))
    agent = rig.agent(server, install=install).start()
    for step in range(1, 60):
        agent.stop()
        tree.update(revision(step))
        del tree[f"only-in-{(step - 1) % 2}"]
        agent.env = {"LD_PRELOAD": str(library), "DIE_AT": str(step)}
        agent.launch()
        wait_for(lambda: not agent.running or agent.state == "ok")
        if agent.running:
            break
        agent.wait()
        agent.env = {}
        agent.start().wait_for_files(revision(step))
        assert agent.reloads[-1] == revision(step)
    else:
        pytest.fail("the apply never got through")
    assert all(files in map(revision, range(step + 1)) for files in agent.reloads)
    assert sorted(os.listdir(agent.dest)) == ["a", "d", f"only-in-{step % 2}"]
    assert step > 5


@pytest.mark.slow
def test_memory_and_watches_stay_flat_over_100_000_changes(rig, server, zk, tree):
    tree["a"] = b"0"
    agent = rig.agent(server, settle="0s", check=None, command=None).start()
    marks = []
    for batch in range(100):
        edits = [zk.set_async(f"{SOURCE}/a", b"%d" % n) for n in range(1000)]
        edits[-1].get()
        tree["a"] = last = b"end of %d" % batch
        agent.wait_for_files({"a": last})
        marks.append((agent.memory_bytes("RssAnon"), server.api("watches")["total"]))
    assert {watches for _, watches in marks} == {marks[0][1]}
    assert marks[-1][0] < marks[10][0] + (2 << 20)
