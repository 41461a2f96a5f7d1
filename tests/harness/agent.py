"""An agent on a host of its own, whose reloads are written down."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from harness.base import LOOPBACK, free_port, program, wait_for
from harness.metrics import Metrics, scrape
from harness.process import Process

SOURCE = "/config/app"
Table = dict[str, Any]


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{json.dumps(k)} = {_toml(v)}" for k, v in value.items() if v is not None)
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


def files_in(directory: Path) -> dict[str, bytes]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


class Agent(Process):
    """Mirrors SOURCE into `dest`. `mirror` has the keys of that table; None removes one.

    Its reload command copies `dest` aside, and fails if a file there contains "crash". Its check
    fails if one contains "invalid".
    """

    def __init__(self, directory: Path, servers: str, host: str, **mirror: object) -> None:
        self.home, self.host = directory, host
        self.dest, self.config_file = directory / "dest", directory / "agent.toml"
        self.http_address = f"{LOOPBACK}:{free_port()}"
        self._copies = directory / "reloads"
        self._copies.mkdir()
        super().__init__(
            [program("paddock-agent"), "--config", self.config_file], directory / "agent.log"
        )
        copy = 'c=$(mktemp -d "$1/.XXXXXX"); cp -r "$0/." "$c"; mv "$c" "$1/$(date +%s%N)"'
        self.mirror: Table = {
            "source": SOURCE,
            "dest": self.dest,
            "check": ["sh", "-c", '! grep -rh invalid "$0"', "{staged}"],
            "command": ["sh", "-c", f'{copy}; ! grep -rh crash "$0"', self.dest, self._copies],
            "min_interval": "0s",
            **mirror,
        }
        self.settings: Table = {
            "servers": servers.split(","),
            "host": host,
            "state_dir": directory / "state",
            "http": self.http_address,
            "mirror": [self.mirror],
        }

    def write_config(self) -> None:
        lines = (f"{key} = {_toml(value)}\n" for key, value in self.settings.items())
        self.config_file.write_text("".join(lines))

    def launch(self) -> Self:
        self.write_config()
        return super().launch()

    def start(self) -> Self:
        """Waits until it has a session and has looked at its source."""
        self.launch()
        wait_for(lambda: self.metrics()("paddock_agent_connected"), f"{self.host} to connect")
        if self.settings["mirror"]:
            wait_for(lambda: self.state not in ("waiting", "applying"), f"{self.host} to settle")
        return self

    def metrics(self) -> Metrics:
        return scrape(self.http_address)

    @property
    def files(self) -> dict[str, bytes]:
        return files_in(self.dest)

    @property
    def reloads(self) -> list[dict[str, bytes]]:
        """What `dest` held at each reload."""
        return [files_in(copy) for copy in sorted(self._copies.glob("[0-9]*"))]

    @property
    def last_reload_time(self) -> float:
        """In Unix seconds."""
        return max(int(copy.name) for copy in self._copies.glob("[0-9]*")) / 1e9

    @property
    def state(self) -> str:
        """That of its first mirror."""
        mine = {"mirror": self.settings["mirror"][0]["source"]}.items()
        states = (s for s in self.metrics().samples if s.name == "paddock_agent_state")
        return next((s.labels["state"] for s in states if s.value and mine <= s.labels.items()), "")

    def wait_for_state(self, state: str) -> None:
        wait_for(lambda: self.state == state, f"{self.host} to be {state}")

    def wait_for_files(self, files: Mapping[str, bytes]) -> None:
        """Until they are in place and the service has taken them."""

        def done() -> bool:
            assert self.files == files
            return self.state == "ok" and self.files == files

        wait_for(done, f"{self.host} to have {sorted(files)[:5]}")
