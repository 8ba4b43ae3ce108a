"""A method with its settings, edits and perhaps its model: as JSON, as Python or as a command."""

import hashlib
import json
import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from napari_clusterseg import hints, methods
from napari_clusterseg.core import notices, version
from napari_clusterseg.core.channels import distinct_names
from napari_clusterseg.core.image import Image, resolve_axes
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.finish.draft import Edit, Removal
from napari_clusterseg.finish.edits import AnyEdit, SplitCluster, SplitObjects
from napari_clusterseg.finish.object_edits import ObjectStep
from napari_clusterseg.io.writing import writing
from napari_clusterseg.methods.base import Method, Model
from napari_clusterseg.workflows.migration import FORMAT, migrated

MAX_BYTES = 2**28


def _guessed_axes(shape: Sequence[int]) -> str | None:
    return resolve_axes(shape, None) if len(shape) in (2, 3) else None


class ImageLayout(Parameters):
    """How an image was read: what it takes, beside the settings, to repeat a run."""

    shape: tuple[PositiveInt, ...]
    """Without any alpha channel."""
    axes: str
    spacing: tuple[PositiveFloat, ...]
    """Along each spatial axis, in the order of `axes`."""
    unit: str | None = None
    rgb: bool = False
    channel_names: tuple[str, ...] = ()
    """Empty if they have none. They are never assumed for another image."""
    guides: tuple[Literal["mask", "hints", "superpixels", "extra_views"], ...] = ()
    """The other arrays that the run was given."""

    @model_validator(mode="after")
    def _fits_its_shape(self) -> Self:
        resolve_axes(self.shape, self.axes)
        return self

    @classmethod
    def of(cls, image: Image) -> Self:
        sizes = dict(zip(image.label_axes, image.label_shape, strict=True), C=image.n_channels)
        steps = dict(zip("ZYX", image.spacing, strict=True))
        is_named = image.channel_names != distinct_names((), image.n_channels, image.rgb)
        return cls.checked(
            {
                "shape": [sizes[axis] for axis in image.axes],
                "axes": image.axes,
                "spacing": [steps[axis] for axis in image.axes if axis in steps],
                "unit": image.unit,
                "rgb": image.rgb,
                "channel_names": image.channel_names if is_named else (),
                "guides": [*image.guides, *(["extra_views"] if image.extra_views else [])],
            }
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of `axes`, `spacing` and `rgb` that `segment` might not guess."""
        arguments: dict[str, Any] = {}
        if self.axes != _guessed_axes(self.shape):
            arguments["axes"] = self.axes
        if set(self.spacing) != {1}:
            arguments["spacing"] = self.spacing
        if self.rgb or (self.axes.endswith("C") and self.shape[-1] == 3):
            arguments["rgb"] = self.rgb
        return arguments

    def arguments_for(self, shape: Sequence[int], axes: str | None) -> dict[str, Any]:
        """`arguments`, if an array of this shape and these axes is of the same kind."""
        if axes is None:
            alike = _guessed_axes(shape) == _guessed_axes(self.shape)
        else:
            alike = axes.upper() == self.axes
        if not alike or len(shape) != len(self.shape):
            return {}
        arguments = self.arguments
        if "C" in self.axes and shape[self.axes.index("C")] not in (3, 4):
            arguments.pop("rgb", None)
        return arguments


class _Stored(Parameters):
    format: int = Field(ge=1)
    version: str = ""
    method: str
    parameters: dict[str, Any] = Field(default_factory=dict)
    source: ImageLayout | None = None
    edits: tuple[AnyEdit, ...] = ()
    fitted_with: str | None = None
    """A checksum of the settings, beside a model: changing them by hand would have no effect."""
    model: dict[str, Any] | None = None


@dataclass(frozen=True)
class Recipe:
    """What to run. Pass it to `segment` in place of a method's name.

    With a model, nothing is fitted again, so every image gets the same classes.

    Examples
    --------
    >>> recipe = Recipe.from_json('{"format": 1, "method": "fcm", "parameters": {"n_clusters": 3}}')
    >>> recipe.to_command("coins.tif", "labels.tif")
    'clusterseg segment fcm coins.tif -o labels.tif -k 3'
    """

    method: Method
    model: Model | None = field(default=None, repr=False)
    edits: tuple[Edit, ...] = ()
    """Steps that follow the clustering, in order."""
    source: ImageLayout | None = field(default=None, compare=False, repr=False)
    """How the image that it last ran on was read."""

    def without_model(self) -> Self:
        """The settings and edits alone, to fit afresh on each image."""
        return replace(self, model=None, edits=tuple(edit.without_model() for edit in self.edits))

    def for_other_images(self) -> Self:
        """Without what belongs to one image only: the corrections of its objects."""
        kept: list[Edit] = []
        for edit in self.edits:
            if not (edit.made_on and replace(self, edits=tuple(kept)).finds_objects):
                is_removal = isinstance(edit, Removal)
                kept.append(edit.model_copy(update={"removed": None}) if is_removal else edit)
        return replace(self, edits=tuple(kept))

    @property
    def object_steps(self) -> tuple[Edit, ...]:
        """The steps that suit objects from any source: growing, counting and filtering."""
        return tuple(step for step in self.for_other_images().edits if isinstance(step, ObjectStep))

    @property
    def has_method(self) -> bool:
        """False if it starts from labels that were made elsewhere, and so cannot make them."""
        return not isinstance(self.method, methods.GivenLabels)

    @property
    def names(self) -> dict[int, str]:
        """The names that the edits give to labels."""
        names: Mapping[int, str] = {}
        for edit in self.edits:
            names = edit.renamed(names)
        return dict(sorted(names.items()))

    @property
    def finds_objects(self) -> bool:
        """Whether it ends in separate objects rather than classes."""
        return self.method.finds_objects or any(
            isinstance(edit, SplitObjects) for edit in self.edits
        )

    @property
    def skips_zero(self) -> bool:
        """Whether it gives 0 only to pixels that it leaves out. Else 0 may be a class too."""
        return not (self.edits or self.finds_objects)

    @property
    def needs_file(self) -> bool:
        """Whether `to_python` and `to_command` must load the saved recipe, for model or edits."""
        from_hints = self.source is not None and "hints" in self.source.guides
        return bool(self.edits) or (self.model is not None and not from_hints)

    def to_python(self, *, recipe_file: str | Path = "recipe.json") -> str:
        """Code that gives the same labels for an array named `image`."""
        if self.needs_file:
            method = f"cs.Recipe.load({_literal(str(recipe_file))})"
        else:
            method = _literal(self.method.name)
        settings, guides = self._arguments()
        if (
            self.source
            and self.source.channel_names
            and (self.edits or self.method.channel is not None)
        ):
            settings["channel_names"] = self.source.channel_names
        return _as_python(method, settings, guides)

    def to_command(
        self,
        input: str | Path = "image.tif",
        output: str | Path = "labels.tif",
        *,
        recipe_file: str | Path = "recipe.json",
    ) -> str:
        """A shell command that gives the same labels."""
        recipe, image, labels = (_as_path(str(p)) for p in (recipe_file, input, output))
        by_name = ["objects"] if self.method.finds_objects else ["segment", self.method.name]
        verb = ["run", recipe] if self.needs_file else by_name
        return _as_command([*verb, image, "-o", labels], *self._arguments())

    def _arguments(self) -> tuple[dict[str, Any], tuple[str, ...]]:
        method = self.method
        idle = method.idle_settings("segmenting an image")
        settings: dict[str, Any] = {} if method.preset == "default" else {"preset": method.preset}
        settings |= {
            name: value for name, value in method.changed_settings.items() if name not in idle
        }
        if self.needs_file:
            settings = {}
        if self.source is None:
            return settings, ()
        return settings | self.source.arguments, self.source.guides

    def to_json(self) -> str:
        parameters = self.method.model_dump(mode="json", exclude={"name"})
        parameters["preset"] = self.method.matching_preset or self.method.preset
        content = {
            "format": FORMAT,
            "version": version(),
            "method": self.method.name,
            "source": self.source and self.source.model_dump(mode="json"),
            "edits": [edit.model_dump(mode="json", exclude_none=True) for edit in self.edits],
            "fitted_with": self.model and _checksum(self.method, parameters),
            "model": self.model and self.model.model_dump(mode="json"),
            "parameters": parameters,
        }
        # Every part but the settings takes one line, which can be deleted by hand.
        lines = [
            f'"{key}": {json.dumps(value, indent=2 if key == "parameters" else None)}'
            for key, value in content.items()
            if value
        ]
        return "{\n  " + ",\n".join(lines).replace("\n", "\n  ") + "\n}\n"

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a recipe. It is only data: nothing in it is run."""
        stored = _Stored.checked(migrated(_parse(text)))
        method = methods.resolve(stored.method, **stored.parameters)
        if "preset" in stored.parameters and method.matching_preset not in (None, method.preset):
            raise ValueError(
                f'It names the preset "{method.preset}", but lists the settings of '
                f'"{method.matching_preset}". Delete those that the preset should supply.'
            )
        for edit in stored.edits:
            if isinstance(edit, SplitCluster) and edit.model is not None:
                _load_model(method, edit.model)
        if stored.model is None:
            return cls(method, None, stored.edits, stored.source)
        if stored.fitted_with not in (None, _checksum(method, stored.parameters)):
            raise ValueError(
                "Its settings were changed after its model was fitted, so they would have no "
                'effect. Delete its "model" line to fit afresh with them.'
            )
        return cls(method, _load_model(method, stored.model), stored.edits, stored.source)

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        with writing(path, overwrite=overwrite) as draft:
            draft.write_text(self.to_json(), encoding="utf-8")
        if self.model is not None and self.model.caveat:
            notices.warn(self.model.caveat)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        path = Path(path)
        try:
            if path.stat().st_size > MAX_BYTES:
                raise ValueError(f"It is larger than {MAX_BYTES >> 20} MB, which no recipe is.")
            return cls.from_json(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"Cannot use the recipe {path}. {error}") from None


def _parse(text: str | bytes) -> dict[str, Any]:
    try:
        content = json.loads(text, object_pairs_hook=_without_repeats)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(f"It is not valid JSON: {error}.") from None
    if not isinstance(content, dict) or type(content.get("format")) not in (int, float):
        raise ValueError('It is not a recipe: it has no "format" number.')
    if content["format"] > FORMAT:
        raise ValueError(
            f"It has format {content['format']}, and this version reads up to {FORMAT}. "
            "Upgrade napari-clusterseg."
        )
    return content


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).most_common(1):
        if count > 1:
            raise ValueError(f"It gives {key!r:.60} more than once. Keep one.")
    return dict(pairs)


