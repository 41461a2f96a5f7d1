"""A [[template]] follows its file and its znodes, and is held where a mirror would be."""

import shutil

import pytest
from kazoo.security import make_digest_acl

from harness import Paddock, holds_for, program, wait_for

BACKENDS = '{% for b in children("/services/web") %}{{ b.data }} {% endfor %}'
FLAG = '{{ get("/flags/web/mode", "off") }}'


class Host:
    """An agent with one template for each text. `text` is what the first one has made."""

    def __init__(self, rig, target, *texts, **keys):
        self.agent = rig.agent(target)
        home = self.agent.home
        self.file, self.dest = home / "0.j2", home / "0.conf"
        tables = []
        for number, text in enumerate(texts):
            (home / f"{number}.j2").write_text(text)
            tables.append({"file": f"{number}.j2", "dest": f"{number}.conf", **keys})
        self.agent.settings |= {"mirror": [], "template": tables}

    def start(self, session_timeout="4s"):
        self.agent.settings["session_timeout"] = session_timeout
        self.agent.start()
        return self

    def is_in(self, state):
        return self.agent.metrics()("paddock_agent_state", mirror=str(self.dest), state=state)

    def wait_for(self, text):
        wait_for(lambda: self.dest.read_text() == text and self.is_in("ok"), repr(text))

    def wait_for_hold(self, reason, text):
        self.agent.wait_for_log(reason)
        wait_for(lambda: self.is_in("held"), "a hold")
        assert self.dest.read_text() == text


def create(zk, parent, names, **options):
    for name in names:
        zk.create(f"{parent}/{name}", name.encode(), makepath=True, **options)


def delete_at_once(zk, *paths):
    transaction = zk.transaction()
    for path in paths:
        transaction.delete(path)
    assert transaction.commit() == [True] * len(paths)


def test_filters_defaults_and_a_changed_file(rig, server, zk):
    zk.create("/db", b'{"port": 5432}')
    text = '{{ (get("/db") | fromjson).port }} {{ get("/gone", none) is none }}'
    host = Host(rig, server, text).start()
    host.wait_for("5432 True")
    zk.set("/db", b'{"port": 1}')
    host.wait_for("1 True")

    host.file.write_text("{{ unclosed")
    host.wait_for_hold("0.j2:1: unexpected end of input", "1 True")
    replacement = host.file.with_suffix(".new")
    replacement.write_text('\ufeff{{ get("/db") | fromjson | toyaml | b64encode }}')
    host.file.unlink()
    host.file.symlink_to(replacement)
    host.wait_for("cG9ydDogMQ==")


def test_only_what_is_really_read_can_hold_a_template(rig, server, zk):
    private = [make_digest_acl("other", "secret", all=True)]
    zk.create("/which", b"-blue")
    zk.create("/colour", b"private", acl=private)
    zk.create("/colour-blue", b"blue")
    zk.create("/services/web/binary", b"\xff", makepath=True)
    zk.create("/services/web/private", b"", acl=private)
    names = '{{ children("/services/web") | map(attribute="name") | join(",") }}'
    host = Host(rig, server, '{{ get("/colour" ~ get("/which")) }} ' + names).start()
    host.wait_for("blue binary,private")
    zk.set("/which", b"")
    host.wait_for_hold("cannot read /colour: permission denied", "blue binary,private")
    zk.set("/which", b"-blue")
    host.wait_for("blue binary,private")


def test_a_list_may_empty_and_a_flag_may_go_but_not_their_trees(rig, server, zk):
    host = Host(rig, server, BACKENDS + FLAG, allow_empty=True).start()
    host.wait_for("off")
    for _ in range(2):
        create(zk, "/services/web", "ab")
        create(zk, "/services/web", "cdef", ephemeral=True)
        zk.create("/flags/web/mode", b"on", makepath=True)
        host.wait_for("a b c d e f on")
        delete_at_once(zk, *(f"/services/web/{name}" for name in "abcdef"), "/flags/web/mode")
        host.wait_for("off")

    create(zk, "/services/web", "a")
    zk.create("/flags/web/mode", b"on")
    host.wait_for("a on")
    delete_at_once(zk, "/flags/web/mode", "/flags/web", "/flags")
    host.wait_for_hold("/flags/web/mode was lost", "a on")
    zk.create("/flags/web/mode", b"on", makepath=True)
    host.wait_for("a on")
    delete_at_once(zk, "/services/web/a", "/services/web")
    host.wait_for_hold("/services/web is missing", "a on")
    zk.create("/services/web")
    host.wait_for_hold("was made again, with 0 of 1 children", "a on")
    rig.cli(server, "accept", "/services/web")
    host.wait_for("on")


