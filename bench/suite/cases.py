"""Runs of the C programs in bench/scale."""

import os
import re
from dataclasses import dataclass

from .rig import ROOT, Host, Place, Rig
from .table import Figure

PORT = 18515


@dataclass(frozen=True)
class Case:
    name: str
    place: Place
    options: str = ""
    # The server's and the client's, as indices among those that we may use.
    cores: tuple[int, int] | None = None

    def lowest(self, name: str) -> Figure:
        return Figure(self, name, lower_is_better=True)

    def measure(self, rig: Rig) -> dict[str, float]:
        hosts = rig.hosts(self.place)
        command = [*rig.under_softrdma(self.place, self.options.split()), program(rig), self.name]
        cores = sorted(os.sched_getaffinity(0))
        server, client = (["taskset", "-c", str(cores[self.cores[end]])] if self.cores else [] for end in (0, 1))
        output = hosts.run_pair(PORT, [*server, *command], [*client, *command, "-s", hosts.address])
        return {name: float(value) for name, value in re.findall(r"^figure (\S+) (\S+)$", output, re.MULTILINE)}


def program(rig: Rig) -> str:
    path, tests = rig.scratch / "scale", ROOT / "tests/c"
    if not path.exists():
        places = (ROOT / "bench/scale", tests / "costs", tests / "support")
        sources = [str(file) for place in places for file in place.glob("*.c")]
        Host(patience=120).run("cc", "-O2", "-D_GNU_SOURCE", f"-I{tests}", *sources, "-libverbs", "-lm", "-pthread", "-o", str(path))
    return str(path)
