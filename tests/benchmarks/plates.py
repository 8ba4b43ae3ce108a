"""What each file of a folder costs, and whether that grows with the folder.

python -m tests.benchmarks.plates [N_FILES ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile

from tests.benchmarks.harness import command, duration, markdown, megabytes

_SIDE = 64


def write_plate(folder, count):
    """Noisy fields of nine discs, and their labels."""
    y, x = np.indices((_SIDE, _SIDE))
    discs = (np.hypot(y % 21 - 10, x % 21 - 10) < 6) * (1 + y // 21 * 3 + x // 21)
    rng = np.random.default_rng(0)
    (folder / "images").mkdir()
    (folder / "masks").mkdir()
    for well in range(count):
        image = 60 + 100 * (discs > 0) + rng.normal(0, 10, discs.shape)
        tifffile.imwrite(folder / f"images/{well}.tif", image.astype(np.uint8))
        tifffile.imwrite(folder / f"masks/{well}.tif", discs.astype(np.uint8))


def rows(count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_plate(folder, count)
        images = folder / "images"
        calls = {
            "segment c-kpcm-nls": ["segment", "c-kpcm-nls", images, "-o", folder / "classes"],
            "objects": ["objects", images, "-o", folder / "objects"],
            "objects, resumed": ["objects", images, "-o", folder / "objects"],
            "measure": ["measure", folder / "masks", images, "-o", folder / "measured.csv"],
        }
        for title, words in calls.items():
            used = command(*words)
            each = (duration(taken / count) for taken in (used.wall, used.cpu))
            yield title, f"{count:,}", *each, megabytes(used.peak_bytes)


if __name__ == "__main__":
    counts = [*map(int, sys.argv[1:])] or [200, 2000]
    header = ["Command", f"Files of {_SIDE}²", "Time a file", "CPU a file", "Peak memory"]
    print(markdown(header, [row for count in counts for row in rows(count)]))
