"""SASL, super users, required authentication, quotas and the audit log."""

import re

import pytest
from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError
from kazoo.protocol.states import KeeperState
from kazoo.security import CREATOR_ALL_ACL, make_acl, make_digest_acl_credential

from clients.scenario import SCENARIO
from harness import http, wait_for
from harness.java import java_command
from harness.wire import (
    ALL,
    OPEN,
    Err,
    Op,
    Request,
    auth,
    create,
    delete,
    exists,
    get,
    multi,
    set_acl,
    set_data,
)

MODULE = "org.apache.zookeeper.server.auth.DigestLoginModule required"
JAAS = f"""
Server {{ {MODULE} user_bob="bobs-secret" user_root="roots-secret"; }};
Client {{ {MODULE} username="bob" password="bobs-secret"; }};
"""
NOBODYS = [(ALL, "digest", "nobody:hash")]


@pytest.fixture
def sasl(rig):
    (rig.directory / "jaas.conf").write_text(JAAS)
    return {
        "authProvider.1": "org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
        "java.security.auth.login.config": rig.directory / "jaas.conf",
    }


def credentials(user, password):
    return {"mechanism": "DIGEST-MD5", "username": user, "password": password}


def log_in(rig, server, user):
    return rig.kazoo(server, sasl_options=credentials(user, f"{user}s-secret"))


def assert_login_fails(rig, server, user, password):
    """kazoo logs in on its own thread, so which error a call raises depends on when it is made."""
    client = KazooClient(server.address, timeout=30, sasl_options=credentials(user, password))
    states = []
    client.add_listener(lambda _: states.append(client.client_state))
    rig.callback(client.close)
    rig.callback(client.stop)
    client.start_async()
    wait_for(lambda: KeeperState.AUTH_FAILED in states, f"the login of {user} to fail")


def test_sasl_gives_an_identity_that_acls_can_name(rig, server_kind, sasl):
    server = rig.server(server_kind, sasl | {"superUser": "root"}).start()
    bob = log_in(rig, server, "bob")
    bob.create("/bobs", b"mine", acl=CREATOR_ALL_ACL)
    assert bob.get_acls("/bobs")[0] == [make_acl("sasl", "bob", all=True)]
    with pytest.raises(NoAuthError):
        rig.kazoo(server).get("/bobs")
    assert log_in(rig, server, "root").get("/bobs")[0] == b"mine"
    for user, password in [("bob", "wrong"), ("eve", "unknown")]:
        assert_login_fails(rig, server, user, password)


def test_the_java_client_logs_in_where_sasl_is_required(rig, server_kind, sasl):
    server = rig.server(server_kind, sasl | {"sessionRequireClientSASLAuth": "true"}).start()
    java, *arguments = java_command(SCENARIO, server.address, "Api.asSaslUserBob")
    rig.run(java, f"-Djava.security.auth.login.config={rig.directory}/jaas.conf", *arguments)

    stranger = rig.session(server)
    stranger.ok(auth("alice:secret"))
    assert stranger.err(exists("/")) == Err.AUTH_REQUIRED and stranger.closes_silently()


def test_a_sasl_identity_holds_on_every_replica_and_comes_back_after_a_failover(rig, sasl):
    cluster = rig.cluster(settings=sasl)
    bob = log_in(rig, cluster, "bob")
    bob.create("/bobs", acl=CREATOR_ALL_ACL)
    for server in cluster:
        server.restart()
        assert bob.retry(bob.set, "/bobs", b"again")


def test_a_named_scheme_can_be_required(rig, server_kind):
    settings = {"enforce.auth.enabled": "true", "enforce.auth.schemes": "digest"}
    server = rig.server(server_kind, settings).start()
    stranger, alice = rig.session(server), rig.session(server)
    assert stranger.err(create("/a")) == Err.AUTH_REQUIRED and stranger.closes_silently()
    alice.all_ok([auth("alice:secret")])
    assert alice.ok(create("/a")) == "/a"


def test_the_super_digest_passes_every_check(rig, server_kind):
    digest = make_digest_acl_credential("super", "right")
    server = rig.server(server_kind, {"DigestAuthenticationProvider.superDigest": digest}).start()
    me = rig.session(server)
    me.ok(create("/locked", acl=NOBODYS))
    me.ok(auth("super:wrong"))
    assert me.err(get("/locked")) == me.err(set_data("/locked")) == Err.NO_AUTH
    me.ok(auth("super:right"))
    me.all_ok([get("/locked"), set_data("/locked"), create("/locked/child")])
    again = rig.session(server, session=me.session, password=me.password)
    assert again.err(set_data("/locked")) == Err.NO_AUTH


