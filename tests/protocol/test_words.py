"""Four-letter words, as their usual readers parse them."""

import functools
import math
import re

import pytest

from harness import wait_for
from harness.wire import EPHEMERAL, children, create, delete, exists, frame, get, multi, set_data

VERSION = r"Zookeeper version: 3\.\d+\.\d+-\S+, built on \d{4}-\d\d-\d\d \d\d:\d\d UTC\n"
FIGURES = (
    r"Latency min/avg/max: \d+/[\d.]+/\d+\nReceived: \d+\nSent: \d+\nConnections: \d+\n"
    r"Outstanding: \d+\nZxid: 0x[0-9a-f]+\nMode: standalone\nNode count: \d+\n"
)
CLIENT = r" /127\.0\.0\.1:\d+\[\d\]\(queued=\d+,recved=\d+,sent=\d+"
MNTR_NUMBERS = """avg_latency min_latency max_latency packets_received packets_sent uptime
    num_alive_connections outstanding_requests znode_count watch_count ephemerals_count
    approximate_data_size open_file_descriptor_count max_file_descriptor_count global_sessions"""


def mntr(server):
    return dict(line.split("\t") for line in server.word("mntr").splitlines())


def test_probes(server):
    assert (server.word("ruok"), server.word("isro")) == ("imok", "rw")


def test_srvr_and_stat(server, me, node):
    assert re.fullmatch(VERSION + FIGURES, server.word("srvr"))
    assert re.fullmatch(rf"{VERSION}Clients:\n({CLIENT}\)\n)+\n{FIGURES}", server.word("stat"))
    assert int(server.srvr()["Zxid"], 16) == me.ok(exists(node)).czxid


def test_mntr_has_the_usual_keys_and_follows_the_tree(server, me, node):
    before = mntr(server)
    assert before["zk_server_state"] == "standalone" and before["zk_version"].startswith("3.")
    assert {f"zk_{key}" for key in MNTR_NUMBERS.split()} <= set(before)
    me.ok(get(me.ok(create(f"{node}/e", flags=EPHEMERAL)), watch=True))
    after = mntr(server)
    for key in ("zk_znode_count", "zk_watch_count", "zk_ephemerals_count"):
        assert int(after[key]) == int(before[key]) + 1


@pytest.mark.unlike_3_8
def test_mntr_of_an_idle_server_has_plain_names_and_finite_numbers(rig):
    for key, value in mntr(rig.paddock()).items():
        assert re.fullmatch(r"zk_[\w.-]+", key)
        assert key in ("zk_version", "zk_server_state") or math.isfinite(float(value))


def test_conf_and_envi(rig, server):
    conf = dict(line.split("=", 1) for line in server.word("conf").splitlines())
    assert all(conf.values())
    for key in ("clientPort", "tickTime", "maxClientCnxns", "minSessionTimeout"):
        assert conf[key] == str(server.settings[key])
    assert {"secureClientPort", "dataDir", "dataLogDir", "serverId"} <= set(conf)
    assert server.word("envi").startswith("Environment:\n")
    assert rig.kazoo(server).server_version() >= (3, 8)


def test_cons(server, me, node):
    session = f"{me.session % 2**64:#x}"
    details = (
        rf",sid={session},lop=\w+,est=\d+,to=40000,lcxid=0x\w+,lzxid=0x\w+,lresp=\d+,"
        r"llat=\d+,minlat=\d+,avglat=\d+,maxlat=\d+\)"
    )
    assert re.search(CLIENT + details, server.word("cons"))


def cons_of(server, client):
    line = re.search(rf"\((.*,sid={client.session % 2**64:#x},.*)\)", server.word("cons"))[1]
    return dict(field.split("=") for field in line.split(","))


