#!/usr/bin/env python3
"""Usage: twins.py MOUNTED LOCAL SEEDS STEPS [--diod]

Makes the same random calls in two directories, and fails when a result or an errno differs.
diod's fids are only names, so with --diod files are closed before a name changes.
"""

import errno
import mmap
import os
import random
import stat
import sys

NAMES = [b"a", b"b", b"c", b"\xff\xfe"]
SIZES = [0, 1, 100, 4096, 5000, 70_000, 300_000, 1_200_000]
DIOD = "--diod" in sys.argv


def describe(info):
    size = None if stat.S_ISDIR(info.st_mode) else info.st_size
    return oct(info.st_mode), info.st_nlink, size, info.st_uid


class Twin:
    """Each public method is one operation. Its arguments are named for how they are drawn."""

    def __init__(self, root):
        self._root, self._files = root, {}

    def _at(self, path):
        return os.path.join(self._root, path)

    def _fd(self, slot):
        return self._files.get(slot, -1)

    def _close_all(self):
        while self._files:
            os.close(self._files.popitem()[1])

    def _tree(self, path=b"."):
        info = os.lstat(self._at(path))
        if stat.S_ISDIR(info.st_mode):
            return describe(info), {name: self._tree(path + b"/" + name) for name in self.listdir(path)}
        if stat.S_ISREG(info.st_mode):
            os.chmod(self._at(path), 0o600)
            with open(self._at(path), "rb") as file:
                return describe(info), file.read(), self.listxattr(path)
        return describe(info), attempt(self.readlink, [path])

    def open(self, slot, path, flags, mode):
        fd = os.open(self._at(path), flags | os.O_NONBLOCK, mode)
        self.close(slot)
        self._files[slot] = fd

    def close(self, slot):
        if slot in self._files:
            os.close(self._files.pop(slot))

    def write(self, slot, data):
        return os.write(self._fd(slot), data) if self._is_regular(slot) else None

    def pwrite(self, slot, data, offset):
        return os.pwrite(self._fd(slot), data, offset)

    def read(self, slot, size):
        return os.read(self._fd(slot), size)

    def pread(self, slot, size, offset):
        return os.pread(self._fd(slot), size, offset)

    def seek(self, slot, offset, whence):
        return os.lseek(self._fd(slot), offset, whence) if self._is_regular(slot) else None

    def map(self, slot, data):
        if self._is_regular(slot):
            with mmap.mmap(self._fd(slot), 0) as memory:
                length = min(len(data), len(memory))
                memory[:length] = data[:length]
                memory.flush()

    def _is_regular(self, slot):
        return stat.S_ISREG(os.fstat(self._fd(slot)).st_mode)

    def ftruncate(self, slot, size):
        os.ftruncate(self._fd(slot), size)

    def fsync(self, slot):
        os.fsync(self._fd(slot))

    def fstat(self, slot):
        return describe(os.fstat(self._fd(slot)))

    def stat(self, path):
        return describe(os.stat(self._at(path)))

    def lstat(self, path):
        return describe(os.lstat(self._at(path)))

    def access(self, path, rights):
        return os.access(self._at(path), rights) if os.path.isfile(self._at(path)) else None

    def listdir(self, path):
        return sorted(os.listdir(self._at(path)))

    def mkdir(self, path, mode):
        os.mkdir(self._at(path), mode | 0o700)

    def mkfifo(self, path, mode):
        os.mkfifo(self._at(path), mode | 0o600)

    def rmdir(self, path):
        os.rmdir(self._at(path))

    def unlink(self, path):
        os.unlink(self._at(path))

    def rename(self, path, other):
        os.rename(self._at(path), self._at(other))

    def link(self, path, other):
        os.link(self._at(path), self._at(other), follow_symlinks=False)

    def symlink(self, path, other):
        os.symlink(other, self._at(path))

    def readlink(self, path):
        return os.readlink(self._at(path))

    def truncate(self, path, size):
        os.truncate(self._at(path), size)

    def chmod(self, path, mode):
        # The kernel does not ask again for a name that it has cached, whatever the directory's mode.
        os.chmod(self._at(path), mode if os.path.isfile(self._at(path)) else mode | 0o700)

    def utime(self, path, time):
        os.utime(self._at(path), ns=(time, time), follow_symlinks=False)
        return os.lstat(self._at(path)).st_mtime_ns

    def setxattr(self, path, key, value, condition):
        os.setxattr(self._at(path), key, value, condition)

    def getxattr(self, path, key):
        return os.getxattr(self._at(path), key)

    def listxattr(self, path):
        return sorted(os.listxattr(self._at(path)))

    def removexattr(self, path, key):
        os.removexattr(self._at(path), key)


