"""The commands on znodes, checked against what kazoo sees."""

import base64
import contextlib
import json
import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Paddock, free_port, program, wait_for


def test_a_znode_from_create_to_rm(paddock, zk):
    assert paddock("create", "/mytest", "znode_content").stdout == "/mytest\n"
    assert zk.get("/mytest")[0] == b"znode_content"
    paddock("set", "/mytest", "-5")
    assert paddock("get", "/mytest").stdout == "-5"
    assert "mytest" in paddock("ls", "/").stdout.splitlines()
    assert "dataVersion = 1" in paddock("stat", "/mytest").stdout
    found = json.loads(paddock("get", "/mytest", "--json").stdout)
    assert (found["data"], found["mzxid"]) == ("-5", zk.exists("/mytest").mzxid)
    paddock("rm", "/mytest")
    assert not zk.exists("/mytest")


def test_any_bytes_go_in_and_come_out_unchanged(paddock, zk, tmp_path):
    data = b"\xef\xbb\xbf" + bytes(range(256)) + b"\r\n"
    paddock("create", "/bytes", "-", input=data, text=False)
    assert zk.get("/bytes")[0] == paddock("get", "/bytes", text=False).stdout == data
    (tmp_path / "file").write_bytes(data * 2)
    paddock("set", "/bytes", "--file", tmp_path / "file")
    found = json.loads(paddock("--json", "get", "/bytes").stdout)
    assert base64.b64decode(found["data_base64"]) == data * 2


def test_data_cannot_drive_a_terminal(server, zk):
    zk.create("/escapes", b"\x1b]0;owned\x07one\ntwo")
    near, far = pty.openpty()
    command = [program("paddock"), "--server", server.address, "get", "/escapes"]
    subprocess.run(command, stdout=far, check=True)
    os.close(far)
    shown = b""
    # A terminal hands its output over in pieces, and ends it with an error.
    with open(near, "rb") as terminal, contextlib.suppress(OSError):
        while piece := terminal.read1():
            shown += piece
    assert shown == rb"\u{1b}]0;owned\u{7}one" + b"\r\ntwo\r\n"


def test_a_closed_stdout_ends_it_quietly(server):
    reader, writer = os.pipe()
    os.close(reader)
    command = [program("paddock"), "--server", server.address, "ls", "/"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_subtrees_are_drawn_listed_and_deleted(paddock, zk):
    for path in ["/t/a/x", "/t/a/y/z", "/t/a-b", "/t/c/-rf"]:
        paddock("create", "-p", path, "12")
    assert paddock("tree", "/t/").stdout.splitlines() == [
        "/t",
        "├── a",
        "│   ├── x  2 B",
        "│   └── y",
        "│       └── z  2 B",
        "├── a-b  2 B",
        "└── c",
        "    └── -rf  2 B",
    ]
    assert paddock("ls", "-R", "/t/a").stdout.split() == ["/t/a", "/t/a/x", "/t/a/y", "/t/a/y/z"]
    assert json.loads(paddock("ls", "/t", "--json").stdout) == ["a", "a-b", "c"]
    for created in [zk.create_async(f"/t/c/{n}") for n in range(600)]:
        created.get()
    paddock("rm", "-r", "/t")
    assert not zk.exists("/t")


def test_sequential_and_ephemeral_znodes(paddock, start, zk):
    assert paddock("create", "-s", "-p", "/queue/").stdout == "/queue/0000000000\n"
    keeper = start("create", "-e", "-s", "/queue/n-")
    keeper.wait_for_log("Keeping /queue/n-0000000001")
    assert zk.exists("/queue/n-0000000001").ephemeralOwner
    assert keeper.stop() == 0
    assert zk.get_children("/queue") == ["0000000000"]


def test_acls_and_digest_authentication(paddock, tmp_path):
    secret = tmp_path / "secret"
    secret.write_bytes(b"\xef\xbb\xbfalice:s3cret \r\n")
    paddock("create", "/private", "hidden", "auth::cdrwa", "--auth-file", secret)
    assert "permission denied" in paddock("get", "/private", check=False).stderr
    assert "private  (not readable)" in paddock("tree").stdout
    alice = {"PADDOCK_AUTH": "alice:s3cret"}
    assert paddock("acl", "/private", env=alice).stdout.startswith("digest:alice:")
    paddock("acl", "/private", "world:anyone:r", env=alice)
    assert paddock("get", "/private").stdout == "hidden"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("get /absent", 1, "/absent: no such znode"),
        ("create /absent/child", 1, "-p creates it"),
        ("create /full", 1, "already exists"),
        ("rm /full", 1, "-r deletes them"),
        ("rm -r /", 1, "cannot be deleted"),
        ("set -v 7 /full x", 1, "version has changed"),
        ("set /full --file absent.txt", 1, "cannot read absent.txt"),
        ("set /full --file large", 1, "too large"),
        ("create -t 5m /ttl", 1, "extendedTypesEnabled"),
        ("set /full", 2, "required"),
        ("get relative", 2, "must start with /"),
        ("acl /full world:anyone:rx", 2, "'x' is not one of"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(paddock, zk, tmp_path, words, status, message):
    zk.ensure_path("/full/child")
    (tmp_path / "large").write_bytes(bytes(2_000_000))
    done = paddock(*words.split(), check=False)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert zk.exists("/full").version == 0 and zk.exists("/full/child")


def test_the_reason_why_no_server_answers_is_named(rig, paddock):
    closed = f"127.0.0.1:{free_port()}"
    alone = rig.ensemble(Paddock, 3)[0]
    alone.launch()
    wait_for(alone.metrics)
    # With an empty label, the lookup fails without asking a name server.
    unknown = "no..such:2181"
    advice = {
        closed: f"{closed} refused the connection",
        unknown: f"no address was found for {unknown}",
        alone.address: "that a quorum of servers is running",
    }
    for listed in [[closed], [unknown, closed], [closed, alone.address]]:
        servers = ",".join(listed)
        done = paddock("ls", "--server", servers, check=False)
        assert done.returncode == 1 and f"no server answers at {servers}; " in done.stderr
        assert {server for server in advice if advice[server] in done.stderr} == set(listed)


def test_watch_prints_changes_and_survives_a_reconnect(rig, server, start, zk):
    proxy = rig.proxy(server)
    watcher = start("watch", "-r", "-n", "3", "--json", "/watched", via=proxy)
    watcher.wait_for_log("Watching")
    zk.create("/watched", b"one")
    watcher.wait_for_log('"one"')
    proxy.reset()
    watcher.wait_for_log("reconnected")
    zk.create("/watched/child")
    zk.delete("/watched/child")
    assert watcher.wait() == 0
    events = [json.loads(line) for line in watcher.log.splitlines()[1:]]
    assert [(event["event"], event["path"]) for event in events] == [
        ("created", "/watched"),
        ("reconnected", "/watched"),
        ("created", "/watched/child"),
        ("deleted", "/watched/child"),
    ]


def test_ids_are_unique_and_leave_no_nodes(paddock, zk):
    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(lambda _: int(paddock("id", "/ids/orders").stdout), range(24)))
    assert len(set(ids)) == 24
    assert int(paddock("id", "/ids/orders").stdout) > max(ids)
    wait_for(lambda: zk.get_children("/ids/orders") == [])


def test_man_pages_and_completions_cover_the_commands(rig, tmp_path):
    rig.run(program("paddock"), "manpages", tmp_path / "man")
    assert "PADDOCK_FENCING_TOKEN" in (tmp_path / "man/paddock-lock.1").read_text()
    assert "transfer-leader" in rig.run(program("paddock"), "completions", "bash").stdout
