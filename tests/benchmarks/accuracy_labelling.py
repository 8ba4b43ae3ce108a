"""Pixels labelled rightly after 30 and 100 answers, each the majority class of its region."""

import shutil
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.cluster import KMeans
from sklearn.ensemble import RandomForestClassifier

import napari_clusterseg as cs
from napari_clusterseg.workflows.projects import pool
from tests.benchmarks import strokes
from tests.benchmarks.datasets import read
from tests.benchmarks.harness import markdown, parser

SETS = {  # Each one's folder, and its class ids from its stored truth. 0 is not scored.
    "camvid": ("photographs", lambda truth: truth),
    "wbc1": ("microscopy", lambda truth: truth // 127 + 1),
    "superalloy_sem": ("microscopy", lambda truth: truth + 1),
    "monuseg": ("microscopy", lambda truth: (truth > 0) + 1),
    "brainweb_1.5T": ("microscopy", lambda truth: np.minimum(truth, 4) + 1),
}
PARTS = {"all": slice(None), "tuning": slice(0, None, 2), "held-out": slice(1, None, 2)}
COUNTS = 30, 100
EARLY_COUNTS, N_SEEDS = (pool._Tuned.n_clusters, 30), 3  # where the solver can make a difference
FOREST_PIXELS = 200  # of each answer
SCORED_STRIDE = 13  # The forest predicts only every so many pixels.


def copy_part(data, name, part, target):
    """The truth of each image that is copied."""
    kind, as_classes = SETS[name]
    truths = {path.stem: path for path in (data / kind / name / "truth").iterdir()}
    paths = sorted((data / kind / name / "images").iterdir())[PARTS[part]]
    target.mkdir(parents=True, exist_ok=True)
    for path in paths:
        shutil.copy2(path, target)
    return {path.name: as_classes(read(truths[path.stem])).astype(int) for path in paths}


def scores(labels, truths):
    """Pixel accuracy, and the mean IoU of the classes, in percent."""
    found, wanted = (np.concatenate([each.ravel() for each in side]) for side in (labels, truths))
    count = wanted.max() + 1
    table = np.bincount(wanted * count + found, minlength=count**2).reshape(count, count)
    table[0] = 0
    hits, unions = table.diagonal(), table.sum(axis=0) + table.sum(axis=1) - table.diagonal()
    return 100 * hits.sum() / table.sum(), 100 * np.mean(hits[1:] / np.maximum(unions[1:], 1))


def answer_all(project, truths, counts):
    """The scores at each count, and the answers. A region with no truth is passed over."""
    answers, found = [], []
    for count in range(1, counts[-1] + 1):
        question = project.question()
        votes = np.bincount(truths[question.image][question.region], minlength=2)[1:]
        label = int(votes.argmax()) + 1 if votes.any() else None
        project.answer(question, label)
        answers.append((question.image, question.region, label))
        if count in counts:
            found.append(scores(map(project.labels, truths), truths.values()))
    return found, answers


def forest(folder, truths, answers):
    """scikit-image's trainable segmentation, given the same regions and the height in the frame."""
    rng, scored, taught = np.random.default_rng(0), [], {}
    for name in truths:
        features = strokes.peer_features(read(folder / name))
        heights = np.indices(features.shape[:2])[0] / len(features)
        rows = np.dstack([features, heights]).reshape(heights.size, -1).astype(np.float32)
        scored.append(rows[::SCORED_STRIDE].copy())
        for at, (image, region, label) in enumerate(answers):
            if image == name and label:
                taught[at] = rows[rng.choice(np.flatnonzero(region), FOREST_PIXELS)]
    wanted = [truth.ravel()[::SCORED_STRIDE] for truth in truths.values()]
    for count in COUNTS:
        used = [at for at in taught if at < count]
        classes = np.repeat([answers[at][2] for at in used], FOREST_PIXELS)
        model = RandomForestClassifier(50, max_samples=0.5, random_state=0)
        model.fit(np.vstack([taught[at] for at in used]), classes)
        yield scores(map(model.predict, scored), wanted)


def run(scratch, truths, view, counts):
    """The cache outlasts the project, so that a further run is quick."""
    path, kept = scratch / "project", scratch / f"cache-{view}"
    names = [f"class {n}" for n in range(max(truth.max() for truth in truths.values()))]
    cs.Project.create(path, scratch / "images", names, view == "learned").close()
    if kept.exists():
        shutil.copytree(kept, path / "cache", dirs_exist_ok=True)
    with cs.Project.open(path) as project:
        found = answer_all(project, truths, counts)
    shutil.copytree(path / "cache", kept, dirs_exist_ok=True)
    shutil.rmtree(path)
    return found


def by_klrmc(seed):
    return partial(cs.methods.KLRMC, seed=seed)


def beside_the_forest(scratch, truths, view, seed):
    with mock.patch.object(pool, "KLRMC", by_klrmc(seed)):
        found, answers = run(scratch, truths, view, COUNTS)
    yield view, found
    if view == "plain":
        yield "random forest", list(forest(scratch / "images", truths, answers))


def by_kmeans(seed, points, views, progress):
    return KMeans(pool._Tuned.n_clusters, n_init=7, random_state=seed).fit_predict(points)


def beside_kmeans(scratch, truths, view, first_seed):
    """k-means gets the same features, and as many starts as the solver's own last step."""
    for title, name, stand_in in (
        ("k-LRMC", "KLRMC", by_klrmc),
        ("k-means", "cluster", lambda seed: partial(by_kmeans, seed)),
    ):
        found = []
        for seed in range(first_seed, first_seed + N_SEEDS):
            with mock.patch.object(pool, name, stand_in(seed)):
                found.append(run(scratch, truths, view, EARLY_COUNTS)[0])
        yield f"{view}, {title}", np.mean(found, axis=0)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--sets", nargs="+", default=list(SETS))
    arguments.add_argument("--part", default="all", choices=list(PARTS))
    arguments.add_argument("--views", nargs="+", default=["plain", "learned"])
    arguments.add_argument("--solver", action="store_true", help="compare k-LRMC with k-means")
    arguments.add_argument("--seed", type=int, default=0, help="the solver's, for other questions")
    arguments.add_argument("--scratch", type=Path, help="a folder in which caches are kept")
    options, rows = arguments.parse_args(), []
    measure, counts = (
        (beside_kmeans, EARLY_COUNTS) if options.solver else (beside_the_forest, COUNTS)
    )
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.sets:
            scratch = (options.scratch or Path(temporary)) / name / options.part
            truths = copy_part(options.data, name, options.part, scratch / "images")
            for view in options.views:
                for way, found in measure(scratch, truths, view, options.seed):
                    rows.append([name, way, *(f"{a:.1f} / {b:.0f}" for a, b in found)])
    print(markdown(["Set", "", *(f"{count} answers" for count in counts)], rows))


if __name__ == "__main__":
    main()
