"""Each method beside the library that a user would otherwise reach for."""

import itertools
import timeit
import warnings
from functools import partial
from importlib.util import find_spec
from unittest import mock

import cv2
import numpy as np
import skfuzzy
from scipy import ndimage
from skimage import color, filters, graph, metrics, restoration, segmentation
from sklearn.cluster import KMeans
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics import rand_score
from threadpoolctl import threadpool_limits

import napari_clusterseg as cs
from napari_clusterseg import methods
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.progress import silent
from napari_clusterseg.core.threads import n_threads
from napari_clusterseg.methods.lkhr import solver
from napari_clusterseg.methods.multiview.views import prepare
from napari_clusterseg.prepare.denoising import non_local_means
from napari_clusterseg.prepare.superpixels import Superpixels, grid_steps, smoothed
from napari_clusterseg.prepare.views import Canvas, fit_preprocessing
from napari_clusterseg.samples import SAMPLES
from napari_clusterseg.workflows.cluster import as_views
from tests.benchmarks import literal_lkhr, strokes
from tests.benchmarks.accuracy_objects import watersheds
from tests.benchmarks.accuracy_tables import shuffled, spectral
from tests.benchmarks.harness import duration, markdown, once, seconds, verdict
from tests.benchmarks.speed import inputs
from tests.methods.cmeans.pictures import discs, patchwork

SIDE = 1024
NOISE = 0.1
N_SUPERPIXELS = 400


def noisy(picture):
    return cs.add_noise(picture, gaussian_variance=NOISE**2)


def denoise_and_cluster(image, count):
    colour = {"channel_axis": -1} if image.ndim == 3 else {}
    scaled = image / np.float32(255)
    denoised = restoration.denoise_nl_means(scaled, 5, 5, NOISE, sigma=NOISE, **colour)
    return KMeans(count, random_state=0).fit_predict(denoised.reshape(SIDE**2, -1))


def pixel_methods():
    def ours(image, method, count=3):
        return seconds(partial(cs.segment, image, method, n_clusters=count))

    grey, rgb = (noisy(patchwork(3, n_channels, size=SIDE)[0]) for n_channels in (1, 3))
    values = grey.reshape(1, -1) / 255
    fuzzy = once(lambda: skfuzzy.cmeans(values, 3, 2, 1e-4 * SIDE, 200, seed=0))
    crisp = seconds(lambda: KMeans(3, random_state=0).fit_predict(values.T))
    fcm = ours(grey, "fcm")
    yield "FCM, 1024² grey", "scikit-fuzzy `cmeans`", fcm, fuzzy, 400
    yield "FCM, 1024² grey", "scikit-learn `KMeans`", fcm, crisp, 5

    # Objects of unequal brightness take the default's other path.
    objects = discs(100, 24, SIDE)[1] * np.linspace(0.4, 0.8, SIDE) + 0.1
    cases = ("grey", grey, 3), ("RGB", rgb, 3), ("nuclei", noisy((255 * objects).astype("u1")), 2)
    for kind, image, count in cases:
        theirs = seconds(partial(denoise_and_cluster, image, count), repeats=2)
        peer = "scikit-image non-local means, then `KMeans`"
        yield f"C-KPCM-NLS, 1024² {kind}", peer, ours(image, "c-kpcm-nls", count), theirs, 10

    planes = (grey / np.float32(255))[None, None]
    denoising = seconds(lambda: non_local_means(planes, NOISE, (0, 5, 5)))
    theirs = seconds(lambda: cv2.fastNlMeansDenoising(grey, None, 255 * NOISE, 5, 11))
    yield "Non-local means, 1024² grey", "OpenCV `fastNlMeansDenoising`", denoising, theirs, 2

    for name in ("flicm", "kfcm-s1", "kfcm-s2", "kgfcm-s1", "kgfcm-s2"):
        work = f"{methods.resolve(name).title}, 1024² grey"
        yield work, "scikit-fuzzy `cmeans`", ours(grey, name), fuzzy, 10


