"""The program that the benchmarks measure, and how their rounds are summed up."""

import statistics
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target/release/softrdma"


def program(given: Path | None = None) -> Path:
    """The one that is given, or else a new release build."""
    if given is None:
        subprocess.check_call(["cargo", "build", "--release", "--quiet"], cwd=ROOT)
    return (given or RELEASE).resolve()


def spread(figures: list[float], lower_is_better: bool = False) -> str:
    """Best (median, worst)."""
    best, worst = (min, max) if lower_is_better else (max, min)
    return f"{best(figures):.3g} ({statistics.median(figures):.3g}, {worst(figures):.3g})"
