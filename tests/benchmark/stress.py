"""Paddock against itself: during a snapshot, overloaded, and at ten times the size."""

import array
import contextlib
import resource
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from benchmark.stand import Bench, Report
from harness import Paddock

POLL_SECONDS = 0.01
LONGEST_STALL_MS = 250
# Caches make a larger size somewhat dearer; anything quadratic would be ten times as dear.
LINEAR = 2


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
