"""How long large requests hold up a bystander: one alone, and those of a crowd all at once."""

from benchmark import crowds
from benchmark.crowds import LONGEST_STALL_MS, Case
from benchmark.stand import Bench, Stand
from harness import Paddock
from harness.wire import (
    EPHEMERAL_SEQUENTIAL,
    Request,
    children,
    create,
    delete,
    get,
    multi,
    set_data,
    set_watches,
)

LARGE, SMALL = bytes(1_000_000), bytes(10_000)
CHILDREN = 100_000
# The Java client cuts its list of watches into requests of 128 KB.
JAVA_WATCH_BATCH = 8000


def _large_multi(_stand: Stand) -> Request:
    return multi(*(create(f"/locks/{number}") for number in range(17_000)))


def _release_readers(stand: Stand) -> Request:
    """They queue behind one writer, as in Curator's read-write lock."""

    def contender(number: int, role: str) -> Request:
        name = f"/locks/_c_00000000-0000-4000-8000-{number:012}-__{role}__"
        return create(name, flags=EPHEMERAL_SEQUENTIAL)

    session = stand.session()
    writer = session.ok(contender(0, "WRIT"))
    crowds.pipeline(session, [contender(number, "READ") for number in range(10_000)])
    return delete(writer)


def alone(bench: Bench) -> None:
    """Requests that are applied in one piece, however much work they are."""
    bench.table.heading("One large request: a bystander's slowest read, ms", "", "Paddock")
    for title, prepare in [
        ("A multi of 17,000 creates, which is 1 MB", _large_multi),
        ("A release that grants a lock to 10,000 readers", _release_readers),
    ]:
        with bench.stand(Paddock) as stand:
            session = stand.session()
            session.ok(create("/locks"))
            request = prepare(stand)
            with crowds.bystander(list(stand.cluster)) as bystander:
                session.ok(request)
        bench.table.bound(title, bystander.slowest_read_ms, LONGEST_STALL_MS)


def _restore(watch_count: int, per_request: int) -> list[Request]:
    """What a client sends after it has reconnected."""
    paths = [f"/w/{number:09}" for number in range(watch_count)]
    starts = range(0, watch_count, per_request)
    return [set_watches(0, [], paths[start : start + per_request], []) for start in starts]


def _burst(session_count: int, requests: list[Request]) -> Case:
    def run(stand: Stand) -> float:
        znodes = [create("/large", LARGE), create("/small", SMALL), create("/parent")]
        znodes += [create(f"/parent/{number}") for number in range(CHILDREN)]
        crowds.pipeline(stand.session(), znodes)
        sessions = [stand.session() for _ in range(session_count)]
        return crowds.slowest_read_ms_while_asked(stand.cluster[0], sessions, requests)

    return run


def at_once(bench: Bench) -> None:
    cases = {
        "1,000 sessions read 1 MB": _burst(1000, [get("/large")]),
        "500 sessions read 10 KB, 100 times each": _burst(500, [get("/small")] * 100),
        "200 sessions list 100,000 children": _burst(200, [children("/parent")]),
        "80 sessions write 1 MB": _burst(80, [set_data("/large", LARGE)]),
        "One session sets 1,000,000 watches again": _burst(
            1, _restore(1_000_000, JAVA_WATCH_BATCH)
        ),
        "20 sessions each set 50,000 again, in one request": _burst(20, _restore(50_000, 50_000)),
        "2,000 sessions each set 500 again": _burst(2000, _restore(500, 500)),
    }
    crowds.measure(bench, "Many at once", cases)
