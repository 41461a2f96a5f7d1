"""Reloads through systemd's D-Bus interface, against a stand-in on a private bus."""

import pytest

from harness import holds_for, wait_for
from harness.systemd import UNIT, Systemd

OLD = {"a": b"old"}
NEW = {"a": b"new"}


@pytest.fixture
def agent(rig, server, tree):
    tree["a"] = OLD["a"]
    return rig.agent(server, health={"stable": "200ms"})


@pytest.fixture
def systemd(rig, agent):
    return Systemd(rig, agent)


def start(agent, systemd, **mirror):
    """Starts the agent, and forgets the job with which it loaded the old files."""
    agent.mirror.update(mirror)
    agent.start().wait_for_files(OLD)
    assert len(systemd.unit.jobs) == 1
    systemd.unit.jobs.clear()
    systemd.calls.clear()


@pytest.mark.parametrize(
    ("action", "call", "job"),
    [
        (None, "ReloadUnit", "reload"),
        ("restart", "RestartUnit", "restart"),
        ("reload-or-restart", "ReloadOrRestartUnit", "reload"),
    ],
)
def test_an_edit_runs_one_job_with_the_new_files_in_place(agent, systemd, tree, action, call, job):
    start(agent, systemd, action=action)
    tree["a"] = NEW["a"]
    wait_for(lambda: systemd.unit.jobs)
    agent.wait_for_files(NEW)
    assert systemd.calls == [call]
    assert systemd.unit.jobs == [(job, NEW, "done")]
    assert agent.metrics()("paddock_agent_reloads_total", result="ok") == 2


def test_a_job_that_ends_before_its_call_returns_is_not_missed(agent, systemd, tree):
    start(agent, systemd)
    systemd.signals_first = True
    tree["a"] = NEW["a"]
    wait_for(lambda: systemd.unit.jobs)
    agent.wait_for_files(NEW)
    assert systemd.unit.jobs == [("reload", NEW, "done")]


@pytest.mark.parametrize("action", ["reload", "restart"])
def test_a_failed_job_brings_back_the_old_files_and_the_unit(agent, systemd, tree, action):
    start(agent, systemd, action=action)
    tree["a"] = b"refuse"
    agent.wait_for_state("reverted")
    assert systemd.unit.jobs == [(action, {"a": b"refuse"}, "failed"), (action, OLD, "done")]
    assert (agent.files, systemd.unit.active_state) == (OLD, "active")
    agent.wait_for_log(f"{UNIT} failed to {action} (exit-code); see journalctl -u {UNIT}")


def test_a_unit_that_dies_after_a_good_reload_is_started_on_the_old_files(agent, systemd, tree):
    start(agent, systemd)
    tree["a"] = b"crash"
    agent.wait_for_state("reverted")
    assert systemd.calls == ["ReloadUnit", "ResetFailedUnit", "RestartUnit"]
    assert systemd.unit.jobs == [("reload", {"a": b"crash"}, "done"), ("restart", OLD, "done")]
    assert (agent.files, systemd.unit.active_state) == (OLD, "active")
    agent.wait_for_log(f"{UNIT} went down after the reload (failed)")


def test_a_death_is_noticed_although_systemd_restarted_the_unit(agent, systemd, tree):
    start(agent, systemd)
    systemd.unit.restarts_after_crash = True
    tree["a"] = b"crash"
    agent.wait_for_state("reverted")
    assert systemd.unit.jobs == [("reload", {"a": b"crash"}, "done"), ("reload", OLD, "done")]
    agent.wait_for_log(f"{UNIT} went down after the reload (restarted)")


def test_the_start_limit_is_reset_and_not_blamed_on_the_files(agent, systemd, tree):
    start(agent, systemd, action="restart")
    systemd.unit.at_start_limit = True
    tree["a"] = NEW["a"]
    agent.wait_for_log(f"failed: reload: {UNIT} failed to restart (start-limit-hit)")
    agent.wait_for_files(NEW)
    assert systemd.calls == ["RestartUnit", "ResetFailedUnit", "RestartUnit"]
    assert systemd.unit.jobs == [("restart", NEW, "failed"), ("restart", NEW, "done")]


def test_a_start_limit_that_may_not_be_reset_is_waited_out(agent, systemd, tree):
    start(agent, systemd, action="restart")
    systemd.allows_reset = False
    systemd.unit.at_start_limit = True
    tree["a"] = NEW["a"]
    wait_for(lambda: len(systemd.unit.jobs) >= 2)
    assert (agent.state, agent.files) == ("failed", NEW)
    systemd.unit.at_start_limit = False
    agent.wait_for_files(NEW)
    assert systemd.unit.jobs[-1] == ("restart", NEW, "done")


def test_a_stopped_unit_gets_the_files_and_stays_stopped(agent, systemd, tree):
    start(agent, systemd)
    systemd.unit.active_state = "inactive"
    tree["a"] = NEW["a"]
    agent.wait_for_state("stopped")
    holds_for(lambda: agent.files == NEW and not systemd.calls, 0.5)
    systemd.unit.active_state = "active"
    agent.wait_for_state("ok")
    assert systemd.calls == []