def draw(dice, kind):
    def some(*flags):
        return sum(flag for flag, chance in flags if dice.random() < chance)

    match kind:
        case "path" | "other":
            names = [dice.choice(NAMES) for _ in range(dice.choice([1, 1, 1, 2, 2, 3]))]
            return b"/".join(names) + dice.choices([b"", b"/", b"x" * 255], [50, 1, 1])[0]
        case "flags":
            access = dice.choice([os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR])
            extra = (os.O_CREAT, 0.7), (os.O_EXCL, 0.1), (os.O_TRUNC, 0.2), (os.O_APPEND, 0.2), (os.O_NOFOLLOW, 0.1)
            return access | some(*extra)
        case "data":
            return dice.randbytes(dice.choice(SIZES))
    return dice.choice({
        "slot": range(3),
        "mode": [0o644, 0o644, 0o600, 0o755, 0o444, 0o200],
        "size": SIZES,
        "offset": SIZES,
        "whence": [os.SEEK_SET, os.SEEK_CUR, os.SEEK_END],
        "rights": [os.R_OK, os.W_OK, os.X_OK, os.R_OK | os.W_OK],
        "time": [0, 1_500_000_000_123_456_789, -86_400_250_000_000],
        "key": ["user.one", "user.two"],
        "value": [b"", b"v", b"\0\xff" * 100],
        "condition": [0, os.XATTR_CREATE, os.XATTR_REPLACE],
    }[kind])


def attempt(operation, arguments):
    try:
        return operation(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    except ValueError as error:
        return str(error)


def run(roots, seed, steps):
    dice, history, successes = random.Random(seed), [], 0
    twins = [Twin(os.fsencode(f"{root}/{seed}")) for root in roots]
    for twin in twins:
        os.makedirs(twin._at(b"a/a"))
        for slot, path in enumerate([b"b", b"a/b", b"a/c"]):
            twin.open(slot, path, os.O_RDWR | os.O_CREAT, 0o644)
    names = [name for name in vars(Twin) if name[0] != "_" and not (DIOD and "xattr" in name)]
    names += ["open"] * 4 + ["write", "read", "unlink", "rmdir", "rename"]
    for _ in range(steps):
        name = dice.choice(names)
        code = getattr(Twin, name).__code__
        arguments = [draw(dice, kind) for kind in code.co_varnames[1:code.co_argcount]]
        if DIOD and name in ("unlink", "rmdir", "rename", "ftruncate"):
            for twin in twins:
                twin._close_all()
        ours, theirs = (attempt(getattr(twin, name), arguments) for twin in twins)
        history.append(f"{name}{[repr(it)[:30] for it in arguments]} = {repr(theirs)[:60]}")
        if ours != theirs:
            sys.exit("\n".join([*history[-40:], f"seed {seed}: the mount gave {repr(ours)[:60]}"]))
        successes += not isinstance(ours, str)
    for twin in twins:
        twin._close_all()
    assert twins[0]._tree() == twins[1]._tree(), f"seed {seed}: the trees differ"
    return successes


seeds, steps = map(int, sys.argv[3:5])
successes = sum(run(sys.argv[1:3], seed, steps) for seed in range(seeds))
assert successes > seeds * steps / 5, "too few calls succeed for the comparison to mean much"
print(f"{seeds * steps} calls agree, and {successes} of them succeed")
