import pytest

from fleet.site import Site
from harness import Paddock, ZooKeeper


@pytest.fixture
def site(rig, server):
    return Site(rig, server)


@pytest.fixture(params=[Paddock, ZooKeeper])
def either_site(rig, request):
    return Site(rig, rig.server(request.param).start())
