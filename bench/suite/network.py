"""Streams through a bottleneck, beside TCP CUBIC. The programs are in bench/network."""

import contextlib
import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from .rig import ROOT, Host, Hosts, Place, Rig
from .table import Figure, Ratio, Row, Spread, Table

IPERF_PORT = 5201
OPERATIONS = ("write", "read")
# Linux's default would cap TCP below what 1 Gbit/s over 80 ms needs.
TCP_BUFFERS = [f"net.ipv4.tcp_{name}=4096 131072 67108864" for name in ("rmem", "wmem")]


@dataclass(frozen=True)
class Path:
    megabits: int
    milliseconds: float
    is_deep: bool

    def __str__(self) -> str:
        return f"{self.megabits} Mbit/s, {self.milliseconds:g} ms, {self.queue_bytes() // 1000} KB"

    def name(self) -> str:
        return f"{self.megabits}-{self.milliseconds:g}-{'deep' if self.is_deep else 'shallow'}"

    def queue_bytes(self) -> int:
        """A round trip's worth, or a millisecond's."""
        if self.is_deep:
            return max(int(self.megabits * self.milliseconds * 125), 256_000)
        return max(self.megabits * 125, 16_000)

    @contextlib.contextmanager
    def laid(self, rig: Rig) -> Iterator[Hosts]:
        with contextlib.ExitStack() as stack:
            names = [f"softrdma-bench-{os.getpid()}-{side}" for side in ("left", "right")]
            for name in names:
                Host().run("ip", "netns", "add", name)
                stack.callback(subprocess.call, ["ip", "netns", "delete", name])
            left, right = (Host(("ip", "netns", "exec", name), patience=40) for name in names)
            shape = map(str, (self.megabits, self.milliseconds, self.queue_bytes()))
            cable = stack.enter_context(left.start(program(rig, "cable"), *shape))
            cable.wait_until(lambda: "ready" in cable.output())
            left.run("ip", "link", "set", "right", "netns", names[1])
            for number, (host, side) in enumerate(((left, "left"), (right, "right")), 1):
                host.run("ip", "link", "set", "lo", "up")
                host.run("ip", "address", "add", f"198.18.0.{number}/24", "dev", side)
                host.run("ip", "link", "set", side, "txqueuelen", "10000", "up")
                host.run("sysctl", *TCP_BUFFERS)
            yield Hosts(left, right, "198.18.0.1")


@dataclass(frozen=True)
class Flows:
    """So many processes of ours and perhaps one TCP connection, whose data all flow the same way."""

    path: Path
    operation: str
    ours: int
    has_tcp: bool

    def measure(self, rig: Rig) -> dict[str, float]:
        round_trips = 250 if self.ours + self.has_tcp > 1 else 100
        seconds = str(round(2 + round_trips * self.path.milliseconds / 1000))
        stream = [*rig.under_softrdma(Place.APART), program(rig, "stream")]
        with self.path.laid(rig) as hosts, contextlib.ExitStack() as stack:
            server = stack.enter_context(hosts.server.start(*stream))
            server.wait_until(lambda: "ready" in server.output())
            stack.enter_context(hosts.server.serve(IPERF_PORT, "iperf3", "--server"))
            iperf = ["iperf3", "--client", hosts.address, "--congestion", "cubic", "--time", seconds, "--json"]
            iperf += ["--reverse"] if self.operation == "read" else []
            commands = [[*stream, hosts.address, self.operation, seconds]] * self.ours + [iperf] * self.has_tcp
            clients = [stack.enter_context(hosts.client.start(*command)) for command in commands]
            outputs = [client.finish() for client in clients]
        rates = [float(output.split()[-1]) for output in outputs[: self.ours]]
        rates += [json.loads(output)["end"]["sum_received"]["bits_per_second"] / 1e6 for output in outputs[self.ours :]]
        return {"total": sum(rates), "least": min(rates) / sum(rates) * len(rates)}


def program(rig: Rig, name: str) -> str:
    path = rig.scratch / name
    if not path.exists():
        source = ROOT / "bench/network" / f"{name}.c"
        Host().run("cc", "-O2", "-D_GNU_SOURCE", str(source), "-Wl,--as-needed", "-lrdmacm", "-libverbs", "-o", str(path))
    return str(path)


def alone(path: Path) -> Row:
    tcp = Figure(Flows(path, "write", 0, True), "total")
    ours = [Figure(Flows(path, operation, 1, False), "total") for operation in OPERATIONS]
    return Row(path.name(), [str(path), *map(Spread, [*ours, tcp]), *(Ratio(it, tcp) for it in ours)])


def together(path: Path) -> Row:
    flows = [*(Flows(path, operation, 1, True) for operation in OPERATIONS), Flows(path, "write", 8, False)]
    return Row(path.name(), [str(path), *(Spread(Figure(it, "least")) for it in flows)])


def grid(*rates: int) -> list[Path]:
    return [Path(rate, time, is_deep) for rate in rates for time in (0.2, 10, 80) for is_deep in (False, True)]


PATH = "Rate, round trip, queue"
ALONE = Table(
    "network",
    [PATH, "Writes, Mbit/s", "Reads, Mbit/s", "TCP, Mbit/s", "Writes over TCP", "Reads over TCP"],
    [alone(path) for path in grid(20, 100, 1000)],
)
TOGETHER = Table(
    "sharing",
    [PATH, "Writes beside TCP", "Reads beside TCP", "Eight senders"],
    [together(path) for path in grid(100)],
)
