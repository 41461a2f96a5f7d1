"""The agent, the CLI and the steward of the last release, beside new ones."""

import pytest

from fleet.deployment import V1, V2, Deployment
from harness import SOURCE, holds_for, released, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]
APPROVAL = 'waves = "1,100%"\nbake = "0s"\napprove_after = [1]'


@pytest.fixture
def deployment(rig, server):
    """Its first host has the old agent."""
    deployment = Deployment(rig, server)
    old, _ = deployment.hosts(2)
    old.stop()
    old.argv[0] = str(released("paddock-agent"))
    old.start()
    deployment.wait_until_live()
    return deployment


def old_cli(deployment, *argv):
    return [released("paddock"), "--server", deployment.server.address, *argv]


def wait_for_approval(deployment):
    policy = ["--policy", deployment.policy(APPROVAL)]
    push = deployment.spawn("push", deployment.folder(V2), SOURCE, *policy, to_be_killed=True)
    push.wait_for_log("waits for approval: run")
    return push


def test_an_old_agent_follows_a_gated_rollout_that_no_old_driver_can_advance(rig, deployment):
    old, new = deployment.agents
    steward = rig.spawn(*old_cli(deployment, "steward"))
    steward.wait_for_log("at work")
    wait_for_approval(deployment).kill()
    assert old.files == V2
    assert rig.run(*old_cli(deployment, "rollout", "resume", SOURCE), check=False).returncode == 1
    holds_for(lambda: new.files == deployment.tree.leaves() == V1, 6)

    deployment.cli("rollout", "approve", SOURCE)
    deployment.cli("rollout", "resume", SOURCE)
    deployment.wait_for_all(V2)
    rig.run(*old_cli(deployment, "push", deployment.folder(V1), SOURCE, "--now"))
    deployment.wait_for_all(V1)


def test_an_old_cli_can_pause_and_abort_a_gated_rollout(rig, deployment):
    push = wait_for_approval(deployment)
    rig.run(*old_cli(deployment, "rollout", "pause", SOURCE))
    assert push.wait() == 5
    resumed = deployment.spawn("rollout", "resume", SOURCE)
    resumed.wait_for_log("waits for approval: run")
    rig.run(*old_cli(deployment, "rollout", "abort", SOURCE))
    assert resumed.wait() == 3
    rig.run(*old_cli(deployment, "push", deployment.folder(V2), SOURCE, "--now"))


def test_controls_name_the_old_agent_and_survive_the_old_cli(rig, deployment):
    old, new = deployment.agents
    for command in (["pin", SOURCE, old.host], ["drain", old.host], ["freeze", SOURCE]):
        said = deployment.cli(*command)
        assert "old agent" in said and old.host in said
    rig.run(*old_cli(deployment, "retry", SOURCE))
    deployment.tree["app.conf"] = b"by hand"
    old.wait_for_files(V1 | {"app.conf": b"by hand"})
    holds_for(lambda: new.files == V1, 1)
    deployment.cli("unfreeze", SOURCE, "--discard")
    wait_for(lambda: old.files == V1)
    assert f"cannot obey a pin, until upgraded: {old.host}" in deployment.push(V2)
