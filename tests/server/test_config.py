"""Starting from a config file, good or bad."""

import socket

import pytest

from harness import Paddock, http, program, wait_for
from harness.wire import ALL, Err, Request, create, exists, get, set_data
from server.refusal import refusal


def refusal_of(rig, settings):
    server = rig.server(Paddock, settings)
    server.write_config()
    return refusal(rig, server.config_file)


def test_a_missing_file(rig):
    assert "nowhere.cfg" in refusal(rig, "nowhere.cfg")


@pytest.mark.parametrize("key", ["clientPort", "admin.serverPort"])
def test_a_taken_port(rig, key):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal_of(rig, {key: port})
    assert str(port) in line and "in use" in line


def test_an_unwritable_directory(rig):
    directory = rig.new_directory("read-only")
    directory.chmod(0o500)
    server = rig.server(Paddock, {"dataDir": directory})
    # Root may write anywhere, except from a user namespace that does not map it.
    server.wrapper = ["unshare", "--user"]
    assert server.launch().wait() == 1
    [line] = server.log.splitlines()
    assert str(directory) in line and "ermission denied" in line


def test_a_second_server_on_the_same_directory(rig):
    first = rig.paddock()
    line = refusal_of(rig, {"dataDir": first.data_dir})
    assert str(first.data_dir) in line and "another" in line
    rig.session(first).ok(create("/still-fine"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("clientPort", "many"),
        ("clientPort", "70000"),
        ("tickTime", "0"),
        ("server.1", "127.0.0.1"),
        ("server.x", "127.0.0.1:1:2"),
        ("paddock.lock.mutex", "/a/["),
    ],
)
def test_a_bad_value(rig, key, value):
    assert key in refusal_of(rig, {key: value})


@pytest.mark.parametrize(
    ("value", "reason"), [("0xZZ", "not a size"), ("16777216TiB", "too large")]
)
def test_a_bad_size_is_refused_with_its_reason(rig, value, reason):
    line = refusal_of(rig, {"paddock.clientBufferBytes": value})
    assert "paddock.clientBufferBytes" in line and reason in line


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("authProvider.1", "com.example.CustomProvider"),
        ("DigestAuthenticationProvider.enabled", "false"),
        ("sessionRequireClientSASLAuth", "true"),
    ],
)
def test_a_security_key_that_cannot_be_honoured(rig, key, value):
    assert key.lower() in refusal_of(rig, {key: value}).lower()


def test_a_myid_that_is_missing_or_not_listed(rig):
    server = rig.ensemble(Paddock)[0]
    server.write_config()
    (server.data_dir / "myid").write_text("7")
    assert "server.7" in refusal(rig, server.config_file)
    (server.data_dir / "myid").unlink()
    assert "myid" in refusal(rig, server.config_file)


def test_an_ignored_tuning_key_gets_a_warning(rig):
    assert "commitLogCount" in rig.paddock({"commitLogCount": 900}).log


def test_files_saved_on_windows_with_stray_spaces(rig):
    server = rig.ensemble(Paddock, 1, {"maxSessionTimeout": 7000})[0]
    server.write_config()
    lines = [line.replace("=", " = ", 1) for line in server.config_file.read_text().splitlines()]
    server.config_file.write_text("\ufeff" + " \t\r\n\r\n# a comment\r\n  ".join(lines))
    (server.data_dir / "myid").write_text("\ufeff 1 \r\n")
    rig.spawn(*server.command())
    wait_for(lambda: server.mode)
    assert rig.session(server).timeout_ms == 7000
    assert server.token_file.exists()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_blank_line_ends_a_continued_value(rig, server_kind, newline):
    value = newline.join(["\\", "  srvr,\\", "", "maxSessionTimeout=7000"])
    server = rig.server(server_kind, {"4lw.commands.whitelist": value}).start()
    assert rig.session(server).timeout_ms == 7000


def test_with_no_config_it_serves_loopback_alone(rig):
    """In a network namespace, where its default ports are free."""
    script = """ip link set lo up
        "$0" & trap "kill $!" EXIT
        until ss -ltnH | grep -q :2181; do sleep 0.1; done
        "$1" create /hello world && "$1" get /hello && echo && ss -ltnH"""
    programs = program("paddock-server"), program("paddock")
    output = rig.run("unshare", "-rn", "sh", "-c", script, *programs).stdout
    assert "world" in output
    listening = {line.split()[3] for line in output.splitlines() if line.startswith("LISTEN")}
    assert listening == {"127.0.0.1:2181", "127.0.0.1:8080"}


