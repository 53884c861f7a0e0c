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
class Spread:
    """Best (median, worst)."""

    figure: Figure

    def show(self, results: Results) -> str:
        values, rounds = ranked(self.figure, results), len(results.get(self.figure, []))
        if not values:
            return "**failed**" if rounds else "not measured"
        text = number(values[0])
        if rounds > 1:
            text += f" ({number(statistics.median(values))}, {number(values[-1])})"
        return text if len(values) == rounds else f"{text}, **{rounds - len(values)} failed**"


@dataclass(frozen=True)
class Ratio:
    """Best over best."""

    ours: Figure
    peer: Figure

    def show(self, results: Results) -> str:
        ours, peer = ranked(self.ours, results), ranked(self.peer, results)
        if not (ours and peer and peer[0]):
            return ""
        return f"{ours[0] / peer[0]:#.3g}"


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
