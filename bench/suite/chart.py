"""Latency and bandwidth against message size."""

from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib import figure, ticker

from .record import Record
from .rig import Place
from .table import Figure, Ratio, Row, Spread, Table, ranked
from .verbs import Load, Measure, size_name

SIZES = [8, 256, 4 << 10, 64 << 10, 1 << 20]
COLOURS = ("#0b5cad", "#d1600a")


@dataclass(frozen=True)
class Panel:
    place: Place
    measure: Measure
    tool: str
    test: str
    transports: str
    # A run is this many messages, or about this many bytes if that is fewer.
    messages: int
    megabytes: int

    def sides(self, size: int) -> tuple[Figure, Figure]:
        load = Load(self.place, self.measure, size, min(self.messages, (self.megabytes << 20) // size))
        return load.perftest(self.tool), load.ucx(self.test, self.transports)

    def row(self, size: int) -> Row:
        ours, peer = self.sides(size)
        name = f"{self.place.name}-{self.measure.name}-{size}".lower()
        title = f"{size_name(size)}, {self.measure.value}"
        return Row(name, [self.place.value, title, Spread(ours), Spread(peer), Ratio(ours, peer)])


PANELS = [
    Panel(Place.ONE_HOST, Measure.LATENCY, "ib_send_lat", "tag_lat", "posix,self", 20_000, 256),
    Panel(Place.APART, Measure.LATENCY, "ib_send_lat", "tag_lat", "tcp", 3000, 64),
    Panel(Place.ONE_HOST, Measure.BANDWIDTH, "ib_send_bw", "tag_bw", "posix,self", 300_000, 1024),
    Panel(Place.APART, Measure.BANDWIDTH, "ib_send_bw", "tag_bw", "tcp", 15_000, 256),
]
TABLE = Table("chart", ["Where", "Measure", "Ours", "UCX", "Ratio"], [panel.row(size) for panel in PANELS for size in SIZES])


def draw(record: Record, path: Path) -> None:
    page = figure.Figure(figsize=(9, 6.4), layout="constrained")
    for panel, axes in zip(PANELS, page.subplots(2, 2).flat):
        labels = (f"softrdma: {panel.tool}", f"UCX {panel.transports}: {panel.test}")
        for side, (label, colour, marker) in enumerate(zip(labels, COLOURS, "os")):
            runs = {size: ranked(panel.sides(size)[side], record.results(TABLE, panel.row(size))) for size in SIZES}
            sizes = [size for size in SIZES if runs[size]]
            best, worst = ([runs[size][rank] for size in sizes] for rank in (0, -1))
            axes.plot(sizes, best, color=colour, marker=marker, markersize=4, label=label)
            axes.fill_between(sizes, best, worst, color=colour, alpha=0.15, linewidth=0)
        has_figures = any(len(line.get_xdata()) for line in axes.lines)
        is_latency = panel.measure is Measure.LATENCY
        axes.set_title(f"{panel.place.value}: {'latency, one way' if is_latency else 'bandwidth'}")
        axes.set(xscale="log", yscale="log" if has_figures else "linear", xlabel="Message size", ylabel=panel.measure.value)
        axes.set_xticks(SIZES, [size_name(size) for size in SIZES])
        axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(loc="upper left" if is_latency else "lower right")
    page.supxlabel(f"Lines are the best of {record.rounds(TABLE)}, and the shade reaches to the worst.", fontsize="medium")
    # The same figures then give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "softrdma", "svg.fonttype": "none"}):
        page.savefig(path, metadata={"Date": None, "Creator": None})
