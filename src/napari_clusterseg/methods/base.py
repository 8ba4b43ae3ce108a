"""What every method declares, and what fitting it gives."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.core.arrays import AnyArray, Floats, Integers
from napari_clusterseg.core.channels import Channel
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.parameters import Parameters, numpydoc
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.prepare.intensity import IntensityScale

ClusterCount: TypeAlias = Annotated[int, Field(ge=1, le=MAX_CLUSTERS)] | Literal["auto"]
Preset: TypeAlias = Literal["default", "solver", "paper"]
FollowExposure: TypeAlias = Annotated[
    bool, Field(description="In a time-lapse, correct for bleaching and changes of exposure.")
]
Task: TypeAlias = Literal["segmenting an image", "objects or whole images", "tables"]

_EXAMPLE = """>>> import napari_clusterseg as cs
>>> from skimage import data
>>> cs.segment(data.coins(), cs.methods.{}(n_clusters=2)).labels.shape
(303, 384)"""


class Model(Parameters):
    """All that is global in a fit, frozen, so that any block of any like image can be labelled.

    A model may come from a recipe file, and kernels do not check bounds: a subclass must validate
    that its arrays' shapes and indices agree.
    """

    n_channels: int = Field(ge=1)

    @property
    @abstractmethod
    def n_labels(self) -> int:
        """The largest label that `predict` gives."""

    @abstractmethod
    def halo(self, image: Image) -> Shape:
        """How far a label depends on other pixels, along Z, Y and X."""

    @abstractmethod
    def predict(self, block: Block, progress: Progress) -> Integers:
        """(Z, Y, X) labels from 1, darkest first. The caller clears invalid pixels."""

    def memberships(self, block: Block, progress: Progress) -> Floats:
        """(n_labels, Z, Y, X), summing to 1 over the labels and largest at the predicted one."""
        numbers = np.arange(1, self.n_labels + 1).reshape(-1, 1, 1, 1)
        return (self.predict(block, progress) == numbers).astype(np.float32)

    @property
    def of_solver(self) -> "Model":
        """The model that has the solver's labels and the prepared image, if this builds on one."""
        return self

    def solver_labels(self, block: Block, progress: Progress) -> Integers:
        """Like `predict`, but the solver's own clusters, before any finishing step."""
        return self.predict(block, progress)

    def objects(self, image: Image, progress: Progress) -> tuple[AnyArray, AnyArray, int] | None:
        """For a model of objects rather than classes: their numbers, the classes, and the count."""
        return None

    def prepared(self, block: Block, progress: Progress) -> Floats:
        """(`n_prepared`, Z, Y, X): the image as the solver sees it."""
        return np.where(True if block.valid is None else block.valid, block.pixels, np.float32(0))

    @property
    def n_prepared(self) -> int:
        return self.n_channels

    @property
    def preparation(self) -> tuple[str, ...]:
        """What is done to the image before the solver, in order, such as "non-local means"."""
        return ()

    @property
    def finishing(self) -> tuple[str, ...]:
        """What is done to the solver's labels, in order, such as "Potts smoothing"."""
        return ()

    @property
    def background(self) -> int | None:
        """The background's label, where the classes are objects and background, or it alone."""
        return None

    @property
    def fitted_range(self) -> IntensityScale | None:
        """The values that a portable model was fitted on."""
        return None

    @property
    def centers(self) -> Floats | None:
        """(n_labels, n_channels) in the image's units, for a model that has centres."""
        return None

    @property
    def numbers(self) -> tuple[int, ...] | None:
        """The numbers that its labels take in a result, where the user's strokes chose them."""
        return None

    @property
    def caveat(self) -> str | None:
        """What whoever saves it should know."""
        return None

    @property
    def is_portable(self) -> bool:
        """Whether it suits other images. Regions belong to the image that they were found in."""
        return True

    @property
    def is_connected(self) -> bool:
        """Whether its labels are already split into connected pieces."""
        return False


