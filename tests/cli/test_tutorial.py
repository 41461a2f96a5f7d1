"""Types the commands of docs/tutorial.md into a shell, and compares the output with the page."""

import os
import re
import shlex
from typing import NamedTuple

from harness import ROOT, free_port, program, wait_for

PAGE = (ROOT / "docs/tutorial.md").read_text()
DEFAULT_ADDRESS = "127.0.0.1:2181"

# These change nothing, and show work that ends in the background. A reader types slowly enough to
# see the result, but the test may have to ask again.
REPEATABLE = ("cat ", "paddock locks", "paddock status")

# What differs from run to run, and what replaces it before the comparison.
VARIABLE = [
    (r"^(wait|fetch|stage|install|reload|health|revert) .*", r"\1 TIMINGS"),
    (r"\d{4}-\d\d-\d\dT[\d:]+Z", "DATE"),
    (r"\b0x[0-9a-f]+|\b[0-9a-f]{32}\b|token \d+", "ID"),
    (r"\b[\d.]+m?s\b", "DURATION"),
    (r"127\.0\.0\.1:\d+", "ADDRESS"),
    (r"\S+ sleep\[\d+\]", "PROCESS"),
    (r"\S*@\S+", "AUTHOR"),
    (r" +", " "),
]


class Step(NamedTuple):
    command: str
    output: str


def steps():
    """An `sh` block is one silent command. In a `console` block, output follows each `$` line."""
    for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE):
        if kind == "sh":
            yield Step(block, "")
            continue
        for entry in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, output = entry.partition("\n")
            yield Step(command, output)


def masked(output):
    for pattern, replacement in VARIABLE:
        output = re.sub(pattern, replacement, output, flags=re.MULTILINE)
    return [line.rstrip() for line in output.splitlines()]


class Terminal:
    """One bash for many commands, so that its jobs and `$?` last from one to the next."""

    PROMPT = "<ready>\n"

    def __init__(self, rig, directory, env):
        self.shell = rig.spawn("bash", env=env)
        self.run(f"cd {shlex.quote(str(directory))}")

    def run(self, command):
        start = len(self.shell.log)
        prompt = f"status=$?; printf '{self.PROMPT}'; (exit $status)"
        self.shell.send(f"{{ {command}\n}} < /dev/null; {prompt}")
        wait_for(lambda: self.PROMPT in self.shell.log[start:], f"`{command}` to end")
        return self.shell.log[start:].replace(self.PROMPT, "")

    def expect(self, command, output):
        def matches():
            assert masked(self.run(command)) == masked(output), command
            return True

        if command.startswith(REPEATABLE):
            wait_for(matches, f"`{command}` to print what the page shows", interval=0.3)
        else:
            matches()


def test_the_tutorial_prints_what_the_page_shows(rig):
    port = free_port()
    address = f"127.0.0.1:{port}"
    env = {"PATH": f"{program('paddock').parent}:{os.environ['PATH']}", "PADDOCK_SERVER": address}
    first, *rest = steps()

    ports = ["--port", port, "--http-port", free_port(), "--agent-port", free_port()]
    dev = rig.spawn(*first.command.split(), *ports, env=env)
    dev.wait_for_log(first.output.removesuffix("...\n"))
    directory = dev.log_file.parent

    terminal = Terminal(rig, directory, env)
    for command, output in rest:
        terminal.expect(command.replace(DEFAULT_ADDRESS, address), output)

    # The point of the tutorial, whatever the page shows: only the canary loaded the bad config.
    loaded = [re.findall(r"\d+", log.read_text()) for log in sorted(directory.glob("*/loaded.log"))]
    assert loaded == [["4", "8", "0", "8"], ["4", "8"], ["4", "8"]]

    # The last step has stopped every job, or this would not return.
    terminal.run("wait")
    assert dev.stop() == 0
