"""Timing, memory and table printing, shared by the benchmarks."""

import argparse
import os
import platform
import re
import subprocess
import sys
import timeit
import tracemalloc
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import psutil

from napari_clusterseg.core import cache
from napari_clusterseg.core.threads import n_threads
from tests.benchmarks.datasets import DEFAULT_FOLDER

PAGE = Path(__file__).parents[2] / "docs/performance.md"


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", nargs="?", type=Path, default=DEFAULT_FOLDER)
    return arguments


def once(work):
    """The seconds of one call that the cache does not answer."""
    cache.clear()
    started = timeit.default_timer()
    work()
    return timeit.default_timer() - started


def seconds(work, repeats=5):
    """The best of several warm calls."""
    work()
    return min(once(work) for _ in range(repeats))


def traced(work):
    """The most bytes that NumPy, numba and Python held at once during one call."""
    cache.clear()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_bytes(work):
    work()
    return traced(work)


class Usage(NamedTuple):
    wall: float
    cpu: float
    peak_bytes: int


def command(*words, env=None):
    """What `clusterseg` uses from process start to exit."""
    call = [sys.executable, "-m", "napari_clusterseg.cli", *map(str, words)]
    started = timeit.default_timer()
    with subprocess.Popen(call, stdout=subprocess.DEVNULL, env=env) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), call)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(timeit.default_timer() - started, usage.ru_utime + usage.ru_stime, peak)


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def duration(taken):
    return f"{taken:.2f} s" if taken >= 1 else f"{1e3 * taken:.{1 if taken < 0.02 else 0}f} ms"


def megabytes(size):
    return f"{size / 1e6:,.0f} MB"


def verdict(is_met):
    return "met" if is_met else "**missed**"


def under(what, measured, limit, shown=duration):
    """A row of `limits_table`."""
    return what, shown(measured), shown(limit), verdict(measured <= limit)


def limits_table(rows):
    return markdown(["Measure", "Ours", "Limit", ""], rows)


def machine():
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    packages = "numpy", "numba", "scipy", "scikit-image", "scikit-learn", "napari"
    return (
        f"{n_threads()} cores of {named[1] if named else platform.processor()} "
        f"({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()};\n"
        + ", ".join(f"{name} {version(name)}" for name in packages)
        + "."
    )


def without_targets(figures):
    """The manual gives the figures alone."""
    lines = figures.splitlines()
    rows = {at: line[2:-2].split(" | ") for at, line in enumerate(lines) if line.startswith("| ")}
    header = next(iter(rows.values()), [])
    kept = [at for at, name in enumerate(header) if name not in ("Target", "Limit", "")]
    for at, cells in rows.items():
        lines[at] = f"| {' | '.join(cells[place] for place in kept)} |"
    return "\n".join(lines)


def publish(name, figures, write):
    """Print the figures and, if asked, put them between the page's two marks of this name."""
    print(figures, end="\n\n", flush=True)
    if write:
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        before, rest = PAGE.read_text("utf-8").split(opening)
        _, after = rest.split(closing)
        PAGE.write_text(
            f"{before}{opening}\n\n{without_targets(figures)}\n\n{closing}{after}", "utf-8"
        )
