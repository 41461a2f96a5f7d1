"""`paddock-server check`, and SIGHUP."""

import signal

import pytest

from harness import Paddock, free_port, program, wait_for
from harness.wire import Err, auth, create, exists, get, set_data
from server.test_toml import from_toml


def check(rig, file):
    return rig.run(program("paddock-server"), "check", "--config", file, check=False)


def hang_up(server, expecting="reloaded"):
    """Returns what the server then logs."""
    logged = len(server.log)
    server.child.send_signal(signal.SIGHUP)
    wait_for(lambda: expecting in server.log[logged:], expecting)
    return server.log[logged:]


def configured(server, text=""):
    return from_toml(server, f'listen = "{server.address}"\n{text}')


def test_check_creates_nothing_and_binds_nothing(rig):
    server = configured(rig.server(Paddock))
    before = set(rig.directory.rglob("*"))
    assert "is valid" in check(rig, server.config_file).stdout
    assert set(rig.directory.rglob("*")) == before
    assert check(rig, server.start().config_file).returncode == 0


def test_check_shows_warnings(rig):
    server = rig.server(Paddock, {"skipACL": "true", "commitLogCount": 9, "superuser": "ops"})
    server.write_config()
    done = check(rig, server.config_file)
    assert done.returncode == 0 and "skipACL" in done.stdout and "commitLogCount" in done.stdout
    assert 'did you mean "superUser"' in done.stdout


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("lisen = 1", "lisen"),
        ('log_level = "loud"', "log_level"),
        ('[tls]\ncert = "nowhere.pem"', "nowhere.pem"),
        ('[tls]\ncert = "short"', "short"),
        ('admin_token_file = "short"', "short"),
        ('admin_token_file = "nowhere/token"', "nowhere/token"),
        ('log_dir = "short/logs"', "short/logs"),
        ('metrics = "0.0.0.0:1"\npeer_listen = "127.0.0.1:1"', "port 1 "),
    ],
)
def test_check_names_a_mistake(rig, text, named):
    file = configured(rig.server(Paddock), text).config_file
    file.with_name("short").write_text("word")
    done = check(rig, file)
    assert done.returncode == 1 and named in done.stderr, done.stderr


def test_check_finds_a_key_that_is_not_the_certificates(rig):
    homes = [rig.directory / name for name in ("one", "other")]
    for home in homes:
        rig.run(program("paddock"), "init", home, "127.0.0.1")
    [file] = homes[0].rglob("server.toml")
    [stranger] = homes[1].rglob("server.pem")
    assert check(rig, file).returncode == 0
    file.write_text(file.read_text().replace("[tls]\n", f'[tls]\nkey = "{stranger}"\n'))
    done = check(rig, file)
    assert done.returncode == 1 and str(stranger) in done.stderr


def test_limits_and_audit_change_and_clients_stay(rig):
    server = configured(rig.server(Paddock)).start()
    me = rig.session(server)
    me.ok(create("/unaudited"))
    text = 'audit = true\n[limits]\nmax_session_timeout = "7s"\nrequest_bytes = 3000000'
    assert "restart" not in hang_up(configured(server, text))
    assert rig.session(server).timeout_ms == 7000
    me.ok(create("/audited", bytes(2_000_000)))
    server.wait_for_log('"/audited"')
    assert "/unaudited" not in server.log


def test_sasl_users_and_the_other_auth_settings_change(rig):
    def sasl(user):
        return {"mechanism": "DIGEST-MD5", "username": user, "password": "secret"}

    server = configured(rig.server(Paddock), '[auth]\nsasl_users = { bob = "secret" }').start()
    rig.kazoo(server, sasl_options=sasl("bob")).create("/a")
    hang_up(configured(server, '[auth]\nrequire = ["sasl"]\nsasl_users = { eve = "secret" }'))
    assert rig.kazoo(server, sasl_options=sasl("eve")).exists("/a")
    assert rig.session(server).err(exists("/a")) == Err.AUTH_REQUIRED
    stranger = rig.session(server)
    stranger.send(*[get("/a")] * 10)
    assert stranger.receive().err == Err.AUTH_REQUIRED and stranger.closes_silently()
    assert "secret" not in server.log


