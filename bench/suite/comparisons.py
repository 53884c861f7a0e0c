"""The ratios that the project is held to, and those that it only reports."""

from . import ipoib, iser, ninep
from .cases import Case
from .rig import Place
from .table import Bound, Cell, Figure, Ratio, Row, Spread, Table, at_least, at_most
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


def target(name: str, place: Place, measure: object, ours: Figure, peer: Figure, needed: float, aim: float) -> Row:
    bound: Bound = at_most(needed) if ours.lower_is_better else at_least(needed)
    return Row(name, [*beside(place, str(measure), ours, peer), Ratio(ours, peer, bound), str(bound), f"{aim:g}"])


def verbs_targets() -> list[Row]:
    def row(name: str, load: Load, ours: Figure, peer: Figure, needed: float, aim: float) -> Row:
        return target(name, load.place, load, ours, peer, needed, aim)

    latency, rate, near, far = NEAR_LATENCY, NEAR_RATE, NEAR_BANDWIDTH, FAR_BANDWIDTH
    rings, tcp, lossless = near.ucx("tag_bw", "posix,self"), far.ucx("tag_bw", "tcp"), far.perftest("ib_write_bw")
    pages, send, read = "--share-pages", latency.perftest("ib_send_lat"), far.perftest("ib_read_bw")
    return [
        row("send-latency", latency, latency.perftest("ib_send_lat"), latency.ucx("tag_lat", "sm,self"), 1.4, 1),
        row("srq-latency", latency, latency.perftest("ib_send_lat", arguments="--use-srq"), send, 1.2, 1),
        row("events", latency, latency.times(50_000).perftest("ib_send_lat", arguments="-e"), send, 8, 2),
        row("send-rate", rate, rate.perftest("ib_send_bw"), rate.ucx("tag_bw", "sm,self"), 0.8, 1.5),
        row("write", near, near.perftest("ib_write_bw"), rings, 0.6, 1.5),
        row("rings-only", near, near.perftest("ib_send_bw", "--no-single-copy"), rings, 0.7, 1.5),
        row("pages-latency", latency, latency.perftest("ib_write_lat", pages), latency.ucx("ucp_put_lat", "sm,self"), 2.5, 1),
        row("pages-write", near, near.perftest("ib_write_bw", pages), near.ucx("ucp_put_bw", "sm,self"), 0.6, 1),
        row("udp-latency", FAR_LATENCY, FAR_LATENCY.perftest("ib_send_lat"), FAR_LATENCY.ucx("tag_lat", "tcp"), 1.1, 0.6),
        row("udp-rate", FAR_RATE, FAR_RATE.perftest("ib_send_bw"), FAR_RATE.times(100_000).ucx("tag_bw", "tcp"), 8, 16),
        row("udp-write", far, lossless, tcp, 1.5, 3),
        row("udp-stock-buffer", far, far.perftest("ib_write_bw", STOCK_BUFFER), tcp, 0.8, 2),
        row("udp-read", far, far.perftest("ib_read_bw"), tcp, 1.5, 3),
        row("udp-loss", far, far.times(8000).perftest("ib_write_bw", "--drop 0.01"), lossless, 0.25, 0.7),
        row("udp-read-loss", far, far.times(8000).perftest("ib_read_bw", "--drop 0.01"), read, 0.5, 0.7),
    ]


def own_targets() -> list[Row]:
    """Those that no stock program measures."""

    def row(case: Case, measure: str, ours: tuple[str, str], peer: tuple[str, str], bound: Bound, aim: float) -> Row:
        figure, beside_it = (Figure(case, name, lower_is_better=bound.is_most) for name, _ in (ours, peer))
        cells: list[Cell] = [case.place.value, measure, ours[1], Spread(figure), peer[1], Spread(beside_it)]
        return Row(case.name, [*cells, Ratio(figure, beside_it, bound), str(bound), f"{aim:g}"])

    threads, immediate = Case("threads", Place.ONE_HOST), Case("immediate", Place.ONE_HOST)
    epoll = Case("epoll", Place.ONE_HOST, cores=(0, 0))
    return [
        row(threads, "8 B, M messages/s", ("two", "Two threads with looped queue pairs"), ("one", "One thread"), at_least(1.6), 2),
        row(immediate, "8 B, µs", ("write", "Write with immediate"), ("send", "Send"), at_most(1.2), 1),
        row(epoll, "8 B, µs", ("verbs", "Through `epoll`, on one core"), ("eventfd", "A bare eventfd"), at_most(3), 1.5),
    ]


def service_targets() -> list[Row]:
    here, file = Place.ONE_HOST, ninep.LARGE_READS

    def disk(reads: iser.Reads, needed: float, aim: float) -> Row:
        ours, peer = reads.figure(here, iser.Way.ISER), reads.figure(here, iser.Way.TGT)
        return target(f"iser-{reads.kib}k", here, f"{reads}, thousands/s", ours, peer, needed, aim)

    def beside_tcp(name: str, place: Place, reads: iser.Reads, needed: float) -> Row:
        ours, peer = reads.figure(place, iser.Way.ISER), reads.figure(place, iser.Way.TCP)
        return target(name, place, f"{reads}, thousands/s", ours, peer, needed, 1)

    return [
        disk(iser.SMALL_READS, 3, 10),
        disk(iser.LARGE_READS, 2, 5),
        beside_tcp("iser-apart", Place.APART, iser.SMALL_READS, 0.8),
        beside_tcp("iser-busy", here, iser.Reads(4, 1, is_crowded=True), 0.7),
        target("9p", here, file.title, file.figure(here, ninep.Way.RDMA), file.figure(here, ninep.Way.DIOD), 2, 4),
        target("ipoib", Place.APART, "One stream, Gbit/s", ipoib.CONNECTED, ipoib.BARE, 0.2, 0.7),
    ]


def others() -> list[Row]:
    def row(name: str, load: Load, ours: Figure, peer: Figure) -> Row:
        return Row(name, [*beside(load.place, str(load), ours, peer), Ratio(ours, peer)])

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


TARGETS = Table("targets", [*HEADER, "Ratio", "Needed", "Aim"], verbs_targets() + own_targets() + service_targets())
OTHERS = Table("others", [*HEADER, "Ratio"], others())
EMULATED = Table(
    "emulated",
    ["Emulated", "Ours", "Ours, `--link udp`", "rxe", "Ours over rxe", "UDP over rxe"],
    [emulated("ib_send_lat", Measure.LATENCY, SMALL, 300), emulated("ib_write_bw", Measure.BANDWIDTH, LARGE, 100)],
)
