import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.samples import SAMPLES
from napari_clusterseg.workflows import collections

KINDS = np.random.default_rng(0).permutation(np.arange(48) % 2)


def cells(differ_in, depth=None):
    """48 objects of two kinds, numbered 10, 20 and so on, and the image under them."""
    rng = np.random.default_rng(1)
    z, y, x = np.ogrid[: depth or 1, :24, :24]
    height = (z - (depth or 1) // 2) / 3
    objects, images = [], []
    for number, kind in enumerate(KINDS, 1):
        radii = rng.permutation([4, 10] if kind and differ_in == "shape" else [6.5, 6.5])
        radii = radii * rng.uniform(0.95, 1.05, 2)
        inside = height**2 + ((y - 12) / radii[0]) ** 2 + ((x - 12) / radii[1]) ** 2 < 1
        level = rng.normal(150 if kind and differ_in == "intensity" else 100, 3)
        grain = 12 if kind and differ_in == "texture" else 4
        objects.append(10 * number * inside)
        images.append(inside * rng.normal(level, grain, inside.shape))
    return [
        np.concatenate(each, axis=-1)[slice(None) if depth else 0] for each in (objects, images)
    ]


def stripes(kind, shape, rng):
    waves = np.sin(np.indices(shape)[kind] * 20 / shape[kind] + rng.uniform(0, 1))
    return (120 + 80 * waves + rng.normal(0, 8, shape)).astype(np.uint8)


def agree(labels, kinds=KINDS):
    return len(set(zip(labels, kinds, strict=True))) == len(set(labels)) == len(set(kinds))


@pytest.mark.parametrize("depth", [None, 7])
@pytest.mark.parametrize("view", ["intensity", "shape", "texture"])
def test_each_view_finds_the_kinds_that_differ_in_it(view, depth):
    objects, image = cells(view, depth)
    assert agree(cs.cluster_objects(objects, image, views=[view], n_clusters=2).labels)
    found = cs.cluster_objects(objects, image, n_clusters=2)  # The other two views are noise.
    assert cs.evaluate(found.labels, KINDS + 1)["accuracy"] > 0.95
    assert_array_equal(found.painted, np.array([0, *found.labels])[objects // 10])
    assert found.table["label"].tolist() == list(range(10, 490, 10))
    assert_array_equal(objects[*np.rint(found.centroids).astype(int).T], found.table["label"])


def test_a_few_cells_are_not_sorted_into_a_type_for_every_handful():
    image = SAMPLES["cells"]().image
    nuclei = cs.split_objects(image[0] > 70)
    tubulin = cs.measure_objects(nuclei, image[1])["mean_intensity"]
    found = cs.cluster_objects(nuclei, image, axes="CYX")
    assert found.labels.max() == 2
    assert cs.evaluate(found.labels, 1 + (tubulin > tubulin.mean()).to_numpy())["accuracy"] > 0.9
    assert len(found.report.count_scores) > 2


def test_shape_alone_needs_no_image():
    objects, _ = cells("shape")
    assert agree(cs.cluster_objects(objects, n_clusters=2).labels)
    with pytest.raises(ValueError, match="without an image"):
        cs.cluster_objects(objects, views=["texture"])


def test_a_number_is_another_object_in_each_frame():
    objects, image = cells("intensity")
    lapse = np.stack([image, np.where(objects, 250 - image, 0)])
    found = cs.cluster_objects(np.stack([objects] * 2), lapse, axes="TYX", n_clusters=2)
    assert agree(found.labels, [*KINDS, *(1 - KINDS)])
    assert found.table["frame"].tolist() == [0] * 48 + [1] * 48
    assert (found.painted.sum(axis=0)[objects > 0] == 3).all()


def test_own_features_are_matched_by_label_not_by_position():
    objects, _ = cells(None)
    marker = KINDS + np.random.default_rng(2).normal(0, 0.05, 48)
    features = pd.DataFrame({"label": np.arange(10, 490, 10), "marker": marker})
    shuffled = features[1:].sample(frac=1, random_state=0)
    with pytest.warns(cs.ClusterSegWarning, match="1 object"):
        found = cs.cluster_objects(objects, features=shuffled, n_clusters=2)
    assert agree(found.labels, KINDS[1:])
    assert not found.painted[objects == 10].any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"features": {"size": [1, 2]}}, '"label"'),
        ({"features": {"label": [10, 10], "size": [1, 2]}}, "several rows for label 10"),
        ({"features": {"label": [1, 2], "size": [1, 2]}}, "any of these objects"),
        ({"features": {"label": np.arange(10, 490, 10), "note": "dim"}}, "'note'"),
        ({"views": ["colour"]}, "intensity, shape, texture, learned"),
        ({"method": "fcm"}, "only pixels"),
        ({"n_clusters": 60}, "too few"),
    ],
)
def test_wrong_arguments_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        cs.cluster_objects(*cells(None), **options)


