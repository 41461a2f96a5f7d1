"""The OTLP exporter of the server, the agent and the CLI: its settings, and what it does with each
answer."""

import base64
import email.utils
import itertools
import signal
import threading
import time

import pytest

from fleet.deployment import V1, V2, Deployment
from harness import SOURCE, Paddock, free_port, program, wait_for
from harness.wire import Op, Request
from observe.receivers import Answer, GrpcReceiver, HttpReceiver
from server.test_reload import check, configured, hang_up
from server.test_tls import authority

BOTH = pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
DROPPED = "paddock_spans_dropped_total"


def otlp(**options):
    return {f"OTEL_EXPORTER_OTLP_{name}": str(value) for name, value in options.items()}


def secure_receiver(rig, kind, host="127.0.0.1"):
    """One that needs a client certificate. Its `env` has all that a program needs."""
    pki = authority(rig, host)
    receiver = kind(rig, pki / "servers" / host / "server.pem", pki / "admin/ca.pem")
    own = pki / "clients/app/client.pem"
    receiver.env |= otlp(CERTIFICATE=pki / "admin/ca.pem", CLIENT_CERTIFICATE=own, CLIENT_KEY=own)
    return receiver


def end_a_session(rig, server):
    client = rig.session(server)
    client.ok(Request(Op.CLOSE))
    return hex(client.session)


def wait_for_session(rig, server, receiver):
    """Ends a session, and waits for its span."""
    wanted = ("session", end_a_session(rig, server))

    def has_arrived():
        return wanted in ((s.name, s.attributes.get("paddock.session.id")) for s in receiver.spans)

    wait_for(has_arrived, "the span of a session")


def sent_ids(receiver):
    return [span.span_id for request in receiver.requests for span in request.spans]


@BOTH
@pytest.mark.parametrize("is_tls", [False, True], ids=["plain", "tls"])
def test_all_three_programs_export(rig, kind, is_tls):
    receiver = secure_receiver(rig, kind) if is_tls else kind(rig)
    env = receiver.env | otlp(HEADERS=" X-Key = a%20b%2Cc= ,,tenant=7", COMPRESSION="GZIP")
    deployment = Deployment(rig, rig.paddock(env=env))
    deployment.env = env
    [agent] = deployment.hosts(1)
    deployment.push(V2)
    for name, service in [("commit", "-server"), ("apply", "-agent"), ("push", "")]:
        receiver.wait(name, f"paddock{service}")
    for request in receiver.requests:
        assert (request.headers["x-key"], request.headers["tenant"]) == ("a b,c=", "7")
        assert "OTLP-Exporter" in request.headers["user-agent"]
        assert kind is GrpcReceiver or request.headers["content-encoding"] == "gzip"
    assert deployment.server.metrics()(DROPPED) == agent.metrics()(DROPPED) == 0


@pytest.mark.parametrize(
    ("options", "path"),
    [
        ({"ENDPOINT": " HTTP://@/base/\r"}, "/base/v1/traces"),
        ({"ENDPOINT": "http://@/v1/traces"}, "/v1/traces"),
        ({"ENDPOINT": "http://@?key=1"}, "/v1/traces?key=1"),
        ({"ENDPOINT": "nonsense", "TRACES_ENDPOINT": "http://@"}, "/"),
        ({"TRACES_ENDPOINT": "http://@/as/it/is/"}, "/as/it/is/"),
        ({"TRACES_ENDPOINT": "", "PROTOCOL": "", "TIMEOUT": "", "HEADERS": ""}, "/v1/traces"),
        ({"PROTOCOL": "grpc", "TRACES_PROTOCOL": "HTTP/Protobuf"}, "/v1/traces"),
    ],
)
def test_the_url_is_made_as_the_specification_says(rig, options, path):
    receiver = HttpReceiver(rig)
    env = {name: text.replace("@", receiver.address) for name, text in otlp(**options).items()}
    server = rig.paddock(env=receiver.env | env)
    wait_for_session(rig, server, receiver)
    assert {request.path for request in receiver.requests} == {path}
    assert "OTEL_" not in server.log