def test_skip_acl(rig, server_kind):
    me = rig.session(rig.server(server_kind, {"skipACL": "yes"}).start())
    me.all_ok([create("/locked", acl=NOBODYS), get("/locked"), set_data("/locked")])


def set_quota(me, path, limits):
    quota = f"/zookeeper/quota{path}"
    me.all_ok([create(path), create(quota), create(f"{quota}/zookeeper_limits", limits)])
    me.ok(create(f"{quota}/zookeeper_stats", "count=0,bytes=0"))


def test_hard_quotas_refuse_and_usage_is_kept_current(rig, server_kind):
    me = rig.session(rig.server(server_kind, {"enforceQuota": "true"}).start())
    set_quota(me, "/a", "count=-1,bytes=-1=;byteHardLimit=10;countHardLimit=3")
    for request in [create("/a/1", "12345"), create("/a/1/2"), create("/elsewhere", bytes(100))]:
        me.ok(request)
    assert me.err(create("/a/3")) == me.err(set_data("/a/1", bytes(11))) == Err.QUOTA_EXCEEDED
    assert me.ok(multi(create("/a/3")))[0][1] == Err.QUOTA_EXCEEDED
    assert me.ok(get("/zookeeper/quota/a/zookeeper_stats"))[0] == b"count=3,bytes=5"
    me.ok(delete("/a/1/2"))
    me.all_ok([create("/a/3"), set_data("/a/1", bytes(10))])


def test_a_soft_quota_is_logged_and_not_for_every_write(rig):
    server = rig.paddock()
    me = rig.session(server)
    set_quota(me, "/crowded", "count=1,bytes=-1")
    me.all_ok([create(f"/crowded/{number}") for number in range(1000)])
    server.wait_for_log("/crowded")
    assert server.log.count("/crowded") < 50


def test_the_audit_log_says_once_who_changed_what(rig):
    cluster = rig.cluster(settings={"audit.enable": "true"})
    me = rig.session(cluster.followers()[0])
    me.ok(auth("alice:secret"))
    me.all_ok([create("/audited", "private"), set_data("/audited"), set_acl("/audited", OPEN)])
    me.all_ok([get("/audited"), multi(delete("/audited"), create('/last "\u2028" user=root'))])
    wait_for(lambda: any("/last" in server.log for server in cluster))

    log = "".join(server.log for server in cluster)
    lines = [line for line in log.splitlines() if "/audited" in line]
    actions = [re.search(r'action="?(\w+)', line)[1] for line in lines]
    assert actions == ["create", "set_data", "set_acl", "delete"]
    for line in lines:
        assert "digest:alice" in line and hex(me.session) in line and "127.0.0.1" in line
    assert "private" not in log and "\u2028" not in log


def test_no_secret_reaches_a_log_span_metric_page_or_data_file(rig, sasl):
    collector, digest = rig.collector(), make_digest_acl_credential("super", "supers-secret")
    settings = sasl | {"audit.enable": "true", "DigestAuthenticationProvider.superDigest": digest}
    server = rig.paddock(settings, collector.env | {"PADDOCK_LOG": "debug"})
    log_in(rig, server, "bob").create("/lock", ephemeral=True, acl=CREATOR_ALL_ACL)
    assert_login_fails(rig, server, "root", "mistyped-secret")
    me = rig.session(server)
    me.all_ok([auth("super:supers-secret"), create("/a", acl=[(ALL, "auth", "")])])
    routes = ["metrics", "api/sessions", "api/cluster", "api/locks", "commands/configuration"]
    shown = [http(f"{server.url}/{route}").text for route in routes]
    shown += [server.word(word) for word in ["conf", "envi", "cons", "dump"]]
    me.ok(Request(Op.CLOSE))
    collector.wait("session", {"paddock.session.id": hex(me.session)})

    token = server.token_file.read_text().strip()
    for secret in ["-secret", digest.partition(":")[2], me.password.hex(), token]:
        assert secret not in str([*shown, server.log, collector.spans])
    for file in (server.data_dir / "paddock").iterdir():
        assert b"-secret" not in file.read_bytes()
