from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

import napari_clusterseg as cs
from napari_clusterseg.finish import edits
from tests.pictures import cell_sheet

STRIPES = np.repeat([[0, 20, 100, 200]], 40, axis=0).repeat(10, axis=1).astype(np.uint8)


def stripes(result):
    return np.asarray(result.labels)[0, ::10].tolist()


@pytest.fixture
def result():
    return cs.segment(STRIPES, "fcm", n_clusters=3)


def test_merging_and_clearing_leave_other_numbers_alone(result):
    assert stripes(result.edited(edits.Merge(labels=(2, 1)))) == [2, 2, 2, 3]
    cleared = result.edited(edits.MakeBackground(labels=(1,)))
    assert stripes(cleared) == [0, 0, 2, 3]
    assert cleared.scored.all()
    assert stripes(result) == [1, 1, 2, 3]


def test_names_follow_the_edits(result):
    named = result.edited(edits.Rename(label=3, name="nuclei"), edits.Rename(label=1, name="glass"))
    assert named.names == {1: "glass", 3: "nuclei"}
    assert named.edited(edits.Merge(labels=(2, 3))).names == {1: "glass", 2: "nuclei"}
    assert named.edited(edits.MakeBackground(labels=(1,))).names == {3: "nuclei"}
    assert named.edited(edits.Rename(label=1, name="")).names == {3: "nuclei"}


def test_an_edit_of_one_frame_keeps_the_names_that_the_others_need():
    movie = cs.segment(np.stack([STRIPES] * 2), "fcm", n_clusters=3, axes="TYX")
    named = movie.edited(edits.Rename(label=3, name="nuclei"))
    for edit in edits.Merge(labels=(2, 3), frame=0), edits.MakeBackground(labels=(3,), frame=0):
        assert named.edited(edit).names == {3: "nuclei"}


def test_a_split_takes_a_new_number_and_keeps_its_model_for_other_images(result):
    split = result.edited(edits.SplitCluster(label=1))
    assert stripes(split) == [1, 4, 2, 3]
    recipe = cs.Recipe.from_json(split.fitted_recipe.to_json())
    other = np.where(STRIPES == 0, 24, STRIPES)  # Fitting afresh would part 20 from 24.
    assert stripes(cs.segment(other, recipe)) == [4, 4, 2, 3]
    assert stripes(cs.segment(other, split.recipe)) == [4, 1, 2, 3]


def test_a_split_of_a_label_that_an_image_lacks_changes_nothing(result):
    recipe = result.edited(edits.SplitCluster(label=1)).fitted_recipe
    assert stripes(cs.segment(STRIPES[:, 20:], recipe)) == [2, 3]


def test_numbers_above_255_do_not_wrap(result):
    assert stripes(result.edited(edits.SplitCluster(label=1, first_new=300))) == [1, 300, 2, 3]


@pytest.fixture
def spotted():
    """A block with holes of 4 and 25 pixels, a speck, a slanting line and a masked pixel."""
    image = np.zeros((40, 40))
    image[5:25, 5:25] = image[30, 3:5] = image[range(28, 38), range(28, 38)] = 1
    image[8:10, 8:10] = image[15:20, 15:20] = 0
    image[17, 17] = np.nan
    return cs.segment(image, "fcm")


def test_specks(spotted):
    tidy = spotted.edited(edits.RemoveSpecks(labels=(2,), size=4))
    assert np.argwhere(tidy.labels != spotted.labels).tolist() == [[30, 3], [30, 4]]
    assert tidy.labels[30, 3] == 1
    assert spotted.edited(edits.RemoveSpecks(size=4)).labels[8, 8] == 2


def test_holes(spotted):
    small = spotted.edited(edits.FillHoles(labels=(2,), size=4)).labels
    assert np.sum(small != spotted.labels) == 4
    every = spotted.edited(edits.FillHoles(labels=(2,))).labels
    assert np.sum(every != spotted.labels) == 28
    assert every[17, 17] == 0


def test_a_tube_is_no_hole_in_a_volume_but_is_one_in_each_slice():
    volume = np.zeros((5, 9, 9))
    volume[:, 2:7, 2:7] = 1
    volume[:, 4, 4] = 0
    fill = edits.FillHoles(labels=(2,))
    assert cs.segment(volume, "fcm").edited(fill).labels[2, 4, 4] == 1
    assert cs.segment(volume, "fcm", per_slice=True).edited(fill).labels[2, 4, 4] == 2


