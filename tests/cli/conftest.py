"""One server for each file of tests, since each test keeps to a path of its own."""

import functools

import pytest

from harness import program


@pytest.fixture(scope="module")
def server(module_rig, server_kind):
    return module_rig.server(server_kind, {"tickTime": 500}).start()


@pytest.fixture
def paddock(rig, server):
    """Runs the CLI to its end."""
    return functools.partial(rig.cli, server)


@pytest.fixture
def start(rig, server):
    """Starts the CLI in the background."""

    def start(*words, via=server):
        return rig.spawn(program("paddock"), "--server", via.address, *words)

    return start
