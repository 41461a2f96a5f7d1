"""Paddock takes the place of a whole ZooKeeper ensemble."""

import shutil

import pytest

from harness import Paddock, ZooKeeper, holds_for, wait_for, wire
from migration import load
from migration.load import successor


@pytest.fixture(scope="module")
def ensemble(module_rig):
    """Stopped. Server 1 fell behind, and the others crashed under load in a later epoch."""
    zookeepers = module_rig.ensemble(ZooKeeper, settings=load.ZOOKEEPER).start()
    behind, *ahead = zookeepers
    load.fill(module_rig, behind, rounds=2)
    behind.kill()
    zookeepers.leader().restart()
    zookeepers.leader()
    holder = module_rig.session(ahead[0].wait_until_serving())
    holder.ok(wire.create("/held", flags=wire.EPHEMERAL))
    writers = [load.Writer(server, seed) for seed, server in enumerate(ahead)]
    wait_for(lambda: all(len(writer.acknowledged) > 3 for writer in writers))
    zookeepers.kill()
    for writer in writers:
        writer.join()
    zookeepers.holder = holder
    zookeepers.acknowledged = {path for writer in writers for path in writer.acknowledged}
    return zookeepers


@pytest.fixture
def paddocks(rig, ensemble):
    for zookeeper in ensemble:
        shutil.rmtree(zookeeper.data_dir / "paddock", ignore_errors=True)
    return [successor(rig, zookeeper, Paddock) for zookeeper in ensemble]


def start(*servers):
    for server in [server.launch() for server in servers]:
        server.wait_until_serving()


def test_the_servers_agree_on_the_newest_copy(rig, ensemble, paddocks):
    before = load.files(*(server.data_dir for server in paddocks))
    behind = paddocks[0].launch()
    holds_for(lambda: behind.running and not behind.mode, 1, "alone, it waits")
    start(*paddocks[1:])
    trees = [rig.session(server.wait_until_serving()).tree() for server in paddocks]
    assert trees[0] == trees[1] == trees[2]
    assert trees[0].keys() >= ensemble.acknowledged
    assert load.files(*(server.data_dir for server in paddocks)) == before

    old, stats = ensemble.holder, [stat for _, stat, _ in trees[0].values()]
    newest = max(stat.mzxid for stat in stats)
    resumed = rig.session(behind, session=old.session, password=old.password, last_zxid=newest)
    assert resumed.session == old.session
    assert resumed.ok(wire.set_data("/held")).mzxid > newest
    number = int(resumed.ok(wire.create("/acknowledged/", flags=wire.SEQUENTIAL))[-10:])
    assert number == trees[0]["/acknowledged"][1].children


def test_a_late_server_joins_and_never_imports(rig, ensemble, paddocks):
    behind, ahead, late = paddocks
    start(behind, ahead)
    writer = rig.session(behind)
    assert writer.tree().keys() >= ensemble.acknowledged
    writer.ok(wire.delete("/held"))

    assert rig.session(late.start()).tree() == writer.tree()
    assert "imported ZooKeeper's data" not in late.log
    assert rig.session(late.restart()).tree() == writer.tree()


def test_an_empty_disk_does_not_count_towards_the_majority(rig, ensemble, paddocks):
    behind, wiped, ahead = paddocks
    wiped.data_dir = rig.new_directory("wiped")
    wiped.settings = wiped.settings | {"dataDir": wiped.data_dir}
    behind.launch()
    wiped.launch()
    holds_for(lambda: not behind.mode and not wiped.mode, 3, "two that lack writes wait")
    ahead.start()
    assert rig.session(wiped.wait_until_serving()).tree().keys() >= ensemble.acknowledged
