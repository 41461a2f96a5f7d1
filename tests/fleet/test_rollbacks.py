"""Going back, hosts that say nothing about a change, and pushes that are refused or mistyped."""

import hashlib
import json
import os
import pty
import subprocess

import pytest
from kazoo.security import OPEN_ACL_UNSAFE, make_acl, make_digest_acl

from fleet.deployment import BASE, QUICK, V1, V2
from harness import SOURCE, Tree, holds_for, program, wait_for

# It runs in the agent's own directory, so each host can be made sick alone.
PROBE = 'test ! -e sick && ! grep -rq poison dest || { test -e "$0" && touch sick; false; }'


def hosts_with_probes(deployment, count):
    """If the file `lasting` exists, a host that gets "poison" stays sick with any files."""
    probe = ["sh", "-c", PROBE, deployment.rig.directory / "lasting"]
    return deployment.hosts(count, health={"command": probe, "stable": "0s", "timeout": "200ms"})


def test_a_rollback_goes_back_on_every_host_and_names_the_sick_one(either_deployment):
    deployment = either_deployment
    sick, *others = hosts_with_probes(deployment, 3)
    deployment.push(V2)
    (sick.home / "sick").touch()
    said = deployment.cli("rollback", SOURCE, exits=3)
    assert f"1 host did not recover: {sick.host}" in said and "budget" not in said
    assert deployment.tree.leaves() == sick.files == V1
    for agent in others:
        agent.wait_for_files(V1)
    assert deployment.json("history")[0]["result"] == "done"
    assert sick.state == "unhealthy"
    (sick.home / "sick").unlink()
    sick.wait_for_files(V1)
    assert "no earlier revision" in deployment.cli("rollback", SOURCE, exits=1)


def test_a_rollback_names_a_host_whose_agent_has_crashed(deployment):
    crashed, stopped, _ = deployment.hosts(3)
    deployment.push(V2)
    stopped.stop()
    crashed.kill()
    wait_for(lambda: not deployment.status_of(crashed)["live"])
    assert f"1 host did not recover: {crashed.host}" in deployment.cli("rollback", SOURCE, exits=3)


def test_a_host_that_was_sick_is_reported_and_is_no_canary(deployment):
    sick, second, third = hosts_with_probes(deployment, 3)
    (sick.home / "sick").touch()
    said = deployment.push(V2 | {"app.conf": b"poison"}, exits=3)
    assert f"{sick.host} did not count" in said and f"{second.host}: health" in said
    assert third.reloads == [V1]
    wait_for(lambda: sick.files == V1)

    assert f"{sick.host} did not count" in deployment.push(V2)
    assert deployment.tree.leaves() == third.files == V2
    assert "no host of wave 1" in deployment.push(V1, "--canary", sick.host, exits=3)


def test_a_host_that_the_change_broke_counts_although_its_old_files_fail_too(deployment):
    _, other = hosts_with_probes(deployment, 2)
    (deployment.rig.directory / "lasting").touch()
    said = deployment.push(V2 | {"app.conf": b"poison"}, exits=3)
    assert "1 failed" in said and "the old files fail too" in said
    assert other.reloads == [V1]


def test_an_agent_that_is_stopped_does_not_count_and_its_place_as_canary_is_filled(deployment):
    canary, _ = deployment.hosts(2)
    push = deployment.begin_push(V2, bake="2s")
    push.freeze()
    canary.stop()
    push.thaw()
    assert push.wait() == 0 and f"{canary.host} did not count: its agent was stopped" in push.log


@pytest.mark.parametrize(("budget", "exits"), [([], 3), (["--budget", "50"], 0)])
def test_one_wave_has_the_budget_that_is_given(deployment, budget, exits):
    _, picky = deployment.hosts(2)
    picky.stop()
    picky.mirror["check"] = ["grep", "-q", "1", "{staged}/app.conf"]
    picky.start()
    deployment.wait_until_live()
    deployment.push(V2, "--now", *budget, exits=exits)


@pytest.mark.parametrize("way_back", ["rollback", "push"])
def test_a_deleted_tree_keeps_its_history_and_comes_back_with_its_acls(either_deployment, way_back):
    deployment, zk = either_deployment, either_deployment.zk
    acl = deployment.restrict()
    [agent] = deployment.hosts(1)
    private = acl[:1]
    zk.set_acls(f"{SOURCE}/conf.d/site.conf", private)
    files = V2 | {"conf.d/site.conf": b"secret"}
    agent.stop()
    deployment.push(files, "--now")
    deployment.cli("rm", "-r", SOURCE)

    assert [line["revision"] for line in deployment.json("history")] == [2, 1]
    deployment.cli("pull", SOURCE, copy := deployment.rig.directory / "copy", "--revision", "r1")
    assert (copy / "app.conf").read_bytes() == b"1"
    if way_back == "rollback":
        deployment.cli("rollback", SOURCE)
    else:
        deployment.push(files, "--now")
    assert deployment.tree.leaves() == files
    for name, wanted in [("", acl), ("/conf.d", acl), ("/conf.d/site.conf", private)]:
        assert zk.get_acls(SOURCE + name)[0] == wanted, name


