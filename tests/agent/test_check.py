"""`paddock-agent check` finds what would fail at the start or at the first apply."""

import os
import signal

import pytest

from harness import files_in, program

SERVERS = 'servers = ["127.0.0.1:1"]\n'
MIRROR = '[[mirror]]\nsource = "/a"\ndest = "out"\n'
SECOND = '[[mirror]]\nsource = "/b"\n'
TEMPLATE = '[[template]]\nfile = "plain.j2"\n'


@pytest.fixture
def check(rig):
    """Checks a config in a directory that has some things for it to trip over."""
    home = rig.new_directory("host")
    (home / "out").mkdir()
    (home / "out/theirs").touch()
    (home / "link").symlink_to("out")
    (home / "dangling").symlink_to("nowhere")
    (home / "plain.j2").write_text("{{ host }}")
    for name, text in {"crlf": "#!/bin/sh\r\n", "foreign": "#!/no/such/shell\n"}.items():
        (home / name).write_text(text)
        (home / name).chmod(0o755)

    def run(text, *wrapper):
        text = text if "servers" in text else SERVERS + text
        text = text if "state_dir" in text else 'state_dir = "state"\n' + text
        (home / "agent.toml").write_text(text.replace("HOME", str(home)))
        before = sorted(home.rglob("*"))
        argv = [program("paddock-agent"), "--config", home / "agent.toml", "check"]
        env = {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={home}/no-bus"}
        done = rig.run(*wrapper, *argv, env=env, check=False)
        assert sorted(home.rglob("*")) == before
        return done

    run.home = home
    return run


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ('servers = ["127.0.0.1:1/a/"]', "ends with a slash"),
        ('servers = ["127.0.0.1:1/a//b"]', "the chroot in servers"),
        ('servers = ["127.0.0.1:1/a/../b"]', "the chroot in servers"),
        ('servers = ["127.0.0.1:1/a", "127.0.0.1:2/a"]', "after the last of the servers"),
        ('http = "9142"', "cannot listen on 9142"),
        ('http = "127.0.0.1:99999"', "cannot listen"),
        ('state_dir = "crlf"\n' + MIRROR, "is not a directory"),
        (MIRROR + SECOND + 'dest = "out"', "have the same dest"),
        (MIRROR + SECOND + 'dest = "link"', "have the same dest"),
        (MIRROR + SECOND + 'dest = "new/../out/"', "have the same dest"),
        (MIRROR + 'allow = ["*.conf"]\n' + SECOND + 'dest = "out"\nallow = ["a*"]', "same dest"),
        (
            SECOND + 'dest = "link/new"\ninstall = "swap"\n' + TEMPLATE + 'dest = "out/new/a"',
            "share",
        ),
        (TEMPLATE + 'dest = "out/a"\n' + TEMPLATE + 'dest = "link/a"', "write the same path"),
        (TEMPLATE + 'dest = "plain.j2"', "the template itself"),
        (TEMPLATE + 'dest = "out"', "is not a regular file"),
        (SECOND + 'dest = "crlf"', "is not a directory"),
        (SECOND + 'dest = "crlf/below"', "is not a directory"),
        (SECOND + 'dest = "dangling"', "leads nowhere"),
        (SECOND + f'dest = "new/{"n" * 300}"', "shorten it"),
        (MIRROR + 'allow = ["*.conf"]\n' + TEMPLATE + 'dest = "link/a.conf"', "may both write"),
        (MIRROR + 'allow = ["d/*"]\n' + TEMPLATE + 'dest = "out/d/a"', "may both write"),
        ('state_dir = "link/state"\n' + MIRROR, "state_dir is inside"),
        ('state_dir = "out/state"\n' + MIRROR + 'allow = ["**/*.json"]', "state_dir is inside"),
        (MIRROR + 'check = ["no-such-program"]', "check: cannot run no-such-program"),
        (MIRROR + 'check = ["{staged}/test"]', "only in the arguments of check"),
        (MIRROR + 'command = ["cat", "{staged}"]', "only in the arguments of check"),
        (MIRROR + 'command = ["nginx -s reload"]', "write each word apart"),
        (MIRROR + 'command = ["HOME/plain.j2"]', "not executable"),
        (MIRROR + 'command = ["HOME/crlf"]', "Windows line endings"),
        (MIRROR + 'health = { command = ["HOME/foreign"] }', "its interpreter"),
        (MIRROR + 'health = { http = "http://127.0.0.1:80a/" }', "is not an http:// URL"),
        (MIRROR + 'unit = "getty@"', "is a template"),
        (MIRROR + 'timeout = "0s"', "raise timeout"),
        (MIRROR + "allow = []", "allow matches no file"),
        (MIRROR + 'allow = ["/a/*.conf"]', "allow matches no file"),
        ('[[register]]\npath = "/zookeeper/web"', "the cluster's own znodes"),
        ('[[register]]\npath = "/s"\nhealth = { command = ["no-such"] }', "cannot run no-such"),
    ],
)
def test_a_mistake_is_named(check, config, complaint):
    done = check(config)
    assert (done.returncode, done.stdout) == (1, "")
    assert complaint in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        (SECOND + 'dest = "new/deep"\ninstall = "swap"\ncheck = ["true", "{staged}"]', ""),
        (MIRROR + 'allow = ["*.a"]\n' + SECOND + 'dest = "out"\nallow = ["*.b", "c"]', ""),
        (TEMPLATE + 'dest = "out/a"\n' + TEMPLATE + 'dest = "out/b"', ""),
        (MIRROR + 'allow = ["*.conf"]\n' + TEMPLATE + 'dest = "out/a"', ""),
        (MIRROR + TEMPLATE + 'dest = "out/a"', "set allow on the mirror"),
        ('state_dir = "out/state"\n' + MIRROR + 'allow = ["*.conf", "d/**"]', ""),
        (MIRROR + 'install = "swap"', "unless they are exact copies"),
        (MIRROR + SECOND + 'dest = "out/inner"', "nest"),
        (MIRROR + 'unit = "app"', "app.service is not checked"),
        (MIRROR + 'mode = "0755"\ncommand = ["HOME/out/pushed"]', "cannot run"),
        ('servers = ["127.0.0.1:1/a"]', "the chroot /a is not checked"),
    ],
)
def test_what_may_well_work_is_valid(check, config, warning):
    done = check(config)
    assert done.returncode == 0 and done.stdout.endswith("is valid\n")
    assert warning in done.stderr and bool(warning) == bool(done.stderr)


