"""Save, load and copy what a run did."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox
from qtpy.QtWidgets import QApplication, QFileDialog

from napari_clusterseg.core import notices
from napari_clusterseg.widgets.parts.dock import Dock, ask_to_save, button, row
from napari_clusterseg.widgets.parts.layers import is_result, result_of
from napari_clusterseg.widgets.parts.pickers import LayerPicker
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.workflows.recipe import Recipe

_FILTER = "Recipes (*.json)"
_LOAD_FILTER = "Recipes, and labels that hold one (*.json *.tif *.tiff *.png)"


class RecipeControls:
    """Works on a result layer's recipe, with its edits; without a layer, on `current()`.

    Given the dock's own `layer`, it shows no picker. Recipes of objects have no model to save.
    """

    def __init__(
        self,
        dock: Dock,
        runner: Runner,
        current: Callable[[], Recipe],
        on_load: Callable[[Recipe], Any],
        layer: LayerPicker | None = None,
        *,
        has_model: bool = True,
    ) -> None:
        self._dock, self._runner, self._current, self._on_load = dock, runner, current, on_load
        self._saved: tuple[str, Path] | None = None
        looks: dict[str, Any] = {"none_text": "the settings above", "label": "Recipe of"}
        if is_own := layer is None:
            layer = LayerPicker(dock, is_result, optional=True, prefer=is_result, **looks)
        self.layer: Any = layer
        self.with_model = CheckBox(
            text="Save the fitted model too",
            tooltip="A value then gets the same class in every image, so all need one exposure. "
            "Off, each image is fitted afresh. What hints have taught is always saved.",
        )
        guarded = runner.guarded
        self.widgets = (
            *[layer] * is_own,
            *[self.with_model] * has_model,
            row(button("Save…", guarded(self._ask_and_save)), button("Load…", guarded(self._ask))),
            row(
                button("Copy as Python", guarded(self.copy_python)),
                button("Copy as command", guarded(self.copy_command)),
            ),
        )

    def for_other_images(self, layer: Any = None) -> Recipe:
        """That of this layer, or else of the chosen one."""
        result = (layer := layer or self.layer.value) and result_of(layer)
        recipe = result.fitted_recipe if result else self._current()
        is_hinted = recipe.model is not None and recipe.model.numbers is not None
        recipe = recipe if self.with_model.value or is_hinted else recipe.without_model()
        return recipe.for_other_images()

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        recipe, shown = self.for_other_images(), self._shown()
        with notices.collecting() as caveats:
            recipe.save(path, overwrite=overwrite)
        self._saved = shown.for_other_images().to_json(), Path(path)
        model = f", with{'' if recipe.model else 'out'} a model" * (not recipe.method.finds_objects)
        self._runner.say(f"Saved {Path(path).name}{model}.", *caveats)
        if len(recipe.edits) < len(shown.edits):
            self._runner.note("It leaves out your corrections, which suit this image only.")

    def load(self, path: str | Path) -> None:
        from napari_clusterseg.workflows.folders.run import load_recipe

        recipe = load_recipe(Path(path))
        self._runner.say(f"Loaded {Path(path).name}.")
        self._on_load(recipe)

    def copy_python(self) -> None:
        self._copy(Recipe.to_python)

    def copy_command(self) -> None:
        self._copy(Recipe.to_command)

    def _shown(self) -> Recipe:
        result = self.layer.value and result_of(self.layer.value)
        return result.recipe if result else self._current()

    def _copy(self, as_text: Callable[..., str]) -> None:
        recipe = self._shown().for_other_images()
        is_saved = self._saved is not None and self._saved[0] == recipe.to_json()
        file = self._saved[1] if self._saved and is_saved else "recipe.json"
        QApplication.clipboard().setText(as_text(recipe, recipe_file=file))
        must_save = recipe.needs_file and not is_saved
        self._runner.say("Copied." + f" It needs this recipe saved as {file}." * must_save)

    def _ask_and_save(self) -> None:
        if path := ask_to_save(self._dock, "Save recipe", "recipe.json", _FILTER):
            self.save(path, overwrite=True)  # The dialog has asked.

    def _ask(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self._dock, "Load recipe", "", _LOAD_FILTER)
        if path:
            self.load(path)
