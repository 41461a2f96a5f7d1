"""Paddock against itself: during a snapshot, overloaded, watched, and at ten times the size."""

import array
import contextlib
import multiprocessing
import resource
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

from benchmark import crowds
from benchmark.crowds import LONGEST_STALL_MS
from benchmark.peers import Floor
from benchmark.rates import section
from benchmark.stand import Bench, Report, Stand
from harness import Paddock, Server, http, wait_for
from harness.wire import (
    EPHEMERAL,
    Connection,
    Op,
    Request,
    create,
    exists,
    multi,
    set_data,
    with_path,
)

POLL_SECONDS = 0.01
LOCKS = 100_000
SHORTEST_SESSION_MS = 4000
# Caches make a larger size somewhat dearer; anything quadratic would be ten times as dear.
LINEAR = 2
POLLERS = 50
LONGEST_WAIT_WHILE_POLLED_MS = 50


def _snapshot_windows(directory: Path, load: Future[Report]) -> list[tuple[float, float]]:
    """Short spans of Unix time that together cover the writing of every snapshot file."""
    windows, polled = [], time.time()
    while not load.done():
        time.sleep(POLL_SECONDS)
        since, polled = polled, time.time()
        with contextlib.suppress(FileNotFoundError):
            files = directory.glob("*snapshot*")
            # A file is unfinished until it is renamed, and its sync leaves no other trace.
            if any(f.suffix != ".paddock" or f.stat().st_ctime > since for f in files):
                windows.append((since - POLL_SECONDS, polled))
    return windows


