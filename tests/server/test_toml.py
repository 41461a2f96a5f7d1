"""Paddock's own config file."""

import pytest

from harness import Paddock, free_port, http, scrape, wait_for
from harness.wire import EPHEMERAL_SEQUENTIAL, Err, auth, create, exists
from server.refusal import refusal

AS_SAVED = {
    "clean": lambda text: text,
    "on Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "with stray spaces": lambda text: text.replace("\n", " \t\n\n  ").replace('1"', '1 "'),
}


def from_toml(server, text):
    """Makes `server` start from this text, after its own directory and ports."""
    server.config_file = server.config_file.with_suffix(".toml")
    own = f'data_dir = "{server.data_dir}"\nhttp = "{server.http_address}"\n'
    server.write_config = lambda: None
    server.config_file.write_text(own + text)
    return server


@pytest.mark.parametrize("saved", AS_SAVED)
def test_a_cluster_with_an_observer(rig, saved):
    cluster = rig.ensemble(Paddock, 2, observers=1)
    members = "".join(
        f'[[server]]\nid = {s.id}\npeer = "127.0.0.1:{s.peer_port}"\nclient = "{s.address}"\n'
        for s in cluster
    )
    for server in cluster:
        file = from_toml(server, f"id = {server.id}\n{members}observer = true\n").config_file
        file.write_text(AS_SAVED[saved](file.read_text()))
    rig.session(cluster.start()[2]).ok(create("/a"))
    assert sorted(server.mode for server in cluster) == ["follower", "leader", "observer"]


def test_limits_auth_locks_and_traces(rig):
    server, collector = rig.server(Paddock), rig.collector()
    text = f"""listen = "{server.address}"
        [limits]
        max_session_timeout = "7s"
        [auth]
        require = ["digest", "sasl"]
        sasl_users = {{ bob = "secret" }}
        [locks]
        groups = ["/p*"]
        pattern = [{{ path = "/pool", kind = "semaphore", limit = 2 }}]
        [traces]
        endpoint = "{collector.url}"
    """
    me = rig.session(from_toml(server, text).start())
    assert me.timeout_ms == 7000 and rig.session(server).err(exists("/")) == Err.AUTH_REQUIRED
    bob = {"mechanism": "DIGEST-MD5", "username": "bob", "password": "secret"}
    rig.kazoo(server, sasl_options=bob).create("/pool")
    me.all_ok([auth("alice:secret"), *[create("/pool/", flags=EPHEMERAL_SEQUENTIAL)] * 3])
    [lock] = server.api("locks")
    assert (len(lock["holders"]), lock["waiter_count"], lock["group"]) == (2, 1, "/p*")
    wait_for(lambda: len(collector.find("lock.wait")) == 2)


def test_a_limit_in_bytes_takes_a_unit(rig):
    server = rig.server(Paddock)
    limits = '[limits]\nrequest_bytes = "2 MB"\nclient_buffer_bytes = "8MiB"'
    in_force = from_toml(server, f'listen = "{server.address}"\n{limits}').start().api("config")
    assert in_force["clients"]["max_request_bytes"] == 2_000_000
    assert in_force["clients"]["client_buffer_bytes"] == 8 << 20


def test_a_request_limit_that_lacks_its_unit_gets_a_warning(rig):
    server = rig.server(Paddock)
    from_toml(server, f'listen = "{server.address}"\n[limits]\nrequest_bytes = 2').start()
    server.wait_for_log(
        "over 2 bytes will be closed; raise jute.maxbuffer, or limits.request_bytes"
    )


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('lisen = "127.0.0.1:1"', ["zoo.toml:3", "lisen", '"listen"']),
        ('listen = "2181"', ["listen", "HOST:PORT"]),
        ("listen = 127.0.0.1:2181", ["zoo.toml:3"]),
        ('[limits]\nmax_session_timeout = "long"', ["zoo.toml:4"]),
        ('[limits]\nrequest_bytes = "2 MiBs"', ["limits.request_bytes", "such as 1GiB"]),
        ('[limits]\nrequest_bytes = "1.5MiB"', ["limits.request_bytes", "whole number"]),
        ('[limits]\nrequest_bytes = "1GiB"', ["limits.request_bytes", "at most 268435456"]),
        ('[limits]\nclient_buffer_bytes = "4MB"', ["client_buffer_bytes", "at least 4194300"]),
        ("[limits]\nclient_buffer_bytes = -1", ["zoo.toml:4", "expected a number of bytes"]),
        ('id = 2\n[[server]]\nid = 1\npeer = "127.0.0.1:1"', ["[[server]]", "2"]),
        ('log_dir = ""', ["zoo.toml:3", "empty"]),
        ('[[server]]\nid = 1\npeer = "a:1"\n' * 2, ["zoo.toml:6", "server 1", "zoo.toml:3"]),
        ('[auth]\nrequire = ["kerberos"]', ["auth.require", "kerberos"]),
    ],
)
def test_a_mistake_is_named(rig, text, named):
    line = refusal(rig, from_toml(rig.server(Paddock), text).config_file)
    assert all(part in line for part in named), line


def test_an_empty_data_dir_is_named_by_its_line(rig):
    file = rig.directory / "server.toml"
    file.write_text('# Filled in by a template.\ndata_dir = ""\n')
    assert "server.toml:2: this path is empty" in refusal(rig, file)


def test_a_password_in_a_mistyped_line_is_not_repeated(rig):
    for text in ['[auth]\nsasl_users = { bob = "hunter2 }', '[auth]\nsasl_users = "bob:hunter2"']:
        assert "hunter2" not in refusal(rig, from_toml(rig.server(Paddock), text).config_file)


def test_a_port_for_metrics_alone(rig):
    server = rig.server(Paddock)
    address = f"127.0.0.1:{free_port()}"
    from_toml(server, f'listen = "{server.address}"\nmetrics = "{address}"').start()
    assert scrape(address)("paddock_build_info") == 1
    assert http(f"http://{address}/api/tree").status == 404