def test_deleting_most_of_a_list_is_held_but_backends_may_die(rig, server, zk):
    backends = rig.kazoo(server)
    create(backends, "/services/web", "123456", ephemeral=True)
    create(zk, "/services/web", "abcd")
    host = Host(rig, server, BACKENDS).start()
    host.wait_for("1 2 3 4 5 6 a b c d ")
    backends.stop()
    host.wait_for("a b c d ")
    delete_at_once(zk, *(f"/services/web/{name}" for name in "abc"))
    host.wait_for_hold("has lost 3 of 4 children", "a b c d ")
    rig.cli(server, "accept", "/services/web")
    host.wait_for("d ")


def test_a_slow_recursive_delete_is_held_although_the_list_may_be_empty(rig, server, zk):
    create(zk, "/services/web", "abcdef")
    host = Host(rig, server, BACKENDS, allow_empty=True).start()
    host.wait_for("a b c d e f ")
    for name, rest in {"a": "b c d e f ", "b": "c d e f ", "c": "d e f "}.items():
        zk.delete(f"/services/web/{name}")
        host.wait_for(rest)
    for gone, name in enumerate("def", start=4):
        zk.delete(f"/services/web/{name}")
        host.wait_for_hold(f"has lost {gone} of 6 children", "d e f ")
    zk.delete("/services", recursive=True)
    host.wait_for_hold("/services/web is missing", "d e f ")


def test_a_label_that_a_host_lacks_may_be_joined(rig, server):
    host = Host(rig, server, '{{ [labels.dc, labels.rack] | join(",") }}')
    host.agent.settings["labels"] = {"dc": "ams"}
    host.start().wait_for("ams,")
    assert rig.run(*host.agent.argv, "check").stderr == ""


def test_a_wipe_is_held_across_a_restart_until_the_backends_are_back(rig, server, zk):
    create(zk, "/services/web", "abc")
    host = Host(rig, server, BACKENDS, allow_empty=True).start()
    host.wait_for("a b c ")
    zk.stop()
    server.lose_disk()
    zk = rig.kazoo(server.start())
    host.wait_for_hold("held: ", "a b c ")
    host.agent.stop()
    create(zk, "/services/web", "a")
    host.start()
    host.wait_for_hold("held: ", "a b c ")
    create(zk, "/services/web", "bc")
    host.wait_for("a b c ")
    zk.delete("/services/web/c")
    host.wait_for("a b ")


def test_a_restore_holds_only_the_templates_whose_znodes_went_back(rig):
    server, backup = rig.server(Paddock).start(), rig.directory / "backup"
    zk = rig.kazoo(server)
    zk.create("/flags/web/mode", b"old", makepath=True)
    create(zk, "/services/web", "a")
    rig.cli(server, "accept", "/flags")
    rig.cli(server, "backup", backup)
    for _ in range(50):
        zk.set("/flags/web/mode", b"new")
    rewound, untouched = Host(rig, server, FLAG).start(), Host(rig, server, BACKENDS).start()
    rewound.wait_for("new")
    untouched.wait_for("a ")
    server.kill()
    shutil.rmtree(server.data_dir)
    rig.run(program("paddock"), "restore", backup, server.data_dir)
    zk = rig.kazoo(server.start())

    rewound.wait_for_hold("the zxids of /flags/web/mode went backwards", "new")
    create(zk, "/services/web", "b")
    untouched.wait_for("a b ")
    for _ in range(100):
        zk.set("/flags/web/mode", b"later")
    holds_for(lambda: rewound.dest.read_text() == "new", 0.5)
    rig.cli(server, "accept", "/flags")
    rewound.wait_for("later")


@pytest.mark.parametrize("templates", [pytest.param(1, marks=pytest.mark.slow), 20])
def test_the_session_survives_a_reconnect_with_thousands_of_gets(rig, server, zk, templates):
    each, parent = 4000 // templates, "/settings/of-a-service-with-a-long-name"
    zk.ensure_path(parent)
    for request in [zk.create_async(f"{parent}/{n}", b"x") for n in range(4000)]:
        request.get()
    loop = "{%% for n in range(%d, %d) %%}{{ get('%s/' ~ n) }}{%% endfor %%}"
    texts = [loop % (start, start + each, parent) for start in range(0, 4000, each)]
    proxy = rig.proxy(server)
    host = Host(rig, proxy, *texts).start("30s")
    for number in range(templates):
        wait_for((host.agent.home / f"{number}.conf").exists)
    node = f"/paddock/v1/hosts/{host.agent.host}"
    session = wait_for(lambda: zk.exists(node)).ephemeralOwner

    for number, value in [(0, "y"), (each - 1, "z")]:
        proxy.reset()
        zk.set(f"{parent}/{number}", value.encode())
        wait_for(lambda value=value: value in host.dest.read_text())
    zk.set(f"{parent}/3999", b"!")
    wait_for(lambda: (host.agent.home / f"{templates - 1}.conf").read_text().endswith("!"))
    assert zk.exists(node).ephemeralOwner == session
    assert "the session is over" not in host.agent.log
