"""Private hosts for the benchmarks, and ways to run programs on them."""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass

SECONDS_PER_RUN = 60


@dataclass(frozen=True)
class Hosts:
    server: str
    client: str
    address: str


def inside(namespace: str, *command: str) -> list[str]:
    return ["ip", "netns", "exec", namespace, "timeout", str(SECONDS_PER_RUN), *command]


def run_pair(hosts: Hosts, server_command: list[str], client_command: list[str]) -> str:
    """Runs the client once the server listens, and returns what the client printed."""
    listeners = inside(hosts.server, "ss", "-Hltn")
    with subprocess.Popen(inside(hosts.server, *server_command), stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not subprocess.check_output(listeners):
                time.sleep(0.02)
            return subprocess.check_output(inside(hosts.client, *client_command), text=True)
        except BaseException:
            server.terminate()
            raise


@contextlib.contextmanager
def network() -> Iterator[tuple[Hosts, Hosts]]:
    """Two namespaces on a veth pair of MTU 1500. Gives them as one host and as two."""
    a, b = (f"softrdma-bench-{os.getpid()}-{name}" for name in "ab")
    with contextlib.ExitStack() as cleanup:
        for namespace in (a, b):
            subprocess.check_call(["ip", "netns", "add", namespace])
            cleanup.callback(subprocess.call, ["ip", "netns", "delete", namespace])
        subprocess.check_call(["ip", "link", "add", "eth0", "netns", a, "type", "veth", "peer", "eth0", "netns", b])
        for number, namespace in enumerate((a, b), 1):
            script = f"link set lo up\naddress add 198.18.0.{number}/24 dev eth0\nlink set eth0 up\n"
            subprocess.run(["ip", "-n", namespace, "-batch", "-"], input=script, text=True, check=True)
        yield Hosts(a, a, "127.0.0.1"), Hosts(a, b, "198.18.0.1")
