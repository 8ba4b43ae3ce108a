"""Preparing a folder of 12-megapixel photographs, and the time until an action shows."""

import os
import resource
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import PIL.Image

import napari_clusterseg as cs
from tests.benchmarks.harness import duration, machine, markdown, megabytes, parser

SIZE = 4032, 3024
N_DISTINCT = 20  # photographs; the other files are links to these
GRAIN = 4  # grey levels of noise, which make a JPEG as large as a camera's
CLASSES = [f"class {n}" for n in range(8)]


def fill(folder, data, count):
    folder.mkdir(parents=True, exist_ok=True)
    sources = sorted((data / "bsds/images/val").glob("*.jpg"))[:N_DISTINCT]
    grain = np.random.default_rng(0).normal(0, GRAIN, (*SIZE[::-1], 1)).astype(np.int16)
    for at in range(count):
        if (path := folder / f"{at}.jpg").exists():
            continue
        if at < N_DISTINCT:
            with PIL.Image.open(sources[at]) as source:
                pixels = (source.resize(SIZE) + grain).clip(0, 255).astype(np.uint8)
            PIL.Image.fromarray(pixels).save(path, quality=90)
        else:
            os.link(folder / f"{at % N_DISTINCT}.jpg", path)


class Times(dict):
    @contextmanager
    def of(self, name):
        started = time.perf_counter(), time.process_time()
        yield
        taken = np.subtract((time.perf_counter(), time.process_time()), started)
        self.setdefault(name, []).append(taken)


def work(project, times, n_answers):
    rng, question = np.random.default_rng(0), project.question()
    for _ in range(n_answers):
        with times.of("An answer, and the next question with its labels and look-alikes"):
            project.answer(question, rng.choice(CLASSES))
            question = project.question()
            project.labels(question.image, small=True)
            for region in (question, *question.look_alikes):
                project.preview(region.image)[region.small]
    for name in project.names[:3]:
        with times.of("The first labels of an image at full size"):
            project.labels(name)
        for at in range(200, 2600, 400):
            with times.of("A stroke, and the labels at full size"):
                project.paint(name, np.full((20, 400), 2), origin=(at, at))
                project.labels(name)
            with times.of("A click on a region, and the labels at full size"):
                project.assign(project.region_at(name, (at, 3000), 2), 3)
                project.labels(name)
        with times.of("Marking an image done"):
            project.mark_done(name)
        with times.of("Finding the least certain image"):
            project.least_certain()


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--images", type=int, default=1000)
    arguments.add_argument("--answers", type=int, default=100)
    arguments.add_argument("--scratch", type=Path, help="a folder in which photographs are kept")
    options, times = arguments.parse_args(), Times()
    with tempfile.TemporaryDirectory() as temporary:
        path, folder = Path(temporary) / "project", (options.scratch or Path(temporary)) / "photos"
        fill(folder, options.data, options.images)
        with times.of(f"Preparing {len(list(folder.iterdir())):,} photographs"):
            with times.of("The first question"):
                project = cs.Project.create(path, folder, CLASSES, hurry=True)
                project.question()
            project.wait()
        work(project, times, options.answers)
        with times.of("Reopening, until the next question"), cs.Project.open(path) as again:
            again.question()
        on_disk = sum(file.stat().st_size for file in path.rglob("*"))
        each = (folder / "0.jpg").stat().st_size
    rows = [
        [name, *map(duration, [*np.median(taken, axis=0), np.max(taken, axis=0)[0]])]
        for name, taken in times.items()
    ]
    print(markdown(["", "Median", "Median, CPU", "Slowest"], rows))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # as Linux counts
    print(f"\nPeak memory {megabytes(peak)}; the project takes {megabytes(on_disk)} on disk.")
    print(f"A photograph takes {megabytes(each)}. {machine()}")


if __name__ == "__main__":
    main()