@pytest.mark.parametrize(
    ("text", "status", "complaint"),
    [
        ("{% if %}", 1, "plain.j2:1"),
        ("\n{{ hots }}", 1, "plain.j2:2"),
        ("{% for c in children('/s') %}{{ c.data | uper }}{% endfor %}", 0, "uper"),
        ("{{ get('/a') }}{{ gte('/b') }}", 0, "gte"),
        ("{{ get('/a') }}{{ labels.dc }}", 0, "labels.dc"),
        ("{% if not get('/dc') %}{{ labels.dc }}{% endif %}", 0, "labels.dc"),
        ("{{ labels.dc }}{{ get('/a') }}", 1, "labels.dc"),
        ("{{ get('no-slash') }}", 1, "it must start with /"),
        ("\ufeff{{ (get('/a') | fromjson).port }}\r\n", 0, ""),
        ("{{ labels.dc | default('none') }}{{ (get('/a') | split(':'))[1] }}", 0, ""),
    ],
)
def test_a_template_is_tried_without_its_znodes(check, text, status, complaint):
    (check.home / "plain.j2").write_text(text)
    done = check(TEMPLATE + 'dest = "out/a"')
    assert done.returncode == status
    assert complaint in done.stderr and bool(complaint) == bool(done.stderr)


def test_every_mistake_is_listed(check):
    done = check(MIRROR + 'check = ["none"]\ncommand = ["none"]\n' + SECOND + 'dest = "crlf"')
    assert (done.returncode, done.stderr.count("\n")) == (1, 3)


def test_a_read_only_dest_and_an_owner_that_cannot_be_given(check):
    read_only = 'mount -t tmpfs -o ro tmpfs "$0" && exec "$@"'
    done = check(MIRROR, "unshare", "-rm", "sh", "-c", read_only, check.home / "out")
    assert done.returncode == 1 and "Read-only file system" in done.stderr
    done = check(MIRROR + 'owner = "1234"', "unshare", "-r")
    assert done.returncode == 1 and "configured owner" in done.stderr


@pytest.mark.parametrize(
    ("config", "status", "complaint"),
    [
        (TEMPLATE + 'dest = "link/theirs"', 1, "is a mount point"),
        (TEMPLATE + 'dest = "crlf"', 0, "keeps the old file"),
        (MIRROR, 0, "is a mount point"),
    ],
)
def test_a_bind_mounted_file(check, config, status, complaint):
    bind = 'mount --bind "$0/crlf" "$0/out/theirs" && exec "$@"'
    done = check(config, "unshare", "-rm", "sh", "-c", bind, check.home)
    assert done.returncode == status and complaint in done.stderr


@pytest.mark.parametrize("name", ["out", "out/inner"])
def test_a_swap_of_a_directory_that_the_agent_cannot_copy(check, name):
    directory = check.home / name
    directory.mkdir(exist_ok=True)
    # Only root can give a directory away. Anyone can make one that they cannot fill.
    if os.getuid() == 0:
        os.chown(directory, 1234, 1234)
    else:
        directory.chmod(0o555)
    powerless = ["unshare", "-r", "setpriv", "--bounding-set=-all"]
    done = check(MIRROR + 'install = "swap"', *powerless)
    directory.chmod(0o755)
    assert done.returncode == 1 and f'{name}", as a swap must' in done.stderr


def test_a_chroot_must_exist(check, server, zk):
    config = f'servers = ["{server.address}/apps/web"]'
    assert "the chroot /apps/web does not exist" in check(config).stderr
    zk.ensure_path("/apps/web")
    done = check(config)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_running_agent_passes_and_a_damaged_journal_does_not(rig, server, tree):
    tree["a"] = b"1"
    agent = rig.agent(server, install="swap").start()
    assert rig.run(*agent.argv, "check").stderr == ""
    assert files_in(agent.dest) == {"a": b"1"}
    agent.stop()
    next(agent.home.glob("state/*/good.json")).write_text("{")
    assert "good.json is damaged" in rig.run(*agent.argv, "check", check=False).stderr


def test_a_port_that_is_taken_fails_the_check_and_does_not_end_a_running_agent(rig, server, tree):
    tree["a"] = b"1"
    agent = rig.agent(server).start()
    agent.settings["http"] = server.address
    agent.write_config()
    assert "cannot listen" in rig.run(*agent.argv, "check", check=False).stderr
    agent.child.send_signal(signal.SIGHUP)
    agent.wait_for_log("keeping the old config")
    tree["a"] = b"2"
    agent.wait_for_files({"a": b"2"})