def test_health_readiness_and_a_clean_stop(rig):
    server = rig.paddock()
    assert http(f"{server.url}/healthz").status == http(f"{server.url}/readyz").status == 200
    assert http(f"{server.url}/no-such-page").status == 404
    assert server.stop() == 0


def test_the_http_port_can_be_turned_off(rig):
    with pytest.raises(OSError):
        http(rig.paddock({"admin.enableServer": "false"}).url)


def test_the_size_limit_holds_for_a_read_behind_others(rig):
    session = rig.session(rig.paddock({"jute.maxbuffer": 4096}))
    read = get(session.ok(create("/a")))
    session.send(read, read, Request(read.op, read.body + bytes(4096)))
    assert [session.receive().err for _ in range(2)] == [Err.OK] * 2
    assert session.closes_silently()


def test_jute_maxbuffer_moves_the_size_limit(rig, server_kind):
    session = rig.session(rig.server(server_kind, {"jute.maxbuffer": 4 << 20}).start())
    session.ok(create("/big", bytes(3 << 20)))
    with pytest.raises(ConnectionError):
        session.call(set_data("/big", bytes(4 << 20)))


def test_max_client_cnxns_limits_one_address(rig, server_kind):
    server = rig.server(server_kind, {"maxClientCnxns": 3}).start()
    sessions = [wait_for(lambda: rig.session(server)) for _ in range(3)]
    with pytest.raises(ConnectionError):
        rig.session(server)
    sessions[0].socket.close()
    assert wait_for(lambda: rig.session(server)).ok(exists("/"))


def acls_are_off(rig, server):
    owner = rig.session(server)
    owner.ok(create("/private", acl=[(ALL, "digest", "alice:hash")]))
    return rig.session(server).call(get("/private")).err == Err.OK


@pytest.mark.parametrize("value", ["yes", "true", "YES", "1", "no"])
def test_skip_acl_takes_only_yes(rig, server_kind, value):
    server = rig.server(server_kind, {"skipACL": value}).start()
    assert acls_are_off(rig, server) == (value == "yes")


@pytest.mark.parametrize(
    ("settings", "are_off", "warning"),
    [
        ({"skipACL": "true"}, False, "skipACL=true is ignored"),
        ({"zookeeper.skipACL": "true"}, False, "skipACL=true is ignored"),
        ({"zookeeper.skipACL": "yes"}, True, "would have ignored zookeeper.skipACL"),
        ({"skipACL": "no", "zookeeper.skipACL": "yes"}, False, "ignored zookeeper.skipACL"),
        ({"reconfigEnabled": "yes"}, False, "reconfigEnabled=yes is ignored"),
        ({"readonlymode.enabled": "yes"}, False, "readonlymode.enabled=yes is ignored"),
        ({"audit.enable": "yes"}, False, "audit.enable=yes is ignored"),
        ({"admin.needClientAuth": "yes"}, False, "would not have taken admin.needClientAuth=yes"),
    ],
)
def test_what_zookeeper_would_have_ignored_gets_a_warning(rig, settings, are_off, warning):
    server = rig.paddock(settings)
    assert acls_are_off(rig, server) == are_off
    assert warning in server.log
    assert warning in " ".join(rig.cli(server, "doctor", check=False).stdout.split())


@pytest.mark.parametrize("key", ["superUser", "superUser.2", "superUsers"])
def test_only_zookeepers_keys_make_a_super_user(rig, key):
    jaas = rig.directory / "jaas.conf"
    jaas.write_text('Server { DigestLoginModule required user_bob="secret"; };')
    server = rig.paddock({"java.security.auth.login.config": jaas, key: "bob"})
    assert not acls_are_off(rig, server)
    sasl = {"mechanism": "DIGEST-MD5", "username": "bob", "password": "secret"}
    answer = rig.kazoo(server, sasl_options=sasl).get_async("/private")
    assert answer.wait(30) and answer.successful() == (key != "superUsers")
