"""Several servers in one ensemble, whose links can be cut or slowed."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, Generic, Self, TypeVar

from harness.base import LOOPBACK, wait_for
from harness.metrics import Metrics, scrape
from harness.proxy import Proxy
from harness.server import Paddock, Server

S = TypeVar("S", bound=Server)


class Cluster(Generic[S]):
    """With `make_proxy`, each server reaches each other one through a proxy of its own."""

    def __init__(
        self,
        servers: list[S],
        observers: Collection[S] = (),
        make_proxy: Callable[[int], Proxy] | None = None,
    ) -> None:
        self.servers = servers
        self._links: dict[tuple[S, S], list[Proxy]] = {}
        for server in servers:
            server.settings = {"initLimit": 10, "syncLimit": 5} | server.settings
            for peer in servers:
                ports = [peer.peer_port, peer.election_port]
                if make_proxy and peer is not server:
                    self._links[server, peer] = [make_proxy(port) for port in ports]
                    ports = [proxy.port for proxy in self._links[server, peer]]
                role = "observer" if peer in observers else "participant"
                spec = f"{LOOPBACK}:{ports[0]}:{ports[1]}:{role};{peer.address}"
                server.settings[f"server.{peer.id}"] = spec

    def __iter__(self) -> Iterator[S]:
        return iter(self.servers)

    def __getitem__(self, index: int) -> S:
        return self.servers[index]

    @property
    def address(self) -> str:
        """The connection string that names every server."""
        return ",".join(server.address for server in self)

    def start(self) -> Self:
        """Starts those that are not running, and waits until all serve with a quorum."""
        for server in self:
            if not server.running:
                server.launch()
        for server in self:
            server.wait_until_serving()
        wait_for(lambda: all(server.mode != "read-only" for server in self), "all to take writes")
        return self

    def wait_until_formed(self) -> Self:
        """Until every member serves, is linked to every other, and is at the newest version.

        Two followers can serve before they are linked, and until then their views are partial and
        they cannot elect a leader. A new cluster also raises its version after it begins to serve.
        """

        def is_ready(status: Any) -> bool:
            assert status, "a member is not linked"
            is_newest = status["cluster_version"] == status["newest_cluster_version"]
            return bool(status["serving"] and is_newest)

        def is_formed() -> bool:
            views = (server.api("cluster") for server in self._running_paddocks())
            return all(is_ready(member["status"]) for view in views for member in view["members"])

        wait_for(is_formed, "the cluster to form")
        return self

    def sync(self) -> None:
        """Waits until each has applied what any has. Even the leader may be behind a follower."""

        def applied() -> list[int]:
            return [server.status()["applied_index"] for server in self._running_paddocks()]

        newest = max(applied())
        wait_for(lambda: min(applied()) >= newest, f"every server to apply entry {newest}")

    def _running_paddocks(self) -> list[Paddock]:
        return [server for server in self if isinstance(server, Paddock) and server.running]

    def kill(self) -> None:
        for server in self:
            server.kill()

    def leader(self, among: Collection[S] | None = None) -> S:
        """Waits until exactly one says that it leads."""

        def only_leader() -> S | None:
            leaders = [s for s in among or self if s.running and s.mode == "leader"]
            return leaders[0] if len(leaders) == 1 else None

        return wait_for(only_leader, "one leader")

    def followers(self) -> list[S]:
        leader = self.leader()
        return [server for server in self if server.running and server is not leader]

    def isolate(self, *side: S) -> None:
        """Silences every link between `side` and the rest. Clients still reach both."""
        assert self._links, "make the cluster with partitionable=True"
        for (origin, target), proxies in self._links.items():
            if (origin in side) != (target in side):
                for proxy in proxies:
                    proxy.cut()

    def sever(self, one: S, other: S) -> None:
        """Silences the links between two servers, both of which still reach the rest."""
        for proxy in self._links[one, other] + self._links[other, one]:
            proxy.cut()

    def heal(self) -> None:
        for proxies in self._links.values():
            for proxy in proxies:
                proxy.heal()

    def shape(self, delay: float = 0, bandwidth: float | None = None, of: S | None = None) -> Self:
        """`Proxy.shape` for every link between servers, or only for those of one server."""
        for proxy in self._proxies(of):
            proxy.shape(delay, bandwidth)
        return self

    def carried_bytes(self, of: S | None = None) -> int:
        """What has passed between all the servers, or between one and the rest."""
        return sum(proxy.carried_bytes for proxy in self._proxies(of))

    def _proxies(self, of: S | None) -> list[Proxy]:
        assert self._links, "make the cluster with partitionable=True"
        chosen = (proxies for ends, proxies in self._links.items() if of is None or of in ends)
        return [proxy for proxies in chosen for proxy in proxies]

    def metrics(self) -> Metrics:
        """Those of every running Paddock server together."""
        return scrape(*(f"{LOOPBACK}:{server.http_port}" for server in self if server.running))
