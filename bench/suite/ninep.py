"""fio and tar through `softrdma 9p mount`, from our server and from diod."""

import json
import shutil
import time
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from .rig import Host, Place, Rig
from .table import Figure, Ratio, Row, Spread, Table

FILE_MIB = 1024
SMALL_FILES = 500
PORT = 7564


class Way(Enum):
    RDMA = "RDMA"
    TCP = "TCP"
    DIOD = "TCP from diod"


@dataclass(frozen=True)
class Fio:
    title: str
    pattern: str
    block: str
    is_small: bool = False

    def __str__(self) -> str:
        return f"{self.pattern}-{self.block}"

    def run(self, rig: Rig, host: Host, mount: Path) -> float:
        """Ends with the file, at the latest. Small requests pass every cache by, so that each is one round trip."""
        milliseconds = 1000 if self.pattern == "read" else 400
        command = ["fio", "--name=job", f"--filename={mount}/large", f"--rw={self.pattern}", f"--bs={self.block}"]
        output = host.run(*command, f"--direct={int(self.is_small)}", f"--runtime={milliseconds}ms", "--output-format=json")
        result = json.loads(output)["jobs"][0][self.pattern.removeprefix("rand")]
        return result["iops"] / 1e3 if self.is_small else result["bw_bytes"] / 1e9


@dataclass(frozen=True)
class Tar:
    title: str
    is_crowded: bool = False

    def __str__(self) -> str:
        return "unpack" + "-busy" * self.is_crowded

    def run(self, rig: Rig, host: Host, mount: Path) -> float:
        tree, archive = rig.scratch / "tree", str(rig.scratch / "tree.tar")
        if not tree.exists():
            tree.mkdir()
            for number in range(SMALL_FILES):
                (tree / str(number)).write_bytes(bytes(1000))
            host.run("tar", "-C", str(rig.scratch), "-cf", archive, tree.name)
        with host.crowd(self.is_crowded):
            start = time.perf_counter()
            host.run("tar", "-C", str(mount), "--no-same-owner", "-xf", archive)
            seconds = time.perf_counter() - start
        shutil.rmtree(rig.scratch / "export" / tree.name)
        return SMALL_FILES / seconds / 1e3


Job = Fio | Tar
JOBS: list[Job] = [
    Fio("Reading a large file, 1 MiB at a time, GB/s", "read", "1m"),
    Fio("Reading a large file, 128 KiB at a time, GB/s", "read", "128k"),
    Fio("Overwriting a large file, 1 MiB at a time, GB/s", "write", "1m"),
    Fio("4 KiB random reads, one at a time, thousands a second", "randread", "4k", is_small=True),
    Tar(f"Unpacking {SMALL_FILES} small files, thousands a second"),
    Tar("The same beside a spinning process on each core", is_crowded=True),
]


@dataclass(frozen=True)
class Mounted:
    place: Place
    way: Way
    job: Job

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
            view = Path(f"/proc/{client.handle.pid}/root{mountpoint}")
            client.wait_until((view / file.name).exists)
            return {"rate": self.job.run(rig, hosts.client, view)}


def diod(rig: Rig, export: str, address: str) -> list[str]:
    """It drops a client whose address has no name, so it gets its own view of /etc/hosts."""
    names = rig.scratch / "hosts"
    names.write_text("127.0.0.1 localhost\n198.18.0.2 client\n")
    command = ["diod", "-f", "-n", "-N", "-c", "/dev/null", "-L", "stderr", "-l", address, "-e", export]
    return ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /etc/hosts; exec "$@"', str(names), *command]


def row(place: Place, job: Job) -> Row:
    rdma, tcp, peer = figures = [Figure(Mounted(place, way, job), "rate") for way in Way]
    name = f"{place.name.lower()}-{job}"
    return Row(name, [place.value, job.title, *map(Spread, figures), Ratio(rdma, tcp), Ratio(rdma, peer)])


TABLE = Table(
    "9p",
    ["Where", "Job", *(way.value for way in Way), "RDMA over TCP", "RDMA over diod"],
    [row(place, job) for place in (Place.ONE_HOST, Place.APART) for job in JOBS],
)
