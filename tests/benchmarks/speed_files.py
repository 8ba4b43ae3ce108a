"""The command line: its start-up, one small image, and a folder of 200."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tifffile

import napari_clusterseg as cs
from napari_clusterseg import cache, samples
from tests.benchmarks.harness import markdown

N_IMAGES = 200
METHOD = "c-kpcm-nls"


def command_seconds(*words, clear=None, repeats=3):
    """From process start to exit, at best. A first run fills the caches."""
    times = []
    for _ in range(repeats + 1):
        if clear:
            shutil.rmtree(clear, ignore_errors=True)
        started = time.perf_counter()
        call = [sys.executable, "-m", "napari_clusterseg.cli", *map(str, words)]
        subprocess.run(call, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)
    return min(times[1:])


def python_seconds(images):
    cs.segment(images[0], METHOD)
    cache.clear()
    started = time.perf_counter()
    for image in images:
        cs.segment(image, METHOD)
    return time.perf_counter() - started


def rows():
    """The "peer" is the time allowed, so each target is a ratio of 1."""
    clean = samples.phantom().image
    images = [cs.add_noise(clean, gaussian_variance=0.01, seed=seed) for seed in range(N_IMAGES)]
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch, "images"), Path(scratch, "out")
        folder.mkdir()
        for number, image in enumerate(images):
            tifffile.imwrite(folder / f"{number}.tif", image)
        yield "`clusterseg --help`", "0.4 s", command_seconds("--help"), 0.4, 1
        one = command_seconds("segment", METHOD, folder / "0.tif", "-o", out / "0.tif", clear=out)
        yield "One 256² image from the command line", "1.5 s", one, 1.5, 1
        whole = command_seconds("segment", METHOD, folder, "-o", out, clear=out, repeats=2)
        allowed = 1.3 * python_seconds(images) + one
        peer = "1.3 times their Python times, plus one start-up"
        yield f"A folder of {N_IMAGES} such images", peer, whole, allowed, 1


if __name__ == "__main__":
    table = [(work, f"{ours:.2f}", f"{most:.2f}", why) for work, why, ours, most, _ in rows()]
    print(markdown(["Work", "Seconds", "Target (s)", "Target"], table))
