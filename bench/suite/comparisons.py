"""Verbs programs beside UCX, beside Linux, and beside each other."""

from .cases import Case
from .rig import Place
from .table import Cell, Figure, Ratio, Row, Spread, Table
from .verbs import LARGE, SMALL, Load, Measure

HEADER = ["Where", "Measure", "Ours", "", "Peer", ""]
STOCK_BUFFER = "--socket-buffer 212992"

# The counts make a run last some tenths of a second.
NEAR_LATENCY = Load(Place.ONE_HOST, Measure.LATENCY, SMALL, 200_000)
NEAR_RATE = Load(Place.ONE_HOST, Measure.RATE, SMALL, 3_000_000)
NEAR_BANDWIDTH = Load(Place.ONE_HOST, Measure.BANDWIDTH, LARGE, 80_000)
FAR_LATENCY = Load(Place.APART, Measure.LATENCY, SMALL, 20_000)
FAR_RATE = Load(Place.APART, Measure.RATE, SMALL, 400_000)
FAR_BANDWIDTH = Load(Place.APART, Measure.BANDWIDTH, LARGE, 20_000)


def beside(place: Place, measure: str, ours: Figure, peer: Figure) -> list[Cell]:
    return [place.value, measure, str(ours.run), Spread(ours), str(peer.run), Spread(peer)]


def row(name: str, load: Load, ours: Figure, peer: Figure) -> Row:
    return Row(name, [*beside(load.place, str(load), ours, peer), Ratio(ours, peer)])


def verbs_targets() -> list[Row]:
    latency, rate, near, far = NEAR_LATENCY, NEAR_RATE, NEAR_BANDWIDTH, FAR_BANDWIDTH
    rings, tcp, lossless = near.ucx("tag_bw", "posix,self"), far.ucx("tag_bw", "tcp"), far.perftest("ib_write_bw")
    pages, send, read = "--share-pages", latency.perftest("ib_send_lat"), far.perftest("ib_read_bw")
    return [
        row("send-latency", latency, latency.perftest("ib_send_lat"), latency.ucx("tag_lat", "sm,self")),
        row("srq-latency", latency, latency.perftest("ib_send_lat", arguments="--use-srq"), send),
        row("events", latency, latency.times(50_000).perftest("ib_send_lat", arguments="-e"), send),
        row("send-rate", rate, rate.perftest("ib_send_bw"), rate.ucx("tag_bw", "sm,self")),
        row("write", near, near.perftest("ib_write_bw"), rings),
        row("rings-only", near, near.perftest("ib_send_bw", "--no-single-copy"), rings),
        row("pages-latency", latency, latency.perftest("ib_write_lat", pages), latency.ucx("ucp_put_lat", "sm,self")),
        row("pages-write", near, near.perftest("ib_write_bw", pages), near.ucx("ucp_put_bw", "sm,self")),
        row("udp-latency", FAR_LATENCY, FAR_LATENCY.perftest("ib_send_lat"), FAR_LATENCY.ucx("tag_lat", "tcp")),
        row("udp-rate", FAR_RATE, FAR_RATE.perftest("ib_send_bw"), FAR_RATE.times(100_000).ucx("tag_bw", "tcp")),
        row("udp-write", far, lossless, tcp),
        row("udp-stock-buffer", far, far.perftest("ib_write_bw", STOCK_BUFFER), tcp),
        row("udp-read", far, far.perftest("ib_read_bw"), tcp),
        row("udp-loss", far, far.times(8000).perftest("ib_write_bw", "--drop 0.01"), lossless),
        row("udp-read-loss", far, far.times(8000).perftest("ib_read_bw", "--drop 0.01"), read),
    ]


def own_targets() -> list[Row]:
    """Those that no stock program measures."""

    def row(case: Case, measure: str, ours: tuple[str, str], peer: tuple[str, str]) -> Row:
        figure, beside_it = (Figure(case, name, lower_is_better=measure.endswith("µs")) for name, _ in (ours, peer))
        cells: list[Cell] = [case.place.value, measure, ours[1], Spread(figure), peer[1], Spread(beside_it)]
        return Row(case.name, [*cells, Ratio(figure, beside_it)])

    threads, immediate = Case("threads", Place.ONE_HOST), Case("immediate", Place.ONE_HOST)
    epoll = Case("epoll", Place.ONE_HOST, cores=(0, 0))
    return [
        row(threads, "8 B, M messages/s", ("two", "Two threads with looped queue pairs"), ("one", "One thread")),
        row(immediate, "8 B, µs", ("write", "Write with immediate"), ("send", "Send")),
        row(epoll, "8 B, µs", ("verbs", "Through `epoll`, on one core"), ("eventfd", "A bare eventfd")),
    ]


def others() -> list[Row]:
    # Where a thread must be woken for each message.
    near, far = NEAR_LATENCY.times(3000), FAR_LATENCY.times(3000)
    jumbo, sleep = Load(Place.JUMBO, Measure.BANDWIDTH, LARGE, 20_000), "-E sleep"
    return [
        row("write-latency", near, near.perftest("ib_write_lat"), NEAR_LATENCY.ucx("ucp_put_lat", "sm,self")),
        row("events", near, near.perftest("ib_send_lat", arguments="-e"), near.ucx("tag_lat", "sm,self", sleep)),
        row("udp-write-latency", far, far.perftest("ib_write_lat"), far.ucx("ucp_put_lat", "tcp")),
        row("udp-events", far, far.perftest("ib_send_lat", arguments="-e"), far.ucx("tag_lat", "tcp", sleep)),
        row("jumbo-write", jumbo, jumbo.perftest("ib_write_bw"), jumbo.ucx("tag_bw", "tcp")),
        row("jumbo-read", jumbo, jumbo.perftest("ib_read_bw"), jumbo.ucx("tag_bw", "tcp")),
    ]


def emulated(tool: str, measure: Measure, size: int, count: int) -> Row:
    ours, linux = (Load(place, measure, size, count) for place in (Place.GUEST_NAMESPACE, Place.GUEST))
    local, udp = (ours.perftest(tool, options, "-m 1024") for options in ("", "--link udp"))
    rxe = linux.perftest(tool, arguments="-m 1024 -d rxe0 -x 1")
    cells: list[Cell] = [f"`{tool}`, {ours}", *map(Spread, (local, udp, rxe)), Ratio(local, rxe), Ratio(udp, rxe)]
    return Row(measure.name.lower(), cells)


TARGETS = Table("targets", [*HEADER, "Ratio"], verbs_targets() + own_targets())
OTHERS = Table("others", [*HEADER, "Ratio"], others())
EMULATED = Table(
    "emulated",
    ["Emulated", "Ours", "Ours, `--link udp`", "rxe", "Ours over rxe", "UDP over rxe"],
    [emulated("ib_send_lat", Measure.LATENCY, SMALL, 300), emulated("ib_write_bw", Measure.BANDWIDTH, LARGE, 100)],
)
