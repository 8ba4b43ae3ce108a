from dataclasses import replace

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import napari_clusterseg as cs
from napari_clusterseg import edits
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import silent
from napari_clusterseg.objects.measurements import LabelledImage
from napari_clusterseg.workflows.given_labels import result_of_labels
from napari_clusterseg.workflows.history import History

NUCLEI = np.zeros((40, 70), np.uint8)
NUCLEI[10:20, 0:8], NUCLEI[10:20, 20:30], NUCLEI[10:22, 40:60], NUCLEI[30:33, 30:33] = 1, 2, 3, 255
STAIN = np.pad(np.full((32, 66), 90), ((4, 4), (0, 4)))
IMAGE = Image.from_array([NUCLEI > 0, STAIN], axes="CYX", channel_names=["DAPI", "tubulin"])
OFF_EDGE = edits.Filter(column="touches_edge", maximum=0)
GROW = edits.GrowCells(channel="tubulin", ring=2)
CUT = edits.Cut(points=((5, 46), (25, 48)))


@pytest.fixture
def start():
    return result_of_labels(NUCLEI, IMAGE)


def test_a_filter_removes_what_it_says(start):
    step = edits.Filter(column="area", minimum=80, maximum=100)
    assert step.rejects(start.table).tolist() == [False, False, True, True]
    assert start.edited(step, OFF_EDGE).table["label"].tolist() == [2]
    assert start.edited(edits.Filter(column="area", minimum=1e6), GROW).table.empty
    with pytest.raises(ValueError, match=r"no column 'size'.*mean_intensity_tubulin"):
        start.edited(edits.Filter(column="size", minimum=1))
    with pytest.raises(ValueError, match="must not exceed"):
        edits.Filter(column="area", minimum=2, maximum=1)


def test_limits_are_not_carried_to_another_unit():
    in_microns = result_of_labels(NUCLEI, replace(IMAGE, spacing=(0.5,) * 3, unit="µm"))
    (step,) = in_microns.edited(edits.Filter(column="area", minimum=5)).recipe.object_steps
    with pytest.raises(ValueError, match="in µm, and this one is in px"):
        result_of_labels(NUCLEI, IMAGE).edited(step)


@pytest.mark.parametrize(
    "steps", [(GROW, OFF_EDGE), (OFF_EDGE, GROW), (GROW, edits.MakeBackground(labels=(1,)))]
)
def test_no_neighbour_takes_a_removed_cell_even_after_reopening(start, steps):
    wanted = start.edited(GROW).table[1:].reset_index(drop=True)
    result = start.edited(*steps)
    pd.testing.assert_frame_equal(result.table, wanted)
    recipe = cs.Recipe.from_json(result.recipe.to_json())
    pd.testing.assert_frame_equal(result_of_labels(result.labels, IMAGE, recipe).table, wanted)


def test_an_object_painted_where_one_was_removed_gets_its_cell(start):
    history = History.of(start.edited(GROW, OFF_EDGE))
    painted = np.where((NUCLEI == 1) & (np.arange(70) < 4), 9, history.shown)
    assert history.seeing(painted).current.table.set_index("label")["cell_area"][9] > 300


def test_a_cut_loses_no_pixel_and_can_be_undone(start):
    history = History.of(start).edited(CUT, silent)
    table = history.result.table.set_index("label")
    assert table["area"][3] + table["area"][256] == 240
    assert table["centroid_x"][256] < 46 < table["centroid_x"][3]
    np.testing.assert_array_equal(history.undone().shown, NUCLEI)
    with pytest.raises(ValueError, match="right across"):
        start.edited(edits.Cut(points=((5, 46), (15, 46))))


def test_a_slanting_cut_goes_through_all_slices_of_its_frame_only():
    start = result_of_labels(np.ones((2, 3, 9, 9), int), None, axes="TZYX")
    labels = start.edited(edits.Cut(points=((1, 2, -3, 9), (1, 2, 9, -3)))).labels
    assert (labels[0] == 1).all()
    assert labels[1, :, 0, 0].tolist() == [2, 2, 2]
    assert labels[1, :, 8, 8].tolist() == [1, 1, 1]


