"""Large pushes: the CPU for each file must not grow with the number of files."""

import functools
import os
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

from benchmark.stand import Bench, Stand
from harness import SOURCE, Agent, Paddock, wait_for

FEW_FILES, MANY_FILES, MOST_FILES = 6_000, 48_000, 100_000
# CPU time is read in ticks of 10 ms, and changing one file of a small tree takes only two.
SMALL_CHANGES = 5
IDLE_SECONDS = 0.3
# Sorted maps, and caches that a larger tree overflows, cost a little more for each file.
MAX_GROWTH = 1.5
# The name of file N. Each directory of the nested tree has ten entries, except for the top.
LAYOUTS = {
    "one directory": lambda n: f"{n}.conf",
    "nested": lambda n: f"{n // 100}/{n // 10 % 10}/{n}.conf",
    "templates": lambda n: f"{n // 100}/{n}.conf.j2",
}


def _agent_seconds(agent: Agent) -> float:
    """User CPU, with that of the processes that rendered for it. Waits until it is idle."""

    def read() -> float:
        fields = Path(f"/proc/{agent.pid}/stat").read_text().rpartition(")")[2].split()
        user, children = int(fields[11]), int(fields[13])
        return (user + children) / os.sysconf("SC_CLK_TCK")

    def is_idle() -> bool:
        before = read()
        time.sleep(IDLE_SECONDS)
        return read() == before and agent.state != "applying"

    wait_for(is_idle, "the agent to be idle", timeout=600)
    return read()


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


def measure(stand: Stand, layout: str, files: int) -> dict[str, tuple[float, float]]:
    """For each step, the CLI's and the agent's user CPU for each file, in microseconds.

    System time is left out: most of it is the file system's, and varies with what it has cached.
    """
    render = ["*.j2"] if layout == "templates" else None
    agent = stand.rig.agent(stand.cluster, check=None, command=None, render=render).start()
    names = [LAYOUTS[layout](n) for n in range(files)]
    cli_seconds, agent_seconds = defaultdict(list), defaultdict(list)
    agent_before = _agent_seconds(agent)
    for label, command in _steps(stand.rig.new_directory("config"), names):
        cli_before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        stand.rig.cli(stand.cluster, *command, timeout=1200)
        cli_after = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        agent_after = _agent_seconds(agent)
        cli_seconds[label].append((cli_after - cli_before) / files)
        agent_seconds[label].append((agent_after - agent_before) / files)
        agent_before = agent_after
    return {
        label: (fmean(cli_seconds[label]) * 1e6, fmean(agent_seconds[label]) * 1e6)
        for label in cli_seconds
    }


def run(bench: Bench) -> None:
    table = bench.table

    @functools.cache
    def figures(layout: str, files: int) -> dict[str, tuple[float, float]]:
        with bench.stand(Paddock) as stand:
            return measure(stand, layout, files)

    for layout, files in [
        ("one directory", MANY_FILES),
        ("nested", MANY_FILES),
        ("templates", MANY_FILES),
        ("one directory", MOST_FILES),
    ]:
        title = f"User CPU for each file, us: {layout}{', at the limit' * (files == MOST_FILES)}"
        table.heading(title, f"{FEW_FILES:,}", f"{files:,}")
        few, many = figures(layout, FEW_FILES), figures(layout, files)
        for label in few:
            table.growth(f"CLI, {label}", few[label][0], many[label][0], MAX_GROWTH)
        for label in [label for label in few if label not in ("diff", "pull")]:
            table.growth(f"Agent, {label}", few[label][1], many[label][1], MAX_GROWTH)
