"""The widget of a method. One class serves them all, from their declarations."""

import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from magicgui import use_app
from magicgui.widgets import Widget

from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods import DEFAULT_METHOD, resolve
from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.widgets.menu import FIND_OBJECTS, METHOD_WIDGETS, menu_name
from napari_clusterseg.widgets.parts import next_steps, outputs
from napari_clusterseg.widgets.parts.controls import Checklist, drop_down
from napari_clusterseg.widgets.parts.dock import Dock, bring_to_front, button, open_dock
from napari_clusterseg.widgets.parts.form import MethodSettings
from napari_clusterseg.widgets.parts.inputs import Inputs, is_aligned
from napari_clusterseg.widgets.parts.layers import is_labels
from napari_clusterseg.widgets.parts.live import Live
from napari_clusterseg.widgets.parts.pickers import LayerChecklist, LayerPicker
from napari_clusterseg.widgets.parts.plot import Plot
from napari_clusterseg.widgets.parts.recipes import RecipeControls
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.widgets.parts.worker import Runner, WarmUp, import_for_labels
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.result import Result
from napari_clusterseg.workflows.segment import run_recipe

_SETTING_OTHERS = ("image", "axes", "channels", "preset")  # They fill in others, in this order.


def _segment(recipe: Recipe, source: LayerInput, progress: Progress) -> Result:
    progress("Reading", 0, 1)
    image = source.image(recipe.method.per_slice)
    result = outputs.in_memory(run_recipe(recipe, image, progress), progress)
    import_for_labels()
    return result


