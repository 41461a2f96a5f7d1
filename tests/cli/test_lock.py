"""`paddock lock` runs a command while it holds a lock, and never for longer."""

import re
import selectors
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import holds_for, wait_for

# Ignores SIGTERM, and leaves a grandchild that has left its session and lost its parent.
STUBBORN = """
trap '' TERM
(setsid sleep 300 & echo $! > orphan)
echo $$ > shell
echo token $PADDOCK_FENCING_TOKEN
sleep 300
"""


def alive(holder, name):
    pid = (holder.log_file.parent / name).read_text().strip()
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def hold(start, path, *options, **where):
    holder = start("lock", path, *options, "--", "sh", "-c", STUBBORN, **where)
    holder.wait_for_log("token")
    return holder


def relay_until_sent(near, far, marker):
    ends = selectors.PollSelector()
    ends.register(near, selectors.EVENT_READ, far)
    ends.register(far, selectors.EVENT_READ, near)
    while True:
        for source, _ in ends.select():
            data = source.fileobj.recv(1 << 16)
            source.data.sendall(data)
            if marker in data:
                return


def test_holders_take_turns_with_growing_tokens(paddock, tmp_path):
    script = "mkdir inside && echo $PADDOCK_FENCING_TOKEN >> tokens && sleep 0.02 && rmdir inside"
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: paddock("lock", "/a/turns", "--", "sh", "-c", script), range(18)))
    tokens = [int(token) for token in (tmp_path / "tokens").read_text().split()]
    assert len(tokens) == 18 and tokens == sorted(set(tokens))


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -9 $$"], 137), (["no-such-program"], 127)],
)
def test_the_commands_status_is_returned_and_the_lock_freed(paddock, zk, command, status):
    assert paddock("lock", "/status", "--", *command, check=False).returncode == status
    assert zk.get_children("/status") == []


def test_the_command_keeps_its_arguments_and_standard_streams(paddock):
    done = paddock("lock", "/io", "--", "sh", "-c", 'cat; echo "$0"', "--json $x", input="in ")
    assert done.stdout == "in --json $x\n"


def test_it_waits_for_another_librarys_holder(paddock, start, zk):
    zk.ensure_path("/shared/1234567890")
    with zk.Lock("/shared"):
        refused = paddock("lock", "/shared", "--wait", "0", "--", "echo", "ran", check=False)
        assert (refused.returncode, refused.stdout) == (75, "")
        waiter = start("lock", "/shared", "--", "echo", "ran")
        [node] = wait_for(lambda: [n for n in zk.get_children("/shared") if "-lock-" in n])
        assert re.fullmatch(r"_c_[0-9a-f-]{36}-lock-\d{10}", node)
        holds_for(lambda: waiter.log == "", 0.3)
    assert (waiter.wait(), waiter.log) == (0, "ran\n")


def test_it_finds_its_own_node_when_the_reply_to_its_create_is_lost(rig, server, start, zk):
    zk.ensure_path("/lost")
    proxy = rig.proxy(server)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy.target_port = listener.getsockname()[1]
        holder = start("lock", "/lost", "--", "sh", "-c", "echo ran; read line", via=proxy)
        near, _ = listener.accept()
    proxy.target_port = server.port
    with near, socket.create_connection(("127.0.0.1", server.port)) as far:
        relay_until_sent(near, far, b"-lock-")
        nodes = wait_for(lambda: zk.get_children("/lost"))
        assert holder.log == ""
    holder.wait_for_log("ran")
    assert zk.get_children("/lost") == nodes


def test_a_partitioned_command_is_gone_before_the_next_holder_starts(rig, server, start, zk):
    proxy = rig.proxy(server)
    # The test has the last quarter of this timeout in which to see that the command is gone.
    first = hold(start, "/cut", "--session-timeout", "8s", via=proxy)
    second = start("lock", "/cut", "--", "sh", "-c", "echo token $PADDOCK_FENCING_TOKEN")
    wait_for(lambda: len(zk.get_children("/cut")) == 2)
    proxy.cut()
    wait_for(lambda: not alive(first, "shell") and not alive(first, "orphan"))
    assert len(zk.get_children("/cut")) == 2, "the session expired while the command ran"
    assert (first.wait(), second.wait()) == (76, 0)
    assert int(second.log.split()[1]) > int(first.log.split()[1])


def test_a_brief_disconnect_does_not_stop_the_command(rig, server, start):
    proxy = rig.proxy(server)
    holder = hold(start, "/blip", "--session-timeout", "6s", via=proxy)
    proxy.reset()
    holds_for(lambda: alive(holder, "shell"), 5)
    rig.run("kill", "-9", (holder.log_file.parent / "orphan").read_text().strip())


def test_a_broken_lock_stops_the_command(start, zk):
    holder = hold(start, "/broken")
    zk.delete("/broken", recursive=True)
    assert holder.wait() == 76 and "its node was deleted" in holder.log
    assert not alive(holder, "shell") and not alive(holder, "orphan")


def test_signals_reach_the_command_and_it_dies_with_a_killed_holder(start, zk):
    script = "trap 'exit 9' TERM; echo $$ > shell; echo ready; read line"
    holder = start("lock", "/signals", "--", "sh", "-c", script)
    holder.wait_for_log("ready")
    assert holder.stop() == 9 and zk.get_children("/signals") == []

    holder = start("lock", "/signals", "--", "sh", "-c", script)
    holder.wait_for_log("ready")
    holder.child.kill()
    wait_for(lambda: not alive(holder, "shell"))