def test_every_step_survives_saving_and_replays(spotted):
    edited = spotted.edited(
        edits.Rename(label=2, name='Zellkern "ä"\n'),
        edits.RemoveSpecks(size=4),
        edits.FillHoles(labels=(2,)),
        edits.MakeBackground(labels=(1,)),
        edits.SplitObjects(labels=(2,), min_size=2),
    )
    image = spotted.image.to_user_axes(spotted.image.data[:, 0])
    for recipe in (edited.recipe, edited.fitted_recipe):
        loaded = cs.Recipe.from_json(recipe.to_json())
        assert loaded.edits == recipe.edits
        assert_array_equal(cs.segment(image, loaded).labels, edited.labels)


def test_pointwise_steps_stay_lazy(result, small_tiles):
    edited = result.edited(edits.SplitCluster(label=1), edits.Merge(labels=(2, 3)))
    large = np.tile(STRIPES, (3, 3))
    lazy = cs.segment(da.from_array(large, chunks=50), edited.fitted_recipe).labels
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy, np.tile(edited.labels, (3, 3)))
    assert lazy.compute().dtype == lazy.dtype


def test_spatial_steps_refuse_a_lazy_image_before_any_work(result):
    recipe, calls = result.edited(edits.FillHoles(labels=(2,))).recipe, []
    with pytest.raises(ValueError, match=r"Fill holes in 2.*in memory"):
        cs.segment(da.from_array(STRIPES), recipe, progress=lambda *call: calls.append(call))
    assert not calls


def test_steps_on_numbered_pieces_refuse_another_image():
    merged = cs.segment(STRIPES, "fcm", n_clusters=4, connected=True).edited(
        edits.Merge(labels=(1, 4))
    )
    recipe = cs.Recipe.from_json(merged.recipe.to_json())
    assert_array_equal(cs.segment(STRIPES, recipe).labels, merged.labels)
    with pytest.raises(ValueError, match="the image that it was made on"):
        cs.segment(STRIPES.T, recipe)


def test_wrong_steps_are_named(result):
    with pytest.warns(cs.ClusterSegWarning, match="names label 9"):
        result.edited(edits.Merge(labels=(2, 9)))
    with pytest.raises(TypeError, match="not a step"):
        result.edited("merge")


def knowing_background(result, number):
    return replace(result, draft=replace(result.draft, background=number))


@pytest.mark.parametrize("connected", [False, True])
@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("is_dark", [False, True])
def test_the_foreground_is_split_also_where_it_covers_the_edge(is_dark, is_known, connected):
    cells = cell_sheet() > 0
    if connected:  # The lines must be one piece, to be told from the cells by their reach.
        cells = ndimage.binary_erosion(cells, border_value=1)
    result = cs.segment(100.0 * (cells != is_dark), "fcm", connected=connected)
    result = knowing_background(result, 1 + is_dark if is_known else None)
    objects = result.edited(edits.SplitObjects(min_size=20)).labels
    assert objects.max() == 64
    assert np.mean((objects > 0) == cells) > 0.999


def test_what_is_left_beside_a_cleared_background_is_the_foreground():
    image = np.pad(np.full((9, 9), 100.0), 9)
    for background in (1, None):
        result = knowing_background(cs.segment(image, "fcm"), background)
        result = result.edited(edits.MakeBackground(labels=(1,)), edits.SplitObjects())
        assert_array_equal(result.labels, image > 0)


@pytest.mark.parametrize("labels", [(), (1,)])
def test_an_empty_field_has_no_objects(labels):
    result = knowing_background(cs.segment(np.eye(20), "fcm", n_clusters=1), 1)
    assert not result.edited(edits.SplitObjects(labels=labels)).labels.any()


def test_dropped_specks_are_in_the_results_warnings():
    image = np.pad(np.full((20, 20), 100.0), 9)
    image[2, 2] = 100
    result = cs.segment(image, "fcm")
    with pytest.warns(cs.ClusterSegWarning, match="Dropped 1 speck"):
        assert "speck" in result.edited(edits.SplitObjects()).warnings[0]
    assert result.edited(edits.SplitObjects(min_size=1)).labels.max() == 2


def test_filling_holes_fills_a_thin_outline_but_no_line_between_cells():
    cells = cell_sheet() > 0
    filled = cs.segment(100.0 * cells, "fcm").edited(edits.FillHoles(labels=(2,)))
    assert ndimage.label(filled.labels == 2)[1] == 64
    steps = np.abs(np.indices((21, 21)) - 10).sum(axis=0)
    filled = cs.segment(100.0 * (steps == 8), "fcm").edited(edits.FillHoles(labels=(2,)))
    assert_array_equal(filled.labels == 2, steps <= 8)
