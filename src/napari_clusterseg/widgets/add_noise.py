"""The "Add noise" dock."""

import math
from functools import partial
from typing import Any

from napari_clusterseg.core.arrays import AnyArray, is_lazy
from napari_clusterseg.core.noise import Noise
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.io.layer_data import ChannelMark
from napari_clusterseg.widgets.parts import next_steps
from napari_clusterseg.widgets.parts.channel_pickers import ImagePicker
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.form import Form
from napari_clusterseg.widgets.parts.layers import LARGEST_LAZY_PLANE, add_layer, is_picture
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.widgets.parts.worker import Runner

_IN_VIEW = ("gaussian_variance", "salt_pepper")
_LOOKS = ("colormap", "contrast_limits", "gamma", "blending")


def _noisy(noise: Noise, source: LayerInput, progress: Progress) -> AnyArray:
    progress("Adding noise", 0, 1)
    image = source.pixels()
    if is_lazy(image) and math.prod(source.shape[-2:]) > LARGEST_LAZY_PLANE:
        raise ValueError(
            "This image is too large to show with noise. Crop it, or use cs.add_noise."
        )
    return noise.apply(image, rgb=source.rgb)


class AddNoise(Dock):
    """Makes a noisy copy of an image, in as many layers as that has."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        # Following its own output would add noise to noise.
        self.image = ImagePicker(
            self,
            prefer=lambda layer: is_picture(layer) and "noise" not in layer.metadata,
            label="Image",
        )
        self.form = Form(Noise)
        self.runner = Runner(self, self.run)
        controls = dict(self.form.controls)
        self.pin(self.image, *map(controls.pop, _IN_VIEW), self.runner)
        self.fold("Other kinds, and the seed", *controls.values())

    def run(self) -> None:
        layer, noise = self.image.required(), self.form.value()
        if not noise.amounts:
            raise ValueError("Every amount is 0. Try a Gaussian variance of 0.01.")
        layers = self.image.layers
        source = LayerInput.of(layer, channels=layers)
        looks = [{name: getattr(each, name) for name in _LOOKS} for each in layers]
        name = f"{source.name} + {noise.label}"

        def show(data: AnyArray) -> None:
            add = partial(add_layer, self.viewer, "image", placement=source.grid, rgb=source.rgb)
            metadata: dict[str, Any] = {"noise": noise.model_dump(), "axes": source.axes}
            self.runner.offer(next_steps.segment(self.viewer) | next_steps.compare(self.viewer))
            if not layers[1:]:
                add(data, name, metadata=metadata, **looks[0])
                return
            for mark in ChannelMark.of_each(name, source.channel_names, source.shape):
                marked = metadata | {"channel": mark}
                add(data[mark.index], mark.layer_name, metadata=marked, **looks[mark.index])

        self.runner.start(partial(_noisy, noise, source), show)
