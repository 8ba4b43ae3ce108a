"""The object finder, which is ours and no clustering, declared as a method.

So it has recipes, folder runs and a row in comparisons. The work is done in `objects`.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from napari_clusterseg.core import notices
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods.base import Fit, Method, Model, Report, Task
from napari_clusterseg.objects.network import Kind, weights_name


class ObjectFinder(Method):
    """Find and number objects of a named kind, with a small network. It is ours, and no clustering.

    The network was trained on generated pictures alone, and ships with the package.
    """

    title: ClassVar[str] = "Object finder"
    finds_objects: ClassVar[bool] = True
    main_settings: ClassVar[tuple[str, ...]] = ("kind", "size", "polarity")

    name: Literal["objects"] = "objects"
    kind: Kind = "nuclei"
    """Nuclei are any compact things. Rods are bacteria or worms, and lines vessels or filaments."""
    size: float | None = Field(None, gt=0)
    """The objects' usual width, in the units of the spacing. Left unset, it is found."""
    polarity: Literal["auto", "bright", "dark"] = "auto"
    """Whether the objects are brighter or darker than their surroundings."""
    weights: str | None = None
    """A digest of the networks' weights. A run records it, and warns if it has others."""

    @property
    def is_slender(self) -> bool:
        """Whether its objects are measured along their centre lines."""
        return self.kind in ("rods", "lines")

    @classmethod
    def idle_settings(cls, task: Task) -> set[str]:
        return {"n_clusters", "preset", "connected", "follow_exposure"}

    def unused_settings(self) -> dict[str, str]:
        return {"seed": "The object finder draws nothing at random."}

    def as_run(self) -> Self:
        shipped = weights_name()
        if self.weights not in (None, shipped):
            notices.warn(
                f"The recipe ran with the weights {self.weights}, and this version has {shipped}, "
                "so the objects may differ."
            )
        return self.changed(weights=shipped)

    def fit(self, image: Image, progress: Progress) -> Fit:
        from napari_clusterseg.methods.object_model import ObjectModel, sample_for_objects

        blocks = sample_for_objects(image, progress)
        return Fit(ObjectModel.fit(blocks, self.kind, self.size, self.polarity, progress), Report())

    def size_and_polarity(self, image: Image, progress: Progress) -> tuple[float, str] | None:
        """What it would find them to be. None if a sample of the image shows no objects."""
        from napari_clusterseg.methods.object_model import ObjectModel, sample_for_objects

        blocks = sample_for_objects(image.only(self.channel).as_grey_if_grey(), progress)
        model = ObjectModel.fit(blocks, self.kind, self.size, self.polarity, progress)
        seen = model.sees_objects(blocks, progress)
        return (model.detector.size, model.detector.polarity) if seen else None

    def load_model(self, stored: Mapping[str, Any]) -> Model:
        raise ValueError("The object finder stores no model.")