def many_channels():
    """Six classes, each with its own level in every channel."""
    rng = np.random.default_rng(1)
    levels = rng.uniform(200, 2000, (40, 6)).astype(np.float32)
    image = levels[:, patchwork(6, seed=1, size=SIDE)[1]]
    image = (image + 200 * rng.standard_normal(image.shape, np.float32)).clip(0).astype(np.uint16)

    def peer():
        return KMeans(6, random_state=0).fit_predict(image.reshape(40, -1).T.astype(np.float32))

    ours = seconds(lambda: cs.segment(image, axes="CYX", n_clusters=6), repeats=3)
    work = "C-KPCM-NLS, 1024², 40 channels"
    return work, "scikit-learn `KMeans`", ours, seconds(peer, repeats=3), 1


def time_lapse():
    """Discs that drift across the frame."""
    rng, scene = np.random.default_rng(1), 200 + 600 * discs(20, 10, 256, seed=1)[1]
    frames = (rng.normal(np.roll(scene, time, axis=1), 80).clip(0) for time in range(500))
    movie = np.stack([frame.astype(np.uint16) for frame in frames])

    def peer():
        blurred = (filters.gaussian(frame, 2) for frame in movie)
        return np.stack([frame > filters.threshold_otsu(frame) for frame in blurred])

    ours = seconds(lambda: cs.segment(movie, axes="TYX"), repeats=2)
    work = "C-KPCM-NLS, 500 frames of 256²"
    return work, "scikit-image blur and Otsu, frame by frame", ours, seconds(peer, repeats=2), 1 / 4


def finding_objects():
    image = np.tile(SAMPLES["nuclei"]().image, (3, 3))[:SIDE, :SIDE]

    def recipe():
        smooth = ndimage.gaussian_filter(image, 2)
        mask = ndimage.binary_fill_holes(smooth > filters.threshold_otsu(smooth))
        return next(watersheds(mask))

    ours = seconds(lambda: cs.find_objects(image))
    peer = "scikit-image Otsu, hole filling and watershed"
    return "Object finder, 1024² nuclei", peer, ours, seconds(recipe), 1


def our_superpixels(picture):
    block = Block(np.moveaxis(picture, -1, 0)[:, None], rgb=True)
    colours = Canvas.of(block, fit_preprocessing([block], False, silent), silent).colours
    steps = grid_steps(block.shape, block.spacing, colours[0].size / N_SUPERPIXELS)
    return Superpixels.connected(smoothed(colours, steps), None, steps, 10.0)


def slic(picture):
    return segmentation.slic(picture, N_SUPERPIXELS)


def felzenszwalb(picture):
    return segmentation.felzenszwalb(picture, scale=300, sigma=1.5, min_size=1000)


def normalized_cut(picture):
    labels = slic(picture)
    links = graph.rag_mean_color(color.rgb2lab(picture), labels, mode="similarity", sigma=30)
    return graph.cut_normalized(labels, links, thresh=0.003, rng=0)


def nystroem(picture):
    places = np.indices(picture.shape[:2]).reshape(2, -1).T
    colours = 2.55 * color.rgb2lab(picture).reshape(-1, 3)
    features = np.hstack([places / (0.3 * np.sqrt(len(places))), colours / 40])
    mapped = Nystroem(gamma=0.5, n_components=100, random_state=0).fit_transform(features)
    return KMeans(5, random_state=0).fit_predict(mapped)


def photographs():
    pictures = inputs.photographs()

    def mean(work, repeats=5):
        return np.mean([seconds(partial(work, picture), repeats) for picture in pictures])

    nomf, nystrom = (mean(partial(cs.segment, method=name)) for name in ("nomf-mvc", "nystrom"))
    yield "NOMF-MVC, 481 x 321", "`felzenszwalb`", nomf, mean(felzenszwalb, 3), 5
    yield "NOMF-MVC, 481 x 321", "`slic` with `cut_normalized`", nomf, mean(normalized_cut, 1), 25
    yield "Superpixels, 481 x 321", "`slic`", mean(our_superpixels), mean(slic, 3), 10
    yield "Nyström, 481 x 321", "`Nystroem` with `KMeans`", nystrom, mean(nystroem, 2), 25


