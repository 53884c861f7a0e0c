"""Measures softrdma and its peers in turn, and writes the tables and the chart of docs/performance.md.

Needs root, for network namespaces of its own, and an idle machine. That page lists the packages.
"""

import argparse
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from . import chart, comparisons, ipoib, iser, network, ninep, rsockets, scale
from .record import Record
from .rig import ROOT, Failure, Rig
from .table import Figure, Results, Run, Samples, Table

PAGE = ROOT / "docs/performance.md"
RECORD, CHART = PAGE.with_suffix(".json"), PAGE.with_suffix(".svg")
# Each group has all its rounds, and is written, before the next starts. The guest is last, so that it disturbs nothing.
GROUPS = [
    [comparisons.TARGETS, iser.TABLE, ninep.TABLE, ipoib.TABLE],
    [comparisons.OTHERS, rsockets.TABLE, scale.COSTS, scale.GROWTH],
    [network.ALONE, network.TOGETHER],
    [chart.TABLE],
    [comparisons.EMULATED],
]
# A run that hangs would otherwise cost its timeout in every round.
MOST_FAILURES = 2
TABLES = [table for group in GROUPS for table in group]


def chosen(tables: Sequence[Table], wishes: Sequence[str]) -> list[Table]:
    """With only the rows whose names start with a wish."""
    narrowed = (
        Table(table.name, table.header, [row for row in table.rows if table.path(row).startswith(tuple(wishes))])
        for table in tables
    )
    return [table for table in narrowed if table.rows]


def attempt(run: Run, rig: Rig, figures: Sequence[Figure]) -> dict[Figure, float]:
    try:
        found = run.measure(rig)
        # Under emulation, perftest sometimes prints inf.
        if not all(math.isfinite(found[figure.name]) for figure in figures):
            raise Failure(f"a figure is not finite: {found}")
        return {figure: float(f"{found[figure.name]:.5g}") for figure in figures}
    except (Failure, OSError, subprocess.SubprocessError, LookupError, ValueError) as error:
        print(f"failed: {run!r}: {error}", file=sys.stderr)
        return {}


def measure(rig: Rig, tables: Sequence[Table], rounds: int) -> Results:
    runs: dict[Run, dict[Figure, Samples]] = defaultdict(dict)
    for table in tables:
        for row in table.rows:
            for figure in row.figures():
                runs[figure.run][figure] = []
    for number in range(1, rounds + 1):
        start = time.monotonic()
        for run, figures in runs.items():
            is_hopeless = all(samples.count(None) >= MOST_FAILURES for samples in figures.values())
            found = {} if is_hopeless else attempt(run, rig, list(figures))
            for figure, samples in figures.items():
                samples.append(found.get(figure))
        names = ", ".join(table.name for table in tables)
        print(f"{names}: round {number} of {rounds} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return {figure: samples for figures in runs.values() for figure, samples in figures.items()}


def publish(fresh: Record) -> None:
    record = Record.read(RECORD)
    record.rows.update(fresh.rows)
    record.write(RECORD)
    text = PAGE.read_text()
    for table in (table for table in TABLES if table is not chart.TABLE):
        start, end = f"<!-- bench/all {table.name} -->\n", "\n<!-- end -->"
        text, count = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{record.markdown(table)}\n{end}", text, flags=re.DOTALL)
        if count != 1:
            sys.exit(f"{PAGE} needs the line {start.strip()} once, and {end.strip()} after it")
    PAGE.write_text(text)
    chart.draw(record, CHART)


def parse(default: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(table.name for table in TABLES) + "; or the start of a name from --list"
    parser.add_argument("wishes", nargs="*", default=default, metavar="TABLE[/ROW]", help=names)
    parser.add_argument("--rounds", type=int, default=5, choices=range(1, 100), metavar="N", help="(default 5)")
    parser.add_argument("--softrdma", type=Path, metavar="FILE", help="the program, in place of a new release build")
    parser.add_argument("--print-only", action="store_true", help="leave docs/ as it is")
    parser.add_argument("--list", action="store_true", help="name the rows, and measure nothing")
    options = parser.parse_args()
    for wish in options.wishes:
        if not chosen(TABLES, [wish]):
            parser.error(f"no row's name starts with {wish}")
    if options.softrdma and not os.access(options.softrdma, os.X_OK):
        parser.error(f"{options.softrdma} is not a program")
    if os.geteuid() != 0 and not options.list:
        parser.error("making network namespaces needs root")
    return options


def build() -> Path:
    """Cargo says where the program is, since its settings can move it."""
    command = ["cargo", "build", "--release", "--locked", "--quiet", "--package", "softrdma-cli"]
    cargo = subprocess.run([*command, "--message-format", "json-render-diagnostics"], cwd=ROOT, stdout=subprocess.PIPE)
    if cargo.returncode:
        sys.exit("the release build has failed")
    [program] = filter(None, (json.loads(line).get("executable") for line in cargo.stdout.splitlines()))
    return Path(program)


def main(*default: str) -> None:
    options = parse(default or [""])
    if options.list:
        print("\n".join(table.path(row) for table in chosen(TABLES, options.wishes) for row in table.rows))
        return
    # So that the namespaces and servers are removed.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    failures = 0
    with Rig((options.softrdma or build()).resolve()) as rig:
        for tables in filter(None, (chosen(group, options.wishes) for group in GROUPS)):
            results, record = measure(rig, tables, options.rounds), Record()
            failures += sum(samples.count(None) for samples in results.values())
            for table in tables:
                for row in table.rows:
                    record.add(table, row, results)
                print(record.markdown(table), end="\n\n", flush=True)
            if not options.print_only:
                publish(record)
    if failures:
        sys.exit(f"{failures} of the figures are missing, because their runs failed")
