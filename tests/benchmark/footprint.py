"""Resident memory and time to start, on one server."""

import contextlib
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable

from benchmark import crowds
from benchmark.peers import Floor
from benchmark.stand import Bench, Stand
from harness import Paddock, Server, ZooKeeper
from harness.wire import create

MB = 1e6
MOST_MB_FOR_ZNODES = 200
MOST_MB_FOR_LOCKS = 80


def _empty_start_ms(stand: Stand) -> float:
    stand.cluster.kill()
    shutil.rmtree(stand.cluster[0].data_dir)
    return stand.seconds_to_first_answer() * 1000


def _znodes_mb(stand: Stand) -> float:
    return stand.load("--sessions 32 fill --nodes 1000000").resident_bytes / MB


def _sessions_mb(stand: Stand) -> float:
    return stand.load("--sessions 10000 hold").resident_bytes / MB


def _on_the_floor(bench: Bench, measure: Callable[[Stand], float]) -> dict[type[Server], float]:
    if not bench.has_floor:
        return {}
    with bench.stand(Floor) as stand:
        return {Floor: measure(stand)}


def idle(bench: Bench) -> None:
    bench.table.heading("Empty")
    resident, start = {}, {}
    for kind in bench.kinds:
        with bench.tolerating(kind), bench.stand(kind) as stand:
            start[kind] = statistics.median(_empty_start_ms(stand) for _ in range(5))
            time.sleep(3)
            resident[kind] = stand.cluster[0].memory_bytes() / MB
    bench.table.less("Resident when idle, MB", resident, 8)
    bench.table.less("Start to first answer, ms", start, 30)


def znodes(bench: Bench) -> None:
    bench.table.heading("1M znodes")
    resident, start = {}, {}
    for kind in bench.kinds:
        with bench.tolerating(kind), bench.stand(kind) as stand:
            resident[kind] = _znodes_mb(stand)
            start[kind] = stand.seconds_to_first_answer() * 1000
    resident |= _on_the_floor(bench, _znodes_mb)
    bench.table.less("Resident, MB", resident, 4)
    if Paddock in resident:
        bench.table.bound("Resident, MB, Paddock alone", resident[Paddock], MOST_MB_FOR_ZNODES)
    bench.table.less("Start to first answer after SIGKILL, ms", start, 8)


def sessions(bench: Bench) -> None:
    bench.table.heading("10,000 sessions, an ephemeral and a watch each")
    resident = {}
    for kind in bench.kinds:
        with bench.tolerating(kind), bench.stand(kind) as stand:
            resident[kind] = _sessions_mb(stand)
    resident |= _on_the_floor(bench, _sessions_mb)
    bench.table.less("Resident, MB", resident, 8)


def locks(bench: Bench) -> None:
    bench.table.heading("100,000 locks held, each a container and an ephemeral", "", "Paddock")
    with bench.stand(Paddock) as stand:
        server = stand.cluster[0]
        holder = stand.rig.session(server)
        holder.ok(create("/locks"))
        crowds.take_locks(holder, range(100_000))
        bench.table.bound("Resident, MB", server.memory_bytes() / MB, MOST_MB_FOR_LOCKS)


def _in_smallest_heap(
    bench: Bench, measure: Callable[[Stand], float], heaps_mb: range
) -> tuple[int, float]:
    for heap_mb in heaps_mb:
        with (
            contextlib.suppress(AssertionError, subprocess.TimeoutExpired),
            bench.stand(ZooKeeper, heap_mb=heap_mb) as stand,
        ):
            return heap_mb, measure(stand)
    raise SystemExit(f"ZooKeeper did not cope with a heap of {heaps_mb[-1]} MB")


def small_heap(bench: Bench) -> None:
    bench.table.heading("Resident MB, ZooKeeper in the smallest heap that copes")
    for title, measure, heaps_mb, target in [
        ("1M znodes", _znodes_mb, range(384, 1000, 64), 2),
        ("10,000 sessions", _sessions_mb, range(32, 256, 16), 3),
    ]:
        resident: dict[type[Server], float] = {}
        if ZooKeeper in bench.kinds:
            heap_mb, resident[ZooKeeper] = _in_smallest_heap(bench, measure, heaps_mb)
            title += f" (-Xmx{heap_mb}m)"
        if Paddock in bench.kinds:
            with bench.stand(Paddock) as stand:
                resident[Paddock] = measure(stand)
        bench.table.less(title, resident, target)
