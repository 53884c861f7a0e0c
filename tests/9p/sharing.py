#!/usr/bin/env python3
"""Usage: sharing.py FIRST SECOND

Checks locks, appending and caching between two mounts of one export.
"""

import errno
import fcntl
import os
import signal
import sqlite3
import struct
import sys
import time

first, second = sys.argv[1:]
LAYOUT = "hhqqi"


def in_child(action):
    child = os.fork()
    if child == 0:
        try:
            action()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return child


def join(*children):
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)


def opened(mount, name, flags=0):
    return os.open(f"{mount}/{name}", os.O_RDWR | os.O_CREAT | flags, 0o644)


def control(fd, command, kind, start, length):
    answer = fcntl.fcntl(fd, command, struct.pack(LAYOUT, kind, os.SEEK_SET, start, length, 0))
    kind, _, start, length, process = struct.unpack(LAYOUT, answer)
    return kind, start, length, process


def is_refused(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        assert error.errno == errno.EAGAIN, error
        return True
    return False


def ranges_conflict_between_processes_and_end_at_any_close():
    holder, mine = os.getpid(), opened(first, "ranges")
    control(mine, fcntl.F_SETLK, fcntl.F_WRLCK, 10, 5)
    control(opened(first, "ranges"), fcntl.F_SETLK, fcntl.F_WRLCK, 10, 5)

    def contend(fd):
        assert control(fd, fcntl.F_GETLK, fcntl.F_RDLCK, 0, 0) == (fcntl.F_WRLCK, 10, 5, holder)
        assert is_refused(control, fd, fcntl.F_SETLK, fcntl.F_RDLCK, 14, 1)
        control(fd, fcntl.F_SETLK, fcntl.F_WRLCK, 15, 0)

    for fd in (mine, opened(second, "ranges")):
        join(in_child(lambda: contend(fd)))
    waiter = in_child(lambda: control(opened(second, "ranges"), fcntl.F_SETLKW, fcntl.F_WRLCK, 0, 0))
    os.close(opened(first, "ranges"))
    join(waiter)


def locks_of_open_files_last_until_the_last_close():
    def whole(fd):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def described(fd):
        control(fd, fcntl.F_OFD_SETLK, fcntl.F_WRLCK, 0, 1)

    for take in (whole, described):
        one, other, far = (opened(mount, take.__name__) for mount in (first, first, second))
        take(one)
        os.close(os.dup(one))
        assert is_refused(take, other) and is_refused(take, far)
        os.close(one)
        take(other)


def flock_needs_no_right_to_write():
    os.close(opened(first, "plain"))
    one, other = (os.open(f"{mount}/plain", os.O_RDONLY) for mount in (first, second))
    fcntl.flock(one, fcntl.LOCK_EX)
    assert is_refused(fcntl.flock, other, fcntl.LOCK_SH | fcntl.LOCK_NB)


def a_signal_ends_the_wait_for_a_lock():
    def ring(*_):
        raise TimeoutError

    holder, waiter = opened(first, "wait"), opened(second, "wait")
    fcntl.flock(holder, fcntl.LOCK_EX)
    signal.signal(signal.SIGALRM, ring)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        fcntl.flock(waiter, fcntl.LOCK_EX)
        raise AssertionError("two have the lock")
    except TimeoutError:
        fcntl.flock(holder, fcntl.LOCK_UN)
    fcntl.flock(opened(first, "wait"), fcntl.LOCK_EX | fcntl.LOCK_NB)


def appends_overwrite_nothing():
    def append(mount, letter):
        fd = opened(mount, "log", os.O_APPEND)
        for _ in range(200):
            os.write(fd, letter * 10)

    join(in_child(lambda: append(first, b"1")), in_child(lambda: append(second, b"2")))
    assert sorted(os.read(opened(first, "log"), 5000)) == sorted(b"12" * 2000)


def an_open_sees_what_was_closed_elsewhere():
    for text in (b"short", b"rather longer", b"tiny"):
        with open(f"{first}/note", "wb") as file:
            file.write(text)
        with open(f"{second}/note", "rb") as file:
            assert (os.fstat(file.fileno()).st_size, file.read()) == (len(text), text)


def a_reader_sees_a_write_to_what_was_read_ahead():
    writer, size = opened(first, "large"), 40 << 20
    os.ftruncate(writer, size)
    with open(f"{first}/large", "rb", buffering=0) as reader:
        for block in range(40):
            assert reader.read(1 << 20)[:2] == bytes([block, block])
            os.pwrite(writer, bytes([block + 1] * 2), (block + 1) << 20)
        assert (reader.read(), reader.read()) == (bytes([40, 40]), b"")


def sqlite_counts_right():
    def count(mount):
        database = sqlite3.connect(f"{mount}/counter.db", timeout=80, isolation_level=None)
        for _ in range(25):
            database.execute("update counter set n = n + 1")
            time.sleep(0.001)

    database = sqlite3.connect(f"{first}/counter.db", isolation_level=None)
    database.executescript("create table counter (n); insert into counter values (0)")
    database.close()
    join(*(in_child(lambda: count(mount)) for mount in (first, first, second)))
    assert sqlite3.connect(f"{second}/counter.db").execute("select n from counter").fetchall() == [(75,)]


ranges_conflict_between_processes_and_end_at_any_close()
locks_of_open_files_last_until_the_last_close()
flock_needs_no_right_to_write()
a_signal_ends_the_wait_for_a_lock()
appends_overwrite_nothing()
an_open_sees_what_was_closed_elsewhere()
a_reader_sees_a_write_to_what_was_read_ahead()
sqlite_counts_right()
