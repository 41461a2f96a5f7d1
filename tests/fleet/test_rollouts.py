"""A push that passes, and each way in which one stops."""

import json
import signal
import threading

import pytest

from fleet.deployment import QUICK, V1, V2, Deployment
from harness import SOURCE, holds_for, wait_for


def test_a_good_push_goes_wave_by_wave_and_reloads_each_host_once(either_deployment):
    deployment = either_deployment
    canary, *others = deployment.hosts(4)
    push = deployment.begin_push(V2, bake="1500ms")
    assert push.wait() == 0
    # The order is read from times, since a look during the bake may come too late.
    changed = [(agent.dest / name).stat().st_ctime for agent in others for name in V2]
    changed += [deployment.zk.exists(f"{SOURCE}/{name}").last_modified for name in V2]
    assert min(changed) > canary.last_reload_time + 1.5
    assert "wave 1/2  1/1 ok" in push.log and "wave 2/2  3/3 ok" in push.log
    assert deployment.tree.leaves() == V2
    wait_for(lambda: "4 ok on r2" in deployment.cli("status", SOURCE))
    assert all(agent.reloads == [V1, V2] for agent in [canary, *others])


@pytest.mark.parametrize("poison", [b"invalid", b"crash"])
def test_a_bad_push_stops_at_its_canary_and_undoes_itself(either_deployment, poison):
    deployment = either_deployment
    canary, *others = deployment.hosts(3)
    said = deployment.push(V2 | {"app.conf": poison}, exits=3)
    assert f"{canary.host}: " in said and poison.decode() in said
    deployment.wait_for_all(V1)
    assert deployment.tree.leaves() == canary.reloads[-1] == V1
    assert all(agent.reloads == [V1] for agent in others)
    assert [line["result"] for line in deployment.json("history")] == ["rolled_back", "done"]
    deployment.push(V2)
    deployment.wait_for_all(V2)


@pytest.mark.parametrize(("budget", "exits"), [("1", 3), ("25", 0)])
def test_a_later_wave_has_a_budget(deployment, budget, exits):
    *healthy, picky = deployment.hosts(4)
    picky.stop()
    picky.mirror["check"] = ["grep", "-q", "1", "{staged}/app.conf"]
    picky.start()
    deployment.wait_until_live()
    deployment.push(V2, *QUICK, "--budget", budget, exits=exits)
    for agent in healthy:
        agent.wait_for_files(V1 if exits else V2)
    assert picky.reloads == [V1]


def test_a_canary_that_sickens_while_it_bakes_fails_its_wave(deployment):
    sick = deployment.rig.directory / "sick"
    # The old files stay healthy, so the rollback does not depend on when the test next runs.
    probe = ["sh", "-c", 'test ! -e "$0" || grep -q 1 dest/app.conf', sick]
    deployment.hosts(2, health={"command": probe, "stable": "0s", "timeout": "1s"})
    push = deployment.begin_push(V2)
    sick.touch()
    wait_for(lambda: "1 failed" in push.log)
    assert push.wait() == 3 and deployment.agents[1].reloads == [V1]
    deployment.wait_for_all(V1)


def test_a_lost_canary_and_a_silent_one_fail_their_wave(deployment):
    canary, other = deployment.hosts(2)
    push = deployment.begin_push(V2)
    canary.kill()
    assert push.wait() == 3 and "went offline" in push.log
    other.freeze()
    assert "not done after 500ms" in deployment.push(V2, "--now", "--timeout", "500ms", exits=3)
    other.thaw()
    canary.start()
    deployment.wait_for_all(V1)


def test_a_hand_edit_wins_over_a_trial(either_deployment):
    deployment = either_deployment
    deployment.hosts(2)
    push = deployment.begin_push(V2)
    deployment.tree["app.conf"] = b"by hand"
    assert push.wait() == 4 and "edited by hand" in push.log
    deployment.wait_for_all(V1 | {"app.conf": b"by hand"})

    assert "app.conf" in deployment.push(V2, exits=4)
    deployment.push(V2, *QUICK, "--overwrite-edits")
    deployment.cli("rollback", SOURCE)
    deployment.wait_for_all(V1 | {"app.conf": b"by hand"})
    kinds = [line["kind"] for line in deployment.json("history")]
    assert kinds == ["rollback", "push", "edit", "push", "push"]


def test_pause_resume_and_abort(either_deployment):
    deployment = either_deployment
    _, other = deployment.hosts(2)
    push = deployment.begin_push(V2, bake="2s")
    # The bake must not end while the command starts.
    push.freeze()
    deployment.cli("rollout", "pause", SOURCE)
    push.thaw()
    assert push.wait() == 5
    deployment.push(V1 | {"new": b""}, exits=4)
    holds_for(lambda: other.files == V1, 2)
    deployment.cli("rollout", "resume", SOURCE)
    deployment.wait_for_all(V2)

    push = deployment.begin_push(V1)
    deployment.cli("rollout", "abort", SOURCE)
    assert push.wait() == 3
    deployment.wait_for_all(V2)
    assert "no rollout" in deployment.cli("rollout", "resume", SOURCE, exits=1)


