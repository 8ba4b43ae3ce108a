from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from napari_clusterseg.methods.nystrom.solver import (
    Spectrum,
    _grid_seeds,
    _move_to_means,
    center_distances,
    kernel_error,
    minimum_error_landmarks,
)

spectrum_of = partial(Spectrum.of, floor=0.01, damping=0)


def exact(points):
    return np.exp(-cdist(points, points, "sqeuclidean") / 2)


@pytest.fixture
def blobs():
    rng = np.random.default_rng(0)
    return np.repeat([[0, 0], [5, 0], [0, 5]], 20, axis=0) + rng.normal(0, 0.6, (60, 2))


def test_with_every_point_a_landmark_the_spectrum_is_exact(blobs):
    roots = np.sqrt(exact(blobs).sum(axis=1))
    values, vectors = np.linalg.eigh(exact(blobs) / np.outer(roots, roots))
    spectrum = spectrum_of(blobs, np.ones(60), blobs)
    assert_allclose(spectrum.values[:8], values[::-1][:8], atol=1e-4)
    assert_allclose(np.abs(spectrum.vectors[:, :3].T @ vectors[:, :-4:-1]), np.eye(3), atol=0.02)
    assert kernel_error(blobs, blobs) < 1e-5


def test_a_weight_counts_as_that_many_copies(blobs):
    copies = np.arange(60) % 3 + 1
    weighted = spectrum_of(blobs, copies, blobs[::4])
    repeated = spectrum_of(blobs.repeat(copies, axis=0), np.ones(copies.sum()), blobs[::4])
    assert_allclose(weighted.values, repeated.values, atol=1e-9)


def test_the_extension_gives_the_samples_labels_and_reaches_far_points(blobs):
    labels, extension, centers = spectrum_of(blobs, np.ones(60), blobs[::4]).clusters(3)
    assert_array_equal(labels, labels[::20].repeat(20))
    assert len(set(labels)) == 3
    points = np.vstack([blobs, [500, 0]])
    nearest = center_distances(points.T, blobs[::4], extension, centers).argmin(axis=0)
    assert_array_equal(nearest, [*labels, labels[20]])


def test_distances_to_the_centres_are_those_of_the_unit_rows(blobs):
    _, extension, centers = spectrum_of(blobs, np.ones(60), blobs[::4]).clusters(3)
    rows = exact(blobs)[:, ::4] @ extension
    expected = cdist(centers, rows / np.linalg.norm(rows, axis=1, keepdims=True), "sqeuclidean")
    assert_allclose(center_distances(blobs.T, blobs[::4], extension, centers), expected, atol=1e-8)


def test_a_singular_kernel_gives_fewer_clusters(blobs):
    labels, extension, _ = spectrum_of(blobs * 1e-6, np.ones(60), blobs * 1e-6).clusters(4)
    assert np.isfinite(extension).all()
    assert not labels.any()


def test_a_round_of_landmarks_follows_its_equations():
    rng = np.random.default_rng(1)
    points = (rng.random((300, 5)) * [30, 200, 200, 80, 80]).astype(np.float32)
    start, owners = points[:9].copy(), rng.integers(9, size=300).astype(np.int32)
    distances = cdist(points[:, :3], start[:, :3]) + cdist(points[:, 3:], start[:, 3:])
    distances[cdist(points[:, :3], start[:, :3], "chebyshev") > 40] = np.inf
    expected = np.where(np.isfinite(distances).any(axis=1), distances.argmin(axis=1), owners)
    means = np.array([points[expected == each].mean(axis=0) for each in range(9)])
    moves = [np.linalg.norm(part, axis=1) for part in np.hsplit(means - start, [3])]

    moved = _move_to_means(np.ascontiguousarray(points.T), owners, start)
    assert_array_equal(owners, expected)
    assert_allclose(start, means, rtol=1e-5)
    assert moved == pytest.approx(np.sum(moves) / 9, rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((1, 107, 161), 96), ((1, 1, 500), 100), ((20, 20, 20), 100), ((1, 2, 2), 4)],
)
def test_the_grid_has_about_as_many_cells_as_asked(shape, expected):
    points = np.insert(np.argwhere(np.ones(shape)), 3, 0, axis=1).astype(np.float32)
    found, *_ = minimum_error_landmarks(
        points, np.zeros(len(points)), np.ones(3), count=100, max_iter=1
    )
    assert len(np.unique(found, axis=0)) == expected


def test_a_landmark_starts_on_the_flattest_of_the_nine_pixels_in_its_cells_middle():
    gradients = np.random.default_rng(0).random((20, 20))
    places = np.argwhere(np.ones((1, 20, 20))).astype(np.float32)
    seeds, _, _ = _grid_seeds(places, gradients.ravel(), np.ones(3), 4)
    flattest = [gradients[y - 1 : y + 2, x - 1 : x + 2].min() for y in (5, 15) for x in (5, 15)]
    assert gradients.flat[seeds].tolist() == flattest
