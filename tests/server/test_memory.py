"""Memory that the server has freed is used again, whichever of its threads had it."""

from harness.wire import create, set_data

COUNT = 40_000
DATA = bytes(1000)


def test_a_tree_takes_no_more_memory_once_it_is_rewritten_after_a_restart(rig):
    def write_each(request):
        session = rig.session(server)
        for first in range(0, COUNT, 500):
            session.all_ok([request(f"/n{n}", DATA) for n in range(first, first + 500)])

    server = rig.paddock()
    write_each(create)
    # A backup saves a snapshot. The next start loads that on a thread other than the driver.
    assert server.admin("GET", "backup").status == 200
    server.stop()
    server.start()
    loaded = server.memory_bytes("RssAnon")
    write_each(set_data)
    assert server.memory_bytes("RssAnon") - loaded < COUNT * len(DATA) / 2
