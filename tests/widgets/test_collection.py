import numpy as np
import PIL.Image
import pytest
import zarr
from matplotlib.backend_bases import MouseEvent
from numpy.testing import assert_allclose

from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts.dock import open_dock
from napari_clusterseg.widgets.parts.feature_tables import features_of
from tests.workflows.test_collections import KINDS, agree, cells, stripes

OBJECTS, IMAGE = cells("intensity")


def collection(viewer, kind="objects"):
    dock = open_dock(viewer, "Cluster objects or images")
    dock.inputs.kind.value = kind
    dock.settings.n_clusters.value = 2
    return dock


def click_point(dock, sample):
    canvas = dock.plot.canvas
    canvas.draw()
    x, y = dock.plot.figure.axes[1].transData.transform(dock.points[sample])
    canvas.callbacks.process(
        "button_press_event", MouseEvent("button_press_event", canvas, x, y, 1)
    )


def test_objects_are_coloured_by_cluster_and_a_click_goes_to_one(viewer, run):
    place = {"scale": (2, 2), "translate": (100, 50)}
    viewer.add_image(IMAGE, name="cells", **place)
    notes = {"index": [0, 20], "note": ["none", "odd"]}
    objects = viewer.add_labels(OBJECTS, name="nuclei", features=notes, **place)
    dock = collection(viewer)
    run(dock)
    features = features_of(objects).set_index("index")
    assert agree(features["cluster"][1:])
    assert features["note"][20] == "odd"
    painted = viewer.layers["nuclei clusters"]
    assert painted.data[12, 12::24].tolist() == features["cluster"][1:].tolist()
    click_point(dock, 5)
    assert_allclose(viewer.scene.camera.center[-2:], (100 + 2 * 12, 50 + 2 * (12 + 5 * 24)), atol=1)
    assert "Label 60" in dock.runner.message


def test_a_rerun_replaces_its_layer_unless_it_was_painted_on(viewer, run):
    viewer.add_image(IMAGE)
    viewer.add_labels(OBJECTS, name="nuclei")
    dock = collection(viewer)
    run(dock)
    run(dock)
    assert len(viewer.layers) == 3
    viewer.layers["nuclei clusters"].paint((0, 0), 5)
    run(dock)
    assert len(viewer.layers) == 4


def test_a_stack_under_flat_stored_objects_is_their_channels(viewer, run):
    viewer.add_image(np.stack([OBJECTS > 0, IMAGE]))
    objects = viewer.add_labels(zarr.array(OBJECTS))
    run(collection(viewer))
    assert agree(features_of(objects)["cluster"])


def test_ticked_feature_columns_decide(viewer, run):
    rng = np.random.default_rng(0)
    features = {"index": np.arange(10, 490, 10), "marker": KINDS + rng.normal(0, 0.05, 48)}
    objects = viewer.add_labels(OBJECTS, features={**features, "other": np.arange(48.0) // 24})
    dock = collection(viewer, "features")
    dock.inputs.columns.value = ["marker"]
    run(dock)
    assert agree(features_of(objects)["cluster"])
    objects.features = objects.features.assign(more=1)
    assert dock.inputs.columns.value == ("marker", "more")


def test_objects_split_from_clusters_need_no_further_choice(viewer, run, qtbot):
    viewer.add_image(IMAGE, name="cells")
    method = open_method(viewer, resolve("fcm"))
    run(method)
    method.runner.links.linkActivated.emit("count and measure")
    qtbot.waitUntil(lambda: open_dock(viewer, "Find and measure objects").is_current)
    dock = collection(viewer)
    run(dock)
    features = features_of(viewer.layers["cells: fcm objects"])
    assert agree(features.sort_values("centroid_x")["cluster"])


@pytest.mark.parametrize("kind", ["stack", "folder"])
def test_images_give_a_montage_and_a_table(viewer, run, tmp_path, kind):
    rng = np.random.default_rng(0)
    stack = np.stack([stripes(each, (40, 40), rng) for each in KINDS])
    folder = tmp_path / "plate"
    folder.mkdir()
    for number, picture in enumerate(stack):
        PIL.Image.fromarray(picture).save(folder / f"{number:02}.png")
    source = viewer.add_image(stack, name="plate", scale=(1, 0.5, 0.5), units="um")
    dock = collection(viewer, kind)
    dock.inputs.folder.value = folder
    run(dock)
    assert agree(dock.table.frame["cluster"])
    montage = viewer.layers["plate montage"]
    assert montage.extent.world[0, -1] > source.extent.world[1, -1]
    click_point(dock, 7)
    y, x = np.ceil(montage.world_to_data(viewer.scene.camera.center[-2:])).astype(int)
    shown = montage.data[y - 20 : y + 20, x - 20 : x + 20]
    assert np.corrcoef(shown.ravel(), stack[7].ravel())[0, 1] > 0.999


@pytest.mark.parametrize(("kind", "cause"), [("objects", "No objects"), ("folder", "No folder")])
def test_a_missing_input_is_explained(viewer, run, kind, cause):
    dock = collection(viewer, kind)
    run(dock)
    assert cause in dock.runner.message
