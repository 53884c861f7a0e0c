"""iscsi-perf on `softrdma iser serve` and on tgt."""

import contextlib
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from .rig import Failure, Hosts, Place, Rig
from .table import Figure, Ratio, Row, Spread, Table

TARGET = "iqn.2000-01.com.example:disk"
PORT = 3260
IMAGE_MIB = 256
BLOCK_SIZE = 512


class Way(Enum):
    ISER = "Ours, iSER"
    TCP = "Ours, TCP"
    TGT = "tgt, TCP"


@dataclass(frozen=True)
class Reads:
    kib: int
    depth: int
    is_crowded: bool = False

    def __str__(self) -> str:
        return f"{self.kib} KiB random, depth {self.depth}" + ", beside a spinning process on each core" * self.is_crowded

    def figure(self, place: Place, way: Way) -> Figure:
        return Figure(IscsiPerf(place, way, self), "thousands")


SMALL_READS, LARGE_READS = Reads(4, 32), Reads(128, 8)


@dataclass(frozen=True)
class IscsiPerf:
    place: Place
    way: Way
    reads: Reads

    def measure(self, rig: Rig) -> dict[str, float]:
        hosts, image = rig.hosts(self.place), rig.random_file("image", IMAGE_MIB)
        blocks = self.reads.kib * 1024 // BLOCK_SIZE
        command = ["iscsi-perf", "-t", "1", "-b", str(blocks), "-m", str(self.reads.depth), "-r"]
        disk = f"{hosts.address}/{TARGET}/{int(self.way is Way.TGT)}"
        if self.way is Way.ISER:
            command = [*rig.under_softrdma(self.place), *command, f"iser://{disk}"]
        else:
            command += [f"iscsi://{disk}"]
        ours = [rig.softrdma, "iser", "serve", str(image), "--listen", hosts.address, "--target", TARGET]
        with contextlib.ExitStack() as running:
            running.enter_context(tgt(hosts, image) if self.way is Way.TGT else hosts.server.serve(PORT, *ours))
            running.enter_context(hosts.server.crowd(self.reads.is_crowded))
            output = hosts.client.run(*command)
        averages = re.findall(r"iops average (\d+)", output)
        if not averages or "finished" not in output:
            raise Failure(f"no result in this output:\n{output}")
        return {"thousands": int(averages[-1]) / 1000}


@contextlib.contextmanager
def tgt(hosts: Hosts, image: Path) -> Iterator[None]:
    control = ["env", f"TGT_IPC_SOCKET={image.parent}/tgtd"]
    daemon = [*control, "tgtd", "--foreground", "--iscsi", f"portal={hosts.address}:{PORT}"]
    # It ignores SIGTERM, and has written nothing.
    with hosts.server.serve(PORT, *daemon, end_with=signal.SIGKILL):
        for step in (
            ["target", "--op", "new", "--targetname", TARGET],
            ["logicalunit", "--op", "new", "--lun", "1", "--backing-store", str(image)],
            ["target", "--op", "bind", "--initiator-address", "ALL"],
        ):
            hosts.server.run(*control, "tgtadm", "--lld", "iscsi", "--tid", "1", "--mode", *step)
        yield


def row(place: Place, reads: Reads) -> Row:
    figures = [reads.figure(place, way) for way in Way]
    name = f"{place.name.lower()}-{reads.kib}k" + "-busy" * reads.is_crowded
    return Row(name, [place.value, str(reads), *map(Spread, figures), *(Ratio(figures[0], it) for it in figures[1:])])


TABLE = Table(
    "iser",
    ["Where", "Thousands of reads a second", *(way.value for way in Way), "iSER over TCP", "iSER over tgt"],
    [row(place, reads) for place in (Place.ONE_HOST, Place.APART) for reads in (SMALL_READS, LARGE_READS)]
    + [row(Place.ONE_HOST, Reads(4, 1, is_crowded=True))],
)
