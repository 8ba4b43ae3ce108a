"""Nyström: minimum-error landmarks against random ones."""

import itertools

import pandas as pd
import skimage.data

import napari_clusterseg as cs
from tests.benchmarks.harness import markdown
from tests.benchmarks.papers import page
from tests.benchmarks.papers.measuring import REGION_SCORES, draw_regions, forms, on_photographs

DRAWS = {"minimum-error": 1, "random": 3}


def measure(bench, sampling):
    rows = {f"{form}, {sampling}": m for form, m in forms("nystrom", sampling=sampling).items()}
    return on_photographs(bench, rows, repeats=DRAWS[sampling]).table()


def draw(bench):
    images = skimage.data.camera(), skimage.data.astronaut()
    with bench.figure("nystrom", 10, 5.6) as figure:
        for image, row in zip(images, figure.subplots(len(images), 4), strict=True):
            for (form, sampling), axes in zip(
                itertools.product(page.FORMS, DRAWS), row, strict=True
            ):
                result = cs.segment(image, forms("nystrom", sampling=sampling)[form])
                title = f"{form}, {sampling}\nkernel error {result.report.kernel_error:.3f}"
                draw_regions(axes, image, result.labels, title)
                axes.plot(*result.report.landmarks.T[::-1], "o", ms=2.5, mfc="w", mec="k", mew=0.4)


def section(bench):
    table = pd.concat([measure(bench, sampling) for sampling in DRAWS])
    n_images = table["image"].nunique()
    draw(bench)

    def beats_random(score):
        pairs = ([f"{form}, {sampling}" for sampling in DRAWS] for form in page.FORMS)
        return [page.beats(table, *pair, score) for pair in pairs]

    claims = [
        ("Its landmarks give a lower kernel error than random ones", *beats_random("kernel_error")),
        ("They give better segmentations (covering)", *beats_random("covering")),
    ]
    found = table.groupby("row")[[*REGION_SCORES, "kernel_error"]].mean()
    rows = [[*name.split(", "), *page.cells(values, 3)] for name, values in found.iterrows()]
    return page.Section(
        "Minimum-error Nyström (Liu et al., 2017)",
        claims,
        [
            page.prose(f"""
                The paper gives no figures, only pictures against random sampling. These are means
                over {n_images} BSDS500 val images, and over {DRAWS["random"]} draws for
                random landmarks. The kernel error is the relative Frobenius error of the
                approximation, on a sample of the pixels. The two forms have different kernels, so
                compare errors within a form. As printed, clusters are not split into connected
                pieces."""),
            markdown(["Form", "Landmarks", *REGION_SCORES.values(), "Kernel error"], rows),
            page.picture("nystrom", "Regions and landmarks under both kinds of sampling"),
        ],
    )