def test_ctrl_c_pauses(deployment):
    deployment.hosts(2)
    push = deployment.begin_push(V2)
    push.child.send_signal(signal.SIGINT)
    assert push.wait() == 5 and deployment.json("status")["rollout"]["paused"]


def test_a_driver_that_was_cut_off_pauses_instead_of_rolling_back(deployment):
    canary, _ = deployment.hosts(2)
    proxy = deployment.rig.proxy(deployment.server)
    push = deployment.begin_push(V2, target=proxy)
    wait_for(lambda: deployment.json("status")["hosts"][0]["trial"])
    proxy.reset()
    canary.kill()
    assert push.wait() == 5 and deployment.json("status")["rollout"]["paused"]


@pytest.mark.parametrize("write", range(7))
def test_sigkill_of_a_push_at_each_of_its_writes_of_head(deployment, write):
    """Before the first, and after each: the trial, two waves, and the multis of the promotion."""
    old, new = ({f"f{n}": bytes([byte + n]) * 300_000 for n in range(4)} for byte in b"aA")
    deployment.hosts(2, old)
    proxy, head = deployment.rig.proxy(deployment.server), "/paddock/v1/sets/%2Fconfig%2Fapp/head"
    reached, start = threading.Event(), deployment.zk.exists(head).version

    @deployment.zk.DataWatch(head)
    def stall(_, stat):
        if stat.version >= start + write > start:
            proxy.cut()
            reached.set()

    lock, folder = head.replace("head", "driver"), deployment.folder(new)
    before = deployment.zk.exists(lock).cversion
    push = deployment.spawn("push", folder, SOURCE, *QUICK, target=proxy, to_be_killed=True)
    if write:
        assert reached.wait(60)
    else:
        wait_for(lambda: deployment.zk.exists(lock).cversion > before, interval=0.001)
    push.kill()
    proxy.reset()
    if deployment.json("status")["rollout"]["state"] == "idle":
        deployment.push(new)
    else:
        deployment.cli("rollout", "resume", SOURCE)
    deployment.wait_for_all(new)
    assert deployment.tree.leaves() == new
    assert all(agent.reloads == [old, new] for agent in deployment.agents)


def test_the_steward_finishes_a_dead_push_and_records_hand_edits(either_deployment):
    deployment = either_deployment
    deployment.hosts(2)
    steward = deployment.spawn("steward")
    deployment.begin_push(V2, bake="1s", to_be_killed=True).kill()
    steward.wait_for_log("r2 done")
    deployment.wait_for_all(V2)
    deployment.tree["app.conf"] = b"by hand"
    steward.wait_for_log("recorded a hand edit as r3")
    wait_for(lambda: "2 ok on r3" in deployment.cli("status", SOURCE))
    assert steward.stop() == 0


def test_a_push_rides_out_a_failover(rig):
    deployment = Deployment(rig, cluster := rig.cluster())
    deployment.hosts(3)
    push = deployment.begin_push(V2, bake="1s")
    cluster.leader().kill()
    assert push.wait() == 0
    deployment.wait_for_all(V2)


def test_twenty_files_of_five_megabytes_are_one_reload(either_deployment):
    [agent] = either_deployment.hosts(1)
    files = {f"big/{n}": bytes([n]) * (256 << 10) for n in range(20)}
    either_deployment.push(files, "--now")
    assert either_deployment.tree.leaves() == files
    holds_for(lambda: agent.reloads == [V1, files], 0.5)


def test_a_push_is_one_trace(rig):
    collector = rig.collector()
    deployment = Deployment(rig, rig.paddock(env=collector.env))
    deployment.env = collector.env
    deployment.hosts(2, health={"command": ["true"], "stable": "0s"})
    trace = json.loads(deployment.push(V2, *QUICK, "--json"))["trace"]

    def named(name):
        return [span for span in collector.find(name) if span.trace_id == trace]

    wait_for(lambda: all(len(named(name)) == 2 for name in ["apply", "check", "reload", "health"]))
    wait_for(lambda: named("commit") and named("watch"))
    [push], waves = named("push"), {wave.span_id for wave in named("wave")}
    assert {wave.parent_id for wave in named("wave")} == {push.span_id}
    assert {apply.parent_id for apply in named("apply")} == waves
    shown = deployment.cli("trace", SOURCE)
    assert all(
        word in shown
        for word in [trace, "wave 2", "check", "reload", deployment.agents[0].host[:4]]
    )