def test_steps_on_one_frame_leave_the_same_number_in_another():
    frames = np.array([[[1, 1, 2]], [[1, 2, 2]]])
    start = result_of_labels(frames, None, axes="TYX", frame_seconds=30)
    assert start.table["time"].tolist() == [0, 0, 30, 30]
    assert start.edited(edits.Merge(labels=(2, 1), frame=1)).labels.tolist() == [
        [[1, 1, 2]],
        [[2, 2, 2]],
    ]
    lazy = result_of_labels(da.from_array(frames), None, axes="TYX")
    kept = lazy.edited(edits.Filter(column="area", minimum=2)).labels.compute()
    assert kept.tolist() == [[[1, 1, 0]], [[0, 2, 2]]]
    with pytest.raises(ValueError, match="no frame 2"):
        start.edited(edits.MakeBackground(labels=(1,), frame=2))


def test_only_changed_objects_are_measured_again(start, monkeypatch):
    start.measure()
    measured, geometry = [], LabelledImage.geometry
    monkeypatch.setattr(
        LabelledImage, "geometry", lambda *given: measured.extend(given[1].ids) or geometry(*given)
    )
    edited = start.edited(CUT, edits.Merge(labels=(1, 255)))
    table = edited.table
    assert measured == [1, 3, 256]
    pd.testing.assert_frame_equal(table, result_of_labels(edited.labels, IMAGE).table)
    finer = replace(edited.draft, image=replace(IMAGE, spacing=(0.5,) * 3))
    np.testing.assert_allclose(finer.measure().table["area"], table["area"] / 4)


def test_reopening_on_another_image_says_what_is_left_out(start):
    result = start.edited(GROW, edits.Rename(label=2, name="mitotic"))
    with pytest.warns(cs.ClusterSegWarning, match="is left out. There is no channel 'tubulin'"):
        reopened = result_of_labels(result.labels, Image.from_array(STAIN), result.recipe)
    assert reopened.names == {2: "mitotic"}
    assert "cell_area" not in reopened.table
    with pytest.raises(ValueError, match="made elsewhere"):
        cs.segment(STAIN, start.recipe)


def test_reopened_clusters_split_into_objects():
    result = cs.segment(NUCLEI > 0, "otsu")
    reopened = result_of_labels(result.labels, result.image, result.recipe, background=(1,))
    assert reopened.edited(edits.SplitObjects(min_size=1)).labels.max() == 4


def test_faint_children_can_be_left_out(start):
    spots = np.zeros_like(NUCLEI)
    spots[14, 22], spots[14, 27], spots[14, 50] = 1, 2, 3
    image = Image.from_array(100 * (NUCLEI == 3) + np.array([0, 30, 5, 5])[spots])
    draft = replace(start.draft, image=image, find_objects=lambda *_: spots)
    counted = replace(start, draft=draft).edited(edits.CountChildren(min_contrast=10))
    assert counted.table["spots_count"].tolist() == [0, 1, 0, 0]


def test_a_recipe_carries_cells_children_and_filters_but_no_corrections():
    y, x = np.mgrid[:96, :144]
    centres = [(24, 24), (24, 72), (70, 40), (66, 110)]
    away = np.min([np.hypot(y - cy, x - cx) for cy, cx in centres], axis=0)
    foci = sum(np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / 3) for cy, cx in [(20, 20), (28, 28)])
    image = np.stack([away < 12, foci]) + np.random.default_rng(0).normal(0, 0.02, (2, 96, 144))
    found = cs.find_objects(image, channel=0, axes="CYX", size=24, polarity="bright")
    carried = (
        edits.GrowCells(distance=3),
        edits.CountChildren(channel=1, size=3, polarity="bright", name="foci"),
        edits.Filter(column="foci_count", maximum=0),
    )
    deleted = edits.MakeBackground(labels=(int(found.labels[66, 110]),))
    edited = found.edited(*carried[:2], deleted)
    assert sorted(edited.table["foci_count"]) == [0, 0, 2]
    assert (
        edited.result.measure().child_table("foci")["parent"].tolist() == [found.labels[24, 24]] * 2
    )
    edited = edited.edited(carried[2])
    assert edited.count == 2
    assert "removed" not in edited.recipe.to_json()
    again = cs.segment(image[:, ::-1], cs.Recipe.from_json(edited.recipe.to_json()), axes="CYX")
    assert len(again.table) == 3
    assert (again.table["cell_area"] > again.table["area"]).all()
