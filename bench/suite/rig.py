"""Private hosts, and ways to run programs on them that leave nothing behind."""

import contextlib
import functools
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parents[2]
SECONDS_TO_END = 3


class Failure(Exception):
    """One run has given no figure."""


class Place(Enum):
    ONE_HOST = "One host"
    APART = "Two namespaces"
    JUMBO = "Two namespaces, MTU 9000"
    GUEST = "A guest"
    GUEST_NAMESPACE = "A namespace of the guest, where rxe does not hold port 4791"


@dataclass(frozen=True)
class Process:
    handle: subprocess.Popen[bytes]
    log: IO[bytes]
    command: Sequence[str]
    deadline: float

    def output(self) -> str:
        return os.pread(self.log.fileno(), os.fstat(self.log.fileno()).st_size, 0).decode(errors="replace")

    def failure(self, what: str) -> Failure:
        return Failure(f"`{shlex.join(self.command)}` {what}:\n{self.output()[-2000:]}")

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        while not is_ready():
            if self.handle.poll() is not None or time.monotonic() > self.deadline:
                raise self.failure("did not start")
            time.sleep(0.005)

    def finish(self) -> str:
        # Unlike a wait with a timeout, this does not wake up to look while the program is measured.
        with open(os.pidfd_open(self.handle.pid)) as ended:
            if not select.select([ended], [], [], max(self.deadline - time.monotonic(), 0))[0]:
                raise self.failure("took too long")
        if status := self.handle.wait():
            raise self.failure(f"ended with status {status}")
        return self.output()


@dataclass(frozen=True)
class Host:
    """`entry` is the start of a command line that runs its rest there."""

    entry: tuple[str, ...] = ()
    patience: float = 15

    @contextlib.contextmanager
    def start(self, *command: str, end_with: signal.Signals = signal.SIGTERM) -> Iterator[Process]:
        with tempfile.TemporaryFile() as log:
            handle = subprocess.Popen(
                [*self.entry, *command], stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
            try:
                yield Process(handle, log, command, time.monotonic() + self.patience)
            finally:
                for request in (end_with, signal.SIGKILL):
                    if handle.poll() is None:
                        os.killpg(handle.pid, request)
                        with contextlib.suppress(subprocess.TimeoutExpired):
                            handle.wait(SECONDS_TO_END)

    @contextlib.contextmanager
    def crowd(self, is_wanted: bool) -> Iterator[None]:
        """A spinning process on each core."""
        with contextlib.ExitStack() as running:
            for core in os.sched_getaffinity(0) if is_wanted else ():
                running.enter_context(self.start("taskset", "-c", str(core), "timeout", "60", "sha1sum", "/dev/zero"))
            yield

    def run(self, *command: str) -> str:
        with self.start(*command) as process:
            return process.finish()

    @contextlib.contextmanager
    def serve(self, port: int, *command: str, end_with: signal.Signals = signal.SIGTERM) -> Iterator[Process]:
        with self.start(*command, end_with=end_with) as server:
            server.wait_until(lambda: bool(self.run("ss", "-Hltn", "sport", str(port))))
            yield server


@dataclass(frozen=True)
class Hosts:
    server: Host
    client: Host
    address: str

    def run_pair(self, port: int, server_command: Sequence[str], client_command: Sequence[str]) -> str:
        """Runs the client once the server listens, and returns what the client printed."""
        with self.server.serve(port, *server_command):
            return self.client.run(*client_command)


class Rig(contextlib.ExitStack):
    """Makes each host and file when it is first needed, and removes them all at the end."""

    def __init__(self, softrdma: Path) -> None:
        super().__init__()
        self.softrdma = str(softrdma)
        # In memory, so that no disk is measured.
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))

    def under_softrdma(self, place: Place, options: Sequence[str] = ()) -> list[str]:
        view = "/host" if place is Place.GUEST_NAMESPACE else ""
        return [view + self.softrdma, "run", *options, "--"]

    def hosts(self, place: Place) -> Hosts:
        match place:
            case Place.ONE_HOST:
                return Hosts(self._ordinary.server, self._ordinary.server, "127.0.0.1")
            case Place.APART:
                return self._ordinary
            case Place.JUMBO:
                return self._jumbo
            case Place.GUEST:
                return Hosts(self._guest, self._guest, "192.0.2.2")
            case Place.GUEST_NAMESPACE:
                inner = Host((*self._guest.entry, "ip", "netns", "exec", "own"), self._guest.patience)
                return Hosts(inner, inner, "127.0.0.1")

    def random_file(self, name: str, mebibytes: int) -> Path:
        path = self.scratch / name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                file.writelines([os.urandom(1 << 20)] * mebibytes)
        return path

    @functools.cached_property
    def _ordinary(self) -> Hosts:
        return self._join(1500)

    @functools.cached_property
    def _jumbo(self) -> Hosts:
        return self._join(9000)

    def _join(self, mtu: int) -> Hosts:
        """Two namespaces on a veth pair."""
        a, b = (f"softrdma-bench-{os.getpid()}-{mtu}-{name}" for name in "ab")
        for namespace in (a, b):
            Host().run("ip", "netns", "add", namespace)
            self.callback(subprocess.call, ["ip", "netns", "delete", namespace])
        Host().run("ip", "link", "add", "eth0", "netns", a, "type", "veth", "peer", "eth0", "netns", b)
        for number, namespace in enumerate((a, b), 1):
            for change in ("link set lo up", f"address add 198.18.0.{number}/24 dev eth0", f"link set eth0 mtu {mtu} up"):
                Host().run("ip", "-n", namespace, *change.split())
        return Hosts(Host(("ip", "netns", "exec", a)), Host(("ip", "netns", "exec", b)), "198.18.0.1")

    @functools.cached_property
    def _guest(self) -> Host:
        peer = ("env", f"LINUX_PEER_NS=softrdma-bench-{os.getpid()}-guest", str(ROOT / "tests/linux-peer/linux-peer"))
        self.callback(subprocess.call, [*peer, "down"])
        boot = functools.partial(Host(peer, patience=300).run, "up", "--cpus", "2", "--timeout", "60", "a")
        try:
            boot()
        except Failure:
            # On two emulated processors, a kernel now and then panics while it patches its own code.
            boot()
        guest = Host((*peer, "guest", "a", "--"), patience=30)
        guest.run("ip netns add own && ip -n own link set lo up")
        return guest