def _checksum(method: Method, names: Iterable[str]) -> str:
    # Only the stored names count, so that a setting added in a later version changes nothing.
    fitted_with = set(names) - {"preset", "channel", "follow_exposure", "connected", "per_slice"}
    settings = method.model_dump(mode="json", include=fitted_with)
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]


def _load_model(method: Method, stored: Mapping[str, Any]) -> Model:
    try:
        return (hints if hints.is_hinted(stored) else method).load_model(stored)
    except ValueError as error:
        raise ValueError(f"Its model is damaged. {error}") from None


def _as_python(method: str, settings: Mapping[str, Any], guides: Sequence[str]) -> str:
    """`method` is an expression. The image and each guide are variables of the same name."""
    arguments = [
        "image",
        method,
        *(f"{name}={_literal(value)}" for name, value in settings.items()),
        *(f"{name}={name}" for name in guides),
    ]
    return f"import napari_clusterseg as cs\n\nresult = cs.segment({', '.join(arguments)})\n"


def _literal(value: object) -> str:
    """Python source for a setting, in double quotes where those need no escapes."""
    if isinstance(value, str) and json.dumps(value) == f'"{value}"':
        return f'"{value}"'
    return repr(value)


def _as_command(words: Sequence[str], settings: Mapping[str, Any], guides: Sequence[str]) -> str:
    """Each guide is a TIFF file named after it."""
    return command_line(words, {**settings, **{name: f"{name}.tif" for name in guides}})


