import pytest
from qtpy.QtCore import QPoint

import napari_clusterseg as cs
from napari_clusterseg.core.noise import Noise
from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets.parts.dock import Fold, caption_of
from napari_clusterseg.widgets.parts.form import Form, MethodSettings

WITH_WIDGETS = [method for method in cs.METHODS if method.purpose]
pytestmark = pytest.mark.usefixtures("qapp")


@pytest.mark.parametrize("default", [*cs.METHODS, Noise()], ids=lambda each: type(each).__name__)
def test_the_controls_themselves_hold_the_defaults(default):
    form = Form(type(default))
    assert form.value() == default
    shown = {name: control.value for name, control in form.controls.items()}
    for name, value in default.checked(shown):
        expected = getattr(default, name)
        assert value == expected or set(value) == set(expected or ()), name
    assert all(len(control.tooltip) > 20 for control in form.controls.values())


@pytest.mark.parametrize("method", WITH_WIDGETS, ids=lambda method: method.name)
def test_a_preset_fills_the_form_and_unused_settings_are_greyed_out(method):
    settings = MethodSettings([method])
    for preset in ("paper", "solver", "default"):
        settings.preset.value = preset
        expected = resolve(method.name, preset=preset)
        assert settings.method() == expected
        assert settings.preset.reset.native.isHidden()
        unused = expected.unused_settings()
        for name, control in settings.form.controls.items():
            assert control.enabled == (name not in unused)
            assert control.tooltip.startswith("<p>Unused") == (name in unused)
            assert unused.get(name, "").rstrip(".") in control.tooltip


def test_a_change_from_the_preset_shows_outlasts_another_preset_and_can_be_reset():
    settings = MethodSettings([resolve("c-kpcm-nls")])
    fuzziness = settings.controls["fuzziness"]
    fuzziness.value, settings.n_clusters.value = 3.0, 4
    settings.preset.value = "paper"
    assert settings.method() == resolve("c-kpcm-nls", preset="paper", fuzziness=3, n_clusters=4)
    assert not settings.preset.reset.native.isHidden()
    assert "Fuzziness." in settings.preset.reset.tooltip
    assert "bold" in caption_of(fuzziness).styleSheet()
    settings.preset.reset.native.click()
    assert settings.method() == resolve("c-kpcm-nls", preset="paper", n_clusters=4)
    assert caption_of(fuzziness).styleSheet() == ""


@pytest.mark.parametrize("method", WITH_WIDGETS, ids=lambda method: method.name)
def test_the_main_settings_come_first_and_the_seed_last(qtbot, method):
    settings = MethodSettings([method])
    qtbot.addWidget(settings)
    settings.findChild(Fold).expand()
    settings.show()
    controls = settings.form.controls
    names = sorted(controls, key=lambda name: controls[name].native.mapTo(settings, QPoint()).y())
    assert len(method.main_settings) > 3
    assert tuple(names[: len(method.main_settings)]) == method.main_settings
    assert set(names[-2:]) == {"max_iter", "seed"}


def test_the_preset_holds_when_another_method_is_chosen():
    settings = MethodSettings(WITH_WIDGETS)
    settings.preset.value = "paper"
    settings.choice.value = "lkhr"
    assert settings.method() == resolve("lkhr", preset="paper")


def test_a_small_number_is_taken_as_typed():
    form = Form(type(resolve("fcm")))
    form.controls["tol"].value = "1e-7"
    assert form.value().tol == 1e-7


@pytest.mark.parametrize("typed", ["0.8", "1", "", "two", "nan"])
def test_a_wrong_number_is_named(typed):
    form = Form(type(resolve("fcm")))
    form.controls["fuzziness"].value = typed
    with pytest.raises(ValueError, match=f"fuzziness='?{typed}(.0)?'? should be"):
        form.value()


def test_a_count_can_be_automatic_and_keeps_its_bounds():
    form = Form(type(resolve("fcm")))
    for count in ("auto", 255, 1):
        form.controls["n_clusters"].value = count
        assert form.value().n_clusters == count