def lrmc(data):
    views, _ = shuffled(data, "Handwritten")
    ours = seconds(lambda: cs.cluster(views, "k-lrmc", n_clusters=10), repeats=3)
    theirs = seconds(lambda: spectral(views, 10, n_others=None), repeats=3)
    yield "k-LRMC, handwritten", "scikit-learn `SpectralClustering`", ours, theirs, 1 / 3
    if find_spec("mvlearn"):  # Install it with --no-deps: it pins an old matplotlib.
        from mvlearn.cluster import MultiviewCoRegSpectralClustering

        prepared = [view.features for view in prepare(as_views(views), "auto")]
        peer = MultiviewCoRegSpectralClustering(10, affinity="nearest_neighbors", random_state=0)
        with warnings.catch_warnings(action="ignore"):
            theirs = once(lambda: peer.fit(prepared))
        yield "k-LRMC, handwritten", "mvlearn co-regularised", ours, theirs, 10


def full_lkhr(data, regularizer):
    views, _ = shuffled(data, "COIL20")
    method = methods.resolve("lkhr", n_clusters=20, form="full", regularizer=regularizer)

    def literal_loop(*problem, progress, **settings):
        with threadpool_limits(n_threads()):  # The peer keeps the threads that we hold back.
            found, n_rounds, *_ = literal_lkhr.coefficients(*problem, **settings)
        return solver.SelfRepresentation(found.astype(np.float32), n_rounds)

    ours = seconds(lambda: cs.cluster(views, method), repeats=1)
    with mock.patch.object(solver, "admm", literal_loop):
        theirs = once(lambda: cs.cluster(views, method))
    work = f"LKHR ({regularizer}), COIL20, full loop"
    return work, "the literal float64 form with full SVDs", ours, theirs, 8


def region_scores(n_labels):
    """On a truth of squares, and a result with a tenth of its pixels wrong."""
    rng = np.random.default_rng(0)
    dtype = np.min_scalar_type(n_labels)
    truth = np.kron(rng.integers(1, n_labels + 1, (64, 64), dtype), np.ones((64, 64), dtype))
    labels = np.where(rng.random(truth.shape, np.float32) < 0.1, np.roll(truth, 64, axis=1), truth)

    def peer():
        rand_score(truth.ravel(), labels.ravel())
        metrics.variation_of_information(truth, labels)

    ours = seconds(lambda: cs.evaluate(labels, truth, boundaries=False))
    work = f"Region scores, 4096², {n_labels:,} labels"
    return work, "`rand_score` with `variation_of_information`", ours, once(peer), 10


def further_stroke(side, n_channels):
    """Both sides keep their features, and each call brings new dabs."""
    image = inputs.tissue(side, n_channels)
    blue = inputs.tissue(side)
    classes = 1 + np.digitize(blue, np.percentile(blue, [33, 67]))
    features = strokes.peer_features(image)

    def best(follow, repeats):
        painted = iter([strokes.dabs(classes, seed) for seed in range(repeats)])
        return min(timeit.repeat(lambda: follow(next(painted)), number=1, repeat=repeats))

    ours = best(lambda hints: cs.segment(image, hints=hints), 5)
    theirs = best(partial(strokes.peer_labels, features), 2)
    work = f"A further stroke, {side}² {'RGB' if n_channels == 3 else 'grey'}"
    return work, "scikit-image trainable segmentation", ours, theirs, 5


def comparisons(data):
    """Yield (work, peer, our seconds, the peer's seconds, the least ratio wanted)."""
    yield from pixel_methods()
    yield many_channels()
    yield time_lapse()
    yield finding_objects()
    yield from photographs()
    yield from lrmc(data)
    yield from (full_lkhr(data, regularizer) for regularizer in ("sparse", "low-rank"))
    yield from map(region_scores, (4, 1000))
    yield from itertools.starmap(further_stroke, [(256, 1), (1024, 1), (1024, 3)])


def table(data):
    rows = [
        (
            *(work, peer, duration(ours), duration(theirs)),
            *(f"{theirs / ours:.{2 if target < 1 else 1}f}x", f"{target:.3g}x"),
            verdict(theirs / ours >= target),
        )
        for work, peer, ours, theirs, target in comparisons(data)
    ]
    return markdown(["Work", "Peer", "Ours", "Peer's", "As fast", "Target", ""], rows)