def test_a_password_in_the_url_is_sent_and_never_logged(rig):
    receiver = HttpReceiver(rig)
    receiver.answer = lambda request: Answer(401)
    server = rig.paddock(env=otlp(ENDPOINT=f"http://me:se%40cret@{receiver.address}"))
    end_a_session(rig, server)
    server.wait_for_log("answered 401")
    headers = receiver.requests[0].headers
    assert headers["authorization"] == f"Basic {base64.b64encode(b'me:se@cret').decode()}"
    assert headers["host"] == receiver.address and "cret" not in server.log


@pytest.mark.parametrize("is_tls", [False, True], ids=["insecure", "tls"])
def test_a_grpc_target_needs_no_scheme(rig, is_tls):
    receiver = secure_receiver(rig, GrpcReceiver) if is_tls else GrpcReceiver(rig)
    env = otlp(ENDPOINT=receiver.address, PROTOCOL="GRPC", INSECURE="" if is_tls else "True")
    wait_for_session(rig, rig.paddock(env=receiver.env | env), receiver)


@BOTH
@pytest.mark.parametrize("fault", ["plain", "another authority", "another host", "anonymous"])
def test_nothing_is_sent_where_tls_fails(rig, kind, fault):
    if fault == "plain":
        receiver = kind(rig)
        receiver.env |= otlp(ENDPOINT=f"https://{receiver.address}", INSECURE="true")
    else:
        host = "zk.example" if fault == "another host" else "127.0.0.1"
        receiver = secure_receiver(rig, kind, host)
    if fault == "another authority":
        receiver.env |= otlp(TRACES_CERTIFICATE=authority(rig) / "admin/ca.pem")
    if fault == "anonymous":
        receiver.env |= otlp(CLIENT_CERTIFICATE="", CLIENT_KEY="")
    server = rig.paddock(env=receiver.env)
    end_a_session(rig, server)
    server.wait_for_log("the collector takes no spans")
    assert not receiver.requests


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"ENDPOINT": "127.0.0.1:@"}, "does not begin with http://"),
        ({"ENDPOINT": "http://me:secret@127.0.0.1:99999"}, "port is not valid"),
        ({"ENDPOINT": "https://127.0.0.1:@", "CERTIFICATE": "nowhere.pem"}, "nowhere.pem"),
        ({"ENDPOINT": "https://127.0.0.1:@", "CLIENT_KEY": "key.pem"}, "without its certificate"),
    ],
)
def test_a_setting_that_stops_export_stops_nothing_else(rig, options, said):
    receiver = HttpReceiver(rig)
    env = {name: text.replace(":@", f":{receiver.port}") for name, text in otlp(**options).items()}
    deployment = Deployment(rig, rig.paddock(env=env))
    deployment.push(V1)
    agent = rig.agent(deployment.server)
    deployment.agents, agent.env = [agent], env
    agent.start()
    deployment.wait_until_live()
    deployment.env = env
    pushed = deployment.push(V2)
    rolled_back = deployment.cli("rollback", SOURCE)
    agent.wait_for_files(V1)
    for process in (deployment.server, agent):
        process.wait_for_log(said)
    doctor = rig.cli(deployment.server, "doctor", check=False).stdout
    for output in (pushed, rolled_back, doctor, deployment.server.log, agent.log):
        assert said in output and "secret" not in output
    assert not receiver.requests


