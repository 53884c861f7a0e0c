"""Many objects, many processes, and what the library costs a program."""

import statistics
import subprocess
import time
from dataclasses import dataclass

from .cases import Case
from .comparisons import STOCK_BUFFER
from .rig import Place, Rig
from .table import Figure, Ratio, Row, Spread, Table

LINKS = (Place.ONE_HOST, Place.APART)


@dataclass(frozen=True)
class Start:
    """The time that `softrdma run` adds to ibv_devices, which without it finds no device and fails."""

    def measure(self, rig: Rig) -> dict[str, float]:
        host = rig.hosts(Place.ONE_HOST).client

        def milliseconds(*launcher: str) -> float:
            start = time.perf_counter()
            subprocess.run([*host.entry, *launcher, "ibv_devices"], capture_output=True, check=bool(launcher))
            return (time.perf_counter() - start) * 1e3

        added = [milliseconds(*rig.under_softrdma(Place.ONE_HOST)) - milliseconds() for _ in range(9)]
        return {"milliseconds": statistics.median(added)}


def cost(name: str, title: str, figures: list[Figure]) -> Row:
    spreads = [Spread(figure) for figure in figures]
    return Row(name, [title, *spreads, *[""] * (len(LINKS) - len(spreads))])


def costs() -> list[Row]:
    footprint, allocations = ([Case(name, place) for place in LINKS] for name in ("footprint", "allocations"))
    mesh = [Case("mesh", Place.ONE_HOST, options) for options in ("", "--link udp")]
    incast = [Case("incast", place, STOCK_BUFFER) for place in LINKS]
    pinned = [Figure(Case("incast", place, STOCK_BUFFER, cores=(0, -1)), "least_share") for place in LINKS]

    def lowest(name: str, cases: list[Case], title: str) -> Row:
        figures = [case.lowest(name) for case in cases]
        return cost(f"{cases[0].name}-{name}", title, figures)

    def highest(name: str, cases: list[Case], title: str) -> Row:
        figures = [Figure(case, name) for case in cases]
        return cost(f"{cases[0].name}-{name}", title, figures)

    start = Figure(Start(), "milliseconds", lower_is_better=True)
    return [
        lowest("kib_each", footprint, "10,000 connected queue pairs: KiB resident for each"),
        lowest("threads", footprint, "… threads that they add"),
        lowest("descriptors", footprint, "… descriptors that they add"),
        lowest("idle_percent", footprint, "… % of a core while idle"),
        lowest("per_message", allocations, "Allocations for each message, both ends together"),
        lowest("missing", mesh, "64 processes, each sending to every other: messages missing"),
        lowest("seconds", mesh, "… seconds from the first fork to the last exit"),
        lowest("failed", incast, "Eight senders into one receiver: senders that fail"),
        highest("least_share", incast, "… the slowest one's part of a fair share"),
        cost("incast-pinned", "… the same, with one core for the senders and one for the receiver", pinned),
        highest("gigabits", incast, "… Gbit/s together"),
        cost("start", "Milliseconds that `softrdma run` adds to `ibv_devices`", [start]),
    ]


def growth() -> list[Row]:
    def row(name: str, title: str, few: Figure, many: Figure) -> Row:
        return Row(name, [title, Spread(few), Spread(many), Ratio(many, few)])

    rows = []
    for place, link in zip(LINKS, ("local", "UDP")):
        for name, title in (
            ("round_trips", "thousands of 8 B round trips/s"),
            ("small", "M 8 B sends/s"),
            ("large", "Gbit/s of 64 KiB writes"),
        ):
            alone, crowded = (Figure(Case("busy", place), f"{name}_{company}") for company in ("alone", "crowded"))
            rows.append(row(f"{link.lower()}-{name}", f"One busy queue pair, {link}: {title}", alone, crowded))
    for name, title in (("queue_pair", "create and connect a queue pair"), ("region", "register a page")):
        few, many = (Case(f"set_up_{count}", Place.ONE_HOST).lowest(name) for count in ("few", "many"))
        rows.append(row(name, f"µs to {title}", few, many))
    return rows


COSTS = Table("costs", ["", "Local link", "UDP link"], costs())
GROWTH = Table("growth", ["", "Alone, or one of 1,000", "Among 10,000", "Ratio"], growth())
