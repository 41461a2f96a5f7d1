"""Trouble made by real clients, for the CLI and the console to find."""

import contextlib
import threading

from harness import wait_for


def queue_for(client, path, identifier=""):
    """Joins a kazoo lock's queue in the background, and returns the lock."""
    lock = client.Lock(path, identifier)

    def acquire():
        # The wait may be ended by an eviction, or by the end of the test.
        with contextlib.suppress(Exception):
            lock.acquire()

    threading.Thread(target=acquire, daemon=True).start()
    wait_for(lambda: lock.node, f"a place in the queue of {path}")
    return lock


def deadlock(rig, server, paths):
    """Each new client holds one path and waits for the next. Returns the clients."""
    clients = [rig.kazoo(server) for _ in paths]
    for client, path in zip(clients, paths, strict=True):
        client.Lock(path).acquire()
    for client, path in zip(clients, [*paths[1:], paths[0]], strict=True):
        queue_for(client, path)

    def awaited():
        return [step["waits_for"] for found in server.api("deadlocks") for step in found["cycle"]]

    wait_for(lambda: paths[0] in awaited(), "the deadlock to be seen")
    return clients


def session_of(client):
    return hex(client.client_id[0] % 2**64)
