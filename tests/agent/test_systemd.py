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


def test_a_restart_that_takes_longer_than_timeout_is_waited_for(agent, systemd, tree):
    start(agent, systemd, action="restart", timeout="300ms", check=None)
    systemd.holds_jobs = True
    tree["a"] = NEW["a"]
    wait_for(lambda: systemd.calls)
    holds_for(lambda: agent.state == "applying", 2)
    systemd.holds_jobs = False
    agent.wait_for_files(NEW)
    assert systemd.calls == ["RestartUnit"]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("edits", [0, 1])
def test_a_restart_of_minutes_is_reported_and_replaced_only_by_an_edit(agent, systemd, tree, edits):
    start(agent, systemd, action="restart")
    systemd.holds_jobs = True
    tree["a"] = b"slow"
    if edits:
        wait_for(lambda: systemd.calls)
        tree["a"] = NEW["a"]
    agent.wait_for_log("is still running after 2m", timeout=300)
    wait_for(lambda: len(systemd.calls) > edits)
    holds_for(lambda: systemd.calls.count("RestartUnit") <= 1 + edits, 3)
    wait_for(lambda: systemd.calls.count("RestartUnit") == 1 + edits)
    systemd.holds_jobs = False
    files = NEW if edits else {"a": b"slow"}
    agent.wait_for_files(files)
    assert systemd.unit.jobs == [("restart", files, "done")]


def test_a_unit_that_is_starting_is_reloaded_once_it_has_started(agent, systemd, tree):
    start(agent, systemd)
    systemd.unit.active_state = "activating"
    tree["a"] = NEW["a"]
    wait_for(lambda: agent.files == NEW)
    holds_for(lambda: not systemd.calls, 1)
    systemd.unit.active_state = "active"
    agent.wait_for_files(NEW)
    assert systemd.calls == ["ReloadUnit"]


def test_a_mistyped_unit_is_an_error(rig, agent, systemd):
    agent.mirror["unit"] = "ap"
    agent.settings["register"] = [{"path": "/services/web", "unit": "ap"}]
    agent.start()
    agent.wait_for_log(f"not registering /services/web/{agent.host}: the unit ap.service was not")
    agent.wait_for_log("failed: the unit ap.service was not found")
    assert (agent.state, agent.metrics()("paddock_agent_in_sync")) == ("failed", 0)
    agent.stop()
    for argv in [["--once", "--timeout", "3s"], ["check"]]:
        done = rig.run(*agent.argv, *argv, env=agent.env, check=False)
        assert done.returncode == 1
    assert "ap.service was not found" in done.stderr


def test_a_masked_unit_is_stopped(agent, systemd):
    systemd.unit.active_state = "inactive"
    systemd.unit.load_state = "masked"
    agent.start()
    assert (agent.state, agent.files, systemd.calls) == ("stopped", OLD, [])


def test_check_finds_a_unit_that_cannot_reload(rig, agent, systemd):
    agent.write_config()
    rig.run(*agent.argv, "check", env=agent.env)
    systemd.unit.can_reload = False
    done = rig.run(*agent.argv, "check", env=agent.env, check=False)
    assert done.returncode == 1 and 'set action = "restart"' in done.stderr


@pytest.mark.parametrize("name", [UNIT, f"{UNIT}.d/limits.conf", "systemd/system/other.timer"])
def test_a_unit_file_is_loaded_before_the_restart_and_after_a_revert(agent, systemd, tree, name):
    start(agent, systemd, action="restart")
    tree[name] = b"[Unit]"
    agent.wait_for_files(OLD | {name: b"[Unit]"})
    assert systemd.calls == ["Reload", "RestartUnit"]
    tree[name] = b"BadSetting"
    agent.wait_for_state("reverted")
    assert systemd.calls[2:] == ["Reload", "Reload", "RestartUnit"]
    assert (agent.files[name], systemd.unit.load_state) == (b"[Unit]", "loaded")


def test_a_unit_file_that_systemd_knows_to_be_changed_is_loaded(agent, systemd, tree):
    start(agent, systemd)
    systemd.unit.needs_daemon_reload = True
    tree["a"] = NEW["a"]
    agent.wait_for_files(NEW)
    assert systemd.calls == ["Reload", "ReloadUnit"]


def test_unit_files_are_loaded_for_a_mirror_that_names_no_unit(agent, systemd):
    agent.dest = agent.home / "etc/systemd/system"
    agent.mirror.update(dest=agent.dest, unit=None)
    agent.start().wait_for_files(OLD)
    assert systemd.calls == ["Reload"]


def test_a_unit_that_arrives_with_the_files_is_not_missing(agent, systemd, tree):
    systemd.unit.active_state = "inactive"
    systemd.unit.load_state = "not-found"
    tree[UNIT] = b"[Unit]"
    agent.start()
    assert (agent.state, systemd.calls) == ("stopped", ["Reload"])


def test_under_systemd_a_command_starts_in_a_scope_of_its_own(agent, systemd):
    seen = agent.home / "seen"
    script = 'echo $$ "$1" ${SYSTEMD_EXEC_PID-unset} >"$0"'
    agent.mirror.update(unit=None, command=["sh", "-c", script, seen, "$HOME;*"])
    as_main_process = ["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh"]
    agent.argv = ["unshare", "-r", *as_main_process, *agent.argv]
    agent.start().wait_for_files(OLD)
    [[command, _reader]] = systemd.scopes
    assert seen.read_text() == f"{command} $HOME;* unset\n"