@dataclass(frozen=True, eq=False)
class Report:
    """What a fit found on the way. A method fills in what it has."""

    steps: tuple[str, ...] = ()
    """What was done, in order. The method's title stands for its solver."""
    unused: Mapping[str, str] = field(default_factory=dict)
    """The settings that were changed but had no effect on this run, each with the reason."""
    converged: bool = True
    """False if the solver stopped at `max_iter`."""
    n_iterations: int = 0
    """The rounds that it took."""
    objective: tuple[float, ...] = ()
    """The objective after each round."""
    form: str = ""
    """Which form of the solver ran, where it has several."""
    count_scores: Mapping[int, float] = field(default_factory=dict)
    """For an automatic count, the evidence at each count that was weighed."""
    count_criterion: str = ""
    """What `count_scores` measures, as an axis label."""
    view_weights: Mapping[str, float] = field(default_factory=dict)
    """Each view's share in the result."""
    affinity: Any = None
    """The fused sample-by-sample matrix, dense or sparse."""
    view_graphs: Mapping[str, Any] = field(default_factory=dict)
    """k-LRMC's sparse graph S(v) of each view."""
    reconstruction_weights: Mapping[str, Any] = field(default_factory=dict)
    """k-LRMC's sparse weights W(v) of each view."""
    kernel: Floats | None = None
    """LKHR's learned kernel K, in its full form."""
    kernel_weights: Mapping[str, float] = field(default_factory=dict)
    """The mix g of LKHR's candidate kernels that is nearest to it."""
    superpixels: Any = None
    """Labels of the result's shape; number i + 1 is row i of `affinity`."""
    landmarks: Floats | None = None
    """(n_landmarks, labels.ndim) positions in pixels."""
    kernel_error: float | None = None
    """Nyström's relative error on the kernel, estimated on a sample."""

    @property
    def unused_in_words(self) -> list[str]:
        """A sentence for each of the `unused` settings."""
        return [f"{name} had no effect: {why.rstrip('.')}." for name, why in self.unused.items()]


@dataclass(frozen=True, eq=False)
class Fit:
    model: Model
    report: Report


