"""Paddock against itself: what spans and the history cost, and what I/O threads save the owner."""

import dataclasses
import itertools
import json
import time
from collections.abc import Callable

from benchmark.rates import WARM_UP_SECONDS, WORKLOADS, section
from benchmark.stand import Bench, Report, Stand
from harness import Paddock

# The costs are smaller than the drift of a shared machine's speed within a second.
SLICE_SECONDS = 0.06


def _alternate(
    bench: Bench, name: str, stands: tuple[Stand, Stand], rounds: int
) -> tuple[list[Report], list[Report]]:
    reports: tuple[list[Report], list[Report]] = ([], [])
    arguments = f"--remove {WORKLOADS[name].arguments}"
    for _ in range(rounds):
        for stand, own in zip(stands, reports, strict=True):
            own.append(stand.load(arguments, WARM_UP_SECONDS, bench.round_seconds))
    return reports


def _each(
    reports: tuple[list[Report], list[Report]], of: Callable[[Report], float]
) -> tuple[list[float], list[float]]:
    return [of(report) for report in reports[0]], [of(report) for report in reports[1]]


def _cpu_us_in_slices(bench: Bench, name: str, stands: tuple[Stand, Stand]) -> list[float]:
    """One round for each stand. Their load generators run in turn, a moment at a time."""
    arguments = f"--remove {WORKLOADS[name].arguments}"
    times = len(stands) * WARM_UP_SECONDS, len(stands) * bench.round_seconds
    generators = []
    for stand in stands:
        generators.append(stand.rig.spawn(*stand.load_command(arguments, *times)))
        generators[-1].freeze()
    for generator in itertools.cycle(generators):
        if not any(one.running for one in generators):
            break
        generator.thaw()
        time.sleep(SLICE_SECONDS)
        generator.freeze()
    assert all(one.wait() == 0 for one in generators), [one.log for one in generators]
    return [Report(**json.loads(one.log)).cpu_us_each for one in generators]


def _costs(bench: Bench, name: str, off: Stand, on: Stand) -> tuple[list[float], list[float]]:
    rounds = [_cpu_us_in_slices(bench, name, (off, on)) for _ in range(bench.rounds)]
    return [one[0] for one in rounds], [one[1] for one in rounds]


def span_cost(bench: Bench) -> None:
    bench.table.heading("Exporting spans: server CPU us an operation", "off", "on")
    limits = {"locks": 1.1, "watches": 1.1, "reads": 1.05, "writes": 1.05}
    with bench.stand(Paddock, spans=False) as off, bench.stand(Paddock) as on:
        for name, limit in limits.items():
            dropped_before = on.cluster.metrics()("paddock_spans_dropped_total")
            bench.table.growth(WORKLOADS[name].title, *_costs(bench, name, off, on), limit)
            dropped = on.cluster.metrics()("paddock_spans_dropped_total") - dropped_before
            bench.table.bound("    spans dropped", dropped, 0)


def history_cost(bench: Bench) -> None:
    no_history = {"paddock.history.enabled": "false"}
    for size in bench.sizes:
        bench.table.heading(f"{section(size)}, the history: CPU us an operation", "off", "on")
        with (
            bench.stand(Paddock, size, settings=no_history) as off,
            bench.stand(Paddock, size) as on,
        ):
            for name in ["writes", "mixed", "locks", "latency", "watches"]:
                bench.table.growth(WORKLOADS[name].title, *_costs(bench, name, off, on), 1.1)


def owner(bench: Bench) -> None:
    """The thread that owns the tree sets the limit on a machine with many cores."""
    table = bench.table
    table.heading("The owner thread: CPU us an operation", "io_threads 0", "io_threads 1")
    with (
        bench.stand(Paddock, settings={"paddock.ioThreads": 0}, tls=True) as alone,
        bench.stand(Paddock, settings={"paddock.ioThreads": 1}, tls=True) as helped,
    ):
        secure = (alone, helped)
        plain = (
            dataclasses.replace(alone, certificates=None),
            dataclasses.replace(helped, certificates=None),
        )
        for title, name, stands in [
            ("Pipelined reads over TLS", "reads", secure),
            ("Lone reads over TLS", "lone-reads", secure),
            ("Lone reads", "lone-reads", plain),
            ("Watches fired", "watches", plain),
        ]:
            reports = _alternate(bench, name, stands, bench.rounds)
            owners = _each(reports, lambda r: r.owner_cpu_seconds / r.operations * 1e6)
            table.growth(title, *owners, 0.5)
            table.note("    all threads", *_each(reports, lambda r: r.cpu_us_each))
            table.note("    per second", *_each(reports, lambda r: r.operations / r.seconds))
