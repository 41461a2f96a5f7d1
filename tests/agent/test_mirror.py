"""A plain mirror: what reaches the disk, and when the service hears of it."""

import json
import os
import shutil
import stat

import pytest

from harness import SOURCE, holds_for, wait_for

MODES = pytest.mark.parametrize("install", ["files", "swap"])


@MODES
def test_bytes_edits_and_deletions_are_mirrored(rig, server, tree, install):
    files = {"a": b"\xef\xbb\xbf x \r\n\xff\0", "empty": b"", "d/e/f": b"deep", "-rf": b"1"}
    tree.update(files)
    agent = rig.agent(server, install=install).start()
    agent.wait_for_files(files)

    before = (agent.dest / "a").stat().st_ino
    tree["a"] = files["a"] = b"edited"
    agent.wait_for_files(files)
    assert (agent.dest / "a").stat().st_ino != before, "a file is replaced, never rewritten"

    del tree["d"], files["d/e/f"]
    agent.wait_for_files(files)
    tree["d"] = files["d"] = b"a file where a directory was"
    agent.wait_for_files(files)
    assert agent.reloads[-1] == files


def test_one_reload_for_a_change_and_none_for_the_same_bytes(rig, server, zk, tree):
    tree.update({"a": b"1", "b": b"1"})
    agent = rig.agent(server).start()
    transaction = zk.transaction()
    transaction.set_data(f"{SOURCE}/a", b"2")
    transaction.set_data(f"{SOURCE}/b", b"2")
    transaction.commit()
    agent.wait_for_files({"a": b"2", "b": b"2"})
    tree["a"] = b"2"
    wait_for(lambda: agent.metrics()("paddock_agent_fetches_total") == 5)
    assert agent.stop() == 0
    agent.start()
    assert agent.reloads == [{"a": b"1", "b": b"1"}, {"a": b"2", "b": b"2"}]


def test_owner_modes_and_allow(rig, server, tree):
    tree.update({"a.conf": b"1", "tls/key": b"2", "notes.txt": b"3"})
    uid = 65534 if os.getuid() == 0 else os.getuid()
    options = {"owner": str(uid), "mode": "0640", "modes": {"tls/*": "0600"}}
    agent = rig.agent(server, allow=["*.conf", "tls/*"], **options).start()
    found = {name: (agent.dest / name).stat() for name in agent.files}
    assert {name: (s.st_uid, stat.S_IMODE(s.st_mode)) for name, s in found.items()} == {
        "a.conf": (uid, 0o640),
        "tls/key": (uid, 0o600),
    }


def test_a_deletion_while_stopped_spares_the_neighbours(rig, server, tree):
    tree.update({"a": b"1", "d/b": b"2"})
    agent = rig.agent(server).start()
    agent.stop()
    (agent.dest / "d/theirs").write_bytes(b"3")
    del tree["d"]
    agent.start()
    assert agent.files == {"a": b"1", "d/theirs": b"3"}


def test_swap_refuses_a_directory_with_other_files(rig, server, tree):
    tree["a"] = b"1"
    agent = rig.agent(server, install="swap")
    agent.dest.mkdir()
    (agent.dest / "theirs").write_bytes(b"2")
    agent.start().wait_for_log("does not own")
    assert agent.files == {"theirs": b"2"}
    (agent.dest / "theirs").unlink()
    agent.wait_for_files({"a": b"1"})


@MODES
def test_local_edits_are_undone_with_no_server(rig, server, tree, install):
    files = {"a": b"1", "d/b": b"2"}
    tree.update(files)
    agent = rig.agent(server, install=install).start()
    server.kill()
    damages = [
        lambda: (agent.dest / "a").write_bytes(b"local"),
        lambda: (agent.dest / "d/b").chmod(0o666),
        lambda: (agent.dest / "d").rename(agent.home / "taken"),
        lambda: (agent.dest / "d/b").unlink(),
        lambda: shutil.rmtree(agent.dest),
        lambda: (agent.dest / "d/b").write_bytes(b"again"),
    ]
    for damage in damages:
        before = agent.metrics()("paddock_agent_drift_repairs_total")
        # A damage takes several system calls, and a repair must not begin between them.
        agent.freeze()
        damage()
        agent.thaw()
        wait_for(lambda n=before: agent.metrics()("paddock_agent_drift_repairs_total") > n)
        agent.wait_for_files(files)
        assert stat.S_IMODE((agent.dest / "d/b").stat().st_mode) == 0o644


def test_no_name_or_data_leads_outside_dest_or_into_a_shell(rig, server, zk, tree):
    outside = rig.new_directory("outside")
    (outside / "target").write_bytes(b"untouched")
    files = {"$(touch ran)": b"`touch ran`", "{staged}": b"{staged}", "...": b"", "link": b"new"}
    tree.update(files | {"n" * 300: b"too long", ".paddock-work": b"reserved"})
    zk.create(f"{SOURCE}/ephemeral", b"ignored", ephemeral=True)
    agent = rig.agent(server)
    agent.dest.mkdir()
    (agent.dest / "link").symlink_to(outside / "target")
    agent.start().wait_for_files(files)

    (agent.dest / "door").symlink_to(outside)
    tree["door/target"] = b"through the link"
    agent.wait_for_log("is in the way")
    assert [(p.name, p.read_bytes()) for p in outside.iterdir()] == [("target", b"untouched")]
    assert not list(rig.directory.rglob("ran"))


def test_a_change_to_one_file_of_many_fetches_and_rewrites_one(rig, server, zk, tree):
    tree["0"] = b"0"
    for created in [zk.create_async(f"{SOURCE}/{n}", b"%d" % n) for n in range(1, 400)]:
        created.get()
    agent = rig.agent(server, check=None, command=None).start()
    inodes = {path.name: path.stat().st_ino for path in agent.dest.iterdir()}
    tree["7"] = b"new"
    wait_for(lambda: (agent.dest / "7").read_bytes() == b"new")
    agent.wait_for_state("ok")
    assert [p.name for p in agent.dest.iterdir() if p.stat().st_ino != inodes[p.name]] == ["7"]
    assert agent.metrics()("paddock_agent_fetches_total") == 401


def test_the_host_is_listed_while_its_agent_runs(rig, server, zk):
    agent = rig.agent(server)
    agent.settings["labels"] = {"rack": "r1"}
    node = f"/paddock/v1/hosts/{agent.host}"
    agent.start()
    first = wait_for(lambda: zk.exists(node)).ephemeralOwner
    assert json.loads(zk.get(node)[0])["labels"] == {"rack": "r1"}

    agent.kill()
    agent.start()
    wait_for(lambda: zk.exists(node).ephemeralOwner != first, "a node of its own", timeout=5)
    zk.delete(node)
    wait_for(lambda: zk.exists(node), "the node to be made again")
    agent.stop()
    assert not zk.exists(node)


def test_two_agents_with_one_name_do_not_fight(rig, server, zk):
    first, second = rig.agent(server).start(), rig.agent(server)
    node = f"/paddock/v1/hosts/{first.host}"
    wait_for(lambda: zk.exists(node))
    second.settings["host"] = first.host
    second.start()
    first.wait_for_log("give each host its own name")
    made = zk.exists(node).czxid
    holds_for(lambda: zk.exists(node).czxid == made, 0.3)
