"""The tests of a file share one server, and each keeps to a subtree of its own."""

import uuid

import pytest

from harness.wire import create

SETTINGS = {
    "tickTime": 200,
    "minSessionTimeout": 400,
    "maxSessionTimeout": 120_000,
    "extendedTypesEnabled": "true",
    "znode.container.checkIntervalMs": 100,
}


@pytest.fixture(scope="module")
def server(module_rig, server_kind):
    return module_rig.server(server_kind, SETTINGS).start()


@pytest.fixture
def me(rig, server):
    return rig.session(server)


@pytest.fixture
def other(rig, server):
    return rig.session(server)


@pytest.fixture
def node(me):
    """The path of a new, empty node."""
    return me.ok(create(f"/{uuid.uuid4().hex}"))
