"""A host that runs a trial and is away when it ends, and when the source changes again."""

import pytest

from fleet.deployment import V1, V2
from harness import SOURCE, program, wait_for

WITH_EXTRA = V1 | {"extra": b"pushed"}
THEIRS = {"extra": b"theirs"}


def miss_the_end(deployment, agent, files, result):
    """Pushes `files`, and takes `agent` away once it runs them. Then a gate gives `result`."""
    notes = deployment.rig.new_directory("gate")
    gate = f"cd {notes}; touch asked; until test -s answer; do sleep .1; done; grep passed answer"
    flags = ["--waves", "100%", "--bake", "0s", "--gate", gate]
    push = deployment.spawn("push", deployment.folder(files), SOURCE, *flags)
    wait_for((notes / "asked").exists, "the hosts to run the trial")
    agent.freeze()
    (notes / "answer").write_text(result)
    assert (push.wait() == 0) == (result == "passed"), push.log
    agent.kill()
    wait_for(lambda: not deployment.status_of(agent)["live"], "its session to expire")


@pytest.mark.parametrize("later_pushes", [1, 2])
@pytest.mark.parametrize("result", ["passed", "failed"])
def test_its_own_file_comes_back_only_if_the_trial_failed(deployment, result, later_pushes):
    absent, present = deployment.hosts(2)
    for agent in absent, present:
        (agent.dest / "extra").write_bytes(THEIRS["extra"])
    miss_the_end(deployment, absent, WITH_EXTRA, result)
    for number in range(later_pushes):
        files = V2 | {"app.conf": b"later %d" % number}
        deployment.push(files)
    absent.start()
    deployment.wait_for_all(files if result == "passed" else files | THEIRS)


def test_a_push_that_takes_the_number_after_a_restore_is_not_the_trial(rig, server, deployment):
    [agent] = deployment.hosts(1)
    (agent.dest / "extra").write_bytes(THEIRS["extra"])
    agent.stop()
    backup = rig.directory / "backup"
    deployment.cli("backup", backup)
    agent.start()
    deployment.wait_until_live()
    miss_the_end(deployment, agent, WITH_EXTRA, "failed")
    server.lose_disk()
    rig.run(program("paddock"), "restore", backup, server.data_dir)
    server.start()
    assert "r2" in deployment.push(V2, "--now")
    agent.start().wait_for_files(V2 | THEIRS)


def test_a_later_push_that_breaks_its_service_is_reverted(deployment):
    [agent] = deployment.hosts(1)
    miss_the_end(deployment, agent, V2, "passed")
    deployment.push(V2 | {"app.conf": b"crash"}, "--now")
    agent.start().wait_for_state("reverted")
    assert agent.files == V2


def test_so_is_a_change_of_a_znode_that_the_trial_s_template_reads(deployment):
    deployment.zk.create("/backend", b"fine")
    [agent] = deployment.hosts(1, render=["*.j2"])
    miss_the_end(deployment, agent, V1 | {"backend.j2": b"{{ get('/backend') }}"}, "passed")
    deployment.zk.set("/backend", b"crash")
    agent.start().wait_for_state("reverted")
    assert agent.files == V1 | {"backend": b"fine"}
