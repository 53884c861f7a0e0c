#!/usr/bin/env python3
"""Usage: signals.py MOUNTED EXPORT SERVER_PID

Makes each kind of change while the server stands still for longer than a signal takes to cancel a
request. A call that fails with EINTR must have had no effect, and one that succeeds exactly one.
"""

import ctypes
import errno
import os
import signal
import sys
import time

mounted, export, server = sys.argv[1], sys.argv[2], int(sys.argv[3])
# Python itself would repeat some calls after EINTR.
libc = ctypes.CDLL(None, use_errno=True)
CALLS = {
    "unlink": lambda fd: libc.unlink(b"file"),
    "rmdir": lambda fd: libc.rmdir(b"directory"),
    "open": lambda fd: libc.open(b"file", os.O_WRONLY | os.O_TRUNC),
    "write": lambda fd: libc.write(fd, b"x", 1),
    "append": lambda fd: libc.write(fd, b"x", 1),
    "ftruncate": lambda fd: libc.ftruncate(fd, ctypes.c_long(1)),
    "chmod": lambda fd: libc.chmod(b"file", 0o600),
    "setxattr": lambda fd: libc.setxattr(b"file", b"user.a", b"x", ctypes.c_size_t(1), 0),
    "lockf": lambda fd: libc.lockf(fd, os.F_TLOCK, ctypes.c_long(0)),
}


def is_stopped():
    with open(f"/proc/{server}/status") as status:
        return "(stopped)" in status.read()


def state(name):
    paths = [f"{export}/{name}/{entry}" for entry in sorted(os.listdir(f"{export}/{name}"))]
    return [(path, os.stat(path).st_size, os.stat(path).st_ctime_ns) for path in paths]


def make_call(name, ready):
    os.chdir(f"{mounted}/{name}")
    os.stat("directory")
    fd = os.open("file", os.O_RDWR | (os.O_APPEND if name == "append" else 0))
    signal.signal(signal.SIGALRM, lambda *_: None)
    os.close(ready)
    while not is_stopped():
        time.sleep(0.005)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    os._exit(ctypes.get_errno() if CALLS[name](fd) < 0 else 0)


for name in CALLS:
    os.makedirs(f"{export}/{name}/directory")
    open(f"{export}/{name}/file", "w").close()
    os.truncate(f"{export}/{name}/file", 4 * (name != "write"))
before = {name: state(name) for name in CALLS}
waiting, ready = os.pipe()
children = {name: os.fork() or make_call(name, ready) for name in CALLS}
os.close(ready)
os.read(waiting, 1)
os.kill(server, signal.SIGSTOP)
time.sleep(2)
os.kill(server, signal.SIGCONT)
outcomes = {name: os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for name, child in children.items()}
# The server has then seen whatever was sent before.
os.listdir(mounted)
for name, outcome in outcomes.items():
    # On a slow machine, a name may have expired, and its lookup may be cancelled.
    assert outcome == 0 or (outcome == errno.EINTR and state(name) == before[name]), f"{name} gave {outcome}"
assert [outcomes[name] for name in ("write", "append", "ftruncate", "lockf")] == [0] * 4, outcomes
assert os.path.getsize(f"{export}/append/file") == 5
