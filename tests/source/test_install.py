"""Installs the programs from git with the manual's command, and runs them outside the checkout."""

import re
import shlex
import subprocess

import pytest

from harness import ROOT, free_port, wait_for

COMMAND = re.search(r"^cargo install .*", (ROOT / "docs/install.md").read_text(), re.MULTILINE)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_cargo_install_builds_once_and_its_programs_run_anywhere(rig, tmp_path):
    # This installs the last commit, without any changes in the working tree.
    command = shlex.split(COMMAND[0].replace("URL", ROOT.as_uri()))
    command += ["--root", tmp_path, "--color", "never"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    compiled = re.findall(r"Compiling (\S+)", built.stderr)
    assert compiled.count("tokio") == compiled.count("paddock-core") == 1
    assert not {"paddock-load", "paddock-fuzz"} & set(compiled)

    programs = tmp_path / "bin"
    names = ["paddock", "paddock-agent", "paddock-server"]
    assert sorted(program.name for program in programs.iterdir()) == names
    for name in names:
        version = subprocess.check_output([programs / name, "--version"], text=True)
        assert version.startswith(f"{name} ")

    port = free_port()
    ports = ["--port", port, "--http-port", free_port(), "--agent-port", 0]
    dev = rig.spawn(programs / "paddock", "dev", *ports)
    dev.wait_for_log("Try, in another terminal")
    rig.run(programs / "paddock", "--server", f"127.0.0.1:{port}", "set", "/config/app/motd", "hi")
    wait_for(lambda: (dev.log_file.parent / "paddock-dev/mirror/motd").read_text() == "hi")
