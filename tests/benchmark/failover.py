"""How long a client of a surviving server cannot write after the leader dies or freezes."""

import statistics
import time
from collections.abc import Callable

from benchmark.stand import Bench, Stand
from harness import Server, wait_for
from harness.wire import Connection, set_data


def _outage_ms(stand: Stand, fault: Callable[[Server], None]) -> float:
    """The client retries every 2 ms if it loses its connection; real ones take longer."""
    leader, survivor = stand.cluster.leader(), stand.cluster.followers()[0]
    first = stand.rig.session(survivor)
    for _ in range(200):
        first.ok(set_data("/"))

    def resume_and_write() -> bool:
        with Connection(survivor.port) as connection:
            connection.handshake(session=first.session, password=first.password)
            return bool(connection.ok(set_data("/")))

    began = time.monotonic()
    fault(leader)
    try:
        first.ok(set_data("/"))
    except OSError:
        wait_for(resume_and_write, "a write", interval=0.002)
    outage = time.monotonic() - began
    leader.restart()
    time.sleep(1)
    return outage * 1000


def run(bench: Bench) -> None:
    bench.table.heading("3 servers: ms until a write succeeds, median")
    killed, frozen = {}, {}
    for kind in bench.kinds:
        with bench.stand(kind, 3) as stand:
            killed[kind] = statistics.median(_outage_ms(stand, Server.kill) for _ in range(5))
            frozen[kind] = statistics.median(_outage_ms(stand, Server.freeze) for _ in range(2))
    bench.table.less("After the leader is killed", killed, 4)
    bench.table.less("After the leader freezes", frozen, 4)