def test_cons_follows_the_last_request(server, me, node):
    def shows(operation, reply, packets):
        fields = cons_of(server, me)
        assert (fields["lop"], int(fields["lcxid"], 16)) == (operation, reply.xid)
        assert int(fields["lzxid"], 16) >= created
        assert int(fields["recved"]) == int(fields["sent"]) == packets
        low, mean, high, last = (int(fields[f"{key}lat"]) for key in ("min", "avg", "max", "l"))
        assert low <= mean <= high and low <= last <= high
        return int(fields["lresp"]) > 0

    created = me.ok(exists(node)).czxid
    requests = {
        "CREA": create(f"{node}/a"),
        "GETD": get(node),
        "SETD": set_data(node),
        "EXIS": exists(node),
        "GETC": children(node),
        "MULT": multi(set_data(node)),
        "DELE": delete(f"{node}/a"),
    }
    # The handshake and two requests came before.
    for packets, (operation, request) in enumerate(requests.items(), start=4):
        wait_for(functools.partial(shows, operation, me.call(request), packets))


def test_cons_counts_each_pipelined_read(server, me, node):
    me.send(*[get(node)] * 50)
    last = [me.receive() for _ in range(50)][-1]

    def shown():
        fields = cons_of(server, me)
        return int(fields["recved"]), int(fields["sent"]), int(fields["lcxid"], 16)

    # The handshake and a create came before.
    wait_for(lambda: shown() == (52, 52, last.xid))


def test_cons_passes_over_a_negative_xid_among_pipelined_reads(server, me, node):
    xids = [100, 101, 102, -100]
    me.socket.sendall(b"".join(frame(xid, get(node)) for xid in xids))
    wait_for(lambda: int(cons_of(server, me)["sent"]) == 2 + len(xids))
    assert int(cons_of(server, me)["lcxid"], 16) == 102


def test_cons_of_a_new_session(server, me):
    wait_for(lambda: cons_of(server, me)["lop"] == "SESS")


def test_dump_gives_the_address_of_each_session(server, me):
    listing = server.word("dump").partition("Connections dump:\n")[2]
    date = r"\w{3} \w{3} \d\d \d\d:\d\d:\d\d \S+ \d{4}"
    sets = rf"(\d+ expire at {date}:\n(\tip: \S+ sessionId: 0x[0-9a-f]+\n)*)+"
    assert re.fullmatch(rf"Connections Sets \(\d+\)/\(\d+\):\n{sets}", listing)
    port = me.socket.getsockname()[1]
    assert f"\tip: /127.0.0.1:{port} sessionId: {me.session % 2**64:#x}\n" in listing


def test_a_leader_gives_the_sizes_of_its_proposals(rig, server_kind):
    leader = rig.ensemble(server_kind).start().leader()
    client = rig.session(leader)
    client.ok(create("/large", bytes(50_000)))
    client.ok(create("/small"))
    last, least, most = map(int, leader.srvr()["Proposal sizes last/min/max"].split("/"))
    assert 0 < least <= last < 50_000 < most < 60_000
    assert int(mntr(leader)["zk_max_proposal_size"]) == most


def test_watch_listings_and_dump(server, me, node):
    path = me.ok(create(f"{node}/e", flags=EPHEMERAL))
    me.ok(get(path, watch=True))
    session = f"{me.session % 2**64:#x}"
    counts = r"[1-9]\d* connections watching [1-9]\d* paths\nTotal watches:[1-9]\d*\n"
    assert re.fullmatch(counts, server.word("wchs"))
    assert f"{session}\n\t{path}\n" in server.word("wchc")
    assert f"{path}\n\t{session}\n" in server.word("wchp")
    assert f"{session}:\n\t{path}\n" in server.word("dump")


def test_only_srvr_is_allowed_by_default(rig, server_kind):
    server = rig.server(server_kind, {"4lw.commands.whitelist": None}).start()
    for word in ("ruok", "mntr", "dump"):
        refusal = f"{word} is not executed because it is not in the whitelist.\n"
        assert server.word(word) == refusal
