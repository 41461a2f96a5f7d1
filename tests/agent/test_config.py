"""agent.toml as people write it, `check`, `--once` and SIGHUP."""

import signal

import pytest

from harness import Tree, files_in, program, wait_for

CONFIG = 'servers = ["{server}"]\nstate_dir = "state"\n\n[[mirror]]\nsource = "/config/app"\n'


def run(rig, text, *argv):
    (rig.directory / "agent.toml").write_bytes(text.encode())
    config = rig.directory / "agent.toml"
    return rig.run(program("paddock-agent"), "--config", config, *argv, check=False)


@pytest.mark.parametrize(
    "save",
    [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda t: t.replace("\n", " \n\n  ")],
    ids=["clean", "on Windows", "with stray spaces"],
)
def test_once_installs_and_exits(rig, server, tree, save):
    tree["a"] = b"1"
    done = run(rig, save(CONFIG.format(server=server.address) + 'dest = "out"\n'), "--once")
    assert (done.returncode, files_in(rig.directory / "out")) == (0, {"a": b"1"})


def test_once_gives_up_and_says_why(rig, server):
    config = CONFIG.format(server=server.address) + 'dest = "out"'
    done = run(rig, config, "--once", "--timeout", "3s")
    assert done.returncode == 1 and "/config/app is missing" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        ('dst = "out"', 'agent.toml:6: unknown key "dst"; did you mean "dest"?'),
        ('dest = "out"\nmode = "0999"', "agent.toml:7"),
        ('dest = "out"\nunit = "a"\ncommand = ["true"]', "not both"),
        ('dest = "out"\n[[mirror]]\nsource = "/config/app/in"\ndest = "b"', "nest"),
    ],
)
def test_check_names_the_mistake(rig, lines, complaint):
    done = run(rig, CONFIG.format(server="127.0.0.1:1") + lines, "check")
    assert done.returncode == 1 and complaint in done.stderr and done.stderr.count("\n") == 1


def test_sighup_takes_up_a_drop_in_and_survives_a_broken_one(rig, server, zk, tree):
    tree["a"] = Tree(zk, "/config/other")["b"] = b"1"
    agent = rig.agent(server).start()
    (drop_in := agent.home / "agent.d/other.toml").parent.mkdir()
    drop_in.write_text("[[mirror]\n")
    agent.child.send_signal(signal.SIGHUP)
    agent.wait_for_log("keeping the old config")
    drop_in.write_text(f'[[mirror]]\nsource = "/config/other"\ndest = "{agent.home}/other"\n')
    agent.child.send_signal(signal.SIGHUP)
    wait_for(lambda: files_in(agent.home / "other") == {"b": b"1"})
    assert agent.reloads == [{"a": b"1"}]
