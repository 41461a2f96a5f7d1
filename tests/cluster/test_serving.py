"""ZooKeeper's guarantees, when clients are on different servers."""

import re
import time

import pytest

from clients.scenario import start_scenario
from harness import holds_for, wait_for
from harness.wire import (
    ALL,
    CHANGED,
    EPHEMERAL,
    Err,
    Op,
    Request,
    auth,
    create,
    exists,
    get,
    set_data,
    set_watches,
    sync,
)


@pytest.fixture(scope="module")
def cluster(module_rig, server_kind):
    cluster = module_rig.ensemble(server_kind, settings={"tickTime": 1000}, observers=1)
    return cluster.start().wait_until_formed()


def test_every_server_takes_writes_and_shows_the_latest_after_a_sync(rig, cluster):
    sessions = [rig.session(server) for server in cluster]
    sessions[0].ok(create("/shared"))
    for writer in sessions * 10:
        stat = writer.ok(set_data("/shared", str(writer.session)))
        for reader in sessions:
            assert reader.all_ok([sync(), get("/shared")])[1] == (b"%d" % writer.session, stat)


def test_a_follower_keeps_a_pipeline_in_order(rig, cluster):
    for server in cluster.followers():
        session = rig.session(server)
        path = session.ok(create(f"/pipeline-{server.id}"))
        values = session.all_ok([set_data(path), exists(path)] * 200)
        assert [stat.version for stat in values[1::2]] == list(range(1, 201))


def test_an_event_arrives_before_the_data_it_announces(rig, cluster):
    writer, reader = rig.session(cluster.leader()), rig.session(cluster.followers()[0])
    writer.ok(create("/watched"))
    reader.ok(sync())
    for version in range(50):
        reader.ok(get("/watched", watch=True))
        writer.send(set_data("/watched"))
        while reader.ok(exists("/watched")).version == version:
            pass
        assert reader.events.pop().type == CHANGED
        writer.receive()


def test_identities_given_to_a_follower_count_for_writes(rig, cluster):
    alice, stranger = (rig.session(server) for server in cluster.followers()[:2])
    alice.all_ok([auth("alice:secret"), create("/private", acl=[(ALL, "auth", "")])])
    assert stranger.err(set_data("/private")) == Err.NO_AUTH
    assert alice.err(set_data("/private")) == Err.OK


def test_reads_on_a_follower_or_an_observer_keep_a_session_alive(rig, cluster):
    readers = [rig.session(server, timeout_ms=3000) for server in cluster.followers()]
    paths = [r.ok(create(f"/reader-{r.session}", flags=EPHEMERAL)) for r in readers]
    holds_for(lambda: all(r.ok(exists(p)) for r, p in zip(readers, paths, strict=True)), 6)


def test_a_session_that_moved_can_no_longer_write_from_its_old_server(rig, cluster):
    old = rig.session(cluster.followers()[0])
    since = old.call(create("/moving", flags=EPHEMERAL)).zxid
    rig.session(cluster.leader()).ok(set_data("/moving"))
    new = rig.session(cluster.leader(), session=old.session, password=old.password)
    new.ok(set_watches(since, ["/moving"], [], []))
    assert new.take_events() == [(CHANGED, "/moving")]

    with pytest.raises(ConnectionError):
        old.ok(create("/from-the-old-connection"))
    new.ok(sync())
    assert new.err(exists("/from-the-old-connection")) == Err.NO_NODE
    assert new.ok(exists("/moving")).owner == old.session


def test_a_request_behind_a_close_is_refused_on_every_replica(rig, cluster):
    session = rig.session(cluster.followers()[0])
    session.send(Request(Op.CLOSE), create("/behind-the-close", flags=EPHEMERAL))
    session.receive()
    time.sleep(0.2)
    for server in cluster:
        assert rig.session(server).err(exists("/behind-the-close")) == Err.NO_NODE


def test_the_config_node_lists_addresses_that_curator_uses(rig, cluster):
    data, stat = rig.session(cluster[0]).ok(get("/zookeeper/config"))
    *members, version = data.decode().split("\n")
    assert members == [f"server.{s.id}={cluster[0].settings[f'server.{s.id}']}" for s in cluster]
    assert re.fullmatch("version=[0-9a-f]+", version) and stat.version == -1

    curator = start_scenario(rig, cluster[0], "Recipes.learnsTheEnsemble")
    assert curator.wait() == 0
    assert all(server.address in curator.log for server in cluster)


def test_the_four_letter_words_describe_the_ensemble(cluster):
    assert sorted(s.mode for s in cluster) == ["follower", "follower", "leader", "observer"]
    leader = cluster.leader()
    assert "Proposal sizes last/min/max: " in leader.word("srvr")

    def counts_everyone():
        mntr = dict(line.split("\t") for line in leader.word("mntr").splitlines())
        assert (mntr["zk_learners"], mntr["zk_synced_followers"]) == ("3", "2")
        return mntr

    # A follower that has been silent for half a second is not counted.
    assert "zk_pending_syncs" in wait_for(counts_everyone)
    conf = leader.word("conf")
    assert f"\nquorumPort={leader.peer_port}\n" in conf and "\nmembership: \nserver.1=" in conf
