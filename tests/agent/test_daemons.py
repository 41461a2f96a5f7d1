"""A daemon that a reload command starts does not depend on the agent. tests/vm covers systemd."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import holds_for, wait_for

# Like many daemons, it keeps the output that it was started with, and dies if a write fails.
DAEMON = """
echo $$ >daemon.pid
while head -c 100000 /dev/zero && echo to stderr >&2; do echo >>beats; sleep 0.02; done
"""


@pytest.fixture
def agent(rig, server, tree):
    tree["a"] = b"1"
    agent = rig.agent(server)
    (agent.home / "daemon").write_text(DAEMON)
    yield agent
    (agent.home / "finish").touch()
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((agent.home / "daemon.pid").read_text()), signal.SIGKILL)


def wait_for_beats(agent):
    beats = agent.home / "beats"
    before = wait_for(lambda: beats.stat().st_size)
    wait_for(lambda: beats.stat().st_size > before + 5, "the daemon to go on writing")


def processes_in_session(session):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, its_session = stat.read_text().rpartition(")")[2].split()[:4]
            found += [stat.parent.name] if int(its_session) == session and state != "Z" else []
    return found


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_it_outlives_the_agent(agent, end):
    agent.mirror["command"] = ["sh", "-c", "sh daemon &"]
    agent.start().wait_for_state("ok")
    getattr(agent, end)()
    wait_for_beats(agent)
    assert processes_in_session(agent.pid) == []
    agent.start().wait_for_state("ok")
    wait_for_beats(agent)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_command_that_is_under_way_when_the_agent_ends_finishes(agent, end):
    script = "sh daemon & until [ -e finish ]; do sleep 0.05; done; echo done; touch finished"
    agent.mirror.update(command=["sh", "-c", script], timeout="10m")
    agent.launch()
    wait_for_beats(agent)
    getattr(agent, end)()
    wait_for_beats(agent)
    (agent.home / "finish").touch()
    wait_for((agent.home / "finished").exists)


def test_reading_the_config_again_neither_kills_a_command_nor_runs_it_twice_at_once(agent):
    script = "echo begin >>runs; until [ -e finish ]; do sleep 0.05; done; echo end >>runs"
    agent.mirror.update(command=["sh", "-c", script], timeout="10m")
    runs = agent.home / "runs"
    agent.launch()
    wait_for(runs.exists)
    agent.settings["mirror"].append({"source": "/config/other", "dest": agent.home / "other"})
    agent.write_config()
    agent.child.send_signal(signal.SIGHUP)
    agent.wait_for_log("/config/other is missing")
    holds_for(lambda: runs.read_text() == "begin\n", 0.5)
    (agent.home / "finish").touch()
    agent.wait_for_state("ok")
    assert runs.read_text().split() == ["begin", "end"] * 2


def test_nothing_is_left_of_a_command_that_starts_no_daemon(agent):
    agent.start().wait_for_state("ok")
    children = Path(f"/proc/{agent.pid}/task/{agent.pid}/children")
    wait_for(lambda: children.read_text() == "")


def test_a_missing_program_is_not_blamed_on_the_files(agent):
    agent.mirror["command"] = ["no-such-program"]
    agent.start().wait_for_log("cannot run no-such-program")
    assert (agent.state, agent.files) == ("failed", {"a": b"1"})
