"""Real kazoo and Curator clients that take a lock and let go when a test says so."""

import contextlib
import itertools
import re
import threading

from kazoo.exceptions import KazooException

from clients.scenario import start_scenario
from harness import wait_for

_names = (f"client-{number}" for number in itertools.count())


class Kazoo:
    """Queues on a thread. Several may share one `client`."""

    def __init__(self, client, recipe, path):
        self.client, self.name, self.session = client, next(_names), hex(client.client_id[0])
        self.holds, self._release = False, threading.Event()
        threading.Thread(target=self._contend, args=[recipe, path], daemon=True).start()

    def _contend(self, recipe, path):
        with contextlib.suppress(KazooException):
            if recipe == "election":
                return self.client.Election(path, self.name).run(self._hold)
            with {
                "mutex": lambda: self.client.Lock(path, self.name),
                "read": lambda: self.client.ReadLock(path, self.name),
                "write": lambda: self.client.WriteLock(path, self.name),
                "semaphore-of-2": lambda: self.client.Semaphore(path, self.name, max_leases=2),
            }[recipe]():
                self._hold()

    def _hold(self):
        self.holds = True
        self._release.wait()

    def release(self):
        self.holds = False
        self._release.set()


class Curator:
    """A client inside `jvm`, which `start_curator` gives."""

    def __init__(self, jvm, recipe, path):
        self._jvm, self.name, self._released = jvm, next(_names), False
        jvm.send(f"{self.name} {recipe} {path}")
        self.session = wait_for(lambda: re.search(rf"{self.name} session (\w+)\n", jvm.log))[1]

    @property
    def holds(self):
        return not self._released and f"{self.name} holds\n" in self._jvm.log

    def release(self):
        self._released = True
        self._jvm.send(self.name)


def start_curator(rig, servers):
    return start_scenario(rig, servers, "Contenders.obey")


def lock_at(server, path):
    return next((lock for lock in server.api(f"locks?filter={path}") if lock["path"] == path), None)


def holders_and_waiters(server, path):
    """The sessions that hold, and those that wait, in order."""
    lock = lock_at(server, path) or {"holders": [], "waiters": []}
    return [[contender["session"] for contender in lock[side]] for side in ("holders", "waiters")]


def shows(server, path, holders, waiters=()):
    """Waits until the clients themselves and the server agree on who holds and who waits."""

    def agreed():
        assert all(c.holds for c in holders) and not any(c.holds for c in waiters)
        assert holders_and_waiters(server, path) == [
            [c.session for c in side] for side in (holders, waiters)
        ]
        return True

    wait_for(agreed, f"the queue of {path}", timeout=30)
    return lock_at(server, path)
