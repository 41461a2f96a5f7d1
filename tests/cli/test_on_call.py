"""The questions of whoever is on call, asked with the CLI about real clients."""

import json
import math
import os
import pty
import re
import socket
import subprocess
import threading

import pytest

from cli.trouble import deadlock, queue_for, session_of
from harness import program, wait_for


@pytest.fixture
def server(rig):
    return rig.paddock({"tickTime": 500})


def until_it_says(paddock, text, *words):
    def says():
        output = paddock(*words, check=False).stdout
        assert text in output
        return output

    return wait_for(says, f"{text!r} from {words}")


def test_who_holds_and_who_waits(rig, server, paddock):
    holder, first, second = (rig.kazoo(server) for _ in range(3))
    held = queue_for(holder, "/locks/orders", "web-1\x1b[2J")
    queue_for(first, "/locks/orders", "web-2")
    queue_for(second, "/locks/orders", "web-3")
    token = holder.exists(f"/locks/orders/{held.node}").czxid

    title, holds, *waits = paddock("locks").stdout.splitlines()
    assert title == "/locks/orders  mutex"
    assert re.match(rf"  holds .* {session_of(holder)} .* token {token} +web-1\\u", holds)
    assert [line.split()[-1] for line in waits] == ["web-2", "web-3"]
    assert json.loads(paddock("locks", "--json").stdout)[0]["holders"][0]["token"] == token
    assert paddock("locks", "no such & lock").stdout.startswith("No locks")

    held.release()
    assert f"released  {token}" in until_it_says(paddock, "released", "locks", "--history")


def test_a_deadlock_is_shown_and_evicting_a_session_ends_it(rig, server, paddock):
    said = paddock("doctor").stdout
    # On a busy disk, doctor is right to warn of a slow sync, but of nothing else.
    if "to sync its log" in said:
        assert server.status()["slowest_sync_seconds"] > 0.25 and said.count("->") == 1
    else:
        assert said.startswith("Nothing is wrong: 1 server")
    one, other = deadlock(rig, server, ["/locks/a", "/locks/b"])
    evicted = session_of(one)
    assert f"for /locks/b, held by {session_of(other)}" in paddock("locks").stdout
    doctor = paddock("doctor", check=False)
    assert doctor.returncode == 1
    assert "Suspected deadlock" in doctor.stdout and "paddock session evict 0x" in doctor.stdout

    paddock("session", "evict", evicted)
    wait_for(lambda: paddock("doctor", check=False).returncode == 0)
    shown = paddock("session", "show", evicted).stdout
    assert "evicted" in shown and "Locks lost: 1\n  /locks/a\n" in shown


def test_a_session_that_lost_the_reply_to_its_create_is_flagged(paddock, zk):
    for _ in range(2):
        zk.create("/locks/lost/lock-", ephemeral=True, sequence=True, makepath=True)
    assert "queued behind itself" in paddock("locks").stdout
    until_it_says(paddock, "queued behind itself for /locks/lost", "doctor")


def test_a_killed_holder_shows_as_disconnected_until_it_expires(paddock, start):
    holder = start("lock", "/locks/job", "--session-timeout", "6s", "--", "sleep", "300")
    until_it_says(paddock, "/locks/job", "locks")
    holder.kill()
    shown = until_it_says(paddock, "disconnected, expires in", "locks")
    assert 0 < float(re.search(r"expires in ([\d.]+)s", shown)[1]) <= 7
    assert "which is disconnected" in paddock("doctor").stdout
    ended = until_it_says(paddock, "expired: its socket closed", "sessions", "--ended")
    assert "1 lock, 1 ephemeral" in ended


def test_a_frozen_client_nears_expiry_and_then_ends_as_silent(paddock, start):
    client = start("create", "-e", "/member", "--session-timeout", "6s")
    client.wait_for_log("Keeping")
    client.freeze()
    until_it_says(paddock, "near expiry", "sessions")
    until_it_says(paddock, "went silent with its socket open", "sessions", "--ended")