def test_acls_can_be_turned_back_on(rig):
    server = rig.paddock({"skipACL": "yes"})
    owner = rig.session(server)
    owner.ok(auth("alice:secret"))
    owner.ok(create("/private", acl=[(31, "auth", "")]))
    stranger = rig.session(server)
    stranger.ok(get("/private"))
    server.settings["skipACL"] = None
    server.write_config()
    hang_up(server)
    wait_for(lambda: stranger.call(get("/private")).err == Err.NO_AUTH)


@pytest.mark.parametrize("env", [{}, {"PADDOCK_LOG": "info"}], ids=["key", "variable"])
def test_the_log_level_changes_unless_the_variable_sets_it(rig, env):
    server = rig.paddock({"audit.enable": "true", "paddock.logLevel": " WARN "}, env)
    me = rig.session(server)
    me.ok(create("/quiet"))
    # A write is logged after its reply is sent, and before the next request is read.
    me.ok(exists("/"))
    server.settings["paddock.logLevel"] = "info"
    server.write_config()
    hang_up(server)
    me.ok(create("/loud"))
    server.wait_for_log('"/loud"')
    assert ("/quiet" in server.log) == bool(env)


def test_spans_are_turned_on_moved_and_turned_off(rig):
    server = configured(rig.server(Paddock)).start()
    me = rig.session(server)
    collectors = [rig.collector(), rig.collector()]

    def fire_a_watch(path):
        me.ok(create(path))
        me.ok(get(path, watch=True))
        me.ok(set_data(path))

    def spans_of(path, collector):
        return [span for span in collector.spans if span.attributes.get("paddock.path") == path]

    for n, collector in enumerate(collectors):
        hang_up(configured(server, f'[traces]\nendpoint = "{collector.url}"'))
        fire_a_watch(f"/n{n}")
        wait_for(lambda n=n, collector=collector: spans_of(f"/n{n}", collector))
        assert server.admin("GET", "backup").status == 200
        collector.wait("snapshot")
    hang_up(configured(server))
    fire_a_watch("/unseen")
    hang_up(configured(server, f'[traces]\nendpoint = "{collectors[1].url}"'))
    fire_a_watch("/seen")
    wait_for(lambda: spans_of("/seen", collectors[1]))
    assert not spans_of("/unseen", collectors[1]) and not spans_of("/n1", collectors[0])


@pytest.mark.parametrize("mistake", ["oops = 1", '[tls]\ncert = "oops.pem"'])
def test_an_unsound_config_changes_nothing(rig, mistake):
    server = configured(rig.server(Paddock), '[limits]\nmax_session_timeout = "7s"').start()
    configured(server, f'[limits]\nmax_session_timeout = "5s"\n{mistake}')
    assert "oops" in hang_up(server, expecting="keeping the old config")
    wait_for(lambda: "oops" in rig.cli(server, "doctor", check=False).stdout)
    assert rig.session(server).timeout_ms == 7000


def test_keys_that_need_a_restart_are_named_until_they_are_put_back(rig):
    server = configured(rig.server(Paddock)).start()
    text = f'words = ["*"]\nmetrics = "127.0.0.1:{free_port()}"\n[limits]\n'
    logged = hang_up(configured(server, text + 'max_session_timeout = "7s"'))
    assert "need a restart: metrics; words" in logged
    assert rig.session(server).timeout_ms == 7000
    assert "need a restart" in rig.cli(server, "doctor", check=False).stdout
    hang_up(configured(server))
    assert "need a restart" not in rig.cli(server, "doctor", check=False).stdout


def test_a_zoo_cfg_has_its_own_keys_named(rig):
    server = rig.paddock()
    server.settings["clientPort"] = free_port()
    server.write_config()
    assert "need a restart: clientPort" in hang_up(server)
    rig.session(server).ok(exists("/"))
