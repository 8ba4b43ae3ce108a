import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

from tests.pictures import write_image


@pytest.fixture
def folder(tmp_path):
    """Three images with their truths."""
    (tmp_path / "truth").mkdir()
    for seed in range(3):
        labels = write_image(tmp_path / f"in/{seed}.tif", seed)
        PIL.Image.fromarray(255 * (labels - 1)).save(tmp_path / f"truth/{seed}_mask.png")
    return tmp_path


@pytest.fixture
def well():
    """`well(path, count)` writes a field of discs in DAPI and GFP, and gives their numbers."""

    def write(path, count, radius=5, gain=1.0, blur=0.7, order=("DAPI", "GFP"), unit="um"):
        y, x = np.indices((60, 100))
        truth = np.zeros(y.shape, np.uint8)
        for n in range(count):
            truth[np.hypot(y - 10 - 20 * (n // 5), x - 10 - 20 * (n % 5)) < radius] = n + 1
        planes = {"DAPI": 200.0 * gain * (truth > 0), "GFP": 10.0 * truth}
        planes["DAPI"] = gaussian_filter(planes["DAPI"], blur)
        pixels = np.uint8([planes.get(name, planes["GFP"]) for name in order])
        metadata = {"axes": "CYX", "Labels": list(order)} | ({"unit": unit} if unit else {})
        path.parent.mkdir(exist_ok=True)
        tifffile.imwrite(path, pixels, imagej=True, resolution=(2, 2), metadata=metadata)
        return truth

    return write
