import threading
import time
import warnings
from dataclasses import replace

import dask.array as da
import numpy as np
import PIL.Image
import pytest
import tifffile
from magicgui.widgets import Widget
from napari.layers import Labels
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtWidgets import QApplication

import napari_clusterseg as cs
from napari_clusterseg import samples
from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets import method as method_module
from napari_clusterseg.widgets.method import MethodWidget, open_method
from napari_clusterseg.widgets.parts import layers, source
from napari_clusterseg.widgets.parts.dock import PLUGIN, open_dock
from napari_clusterseg.workflows.history import History
from tests.widgets.parts.test_source import CALIBRATION

THREE = samples.three_classes().image[::2, ::2]
COLOURED = np.stack([THREE, 255 - THREE, THREE // 2], axis=-1)
STACK = np.stack([THREE[:64, :64], THREE[64:, :64], THREE[:64, 64:]])
NUCLEI = samples.SAMPLES["nuclei"]().image[:128, :128]
WITH_WIDGETS = [method.name for method in cs.METHODS if method.purpose]


def widget_on(viewer, data, method="fcm", **options):
    viewer.add_image(data, name="cells", **options)
    return open_method(viewer, resolve(method, n_clusters=3))


def names(viewer):
    return [layer.name for layer in viewer.layers]


def recount(layer):
    """What the Clusters slider of "Edit clusters" leaves: no edits, but steps to undo."""
    history = History.of(layers.result_of(layer)).recounted(2, lambda *_: None)
    layer.metadata["history"] = history
    layers.set_result(layer, history.result)


def opaque(layer, labels):
    return [label for label in labels if layer.colormap.map(label)[3] > 0]


@pytest.fixture
def held(monkeypatch):
    """Runs wait, cancellably, until `held.set()`."""
    release, real = threading.Event(), method_module.run_recipe

    def run_recipe(recipe, image, progress):
        while not release.is_set():
            progress("Held", 0, 1)
            time.sleep(0.005)
        return real(recipe, image, progress)

    monkeypatch.setattr(method_module, "run_recipe", run_recipe)
    return release


@pytest.mark.parametrize("name", WITH_WIDGETS)
def test_run_gives_what_python_gives(viewer, run, name):
    viewer.add_image(COLOURED, name="cells")
    widget = open_method(viewer, resolve(name))
    assert widget.recipe().method == resolve(name)
    assert "scaling" not in widget.settings.form.controls
    run(widget)
    assert names(viewer) == ["cells", f"cells: {name} noise", f"cells: {name}"]
    _, noise, labels = viewer.layers
    expected = cs.segment(COLOURED, name)
    assert_array_equal(labels.data, expected.labels)
    assert_array_equal(noise.data, expected.noise)
    assert viewer.dims.ndim == 2
    assert viewer.layers.selection.active is labels
    assert labels.metadata["settings"]["name"] == name
    assert labels.metadata["seconds"] > 0


def test_every_output_lies_on_a_calibrated_image(viewer, run):
    widget = widget_on(viewer, THREE, **CALIBRATION)
    widget.extras.value = ["noise", "memberships", "uncertainty"]
    run(widget)
    image, *outputs = viewer.layers
    assert len(outputs) == 4
    for layer in outputs:
        point = (0, 10, 20)[-layer.ndim :]
        assert_allclose(layer.data_to_world(point)[-2:], image.data_to_world((10, 20)))
        assert layer.units[-2:] == image.units
    memberships = viewer.layers["cells: fcm memberships"]
    assert (memberships.data.shape, memberships.rgb) == ((3, *THREE.shape), False)
    second, first = np.sort(memberships.data, axis=0)[-2:]
    assert_allclose(viewer.layers["cells: fcm uncertainty"].data, 1 - first + second, atol=1e-6)


def test_a_rerun_replaces_or_adds_and_leaves_nothing_stale(viewer, run):
    widget = widget_on(viewer, THREE)
    widget.extras.value = ["noise", "memberships"]
    run(widget)
    widget.extras.value, widget.settings.n_clusters.value = ["noise"], 2
    run(widget)
    assert names(viewer) == ["cells", "cells: fcm noise", "cells: fcm"]
    assert viewer.layers[-1].data.max() == 2
    widget.rerun.value = False
    run(widget)
    assert names(viewer)[3:] == ["cells: fcm [1] noise", "cells: fcm [1]"]


@pytest.mark.parametrize(
    "work",
    [
        lambda layer: layer.paint((5, 5), 9),
        lambda layer: setattr(layer, "name", "mine"),
        lambda layer: layers.set_result(
            layer, layers.result_of(layer).edited(cs.edits.Merge(labels=(1, 2)))
        ),
        lambda layer: setattr(layer, "features", {"index": [2], "note": ["odd"]}),
        lambda layer: layer.metadata.update(note="odd"),
        recount,
    ],
    ids=["painted", "renamed", "edited", "features", "metadata", "recounted"],
)
def test_a_rerun_never_replaces_the_users_work(viewer, run, work):
    widget = widget_on(viewer, THREE)
    run(widget)
    kept = viewer.layers["cells: fcm"]
    work(kept)
    before = kept.data.copy()
    widget.settings.n_clusters.value = 4
    run(widget)
    assert_array_equal(kept.data, before)
    assert viewer.layers[-1].data.max() == 4


def test_alpha_is_no_feature_but_transparent_pixels_are_left_out(viewer, run):
    alpha = np.random.default_rng(0).integers(0, 256, (*THREE.shape, 1), np.uint8)
    run(widget_on(viewer, np.concatenate([COLOURED, alpha], axis=-1), rgb=True))
    expected = cs.segment(COLOURED, "fcm", n_clusters=3, mask=alpha[..., 0] > 0)
    assert_array_equal(viewer.layers[-1].data, expected.labels)


def test_nor_is_that_of_a_grey_png(viewer, run, tmp_path):
    alpha = np.random.default_rng(0).integers(0, 256, THREE.shape, np.uint8)
    PIL.Image.fromarray(np.dstack([THREE, alpha])).save(tmp_path / "a.png")
    viewer.open(tmp_path / "a.png")
    run(open_method(viewer, resolve("fcm")))
    assert_array_equal(
        viewer.layers[-1].data[..., 0], cs.segment(THREE, "fcm", mask=alpha > 0).labels
    )


@pytest.mark.parametrize("mask", ["cells_mask.png", "GT/cells.png", "cells truth.png"])
def test_a_mask_that_opens_later_does_not_become_the_input(viewer, tmp_path, mask):
    widget = widget_on(viewer, THREE)
    (tmp_path / mask).parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(THREE).save(tmp_path / mask)
    viewer.open(tmp_path / mask)
    assert widget.inputs.image.value is viewer.layers[0]


def test_a_result_hides_those_that_it_covers_and_no_others(viewer, run, wait):
    def visible():
        return [layer.name for layer in viewer.layers[1:] if layer.visible]

    widget = widget_on(viewer, STACK)
    run(widget)
    widget.inputs.scope.value = "slice"
    for z in (0, 2):
        viewer.dims.set_point(0, z)
        run(widget)
    assert visible() == ["cells (z=0): fcm", "cells (z=2): fcm"]
    widget.preview()
    wait(widget.runner)
    assert visible() == ["cells (z=0): fcm", "cells: fcm preview"]


def test_ticked_layers_join_the_image_as_channels(viewer, run):
    truth = np.repeat([[1, 2, 3]], 30, axis=0).repeat(10, axis=1)
    first, second = (viewer.add_image((truth > level) * 9.0) for level in (1, 2))
    widget = open_method(viewer, resolve("fcm", n_clusters=3), first)
    widget.inputs.channels.value = [second]
    run(widget)
    assert_array_equal(viewer.layers[-1].data, truth)


@pytest.mark.parametrize(
    ("axes", "scope", "arguments"),
    [
        ("ZYX", "all", {}),
        ("ZYX", "slices", {"per_slice": True}),
        ("TYX", "all", {"axes": "TYX"}),
        ("CYX", None, {"axes": "CYX"}),
    ],
)
def test_a_stack_is_read_as_the_user_says(viewer, run, axes, scope, arguments):
    widget = widget_on(viewer, STACK, "c-kpcm-nls")
    widget.inputs.axes.value = axes
    if scope:
        widget.inputs.scope.value = scope
    run(widget)
    expected = cs.segment(STACK, n_clusters=3, **arguments).labels
    assert_array_equal(viewer.layers[-1].data, expected)


def test_the_current_slice_shows_on_its_slice_only(viewer, run):
    widget = widget_on(viewer, STACK, scale=(4, 1, 1), translate=(10, 0, 0))
    widget.inputs.scope.value = "slice"
    viewer.dims.set_current_step(0, 2)
    run(widget)
    labels = viewer.layers["cells (z=2): fcm"]
    assert_array_equal(labels.data, [cs.segment(STACK[2], "fcm", n_clusters=3).labels])
    assert_allclose(labels.data_to_world((0, 3, 4)), (18, 3, 4))


def test_axes_and_voxel_size_come_from_a_tiff_that_napari_opened(viewer, tmp_path):
    metadata = {"axes": "ZCYX", "spacing": 2.0, "unit": "um"}
    data = np.stack([STACK, STACK], axis=1)
    tifffile.imwrite(tmp_path / "a.tif", data, imagej=True, resolution=(2, 2), metadata=metadata)
    viewer.open(tmp_path / "a.tif")
    taken = open_method(viewer, resolve("fcm")).inputs.source()
    assert (taken.axes, taken.spacing) == ("ZCYX", (2, 0.5, 0.5))


@pytest.mark.parametrize("name", ["ctc_sim_timelapse", "stardist_3d", "vnc_em_3d"])
def test_real_stacks_segment(viewer, run, data_folder, name):
    (image,) = viewer.open(next((data_folder / "microscopy" / name / "images").iterdir()))
    widget = open_method(viewer, resolve("c-kpcm-nls"))
    assert widget.inputs.axes.value == ("TYX" if "timelapse" in name else "ZYX")
    run(widget)
    labels = viewer.layers[-1].data
    assert image.data[labels == 2].mean() > image.data[labels == 1].mean()


def test_a_region_limits_the_work(viewer, run):
    widget = widget_on(viewer, THREE)
    widget.inputs.region.value = viewer.add_shapes([[[10, 20], [60, 100]]])
    run(widget)
    labels = viewer.layers["cells: fcm"].data
    assert labels[10:61, 20:101].all()
    assert np.count_nonzero(labels) == 51 * 81


def test_preview_covers_the_part_in_view_and_goes_with_the_full_run(viewer, run, wait, qtbot):
    widget = widget_on(viewer, THREE)
    viewer.camera.zoom *= 4
    qtbot.waitUntil(lambda: viewer.layers[0].corner_pixels[0].min() > 20)
    (top, left), (bottom, right) = viewer.layers[0].corner_pixels
    widget.preview()
    wait(widget.runner)
    preview = viewer.layers["cells: fcm preview"]
    expected = cs.segment(THREE[top : bottom + 1, left : right + 1], "fcm", n_clusters=3)
    assert_array_equal(preview.data, expected.labels)
    assert_allclose(preview.translate, (top, left))
    run(widget)
    assert preview not in viewer.layers


@pytest.mark.parametrize("loaded_bytes", [2**28, 0], ids=["loaded", "by block"])
def test_a_lazy_pyramid_gives_the_stated_level(viewer, run, monkeypatch, loaded_bytes):
    monkeypatch.setattr(source, "_LOADED_BYTES", loaded_bytes)
    widget = widget_on(viewer, [da.from_array(THREE[::step, ::step], 50) for step in (1, 2, 4)])
    assert widget.inputs.level.current_choice == "0: 128 x 128"
    run(widget)
    labels = viewer.layers["cells: fcm"].data
    assert isinstance(labels, np.ndarray)
    assert_array_equal(labels, cs.segment(THREE, "fcm", n_clusters=3).labels)
    widget.inputs.level.value = 1
    run(widget)
    coarse = viewer.layers["cells (level 1): fcm"]
    assert_allclose(coarse.data_to_world((-0.5, 63.5)), (-0.5, 127.5))


def test_a_huge_plane_becomes_a_pyramid(viewer, run, monkeypatch):
    monkeypatch.setattr(layers, "_LARGEST_SIDE", 100)
    monkeypatch.setattr(layers, "_COARSEST_SIDE", 32)
    widget = widget_on(viewer, THREE)
    run(widget)
    run(widget)
    assert [level.shape[0] for level in viewer.layers[-1].data] == [128, 64, 32]
    assert len(viewer.layers) == 3


def test_a_double_click_and_cancel_leave_no_layer(viewer, run, held):
    widget = widget_on(viewer, THREE)
    widget.runner.run_button.click()
    widget.runner.run_button.click()
    widget.runner.cancel_button.click()
    widget.settings.n_clusters.value = 2
    held.set()
    run(widget)
    assert [each.data.max() for each in viewer.layers if isinstance(each, Labels)] == [2]


def test_the_input_may_go_mid_run(viewer, wait, held):
    widget = widget_on(viewer, THREE, scale=(2, 2))
    widget.run()
    viewer.layers.clear()
    held.set()
    wait(widget.runner)
    assert_allclose(viewer.layers["cells: fcm"].scale, (2, 2))


def test_wrong_settings_and_missing_images_are_explained(viewer, run):
    widget = open_method(viewer, resolve("fcm"))
    run(widget)
    assert "No image is chosen" in widget.runner.message
    viewer.add_image(THREE)
    widget.settings.form.controls["fuzziness"].value = "1"
    run(widget)
    assert "fuzziness=1.0 should be greater than 1" in widget.runner.message
    assert len(viewer.layers) == 1


def test_non_convergence_is_said_once_and_recorded(viewer, run):
    widget = widget_on(viewer, THREE)
    widget.settings.form.controls["max_iter"].value = 1
    run(widget)
    metadata = viewer.layers[-1].metadata
    (warning,) = metadata["warnings"]
    assert widget.runner.message.count(warning) == 1
    assert metadata["converged"] is False


def test_a_saved_model_gives_another_image_the_same_classes(viewer, run, tmp_path):
    widget = widget_on(viewer, THREE)
    run(widget)
    first = viewer.layers["cells: fcm"].data
    widget.recipes.save(tmp_path / "without.json")
    widget.recipes.with_model.value = True
    widget.recipes.save(tmp_path / "with.json")
    assert cs.Recipe.load(tmp_path / "without.json") == cs.Recipe(resolve("fcm", n_clusters=3))

    viewer.add_image(THREE[:, :20], name="edge")
    other = open_method(viewer, resolve("c-kpcm-nls"))
    other.recipes.load(tmp_path / "with.json")
    run(widget)
    assert_array_equal(viewer.layers["edge: fcm"].data, first[:, :20])
    widget.settings.n_clusters.value = 2
    assert widget.recipe().model is None


def test_copied_python_repeats_the_run(viewer, run):
    widget = widget_on(viewer, STACK, scale=(3, 1, 1))
    widget.inputs.axes.value = "CYX"
    run(widget)
    widget.recipes.copy_python()
    variables = {"image": STACK}
    exec(QApplication.clipboard().text(), variables)
    assert_array_equal(variables["result"].labels, viewer.layers[-1].data)
    widget.recipes.copy_command()
    assert QApplication.clipboard().text().startswith("clusterseg segment fcm ")


def test_the_slider_reruns_and_only_the_last_count_shows(viewer, qtbot, wait):
    widget = widget_on(viewer, THREE)
    widget.rerun.value = False
    for count in (4, 5, 6):
        widget.live.slider.value = count
        qtbot.wait(5)
    qtbot.waitUntil(lambda: "6 clusters" in widget.runner.message)
    wait(widget.runner)
    assert [each.data.max() for each in viewer.layers if isinstance(each, Labels)] == [6]


def test_views_superpixels_and_outlines_of_a_multi_view_method(viewer, run):
    widget = widget_on(viewer, COLOURED, "nomf-mvc")
    widget.inputs.image.value = viewer.layers[0]
    tiles = np.arange(1, 257).reshape(16, 16).repeat(8, axis=0).repeat(8, axis=1)
    widget.superpixels.value = viewer.add_labels(tiles)
    widget.extra_views.value = [viewer.add_image(THREE.T)]
    widget.settings.form.controls["views"].value = ["colour", "texture"]
    widget.extras.value = ["superpixels"]
    run(widget)
    expected = cs.segment(
        COLOURED,
        "nomf-mvc",
        n_clusters=3,
        views=("colour", "texture"),
        superpixels=tiles,
        extra_views=[THREE.T],
    )
    assert_array_equal(viewer.layers["cells: nomf-mvc"].data, expected.labels)
    outlines = viewer.layers["cells: nomf-mvc superpixels"]
    assert outlines.contour == 1
    assert_array_equal(outlines.data, expected.report.superpixels)
    # The solver's samples are unions of the user's superpixels.
    assert len(np.unique([tiles.ravel(), outlines.data.ravel()], axis=1).T) == 256
    for view, weight in expected.report.view_weights.items():
        assert f"{view} {weight:.2f}" in widget.runner.message


def test_landmarks_lie_on_the_image_and_the_kernel_error_is_said(viewer, run):
    widget = widget_on(viewer, COLOURED, "nystrom", scale=(2, 3))
    widget.extras.value = ["landmarks"]
    run(widget)
    run(widget)
    report = cs.segment(COLOURED, "nystrom", n_clusters=3, spacing=(2, 3)).report
    points = viewer.layers["cells: nystrom landmarks"]
    assert_allclose(points.data, report.landmarks)
    assert_allclose(points.scale, (2, 3))
    assert f"Kernel error: {report.kernel_error:.3g}" in widget.runner.message


def test_an_automatic_count_is_explained_by_a_plot(viewer, run):
    widget = widget_on(viewer, THREE, "c-kpcm-nls")
    widget.settings.n_clusters.value = "auto"
    run(widget)
    widget.details.expand()
    scores = layers.result_of(viewer.layers[-1]).report.count_scores
    drawn = [line.get_xydata().tolist() for line in widget.plot.figure.axes[0].lines]
    assert [[count, score] for count, score in sorted(scores.items())] in drawn
    dark = widget.plot.figure.get_facecolor()
    viewer.theme = "light"
    assert widget.plot.figure.get_facecolor()[0] > dark[0] + 0.5


def test_live_mode_follows_strokes_and_undo_and_leaves_the_brush_in_hand(viewer, qtbot, wait):
    widget = widget_on(viewer, THREE, "c-kpcm-nls")
    widget.live.start_painting()
    hints = viewer.layers["cells hints"]

    def shows(numbers):
        def check():
            assert np.unique(viewer.layers["cells: c-kpcm-nls"].data).tolist() == numbers

        qtbot.waitUntil(lambda: "cells: c-kpcm-nls" in viewer.layers or widget.runner.has_failed)
        assert not widget.runner.has_failed, widget.runner.message
        qtbot.waitUntil(check)
        wait(widget.runner)

    hints.brush_size = 5
    hints.paint((64, 64), 5)
    hints.paint((35, 18), 300)
    shows([5, 300])
    hints.paint((35, 35), 7)
    shows([5, 7, 300])
    assert_array_equal(
        viewer.layers["cells: c-kpcm-nls"].data,
        cs.segment(THREE, n_clusters=3, hints=hints.data).labels,
    )
    hints.undo()
    shows([5, 300])
    assert viewer.layers.selection.active is viewer.layers[-1] is hints
    assert hints.mode == "paint"

    last_run = viewer.layers["cells: c-kpcm-nls"].metadata["run"]
    hints.refresh()
    qtbot.wait(50)
    wait(widget.runner)
    assert viewer.layers["cells: c-kpcm-nls"].metadata["run"] == last_run

    viewer.add_image(THREE.T)
    assert (widget.live.hints.value, widget.live.enabled.value) == (None, False)


@pytest.mark.parametrize("method", cs.METHODS, ids=lambda method: method.name)
def test_no_setting_is_hidden_by_an_attribute_of_the_widget(viewer, monkeypatch, method):
    monkeypatch.setattr(method_module.WarmUp, "prepare", lambda *_: None)
    widget = MethodWidget(viewer, method.name)
    viewer.window.add_dock_widget(widget)
    assert widget.recipe().method == method
    assert all(getattr(widget, name) is each for name, each in widget.settings.controls.items())


def test_a_script_uses_it_as_any_magicgui_widget(viewer):
    image, _ = viewer.add_image(THREE, name="cells"), viewer.add_image(THREE.T)
    widget = MethodWidget(viewer, "fcm")
    assert isinstance(widget, Widget)
    viewer.window.add_dock_widget(widget)
    assert widget.fuzziness.value == 2.0
    widget.n_clusters.value = 3
    labels = widget(image=image, fuzziness=1.5)
    assert labels is viewer.layers["cells: fcm"]
    assert_array_equal(labels.data, cs.segment(THREE, "fcm", n_clusters=3, fuzziness=1.5).labels)
    for name in ("n_clusters", "image"):
        with pytest.raises(AttributeError, match=f"Set {name}.value"):
            setattr(widget, name, 4)
    with pytest.raises(AttributeError, match="fuzzyness"):
        widget(fuzzyness=2)
    with pytest.raises(ValueError, match="'cells' is not among the choices of More channels"):
        widget(channels=[image])
    with pytest.raises(RuntimeError, match="mask"):
        widget(mask=viewer.add_labels(np.zeros(THREE.shape, int)))


def test_a_result_tells_its_steps_and_gives_the_solvers_labels_and_input(viewer):
    widget = widget_on(viewer, THREE, "c-kpcm-nls")
    widget.extras.value = ["prepared", "solver"]
    labels, expected = widget(), cs.segment(THREE, n_clusters=3)
    assert labels.metadata["steps"] == expected.report.steps
    assert f"Steps: {' → '.join(expected.report.steps)}." in widget.runner.message.splitlines()
    assert_array_equal(viewer.layers[f"{labels.name} solver"].data, expected.solver_labels)
    assert_array_equal(viewer.layers[f"{labels.name} prepared"].data, expected.prepared)
    widget(image=viewer.add_image(COLOURED, name="colour"))
    prepared = viewer.layers["colour: c-kpcm-nls prepared"]
    assert_array_equal(prepared.data, cs.segment(COLOURED, n_clusters=3).prepared)


def test_each_preset_gets_a_layer_of_its_own(viewer):
    widget = widget_on(viewer, THREE, "c-kpcm-nls")
    default, paper = widget(), widget(preset="paper")
    assert (default.name, paper.name) == ("cells: c-kpcm-nls", "cells: c-kpcm-nls (paper)")
    with warnings.catch_warnings(action="ignore", category=cs.ClusterSegWarning):
        assert_array_equal(paper.data, cs.segment(THREE, n_clusters=3, preset="paper").labels)


def test_a_setting_that_had_no_effect_is_reported(viewer, monkeypatch):
    monkeypatch.setattr(type(resolve("fcm")), "unused_settings", lambda _: {"seed": "it is moot"})
    widget = widget_on(viewer, THREE)
    assert widget(seed=1).metadata["unused"] == {"seed": "it is moot"}
    assert '"Seed" had no effect: it is moot.' in widget.runner.message


@pytest.mark.parametrize(("picture", "objects"), [(NUCLEI, 2), (255 - NUCLEI, 1)])
def test_the_background_and_no_other_label_is_transparent(viewer, picture, objects):
    widget = widget_on(viewer, picture, "c-kpcm-nls")
    labels, others = widget(n_clusters=2), list(range(3, 256))
    assert opaque(labels, range(256)) == [objects, *others]
    labels.new_colormap()
    assert opaque(labels, range(256)) == [objects, *others]
    pieces = widget(connected=True)
    shown = np.isin(pieces.data, opaque(pieces, np.unique(pieces.data)))
    assert_array_equal(shown, cs.segment(picture).foreground)
    layers.set_result(labels, cs.segment(picture, "nystrom", n_clusters=2))
    assert opaque(labels, range(3)) == [1, 2]


@pytest.mark.parametrize("dtype", [np.uint16, np.int32])
def test_wide_labels_get_a_transparent_background_too(viewer, dtype):
    labels = widget_on(viewer, NUCLEI, "c-kpcm-nls")(n_clusters=2)
    result = layers.result_of(labels)
    wide = result.labels.astype(dtype)
    layers.set_result(labels, replace(result, draft=replace(result.draft, labels=wide)))
    assert opaque(labels, np.arange(1000, dtype=dtype)) == list(range(2, 1000))


def test_a_result_as_the_region_gives_what_it_shows_and_is_not_replaced(viewer):
    widget = widget_on(viewer, NUCLEI, "c-kpcm-nls")
    first = widget(n_clusters=2)
    nuclei = first.data == 2
    assert_array_equal(widget(mask=first).data > 0, nuclei)
    assert_array_equal(first.data == 2, nuclei)
    thirds = viewer.add_labels(np.arange(128 * 128).reshape(128, 128) * 3 // 128**2 + 1)
    assert widget(mask=thirds).data.all()
    assert "none is left out" in widget.runner.message
    thirds.selected_label, thirds.show_selected_label = 2, True
    assert_array_equal(widget().data > 0, thirds.data == 2)


def test_a_result_that_names_no_background_leaves_its_surround_out(viewer):
    widget = widget_on(viewer, samples.phantom().image, "otsu")
    first = widget(n_clusters=2)
    assert_array_equal(widget(mask=first, n_clusters=1).data, samples.phantom().truth)
    assert "leaves out label 1" in widget.runner.message


def test_naparis_undo_paints_nothing_into_a_new_result(viewer):
    widget = widget_on(viewer, THREE)
    labels = widget()
    labels.paint((64, 64), 9)
    labels.undo()
    assert widget(n_clusters=2) is labels
    labels.redo()
    assert_array_equal(labels.data, cs.segment(THREE, "fcm").labels)


def test_the_slider_spares_a_run_when_reruns_add_layers(viewer, qtbot, wait):
    widget = widget_on(viewer, THREE)
    widget.rerun.value = False
    widget()

    def counts_after_sliding_to(count):
        widget.live.slider.value = count
        qtbot.waitUntil(lambda: f"{count} clusters" in widget.runner.message)
        wait(widget.runner)
        return [each.data.max() for each in viewer.layers if isinstance(each, Labels)]

    assert counts_after_sliding_to(4) == [3, 4]
    assert counts_after_sliding_to(5) == [3, 5]
    viewer.layers[-1].paint((0, 0), 9)
    assert counts_after_sliding_to(4) == [3, 9, 4]
    widget()
    assert counts_after_sliding_to(2) == [3, 9, 4, 4, 2]


def test_further_layers_that_the_user_renamed_or_painted_stay(viewer):
    widget = widget_on(viewer, THREE)
    widget.extras.value = ["noise", "solver"]
    widget()
    noise, solver = viewer.layers["cells: fcm noise"], viewer.layers["cells: fcm solver"]
    noise.name = "mine"
    solver.paint((64, 64), 9)
    before = noise.data.copy(), solver.data.copy()
    widget(n_clusters=2)
    assert_array_equal((noise.data, solver.data), before)
    assert len(viewer.layers) == 6


def test_a_recipe_loads_from_labels_into_the_widget_that_the_menu_opened(viewer, tmp_path):
    from napari._app_model import get_app_model

    tifffile.imwrite(tmp_path / "a.tif", THREE)
    cs.segment_files(tmp_path / "a.tif", tmp_path / "out", resolve("fcm", n_clusters=4))
    for key in ("more_methods", "c_kpcm_nls"):
        get_app_model().commands.execute_command(f"{PLUGIN}.{key}").result()
    more, default = viewer.window.dock_widgets.values()
    default.recipes.load(tmp_path / "out/a.labels.tif")
    assert len(viewer.window.dock_widgets) == 2
    assert more.recipe().method == resolve("fcm", n_clusters=4)


def open_folder(viewer, folder, pictures):
    for number, picture in enumerate(pictures):
        PIL.Image.fromarray(picture).save(folder / f"{number}.png")
    viewer.open(folder, plugin="napari")
    return open_method(viewer, resolve("c-kpcm-nls", n_clusters=3))


def test_a_folder_of_pictures_is_not_taken_for_a_volume(viewer, tmp_path):
    pictures = np.stack([COLOURED, COLOURED[::-1]])
    expected = cs.segment(pictures, axes="ZYXC", per_slice=True, n_clusters=3).labels
    assert_array_equal(open_folder(viewer, tmp_path, pictures)().data, expected)


def test_a_folder_of_mixed_shapes_is_explained_and_its_current_picture_works(viewer, tmp_path):
    widget = open_folder(viewer, tmp_path, [COLOURED[:80], COLOURED[:, :80]])
    with pytest.raises(RuntimeError, match=r"shape \(128, 80, 3\).*Process a folder"):
        widget()
    widget.inputs.scope.value = "slice"
    viewer.dims.set_current_step(0, 1)
    assert_array_equal(widget().data[0], cs.segment(COLOURED[:, :80], n_clusters=3).labels)


def test_a_folder_of_volumes_stays_volumes(viewer, tmp_path):
    for frame in range(2):
        tifffile.imwrite(tmp_path / f"{frame}.tif", STACK[:2])
    viewer.open(tmp_path, plugin="napari")
    widget = open_method(viewer, resolve("fcm"))
    assert (widget.axes.value, widget.scope.value) == ("TZYX", "all")


def test_the_slider_shows_an_automatic_count_as_such(viewer):
    widget = open_method(viewer, resolve("nystrom"))
    slider = widget.live.slider
    assert (slider.value, slider.readout.text()) == ("auto", "auto")
    widget.n_clusters.value = 20
    assert (slider.value, slider.readout.text()) == (20, "20")
    slider.value = "auto"
    assert widget.recipe().method.n_clusters == "auto"


def test_a_folder_gets_the_recipe_of_the_dock_whose_link_is_clicked(viewer):
    first = widget_on(viewer, THREE)
    labels = first()
    open_method(viewer, resolve("c-kpcm-nls"))()
    edit = open_dock(viewer, "Edit clusters")
    edit.layer.value = labels
    assert first.recipes.for_other_images().method.name == "fcm"
    for dock in (first, edit):
        dock.runner.links.linkActivated.emit("process a folder")
        folder = open_dock(viewer, "Process a folder")
        assert folder.chosen_recipe().method == resolve("fcm", n_clusters=3)
        folder.set_recipe(None)


def test_another_image_does_not_get_the_last_ones_channels_views_or_result(viewer):
    first, stain, second = (viewer.add_image(THREE[:32, :32] + n) for n in range(3))
    region = open_method(viewer, resolve("fcm"), first)()
    widget = open_method(viewer, resolve("nomf-mvc"), first)
    widget.channels.value = widget.extra_views.value = [stain]
    widget.mask.value = widget.superpixels.value = region
    widget.image.value = second
    assert (widget.inputs.layers, widget.extra_views.value) == ((second,), ())
    assert (widget.mask.value, widget.superpixels.value) == (None, None)
