import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage.measure import label, regionprops_table

import napari_clusterseg as cs
from napari_clusterseg.methods import GivenLabels
from napari_clusterseg.objects.columns import with_units
from napari_clusterseg.objects.measurements import LabelledImage
from napari_clusterseg.workflows.given_labels import result_of_labels


@pytest.mark.parametrize(("shape", "spacing"), [((70, 80), (2, 3)), ((20, 30, 40), (4, 1, 2))])
def test_agrees_with_scikit_image(shape, spacing):
    rng = np.random.default_rng(0)
    objects = 1000 * ndimage.label(ndimage.gaussian_filter(rng.normal(size=shape), 2) > 0.05)[0]
    image = rng.random((*shape, 2))
    ours = cs.measure_objects(objects, image, spacing=spacing)
    names = ["label", "area", "centroid", "axis_major_length", "equivalent_diameter_area"]
    names += [f"intensity_{name}" for name in ("mean", "median", "std", "min", "max")]
    theirs = regionprops_table(objects, image, names, spacing=spacing)
    assert ours["label"].tolist() == theirs["label"].tolist()
    assert_allclose(ours["area" if len(shape) == 2 else "volume"], theirs["area"])
    assert_allclose(ours["diameter"], theirs["equivalent_diameter_area"])
    assert_allclose(ours["centroid_x"], theirs[f"centroid-{len(shape) - 1}"])
    for name in ("mean", "median", "std", "min", "max"):
        assert_allclose(ours[f"{name}_intensity_1"], theirs[f"intensity_{name}-1"], atol=1e-12)
    is_long = (
        ours["length"] > 25
    )  # scikit-image takes pixels for points, which shortens small ones.
    assert is_long.any()
    assert_allclose(ours["length"][is_long], theirs["axis_major_length"][is_long], rtol=0.03)


def test_shape_of_an_ellipse_and_of_a_box():
    y, x = np.mgrid[:60, :120]
    objects = (np.hypot((y - 30) / 10, (x - 40) / 30) < 1) + 2 * ((y < 20) & (x > 90))
    table = cs.measure_objects(objects)
    assert_allclose(table["elongation"], [3, 29 / 20], rtol=0.02)
    assert_allclose(table["ellipse_fit"], [1, 3 / np.pi], atol=0.005)
    assert table["touches_edge"].tolist() == [False, True]


def test_each_frame_has_its_own_rows_and_nan_does_not_spread():
    objects = np.ones((2, 2, 2), int)
    image = np.array([[[1, 3], [np.nan, np.inf]], [[5, 5], [5, 5]]])
    table = cs.measure_objects(objects, image, axes="TYX")
    assert table[["label", "frame", "mean_intensity"]].to_numpy().tolist() == [[1, 0, 2], [1, 1, 5]]


def test_channels_first_are_recognised():
    table = cs.measure_objects(np.ones((5, 6), int), np.arange(2)[:, None, None] * np.ones((5, 6)))
    assert table[["mean_intensity_0", "mean_intensity_1"]].to_numpy().tolist() == [[0, 1]]


def test_no_objects_give_an_empty_table():
    table = cs.measure_objects(np.zeros((4, 4), int), np.ones((4, 4)))
    assert len(table) == 0
    assert "mean_intensity" in table


def test_wrong_input_is_named():
    with pytest.raises(ValueError, match=r"\(4, 4\).*\(5, 5\)"):
        cs.measure_objects(np.ones((4, 4), int), np.ones((5, 5)))
    with pytest.raises(TypeError, match="whole numbers"):
        cs.measure_objects(np.ones((4, 4)))


def test_a_summary_leaves_nan_out_of_its_means_but_not_its_areas():
    summary = LabelledImage.from_arrays([[1, 1, 1, 2]], [[4, np.nan, 8, np.nan]]).summary()
    assert_allclose(summary[["label", "area", "mean"]], [[1, 3, 6], [2, 1, np.nan]])


def test_medians_of_whole_numbers_with_many_ties():
    rng = np.random.default_rng(0)
    objects, image = rng.integers(1, 200, (30, 40)), rng.integers(0, 5, (30, 40), "u1")
    table = cs.measure_objects(objects, image)
    wanted = [np.median(image[objects == label]) for label in table["label"]]
    assert table["median_intensity"].tolist() == wanted


def test_columns_bear_the_channels_names_and_headings_the_units():
    table = cs.measure_objects([[1]], [[[2]], [[3]]], axes="CYX", channel_names=["DAPI", "area"])
    headings = with_units(table, "µm").columns
    assert {"area (µm²)", "perimeter (µm)", "solidity", "mean_intensity_area"} <= set(headings)
    assert "mean_intensity_2" in cs.measure_objects([[1]], [[[1, 2, 3]]], axes="YXC")


@pytest.mark.parametrize(
    ("shape", "image", "cause"),
    [
        ((6, 8), (5, 6, 8), "one plane or frame"),
        ((4, 6, 8), (5, 6, 8), "another number of planes"),
        ((6, 8, 3), (6, 8), "colour picture"),
        ((8, 6), (6, 8), "another order"),
        ((3, 4), (6, 8), "another resolution"),
        ((5, 8), (6, 8), "another image"),
    ],
)
def test_labels_that_do_not_fit_are_told_why(shape, image, cause):
    with pytest.raises(ValueError, match=cause):
        cs.measure_objects(np.ones(shape, int), np.ones(image), axes="ZYX"[-len(image) :])


def test_an_object_with_no_finite_pixel_has_no_total():
    table = cs.measure_objects(np.array([[1, 1, 2]]), np.array([[3, np.nan, np.nan]]))
    assert_allclose(table["total_intensity"], [3, np.nan])


def test_large_numbers_are_exact_or_refused():
    assert cs.measure_objects(np.uint64([[2**63 - 1, 0, 5]]))["label"].tolist() == [5, 2**63 - 1]
    with pytest.raises(ValueError, match=f"{2**63} is too large"):
        cs.measure_objects(np.uint64([[2**63, 0, 5]]))


def test_a_stack_without_an_image_is_measured_slice_by_slice():
    stack = np.array([[[1, 1, 0, 0]], [[0, 1, 0, 2]]])
    table = cs.measure_objects(stack, spacing=(9, 2, 2), per_slice=True)
    assert table[["frame", "label", "area"]].values.tolist() == [[0, 1, 8], [1, 1, 4], [1, 2, 4]]
    recipe = cs.Recipe(GivenLabels(per_slice=True))
    assert result_of_labels(stack, None, recipe, spacing=(9, 2, 2)).table.equals(table)
    cells = cs.grow_objects(stack, distance=1, per_slice=True)
    assert cells[0].tolist() == [[1, 1, 1, 0]]


def test_swapped_arguments_are_refused_but_noisy_labels_are_not():
    rng, labels = np.random.default_rng(0), np.zeros((80, 80), np.uint8)
    labels[20:50, 20:50] = 1
    image = np.uint8(3 + labels * rng.normal(120, 15, labels.shape))  # flat but for one object
    for picture in (image, rng.poisson(500, labels.shape), rng.poisson(3 + 5 * labels)):
        with pytest.raises(ValueError, match="Give the labels first"):
            cs.measure_objects(picture, labels)
    photons = rng.poisson(0.1, labels.shape)
    assert len(cs.measure_objects(1 + (photons > 0), photons)) == 2
    classes = rng.integers(1, 5, labels.shape)
    for noisy in (classes, label(classes, connectivity=1), rng.integers(1, 99, labels.shape)):
        assert len(cs.measure_objects(noisy, image)) == noisy.max()
