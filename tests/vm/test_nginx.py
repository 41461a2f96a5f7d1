"""The agent and nginx under real systemd."""

import shutil

import pytest

from harness import ROOT, program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]


def test_edits_reload_nginx_and_bad_pushes_undo_themselves(rig):
    payload = shutil.copytree(ROOT / "systemd", rig.directory / "payload")
    for name in ["paddock", "paddock-agent", "paddock-server"]:
        rig.run("strip", "-o", payload / name, program(name))
    shutil.copy(ROOT / "tests/vm/nginx.sh", payload / "run")
    shutil.copy(ROOT / "tests/vm/steps.sh", payload)
    done = rig.run(ROOT / "tests/vm/boot", payload, 1800, timeout=2300)
    assert done.stdout.rstrip().endswith("every step passed")
