"""The speed and memory of the pixel methods, beside their peers."""

from functools import partial

import cv2
import numpy as np
import skfuzzy
from skimage.restoration import denoise_nl_means
from sklearn.cluster import KMeans

import napari_clusterseg as cs
from napari_clusterseg.filters.nonlocal_means import non_local_means
from tests.benchmarks.harness import markdown, peak_bytes, seconds
from tests.methods.pixel.pictures import discs, patchwork

SIZE = 1024
NOISE = 0.1


def noisy(picture):
    return cs.add_noise(picture, gaussian_variance=NOISE**2)


def denoise_and_cluster(image, count):
    colour = {"channel_axis": -1} if image.ndim == 3 else {}
    denoised = denoise_nl_means(image / np.float32(255), 5, 5, NOISE, sigma=NOISE, **colour)
    return KMeans(count, random_state=0).fit_predict(denoised.reshape(SIZE**2, -1))


def segmenting(image, method="c-kpcm-nls", count=3):
    return seconds(partial(cs.segment, image, method, n_clusters=count))


def rows():
    grey, rgb = (noisy(patchwork(3, n_channels, size=SIZE)[0]) for n_channels in (1, 3))
    values = grey.reshape(1, -1) / 255
    fuzzy = seconds(lambda: skfuzzy.cmeans(values, 3, 2, 1e-4 * SIZE, 200, seed=0), repeats=1)
    crisp = seconds(lambda: KMeans(3, random_state=0).fit_predict(values.T), repeats=3)
    ours = segmenting(grey, "fcm")
    yield "FCM, 1024² grey", "scikit-fuzzy cmeans", ours, fuzzy, 200
    yield "FCM, 1024² grey", "scikit-learn KMeans", ours, crisp, 5

    # Objects of unequal brightness take the default's other path.
    objects = discs(300, 14, SIZE)[1] * np.linspace(0.4, 0.8, SIZE) + 0.1
    cases = ("grey", grey, 3), ("RGB", rgb, 3), ("nuclei", noisy((255 * objects).astype("u1")), 2)
    for kind, image, count in cases:
        peer = seconds(partial(denoise_and_cluster, image, count), repeats=2)
        ours = segmenting(image, count=count)
        yield f"C-KPCM-NLS, 1024² {kind}", "non-local means, then KMeans", ours, peer, 4

    planes = (grey / np.float32(255))[None, None]
    ours = seconds(lambda: non_local_means(planes, NOISE, (0, 5, 5)))
    peer = seconds(lambda: cv2.fastNlMeansDenoising(grey, None, 255 * NOISE, 5, 11))
    yield "Non-local means, 1024² grey", "OpenCV fastNlMeansDenoising", ours, peer, 2

    for name in ("flicm", "kfcm-s1", "kfcm-s2", "kgfcm-s1", "kgfcm-s2"):
        yield f"{name}, 1024² grey", "scikit-fuzzy cmeans", segmenting(grey, name), fuzzy, 10


def scaling_rows():
    """The default on other sizes, channels and counts."""
    volume = np.stack([np.roll(patchwork(3)[0], shift, axis=0) for shift in range(256)])
    cases = {
        "256² grey": (patchwork(3)[0], "YX", 3),
        "1024² grey": (patchwork(3, size=SIZE)[0], "YX", 3),
        "4096² grey": (np.tile(patchwork(3, size=SIZE)[0], (4, 4)), "YX", 3),
        "256³ grey": (volume, "ZYX", 3),
        "1024², five channels": (patchwork(3, 5, size=SIZE)[0], "YXC", 3),
        "1024² RGB, 12 clusters": (patchwork(12, 3, size=SIZE)[0], "YXC", 12),
    }
    for name, (picture, axes, count) in cases.items():
        work = partial(cs.segment, noisy(picture), axes=axes, n_clusters=count)
        n_pixels = picture.size // (picture.shape[-1] if "C" in axes else 1)
        taken, peak = seconds(work, repeats=1), peak_bytes(work)
        yield name, f"{taken:.3f}", round(1e9 * taken / n_pixels), peak >> 20, peak // n_pixels


if __name__ == "__main__":
    table = [
        (work, peer, f"{1e3 * ours:.1f}", f"{1e3 * theirs:.0f}", f"{theirs / ours:.1f}", target)
        for work, peer, ours, theirs, target in rows()
    ]
    print(markdown(["work", "peer", "ours, ms", "peer, ms", "ratio", "target"], table), "\n")
    print(markdown(["image", "seconds", "ns a pixel", "peak MiB", "bytes a pixel"], scaling_rows()))