def acls_in(zk):
    return {path: acl for path, (acl, _) in everything(zk, SOURCE).items()}


@pytest.mark.parametrize("recorded_by", ["push", "acl", "rm"])
def test_every_znode_of_a_deleted_tree_gets_its_own_acl_back(either_deployment, recorded_by):
    deployment, zk = either_deployment, either_deployment.zk
    ops, anyone = deployment.restrict()
    # They have one body, and so share one blob.
    files = dict.fromkeys(["open", "secret", "tls/key", "tls/old/key", "tls/public/ca"], b"1")
    deployment.push(files)
    team = make_digest_acl("team", "secret", all=True)
    acls = {"": [ops, make_acl("ip", "127.0.0.1", read=True)], "/secret": [ops], "/tls": [ops]}
    acls |= {"/tls/key": [ops], "/tls/old": [ops, team], "/tls/public": [ops, anyone]}
    for name, acl in acls.items():
        zk.set_acls(SOURCE + name, acl)
        if recorded_by == "acl":
            entries = deployment.cli("acl", SOURCE + name).split()
            deployment.cli("acl", SOURCE + name, ",".join(entries))
    before = acls_in(zk)
    if recorded_by == "push":
        deployment.push(files)
    if recorded_by == "rm":
        deployment.cli("rm", "-r", SOURCE)
    else:
        zk.delete(SOURCE, recursive=True)
    deployment.cli("rollback", SOURCE)
    assert acls_in(zk) == before


def test_a_directory_that_a_push_removes_comes_back_with_its_acl(deployment):
    ops, _ = deployment.restrict()
    deployment.push(V1)
    for name in ("conf.d", "conf.d/site.conf"):
        deployment.zk.set_acls(f"{SOURCE}/{name}", [ops])
    before = acls_in(deployment.zk)
    deployment.push({"app.conf": b"2"})
    deployment.push({"app.conf": b"3"})
    deployment.cli("rollback", SOURCE, "r1")
    assert acls_in(deployment.zk) == before


def test_a_directory_whose_acl_would_refuse_its_files_stops_the_push_early(either_deployment):
    deployment, zk = either_deployment, either_deployment.zk
    deployment.push(V1)
    zk.set_acls(f"{SOURCE}/conf.d", [make_acl("world", "anyone", read=True, delete=True)])
    deployment.cli("rm", "-r", SOURCE)
    assert f"first create {SOURCE}/conf.d" in deployment.push(V1, exits=1)
    assert not zk.exists(SOURCE)
    zk.ensure_path(f"{SOURCE}/conf.d")
    zk.create(f"{SOURCE}/conf.d/site.conf")
    deployment.push(V1, "--overwrite-edits")


def test_a_record_made_before_the_first_push_opens_no_file(deployment):
    acl = deployment.restrict()
    record = f"{BASE}/acls/{hashlib.sha256(b'app.conf').hexdigest()}"
    deployment.zk.ensure_path(f"{BASE}/acls")
    deployment.zk.create(record, acl=[*acl, make_digest_acl("stranger", "secret", all=True)])
    deployment.push(V1)
    assert deployment.zk.get_acls(f"{SOURCE}/app.conf")[0] == acl


def test_a_rollback_to_what_was_never_in_the_tree_says_that_it_is_a_push(deployment):
    _, other = deployment.hosts(2)
    deployment.push(V2 | {"app.conf": b"crash"}, exits=3)
    said = deployment.cli("rollback", SOURCE, "r2", *QUICK, exits=3)
    assert "new push of its files" in said and "The tree was not changed" in said
    assert other.reloads == [V1]


def test_a_failed_gate_pauses_a_rollback_to_a_hand_edit(deployment):
    [agent] = deployment.hosts(1)
    deployment.tree["app.conf"] = b"by hand"
    deployment.push(V2, *QUICK, "--overwrite-edits")
    assert "never passed" in deployment.cli("rollback", SOURCE, "--gate", "false", exits=5)
    assert agent.files == V1 | {"app.conf": b"by hand"}


def test_a_rollback_puts_back_a_link_that_a_finished_push_replaced(deployment):
    [agent] = deployment.hosts(1)
    (agent.home / "target").write_bytes(b"theirs")
    link = agent.dest / "link"
    link.symlink_to("../target")
    deployment.push(V1 | {"link": b"pushed"})
    deployment.push(V2 | {"link": b"pushed again"})
    agent.stop()
    agent.start()
    deployment.wait_until_live()
    deployment.cli("rollback", SOURCE, "r1")
    agent.wait_for_files(V1 | {"link": b"theirs"})
    assert os.readlink(link) == "../target"

    # A push that removes the file is no way back, so it leaves nothing there.
    deployment.push(V2 | {"link": b"pushed"})
    deployment.push(V2)
    agent.wait_for_files(V2)
    assert (agent.home / "target").read_bytes() == b"theirs"


