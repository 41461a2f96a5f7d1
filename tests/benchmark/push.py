"""Large pushes: the CPU for each file must not grow with the number of files."""

import contextlib
import os
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from benchmark.stand import Bench, Stand
from harness import SOURCE, Agent, Paddock, wait_for

FEW_FILES, MANY_FILES, MOST_FILES = 6_000, 48_000, 100_000
# CPU time is read in ticks of 10 ms, and changing one file of a small tree takes only two.
SMALL_CHANGES = 5
# This many small trees take each step just before the large one, and as many just after it. So
# the machine's drift is on both sides of the ratio.
SMALL_TREES_EACH_SIDE = 2
IDLE_SECONDS = 0.3
# Sorted maps, and caches that a larger tree overflows, cost a little more for each file.
MAX_GROWTH = 1.5
# The name of file N. Each directory of the nested tree has ten entries, except for the top.
LAYOUTS = {
    "one directory": lambda n: f"{n}.conf",
    "nested": lambda n: f"{n // 100}/{n // 10 % 10}/{n}.conf",
    "templates": lambda n: f"{n // 100}/{n}.conf.j2",
}


class Cost(NamedTuple):
    """One step's user CPU for each file, in microseconds.

    System time is left out: most of it is the file system's, and varies with what it has cached.
    """

    step: str
    cli: float
    agent: float


def _agent_seconds(agent: Agent) -> float:
    """User CPU, with that of the processes that rendered for it. Waits until it is idle."""

    def read_ticks() -> tuple[int, int]:
        fields = Path(f"/proc/{agent.pid}/stat").read_text().rpartition(")")[2].split()
        user, system, children_user = map(int, fields[11:14])
        return user + children_user, system

    def is_idle() -> bool:
        before = read_ticks()
        time.sleep(IDLE_SECONDS)
        return read_ticks() == before and agent.state != "applying"

    wait_for(is_idle, "the agent to be idle", timeout=600)
    user_ticks, _ = read_ticks()
    return user_ticks / os.sysconf("SC_CLK_TCK")


def _steps(directory: Path, names: list[str]) -> Iterator[tuple[str, list[object]]]:
    """Prepares each step, and yields its label and its command."""

    def write(chosen: list[str], version: str) -> None:
        for name in chosen:
            file = directory / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{name} {version} on {{{{ host }}}}\n")

    push: list[object] = ["push", directory, SOURCE, "--now"]
    write(names, "first")
    yield "first push", push
    for number in range(SMALL_CHANGES):
        write(names[:1], f"second, {number}")
        yield "one file changed", push
    write(names, "third")
    yield "diff", ["diff", directory, SOURCE]
    yield "all changed", push
    yield "rollback", ["rollback", SOURCE]
    yield "pull", ["pull", SOURCE, directory.with_name("pulled")]
    for name in names[1:]:
        (directory / name).unlink()
    yield "all but one removed", push


def _costs(stand: Stand, layout: str, files: int) -> Iterator[Cost]:
    """Takes one step for each cost that is asked for."""
    render = ["*.j2"] if layout == "templates" else None
    agent = stand.rig.agent(stand.cluster, check=None, command=None, render=render).start()
    names = [LAYOUTS[layout](n) for n in range(files)]
    for step, command in _steps(stand.rig.new_directory("config"), names):
        agent_before = _agent_seconds(agent)
        cli_before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        stand.rig.cli(stand.cluster, *command, timeout=1200)
        cli_seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - cli_before
        agent_seconds = _agent_seconds(agent) - agent_before
        yield Cost(step, cli_seconds / files * 1e6, agent_seconds / files * 1e6)


def _compare(bench: Bench, layout: str, files: int) -> None:
    small_trees = [FEW_FILES] * SMALL_TREES_EACH_SIDE
    sizes = [*small_trees, files, *small_trees]
    few: dict[str, list[Cost]] = defaultdict(list)
    many: dict[str, list[Cost]] = defaultdict(list)
    with contextlib.ExitStack() as running:
        trees = [_costs(running.enter_context(bench.stand(Paddock)), layout, n) for n in sizes]
        for costs in zip(*trees, strict=True):
            for size, cost in zip(sizes, costs, strict=True):
                (few if size == FEW_FILES else many)[cost.step].append(cost)

    title = f"User CPU for each file, us: {layout}{', at the limit' * (files == MOST_FILES)}"
    bench.table.heading(title, f"{FEW_FILES:,}", f"{files:,}")
    for step in few:
        small, large = (fmean(cost.cli for cost in side[step]) for side in (few, many))
        bench.table.growth(f"CLI, {step}", small, large, MAX_GROWTH)
    for step in [step for step in few if step not in ("diff", "pull")]:
        small, large = (fmean(cost.agent for cost in side[step]) for side in (few, many))
        bench.table.growth(f"Agent, {step}", small, large, MAX_GROWTH)


def run(bench: Bench) -> None:
    for layout in LAYOUTS:
        _compare(bench, layout, MANY_FILES)
    _compare(bench, "one directory", MOST_FILES)
