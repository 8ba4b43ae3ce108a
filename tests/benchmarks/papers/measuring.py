"""Steps that several papers' experiments share. Every score comes from a comparison."""

from skimage.color import gray2rgb

from napari_clusterseg.methods import resolve
from napari_clusterseg.workflows.compare import run_comparison
from napari_clusterseg.workflows.compare.figures import tinted
from tests.benchmarks.papers.page import FORMS

REGION_SCORES = {"pri": "PRI", "voi": "VoI", "covering": "Covering"}


def forms(name, **settings):
    """The method in each of FORMS."""
    presets = zip(FORMS, ("paper", "default"), strict=True)
    return {form: resolve(name, preset=preset, **settings) for form, preset in presets}


def compared(given, truth, rows, **options):
    comparison = run_comparison(given, truth, rows, boundaries=False, **options)
    assert not comparison.failures, comparison.failures
    return comparison


def on_photographs(bench, rows, most=None, **options):
    """On BSDS500 val, or on its first images."""
    images = sorted((bench.data / "bsds/images/val").glob("*.jpg"))[: 3 if bench.quick else most]
    return compared(images, bench.data / "bsds/truth/val", rows, reading="classes", **options)


def means(comparison, scores, by="row"):
    return comparison.table().groupby(by, sort=False)[list(scores)].mean()


def percent(given, truth, rows, scores=("accuracy", "nmi"), **options):
    """A table's scores, by row."""
    return 100 * means(compared(given, truth, rows, **options), scores)


def draw_regions(axes, image, labels, title):
    axes.imshow(tinted((image if image.ndim == 3 else gray2rgb(image)) / 255, labels))
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()
