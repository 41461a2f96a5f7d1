"""The CLI, the agent and the steward move on to a server that answers."""

import socket
import struct
from pathlib import Path

import pytest

from harness import SOURCE, Cluster, Paddock, free_port, program, require, wait_for
from harness.names import Names

NAME = "zk.test"


class Member(Paddock):
    """A server at an address of its own, so that all can have the same client port."""

    ip = "127.0.0.1"

    def word(self, word, timeout=10):
        with socket.create_connection((self.ip, self.port), timeout) as connection:
            connection.sendall(word.encode())
            return b"".join(iter(lambda: connection.recv(65536), b"")).decode()


class Site:
    """Three servers behind one name. Their certificate is for that name alone."""

    def __init__(self, rig):
        self.names, self.pki = Names(rig), rig.new_directory("pki")
        self.port, self.tls_port = free_port(), free_port()
        rig.run(program("paddock"), "init", self.pki, NAME)
        own = self.pki / "servers" / NAME
        servers = [rig.server(Member, server_id=n) for n in (1, 2, 3)]
        for server in servers:
            server.ip, server.port = f"127.0.0.{server.id}", self.port
            server.address = f"{server.ip}:{self.port}"
            server.settings |= {
                "clientPort": self.port,
                "clientPortAddress": server.ip,
                "secureClientPort": self.tls_port,
                "secureClientPortAddress": server.ip,
                "ssl.keyStore.location": own / "server.pem",
                "ssl.trustStore.location": own / "server-ca.pem",
            }
        self.cluster = Cluster(servers).start().wait_until_formed()

    def env(self, tls, hosts=(NAME,)):
        port = self.tls_port if tls else self.port
        env = self.names.env | {"PADDOCK_SERVER": ",".join(f"{host}:{port}" for host in hosts)}
        files = {"PADDOCK_TLS_CA": "ca.pem", "PADDOCK_TLS_CERT": "admin.pem"} if tls else {}
        return env | {key: str(self.pki / "admin" / file) for key, file in files.items()}

    def point_at_all(self, first):
        self.names.point(NAME, first.ip, *(s.ip for s in self.cluster if s is not first))


@pytest.fixture
def site(rig):
    return Site(rig)


def sessions_on(*servers):
    lines = (line for server in servers for line in server.word("cons").splitlines())
    return {line.split("sid=")[1].split(",")[0] for line in lines if "sid=" in line}


def test_every_client_keeps_its_session_when_its_follower_freezes(rig, site):
    frozen = site.cluster.followers()[0]
    live = [server for server in site.cluster if server is not frozen]
    rig.cli(frozen, "create", "-p", f"{SOURCE}/a", "1")
    # Until the freeze the names lead only to that follower, so that every client is on it.
    listed = [f"zk{server.id}.test" for server in site.cluster]
    site.names.point(NAME, frozen.ip)
    site.names.point(f"zk{frozen.id}.test", frozen.ip)

    def start(env, *words):
        return rig.spawn(program("paddock"), "--session-timeout", "20s", *words, env=env)

    ways = [site.env(tls=False), site.env(tls=True), site.env(tls=False, hosts=listed)]
    holders = [
        start(env, "lock", f"/lock-{n}", "--", "sh", "-c", "echo holding; read line")
        for n, env in enumerate(ways * 3)
    ]
    steward = start(site.env(tls=True), "steward")
    agent = rig.agent(frozen)
    agent.env = site.names.env
    agent.settings |= {
        "servers": [f"{NAME}:{site.tls_port}"],
        "session_timeout": "20s",
        "tls": {"ca": site.pki / "agent/ca.pem", "cert": site.pki / "agent/agent.pem"},
    }
    agent.start()
    for holder in holders:
        holder.wait_for_log("holding")
    steward.wait_for_log("recorded a hand edit as r1")
    sessions = sessions_on(frozen)
    assert len(sessions) == len(holders) + 2

    site.point_at_all(frozen)
    for server in site.cluster:
        site.names.point(f"zk{server.id}.test", server.ip)
    frozen.freeze()
    wait_for(lambda: sessions_on(*live) == sessions, "every session to move")
    rig.cli(live[0], "set", f"{SOURCE}/a", "2")
    agent.wait_for_files({"a": b"2"})
    steward.wait_for_log("recorded a hand edit as r2")
    for holder in holders:
        holder.send("done")
        assert holder.wait() == 0, holder.log


