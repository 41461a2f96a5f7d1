"""How long a crowd's small requests, and the events of its watches, hold up a bystander."""

from benchmark import crowds
from benchmark.crowds import Case
from benchmark.stand import Bench, Stand
from harness.wire import Request, add_watch, create, get

SESSIONS = 2000
EACH = 500


def _burst(requests: list[Request]) -> Case:
    def run(stand: Stand) -> float:
        sessions = [stand.session() for _ in range(SESSIONS)]
        sessions[0].ok(create("/small", bytes(100)))
        return crowds.slowest_read_ms_while_asked(stand.cluster[0], sessions, requests)

    return run


def _load(arguments: str, seconds: float) -> Case:
    return lambda stand: stand.load(f"--bystander {arguments}", 1, seconds).bystander_worst_ms or 0


def at_once(bench: Bench) -> None:
    watches = [add_watch(f"/w/{number}") for number in range(EACH)]
    cases = {
        f"{SESSIONS:,} sessions each add {EACH} watches": _burst(watches),
        f"{SESSIONS:,} sessions each read {EACH} times": _burst([get("/small")] * EACH),
        f"{SESSIONS:,} sessions keep 32 requests in flight, 90% reads": _load(
            f"--sessions {SESSIONS} mix --write-percent 10", bench.seconds
        ),
        "5,000 sessions watch one znode": _load("--sessions 5000 watches", bench.seconds),
        "15,000 sessions watch one znode": _load("--sessions 15000 watches", bench.seconds),
    }
    crowds.measure(bench, "Small requests", cases)
