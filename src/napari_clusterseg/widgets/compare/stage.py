"""The layers that show a comparison, and the way back to the view from before.

napari's own grid needs two layers a cell and lays all of them out again for each one added, which
holds the viewer for seconds. So the grid is one picture, and layers are filled again, not replaced.
"""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from napari.layers import Image, Labels

from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.colours import given_colours
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.placement import Placement, finest
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.workflows.compare.figures import Palette
from napari_clusterseg.workflows.compare.runs import RunOutput, Showcase, ShownRun

_ROLE = "comparison"
_RED = {"colors": [[1, 0, 0, 0], [1, 0, 0, 1]], "name": "clear to red"}
_HELPERS = _GRID, _BACKDROP, _DOUBT = "the grid", "the backdrop", "the doubt"


def _picture_of(image: Any) -> np.ndarray:
    channels = image.to_user_axes(np.moveaxis(image.data, 1, 0))
    if image.rgb:
        return np.moveaxis(channels, 0, -1)
    return channels[0] if len(channels) == 1 else channels.mean(0, dtype=np.float32)


def _is_rgb(scene: Showcase) -> bool:
    return scene.image is not None and scene.image.rgb


class Stage:
    """Hides the user's layers while it shows its own, until a layer is added or removed."""

    def __init__(self, dock: Dock) -> None:
        self._viewer = dock.viewer
        self._layers: dict[Hashable, Any] = {}
        self._names: dict[Hashable, str] = {}
        self._outputs: dict[Hashable, RunOutput] = {}
        self._hidden: list[Any] = []
        self._setting: Any = None
        self._is_arranging = False
        dock.listen(dock.viewer.layers.events.inserted, self._step_aside)
        dock.listen(dock.viewer.layers.events.removed, self._step_aside)
        dock.closed.connect(self.leave)

    def prepare(
        self, scene: Showcase, source: LayerInput | None, palette: Palette, titles: Collection[str]
    ) -> None:
        """Begin a comparison. The last one's layers are kept for it if the image is of a kind."""
        shape = scene.overlays[0].output.labels.shape
        # The first image of a folder has no layer to lie on.
        placement = source.placement if source else Placement.of(Labels(np.zeros(shape, np.uint8)))
        setting = shape, _is_rgb(scene), placement.to_world.tolist(), placement.units, scene.name
        kept = {*titles, *_HELPERS} if setting == self._setting else set()
        self._remove(self._layers.keys() - kept)
        self._setting, self._placement, self._palette = setting, placement, palette

    def show_grid(self, scene: Showcase, picture: np.ndarray) -> None:
        """Lay the picture over the input at its size, so that the scene's extent stays."""
        layer, placement = self._reusable(_GRID), self._placement
        is_new_view = layer is None or not layer.visible
        if layer is None:
            layer = Image(picture, rgb=True, interpolation2d="linear", units=placement.units[-2:])
            layer.metadata.update(role=_ROLE, placement=Placement.of(layer))
        else:
            layer.data = picture
        sides, size = np.array(scene.overlays[0].output.labels.shape[-2:]), picture.shape[:2]
        step = np.abs(sides * placement.scale[-2:]).max() / max(size)
        middle = placement.to_world[-3:-1, -3:] @ [*(sides - 1) / 2, 1]
        layer.scale, layer.translate = (step, step), middle - step * np.subtract(size, 1) / 2
        self._show_only(self._keep(_GRID, layer, f"{scene.name}: comparison"))
        if is_new_view:
            self._viewer.fit_to_view()

    def add_result(self, scene: Showcase, overlay: ShownRun) -> Any:
        """Put a result into its variant's labels layer, in the colours of what it matches."""
        title, output = overlay.run.variant.title, overlay.output
        layer = self._layers.get(title)
        if layer in self._viewer.layers and self._outputs[title] is output:
            return layer
        layer = self._reusable(title)
        if layer is not None and not (output.result and layers.result_of(layer)):
            with self._arranging():
                self._viewer.layers.remove(layer)
            layer = None
        options = {"opacity": 0.5, "visible": False}
        layer = layer or layers.make_layer(
            "labels", output.labels.copy(), "", self._placement, _ROLE, **options
        )
        if output.result is not None:
            layers.set_result(layer, output.result)
        self._outputs[title] = output
        layer.metadata["placement"] = self._placement
        colors = self._palette(np.array(list(overlay.numbers.values())))
        layer.colormap = given_colours(overlay.numbers, colors)
        noise = f" ({scene.noise.label})" if scene.noise.amounts else ""
        return self._keep(title, layer, f"{scene.name}: {title}{noise}")

    def has_result(self, title: str) -> bool:
        return self._reusable(title) is not None

    def remove_all_but(self, scene: Showcase) -> None:
        """Remove the layers of the methods that have no result at this noise level."""
        with self._arranging():
            self._remove(self._layers.keys() - {*scene.reports, *_HELPERS})

    def showing_result(self, scene: Showcase, overlay: ShownRun) -> Iterator[bool]:
        """One result on its image, with where it is wrong, or where the methods disagree.

        It pauses after each layer that it adds, since adding one holds the viewer.
        """
        shown, n_layers = [], len(self._viewer.layers)
        for layer in self._layers_of(scene, overlay):
            shown.append(layer)
            if n_layers != (n_layers := len(self._viewer.layers)):
                yield True
        is_new_view = not shown[0].visible
        self._show_only(*shown)
        self._viewer.layers.selection.active = shown[1]
        if is_new_view:
            self._viewer.fit_to_view()

    def _layers_of(self, scene: Showcase, overlay: ShownRun) -> Iterator[Any]:
        picture, name = _picture_of(scene.image), f"{scene.name}: as compared"
        yield self._image(_BACKDROP, picture, name, rgb=_is_rgb(scene))
        yield self.add_result(scene, overlay)
        doubt: Any
        if overlay.matching is not None:
            doubt, name = overlay.matching.wrong, f"{overlay.run.variant.title} wrong"
        else:
            doubt, name = scene.disagreement, "disagreement"
        if doubt is not None:
            options = {"colormap": _RED, "contrast_limits": (0, 1)}
            doubt, name = doubt.astype(np.float32), f"{scene.name}: {name}"
            yield self._image(_DOUBT, doubt, name, **options)

    def leave(self) -> None:
        """Hide the comparison, and show again what it hid."""
        hidden, self._hidden = self._hidden, []
        for layer in self._layers.values():
            if layer.visible:
                layer.visible = False
        for layer in hidden:
            layer.visible = True

    def _image(self, key: str, data: np.ndarray, name: str, **options: Any) -> Any:
        if (layer := self._reusable(key)) is None:
            options["visible"] = False
            layer = layers.make_layer("image", data, name, self._placement, _ROLE, **options)
        else:
            layer.data = layers.layer_data(data, self._placement)
        return self._keep(key, layer, name)

    def _reusable(self, key: Hashable) -> Any:
        """Our layer under this key, unless the user has removed, renamed, painted or edited it."""
        layer: Any = self._layers.get(key)
        if layer not in self._viewer.layers or layer.name != self._names[key]:
            return None
        if key not in self._outputs:
            return layer
        if layers.result_of(layer) is not None:
            return layer if layers.is_untouched(layer) else None
        given = layer.metadata["placement"].fit(self._outputs[key].labels)
        return layer if np.array_equal(given, finest(layer)) and layer.features.empty else None

    def _keep(self, key: Hashable, layer: Any, name: str) -> Any:
        layer.name, listed = name, self._viewer.layers
        if layer not in listed:
            # The backdrop lies under all our layers, and the doubt over them.
            above = self._layers.values() if key == _BACKDROP else [self._layers.get(_DOUBT)]
            places = [listed.index(each) for each in above if each in listed]
            with self._arranging():
                listed.insert(min(places, default=len(listed)), layer)
        self._layers[key], self._names[key] = layer, layer.name
        return layer

    def _show_only(self, *shown: Any) -> None:
        for layer in self._viewer.layers:
            if layer.visible != (layer in shown):
                self._hidden += [] if layer in self._layers.values() else [layer]
                layer.visible = layer in shown

    def _remove(self, keys: Collection[Hashable]) -> None:
        disposable = [layer for key in keys if (layer := self._reusable(key)) is not None]
        self._layers = {key: layer for key, layer in self._layers.items() if key not in keys}
        if disposable:
            with self._viewer.layers.batched_update():
                for layer in disposable:
                    self._viewer.layers.remove(layer)

    @contextmanager
    def _arranging(self) -> Iterator[None]:
        """Layers that we add or remove ourselves do not end the show."""
        self._is_arranging = True
        try:
            yield
        finally:
            self._is_arranging = False

    def _step_aside(self) -> None:
        if self._hidden and not self._is_arranging:
            self.leave()
