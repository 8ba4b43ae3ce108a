"""Stand-ins for the method and the model of labels that were opened rather than computed."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods.base import Fit, Method, Model


class GivenLabels(Method):
    """Objects that were made elsewhere. Their recipe holds only the steps that followed."""

    title: ClassVar[str] = "Given labels"
    finds_objects: ClassVar[bool] = True

    name: Literal["given-labels"] = "given-labels"

    def fit(self, image: Image, progress: Progress) -> Fit:
        raise ValueError(
            "This recipe began with labels that were made elsewhere, so it cannot find objects. "
            "Use it to measure such labels."
        )

    def load_model(self, stored: Mapping[str, Any]) -> Model:
        raise ValueError("Given labels have no model.")


class GivenModel(Model):
    """All that the labels tell of what made them."""

    highest: int
    background_label: int | None = None

    @property
    def n_labels(self) -> int:
        return self.highest

    @property
    def background(self) -> int | None:
        return self.background_label

    @property
    def is_portable(self) -> bool:
        return False

    def halo(self, image: Image) -> Shape:
        return 0, 0, 0

    def predict(self, block: Block, progress: Progress) -> Integers:
        raise ValueError("These labels were opened, not computed. Run the method again for this.")
