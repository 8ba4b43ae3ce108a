import numpy as np
import pytest

from napari_clusterseg.workflows.compare import run_comparison
from napari_clusterseg.workflows.compare.figures import ResultGrid


@pytest.mark.parametrize("shape", [(40, 60), (1, 2000), (2000, 2), (5, 20, 30)])
def test_a_perfect_result_has_the_colours_of_the_truth(shape):
    truth = np.where(np.arange(np.prod(shape)).reshape(shape) % shape[-1] < shape[-1] / 2, 7, 3)
    comparison = run_comparison(10 - truth, truth, ["fcm", "otsu"])
    picture = np.asarray(ResultGrid(comparison.scenes[0], "accuracy", 2).picture(aspect=100))
    colored = (np.ptp(picture, axis=2) > 0)[..., None] * picture
    image, *overlays = np.split(colored, 4, axis=1)
    assert not image.any()
    assert overlays[0].any()
    assert all((each == overlays[0]).all() for each in overlays)
