"""What to run on each input: rows, a swept setting, noise and repeats. Checked before any work."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self, get_args

from napari_clusterseg.core.noise import Noise
from napari_clusterseg.methods import DEFAULT_METHOD
from napari_clusterseg.methods.base import Method, Preset, Task
from napari_clusterseg.metrics import Reading
from napari_clusterseg.metrics.truth import Ignored
from napari_clusterseg.workflows.compare.rows import (
    OFFERED,
    OutsideResult,
    Row,
    as_rows,
    as_words,
    listed,
    settings_of,
    typed_value,
)
from napari_clusterseg.workflows.recipe import Recipe

DEFAULT_METHODS: dict[Task, tuple[str, ...]] = {
    "segmenting an image": (DEFAULT_METHOD, "flicm", "fcm", "otsu", "nystrom", "nomf-mvc"),
    "tables": tuple(method.name for method in OFFERED["tables"]),
}
MAX_VARIANTS = 200
MAX_RUNS = 5000
"""For each image."""


@dataclass(frozen=True, eq=False)
class Variant:
    """A row with one choice of settings."""

    row: Row
    name: str
    """What the `method` column says."""
    family: str
    """Tells it from other rows."""
    method: Method | None = None
    """None for a function or an outside result."""
    open_settings: frozenset[str] = frozenset()
    """Those that nobody chose, and that the truth may fill in."""
    swept: tuple[str, Any] | None = None
    """The swept setting and its value, if the row has that setting."""

    @property
    def title(self) -> str:
        """Tells it from all other variants."""
        return self.family + (" {}={}".format(*self.swept) if self.swept else "")

    def as_run(self, n_classes: int | None, repeat: int) -> Method | None:
        """A truth of classes says to look for classes, and for how many."""
        if self.method is None:
            return None
        implied = {"n_clusters": max(2, n_classes), "aim": "classes"} if n_classes else {}
        settings = {name: value for name, value in implied.items() if name in self.open_settings}
        if "seed" not in self.method.unused_settings():
            settings["seed"] = later_seed(self.method.seed, repeat)
        return self.method.changed(**settings)

    def runs_under(self, noise: Noise) -> bool:
        return not (noise.amounts and isinstance(self.row.source, OutsideResult))


@dataclass(frozen=True, eq=False)
class Plan:
    task: Task
    variants: tuple[Variant, ...]
    noises: tuple[Noise, ...]
    """From the weakest."""
    repeats: int
    swept: str | None
    ignore: Ignored
    reading: Reading
    boundaries: bool

    @classmethod
    def of(
        cls,
        methods: Any = None,
        *,
        results: Any = None,
        task: Task = "segmenting an image",
        noise: Any = (),
        repeats: int = 1,
        sweep: Mapping[str, Any] | None = None,
        ignore: Ignored = None,
        reading: Reading = "auto",
        boundaries: bool = True,
        **settings: Any,
    ) -> Self:
        """Check the arguments of `compare`, which documents them."""
        rows = as_rows(DEFAULT_METHODS[task] if methods is None else methods, results, task)
        if not isinstance(repeats, Integral) or repeats < 1:
            raise ValueError(f"repeats={repeats!r} should be a whole number, 1 or more.")
        if sweep and (not isinstance(sweep, Mapping) or len(sweep) > 1):
            raise ValueError(f"sweep={sweep!r} should name one setting: {{'fuzziness': [2, 3]}}.")
        swept = next(iter(sweep or ()), None)
        values = listed(sweep[swept]) if sweep and swept else []
        if swept and not values:
            raise ValueError(f"The sweep of {swept} has no values.")
        for name in ("n_clusters", "preset", "channel", "seed"):
            if settings.get(name) is None:
                settings.pop(name, None)
        known = {name for row in rows for name in _settable(row, task)}
        for name in {*settings, *(sweep or ())} - known - {"seed"}:
            raise ValueError(
                f"None of these methods has a setting {name!r}. "
                f"They have {', '.join(sorted(known)) or 'none'}."
            )
        if settings.get("preset") == "all":
            if swept == "preset":
                raise ValueError("Either run all presets or sweep them, but not both.")
            del settings["preset"]
            rows = [each for row in rows for each in _in_each_preset(row, task)]
        variants = _variants(rows, task, settings, swept, values)
        noises = _noise_levels(noise, settings.get("seed", 0))
        if task == "tables" and noises != (Noise(),):
            raise ValueError("Noise can be added only to images. Leave it out for tables.")
        for variant in variants:
            if not variant.runs_under(noises[0]):
                raise ValueError(
                    f"{variant.title} was made from the images as given. Add the noise level 0."
                )
        plan = cls(task, variants, noises, int(repeats), swept, ignore, reading, boundaries)
        if len(variants) > MAX_VARIANTS or plan.n_runs > MAX_RUNS:
            raise ValueError(
                f"That is {len(variants):,} variants and {plan.n_runs:,} runs for each image; the "
                f"limits are {MAX_VARIANTS} and {MAX_RUNS:,}. Choose fewer values or repeats."
            )
        return plan

    @property
    def n_runs(self) -> int:
        """For each image."""
        pairs = itertools.product(self.variants, self.noises)
        return self.repeats * sum(variant.runs_under(noise) for variant, noise in pairs)

    @property
    def outside_results(self) -> list[OutsideResult]:
        sources = (variant.row.source for variant in self.variants)
        return [source for source in sources if isinstance(source, OutsideResult)]


def later_seed(seed: int, repeat: int) -> int:
    return (seed + repeat) % 2**31


def _settable(row: Row, task: Task) -> set[str]:
    """A recipe runs as it was saved."""
    if not isinstance(method := row.source, Method):
        return set()
    return set(type(method).model_fields) - {"name", *method.idle_settings(task)}


def _in_each_preset(row: Row, task: Task) -> Iterator[Row]:
    """Without the presets that change nothing."""
    if not isinstance(method := row.source, Method) or "preset" in row.typed:
        yield row
        return
    seen = []
    for preset in get_args(Preset):
        changed = method.changed(preset=preset)
        settings = changed.model_dump(include=_settable(row, task) - {"preset"})
        if settings not in seen:
            seen.append(settings)
            mark = "" if preset == "default" else f":{preset}"
            name, default_name = row.name and row.name + mark, row.default_name + mark
            yield replace(row, name=name, source=changed, default_name=default_name)


def _noise_levels(given: Any, seed: int) -> tuple[Noise, ...]:
    levels = {}
    for level in listed(given):
        if not isinstance(level, Noise):
            amounts = level if isinstance(level, Mapping) else {"gaussian_variance": level or 0}
            level = Noise.checked({"seed": seed, **amounts})
        levels[level.label] = level if level.amounts else Noise()
    return tuple(sorted(levels.values(), key=lambda level: level.strength)) or (Noise(),)


def _variants(
    rows: Sequence[Row],
    task: Task,
    settings: Mapping[str, Any],
    swept: str | None,
    values: Sequence[Any],
) -> tuple[Variant, ...]:
    variants: dict[str, Variant] = {}
    for row, family in _families(rows).items():
        source = row.source
        if not isinstance(source, Method):
            method = source.method if isinstance(source, Recipe) else None
            variants[family] = Variant(row, family, family, method)
            continue
        source.refuse_idle_settings(task)
        fields = _settable(row, task) - row.typed
        shared = {name: value for name, value in settings.items() if name in fields}
        still_open = frozenset(fields) - {*settings_of(source), *row.chosen, *shared, swept}
        name = row.name or row.default_name
        variant = Variant(row, name, family, source.changed(**shared), still_open)
        if swept is None or swept not in fields:
            variants[family] = variant
            continue
        for value in values:
            method = source.changed(**shared | {swept: typed_value(source, swept, value)})
            varied = replace(variant, method=method, swept=(swept, getattr(method, swept)))
            variants[varied.title] = varied
    return tuple(variants.values())


def _families(rows: Sequence[Row]) -> dict[Row, str]:
    """A name of its own for each row. A method that is merely repeated counts once."""

    def identity(row: Row) -> object:
        is_method = isinstance(row.source, Method)
        return (row.name, row.default_name, row.source, row.chosen) if is_method else row

    distinct = {identity(row): row for row in rows}.values()
    namesakes = Counter(row.name or row.default_name for row in distinct)
    families = {row: row.name for row in distinct if row.name is not None}
    for row in (row for row in distinct if row.name is None):
        name = row.default_name
        own = settings_of(row.source) if isinstance(row.source, Method) else {}
        own |= {n: str(getattr(row.source, n)) for n in ("n_clusters", "aim") if n in row.chosen}
        name += f" ({as_words(own)})" if own and namesakes[name] > 1 else ""
        numbered = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
        families[row] = next(each for each in numbered if each not in families.values())
    return {row: families[row] for row in distinct}