def test_commands_pass_by_addresses_that_are_frozen_or_closed(rig, site):
    frozen = site.cluster.followers()[0]
    live = [server.ip for server in site.cluster if server is not frozen]
    site.names.point(NAME, frozen.ip, "127.0.0.4", *live)
    frozen.freeze()
    for tls in (False, True):
        for _ in range(5):
            assert "zookeeper" in rig.run(program("paddock"), "ls", env=site.env(tls)).stdout
    large = "0123456789" * 100_000
    rig.run(program("paddock"), "create", "/large", "-", env=site.env(tls=True), input=large)
    read = ["get", "/large"]
    wait_for(lambda: rig.run(program("paddock"), *read, env=site.env(tls=True)).stdout == large)
    rig.run(program("paddock"), "backup", "copy", env=site.env(tls=True))
    assert (rig.directory / "copy").stat().st_size


def test_each_address_must_have_a_certificate_for_the_name(rig, site):
    site.names.point("other.test", *(server.ip for server in site.cluster))
    env = site.env(tls=True, hosts=["other.test"])
    refused = rig.run(program("paddock"), "ls", env=env, check=False)
    assert refused.returncode == 1 and "TLS with other.test" in refused.stderr


def test_a_revoked_server_certificate_is_refused(rig, site):
    site.point_at_all(site.cluster[0])
    (rig.directory / "index").touch()
    (rig.directory / "ca.cnf").write_text(
        "[ca]\ndefault_ca=own\n[own]\ndatabase=index\ncrlnumber=n\n"
    )
    (rig.directory / "n").write_text("01\n")
    ca = site.pki / "admin/ca.pem"
    openssl = [require("openssl", "openssl"), "ca", "-config", "ca.cnf", "-md", "sha256"]
    openssl += ["-cert", ca, "-keyfile", site.pki / "authority.pem"]
    rig.run(*openssl, "-revoke", site.pki / "servers" / NAME / "server.pem")
    ca.write_text(ca.read_text() + rig.run(*openssl, "-gencrl", "-crldays", "1").stdout)
    refused = rig.run(program("paddock"), "ls", env=site.env(tls=True), check=False)
    assert refused.returncode == 1 and "revoked" in refused.stderr.lower()


def test_a_session_outlives_failing_name_lookups(rig, server):
    names, proxy = Names(rig), rig.proxy(server)
    names.point(NAME, "127.0.0.1")
    names.point("slow.test", "hang")
    env = names.env | {"PADDOCK_SERVER": f"slow.test:{proxy.port},{NAME}:{proxy.port}/app"}
    rig.cli(server, "create", "/app")
    rig.run(program("paddock"), "create", "/inside", env=env)
    assert rig.cli(server, "ls", "/app").stdout == "inside\n"

    watcher = rig.spawn(program("paddock"), "watch", "/inside", env=env)
    wait_for(lambda: rig.cli(server, "set", "/app/inside", "x") and "changed" in watcher.log)
    names.point(NAME)
    proxy.reset()
    watcher.wait_for_log("reconnected")


def listening_port(pid):
    """The one TCP port on which a process of this test listens."""
    own = {link.readlink().name for link in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:]]
    [local] = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own]
    address, port = local.split(":")
    assert socket.inet_ntoa(struct.pack("=I", int(address, 16))) == "127.0.0.1"
    return int(port, 16)


def test_a_clients_relay_serves_no_other_process(rig, server):
    servers = f"{server.address},{server.address}"
    command = ["lock", "/relay", "--", "sh", "-c", "echo holding; read line"]
    holder = rig.spawn(program("paddock"), "--server", servers, *command)
    holder.wait_for_log("holding")
    port = wait_for(lambda: listening_port(holder.pid))

    def framed(body):
        return struct.pack(">I", len(body)) + body

    handshake = framed(struct.pack(">iqiq", 0, 0, 10_000, 0) + framed(bytes(16)))
    auth = framed(struct.pack(">iii", 1, 100, 0) + framed(b"paddock-relay") + framed(bytes(32)))
    with socket.create_connection(("127.0.0.1", port), 60) as stranger:
        stranger.sendall(handshake + auth)
        assert stranger.recv(1) == b""
    holder.send("done")
    assert holder.wait() == 0


def test_a_benchmark_refuses_a_name_that_leads_to_two_clusters(rig):
    names, port = Names(rig), free_port()
    servers = [rig.server(Member) for _ in range(2)]
    for number, server in enumerate(servers, 1):
        server.ip, server.port = f"127.0.0.{number}", port
        server.settings |= {"clientPort": port, "clientPortAddress": server.ip}
        server.start()
    names.point(NAME, *(server.ip for server in servers))
    words = ["--server", f"{NAME}:{port}", "bench", "--duration=200ms", "reads"]
    done = rig.run(program("paddock"), *words, env=names.env, check=False)
    assert done.returncode == 1 and "not in the same cluster" in done.stderr, done.stderr
