"""The packages' scripts, run against a stand-in for systemctl. These need no VM."""

import shutil

import pytest

from harness import ROOT

# Keeps each unit's state in files, fails where systemctl does, and records what it changes.
SYSTEMCTL = """#!/bin/sh
verb='' unit=''
for word; do
    case $word in -*) ;; *) if [ -z "$verb" ]; then verb=$word; else unit=$word; fi ;; esac
done
is() { [ -e "$STATE/$unit.$1" ]; }
case $verb in
is-active) is active; exit ;;
is-enabled)
    if is masked; then echo masked; exit 1; fi
    if is enabled; then echo enabled; exit 0; fi
    echo disabled; exit 1 ;;
daemon-reload) exit 0 ;;
esac
echo "$verb $unit" >>"$STATE/calls"
if is masked || { is broken && [ "$verb" != enable ] && [ "$verb" != disable ]; }; then exit 1; fi
[ "$verb" != enable ] || : >"$STATE/$unit.enabled"
"""
AGENT, STEWARD, TIMER = "paddock-agent.service", "paddock-steward.service", "paddock-backup.timer"
PACKAGES = {
    "paddock-agent": {"postinst": "postinst", "units": AGENT},
    "paddock": {"postinst": "postinst-cli", "units": f"{STEWARD} {TIMER}"},
}
# Each script that the package manager runs, with its arguments.
STEPS = {
    "deb": {
        "install": ["postinst configure"],
        "upgrade": ["prerm upgrade 0.2.0", "postrm upgrade 0.2.0", "postinst configure 0.1.0"],
        "remove": ["prerm remove", "postrm remove", "postrm purge"],
    },
    "rpm": {
        "install": ["postinst 1"],
        "upgrade": ["postinst 2", "prerm 1", "postrm 1"],
        "remove": ["prerm 0", "postrm 0"],
    },
}


class Host:
    """The scripts see only its programs, and its directories in place of systemd's."""

    def __init__(self, rig, package_format):
        self.rig, self.steps = rig, STEPS[package_format]
        self.root = rig.new_directory("root")
        self.programs = self.root / "bin"
        for directory in ["bin", "run/systemd/system", "etc/systemd/system"]:
            (self.root / directory).mkdir(parents=True)
        (self.programs / "rm").symlink_to(shutil.which("rm"))
        for name, text in [("systemctl", SYSTEMCTL), ("systemd-sysusers", "#!/bin/sh\n")]:
            (self.programs / name).write_text(text)
            (self.programs / name).chmod(0o755)

    def set(self, unit, *states):
        for state in states:
            (self.root / f"{unit}.{state}").touch()

    def do(self, action, package):
        """Fails if a script does. Returns the changes that they asked of systemctl."""
        calls = self.root / "calls"
        calls.write_text("")
        for step in self.steps[action]:
            name, *arguments = step.split()
            text = (ROOT / "systemd/packages" / PACKAGES[package].get(name, name)).read_text()
            text = text.replace("@NAME@", package).replace("@UNITS@", PACKAGES[package]["units"])
            for directory in ["/run/systemd", "/etc/systemd"]:
                text = text.replace(directory, f'"$STATE"{directory}')
            env = {"PATH": str(self.programs), "STATE": str(self.root)}
            self.rig.run("/bin/sh", "-c", text, name, *arguments, env=env)
        return calls.read_text().splitlines()


@pytest.fixture(params=STEPS)
def host(rig, request):
    return Host(rig, request.param)


def test_a_service_is_started_restarted_and_stopped(host):
    assert host.do("install", "paddock-agent") == [f"enable {AGENT}", f"restart {AGENT}"]
    assert host.do("upgrade", "paddock-agent") == [f"restart {AGENT}"]
    assert host.do("remove", "paddock-agent")[0] == f"stop {AGENT}"


@pytest.mark.parametrize("states", [["masked"], ["masked", "active"]], ids=["stopped", "running"])
@pytest.mark.parametrize(("package", "unit"), [("paddock-agent", AGENT), ("paddock", STEWARD)])
def test_a_masked_unit_is_left_alone(host, package, unit, states):
    host.set(unit, *states)
    assert host.do("install", package) == []
    assert host.do("upgrade", package) == []
    assert f"stop {unit}" in host.do("remove", package)


def test_only_a_running_steward_is_restarted(host):
    assert host.do("install", "paddock") == []
    host.set(STEWARD, "enabled")
    assert host.do("upgrade", "paddock") == []
    host.set(STEWARD, "active")
    assert host.do("upgrade", "paddock") == [f"try-restart {STEWARD}"]
    assert {f"stop {STEWARD}", f"stop {TIMER}"} <= set(host.do("remove", "paddock"))


def test_a_unit_that_does_not_start_does_not_fail_the_upgrade(host):
    for package, unit in [("paddock-agent", AGENT), ("paddock", STEWARD)]:
        host.set(unit, "active", "broken")
        [call] = host.do("upgrade", package)
        assert call.endswith(f"restart {unit}")


def test_the_cli_needs_no_systemd(host):
    (host.programs / "systemctl").unlink()
    (host.root / "run/systemd/system").rmdir()
    for action in ["install", "upgrade", "remove"]:
        assert host.do(action, "paddock") == []
