"""Sessions with very many requests or locks, and a bystander who times its reads meanwhile."""

import contextlib
import multiprocessing
import selectors
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from benchmark.stand import Bench, Stand
from harness import Paddock, Server
from harness.wire import (
    CONTAINER,
    EPHEMERAL_SEQUENTIAL,
    Connection,
    Op,
    Request,
    create,
    exists,
    frame,
)

LONGEST_STALL_MS = 25
IN_FLIGHT = 1000
BYSTANDER_PAUSE_SECONDS = 0.001
REPLY_HEAD_BYTES = 20
LONGEST_SILENCE_SECONDS = 30

# Puts a crowd on the server, and returns the bystander's slowest read in ms.
Case = Callable[[Stand], float]


def pipeline(session: Connection, requests: Sequence[Request]) -> None:
    """Like `all_ok`, but fast enough to keep a server busy. The replies are not parsed."""
    frames = [frame(1, request) for request in requests]
    for first in range(0, len(frames), IN_FLIGHT):
        session.socket.sendall(b"".join(batch := frames[first : first + IN_FLIGHT]))
        read_replies(session, len(batch))


def read_replies(session: Connection, count: int) -> None:
    """All must be successes, and the server must send nothing after them."""
    with session.socket.makefile("rb") as replies:
        for _ in range(count):
            head = replies.read(REPLY_HEAD_BYTES)
            assert head[16:] == bytes(4), f"a request failed: {head!r}"
            replies.read(int.from_bytes(head[:4]) + 4 - REPLY_HEAD_BYTES)


def _await_replies(sessions: Sequence[Connection], count: int) -> None:
    """In the order in which they come, since a reply that is not read holds the server's memory."""
    with selectors.DefaultSelector() as selector:
        for session in sessions:
            selector.register(session.socket, selectors.EVENT_READ, session)
        while selector.get_map():
            ready = selector.select(LONGEST_SILENCE_SECONDS)
            assert ready, f"{len(selector.get_map())} sessions got no reply"
            for key, _ in ready:
                read_replies(key.data, count)
                selector.unregister(key.fileobj)


def lock_node(lock: int, place: int | None = None) -> str:
    """As Curator's mutex names it. Without a place in the queue, it is the name to create."""
    stem = f"/locks/{lock}/_c_00000000-0000-4000-8000-{lock:012}-lock-"
    return stem if place is None else f"{stem}{place:010}"


def contend(lock: int) -> Request:
    return create(lock_node(lock), "10.0.0.1", EPHEMERAL_SEQUENTIAL)


def take_locks(session: Connection, locks: range) -> None:
    """`/locks` must exist."""
    requests = []
    for lock in locks:
        parent = create(f"/locks/{lock}", flags=CONTAINER, op=Op.CREATE_CONTAINER)
        requests += [parent, contend(lock)]
    pipeline(session, requests)


def await_locks(session: Connection, locks: range) -> None:
    pipeline(session, [contend(lock) for lock in locks])
    pipeline(session, [exists(lock_node(lock, 0), watch=True) for lock in locks])


@dataclass
class Bystander:
    slowest_read_ms: float = 0


@contextlib.contextmanager
def bystander(servers: Sequence[Server]) -> Iterator[Bystander]:
    """It reads from each server in turn, in a process of its own so as not to wait for Python."""
    fork = multiprocessing.get_context("fork")
    has_begun, is_done, slowest = fork.Event(), fork.Event(), fork.Value("d", 0.0)

    def read() -> None:
        readers = [Connection(server.port) for server in servers]
        for reader in readers:
            reader.handshake()
        has_begun.set()
        while not is_done.wait(BYSTANDER_PAUSE_SECONDS):
            for reader in readers:
                began = time.monotonic()
                reader.ok(exists("/"))
                slowest.value = max(slowest.value, time.monotonic() - began)

    reading = fork.Process(target=read)
    reading.start()
    result = Bystander()
    try:
        has_begun.wait(30)
        yield result
    finally:
        is_done.set()
        reading.join()
    if reading.exitcode:
        raise SystemExit("the bystander lost its connection")
    result.slowest_read_ms = slowest.value * 1000


def slowest_read_ms_while_asked(
    server: Server, sessions: Sequence[Connection], requests: Sequence[Request]
) -> float:
    """Each session sends all of the requests at once."""
    frames = b"".join(frame(1, request) for request in requests)
    with bystander([server]) as reader:
        for session in sessions:
            session.socket.sendall(frames)
        _await_replies(sessions, len(requests))
    return reader.slowest_read_ms


def measure(bench: Bench, title: str, cases: Mapping[str, Case]) -> None:
    """With and without an I/O thread, since each way has its own order of sending."""
    for io_threads in (0, 1):
        heading = f"{title}, io_threads {io_threads}: a bystander's slowest read, ms"
        bench.table.heading(heading, "", "Paddock")
        for label, case in cases.items():
            with bench.stand(Paddock, settings={"paddock.ioThreads": io_threads}) as stand:
                bench.table.bound(label, case(stand), LONGEST_STALL_MS)
