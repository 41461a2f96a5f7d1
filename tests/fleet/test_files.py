"""What a push takes from a directory, writes into the tree and keeps."""

import json
import os

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_acl, make_digest_acl

from fleet.deployment import V1, V2
from harness import SOURCE, files_in, holds_for, wait_for

BASE = "/paddock/v1/sets/%2Fconfig%2Fapp"


def test_bytes_stay_and_clutter_is_left_out(deployment):
    files = {"bom": b"\xef\xbb\xbf a \r\n\r\n\xff", "empty": b"", ".hidden": b"1", "-rf/é x": b"2"}
    deployment.push(files | {".git/HEAD": b"", "a~": b"", ".a.swp": b"", "#a#": b""})
    assert deployment.tree.leaves() == files
    deployment.cli("pull", SOURCE, copy := deployment.rig.directory / "copy")
    assert files_in(copy) == files
    assert "Nothing to push" in deployment.cli("push", copy, SOURCE)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.symlink_to("app.conf"),
        lambda file: file.write_bytes(bytes(1_000_001)),
        os.mkfifo,
    ],
    ids=["symlink", "oversized", "fifo"],
)
def test_an_unfit_file_is_refused_by_name_before_anything_is_written(deployment, spoil):
    spoil((folder := deployment.folder(V1)) / "unfit")
    assert "unfit" in deployment.cli("push", folder, SOURCE, exits=1)
    assert deployment.zk.get_children("/") == ["zookeeper"]


def test_files_and_directories_change_places(either_deployment):
    [agent] = either_deployment.hosts(1, {"a": b"1", "b/c/d": b"2", "gone/e": b"3"})
    for files in [{"a/x": b"1", "b": b"", "large": bytes(1_000_000)}, {"a": b"", "b/c": b"2"}]:
        either_deployment.push(files)
        assert either_deployment.tree.leaves() == agent.files == files
        wait_for(lambda: len(os.listdir(agent.dest)) == len(files))  # noqa: B023


def test_a_dry_run_and_a_plain_push_say_what_will_happen(deployment):
    agents = deployment.hosts(3)
    before = deployment.zk.exists(BASE + "/blobs").pzxid
    said = deployment.push(V2 | {"new": b""}, "--dry-run")
    assert "2 changed, 1 added" in said and "Waves of 1, 1, 1" in said and "bakes for 30s" in said
    plan = json.loads(deployment.push(V2, "--dry-run", "--json", "--canary", agents[2].host))
    assert plan["waves"][0] == [agents[2].host]
    assert deployment.zk.exists(BASE + "/blobs").pzxid == before and deployment.tree.leaves() == V1
    deployment.push(V2, "--canary", "nobody", exits=1)
    deployment.push(V2, "--waves", "0", exits=2)
    assert [host["host"] for host in json.loads(deployment.cli("hosts", "--json"))] == plan_hosts(
        plan
    )


def plan_hosts(plan):
    return sorted(host for wave in plan["waves"] for host in wave)


def test_with_every_host_offline_only_now_writes(deployment):
    [agent] = deployment.hosts(1)
    agent.stop()
    assert "offline" in deployment.push(V2, exits=1)
    deployment.push(V2, "--now")
    agent.start().wait_for_files(V2)


def test_diff_pull_and_rollback(deployment):
    deployment.tree.update({"a": b"one\ntwo\n", "old": b"x\n"})
    new = {"a": b"one\n2\n", "binary": b"\xff"}
    shown = deployment.cli("diff", deployment.folder(new), SOURCE)
    assert "-two\n+2\n" in shown and "Binary" in shown and "--- a/old\n+++ /dev/null" in shown
    deployment.push(new, "-m", "why \x1b[2J")
    assert "why \\u{1b}[2J" in deployment.cli("history", SOURCE)

    folder = deployment.folder(new)
    deployment.cli("pull", SOURCE, folder, "--revision", "r1", exits=4)
    assert files_in(folder) == new
    deployment.cli("pull", SOURCE, folder, "--revision", "r1", "--force")
    deployment.cli("rollback", SOURCE, "r1")
    assert deployment.tree.leaves() == files_in(folder) == {"a": b"one\ntwo\n", "old": b"x\n"}
    assert "no revision r9" in deployment.cli("rollback", SOURCE, "9", exits=1)


def test_sets_do_not_nest(deployment):
    deployment.push(V1)
    assert "do not nest" in deployment.cli(
        "push", deployment.folder(V2), f"{SOURCE}/conf.d", exits=1
    )


def test_only_fifty_revisions_and_their_blobs_are_kept(deployment):
    for n in range(55):
        deployment.push({"a": b"%d" % n})
    assert [line["revision"] for line in deployment.json("history")] == list(range(55, 5, -1))
    assert len(deployment.zk.get_children(BASE + "/blobs")) <= 50 * 3 + 4
    deployment.cli("rollback", SOURCE, "r6")
    assert deployment.tree.leaves() == {"a": b"5"}


def test_metadata_is_no_way_round_the_trees_acl(deployment):
    ops = make_digest_acl("ops", "secret", all=True)
    public = [ops, make_acl("world", "anyone", read=True)]
    deployment.zk.add_auth("digest", "ops:secret")
    deployment.zk.create(SOURCE, acl=public, makepath=True)
    deployment.env = {"PADDOCK_AUTH": "ops:secret"}
    [agent] = deployment.hosts(1)
    assert deployment.zk.get_acls(f"{SOURCE}/conf.d/site.conf")[0] == public

    push = deployment.begin_push(V2, to_be_killed=True)
    push.kill()
    trial, _ = deployment.zk.get(BASE + "/head")
    deployment.cli("rollout", "abort", SOURCE)
    agent.wait_for_files(V1)
    deployment.zk.delete(BASE + "/head")
    deployment.zk.create(BASE + "/head", trial, OPEN_ACL_UNSAFE)
    agent.wait_for_log("can write it but not the source")
    holds_for(lambda: agent.files == V1, 0.3)

    agent.stop()
    deployment.zk.create(f"{SOURCE}/private", acl=[ops])
    deployment.zk.create(f"{SOURCE}/private/key", b"old secret", [ops])
    deployment.push(V1 | {"private/key": b"new secret", "private/more": b"another secret"}, "--now")
    blobs = [f"{BASE}/blobs/{name}" for name in deployment.zk.get_children(BASE + "/blobs")]
    secret = [
        deployment.zk.get_acls(blob)[0] for blob in blobs if b"secret" in deployment.zk.get(blob)[0]
    ]
    assert secret == [[ops]] * 3
