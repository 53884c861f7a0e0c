#!/usr/bin/env python3
"""Holds files of a mount open while its server restarts, which has happened when the input ends.

Meanwhile `removed` is removed and `replaced` is replaced.
Usage: restart.py MOUNT EXPORT HAS_HOST_RESTARTED
"""

import errno
import fcntl
import os
import sys
from pathlib import Path

mount, export = Path(sys.argv[1]), Path(sys.argv[2])
has_host_restarted = sys.argv[3] == "true"


def create(name, flags=0):
    descriptor = os.open(mount / name, os.O_RDWR | os.O_CREAT | flags, 0o644)
    os.write(descriptor, b"first")
    if name != "unsynced":
        os.fsync(descriptor)
    return descriptor


def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return None


synced, unsynced, locked, replaced, removed = map(
    create, ["synced", "unsynced", "locked", "replaced", "removed"]
)
truncated = create("truncated", os.O_TRUNC | os.O_EXCL)
appended = create("appended", os.O_APPEND)
fcntl.lockf(locked, fcntl.LOCK_EX)
(mount / "directory").mkdir()
os.chdir(mount / "directory")
print("ready", flush=True)
sys.stdin.read()

for name, descriptor in ("synced", synced), ("truncated", truncated), ("appended", appended):
    os.write(descriptor, b" second")
    os.fsync(descriptor)
    os.close(descriptor)
    assert (export / name).read_bytes() == b"first second", name
Path("new").write_text("here")
assert (export / "directory/new").read_text() == "here"

for descriptor in replaced, removed:
    assert error_of(os.pwrite, descriptor, b"wrong", 0) == "ESTALE"
    assert error_of(os.pread, descriptor, 5, 0) == "ESTALE"
assert Path("../replaced").read_text() == "other\n"

assert error_of(os.pwrite, locked, b"wrong", 0) == "EIO"
assert Path("../locked").read_text() == "first"

expected = "EIO" if has_host_restarted else None
assert error_of(os.fsync, unsynced) == expected
assert error_of(os.close, unsynced) == expected
