from harness import program


def refusal(rig, config_file):
    """The one line with which the server declines to start."""
    done = rig.run(program("paddock-server"), "--config", config_file, check=False, timeout=30)
    assert done.returncode not in (0, 101) and done.returncode > 0
    [line] = done.stderr.splitlines()
    return line
