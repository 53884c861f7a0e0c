"""Tables whose cells say which runs they need, and how to show those runs' figures."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from .rig import Rig


class Run(Protocol):
    """Equal runs are done once a round, however many rows show them."""

    def measure(self, rig: Rig) -> Mapping[str, float]: ...


@dataclass(frozen=True)
class Figure:
    run: Run
    name: str
    lower_is_better: bool = False


# One value for each round, or None where the run failed.
Samples = list[float | None]
Results = Mapping[Figure, Samples]


def ranked(figure: Figure, results: Results) -> list[float]:
    """The best first."""
    values = (value for value in results.get(figure, []) if value is not None)
    return sorted(values, reverse=not figure.lower_is_better)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Bound:
    limit: float
    is_most: bool

    def __str__(self) -> str:
        return f"{'≤' if self.is_most else '≥'} {self.limit:g}"

    def mark(self, value: float, text: str) -> str:
        holds = value <= self.limit if self.is_most else value >= self.limit
        return text if holds else f"**{text}, missed**"


def at_most(limit: float) -> Bound:
    return Bound(limit, is_most=True)


def at_least(limit: float) -> Bound:
    return Bound(limit, is_most=False)


@dataclass(frozen=True)
class Spread:
    """Best (median, worst). The worst must keep the bound."""

    figure: Figure
    bound: Bound | None = None

    def show(self, results: Results) -> str:
        values, rounds = ranked(self.figure, results), len(results.get(self.figure, []))
        if not values:
            return "**failed**" if rounds else "not measured"
        text = f"{number(values[0])} ({number(statistics.median(values))}, {number(values[-1])})"
        text = self.bound.mark(values[-1], text) if self.bound else text
        return text if len(values) == rounds else f"{text}, **{rounds - len(values)} failed**"


@dataclass(frozen=True)
class Ratio:
    """Best over best."""

    ours: Figure
    peer: Figure
    bound: Bound | None = None

    def show(self, results: Results) -> str:
        ours, peer = ranked(self.ours, results), ranked(self.peer, results)
        if not (ours and peer and peer[0]):
            return ""
        ratio = ours[0] / peer[0]
        return self.bound.mark(ratio, f"{ratio:#.3g}") if self.bound else f"{ratio:#.3g}"


Cell = str | Spread | Ratio


@dataclass(frozen=True)
class Row:
    name: str
    cells: Sequence[Cell]

    def figures(self) -> list[Figure]:
        return [cell.figure for cell in self.cells if isinstance(cell, Spread)]

    def show(self, results: Results) -> list[str]:
        return [cell if isinstance(cell, str) else cell.show(results) for cell in self.cells]


@dataclass(frozen=True)
class Table:
    name: str
    header: Sequence[str]
    rows: Sequence[Row]

    def path(self, row: Row) -> str:
        return f"{self.name}/{row.name}"
