"""Agents: how soon a change is installed, and what they cost themselves and the servers."""

import statistics
import time
from pathlib import Path

from benchmark.stand import Bench, Stand
from harness import SOURCE, Agent, Paddock, Process, program, wait_for
from harness.wire import Connection, create, set_data

IDLE_SECONDS = 10


def _cpu_seconds(process: Process) -> float:
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def _fill(stand: Stand, files: int) -> Connection:
    session = stand.session()
    session.all_ok([create("/config"), create(SOURCE)])
    session.all_ok([create(f"{SOURCE}/{n}", "x" * 1000) for n in range(files)])
    return session


def _seconds_to_install(session: Connection, dests: list[Path], text: str) -> float:
    """Counted from before the write is sent."""
    began = time.monotonic()
    session.ok(set_data(f"{SOURCE}/0", text))
    for dest in dests:
        file = dest / "0"
        wait_for(lambda: file.read_text() == text, interval=0.0005 * len(dests) ** 0.5)  # noqa: B023
    return time.monotonic() - began


def _one_agent(stand: Stand) -> Agent:
    return stand.rig.agent(stand.cluster, settle="0s", check=None, command=None).start()


def one_host(bench: Bench) -> None:
    table = bench.table
    table.heading("One agent", "", "Paddock")
    with bench.stand(Paddock) as stand:
        session, agent, times = _fill(stand, 20), _one_agent(stand), []
        for n in range(100):
            times.append(_seconds_to_install(session, [agent.dest], str(n)))
            time.sleep(0.02)
        table.bound("From a write to its file, median ms", statistics.median(times) * 1000, 20)
        time.sleep(IDLE_SECONDS + 1)
        before = _cpu_seconds(agent)
        time.sleep(IDLE_SECONDS)
        table.bound("Idle, % of a core", 100 * (_cpu_seconds(agent) - before) / IDLE_SECONDS, 0.1)
        table.bound("Idle, resident MB", agent.memory_bytes() / 1e6, 15)

    with bench.stand(Paddock) as stand:
        session, agent = _fill(stand, 10_000), _one_agent(stand)
        inodes = {file: file.stat().st_ino for file in agent.dest.iterdir()}
        fetched = agent.metrics()("paddock_agent_fetches_total")
        took = _seconds_to_install(session, [agent.dest], "changed")
        agent.wait_for_state("ok")
        table.note("A change to one file of 10,000, ms", None, took * 1000)
        fetched = agent.metrics()("paddock_agent_fetches_total") - fetched
        table.bound("    bodies fetched", fetched, 1)
        table.bound("    files rewritten", sum(f.stat().st_ino != n for f, n in inodes.items()), 1)


def start_crowd(stand: Stand, agents: int, source: str = SOURCE) -> list[Path]:
    """Starts that many agents in one process, and returns their dests."""
    home = stand.rig.new_directory("hosts")
    flags = [f"--servers={stand.cluster.address}", f"--source={source}", f"--agents={agents}"]
    stand.rig.spawn(program("paddock-crowd"), *flags, home).wait_for_log("in sync", 300)
    return [home / f"{n}/dest" for n in range(agents)]


def _crowd(bench: Bench, agents: int) -> list[float]:
    """Median seconds until all have a change, and the servers' CPU microseconds, requests and
    watch events for each host."""

    def spent() -> list[float]:
        metrics = stand.cluster.metrics()
        cpu_us = sum(map(_cpu_seconds, stand.cluster)) * 1e6
        return [cpu_us, metrics("paddock_requests_total"), metrics("paddock_watches_fired_total")]

    with bench.stand(Paddock, 3) as stand:
        session = _fill(stand, 5)
        dests, rounds = start_crowd(stand, agents), []
        for n in range(5):
            time.sleep(1)
            before = spent()
            took = _seconds_to_install(session, dests, str(n))
            time.sleep(1)
            each = [(now - then) / agents for now, then in zip(spent(), before, strict=True)]
            rounds.append([took, *each])
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def many_hosts(bench: Bench) -> None:
    table = bench.table
    table.heading("A one-file change, 3 servers", "100 hosts", "1,000")
    seconds, cpu_us, requests, events = zip(_crowd(bench, 100), _crowd(bench, 1000), strict=True)
    table.note("Seconds until it is installed everywhere", seconds[0], seconds[1])
    table.bound("    with 1,000", seconds[1], 2)
    table.growth("Server CPU for each host, us", cpu_us[0], cpu_us[1], 1.5)
    table.growth("Requests for each host", requests[0], requests[1], 1.5)
    table.growth("Watch events for each host", events[0], events[1], 1.5)