def command_line(words: Sequence[str | Path], values: Mapping[str, Any]) -> str:
    """`clusterseg` with these words, and a flag for each value, quoted for this system's shell."""
    plain = (_as_path(str(word)) if isinstance(word, Path) else word for word in words)
    flags = (word for name, value in values.items() for word in _flag(name, value))
    quote = _quoted_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(map(quote, ["clusterseg", *plain, *flags]))


def _quoted_for_windows(word: str) -> str:
    """Double quotes are the only kind that both cmd and PowerShell know."""
    if live := re.search(r'["`\u201c-\u201e\r\n]|\$[\w({$?^:]|%.*%', word):
        raise ValueError(f"Windows' shells would act on the {live[0]} in {word}. Rename it.")
    if re.fullmatch(r"[\w./\\:+][\w./\\:+-]*|--?[\w-]+", word):
        return word
    return '"' + re.sub(r"(\\+)$", r"\1\1", word) + '"'  # A backslash would escape the quote.


def _as_path(path: str) -> str:
    """A file name that will not be taken for a flag."""
    return f"./{path}" if path.startswith("-") else path


def _flag(name: str, value: object) -> Iterator[str]:
    spelling = name.replace("_", "-")
    flag = "-k" if name == "n_clusters" else f"--{spelling}"
    if isinstance(value, bool):
        yield flag if value else f"--no-{spelling}"
    elif value == ():
        yield f"--empty-{spelling}"
    elif name == "spacing" and isinstance(value, tuple):
        yield from [flag, *map(str, value)]
    else:
        for item in value if isinstance(value, tuple) else (value,):
            text = "none" if item is None else str(item)
            # A switch takes no value of its own, and a minus would start another flag.
            is_joined = item is None or text.startswith("-")
            yield from [f"{flag}={text}"] if is_joined else [flag, text]
