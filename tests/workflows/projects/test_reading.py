"""Pictures of any size, type and orientation."""

import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.workflows.projects import reading
from napari_clusterseg.workflows.projects.patches import Patch
from tests.workflows.projects import scenes


def test_a_large_rotated_photograph_gets_upright_labels_along_its_edges(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_WORKING_PIXELS", 3000)
    shape, exif = (163, 222), PIL.Image.Exif()
    exif[274] = 6  # It is stored turned to the left.
    truth, pixels = scenes.truth(0, shape), scenes.picture(0, shape)
    scenes.save(tmp_path / "photos/a.jpg", np.rot90(pixels), exif=exif, quality=98, subsampling=0)
    scenes.save(tmp_path / "photos/b.png", pixels)
    with cs.Project.create(tmp_path / "p", tmp_path / "photos", scenes.CLASSES) as project:
        scenes.answer(project, dict.fromkeys(project.names, truth), 8)
        for name in project.names:
            assert np.abs(project.image(name) - pixels.astype(int)).mean() < 3
            assert project.preview(name).shape == (*project.labels(name, True).shape, 3)
            blocky = project.labels(name, small=True).repeat(4, 0).repeat(4, 1)[:163, :222]
            assert (project.labels(name) != truth).sum() < 0.7 * (blocky != truth).sum()
            assert (project.labels(name) == truth).mean() > 0.98
        assert project.region_at("a.jpg", (162, 221), 0).region[162, 221]
        project.paint("a.jpg", np.zeros(shape, int))
        project.paint("a.jpg", np.full((1, 40), 3), origin=(1, 3))
        assert project.labels("a.jpg")[1, 3:43].tolist() == [3] * 40
        assert project.labels("a.jpg", small=True)[0, :11].tolist() == [3] * 11


def test_grey_deep_odd_and_tiny_images_share_a_project(tmp_path):
    folder, truth = tmp_path / "images", scenes.truth(0)
    grey = (70 * truth + scenes.picture(0)[..., 0] % 5).astype(np.uint8)
    scenes.save(folder / "8.png", grey)
    scenes.save(folder / "16.png", grey.astype(np.uint16) * 257)
    scenes.save(folder / "rgb.bmp", np.dstack([grey] * 3))
    tifffile.imwrite(folder / "float.tif", np.where(np.eye(*grey.shape), np.nan, grey / 255))
    tifffile.imwrite(
        folder / "five.tif", np.stack([grey] * 5), imagej=True, metadata={"axes": "CYX"}
    )
    tifffile.imwrite(
        folder / "stack.tif", np.stack([grey] * 5), imagej=True, metadata={"axes": "ZYX"}
    )
    scenes.save(folder / "dot.png", grey[:1, :1])
    scenes.save(folder / "line.png", grey[:1])
    scenes.save(folder / "black.png", 0 * grey)
    with cs.Project.create(tmp_path / "p", folder, scenes.CLASSES) as project:
        project.paint("8.png", truth)
        for name in ("16.png", "rgb.bmp", "float.tif", "five.tif"):
            assert (project.labels(name) == truth).mean() > 0.9, name
            assert project.image(name).dtype == np.uint8
        assert all(project.labels(name).all() for name in ("dot.png", "line.png", "black.png"))
        assert list(project.problems) == ["stack.tif"]
        assert "stack of 5 planes" in project.problems["stack.tif"]


@pytest.mark.parametrize("seed", range(5))
def test_a_patch_comes_back_from_full_size_as_it_was(seed):
    rng = np.random.default_rng(seed)
    shape, factor = tuple(rng.integers(20, 40, 2)), 4
    small = np.zeros([-(-side // factor) for side in shape], np.uint8)
    small[2:, 1:] = rng.integers(3, size=small[2:, 1:].shape)
    for keeps_thin in (False, True):
        patch = Patch.around(small).enlarged(factor, shape).reduced(factor, keeps_thin)
        back = np.zeros_like(small)
        back[patch.window] = patch.values
        assert_array_equal(back, small)
