"""What a push takes from a directory, writes into the tree and keeps."""

import json
import os

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_acl, make_digest_acl

from fleet.site import V1, V2
from harness import SOURCE, files_in, holds_for, wait_for

BASE = "/paddock/v1/sets/%2Fconfig%2Fapp"


def test_bytes_stay_and_clutter_is_left_out(site):
    files = {"bom": b"\xef\xbb\xbf a \r\n\r\n\xff", "empty": b"", ".hidden": b"1", "-rf/é x": b"2"}
    site.push(files | {".git/HEAD": b"", "a~": b"", ".a.swp": b"", "#a#": b""})
    assert site.tree.leaves() == files
    site.cli("pull", SOURCE, copy := site.rig.directory / "copy")
    assert files_in(copy) == files
    assert "Nothing to push" in site.cli("push", copy, SOURCE)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.symlink_to("app.conf"),
        lambda file: file.write_bytes(bytes(1_000_001)),
        os.mkfifo,
    ],
    ids=["symlink", "oversized", "fifo"],
)
def test_an_unfit_file_is_refused_by_name_before_anything_is_written(site, spoil):
    spoil((folder := site.folder(V1)) / "unfit")
    assert "unfit" in site.cli("push", folder, SOURCE, exits=1)
    assert site.zk.get_children("/") == ["zookeeper"]


def test_files_and_directories_change_places(either_site):
    [agent] = either_site.hosts(1, {"a": b"1", "b/c/d": b"2", "gone/e": b"3"})
    for files in [{"a/x": b"1", "b": b"", "large": bytes(1_000_000)}, {"a": b"", "b/c": b"2"}]:
        either_site.push(files)
        assert either_site.tree.leaves() == agent.files == files
        wait_for(lambda: len(os.listdir(agent.dest)) == len(files))  # noqa: B023


def test_a_dry_run_and_a_plain_push_say_what_will_happen(site):
    agents = site.hosts(3)
    before = site.zk.exists(BASE + "/blobs").pzxid
    said = site.push(V2 | {"new": b""}, "--dry-run")
    assert "2 changed, 1 added" in said and "Waves of 1, 1, 1" in said and "bakes for 30s" in said
    plan = json.loads(site.push(V2, "--dry-run", "--json", "--canary", agents[2].host))
    assert plan["waves"][0] == [agents[2].host]
    assert site.zk.exists(BASE + "/blobs").pzxid == before and site.tree.leaves() == V1
    site.push(V2, "--canary", "nobody", exits=1)
    site.push(V2, "--waves", "0", exits=2)
    assert [host["host"] for host in json.loads(site.cli("hosts", "--json"))] == plan_hosts(plan)


def plan_hosts(plan):
    return sorted(host for wave in plan["waves"] for host in wave)


def test_with_every_host_offline_only_now_writes(site):
    [agent] = site.hosts(1)
    agent.stop()
    assert "offline" in site.push(V2, exits=1)
    site.push(V2, "--now")
    agent.start().wait_for_files(V2)


def test_diff_pull_and_rollback(site):
    site.tree.update({"a": b"one\ntwo\n", "old": b"x\n"})
    new = {"a": b"one\n2\n", "binary": b"\xff"}
    shown = site.cli("diff", site.folder(new), SOURCE)
    assert "-two\n+2\n" in shown and "Binary" in shown and "--- a/old\n+++ /dev/null" in shown
    site.push(new, "-m", "why \x1b[2J")
    assert "why \\u{1b}[2J" in site.cli("history", SOURCE)

    folder = site.folder(new)
    site.cli("pull", SOURCE, folder, "--revision", "r1", exits=4)
    assert files_in(folder) == new
    site.cli("pull", SOURCE, folder, "--revision", "r1", "--force")
    site.cli("rollback", SOURCE, "r1")
    assert site.tree.leaves() == files_in(folder) == {"a": b"one\ntwo\n", "old": b"x\n"}
    assert "no revision r9" in site.cli("rollback", SOURCE, "9", exits=1)


def test_sets_do_not_nest(site):
    site.push(V1)
    assert "do not nest" in site.cli("push", site.folder(V2), f"{SOURCE}/conf.d", exits=1)


def test_only_fifty_revisions_and_their_blobs_are_kept(site):
    for n in range(55):
        site.push({"a": b"%d" % n})
    assert [line["revision"] for line in site.json("history")] == list(range(55, 5, -1))
    assert len(site.zk.get_children(BASE + "/blobs")) <= 50 * 3 + 4
    site.cli("rollback", SOURCE, "r6")
    assert site.tree.leaves() == {"a": b"5"}


def test_metadata_is_no_way_round_the_trees_acl(site):
    ops = make_digest_acl("ops", "secret", all=True)
    public = [ops, make_acl("world", "anyone", read=True)]
    site.zk.add_auth("digest", "ops:secret")
    site.zk.create(SOURCE, acl=public, makepath=True)
    site.env = {"PADDOCK_AUTH": "ops:secret"}
    [agent] = site.hosts(1)
    assert site.zk.get_acls(f"{SOURCE}/conf.d/site.conf")[0] == public

    push = site.begin_push(V2)
    push.kill()
    trial, _ = site.zk.get(BASE + "/head")
    site.cli("rollout", "abort", SOURCE)
    agent.wait_for_files(V1)
    site.zk.delete(BASE + "/head")
    site.zk.create(BASE + "/head", trial, OPEN_ACL_UNSAFE)
    agent.wait_for_log("can write it but not the source")
    holds_for(lambda: agent.files == V1, 0.3)

    agent.stop()
    site.zk.create(f"{SOURCE}/private", acl=[ops])
    site.zk.create(f"{SOURCE}/private/key", b"old secret", [ops])
    site.push(V1 | {"private/key": b"new secret", "private/more": b"another secret"}, "--now")
    blobs = [f"{BASE}/blobs/{name}" for name in site.zk.get_children(BASE + "/blobs")]
    secret = [site.zk.get_acls(blob)[0] for blob in blobs if b"secret" in site.zk.get(blob)[0]]
    assert secret == [[ops]] * 3
