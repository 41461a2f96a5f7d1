"""Shows that the simulation's checks can fail: each bug here must trip the check named with it.

All the bugs go into one copy of the source, which is built once. Each acts only while the
environment variable PLANTED_BUG holds its name.
"""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass

import pytest

from harness.base import ROOT, TARGET

CORE = "server/core/src"
SWITCH = """
fn planted(bug: &str) -> bool {
    static CHOSEN: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| std::env::var("PLANTED_BUG").unwrap_or_default());
    *CHOSEN == bug
}
"""
FAULTS = "every_guarantee_holds_under_faults"
LOST_WRITES = "model|two leaders|differs from another|Forked"


@dataclass(frozen=True)
class Bug:
    file: str
    sound: str
    # BUG is true while the bug acts.
    planted: str
    failure: str
    test: str = FAULTS
    seeds: int = 20


BUGS = {
    "a failed multi leaves a parent's counters changed": Bug(
        "store/transaction.rs",
        "Undo::Details(id, details) => tree",
        "Undo::Details(..) if BUG => {}\nUndo::Details(id, details) => tree",
        "differ from the model's",
    ),
    "delete ignores the ACL": Bug(
        "store/write.rs",
        "self.require(parent, Permission::Delete)\n",
        "self.require(parent, Permission::Delete).or_else(|no| BUG.then_some(()).ok_or(no))\n",
        "model",
    ),
    "a sequence number is the count of children": Bug(
        "store/create.rs",
        "create.path, family.children_created))",
        "create.path, if BUG { self.store.tree[parent].children().len() as u32 }"
        " else { family.children_created }))",
        "model",
    ),
    "a TTL node goes in half its time": Bug(
        "store/apply.rs",
        "time_ms.saturating_sub(self.mtime_ms()) > ms",
        "time_ms.saturating_sub(self.mtime_ms()) > if BUG { ms / 2 } else { ms }",
        "model",
    ),
    "a deleted node still counts as a descendant": Bug(
        "store/tree.rs",
        "family.descendants.wrapping_add_signed(nodes)",
        "family.descendants.wrapping_add_signed(if BUG { nodes.max(0) } else { nodes })",
        "a node counts its descendants",
    ),
    "a server with a hung disk goes on serving": Bug(
        "replica/health.rs",
        "&& self.lag_entries() > 0",
        "&& self.lag_entries() > 0 && !BUG",
        "a hung disk serves stale reads",
        seeds=100,
    ),
    "a leader with a hung disk keeps the lead": Bug(
        "replica/health.rs",
        "if self.is_sync_stuck() && self.consensus.is_leader()",
        "if self.is_sync_stuck() && self.consensus.is_leader() && !BUG",
        "the cluster did not recover",
        test="a_leader_whose_disk_hangs",
    ),
    "a server that lost its disk starts a cluster alone": Bug(
        "bootstrap.rs",
        "0 => is_quorum(seeds.len()),",
        "0 => BUG || is_quorum(seeds.len()),",
        LOST_WRITES,
        seeds=100,
    ),
    "a server that lost its disk votes at once": Bug(
        "consensus/mod.rs",
        "joining: hard_state.joining,",
        "joining: hard_state.joining && !BUG,",
        LOST_WRITES,
        seeds=300,
    ),
    "an old copy of the data goes unnoticed": Bug(
        "consensus/fork_detection.rs",
        "if index <= self.last_index() ||",
        "if BUG || index <= self.last_index() ||",
        LOST_WRITES,
        seeds=1000,
    ),
    "fragments are sent before the finalize": Bug(
        "links/mod.rs",
        "let may_fragment = self.version",
        "let may_fragment = BUG || self.version",
        "before its finalize",
    ),
    "a new cluster is finalized whatever its members speak": Bug(
        "replica/upgrade.rs",
        "version.min(newest)",
        "if BUG { version } else { version.min(newest) }",
        r"failed: seed \d",
        test="a_new_cluster_is_at_the_newest_version",
    ),
    "what a server proposes before it serves is dropped": Bug(
        "replica/forward.rs",
        "self.resend();\n            self.configure();",
        "if !BUG { self.resend(); }\nself.configure();",
        "the cluster did not recover",
        test="what_the_first_leader_proposes",
    ),
    "each server keeps the link that came last": Bug(
        "links/mod.rs",
        "is_preferred || !present",
        "BUG || is_preferred || !present",
        "the cluster did not recover",
        test="two_of_three_servers_form_a_quorum",
    ),
    "two candidates both go on from the pre-vote": Bug(
        "consensus/election.rs",
        "pub(super) fn handle_pre_vote(&mut self, request: eraftpb::Message) {",
        "pub(super) fn handle_pre_vote(&mut self, request: eraftpb::Message) {\n"
        "if BUG { return drop(self.node.step(request)); }",
        "the cluster did not recover|did not take one term",
        test="a_killed_leader_is_replaced_in_one_term",
    ),
    "the log is not kept for a follower that takes a snapshot": Bug(
        "replica/snapshots.rs",
        "let is_needed = needed_after <",
        "let is_needed = !BUG && needed_after <",
        "the cluster did not recover",
        test="a_follower_needs_one_snapshot",
    ),
}


def replace_once(file, old, new):
    text = file.read_text()
    assert text.count(old) == 1, f"{file} does not hold this once; update the bug: {old}"
    file.write_text(text.replace(old, new))


def copy_with_bugs(source):
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".git", "target"))
    for name, bug in BUGS.items():
        planted = bug.planted.replace("BUG", f'crate::planted("{name}")')
        replace_once(source / CORE / bug.file, bug.sound, planted)
    with (source / CORE / "lib.rs").open("a") as lib:
        lib.write(SWITCH)
    # With a version of its own, the copy shares built dependencies and overwrites nothing.
    manifest = source / "Cargo.toml"
    manifest.write_text(re.sub(r'(?m)^version = ".*"', 'version = "0.0.0"', manifest.read_text()))


@pytest.fixture(scope="module")
def simulation(tmp_path_factory):
    source = tmp_path_factory.mktemp("planted") / "source"
    copy_with_bugs(source)
    build = ["cargo", "test", "--offline", "--workspace", "--test", "simulation", "--no-run"]
    options = ["--target-dir", TARGET, "--message-format", "json-render-diagnostics"]
    built = subprocess.run(build + options, cwd=source, check=True, stdout=subprocess.PIPE)
    artifacts = map(json.loads, built.stdout.splitlines())
    return next(a["executable"] for a in artifacts if a.get("profile", {}).get("test"))


def run(simulation, test, seeds, bug=""):
    variables = os.environ | {"PLANTED_BUG": bug, "SEEDS": f"0..{seeds}"}
    return subprocess.run([simulation, test], env=variables, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_copy_passes_while_no_bug_acts(simulation):
    result = run(simulation, "", seeds=20)
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", BUGS)
def test_the_simulation_finds(simulation, name):
    bug = BUGS[name]
    result = run(simulation, bug.test, bug.seeds, bug=name)
    failures = re.findall(r"panicked at .*\n(.*)", result.stdout)
    print(*sorted(set(failures)), sep="\n")
    assert any(re.search(bug.failure, failure) for failure in failures)
