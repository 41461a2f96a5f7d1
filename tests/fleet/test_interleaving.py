"""Pushes, hand edits, crashes and reconnects in a seeded order."""

import functools
import random
import time

import pytest

from fleet.deployment import QUICK
from harness import SOURCE, wait_for


def revision(number, poison=b""):
    """Every file names its revision, and so does which files there are."""
    names = ["a", "d/b", "large", f"extra-{number % 3}"]
    files = dict.fromkeys(names, b"%d" % number)
    return files | {"large": (b"%d " % number) * 200_000, "a": b"%d%s" % (number, poison)}


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 15))]
)
def test_no_host_reloads_a_mix_and_all_converge(deployment, seed):
    dice, proxy = random.Random(seed), deployment.rig.proxy(deployment.server)
    agents, whole, pushes = deployment.hosts(3, revision(0) | {"note": b"0"}), [revision(0)], []
    for agent in agents:
        agent.stop()
        agent.settings["servers"] = [proxy.address]
        agent.start()

    spawn = functools.partial(deployment.spawn, to_be_killed=True)
    for step in range(1, 25):
        match dice.choice(["push", "push", "edit", "crash", "reconnect", "kill push", "control"]):
            case "push":
                whole.append(revision(step, dice.choice([b"", b"", b"invalid", b"crash"])))
                folder = deployment.folder(whole[-1] | {"note": b"0"})
                pushes.append(spawn("push", folder, SOURCE, *QUICK, "--overwrite-edits"))
            case "edit":
                deployment.tree["note"] = b"%d" % step
            case "crash":
                (agent := dice.choice(agents)).kill()
                agent.launch()
            case "reconnect":
                proxy.reset()
            case "kill push" if pushes:
                pushes[-1].kill()
            case "control":
                pushes.append(spawn("rollout", dice.choice(["resume", "abort"]), SOURCE))
        time.sleep(dice.random() * 0.5)

    for push in pushes:
        push.kill()
    deployment.spawn("steward")
    wait_for(lambda: deployment.json("status")["rollout"]["state"] == "idle" or resume(deployment))
    deployment.wait_for_all(deployment.tree.leaves())
    for files in [
        deployment.tree.leaves(),
        *(files for agent in agents for files in agent.reloads),
    ]:
        assert {name: data for name, data in files.items() if name != "note"} in whole
    assert all(agent.reloads[-1] == agent.files for agent in agents)


def resume(deployment):
    deployment.rig.cli(deployment.server, "rollout", "resume", SOURCE, check=False)
