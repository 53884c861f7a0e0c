"""fio through `softrdma 9p mount`, from our server and from diod."""

import json
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from .rig import Place, Rig
from .table import Figure, Ratio, Row, Spread, Table

FILE_MIB = 1024
PORT = 7564


class Way(Enum):
    RDMA = "RDMA"
    TCP = "TCP"
    DIOD = "TCP from diod"


@dataclass(frozen=True)
class Job:
    title: str
    pattern: str
    block: str
    is_small: bool = False

    def figure(self, place: Place, way: Way) -> Figure:
        return Figure(Fio(place, way, self), "thousands" if self.is_small else "gigabytes")

    def command(self, file: Path) -> list[str]:
        """Ends with the file, at the latest. Small requests pass every cache by, so that each is one round trip."""
        milliseconds = 1000 if self.pattern == "read" else 400
        command = ["fio", "--name=job", f"--filename={file}", f"--rw={self.pattern}", f"--bs={self.block}"]
        return [*command, f"--direct={int(self.is_small)}", f"--runtime={milliseconds}ms", "--output-format=json"]


LARGE_READS = Job("Reading a large file, 1 MiB at a time, GB/s", "read", "1m")
JOBS = [
    LARGE_READS,
    Job("Reading a large file, 128 KiB at a time, GB/s", "read", "128k"),
    Job("Overwriting a large file, 1 MiB at a time, GB/s", "write", "1m"),
    Job("4 KiB random reads, one at a time, thousands a second", "randread", "4k", is_small=True),
]


@dataclass(frozen=True)
class Fio:
    place: Place
    way: Way
    job: Job

    def __str__(self) -> str:
        return "`9p mount`" if self.way is Way.RDMA else f"The same over {self.way.value}"

    def measure(self, rig: Rig) -> dict[str, float]:
        hosts, file = rig.hosts(self.place), rig.random_file("export/large", FILE_MIB)
        export, tcp = str(file.parent), f"{hosts.address}:{PORT}"
        server = [rig.softrdma, "9p", "serve", export, "--listen", hosts.address, "--tcp", tcp]
        source = [hosts.address] if self.way is Way.RDMA else [tcp, "--tcp"]
        if self.way is Way.DIOD:
            server, source = diod(rig, export, tcp), [*source, "--aname", export]
        mountpoint = rig.scratch / "mount"
        mountpoint.mkdir(exist_ok=True)
        # A host's mounts are seen by one process and its children, and end with them.
        mount = [rig.softrdma, "9p", "mount", *source, str(mountpoint)]
        with hosts.server.serve(PORT, *server), hosts.client.start(*mount) as client:
            view = Path(f"/proc/{client.handle.pid}/root{mountpoint}/{file.name}")
            client.wait_until(view.exists)
            output = hosts.client.run(*self.job.command(view))
        result = json.loads(output)["jobs"][0][self.job.pattern.removeprefix("rand")]
        return {"thousands": result["iops"] / 1e3, "gigabytes": result["bw_bytes"] / 1e9}


def diod(rig: Rig, export: str, address: str) -> list[str]:
    """It drops a client whose address has no name, so it gets its own view of /etc/hosts."""
    names = rig.scratch / "hosts"
    names.write_text("127.0.0.1 localhost\n198.18.0.2 client\n")
    command = ["diod", "-f", "-n", "-N", "-c", "/dev/null", "-L", "stderr", "-l", address, "-e", export]
    return ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/hosts; exec "$@"', str(names), *command]


def row(place: Place, job: Job) -> Row:
    rdma, tcp, peer = figures = [job.figure(place, way) for way in Way]
    name = f"{place.name.lower()}-{job.pattern}-{job.block}"
    return Row(name, [place.value, job.title, *map(Spread, figures), Ratio(rdma, tcp), Ratio(rdma, peer)])


TABLE = Table(
    "9p",
    ["Where", "Job", *(way.value for way in Way), "RDMA over TCP", "RDMA over diod"],
    [row(place, job) for place in (Place.ONE_HOST, Place.APART) for job in JOBS],
)
