import pytest


@pytest.fixture
def collector(rig):
    return rig.collector()


@pytest.fixture
def cluster(rig, collector):
    return rig.cluster(env=collector.env)


@pytest.fixture
def server(rig, collector):
    return rig.paddock(env=collector.env)