def test_a_session_shows_its_identity_and_a_watch_leak_is_found(rig, server, paddock):
    leaker = rig.kazoo(server, auth_data=[("digest", "alice:s3cret")])
    leaker.get_children("/", watch=lambda _: None)
    for answer in [leaker.exists_async(f"/n{n}", watch=lambda _: None) for n in range(10_000)]:
        answer.get()
    listed = paddock("sessions").stdout
    assert "10001 watches" in listed and "digest:alice" in listed and "s3cret" not in listed
    assert re.search(rf"10001 +10000 +1 +0 +0 +{session_of(leaker)}", paddock("watches").stdout)
    assert f"{session_of(leaker)}" in until_it_says(paddock, "may be a leak", "doctor")


def test_top_follows_changes_and_gives_the_terminal_back(server, paddock, zk):
    near, far = pty.openpty()
    command = [program("paddock"), "--server", server.address, "top", "--interval", "100ms"]
    with subprocess.Popen(command, stdin=far, stdout=far) as top, open(near, "rb", 0) as terminal:
        shown = bytearray()

        def read_until(text):
            while text not in shown:
                shown.extend(terminal.read(4096))

        read_until(b"0 locks held")
        zk.Lock("/locks/seen-live").acquire()
        read_until(b"/locks/seen-live")
        os.write(near, b"q")
        read_until(b"\x1b[?1049l")
    os.close(far)
    assert top.returncode == 0
    assert "/locks/seen-live" in paddock("top").stdout


def test_mntr_from_an_idle_server_has_plain_names_and_finite_numbers(server):
    values = dict(line.split("\t") for line in server.word("mntr").splitlines())
    assert all(re.fullmatch(r"zk_[a-z0-9_]+", name) for name in values)
    del values["zk_version"], values["zk_server_state"]
    values.pop("zk_peer_state", None)
    assert "zk_znode_count" in values
    assert all(math.isfinite(float(value)) for value in values.values())


def test_the_http_port_is_found_or_given(rig, server, paddock, zk):
    off = rig.paddock({"admin.enableServer": "false"})
    assert "admin.enableServer" in rig.cli(off, "locks", check=False).stderr
    assert session_of(zk) in rig.cli(off, "sessions", "--http", server.url).stdout
    off.kill()
    assert (
        session_of(zk) in paddock("sessions", "--server", f"{off.address},{server.address}").stdout
    )
    doctor = rig.cli(off, "doctor", check=False)
    assert doctor.returncode == 1 and f"no server answers at {off.address}" in doctor.stdout


def test_advice_is_given_once_when_no_server_answers(paddock, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        silent, closed = (f"127.0.0.1:{one.getsockname()[1]}" for one in (listener, bound))
        for words in [
            ["locks", "--server", silent],
            ["locks", "--server", f"{closed},{silent}"],
            ["locks", "--http", closed],
            ["support-bundle", "--server", f"{closed},{silent}", tmp_path / "bundle.tar"],
            ["support-bundle", "--http", silent, tmp_path / "bundle.tar"],
        ]:
            done = paddock(*words, check=False)
            assert done.returncode == 1 and done.stderr.count("that the server runs") == 1
            assert all(server in done.stderr for server in words[2].split(","))
        doctor = paddock("doctor", "--http", closed, check=False)
    assert "Check --http" in doctor.stdout and "the server runs" not in doctor.stdout


def test_an_http_port_out_of_reach_names_the_setting(rig, paddock):
    """As through a tunnel to the client port of a server whose HTTP is on its own loopback."""
    with socket.create_server(("127.0.0.1", 0)) as tunnel, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))

        def answer_padk():
            with tunnel.accept()[0] as client:
                client.recv(4)
                client.sendall(b'{"http":"127.0.0.1:%d"}' % closed.getsockname()[1])

        threading.Thread(target=answer_padk, daemon=True).start()
        done = paddock("locks", "--server", f"127.0.0.1:{tunnel.getsockname()[1]}", check=False)
    assert done.returncode == 1 and "admin.serverAddress" in done.stderr


def test_evicting_needs_the_right_token(server, paddock, zk, tmp_path):
    evict = ["session", "evict", session_of(zk), "--token-file", tmp_path / "token"]
    (tmp_path / "token").write_text("wrong")
    assert "refused the admin token" in paddock(*evict, check=False).stderr
    assert session_of(zk) in paddock("sessions").stdout
    (tmp_path / "token").write_text(f"\ufeff{server.token_file.read_text().strip()} \r\n")
    assert paddock(*evict).stdout.startswith("Evicted")
