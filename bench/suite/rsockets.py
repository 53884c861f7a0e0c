"""rdma-core's rstream, over rsockets and over the kernel's TCP."""

import time
from dataclasses import dataclass

from .rig import Failure, Place, Rig
from .table import Figure, Ratio, Row, Spread, Table


@dataclass(frozen=True)
class Rstream:
    is_tcp: bool
    arguments: str

    def measure(self, rig: Rig) -> dict[str, float]:
        hosts = rig.hosts(Place.ONE_HOST)
        command = ["rstream", "-T", "s"] if self.is_tcp else [*rig.under_softrdma(Place.ONE_HOST), "rstream"]
        command += self.arguments.split()
        with hosts.server.start(*command) as server:
            # No tool lists both kinds of listener.
            time.sleep(0.5)
            output = hosts.client.run(*command, "-s", hosts.address)
            server.finish()
        if "\ncustom" not in output:
            raise Failure(f"no result in this output:\n{output}")
        *_, gigabits, microseconds = output.split()
        return {"bandwidth": float(gigabits), "latency": float(microseconds)}


def row(name: str, title: str, arguments: str) -> Row:
    ours, tcp = (Figure(Rstream(is_tcp, arguments), name, name == "latency") for is_tcp in (False, True))
    return Row(name, [title, Spread(ours), Spread(tcp), Ratio(ours, tcp)])


TABLE = Table(
    "rsockets",
    ["One host", "rsockets", "TCP", "Ratio"],
    [row("latency", "64 B, µs", "-S 64 -C 1 -I 50000"), row("bandwidth", "64 KiB, Gbit/s", "-S 65536 -C 20000 -I 1")],
)
