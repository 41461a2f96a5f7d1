"""Owns what a test starts, and ends all of it afterwards."""

import contextlib
import itertools
import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from kazoo.client import KazooClient

from harness.agent import Agent
from harness.base import program
from harness.cluster import Cluster
from harness.collector import Collector
from harness.java import java_command
from harness.metrics import Prometheus
from harness.process import Process
from harness.proxy import Proxy
from harness.server import Paddock, Server, Settings, ZooKeeper
from harness.wire import Connection

P = TypeVar("P", bound=Process)
S = TypeVar("S", bound=Server)
Env = Mapping[str, str] | None


class Rig(contextlib.ExitStack[None]):
    # The processes of every open rig, whose logs are searched for panics and shown on a failure.
    processes: ClassVar[list[Process]] = []

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self._numbers = itertools.count(1)

    def new_directory(self, name: str) -> Path:
        directory = self.directory / f"{name}-{next(self._numbers)}"
        directory.mkdir(parents=True)
        return directory

    def adopt(self, process: P) -> P:
        self.processes.append(process)
        self.callback(self.processes.remove, process)
        self.callback(process.kill)
        return process

    def spawn(self, *argv: object, env: Env = None) -> Process:
        """Starts a program in the background, in a directory of its own."""
        log_file = self.new_directory(Path(str(argv[0])).name) / "output.log"
        return self.adopt(Process(argv, log_file, env)).launch()

    def run(
        self, *argv: object, check: bool = True, env: Env = None, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """Runs a program to its end. `options` are those of `subprocess.run`."""
        options = {"text": True, "timeout": 120, "cwd": self.directory, **options}
        environment = {**os.environ, **(env or {})}
        words = [str(word) for word in argv]
        done = subprocess.run(words, capture_output=True, env=environment, **options)
        assert "panicked at" not in str(done.stderr), done.stderr
        assert not check or done.returncode == 0, f"{words}:\n{done.stdout}\n{done.stderr}"
        return done

    def cli(
        self, server: Server | Cluster[Any], *argv: object, env: Env = None, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """Runs `paddock` against `server`."""
        env = {"PADDOCK_SERVER": server.address, **(env or {})}
        return self.run(program("paddock"), *argv, env=env, **options)

    def java(self, source: Path, *arguments: object) -> Process:
        return self.spawn(*java_command(source, *arguments))

    def server(
        self, kind: type[S], settings: Settings | None = None, env: Env = None, server_id: int = 1
    ) -> S:
        """A server that is not yet started."""
        directory = self.new_directory(kind.__name__.lower())
        return self.adopt(kind(directory, settings, env, server_id))

    def paddock(self, settings: Settings | None = None, env: Env = None) -> Paddock:
        return self.server(Paddock, settings, env).start()

    def zookeeper(self, settings: Settings | None = None) -> ZooKeeper:
        return self.server(ZooKeeper, settings).start()

    def ensemble(
        self,
        kind: type[S],
        size: int = 3,
        settings: Settings | None = None,
        env: Env = None,
        observers: int = 0,
        partitionable: bool = False,
    ) -> Cluster[S]:
        """`size` voters and then the observers, not yet started."""
        servers = [self.server(kind, settings, env, n + 1) for n in range(size + observers)]
        return Cluster(servers, servers[size:], self.proxy if partitionable else None)

    def cluster(self, size: int = 3, **options: Any) -> Cluster[Paddock]:
        """A running Paddock cluster, with the options of `ensemble`."""
        return self.ensemble(Paddock, size, **options).start().wait_until_formed()

    def agent(self, target: Server | Cluster[Any] | Proxy, **mirror: object) -> Agent:
        """An agent that is not yet started."""
        directory = self.new_directory("host")
        return self.adopt(Agent(directory, target.address, directory.name, **mirror))

    def kazoo(self, target: Server | Cluster[Any] | Proxy | str, **options: Any) -> Any:
        """A connected client. `options` are those of `KazooClient`."""
        retry = {"max_tries": -1, "delay": 0.05, "max_delay": 0.2}
        hosts = target if isinstance(target, str) else target.address
        client = KazooClient(hosts, **{"timeout": 30, "connection_retry": retry} | options)
        self.callback(client.close)
        self.callback(client.stop)
        client.start(timeout=60)
        return client

    def connection(self, target: Server | Proxy) -> Connection:
        """A raw connection that has sent nothing."""
        return self.enter_context(Connection(target.port))

    def session(self, target: Server | Proxy, **handshake: Any) -> Connection:
        """A raw connection after its handshake."""
        connection = self.connection(target)
        connection.handshake(**handshake)
        return connection

    def proxy(self, target: Server | int) -> Proxy:
        """To a port, or to a server's client port."""
        proxy = Proxy(target if isinstance(target, int) else target.port)
        self.callback(proxy.close)
        return proxy

    def collector(self) -> Collector:
        collector = Collector()
        self.callback(collector.close)
        return collector

    def prometheus(self, *targets: Paddock | str, rule_files: Sequence[Path] = ()) -> Prometheus:
        """Scrapes servers and HOST:PORT addresses twice a second."""
        addresses = [t if isinstance(t, str) else t.http_address for t in targets]
        directory = self.new_directory("prometheus")
        return self.adopt(Prometheus(directory, addresses, rule_files)).start()
