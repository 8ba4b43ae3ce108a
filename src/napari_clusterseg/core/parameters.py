"""The base of every declaration of settings, and the documentation that derives from it."""

import inspect
import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias, get_args, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator, ValidationError
from pydantic.fields import FieldInfo

_BOUNDS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}
_SECTION = re.compile(r"\n\n(?=\w+\n-+\n)")


def _is_plain(part: str) -> bool:
    return part.replace("_", "").isalnum()


def _finite_array(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in "buif" or not np.isfinite(array).all():
        raise ValueError("should be an array of finite numbers")
    return array


StoredArray: TypeAlias = Annotated[
    np.ndarray, PlainValidator(_finite_array), PlainSerializer(np.ndarray.tolist, when_used="json")
]
"""An array in a model. JSON does not keep its type, so cast it where it is used."""


class Parameters(BaseModel):
    """Checked, unchangeable data that saves as JSON."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        use_attribute_docstrings=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Build one, or raise a ValueError that names each wrong value and the way out."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise ValueError(cls._explain(error)) from None

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        # A union, such as a count or "auto", reports one problem for each of its members.
        problems: dict[str, list[str]] = {}
        for problem in error.errors():
            # The path also names union members, such as "constrained-int", which are left out.
            name = ".".join(filter(_is_plain, map(str, problem["loc"])))
            reason = problem["msg"].removeprefix("Input ").removeprefix("Value error, ")
            if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
                known = ", ".join(each for each in cls.model_fields if each != "name")
                subject = f"{problem['loc'][0]} "
                reason = f"is not a setting here. The settings are {known}"
            elif not name or isinstance(problem["input"], dict):
                subject = f"{name}: " if name else ""
            else:
                subject = f"{name}={problem['input']!r:.60} "
            problems.setdefault(subject, []).append(reason.rstrip("."))
        return " ".join(f"{what}{', or '.join(why)}." for what, why in problems.items())


def allowed_values(annotation: Any, constraints: Iterable[Any] = ()) -> str:
    """A field's type and bounds in words, such as "int >= 1, <= 255 or 'auto'"."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return allowed_values(members[0], members[1].metadata)
    if origin is Literal:
        return ", ".join(map(repr, members))
    if origin is tuple:
        return f"several of: {allowed_values(members[0])}"
    if members:
        return " or ".join(allowed_values(member, constraints) for member in members)
    if annotation is type(None):
        return "None"
    bounds = [
        f"{sign} {getattr(constraint, name):.10g}"
        for constraint in constraints
        for name, sign in _BOUNDS.items()
        if hasattr(constraint, name)
    ]
    return f"{annotation.__name__} {', '.join(bounds)}".rstrip()


def description_of(cls: type) -> str:
    """A class's docstring up to its first numpydoc section."""
    return _SECTION.split(inspect.cleandoc(cls.__doc__ or ""))[0]


def numpydoc(cls: type, fields: Mapping[str, FieldInfo], example: str) -> str:
    """The description and References of a class, with these Parameters and this example."""
    description, *sections = _SECTION.split(inspect.cleandoc(cls.__doc__ or ""))
    entries = [
        f"{name} : {allowed_values(field.annotation, field.metadata)}"
        + ("\n" if field.is_required() else f", default={field.default!r}\n")
        + textwrap.indent(field.description or "", "    ")
        for name, field in fields.items()
    ]
    references = [section for section in sections if section.startswith("References")]
    parameters = "\n".join(["Parameters\n----------", *entries])
    return "\n\n".join([description, parameters, *references, f"Examples\n--------\n{example}"])
