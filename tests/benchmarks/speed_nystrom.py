"""Nyström beside scikit-learn's, its answer to another count, and its memory at 16 megapixels."""

import timeit

import numpy as np
from skimage import data
from skimage.color import rgb2lab
from sklearn.cluster import KMeans
from sklearn.kernel_approximation import Nystroem

import napari_clusterseg as cs
from tests.benchmarks.harness import markdown, peak_bytes, seconds

PICTURE = np.ascontiguousarray(data.coffee()[:321, :481])


def peer(picture):
    places = np.indices(picture.shape[:2]).reshape(2, -1).T
    colours = 2.55 * rgb2lab(picture).reshape(-1, 3)
    features = np.hstack([places / (0.3 * np.sqrt(len(places))), colours / 40])
    mapped = Nystroem(gamma=0.5, n_components=100, random_state=0).fit_transform(features)
    return KMeans(5, random_state=0).fit_predict(mapped)


def rows():
    ours = seconds(lambda: cs.segment(PICTURE, "nystrom"))
    theirs = seconds(lambda: peer(PICTURE), repeats=3)
    yield "Nyström, 481x321", "scikit-learn Nystroem with KMeans", ours, theirs, 15


def main():
    ((work, against, ours, theirs, target),) = rows()
    table = [
        [f"{work}, beside {against}", f"{ours * 1e3:.0f} ms, {theirs / ours:.0f}x", f"{target}x"]
    ]
    counts = iter(range(2, 13))
    cs.segment(PICTURE, "nystrom")
    times = timeit.repeat(
        lambda: cs.segment(PICTURE, "nystrom", n_clusters=next(counts)), number=1, repeat=11
    )
    table.append(["Another count, 2 to 12, the slowest", f"{max(times) * 1e3:.0f} ms", "50 ms"])
    large = np.tile(data.astronaut(), (8, 8, 1))
    for aim in ("regions", "classes"):
        extra = (
            peak_bytes(lambda aim=aim: cs.segment(large, "nystrom", aim=aim)) - large[..., 0].size
        )
        table.append(
            [f"4096x4096 RGB, {aim}, beyond input and output", f"{extra / 1e6:.0f} MB", "200 MB"]
        )
    print(markdown(["Work", "Measured", "Target"], table))


if __name__ == "__main__":
    main()
