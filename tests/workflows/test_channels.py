"""The chosen channel, through each way to run a method."""

import numpy as np
import pytest
import tifffile

import napari_clusterseg as cs
from napari_clusterseg.cli import main

_NOISE = np.random.default_rng(0).integers(0, 9, (2, 24, 32))
LEFT, TOP = np.indices((24, 32))[::-1] < 12
PLANES = {"DAPI": 20 + 100 * LEFT + _NOISE[0], "GFP": 20 + 100 * TOP + _NOISE[1]}


def write(path, order=("DAPI", "GFP")):
    path.parent.mkdir(exist_ok=True)
    metadata = {"axes": "CYX", "Labels": list(order)}
    tifffile.imwrite(path, np.uint8([PLANES[n] for n in order]), imagej=True, metadata=metadata)
    return path


@pytest.mark.parametrize("method", ["c-kpcm-nls", "otsu"])
@pytest.mark.parametrize("channel", [1, "gfp", ["GFP"], "1", np.int64(1)])
def test_a_channel_gives_what_it_gives_alone(tmp_path, method, channel):
    result = cs.segment(write(tmp_path / "a.tif"), method, n_clusters=2, channel=channel)
    alone = cs.segment(np.uint8(PLANES["GFP"]), method, n_clusters=2)
    for name in ("labels", "noise", "memberships", "solver_labels", "prepared", "centers"):
        assert np.array_equal(getattr(result, name), getattr(alone, name))
    assert result.image.channel_names == ("DAPI", "GFP")
    split = cs.edits.SplitCluster(label=2)
    assert np.array_equal(result.edited(split).labels, alone.edited(split).labels)


def test_a_recipe_finds_its_channel_in_another_order(tmp_path):
    result = cs.segment(cs.read_image(write(tmp_path / "a.tif")), "fcm", channel="dapi")
    recipe = cs.Recipe.from_json(result.fitted_recipe.to_json())
    other = write(tmp_path / "b.tif", ("GFP", "DAPI"))
    assert np.array_equal(cs.segment(other, recipe).labels == 2, LEFT)
    assert np.array_equal(cs.segment(other, recipe, channel="GFP").labels == 2, TOP)
    with pytest.raises(ValueError, match=r"no channel 'dapi'.*without names"):
        cs.segment(tifffile.imread(other), recipe)


def test_the_copied_python_runs_on_a_bare_array(tmp_path):
    path = write(tmp_path / "a.tif")
    scope = {"image": tifffile.imread(path)}
    exec(cs.segment(path, "fcm", channel="GFP").recipe.to_python(), scope)
    assert np.array_equal(scope["result"].labels == 2, TOP)


@pytest.mark.parametrize("flags", [[], ["--one-model"]])
def test_a_folder_picks_by_name_in_each_file(tmp_path, flags):
    write(tmp_path / "in" / "a.tif"), write(tmp_path / "in" / "b.tif", ("GFP", "DAPI"))
    words = ["segment", "fcm", tmp_path / "in", "-o", tmp_path, "--channel", "gfp", *flags]
    assert main(list(map(str, words))) == 0
    for name in "ab":
        assert np.array_equal(tifffile.imread(tmp_path / f"{name}.labels.tif") == 2, TOP)
    words = ["run", tmp_path / "a.labels.tif", tmp_path / "in/b.tif", "-o", tmp_path / "c.tif"]
    assert main([*map(str, words), "--channel", "1"]) == 0
    assert np.array_equal(tifffile.imread(tmp_path / "c.tif") == 2, LEFT)
