#!/usr/bin/env python3
"""Usage: identities.py MOUNTED EXPORT SECOND LOCAL SEEDS STEPS

Makes random calls on a mount, while a second actor changes the names behind its back: in the export
itself, and through a second mount. Both also act on a local twin. Each file begins with a number of
its own, so a call that reaches another file than its twin's shows in its result or in the tree.

A call with a path must end as its twin does. One with a descriptor may instead fail with no effect.
"""

import collections
import errno
import os
import random
import stat
import sys
import time

# The kernel refuses some calls by the type that it has cached, so a name keeps its type.
FILES, DIRECTORIES = "abc", "de"
# For longer than this, the mount takes a name to be in the kernel's cache.
NAME_LIFETIME = 2.1


class Tree:
    """Each public method is one operation. Its arguments are named for how they are drawn."""

    def __init__(self, root):
        self._root, self._slots = root, {}

    def _at(self, path):
        return f"{self._root}/{path}"

    def _keep(self, slot, fd):
        self._drop(slot)
        self._slots[slot] = fd

    def _drop(self, slot):
        if slot in self._slots:
            os.close(self._slots.pop(slot))

    def _fd(self, slot):
        if slot not in self._slots:
            raise OSError(errno.EBADF, "nothing is open")
        return self._slots[slot]

    def _write(self, path, flags, text, **where):
        fd = os.open(path, os.O_WRONLY | flags, 0o644, **where)
        os.write(fd, text)
        os.close(fd)

    def create(self, file, text):
        self._write(self._at(file), os.O_CREAT | os.O_EXCL, text)

    def replace(self, file, text):
        self.create("draft", text)
        try:
            self.rename("draft", file)
        except OSError:
            self.unlink("draft")

    def rename(self, file, other):
        os.rename(self._at(file), self._at(other))

    def link(self, file, other):
        os.link(self._at(file), self._at(other))

    def unlink(self, file):
        os.unlink(self._at(file))

    def mkdir(self, directory):
        os.mkdir(self._at(directory))

    def move(self, directory, place):
        os.rename(self._at(directory), self._at(place))

    def remove(self, directory):
        for name in self.listdir(directory):
            (self.unlink if name in FILES else self.remove)(f"{directory}/{name}")
        os.rmdir(self._at(directory))

    def listdir(self, directory):
        return sorted(os.listdir(self._at(directory)))

    def read(self, file):
        with open(self._at(file), "rb") as opened:
            return opened.read()

    def append(self, file, text):
        self._write(self._at(file), os.O_CREAT | os.O_APPEND, text)

    def overwrite(self, file, text):
        self._write(self._at(file), os.O_CREAT | os.O_TRUNC, text)

    def truncate(self, file):
        os.truncate(self._at(file), 6)

    def chmod(self, file, mode):
        os.chmod(self._at(file), mode)

    def open(self, slot, file):
        self._keep(slot, os.open(self._at(file), os.O_RDWR))

    def opendir(self, handle, directory):
        self._keep(handle, os.open(self._at(directory), os.O_RDONLY))

    def enter(self, handle, directory):
        """Keeps what a working directory would. The listing makes the kernel ask for the name."""
        self.listdir(directory)
        home = os.getcwd()
        os.chdir(self._at(directory))
        fd = os.open(".", os.O_PATH)
        os.chdir(home)
        self._keep(handle, fd)

    def fd_identify(self, slot):
        """The rest may be cached from before another's change."""
        fd = self._fd(slot)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return os.pread(fd, 6, 0)

    def fd_write(self, slot, text):
        os.pwrite(self._fd(slot), text, 6)

    def fd_truncate(self, slot):
        os.ftruncate(self._fd(slot), 6)

    def fd_chmod(self, slot, mode):
        os.fchmod(self._fd(slot), mode)

    def fd_append(self, handle, name, text):
        self._write(name, os.O_CREAT | os.O_APPEND, text, dir_fd=self._fd(handle))

    def fd_unlink(self, handle, name):
        os.unlink(name, dir_fd=self._fd(handle))

    def _contents(self, path="."):
        info = os.lstat(self._at(path))
        if stat.S_ISDIR(info.st_mode):
            return {name: self._contents(f"{path}/{name}") for name in self.listdir(path)}
        return self.read(path), oct(info.st_mode), info.st_nlink


def draw(dice, kind, step):
    def below(depth, names):
        return "/".join([*(dice.choice(DIRECTORIES) for _ in range(depth)), dice.choice(names)])

    match kind:
        case "file" | "other":
            return below(dice.choice([0, 0, 1, 1, 2]), FILES)
        case "directory" | "place":
            return below(dice.choice([0, 0, 1]), DIRECTORIES)
        case "text":
            return b"%05d:" % step + b"." * dice.randrange(20)
    return dice.choice({"slot": "012", "handle": "xy", "name": FILES, "mode": [0o600, 0o640, 0o700]}[kind])


def attempt(tree, name, arguments):
    try:
        return getattr(tree, name)(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]


def run(roots, seed, steps, tally):
    dice, history = random.Random(seed), []
    mounted, export, second, twin = trees = [Tree(f"{root}/{seed}") for root in roots]
    for tree in export, twin:
        os.makedirs(tree._at("d/e"))
    calls = [name for name in vars(Tree) if name[0] != "_"] + ["read", "append", "mkdir", "open"]
    changes = ["create", "replace", "replace", "rename", "rename", "link", "unlink", "mkdir", "move", "remove"]
    for step in range(steps):
        # Descriptors behave differently once their names have expired.
        if seed == 0 and step % (steps // 2) == steps // 4:
            time.sleep(NAME_LIFETIME)
        actor, tree = dice.choices([("mount", mounted), ("host", export), ("second", second)], [4, 1, 1])[0]
        name = dice.choice(calls if tree is mounted else changes)
        code = getattr(Tree, name).__code__
        arguments = [draw(dice, kind, step) for kind in code.co_varnames[1 : code.co_argcount]]
        ours = attempt(tree, name, arguments)
        may_fail = name.startswith("fd_") and ours in ("ESTALE", "ENOENT")
        theirs = ours if may_fail else attempt(twin, name, arguments)
        # The kernel refuses these by the names that it has cached, so it may give another reason.
        if name in ("mkdir", "link", "move") and ours and theirs:
            theirs = ours
        history.append(f"{actor}: {name}{arguments} = {ours}")
        if ours != theirs or export._contents() != twin._contents():
            found = f"the twin gave {theirs}\nexport: {export._contents()}\ntwin:   {twin._contents()}"
            sys.exit("\n".join([*history[-50:], f"seed {seed}: {found}"]))
        tally[name] += not isinstance(ours, str)
    for tree in trees:
        for slot in list(tree._slots):
            tree._drop(slot)


seeds, steps = map(int, sys.argv[5:7])
successes = collections.Counter()
for seed in range(seeds):
    run(sys.argv[1:5], seed, steps, successes)
assert min(successes.values()) >= seeds, f"too few calls succeed to mean much: {successes}"
print(f"{seeds * steps} calls agree, and {successes.total()} of them succeed")
