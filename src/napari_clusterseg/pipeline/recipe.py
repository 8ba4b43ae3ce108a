"""A method with its settings, and perhaps its fitted model, as versioned JSON."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from napari_clusterseg import methods
from napari_clusterseg.io.atomic import writing
from napari_clusterseg.methods.base import Declared, Method, Model

FORMAT = 1


class _Stored(Declared):
    format: int
    version: str = ""
    method: str
    parameters: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    model: dict[str, Any] | None = None


@dataclass(frozen=True)
class Recipe:
    """What to run. Pass it to `segment` in place of a method's name.

    With a model, nothing is fitted again, so every image gets the same classes.
    """

    method: Method
    model: Model | None = None

    def to_json(self) -> str:
        stored = _Stored(
            format=FORMAT,
            version=version("napari-clusterseg"),
            method=self.method.name,
            parameters=self.method.model_dump(mode="json", exclude={"name"}),
            model=self.model.model_dump(mode="json") if self.model else None,
        )
        return stored.model_dump_json(indent=None if self.model else 2)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Read a recipe. It is only data: nothing in it is run."""
        content = json.loads(text)
        if not isinstance(content, dict) or not isinstance(content.get("format"), int):
            raise ValueError('It is not a recipe: it has no "format" number.')
        if content["format"] > FORMAT:
            raise ValueError(
                f"It has format {content['format']}, and this version reads up to {FORMAT}. "
                "Upgrade napari-clusterseg."
            )
        stored = _Stored.checked(content)
        method = methods.resolve(stored.method, **stored.parameters)
        return cls(method, None if stored.model is None else method.load_model(stored.model))

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        with writing(path, overwrite=overwrite) as draft:
            draft.write_text(self.to_json(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        try:
            return cls.from_json(Path(path).read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"Cannot use the recipe {path}. {error}") from None
