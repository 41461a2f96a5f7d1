"""Operations for each second and for each second of server CPU, beside the peers and the floor."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from benchmark.peers import TITLES, Etcd, Floor
from benchmark.stand import Bench, Report, Stand
from benchmark.table import Figures
from harness import Paddock, Server, ZooKeeper


class Measure(NamedTuple):
    label: str
    of: Callable[[Report], float]
    is_more_better: bool


PER_CPU_SECOND = Measure("per CPU-second", lambda r: r.operations / r.server_cpu_seconds, True)
PER_SECOND = Measure("per second", lambda r: r.operations / r.seconds, True)
MEDIAN = Measure("median ms", lambda r: r.p50_ms, False)
P99 = Measure("p99 ms", lambda r: r.p99_ms, False)

# The ratio to ZooKeeper 3.8 that Paddock must reach, with one server and with three.
Targets = tuple[float, float]
NO_WORSE: Targets = (1, 1)


class Workload(NamedTuple):
    title: str
    arguments: str
    # The first is the workload's own row, and the others are indented under it.
    measures: Mapping[Measure, Targets | None]
    has_floor: bool = True


def _rates(
    per_cpu_second: Targets | None, per_second: Targets = NO_WORSE
) -> Mapping[Measure, Targets | None]:
    return {PER_CPU_SECOND: per_cpu_second, PER_SECOND: per_second, P99: NO_WORSE}


READS = "--sessions 32 mix"
WRITES = f"{READS} --write-percent 100"
WORKLOADS = {
    "reads": Workload("Pipelined reads", READS, _rates((45, 42))),
    "writes": Workload("Durable writes", WRITES, _rates((30, 25))),
    "mixed": Workload("90% reads", f"{READS} --write-percent 10", _rates((40, 32))),
    "lone-reads": Workload("Lone reads", "--sessions 100 mix --in-flight 1", _rates((3.5, 3.5))),
    "synced-reads": Workload("Linearizable reads", f"{READS} --linearizable", _rates(None), False),
    "latency": Workload(
        "One durable write",
        "mix --in-flight 1 --write-percent 100 --nodes 1000",
        {MEDIAN: (2.5, 2.3), P99: (2, 2.5), PER_CPU_SECOND: NO_WORSE},
    ),
    "locks": Workload("Lock hand-offs", "--sessions 100 locks", _rates((6, 5), (3.5, 3.5))),
    "watches": Workload("Watches fired", "--sessions 5000 watches", _rates((3.5, 3.5))),
}
TLS_WORKLOADS = {
    "tls-reads": Workload("Pipelined reads", READS, _rates(None), False),
    "tls-writes": Workload("Durable writes", WRITES, _rates(None), False),
}

# Long enough for the queues to fill, and for Paddock to begin thinning and sampling.
WARM_UP_SECONDS = 1
SETTLE_POLL_SECONDS = 0.05
MAX_SETTLE_SECONDS = 2
SETTLED_SHARE_OF_A_CORE = 0.15

Stands = dict[type[Server], Stand]
Reports = dict[type[Server], list[Report]]


def section(size: int, tls: bool = False) -> str:
    return {1: "One server", 3: "Three servers"}[size] + ", mutual TLS" * tls


def _cpu_seconds(stands: Iterable[Stand]) -> float:
    total_ns = 0
    for server in (server for stand in stands for server in stand.cluster):
        with contextlib.suppress(OSError):
            threads = Path(f"/proc/{server.pid}/task").glob("*/schedstat")
            total_ns += sum(int(thread.read_text().split()[0]) for thread in threads)
    return total_ns / 1e9


def _settle(stands: Stands) -> None:
    """A snapshot or a collection that one turn has left running must not slow the next."""
    for _ in range(int(MAX_SETTLE_SECONDS / SETTLE_POLL_SECONDS)):
        before = _cpu_seconds(stands.values())
        time.sleep(SETTLE_POLL_SECONDS)
        if _cpu_seconds(stands.values()) - before < SETTLED_SHARE_OF_A_CORE * SETTLE_POLL_SECONDS:
            return


def _turn(bench: Bench, stand: Stand, workload: Workload, is_first: bool) -> Report:
    flags = [] if isinstance(stand.cluster[0], Floor) else ["--remove"]
    if is_first and isinstance(stand.cluster[0], ZooKeeper):
        # Each workload runs code of its own, which the JVM has yet to compile.
        flags += [f"--jit-seconds={bench.jit_seconds}"]
    arguments = " ".join([*flags, workload.arguments])
    if not isinstance(stand.cluster[0], Paddock | Floor):
        # A peer now and then stalls for a whole turn. That is no reason to leave it out.
        try:
            return stand.load(arguments, WARM_UP_SECONDS, bench.round_seconds)
        except AssertionError as error:
            if "no operation completed" not in str(error):
                raise
            print(f"{TITLES[type(stand.cluster[0])]} stalled for a whole turn, which is repeated")
    return stand.load(arguments, WARM_UP_SECONDS, bench.round_seconds)


def _measure(bench: Bench, stands: Stands, workload: Workload) -> Reports:
    """The servers take turns, as a shared machine's speed drifts, in an order that rotates."""
    kinds = [kind for kind in stands if kind is not Floor or workload.has_floor]
    reports: Reports = {kind: [] for kind in kinds}
    for number in range(bench.rounds):
        for kind in kinds:
            if len(reports[kind]) == number:
                with bench.tolerating(kind, f"in {workload.title}"):
                    _settle(stands)
                    reports[kind].append(_turn(bench, stands[kind], workload, number == 0))
        kinds = kinds[1:] + kinds[:1]
    return {kind: rounds for kind, rounds in reports.items() if rounds}


def _print(bench: Bench, size: int, workload: Workload, reports: Reports) -> None:
    def figures(of: Callable[[Report], float]) -> dict[type[Server], list[float]]:
        return {kind: [of(report) for report in rounds] for kind, rounds in reports.items()}

    start = f"{workload.title}, "
    for measure, targets in workload.measures.items():
        compare = bench.table.more if measure.is_more_better else bench.table.less
        compare(start + measure.label, figures(measure.of), targets and targets[size > 1])
        start = "    "
    # Near 100, the rate per second is the generator's limit and not the server's.
    generator = figures(lambda report: 100 * report.generator_cpu_seconds / report.seconds)
    bench.table.beside("    load generator, % of a core", generator)
    # Far from 0, the JVM was not warm.
    compilers = figures(lambda report: 100 * report.compiler_cpu_seconds / report.seconds)
    jvms: Figures = {k: shares for k, shares in compilers.items() if issubclass(k, ZooKeeper)}
    bench.table.beside("    JIT compilers, % of a core, not counted", jvms)


def run(bench: Bench, size: int, workloads: list[Workload], tls: bool = False) -> None:
    bench.table.heading(section(size, tls))
    kinds = [kind for kind in bench.kinds if not (tls and kind is Etcd)]
    if bench.has_floor and any(workload.has_floor for workload in workloads):
        kinds.append(Floor)
    with contextlib.ExitStack() as running:
        stands: Stands = {}
        for kind in kinds:
            with bench.tolerating(kind, "at its start"):
                stands[kind] = running.enter_context(bench.stand(kind, size, tls=tls))
        for workload in workloads:
            _print(bench, size, workload, _measure(bench, stands, workload))
