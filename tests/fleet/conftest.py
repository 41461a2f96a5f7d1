import pytest

from fleet.deployment import Deployment
from harness import Paddock, ZooKeeper


@pytest.fixture
def deployment(rig, server):
    return Deployment(rig, server)


@pytest.fixture(params=[Paddock, ZooKeeper])
def either_deployment(rig, request):
    return Deployment(rig, rig.server(request.param).start())
