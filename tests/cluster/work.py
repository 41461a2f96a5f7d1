"""Real clients that keep writing and locking while a test breaks things, and what must hold."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from kazoo.exceptions import ConnectionLoss

from harness import wait_for
from harness.wire import create, set_data


class Work:
    """A writer and a locker for each of `targets`. Leaving the `with` block judges the history."""

    def __init__(self, rig, targets):
        self.rig = rig
        patient = {"max_tries": -1, "delay": 0.05, "max_delay": 0.2, "ignore_expire": False}
        self.writers = [rig.kazoo(target) for target in targets]
        self.lockers = [rig.kazoo(target, command_retry=patient) for target in targets]
        self.clients = self.writers + self.lockers
        self.sessions = [client.client_id[0] for client in self.clients]
        self.disconnects = {client: [] for client in self.clients}
        self.attempts = {client: [] for client in self.writers}
        self.acknowledged = {client: [] for client in self.writers}
        self.tokens = []
        self._held = threading.Lock()
        self._stop = threading.Event()

    def __enter__(self):
        for number, client in enumerate(self.clients):
            client.create(f"/alive/{number}", ephemeral=True, makepath=True)
            client.add_listener(self.disconnects[client].append)
        self._pool = ThreadPoolExecutor(len(self.clients))
        self._tasks = [self._pool.submit(self._write, client) for client in self.writers]
        self._tasks += [self._pool.submit(self._lock, client) for client in self.lockers]
        self.rig.callback(self._stop.set)
        self.progresses()
        return self

    def __exit__(self, failure, *_):
        if failure:
            return
        self.progresses()
        self._stop.set()
        for task in self._tasks:
            task.result(timeout=60)
        self._judge()

    def progresses(self):
        """Waits until every writer has written, and the lock has moved, a few times more."""

        def counts():
            for task in self._tasks:
                if task.done():
                    raise RuntimeError("a client gave up") from task.exception()
            return [len(history) for history in (self.tokens, *self.acknowledged.values())]

        before = counts()
        wait_for(lambda: all(now > then + 5 for now, then in zip(counts(), before, strict=True)))

    def _write(self, client):
        parent = client.create(f"/written-{self.writers.index(client)}")
        while not self._stop.wait(0.002):
            attempt = len(self.attempts[client])
            self.attempts[client].append(attempt)
            with contextlib.suppress(ConnectionLoss):
                client.create(f"{parent}/{attempt}-", sequence=True)
                self.acknowledged[client].append(attempt)

    def _lock(self, client):
        lock = client.Lock("/lock")
        while not self._stop.is_set():
            client.retry(lock.acquire)
            assert self._held.acquire(blocking=False), "two holders"
            self.tokens.append(client.retry(client.exists, f"/lock/{lock.node}").czxid)
            time.sleep(0.002)
            self._held.release()
            lock.release()

    def _judge(self):
        assert [client.client_id[0] for client in self.clients] == self.sessions
        assert self.tokens == sorted(set(self.tokens))
        for number, client in enumerate(self.writers):
            client.sync("/")
            assert len(client.get_children("/alive")) == len(self.clients)
            names = sorted(client.get_children(f"/written-{number}"), key=lambda name: name[-10:])
            applied = [int(name.partition("-")[0]) for name in names]
            assert applied == sorted(set(applied)), "a write was applied twice or out of order"
            assert set(self.acknowledged[client]) <= set(applied), "an acknowledged write is lost"

    def undisturbed(self, index):
        """Whether the clients of that target never noticed anything."""
        writer, locker = self.writers[index], self.lockers[index]
        noticed = self.disconnects[writer] + self.disconnects[locker]
        return not noticed and self.attempts[writer] == self.acknowledged[writer]


def assert_replicas_agree(rig, cluster):
    first, *others = [rig.session(server).tree() for server in cluster if server.running]
    assert first and all(tree == first for tree in others)
    assert cluster.metrics()("paddock_replica_diverged") == 0


def outrun_the_log(rig, server):
    """Writes until the log's start is trimmed, so a server that is behind needs a snapshot."""
    session, directory = rig.session(server), server.data_dir / "paddock"
    session.call(create("/ballast"))
    logs = set(directory.glob("log-*"))

    def trimmed():
        session.all_ok([set_data("/ballast", bytes(1_000_000))] * 4)
        return not logs & set(directory.glob("log-*"))

    wait_for(trimmed, "the log to be trimmed", timeout=120, interval=0)
