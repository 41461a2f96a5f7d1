"""Checks, reloads and health probes."""

import json
import os
import time

from harness import SOURCE, Tree, holds_for, wait_for


def status(rig, server):
    """Waits for the host to be listed, which it may not be until after its first apply."""

    def hosts():
        return json.loads(rig.cli(server, "status", SOURCE, "--json").stdout)["hosts"]

    return wait_for(hosts)[0]


def test_a_rejected_edit_never_reaches_dest(rig, server, tree):
    tree["a"] = b"1"
    agent = rig.agent(server).start()
    tree["a"] = b"invalid directive"
    wait_for(lambda: "invalid directive" in (status(rig, server)["error"] or ""))
    assert (agent.state, agent.files, len(agent.reloads)) == ("rejected", {"a": b"1"}, 1)


def test_apply_a_fail_b_return_to_a(rig, server, tree):
    tree["a"] = b"A"
    agent = rig.agent(server).start()
    running = wait_for(lambda: status(rig, server)["running"])
    tree["a"] = b"crash"
    agent.wait_for_state("reverted")
    assert agent.reloads == [{"a": b"A"}, {"a": b"crash"}, {"a": b"A"}]
    agent.stop()
    agent.start()
    assert (agent.state, len(agent.reloads)) == ("reverted", 3), "it waits for `paddock retry`"
    rig.cli(server, "retry", SOURCE, agent.host)
    wait_for(lambda: len(agent.reloads) == 5)
    tree["a"] = b"A"
    wait_for(lambda: status(rig, server)["state"] == "ok")
    assert (status(rig, server)["running"], agent.reloads[-1]) == (running, {"a": b"A"})


def test_a_failed_probe_reverts(rig, server, tree):
    tree["a"] = b"well"
    agent = rig.agent(server)
    probe = ["grep", "-q", "well", agent.dest / "a"]
    agent.mirror["health"] = {"command": probe, "stable": "100ms", "timeout": "500ms"}
    agent.start()
    tree["a"] = b"sick"
    agent.wait_for_state("reverted")
    assert agent.files == agent.reloads[-1] == {"a": b"well"}


def test_a_reload_that_times_out_is_retried_and_blocks_no_other_mirror(rig, server, zk, tree):
    other = Tree(zk, "/config/other")
    tree["a"] = other["b"] = b"1"
    agent = rig.agent(server, timeout="2s")
    hang = agent.home / "hang"
    hang.touch()
    agent.mirror["command"] = ["sh", "-c", '! test -e "$0" || sleep 60', hang]
    agent.settings["mirror"].append({"source": other.root, "dest": agent.home / "other"})
    agent.start()
    assert agent.state == "failed"
    other["b"] = b"2"
    wait_for(lambda: (agent.home / "other/b").read_bytes() == b"2")
    hang.unlink()
    agent.wait_for_files({"a": b"1"})


def test_a_hung_check_ends_at_its_deadline_with_its_children(rig, server, tree):
    tree["a"] = b"1"
    agent = rig.agent(server, timeout="500ms")
    child = agent.home / "child"
    agent.mirror["check"] = ["sh", "-c", 'sleep 600 & echo $! >>"$0"; wait', child]
    agent.start()
    assert agent.state == "failed" and not agent.files
    stat = f"/proc/{wait_for(lambda: child.read_text().split())[0]}/stat"
    wait_for(lambda: not os.path.exists(stat) or ") Z" in rig.run("cat", stat).stdout)


def test_reloads_never_overlap_and_end_on_the_last_value(rig, server, tree):
    tree["a"] = b"start"
    agent = rig.agent(server, settle="0s")
    log = agent.home / "reloads.log"
    script = 'echo begin >>"$0"; sleep 0.2; echo "end $(cat "$1/a")" >>"$0"'
    agent.mirror["command"] = ["sh", "-c", script, log, agent.dest]
    agent.start()
    started = time.monotonic()
    for n in range(100):
        tree["a"] = b"%d" % n
        time.sleep(0.02)
    begun = log.read_text().count("begin")
    agent.wait_for_files({"a": b"99"})
    lines = log.read_text().splitlines()
    assert set(lines[::2]) == {"begin"} and lines[-1] == "end 99" and len(lines) > 4
    # Edits do not queue: there is at most the apply that was under way, and one for the rest.
    assert lines.count("begin") <= begun + 2
    assert lines.count("begin") <= 2 + (time.monotonic() - started) / 0.2


def test_two_mirrors_of_one_service_share_a_reload(rig, server, zk, tree):
    other = Tree(zk, "/config/other")
    tree["a"] = other["b"] = b"1"
    agent = rig.agent(server)
    agent.settings["mirror"].append(agent.mirror | {"source": other.root})
    agent.start().wait_for_files({"a": b"1", "b": b"1"})
    wait_for(lambda: agent.metrics()("paddock_agent_in_sync") == 2)
    before = len(agent.reloads)
    both = zk.transaction()
    both.set_data(f"{SOURCE}/a", b"2")
    both.set_data(f"{other.root}/b", b"2")
    both.commit()
    agent.wait_for_files({"a": b"2", "b": b"2"})
    holds_for(lambda: agent.reloads[before:] == [{"a": b"2", "b": b"2"}], 0.5)


def test_an_edit_is_one_trace_from_commit_to_reload(rig):
    collector = rig.collector()
    server = rig.paddock(env=collector.env)
    tree = Tree(rig.kazoo(server))
    tree["a"] = b"1"
    agent = rig.agent(server)
    agent.env = collector.env
    agent.start()
    tree["a"] = b"2"
    [commit] = collector.wait("commit", {"paddock.path": f"{SOURCE}/a"})

    def spans():
        return {span.name: span for span in collector.spans if span.trace_id == commit.trace_id}

    wait_for(lambda: spans().keys() >= {"watch", "apply", "check", "reload"})
    chain = [spans()[name] for name in ["commit", "watch", "apply", "reload"]]
    assert [span.parent_id for span in chain[1:]] == [span.span_id for span in chain[:-1]]