def test_a_setting_that_is_not_understood_is_named_and_ignored(rig):
    receiver = HttpReceiver(rig)
    env = otlp(PROTOCOL="http/json", COMPRESSION="zstd", TIMEOUT="-1", CERTIFICATE="ca.pem")
    env |= otlp(HEADERS="Bearer secret,content-type=text/plain,kept=1")
    env |= {"OTEL_SDK_DISABLED": "yes", "OTEL_TRACES_EXPORTER": "console, OTLP"}
    env |= {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_RESOURCE_ATTRIBUTES": "alone"}
    server = rig.paddock(env=receiver.env | env)
    wait_for_session(rig, server, receiver)
    for name in env:
        server.wait_for_log(name)
    assert receiver.requests[0].headers["kept"] == "1" and "secret" not in server.log


@pytest.mark.parametrize(
    "switch", ["SDK_DISABLED=TRUE", "TRACES_EXPORTER=None", "TRACES_SAMPLER=always_off"]
)
def test_export_can_be_turned_off(rig, server, switch):
    receiver = HttpReceiver(rig)
    deployment = Deployment(rig, server)
    deployment.env = receiver.env | dict([f"OTEL_{switch}".split("=")])
    assert "OTEL_" not in deployment.push(V1)
    assert not receiver.requests


@pytest.mark.parametrize(("name", "expected"), [("", "zk, east"), ("named", "named")])
def test_the_resource_is_the_users(rig, name, expected):
    receiver = HttpReceiver(rig)
    attributes = "service.name=zk%2C%20east, host.name = a,team=core"
    env = receiver.env | {"OTEL_RESOURCE_ATTRIBUTES": attributes, "OTEL_SERVICE_NAME": name}
    deployment = Deployment(rig, rig.paddock(env=env))
    deployment.env = env
    deployment.push(V1)
    for span in (receiver.wait("session"), receiver.wait("push")):
        wanted = {"service.name": expected, "host.name": "a", "team": "core"}
        assert wanted.items() <= span.resource.items() and span.resource["service.version"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[traces]\nendpoint = "collector"', "collector"),
        ("[traces]\nendpoint = 4318", "in quotes"),
        ("[traces]\nsample = [0.5]", '"sample"'),
        ("traces = true", "as a table"),
    ],
)
def test_a_mistake_in_the_config_is_a_warning(rig, text, said):
    server = configured(rig.server(Paddock), text)
    assert said in check(rig, server.config_file).stdout
    server.start().wait_for_log(said)
    assert said in hang_up(server)


def test_an_agent_follows_its_config(rig, server):
    receiver = GrpcReceiver(rig)
    deployment = Deployment(rig, server)
    [agent] = deployment.hosts(1)
    agent.settings["traces"] = {"endpoint": receiver.url, "protocol": "grpc", "oops": 1}
    agent.write_config()
    assert (
        "oops" in rig.run(program("paddock-agent"), "--config", agent.config_file, "check").stderr
    )
    agent.child.send_signal(signal.SIGHUP)
    agent.wait_for_log("oops")
    deployment.push(V2)
    receiver.wait("apply")