def test_hosts_that_hold_a_deleted_tree_take_the_rollback(deployment):
    [agent] = deployment.hosts(1)
    deployment.push(V2)
    deployment.cli("rm", "-r", SOURCE)
    agent.wait_for_state("held")
    assert "has been deleted" in deployment.cli("status", SOURCE)
    deployment.cli("rollback", SOURCE, "r1")
    agent.wait_for_files(V1)


def test_a_made_up_history_gives_nobody_the_source(deployment):
    zk = deployment.zk
    zk.add_auth("digest", "ops:secret")
    zk.create("/config", acl=[make_digest_acl("ops", "secret", all=True)])
    zk.create(f"{BASE}/revs", makepath=True)
    deployment.env = {"PADDOCK_AUTH": "ops:secret"}
    assert "world:anyone could write it" in deployment.push(V1, exits=1)
    assert not zk.exists(SOURCE)


def test_an_accept_that_a_restore_brings_back_lifts_no_hold(rig, server, zk):
    tree, backup = Tree(zk), rig.directory / "backup"
    tree["a"] = b"old"
    rig.cli(server, "accept", SOURCE)
    rig.cli(server, "backup", backup)
    tree["a"] = b"new"
    agent = rig.agent(server)
    agent.settings["session_timeout"] = "2s"
    agent.start().wait_for_files({"a": b"new"})
    server.lose_disk()
    rig.run(program("paddock"), "restore", backup, server.data_dir)
    server.start()
    agent.wait_for_state("held")
    rig.cli(server, "retry", SOURCE)
    holds_for(lambda: agent.files == {"a": b"new"}, 0.5)
    rig.cli(server, "accept", SOURCE)
    agent.wait_for_files({"a": b"old"})


def everything(zk, path="/"):
    """Each znode's ACL and the zxid of its last write."""
    acl, stat = zk.get_acls(path)
    found = {path: (acl, stat.mzxid)}
    for child in zk.get_children(path):
        found |= everything(zk, f"{path.rstrip('/')}/{child}")
    return found


@pytest.mark.parametrize("locked", ["", "/app.conf", "/conf.d"])
def test_a_push_that_an_acl_refuses_changes_nothing(either_deployment, locked):
    deployment, zk = either_deployment, either_deployment.zk
    deployment.push(V1)
    zk.set_acls(SOURCE + locked, [make_acl("world", "anyone", read=True, admin=True)])
    before = everything(zk)
    files = V2 | {"conf.d/new": b""}
    assert f"{SOURCE}{locked}: its ACL" in deployment.push(files, exits=1)
    assert everything(zk) == before
    zk.set_acls(SOURCE + locked, OPEN_ACL_UNSAFE)
    deployment.push(files)


@pytest.mark.parametrize(("answer", "exits"), [(b"\n", 1), (b" Y\n", 0)])
def test_a_mistyped_path_gets_a_warning_and_at_a_terminal_a_question(deployment, answer, exits):
    deployment.hosts(1)
    folder = deployment.folder(V2)
    assert "ever mirrored" not in deployment.push(V2)
    assert f"known path is {SOURCE}" in deployment.cli("push", folder, "/confg/app", *QUICK)

    terminal, side = pty.openpty()
    argv = [program("paddock"), "--server", deployment.server.address, "push", folder, "/config/ap"]
    os.write(terminal, answer)
    done = subprocess.run(argv, stdin=side, stderr=side, stdout=subprocess.PIPE, timeout=60)
    os.close(side)
    os.close(terminal)
    assert done.returncode == exits
    assert bool(deployment.zk.exists("/config/ap")) == (exits == 0)


def test_the_history_has_the_identity_and_the_git_commit(either_deployment):
    deployment = either_deployment
    deployment.restrict()
    folder = deployment.folder(V1)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "-m", "config"]):
        deployment.rig.run(*git, *command)
    commit = deployment.rig.run(*git, "rev-parse", "HEAD").stdout.strip()
    deployment.cli("push", folder, SOURCE)
    (folder / "app.conf").write_text("changed")
    deployment.cli("push", folder, SOURCE)
    history = json.loads(deployment.cli("history", SOURCE, "--json"))
    assert [line["commit"] for line in history] == [f"{commit}-dirty", commit]
    assert history[0]["identity"] == "digest:ops"
    assert f"[{commit[:8]}]" in deployment.cli("history", SOURCE)
