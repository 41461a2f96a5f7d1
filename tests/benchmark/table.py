"""Prints each figure as it is measured, with its ratio and its target."""

from collections.abc import Mapping

from harness import Paddock, Server, ZooKeeper

Figures = Mapping[type[Server], float]


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Table:
    def __init__(self) -> None:
        self.met = self.missed = 0

    def heading(self, title: str, left: str = "ZooKeeper", right: str = "Paddock") -> None:
        print(f"\n{title:<58}{left:>11}{right:>11}{'ratio':>9}  target", flush=True)

    def more(self, label: str, figures: Figures, target: float) -> None:
        """Paddock's figure must be `target` times ZooKeeper's."""
        theirs, ours = figures.get(ZooKeeper), figures.get(Paddock)
        self._row(label, theirs, ours, ours / theirs if ours and theirs else None, target)

    def less(self, label: str, figures: Figures, target: float) -> None:
        """Paddock's figure must be `target` times smaller than ZooKeeper's."""
        theirs, ours = figures.get(ZooKeeper), figures.get(Paddock)
        self._row(label, theirs, ours, theirs / ours if ours and theirs else None, target)

    def growth(self, label: str, before: float, after: float, limit: float) -> None:
        """The second figure may be `limit` times the first."""
        self._row(label, before, after, after / before, limit, at_most=True)

    def note(self, label: str, left: float | None, right: float | None) -> None:
        print(f"{label:<58}{_number(left):>11}{_number(right):>11}", flush=True)

    def bound(self, label: str, value: float, limit: float) -> None:
        verdict = self._judge(value <= limit)
        print(f"{label:<69}{_number(value):>11}{'':>9}  <= {limit:g} {verdict}", flush=True)

    def _row(
        self,
        label: str,
        left: float | None,
        right: float | None,
        ratio: float | None,
        target: float,
        at_most: bool = False,
    ) -> None:
        line = f"{label:<58}{_number(left):>11}{_number(right):>11}"
        if ratio is not None:
            verdict = self._judge(ratio <= target if at_most else ratio >= target)
            line += f"{ratio:>8.2f}x  {'<=' if at_most else '>='} {target:g}x {verdict}"
        print(line, flush=True)

    def _judge(self, good: bool) -> str:
        self.met += good
        self.missed += not good
        return "ok" if good else "MISSED"
