"""What the agent does to services and directories, under real systemd and the shipped unit."""

import shutil

import pytest

from harness import ROOT, program

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2400)]


def test_daemons_slow_restarts_unit_files_and_directories(rig):
    payload = shutil.copytree(ROOT / "systemd", rig.directory / "payload")
    for name in ["paddock", "paddock-agent", "paddock-server"]:
        rig.run("strip", "-o", payload / name, program(name))
    shutil.copy(ROOT / "tests/vm/host.sh", payload / "run")
    shutil.copy(ROOT / "tests/vm/steps.sh", payload)
    done = rig.run(ROOT / "tests/vm/boot", payload, 1800, timeout=2300)
    assert done.stdout.rstrip().endswith("every step passed")
