"""Measures Paddock beside ZooKeeper, etcd and the floor, and exits with 1 if a target is missed."""

import argparse
import functools
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmark import (
    costs,
    failover,
    fleet,
    footprint,
    large_requests,
    machine,
    push,
    rates,
    reconnect,
    small_requests,
    stress,
)
from benchmark.peers import KINDS, Floor
from benchmark.stand import Bench
from benchmark.table import Table
from harness import Paddock
from harness.base import TARGET

DEFAULT = {
    "reconnect": reconnect.run,
    "owner": costs.owner,
    "idle": footprint.idle,
    "znodes": footprint.znodes,
    "sessions": footprint.sessions,
    "held-locks": footprint.locks,
    "failover": failover.run,
    "snapshot": stress.snapshot,
    "overload": stress.overload,
    "agent": fleet.one_host,
    "fleet": fleet.many_hosts,
}
LARGE = {
    "small-heap": footprint.small_heap,
    "span-cost": costs.span_cost,
    "history-cost": costs.history_cost,
    "du": stress.usage,
    "scale": stress.scale,
    "session-ends": stress.session_ends,
    "large-requests": large_requests.alone,
    "many-large-requests": large_requests.at_once,
    "many-small-requests": small_requests.at_once,
    "pollers": stress.pollers,
    "push": push.run,
}
WITH_PEERS = {"reconnect", "idle", "znodes", "sessions", "failover", "small-heap"}
RATES = [*rates.WORKLOADS, *rates.TLS_WORKLOADS]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench", description=__doc__)
    add = parser.add_argument
    names = [*RATES, *DEFAULT, *LARGE]
    add("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(names))
    add("--large", action="store_true", help=f"add {', '.join(LARGE)}")
    add("--servers", type=int, choices=[1, 3], help="for the rates; default both")
    add("--only", default=",".join(KINDS), metavar="KIND,...", help="of %(default)s")
    add("--rounds", type=int, default=Bench.rounds, help="turns for each kind of server")
    add("--round-seconds", type=float, default=Bench.round_seconds, help="the length of a turn")
    add("--jit-seconds", type=float, default=Bench.jit_seconds, help="a JVM's longest warm-up")
    add("--seconds", type=float, default=4, help="for a timed workload that has no rounds")
    add("--data", type=Path, default=TARGET, help="a directory on a real disk")
    add("--results", type=Path, metavar="FILE", help="add the figures to this JSON file")
    arguments = parser.parse_intermixed_args()
    arguments.only = arguments.only.split(",")
    if unknown := set(arguments.workloads) - set(names):
        parser.error(f"no workload is called {unknown.pop()}; there are {', '.join(names)}")
    if unknown := set(arguments.only) - set(KINDS):
        parser.error(f"no server is called {unknown.pop()}; there are {', '.join(KINDS)}")
    if arguments.rounds < 1 or arguments.round_seconds <= 0:
        parser.error("--rounds and --round-seconds must be more than 0")
    return arguments


def steps(bench: Bench, chosen: list[str]) -> dict[str, Callable[[Bench], None]]:
    found: dict[str, Callable[[Bench], None]] = {}
    for tls, workloads in [(False, rates.WORKLOADS), (True, rates.TLS_WORKLOADS)]:
        if timed := [workload for name, workload in workloads.items() if name in chosen]:
            for size in bench.sizes:
                run = functools.partial(rates.run, size=size, workloads=timed, tls=tls)
                found[rates.section(size, tls)] = run
    for name, measure in (DEFAULT | LARGE).items():
        if name in chosen and (Paddock in bench.kinds or name in WITH_PEERS):
            found[name] = measure
    return found


def main() -> int:
    arguments = parse_arguments()
    # As on Ctrl-C, the servers are then stopped and their data is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    kinds = [kind for name, kind in KINDS.items() if name in arguments.only]
    bench = Bench(
        kinds=[kind for kind in kinds if kind is not Floor],
        seconds=arguments.seconds,
        data=arguments.data.resolve(),
        has_floor=Floor in kinds,
        sizes=[arguments.servers] if arguments.servers else Bench.sizes,
        rounds=arguments.rounds,
        round_seconds=arguments.round_seconds,
        jit_seconds=arguments.jit_seconds,
    )
    print(description := machine.describe(bench.data))
    bench.table = Table(arguments.results, description)
    chosen = [*(arguments.workloads or [*RATES, *DEFAULT]), *(LARGE if arguments.large else [])]
    for name, measure in steps(bench, chosen).items():
        began = time.monotonic()
        try:
            measure(bench)
        except (Exception, SystemExit) as error:
            bench.table.fail(name, error)
        print(f"({time.monotonic() - began:.0f} s)", flush=True)
    return 0 if bench.table.summarize() else 1


sys.exit(main())