def _p99_ms(latencies_us: list[int]) -> float:
    return sorted(latencies_us)[len(latencies_us) * 99 // 100] / 1000


def snapshot(bench: Bench) -> None:
    bench.table.heading("Snapshots of 1M znodes under 32 x 32 writes", "between", "during")
    with bench.stand(Paddock) as stand, ThreadPoolExecutor() as pool:
        workload = "--samples samples --sessions 32 mix --write-percent 100 --nodes 1000000"
        load = pool.submit(stand.load, workload, 1, 4 * bench.seconds)
        windows = _snapshot_windows(stand.cluster[0].data_dir / "paddock", load)
        start = load.result().started_unix_seconds
        samples = array.array("I", (stand.rig.directory / "samples").read_bytes())

    snapshot_ms = {
        ms
        for began, ended in windows
        for ms in range(int((began - start) * 1000), int((ended - start) * 1000) + 1)
    }
    between: list[int] = []
    during: list[int] = []
    for ended_us, latency_us in zip(samples[::2], samples[1::2], strict=True):
        (during if ended_us // 1000 in snapshot_ms else between).append(latency_us)
    if not during:
        raise SystemExit("no snapshot was taken during the run; give more --seconds")
    bench.table.growth("Write p99, ms", _p99_ms(between), _p99_ms(during), 2)
    bench.table.note("    writes", len(between), len(during))


def overload(bench: Bench) -> None:
    bench.table.heading("3 servers, 300 x 2,000 writes in flight, 4 s sessions", "", "Paddock")
    with bench.stand(Paddock, 3) as stand:
        before = stand.cluster.metrics()
        sessions = "--bystander --sessions 300 --session-timeout-ms 4000"
        report = stand.load(f"{sessions} mix --write-percent 100 --in-flight 2000", 3, 10)
        after = stand.cluster.metrics()
    table = bench.table
    table.note("Writes per second", None, report.operations / report.seconds)
    table.note("Resident MB, all servers", None, report.resident_bytes / 1e6)
    table.bound("Best served session over the least served", 1 / (report.fairness or 1e-9), 3)
    table.bound("A bystander's slowest read, ms", report.bystander_worst_ms or 0, 1000)
    table.bound("Sessions expired", after("paddock_sessions_ended_total", reason="expired"), 0)
    changes = "paddock_leader_changes_total"
    table.bound("Leader changes", after(changes) - before(changes), 0)


def _fill_for_pollers(owner: Connection) -> None:
    owner.all_ok([create("/locks"), create("/wide")])
    for parent, count, flags in [("/locks", 100_000, EPHEMERAL), ("/wide", 500_000, 0)]:
        for first in range(0, count, 500):
            nodes = [create(f"{parent}/{n}", flags=flags) for n in range(first, first + 500)]
            owner.ok(multi(*nodes))
    for first in range(0, 1_000_000, 500):
        owner.send(*(exists(f"/wide/{n}", watch=True) for n in range(first, first + 500)))
        for _ in range(500):
            owner.receive()


def _poll(server: Server, question: str) -> None:
    if question.startswith("/"):
        # The body is not kept. Fifty copies of it would slow down the whole machine.
        with contextlib.closing(HTTPConnection(server.http_address, timeout=30)) as connection:
            connection.request("GET", question)
            answer = connection.getresponse()
            assert answer.status == 200, answer.read()
            while answer.read(1 << 16):
                pass
    else:
        assert server.word(question, timeout=30)


def _poll_together(server: Server, question: str) -> None:
    with ThreadPoolExecutor(POLLERS) as pool:
        list(pool.map(_poll, [server] * POLLERS, [question] * POLLERS))


def _slowest_read_ms_while_polled(server: Server, question: str) -> float:
    polling = multiprocessing.get_context("fork").Process(
        target=_poll_together, args=[server, question]
    )
    with crowds.bystander([server]) as bystander:
        polling.start()
        polling.join()
    if polling.exitcode:
        raise SystemExit(f"a poller of {question} got no answer")
    return bystander.slowest_read_ms


def pollers(bench: Bench) -> None:
    title = f"{POLLERS} pollers; 100,000 locks, 500,000 children, 1M watches"
    bench.table.heading(title, "", "Paddock")
    with bench.stand(Paddock, 3, spans=False) as stand:
        leader = stand.cluster.leader()
        owner = stand.rig.session(leader)
        _fill_for_pollers(owner)
        before = stand.cluster.metrics()
        for question in [
            "/metrics",
            "/api/cluster",
            "/api/locks?limit=100000",
            "/api/locks?filter=nothing",
            "/api/sessions",
            f"/api/sessions/{owner.session:#x}",
            "/api/watches",
            "/api/tree?path=/wide",
            "/api/du?path=/",
            "/api/findings",
            "/api/search?q=nothing",
            "wchp",
            "dump",
        ]:
            slowest_ms = _slowest_read_ms_while_polled(leader, question)
            row = f"Slowest read, ms: {question[:32]}"
            bench.table.bound(row, slowest_ms, LONGEST_WAIT_WHILE_POLLED_MS)
            owner.ok(exists("/"))
        changes = "paddock_leader_changes_total"
        bench.table.bound("Leader changes", stand.cluster.metrics()(changes) - before(changes), 0)


def scale(bench: Bench) -> None:
    bench.table.heading("Server CPU us an operation", "a tenth", "full size")
    most_sessions = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] - 1000, 25_000)
    for title, arguments, size, limit in [
        ("znodes", "--sessions 32 fill --nodes {}", 10_000_000, LINEAR),
        ("ephemeral children of one parent", "hold --watches 0 --ephemerals {}", 100_000, LINEAR),
        ("watches of one session", "hold --ephemerals 0 --watches {}", 1_000_000, LINEAR),
        ("sessions", "--sessions {} hold", most_sessions, LINEAR),
        # The recipe lists every waiter twice for each hand-off.
        ("waiters for one lock", "--sessions {} locks", 1000, 10),
    ]:
        reports = []
        for count in (size // 10, size):
            with bench.stand(Paddock) as stand:
                reports += [stand.load(f"--bystander {arguments.format(count)}", 1, bench.seconds)]
        tenth, full = reports
        bench.table.growth(f"{size:,} {title}", tenth.cpu_us_each, full.cpu_us_each, limit)
        bench.table.note("    resident MB", tenth.resident_bytes / 1e6, full.resident_bytes / 1e6)
        stall_ms = full.bystander_worst_ms or 0
        bench.table.bound("    a bystander's slowest read, ms", stall_ms, LONGEST_STALL_MS)
        if bench.has_floor:
            with bench.stand(Floor) as stand:
                floor = stand.load(f"--bystander {arguments.format(size)}", 1, bench.seconds)
            bench.table.note("    the same on the floor", None, floor.bystander_worst_ms)


def _holder(stand: Stand, timeout_ms: int = 40_000) -> Connection:
    holder = stand.session(timeout_ms)
    crowds.take_locks(holder, range(LOCKS))
    return holder


def _close(stand: Stand) -> None:
    _holder(stand).ok(Request(Op.CLOSE))


def _expire(stand: Stand) -> None:
    _holder(stand, SHORTEST_SESSION_MS)


def _expire_together(stand: Stand) -> None:
    each = 20
    holders = [stand.session(2 * SHORTEST_SESSION_MS) for _ in range(LOCKS // each)]
    for number, holder in enumerate(holders):
        crowds.take_locks(holder, range(number * each, (number + 1) * each))
    for holder in holders:
        holder.send(Request(Op.PING), xid=-2)


def _wake_waiters(stand: Stand) -> None:
    holder = _holder(stand)
    waiters = [stand.session() for _ in range(100)]
    for number, waiter in enumerate(waiters):
        crowds.await_locks(waiter, range(number, LOCKS, len(waiters)))
    holder.ok(Request(Op.CLOSE))
    for waiter in waiters:
        assert len(waiter.take_events()) == LOCKS // len(waiters)
    for waiter in waiters:
        waiter.send(Request(Op.CLOSE))


def _snapshot_and_close(stand: Stand) -> None:
    holder = _holder(stand)
    count = "paddock_snapshots_total"
    before = stand.cluster.metrics()(count)
    while stand.cluster.metrics()(count) == before:
        holder.ok(set_data("/locks", bytes(500_000)))
    holder.ok(Request(Op.CLOSE))


def _change_groups(stand: Stand) -> None:
    """As after a change of the patterns, the server recognises every lock again."""
    holder, waiter, server = _holder(stand), stand.session(), stand.cluster[0]
    crowds.pipeline(waiter, [crowds.contend(lock) for lock in range(LOCKS)])
    server.settings["paddock.lock.groups"] = "/locks/*"
    server.write_config()
    server.child.send_signal(signal.SIGHUP)
    wait_for(lambda: stand.cluster.metrics()("paddock_locks_held", group="/locks/*") == LOCKS)
    for session in (waiter, holder):
        session.ok(Request(Op.CLOSE))


def _slowest_read_ms_until_unlocked(stand: Stand, act: Callable[[Stand], None]) -> float:
    """It covers the taking of the locks, their loss, and the sweep of their containers."""
    counter = stand.session()
    counter.ok(create("/locks"))
    count = with_path(Op.COUNT_DESCENDANTS, "/locks")
    with crowds.bystander(list(stand.cluster)) as bystander:
        act(stand)
        wait_for(lambda: counter.ok(count) == 0, "every lock to go", timeout=60, interval=0.2)
    return bystander.slowest_read_ms


def session_ends(bench: Bench) -> None:
    bench.table.heading(
        f"{LOCKS:,} locks come and go: a bystander's slowest read, ms", "", "Paddock"
    )
    for title, act, size in [
        ("Their session closes", _close, 1),
        ("Their session expires", _expire, 1),
        ("Their 5,000 sessions expire together", _expire_together, 1),
        ("Each has a waiter, which is woken", _wake_waiters, 1),
        ("A snapshot is taken while they are held", _snapshot_and_close, 1),
        ("Each has a waiter, and SIGHUP changes their groups", _change_groups, 1),
        ("Their session closes, on three servers", _close, 3),
    ]:
        settings = {"znode.container.checkIntervalMs": 1000}
        with bench.stand(Paddock, size, settings=settings) as stand:
            bench.table.bound(title, _slowest_read_ms_until_unlocked(stand, act), LONGEST_STALL_MS)
    for size in (1, 3) if bench.has_floor else ():
        with bench.stand(Floor, size) as stand, crowds.bystander(list(stand.cluster)) as bystander:
            _holder(stand)
        title = f"The floor, which only takes the creates, on {section(size).lower()}"
        bench.table.note(title, None, bystander.slowest_read_ms)


def usage(bench: Bench) -> None:
    bench.table.heading("`paddock du` on 10M znodes", "", "Paddock")
    with bench.stand(Paddock) as stand:
        stand.load("--sessions 32 fill --nodes 10000000")
        server = stand.cluster[0]
        question = "/api/du?path=/&depth=3"
        began = time.monotonic()
        http(f"{server.url}{question}").json()
        bench.table.note("Time to answer, ms", None, (time.monotonic() - began) * 1000)
        slowest_ms = _slowest_read_ms_while_polled(server, question)
        bench.table.bound("Slowest read meanwhile, ms", slowest_ms, LONGEST_WAIT_WHILE_POLLED_MS)