@pytest.mark.parametrize(
    ("kind", "answer", "said"),
    [
        (HttpReceiver, Answer(400), "400"),
        (HttpReceiver, Answer(500, retry_after=1), "500"),
        (HttpReceiver, Answer(rejected=1, message="too old"), "too old"),
        (GrpcReceiver, Answer("INVALID_ARGUMENT", message="é\nforged"), 'ARGUMENT: "é\\nforged"'),
        (GrpcReceiver, Answer("RESOURCE_EXHAUSTED"), "RESOURCE_EXHAUSTED"),
        (GrpcReceiver, Answer(rejected=1, message="too old"), "too old"),
    ],
)
def test_what_is_rejected_is_counted_and_not_sent_again(rig, kind, answer, said):
    receiver = kind(rig)
    receiver.answer = lambda request: answer
    server = rig.paddock(env=receiver.env)
    session = end_a_session(rig, server)

    def has_refused_it():
        spans = (span for request in receiver.requests for span in request.spans)
        return any(s.name == "session" and session in s.attributes.values() for s in spans)

    wait_for(has_refused_it)
    server.wait_for_log(said)
    receiver.answer = lambda request: Answer(rejected=answer.rejected)
    wait_for_session(rig, server, receiver)

    def lost():
        if answer.rejected:
            return len(receiver.requests)
        return len(sent_ids(receiver)) - len(receiver.spans)

    wait_for(lambda: server.metrics()(DROPPED) == lost() > 0)
    assert len(sent_ids(receiver)) == len(set(sent_ids(receiver)))


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (HttpReceiver, lambda: Answer(429, 2)),
        (HttpReceiver, lambda: Answer(503, email.utils.formatdate(time.time() + 3, usegmt=True))),
        (GrpcReceiver, lambda: Answer("RESOURCE_EXHAUSTED", 2)),
    ],
    ids=["seconds", "date", "grpc"],
)
def test_a_retry_waits_as_long_as_the_collector_asks(rig, server, kind, answer):
    receiver = kind(rig)
    receiver.answer = lambda request: answer() if len(receiver.requests) == 1 else Answer()
    deployment = Deployment(rig, server)
    deployment.push(V1)
    agent = rig.agent(server)
    agent.env = receiver.env
    agent.start()
    receiver.wait("apply")
    first, second = receiver.requests[:2]
    assert second.time - first.time > 1.9 and second.spans == first.spans
    assert agent.metrics()(DROPPED) == 0


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "status"), [(HttpReceiver, 502), (GrpcReceiver, "UNAVAILABLE")])
def test_retries_back_off(rig, kind, status):
    receiver = kind(rig)
    server = rig.paddock(env=receiver.env)
    wait_for_session(rig, server, receiver)
    before = len(receiver.requests)
    failures = itertools.count()
    receiver.answer = lambda request: Answer(status if next(failures) < 4 else None)
    wait_for_session(rig, server, receiver)
    assert receiver.requests[-1].time - receiver.requests[before].time > 1.5


@BOTH
def test_a_request_ends_at_its_timeout(rig, kind):
    receiver, released = kind(rig), threading.Event()
    rig.callback(released.set)
    receiver.answer = lambda request: released.wait() and Answer()
    server = rig.paddock(env=receiver.env | otlp(TIMEOUT=600_000, TRACES_TIMEOUT=200))
    end_a_session(rig, server)
    server.wait_for_log("the collector takes no spans")


@BOTH
@pytest.mark.parametrize("seconds", [0.2, pytest.param(11, marks=pytest.mark.slow)])
def test_a_timeout_of_zero_is_no_limit(rig, kind, seconds):
    receiver = kind(rig)
    delays = iter([seconds])
    receiver.answer = lambda request: time.sleep(next(delays, 0)) or Answer()
    server = rig.paddock(env=receiver.env | otlp(TIMEOUT=0))
    wait_for_session(rig, server, receiver)
    wait_for(lambda: len(receiver.spans) == len(sent_ids(receiver)))
    assert len(sent_ids(receiver)) == len(set(sent_ids(receiver)))
    assert "the collector" not in server.log


def test_a_reload_leaves_a_collector_that_never_answers(rig):
    stuck, other, released = HttpReceiver(rig), GrpcReceiver(rig), threading.Event()
    rig.callback(released.set)
    stuck.answer = lambda request: released.wait() and Answer()
    server = configured(rig.server(Paddock, env=stuck.env | otlp(TIMEOUT=0))).start()
    end_a_session(rig, server)
    wait_for(lambda: any(s.name == "session.open" for r in stuck.requests for s in r.spans))
    hang_up(configured(server, f'[traces]\nendpoint = "{other.url}"\nprotocol = "grpc"'))
    other.wait("session.open")


def test_a_command_says_that_its_collector_is_down(rig, server):
    deployment = Deployment(rig, server)
    deployment.env = otlp(ENDPOINT=f"https://127.0.0.1:{free_port()}")
    assert "the collector" in deployment.push(V1)
