"""One stream of iperf3, on `softrdma ipoib` and on the link below it."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass

from .rig import Host, Place, Rig
from .table import Figure, Ratio, Row, Spread, Table

SERVER, CLIENT = "198.19.0.1", "198.19.0.2"
PORT = 5201


@dataclass(frozen=True)
class Iperf:
    mode: str | None

    def measure(self, rig: Rig) -> dict[str, float]:
        hosts = rig.hosts(Place.APART)
        with contextlib.ExitStack() as interfaces:
            if self.mode:
                interfaces.enter_context(interface(rig, hosts.server, SERVER, self.mode))
                interfaces.enter_context(interface(rig, hosts.client, CLIENT, self.mode))
            client = ["iperf3", "--client", SERVER if self.mode else hosts.address, "--time", "1", "--json"]
            report = json.loads(hosts.run_pair(PORT, ["iperf3", "--server"], client))
        return {"gigabits": report["end"]["sum_received"]["bits_per_second"] / 1e9}


@contextlib.contextmanager
def interface(rig: Rig, host: Host, address: str, mode: str) -> Iterator[None]:
    with host.start(rig.softrdma, "ipoib", "ib0", "--ip", f"{address}/24", "--mode", mode) as process:
        process.wait_until(lambda: "is up" in process.output())
        yield


BARE, CONNECTED, DATAGRAM = (Figure(Iperf(mode), "gigabits") for mode in (None, "connected", "datagram"))

TABLE = Table(
    "ipoib",
    ["Mode", "IPoIB, Gbit/s", "The bare link, Gbit/s", "Ratio"],
    [
        Row(name, [name.capitalize(), Spread(figure), Spread(BARE), Ratio(figure, BARE)])
        for name, figure in (("connected", CONNECTED), ("datagram", DATAGRAM))
    ],
)
