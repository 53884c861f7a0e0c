#!/usr/bin/env python3
"""Usage: races.py MOUNTED EXPORT SECOND

Uses a mount while the server's host or a second mount works on the same files.
"""

import collections
import concurrent.futures
import contextlib
import fcntl
import multiprocessing
import os
import pathlib
import sys
import time

mounted, export, second = sys.argv[1:]


def version(number):
    return bytes([65 + number % 26]) * (1000 + number % 26 * 500)


def replace_file(number):
    with open(f"{export}/draft", "wb") as file:
        file.write(version(number))
    os.rename(f"{export}/draft", f"{export}/replaced")


def replace_link(number):
    os.symlink(f"version{number % 2}", f"{export}/draft")
    os.rename(f"{export}/draft", f"{export}/current")


def keep_replacing(replace, stop):
    number = 0
    while not stop.is_set():
        number += 1
        replace(number)
        time.sleep(0.0002)


def read_versions(name):
    seen = collections.Counter()
    while seen.total() < 300 or len(seen) < 2:
        os.stat(f"{mounted}/{name}")
        with open(f"{mounted}/{name}", "rb") as file:
            text = file.read()
        assert text == version(text[0] - 65), f"{len(text)} bytes of {set(text)}"
        seen[text[0]] += 1


def a_name_that_is_being_replaced_opens_one_whole_version(name, replace):
    replace(0)
    stop = multiprocessing.Event()
    replacer = multiprocessing.Process(target=keep_replacing, args=(replace, stop), daemon=True)
    replacer.start()
    read_versions(name)
    with concurrent.futures.ThreadPoolExecutor() as threads:
        list(threads.map(read_versions, [name] * 3))
    stop.set()
    replacer.join()


def line(letter, number):
    """Up to what diod's msize holds."""
    return letter * (60_000 if number % 50 == 0 else 99) + b"\n"


def append_lines(mount, letter, flags):
    fd = os.open(f"{mount}/log", flags | os.O_CREAT)
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
    for number in range(1000):
        os.write(fd, line(letter, number))
    os.close(fd)


def appends_stay_whole():
    writers = [
        (mounted, b"1", os.O_WRONLY | os.O_APPEND),
        (second, b"2", os.O_RDWR | os.O_APPEND),
        (export, b"3", os.O_WRONLY),
    ]
    # Earlier kernels keep a file that is not opened for appending in their cache.
    if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 6):
        writers.append((second, b"4", os.O_WRONLY))
    with concurrent.futures.ThreadPoolExecutor() as threads:
        list(threads.map(lambda writer: append_lines(*writer), writers))
    expected = [line(letter, number) for _, letter, _ in writers for number in range(1000)]
    with open(f"{export}/log", "rb") as log:
        assert sorted(log) == sorted(expected), "lines are torn"


def links_show_one_inode_even_beside_a_stale_name():
    with open(f"{mounted}/old", "wb") as held:
        number = os.fstat(held.fileno()).st_ino
        os.rename(f"{export}/old", f"{export}/new")
        os.link(f"{mounted}/new", f"{mounted}/link")
        listed = {entry.name: entry.inode() for entry in os.scandir(mounted)}
        for name in "new", "link":
            assert os.stat(f"{mounted}/{name}").st_ino == listed[name] == number


def a_lost_name_never_leads_to_its_link():
    gone, kept = pathlib.Path(export, "gone"), pathlib.Path(export, "kept")
    gone.write_text("precious")
    kept.hardlink_to(gone)
    os.stat(f"{mounted}/gone")
    os.stat(f"{mounted}/kept")
    gone.unlink()
    pathlib.Path(mounted, "gone").write_text("new")
    assert (gone.read_text(), kept.read_text()) == ("new", "precious")


def a_working_directory_never_becomes_its_successor(name, take_away):
    """The name has been replaced before, and the newcomer may get the old inode number."""
    place = pathlib.Path(export, name)
    place.mkdir()
    os.listdir(f"{mounted}/{name}")
    place.rename(f"{place}-first")
    place.mkdir()
    os.listdir(f"{mounted}/{name}")
    with contextlib.chdir(f"{mounted}/{name}"):
        take_away(place)
        place.mkdir()
        (place / "precious").touch()
        with contextlib.suppress(OSError):
            assert os.listdir() == []
        with contextlib.suppress(OSError):
            os.unlink("precious")
    assert (place / "precious").exists()


for number in range(2):
    with open(f"{export}/version{number}", "wb") as file:
        file.write(version(number))
a_name_that_is_being_replaced_opens_one_whole_version("replaced", replace_file)
a_name_that_is_being_replaced_opens_one_whole_version("current", replace_link)
appends_stay_whole()
links_show_one_inode_even_beside_a_stale_name()
a_lost_name_never_leads_to_its_link()
a_working_directory_never_becomes_its_successor("moved", lambda place: place.rename(f"{place}-second"))
a_working_directory_never_becomes_its_successor("removed", pathlib.Path.rmdir)
