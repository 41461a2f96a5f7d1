"""Sets servers up as their users run them, and points the load generator at them."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmark.peers import TITLES, Etcd, Floor
from benchmark.table import Table
from harness import Cluster, Paddock, Rig, Server, ZooKeeper, free_port, http, program, wait_for
from harness.base import LOOPBACK
from harness.server import Settings
from harness.wire import Connection, get

STOCK_HEAP_MB = 1000
SCRAPE_SECONDS = 2
NETTY = "org.apache.zookeeper.server.NettyServerCnxnFactory"


@dataclass
class Report:
    """What the load generator prints."""

    operations: int
    started_unix_seconds: float
    seconds: float
    # Without `compiler_cpu_seconds`, which is that of a JVM's just-in-time compilers.
    server_cpu_seconds: float
    compiler_cpu_seconds: float
    owner_cpu_seconds: float
    generator_cpu_seconds: float
    p50_ms: float
    p99_ms: float
    max_ms: float
    bystander_worst_ms: float | None
    resident_bytes: int
    fairness: float | None
    lost_sessions: int | None

    @property
    def cpu_us_each(self) -> float:
        return self.server_cpu_seconds / self.operations * 1e6


@dataclass
class Stand:
    rig: Rig
    cluster: Cluster[Server]
    # What `paddock init` wrote. With it, the load goes to the servers' TLS ports.
    certificates: Path | None = None

    def load(
        self, arguments: str, warm_up: float = 0, seconds: float = 0, among: Sequence[Server] = ()
    ) -> Report:
        command = self.load_command(arguments, warm_up, seconds, among)
        return Report(**json.loads(self.rig.run(*command, timeout=1200).stdout))

    def load_command(
        self, arguments: str, warm_up: float, seconds: float, among: Sequence[Server] = ()
    ) -> list[object]:
        """Sessions are dealt out over the servers. The first, which may be alone, gets a follower.

        Most clients have a follower, and which server leads must not differ between the kinds.
        """
        servers = sorted(among or self.cluster, key=lambda server: server.mode == "leader")
        return [
            program("paddock-load"),
            f"--servers={','.join(map(self._address, servers))}",
            f"--pids={','.join(str(server.pid) for server in servers)}",
            f"--warm-up-seconds={warm_up}",
            f"--seconds={seconds}",
            *self._flags(),
            *arguments.split(),
        ]

    def _address(self, server: Server) -> str:
        port = server.settings["secureClientPort"] if self.certificates else server.port
        return f"{LOOPBACK}:{port}"

    def _flags(self) -> list[str]:
        if self.certificates:
            own = self.certificates / "clients/load"
            return [f"--tls-ca={own / 'ca.pem'}", f"--tls-cert={own / 'client.pem'}"]
        flags: dict[type[Server], list[str]] = {Etcd: ["--etcd"], Floor: ["--unchecked"]}
        return flags.get(type(self.cluster[0]), [])

    def session(self, timeout_ms: int = 40_000) -> Connection:
        return self.rig.session(self.cluster[0], timeout_ms=timeout_ms)

    def seconds_to_first_answer(self) -> float:
        """Kills the server, and times its start up to the first read in a new session."""
        server = self.cluster[0]

        def read() -> bool:
            if isinstance(server, Etcd):
                return server.answers_a_read()
            # ZooKeeper accepts connections early, and may leave those unanswered.
            with Connection(server.port, wait_seconds=0.5) as connection:
                connection.handshake()
                return bool(connection.ok(get("/")))

        server.kill()
        began = time.monotonic()
        server.launch()
        wait_for(read, f"{server} to answer", timeout=300, interval=0.002)
        return time.monotonic() - began


@dataclass
class Bench:
    # Paddock and its peers. The floor is not among them, since it plays only some workloads.
    kinds: Sequence[type[Server]]
    seconds: float
    data: Path
    table: Table = field(default_factory=Table)
    has_floor: bool = True
    sizes: Sequence[int] = (1, 3)
    rounds: int = 3
    round_seconds: float = 2
    jit_seconds: float = 40

    def __post_init__(self) -> None:
        self.data.mkdir(parents=True, exist_ok=True)
        filesystem = subprocess.check_output(["stat", "-f", "-c", "%T", self.data], text=True)
        if filesystem.strip() in ("tmpfs", "ramfs"):
            raise SystemExit(f"{self.data} is in memory, where a sync is free; give --data DIR")

    @contextlib.contextmanager
    def tolerating(self, kind: type[Server], what: str = "") -> Iterator[None]:
        """Reports a failure of one kind of server, so that the others are still measured."""
        try:
            yield
        except Exception as error:
            self.table.fail(f"{TITLES[kind]} {what}".strip(), error)

    @contextlib.contextmanager
    def stand(
        self,
        kind: type[Server],
        size: int = 1,
        spans: bool = True,
        heap_mb: int = STOCK_HEAP_MB,
        settings: Settings | None = None,
        tls: bool = False,
    ) -> Iterator[Stand]:
        with (
            tempfile.TemporaryDirectory(dir=self.data, prefix="bench-") as directory,
            Rig(Path(directory)) as rig,
        ):
            env = _start_span_sink(rig) if spans and kind is Paddock else {}
            cluster = rig.ensemble(kind, size, {"minSessionTimeout": None, **(settings or {})}, env)
            for server in cluster:
                if size == 1:
                    del server.settings["server.1"]
                if isinstance(server, ZooKeeper):
                    server.jvm_flags = [
                        f"-Xmx{heap_mb}m",
                        "-XX:+ExitOnOutOfMemoryError",
                        # A compiler thread that ended would take the count of its CPU time along.
                        "-XX:-UseDynamicNumberOfCompilerThreads",
                    ]
            certificates = _secure(rig, cluster) if tls else None
            cluster.start()
            # What a build or an earlier stand has written must not reach the disk during a round.
            os.sync()
            _keep_scraping(rig, [server for server in cluster if isinstance(server, Paddock)])
            yield Stand(rig, cluster, certificates)


def _secure(rig: Rig, cluster: Cluster[Server]) -> Path:
    """Mutual TLS for clients and between the servers, with the certificates of `paddock init`."""
    home = rig.new_directory("certificates")
    rig.run(program("paddock"), "init", home, LOOPBACK, "--client", "load")
    own = home / "servers" / LOOPBACK
    for server in cluster:
        for prefix in ["ssl", "ssl.quorum"]:
            server.settings[f"{prefix}.keyStore.location"] = own / "server.pem"
            server.settings[f"{prefix}.trustStore.location"] = own / "server-ca.pem"
        server.settings |= {
            "secureClientPort": free_port(),
            "secureClientPortAddress": LOOPBACK,
            "serverCnxnFactory": NETTY,
            "sslQuorum": "true",
        }
    return home


def _start_span_sink(rig: Rig) -> dict[str, str]:
    address = f"{LOOPBACK}:{free_port()}"
    rig.spawn(program("paddock-load"), "sink", address)
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}"}


def _keep_scraping(rig: Rig, servers: Sequence[Paddock]) -> None:
    stopped = threading.Event()
    rig.callback(stopped.set)

    def scrape() -> None:
        while not stopped.wait(SCRAPE_SECONDS):
            for server in servers:
                with contextlib.suppress(OSError):
                    http(f"{server.url}/metrics")

    threading.Thread(target=scrape, daemon=True).start()
