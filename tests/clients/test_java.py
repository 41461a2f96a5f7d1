"""The Java client and Curator. The assertions are in java/."""

import pytest

from clients.scenario import start_scenario

SCENARIOS = [
    "Api.everyKindOfCall",
    "Api.watchesAcrossAReconnect",
    "Classic.config",
    "Classic.queueLock",
    "Classic.singleNodeLock",
    "Classic.uniqueIds",
    "Classic.membership",
    "Kafka.controllerFailover",
    "Recipes.mutex",
    "Recipes.readWriteLock",
    "Recipes.semaphore",
    "Recipes.leaderLatch",
    "Recipes.caches",
    "Recipes.discovery",
]


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(rig, server_kind, name):
    settings = {"extendedTypesEnabled": "true", "znode.container.checkIntervalMs": 100}
    server = rig.server(server_kind, settings).start()
    assert start_scenario(rig, server, name).wait(120) == 0