class Method(Parameters):
    """A method's parameters. Forms, flags, recipes, estimators and docs all derive from these."""

    title: ClassVar[str]
    """The name in its paper, such as "C-KPCM-NLS"."""
    finds_objects: ClassVar[bool] = False
    """Whether its labels are separate objects rather than clusters."""
    purpose: ClassVar[str | None] = None
    """What it is for, in a user's words. A method that has one gets its own widget."""
    as_solver: ClassVar[Mapping[str, Any]] = {}
    """The preset "solver": the settings that leave the algorithm, with our repairs to it."""
    as_printed: ClassVar[Mapping[str, Any]] = {}
    """The preset "paper": the settings that switch off every addition to its paper."""
    main_settings: ClassVar[tuple[str, ...]] = ()
    """Those that users need most. A form starts with them, and folds the rest away."""

    name: str
    n_clusters: ClusterCount = 2
    """How many classes to find, or "auto" to let the data decide."""
    preset: Preset = "default"
    """Default adds our steps; solver is the algorithm with our repairs; paper is as printed."""
    channel: Channel = None
    """The channel or channels to segment: an index from 0, or a name. Left unset: all."""
    connected: bool | None = None
    """Give each connected piece its own label. Left unset: only for regions found automatically."""
    per_slice: bool = False
    """Treat each slice of a stack as a picture of its own, with the same classes in all."""
    follow_exposure: FollowExposure = False
    seed: int = Field(0, ge=0, le=2**31 - 1)
    """The same seed gives the same result."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """Leave our bleaching correction out of the presets, and list the fields for `help`."""
        fields = dict(cls.model_fields)
        if fields["follow_exposure"].default:
            cls.as_solver = {**cls.as_solver, "follow_exposure": False}
            cls.as_printed = {**cls.as_printed, "follow_exposure": False}
        if not fields.pop("name").is_required():
            cls.__doc__ = numpydoc(cls, fields, _EXAMPLE.format(cls.__name__))

    @model_validator(mode="before")
    @classmethod
    def _fill_in_from_preset(cls, given: Any) -> Any:
        """A preset supplies the settings that are not given."""
        if isinstance(given, Mapping) and given.get("preset") in ("solver", "paper"):
            return {**(cls.as_solver if given["preset"] == "solver" else cls.as_printed), **given}
        return given

    @property
    def changed_settings(self) -> dict[str, Any]:
        """Those that differ from its preset's."""
        usual = self.checked({"preset": self.preset})
        return {name: value for name, value in self if value != getattr(usual, name)}

    @property
    def matching_preset(self) -> Preset | None:
        """The preset that it still equals in all that tells presets apart; its own comes first."""
        telling = {*self.as_solver, *self.as_printed}
        for preset in (self.preset, *get_args(Preset)):
            usual = self.checked({"preset": preset})
            if all(getattr(self, name) == getattr(usual, name) for name in telling):
                return preset
        return None

    def unused_settings(self) -> dict[str, str]:
        """Those that its other settings switch off, each with the reason. Forms grey them out."""
        return {}

    def unused_changes(self, moot: Mapping[str, str]) -> dict[str, str]:
        """The changed settings among `unused_settings` and those that one run made `moot`."""
        unused = {**self.unused_settings(), **moot}
        changed = self.changed_settings if unused else {}
        return {name: why for name, why in unused.items() if name in changed}

    @property
    def finds_regions(self) -> bool:
        """Whether it seeks the connected things in a scene rather than classes."""
        return False

    @property
    def splits_pieces(self) -> bool:
        if self.connected is None:
            return self.finds_regions and self.n_clusters == "auto"
        return self.connected

    def as_run(self) -> Self:
        """With all that a recipe should record of a run by this version."""
        return self

    def count_or(self, if_automatic: int) -> int:
        """The number of clusters that was asked for, or this one in place of "auto"."""
        return if_automatic if self.n_clusters == "auto" else self.n_clusters

    @classmethod
    def idle_settings(cls, task: Task) -> set[str]:
        """Those that do nothing in this task. Forms, flags and estimators leave them out."""
        return set()

    def refuse_idle_settings(self, task: Task) -> None:
        """A preset is one set of values for all tasks, so those pass as the defaults do."""
        fields, idle = type(self).model_fields, self.idle_settings(task)
        presets = [*self.as_solver.items(), *self.as_printed.items()]
        changed = [(name, value) for name, value in self if value != fields[name].default]
        if given := [each[0] for each in changed if each[0] in idle and each not in presets]:
            raise ValueError(f"Leave out {', '.join(given)}: it does nothing for {task}.")

    def changed(self, **parameters: Any) -> Self:
        """A checked copy with other settings. A new preset keeps those that had been changed."""
        same_preset = parameters.get("preset", self.preset) == self.preset
        return self.checked(
            {**(dict(self) if same_preset else self.changed_settings), **parameters}
        )

    @abstractmethod
    def fit(self, image: Image, progress: Progress) -> Fit:
        """Fit one model for all frames. Import solvers in here: `--help` loads declarations."""

    @abstractmethod
    def load_model(self, stored: Mapping[str, Any]) -> Model:
        """Rebuild a portable model from its JSON form."""


class AimedMethod(Method):
    """A method that can seek either regions or classes."""

    n_clusters: ClusterCount = "auto"
    """How many clusters to find, or "auto" to let the data decide."""
    aim: Literal["regions", "classes"] = "regions"
    """Regions are the connected things in a scene; classes are one material wherever it is."""
    follow_exposure: FollowExposure = True

    @property
    def finds_regions(self) -> bool:
        return self.aim == "regions"
