"""Timing, memory and table printing, shared by the benchmarks."""

import argparse
import time
import tracemalloc
from pathlib import Path

from napari_clusterseg import cache
from tests.benchmarks.datasets import DEFAULT_FOLDER


def parser(description):
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("data", nargs="?", type=Path, default=DEFAULT_FOLDER)
    return arguments


def seconds(work, repeats=5):
    """The best of several warm calls, none of them answered by the cache."""
    work()
    times = []
    for _ in range(repeats):
        cache.clear()
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def peak_bytes(work):
    """The most that NumPy and Python held at once during a warm call."""
    work()
    cache.clear()
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
