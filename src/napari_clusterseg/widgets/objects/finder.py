"""The top of the dock: what to find, in which channel, and Run."""

import re
from collections.abc import Sequence
from functools import partial

from magicgui.widgets import CheckBox
from psygnal import Signal

from napari_clusterseg.core.channels import as_choice
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.draft import Edit
from napari_clusterseg.methods import OBJECT_FINDER
from napari_clusterseg.methods.object_finder import ObjectFinder
from napari_clusterseg.objects.columns import length_unit
from napari_clusterseg.widgets.parts import layers, outputs
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.form import Form
from napari_clusterseg.widgets.parts.inputs import Inputs
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.widgets.parts.steps import edited
from napari_clusterseg.widgets.parts.worker import Runner, WarmUp
from napari_clusterseg.workflows.history import History
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.segment import run_recipe

_NUCLEAR_STAIN = re.compile("dapi|hoechst|draq|h2b|dna|nucle", re.IGNORECASE)


def _find(recipe: Recipe, source: LayerInput, progress: Progress) -> History:
    progress("Reading", 0, 1)
    found = run_recipe(Recipe(recipe.method), source.image(recipe.method.per_slice), progress)
    history = edited(recipe.edits, History.of(outputs.in_memory(found, progress)), progress)
    history.current.measure(progress)
    return history


def _in_words(history: History) -> list[str]:
    result = history.result
    detector, kind = result.model.detector, result.recipe.method.kind  # type: ignore[attr-defined]
    looked_for = f"{detector.polarity} {kind} about {detector.size:.3g} {length_unit(result.image)}"
    lines = [f"Looked for {looked_for} wide{' in the region' * ('mask' in result.image.guides)}."]
    return [*lines, *(f"Then: {step}." for step in result.recipe.edits), *result.warnings]


class Finder:
    """`main` belongs in view, and `more` can fold."""

    found = Signal(object)
    """With the layer of objects."""

    def __init__(self, dock: Dock) -> None:
        self._viewer = dock.viewer
        self.inputs = Inputs(dock)
        self.form = Form(ObjectFinder, only=("kind", "size", "polarity"))
        self.kind, self.size, self.polarity = self.form.controls.values()
        self.repeat = CheckBox()
        self.runner = Runner(dock, self.run)
        self.warm_up = WarmUp(dock)
        self.main = *self.inputs.main, self.kind, self.repeat, self.runner
        self.more = self.size, self.polarity, *self.inputs.more
        self._steps: Sequence[Edit] = ()
        self._followed: Sequence[Edit] = ()
        self._weights: str | None = None
        self.inputs.image.changed.connect(self._suggest_channel)
        self.inputs.image.regrouped.connect(self._suggest_channel)
        self.inputs.axes.changed.connect(self._suggest_channel)
        self._channels: tuple[str, ...] = ()
        self.kind.changed.connect(lambda: self.repeat.set_value(False))

    def start(self) -> None:
        """Call it once the controls are in a dock."""
        self.inputs.follow_image()
        self._suggest_channel()
        self._offer_steps((), True)
        self.warm_up.prepare(OBJECT_FINDER)

    def recipe(self) -> Recipe:
        """What Run would do."""
        values = self.form.values() | {"weights": self._weights}
        values |= {"per_slice": self.inputs.per_slice, "channel": self.inputs.chosen_channel}
        return Recipe(ObjectFinder.checked(values), edits=(*self._steps,) * self.repeat.value)

    def set_recipe(self, recipe: Recipe) -> None:
        if recipe.has_method:
            method = recipe.method
            self.form.set_values(dict(method))
            self.inputs.per_slice, self.inputs.channel.value = method.per_slice, method.channel
            self._weights = getattr(method, "weights", None)
        self._offer_steps(recipe.for_other_images().edits, True)

    def follow(self, recipe: Recipe) -> None:
        """Offer to repeat the steps that these objects went through, if Run finds their like."""
        steps = recipe.object_steps
        if isinstance(recipe.method, ObjectFinder):
            steps = recipe.for_other_images().edits
        if steps != self._followed:
            self._followed = steps
            self._offer_steps(steps, getattr(recipe.method, "kind", None) == self.kind.value)

    def run(self) -> None:
        recipe, source = self.recipe(), self.inputs.source()
        region = self.inputs.region.value

        def show(history: History) -> None:
            layer = outputs.show_labels(
                self._viewer, history.result, source, lambda each: each is not region
            )
            layers.set_history(layer, history)
            self.runner.say(*_in_words(history))
            self.found.emit(layer)

        self.warm_up.cancel()
        self.runner.start(partial(_find, recipe, source), show)

    def _offer_steps(self, steps: Sequence[Edit], is_ticked: bool) -> None:
        self._steps, self.repeat.value, self.repeat.visible = steps, is_ticked, bool(steps)
        self.repeat.text = f"Then repeat {len(steps)} step{'s' * (len(steps) > 1)}"
        self.repeat.tooltip = "\n".join(["After finding objects, Run goes on:", *map(str, steps)])

    def _suggest_channel(self) -> None:
        """Stains that are mixed show no one kind of object, unlike the colours of a picture."""
        channel, image = self.inputs.channel, self.inputs.image.value
        is_new, self._channels = channel.names != self._channels, channel.names
        if is_new and len(channel.names) > 1 and channel.value is None and not image.rgb:
            stained = filter(_NUCLEAR_STAIN.search, channel.names)
            channel.value = as_choice(next(stained, channel.names[0]))
