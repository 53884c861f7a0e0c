#!/usr/bin/env python3
"""Holds files of a mount open while its server restarts, which has happened when the input ends.

Meanwhile `removed` is removed and `replaced` is replaced.
Usage: restart.py MOUNT EXPORT HAS_HOST_RESTARTED
"""

import errno
import fcntl
import os
import subprocess
import sys
from pathlib import Path

mount, export = Path(sys.argv[1]).absolute(), Path(sys.argv[2])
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
also_locked = os.open(mount / "locked", os.O_RDWR)
shortened = create("shortened")
os.ftruncate(shortened, 1)
(mount / "closed").write_text("first")
fcntl.lockf(locked, fcntl.LOCK_EX)
(mount / "directory").mkdir()
os.chdir(mount / "directory")
directory = os.open(".", os.O_RDONLY)
os.close(create("moved"))
os.rename("../moved", "moved")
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

for descriptor in locked, also_locked:
    assert error_of(os.pwrite, descriptor, b"wrong", 0) == "EIO"
assert Path("../locked").read_text() == "first"

expected = "EIO" if has_host_restarted else None
for descriptor in unsynced, shortened, directory, os.open("../closed", os.O_RDONLY):
    assert error_of(os.fsync, descriptor) == expected
# The child closes its copies of the descriptors.
subprocess.run(["true"], check=True)
assert error_of(os.close, unsynced) == expected
