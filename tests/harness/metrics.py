"""Reads metrics straight from a program, or through a real Prometheus."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from harness.base import LOOPBACK, free_port, require, wait_for
from harness.process import Process
from harness.web import http


class Metrics:
    def __init__(self, *pages: str) -> None:
        self.families = [f for page in pages for f in text_string_to_metric_families(page)]
        self.samples = [sample for family in self.families for sample in family.samples]

    def __call__(self, name: str, **labels: str) -> float:
        """The sum of the series of `name` that have these labels. `name` must be served."""
        named = [sample for sample in self.samples if sample.name == name]
        assert named, f"{name} is not served"
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    def values_of(self, label: str) -> set[str]:
        return {sample.labels[label] for sample in self.samples if label in sample.labels}


def scrape(*addresses: str) -> Metrics:
    """Each address is HOST:PORT."""
    return Metrics(*(http(f"http://{address}/metrics").text for address in addresses))


class Prometheus(Process):
    def __init__(
        self, directory: Path, targets: Sequence[str], rule_files: Sequence[Path] = ()
    ) -> None:
        self.address = f"{LOOPBACK}:{free_port()}"
        self.url = f"http://{self.address}"
        self._target_count = len(targets)
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": [str(file) for file in rule_files],
            "scrape_configs": [{"job_name": "test", "static_configs": [{"targets": targets}]}],
        }
        (directory / "prometheus.yml").write_text(json.dumps(config))
        argv = [
            require("prometheus", "prometheus"),
            f"--config.file={directory}/prometheus.yml",
            f"--storage.tsdb.path={directory}/data",
            f"--web.listen-address={self.address}",
        ]
        super().__init__(argv, directory / "prometheus.log")

    def start(self) -> Self:
        """Waits until it has scraped every target."""
        self.launch()
        self.wait_for_value("sum(up)", self._target_count)
        return self

    def wait_for_value(self, promql: str, value: float) -> None:
        wait_for(lambda: self.value(promql) == value, f"{promql} to be {value}")

    def query(self, promql: str) -> Any:
        """The `result` of an instant query.

        A scrape that outlasts its interval fails, and its series are gone until the next. So a test
        must wait for the result that it expects.
        """
        url = f"{self.url}/api/v1/query?{urlencode({'query': promql})}"
        return http(url).json()["data"]["result"]

    def value(self, promql: str) -> float | None:
        """The value of a query that gives one series, or None if it gives none."""
        series = self.query(promql)
        assert len(series) <= 1, f"{promql} gives {len(series)} series"
        return float(series[0]["value"][1]) if series else None