def test_no_object_is_an_error():
    with pytest.raises(ValueError, match="no object"):
        cs.cluster_objects(np.zeros((5, 5), int))


def test_a_stack_and_its_montage():
    rng = np.random.default_rng(3)
    stack = np.stack([stripes(kind, (40, 40), rng) for kind in KINDS])
    found = cs.cluster_images(stack, n_clusters=2)
    assert agree(found.labels)
    sheet, borders, middles = found.montage()
    assert middles[found.labels == 1, 0].max() < middles[found.labels == 2, 0].min()
    for picture, label, (y, x) in zip(
        stack, found.labels, np.ceil(middles).astype(int), strict=True
    ):
        shown = sheet[y - 20 : y + 20, x - 20 : x + 20]
        assert np.corrcoef(shown.ravel(), picture.ravel())[0, 1] > 0.999
        assert borders[y - 21, x] == label


def test_a_folder_of_any_sizes_and_types_with_a_broken_file(tmp_path):
    rng = np.random.default_rng(4)
    for number, kind in enumerate(KINDS):
        picture, stem = stripes(kind, rng.integers(50, 200, 2), rng), tmp_path / f"{number:02}"
        if number % 3 == 0:
            tifffile.imwrite(f"{stem}.tif", picture.astype(np.uint16) * 16)
        else:
            PIL.Image.fromarray(picture).convert(["L", "RGBA"][number % 2]).save(f"{stem}.png")
    (tmp_path / "broken.tif").write_bytes(b"II*\0")
    (tmp_path / "notes.txt").write_text("not an image")
    with pytest.warns(cs.ClusterSegWarning, match="broken.tif"):
        found = cs.cluster_images(tmp_path, n_clusters=2)
    assert agree(found.labels)
    assert found.table["image"].tolist()[:2] == ["00.tif", "01.png"]
    assert list(found.skipped) == ["broken.tif"]


def test_grey_colour_tiny_and_nan_images_mix():
    rng = np.random.default_rng(5)
    images = [rng.random((9, 30)), rng.random((200, 7, 3)), np.ones((1, 1)), rng.random((5, 8, 8))]
    images[0][0, 0] = np.nan
    found = cs.cluster_images(images, n_clusters=2)
    assert sorted(set(found.labels)) == [1, 2]
    assert found.montage().sheet.shape[-1] == 3


def test_nothing_to_cluster_is_an_error(tmp_path):
    with pytest.raises(ValueError, match="no image"):
        cs.cluster_images(tmp_path)
    with pytest.raises(ValueError, match="one image"):
        cs.cluster_images(np.ones((5, 5)))


def test_the_learned_view_gets_one_picture_in_0_to_1_for_each_sample(monkeypatch):
    def brightness(pictures, model, progress):
        assert all(each.ndim == 3 and 0 <= each.min() <= each.max() <= 1 for each in pictures)
        return np.array([[each.mean(), each.max()] for each in pictures])

    monkeypatch.setattr(collections, "picture_features", brightness)
    objects, image = cells("intensity", depth=7)
    assert agree(cs.cluster_objects(objects, image, views=["learned"], n_clusters=2).labels)
    assert agree(
        cs.cluster_images(np.split(image[3], 48, 1), views=["learned"], n_clusters=2).labels
    )


def test_one_picture_is_not_taken_for_a_stack_of_rows(tmp_path):
    with pytest.raises(ValueError, match="one image"):
        cs.cluster_images(np.zeros((20, 30, 3)))
    (tmp_path / "one.png").touch()
    with pytest.raises(ValueError, match="one file"):
        cs.cluster_images(tmp_path / "one.png")


def test_a_whole_table_of_measurements_does_not_sort_by_place():
    objects = np.kron(np.arange(1, 41)[None], np.pad(np.ones((4, 4), int), 1))
    table = cs.measure_objects(objects, objects % 2)
    found = cs.cluster_objects(objects, features=table.set_index("label"), n_clusters=2)
    assert_array_equal(found.labels, [1, 2] * 20)
    with pytest.warns(cs.ClusterSegWarning, match="1 distinct"):
        cs.cluster_objects(objects, features=cs.measure_objects(objects), n_clusters=2)


def test_what_would_be_ignored_is_refused():
    objects = np.arange(9).reshape(3, 3)
    with pytest.raises(ValueError, match="not both"):
        cs.cluster_objects(objects, features={"label": [1], "area": [1]}, learned=True)
    with pytest.raises(ValueError, match="n_superpixels"):
        cs.cluster_objects(objects, n_superpixels=4)
    with pytest.raises(TypeError, match="split_objects"):
        cs.cluster_objects(objects > 3)


def test_nan_in_one_slice_does_not_hide_the_others():
    volumes = np.random.default_rng(0).random((4, 5, 8, 8))
    whole = cs.cluster_images(list(volumes[:, 1:]), n_clusters=1)
    volumes[:, 0] = np.nan
    assert_array_equal(cs.cluster_images(list(volumes), n_clusters=1).thumbnails, whole.thumbnails)