class MethodWidget(Widget):
    """A method's magicgui widget: image, cluster count, preset and Run in view; the rest folded.

    Each setting is an attribute with a `value`, such as ``widget.n_clusters``. So are the layers
    `image`, `channels`, `mask`, `hints`, `superpixels` and `extra_views`. Call the widget to run.

    Parameters
    ----------
    napari_viewer : napari.Viewer
    method : str
        A name from `METHODS`.
    """

    def __init__(self, napari_viewer: Any, method: str = DEFAULT_METHOD) -> None:
        chosen = resolve(method)
        super().__init__(use_app().get_obj("Container"), name=menu_name(chosen))
        self.native.setObjectName(self.name)  # napari's title for a dock that is given none
        self.methods = next(each for each in METHOD_WIDGETS.values() if chosen in each)
        self.dock = dock = Dock(napari_viewer)
        self.viewer = dock.viewer
        self.native.layout().setContentsMargins(0, 0, 0, 0)
        self.native.layout().addWidget(dock)
        self.native_parent_changed.connect(self._follow_parent)
        self._latest: Any = lambda: None
        """A weak reference to the labels of the last run."""
        self._live_id: object = None
        """The `unique_id` of the layer that live runs have added since the last click on Run."""
        self._loaded: Recipe | None = None
        self._unsettled: list[Any] = []
        self.inputs = Inputs(dock)
        self.settings = MethodSettings(self.methods)
        self.runner = Runner(dock, self.run)
        self.warm_up = WarmUp(dock)
        self.live = Live(
            dock, self.runner, self.inputs, self.settings.n_clusters, partial(self.run, live=True)
        )
        self.recipes = RecipeControls(dock, self.runner, self.recipe, self._open_recipe)
        self.superpixels = LayerPicker(
            dock,
            is_labels,
            optional=True,
            none_text="computed",
            label="Own superpixels",
            tooltip="A labels layer whose segments are clustered in place of computed ones.",
        )
        self.extra_views = LayerChecklist(
            dock,
            lambda layer: is_aligned(layer, self.inputs.image.value),
            label="More views",
            tooltip="Other images of the same shape, each as a further view.",
        )
        self.extras = Checklist(self._extra_choices(), ["noise"], label="Also add")
        self.rerun = drop_down(
            [("replaces the layers", True), ("adds new layers", False)],
            label="A rerun",
            tooltip="A result that you have painted on, edited, renamed or annotated always stays.",
        )
        self.plot = Plot(dock, height=170)
        self.image, self.channels = self.inputs.image, self.inputs.channels
        self.mask, self.hints = self.inputs.region, self.live.hints
        self.axes, self.scope = self.inputs.axes, self.inputs.scope
        self.channel = self.inputs.channel
        self._lay_out(dock)
        self.settings.choice.value = chosen.name
        self.inputs.follow_image()
        self.inputs.image.changed.connect(self._follow_image)
        self.settings.changed.connect(self._follow_settings)
        self.extras.changed.connect(self.live.follow_change)
        self.channel.changed.connect(self.live.follow_change)
        self.runner.finished.connect(self._settle)
        dock.listen(self.viewer.layers.events.removed, self._follow_removal)
        self.warm_up.prepare(self.settings.default)

    def __getattr__(self, name: str) -> Any:
        if self._is_setting(name):
            return self.settings.controls[name]
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Widget) or self._is_setting(name):
            raise AttributeError(f"{name} is a control. Set {name}.value instead.")
        super().__setattr__(name, value)

    def __call__(self, **values: Any) -> Any:
        """Set these controls, run, and return the labels layer; None if the run is cancelled."""
        first = [name for name in _SETTING_OTHERS if name in values]
        for name in dict.fromkeys([*first, *values]):
            getattr(self, name).value = values[name]
        self.run()
        self.runner.wait()
        if self.runner.has_failed:
            raise RuntimeError(self.runner.message.removeprefix("⚠ "))
        return self._latest()

    def _is_setting(self, name: str) -> bool:
        return "settings" in vars(self) and name in self.settings.controls

    def _follow_parent(self, parent: Any) -> None:
        if parent is None:  # That is how napari closes a dock.
            self.dock.setParent(None)
            self.native.deleteLater()

    def _lay_out(self, dock: Dock) -> None:
        dock.pin(*self.inputs.main, *self.settings.main, self.runner)
        preview = button(
            "Preview", self.runner.guarded(self.preview), "Try the settings on the part in view."
        )
        of_samples = (self.superpixels, self.extra_views) if self._is_multi_view else ()
        dock.fold("Channels, region and preview", *self.inputs.more, *of_samples, preview)
        dock.fold("Hints and live updates", *self.live.widgets)
        dock.fold("Settings", self.settings)
        dock.fold("Output layers", self.extras, self.rerun)
        dock.fold("Recipe", *self.recipes.widgets)
        self.details = dock.fold("Plot", self.plot)
        self.details.hide()

    @property
    def _is_multi_view(self) -> bool:
        return isinstance(self.methods[0], MultiViewMethod)

    def _extra_choices(self) -> list[tuple[str, str]]:
        has_landmarks = "n_landmarks" in type(self.methods[0]).model_fields
        offered = {"superpixels": self._is_multi_view, "landmarks": has_landmarks}
        return [(e.text, role) for role, e in outputs.EXTRAS.items() if offered.get(role, True)]

    def recipe(self) -> Recipe:
        """What Run would do."""
        inputs = self.inputs
        method = self.settings.method()
        method = method.changed(per_slice=inputs.per_slice, channel=inputs.chosen_channel)
        return replace(self._loaded, method=method) if self._loaded else Recipe(method)

    def set_recipe(self, recipe: Recipe) -> None:
        """Show a recipe's settings. Its model and edits apply until one of them is changed."""
        self.settings.set_method(recipe.method)
        self.inputs.per_slice = recipe.method.per_slice
        self.channel.value = recipe.method.channel
        parts = ["fitted model"] * (recipe.model is not None) + ["edits"] * bool(recipe.edits)
        if parts:
            self._loaded = recipe
            self.runner.say(
                f"Run uses the recipe's {' and '.join(parts)}, until a setting changes."
            )

    def run(self, *, live: bool = False) -> None:
        """Start a run, as the button does. It goes on in a thread."""
        self._latest, source = lambda: None, self._source()
        guides = {each.value for each in (self.mask, self.superpixels)}
        replacing, roles = self.rerun.value, self.extras.value

        def may_replace(layer: Any) -> bool:
            is_live = live and layer.unique_id == self._live_id
            return (replacing or is_live) and layer not in guides

        def show(result: Result) -> None:
            labels = self._show(source, may_replace, roles, result)
            self.recipes.layer.value = labels
            self._latest, self._live_id = weakref.ref(labels), live and labels.unique_id

        self.warm_up.cancel()  # It would compile what this run may not need, and make it wait.
        self.runner.start(partial(_segment, self.recipe(), source), show, keep_message=live)

    def preview(self) -> None:
        source = self._source(in_view=True)
        show = partial(self._show, source, lambda _: False, (), preview=True)
        self.runner.start(partial(_segment, replace(self.recipe(), edits=()), source), show)

    def _source(self, in_view: bool = False) -> LayerInput:
        return self.inputs.source(
            in_view=in_view,
            views=self.extra_views.value,
            hints=self.live.hints.value,
            superpixels=self.superpixels.value,
        )

    def _show(
        self,
        source: LayerInput,
        may_replace: Callable[[Any], bool],
        roles: tuple[str, ...],
        result: Result,
        preview: bool = False,
    ) -> Any:
        """The labels come first, so that the user does not wait for the other layers."""
        was_painting = self.viewer.layers.selection.active is self.live.hints.value
        labels = outputs.show_labels(self.viewer, result, source, may_replace, preview=preview)
        self.live.keep_hints_in_hand(was_painting)
        self._unsettled.append(labels)
        self.runner.say(*outputs.in_words(result))
        self.runner.offer({} if preview else self._next_steps(labels))
        report = result.report
        self.details.set_title("Why this count" if report.count_scores else "Convergence")
        self.details.setVisible(bool(report.count_scores or report.objective))
        self.plot.show_later(partial(outputs.draw_fit, result))

        def add_extras(progress: Progress) -> None:
            for role, data in outputs.compute_extras(result, roles, progress).items():
                self.runner.post(outputs.show_extra, self.viewer, labels, role, data)

        if roles:
            self.runner.follow_up(add_extras)
        self.warm_up.prepare(self.settings.default)
        return labels

    def _next_steps(self, labels: Any) -> next_steps.Offer:
        offered = next_steps.edit(self.viewer, labels) | next_steps.measure(self.viewer, labels)
        recipe = partial(self.recipes.for_other_images, labels)
        return offered | next_steps.process_folder(self.viewer, recipe)

    def _follow_image(self) -> None:
        """These are folded away, and belong to the last image."""
        self.superpixels.value = self.extra_views.value = None
        self.extra_views.refresh()

    def _follow_removal(self, event: Any) -> None:
        if event.value is self._latest():
            self.runner.offer({})

    def _settle(self) -> None:
        while self._unsettled:
            outputs.drop_stale_extras(self.viewer, self._unsettled.pop())

    def _follow_settings(self) -> None:
        if self._loaded is not None:
            self._loaded = None
            self.runner.say("A setting has changed, so Run fits afresh, without the recipe.")
        self.warm_up.prepare(self.settings.default)
        self.live.follow_change()

    def _open_recipe(self, recipe: Recipe) -> None:
        if self.settings.offers(recipe.method):
            self.set_recipe(recipe)
        else:
            open_method(self.viewer, recipe, self.inputs.image.value)


def open_method(viewer: Any, method: Method | Recipe, layer: Any = None) -> Any:
    """Open a method's widget with these settings, and on this image if one is given."""
    recipe = method if isinstance(method, Recipe) else Recipe(method)
    docked = (
        each for each in viewer.window.dock_widgets.values() if isinstance(each, MethodWidget)
    )
    suitable = [each for each in docked if each.settings.offers(recipe.method)]
    name = FIND_OBJECTS if recipe.method.finds_objects else menu_name(recipe.method)
    widget = suitable[0] if suitable else open_dock(viewer, name)
    bring_to_front(widget)
    if layer is not None:
        widget.inputs.image.value = layer
    widget.set_recipe(recipe)
    return widget


@cache
def __getattr__(name: str) -> type[MethodWidget]:
    """The classes that the manifest names: napari takes a class, but not a partial."""
    if name not in METHOD_WIDGETS:
        raise AttributeError(name)

    def initialise(self: MethodWidget, napari_viewer: Any) -> None:
        MethodWidget.__init__(self, napari_viewer, METHOD_WIDGETS[name][0].name)

    return type(name, (MethodWidget,), {"__init__": initialise, "__module__": __name__})
