"""Stock perftest, and UCX's counterpart."""

import re
from dataclasses import dataclass, replace
from enum import Enum

from .rig import Failure, Place, Rig
from .table import Figure

SMALL, LARGE = 8, 64 << 10
PERFTEST_PORT, UCX_PORT = 18515, 13337


class Measure(Enum):
    LATENCY = "µs"
    BANDWIDTH = "Gbit/s"
    RATE = "M messages/s"


@dataclass(frozen=True)
class Load:
    """What both sides of a comparison do."""

    place: Place
    measure: Measure
    size: int
    count: int

    def __str__(self) -> str:
        return f"{size_name(self.size)}, {self.measure.value}"

    def figure(self, run: "Perftest | Ucx") -> Figure:
        return Figure(run, self.measure.name, lower_is_better=self.measure is Measure.LATENCY)

    def perftest(self, tool: str, options: str = "", arguments: str = "") -> Figure:
        return self.figure(Perftest(self, tool, options, arguments))

    def ucx(self, test: str, transports: str, arguments: str = "") -> Figure:
        return self.figure(Ucx(self, test, transports, arguments))

    def times(self, count: int) -> "Load":
        return replace(self, count=count)


@dataclass(frozen=True)
class Perftest:
    load: Load
    tool: str
    options: str
    arguments: str

    def __str__(self) -> str:
        return f"`{self.tool} {self.arguments}".strip() + "`" + (f", `{self.options}`" if self.options else "")

    def measure(self, rig: Rig) -> dict[str, float]:
        load, hosts = self.load, rig.hosts(self.load.place)
        command = [] if load.place is Place.GUEST else rig.under_softrdma(load.place, self.options.split())
        command += [self.tool, "-F", "-s", str(load.size), "-n", str(load.count), *self.arguments.split()]
        command += [] if load.measure is Measure.LATENCY else ["--report_gbits", "--noPeak"]
        output = hosts.run_pair(PERFTEST_PORT, command, [*command, hosts.address])
        # Latency: least, most, median. Otherwise: peak, mean bandwidth, message rate.
        figures = last_row(output, rf"^\s*{load.size}\s+{load.count}\s+(.*)")
        return {load.measure.name: figures[2] * (load.size * 8 / 1e3 if load.measure is Measure.BANDWIDTH else 1)}


@dataclass(frozen=True)
class Ucx:
    load: Load
    test: str
    transports: str
    arguments: str

    def __str__(self) -> str:
        return f"UCX `{self.test} {self.arguments}".strip() + f"`, `{self.transports}`"

    def measure(self, rig: Rig) -> dict[str, float]:
        load, hosts = self.load, rig.hosts(self.load.place)
        command = ["env", f"UCX_TLS={self.transports}", "ucx_perftest"]
        options = ["-t", self.test, "-s", str(load.size), "-n", str(load.count), "-w", str(load.count // 10), "-f"]
        output = hosts.run_pair(UCX_PORT, command, [*command, hosts.address, *options, *self.arguments.split()])
        median_latency, *_, messages_per_second = last_row(output, rf"^(?:Final:)?\s*{load.count}\s+(.*)")
        return {
            Measure.LATENCY.name: median_latency,
            Measure.BANDWIDTH.name: messages_per_second * load.size * 8 / 1e9,
            Measure.RATE.name: messages_per_second / 1e6,
        }


def last_row(output: str, pattern: str) -> list[float]:
    rows = re.findall(pattern, output, re.MULTILINE)
    if not rows:
        raise Failure(f"no result in this output:\n{output}")
    return [float(word) for word in rows[-1].split()]


def size_name(size: int) -> str:
    unit, name = next(it for it in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")) if size >= it[0])
    return f"{size // unit} {name}"
