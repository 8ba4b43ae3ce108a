"""The commands that run a method, with its fields as flags, and `measure`, which reports alike."""

import inspect
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, get_type_hints

from cyclopts import App, Group, Parameter

import napari_clusterseg as cs
from napari_clusterseg.cli import terminal
from napari_clusterseg.cli.terminal import Flags, Switch
from napari_clusterseg.core.parameters import description_of
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods import METHODS, MULTIVIEW_METHODS, OBJECT_FINDER
from napari_clusterseg.methods.base import Method, Report, Task
from napari_clusterseg.workflows.folders.options import FolderOptions, MeasureOptions

if TYPE_CHECKING:
    from napari_clusterseg.workflows.folders.run import Summary


_SETTINGS = Group("Settings of the method", sort_key=0)
_TABLE_SCORES = {"accuracy": "ACC", "nmi": "NMI", "pairwise_f": "F", "pri": "Rand index"}

Inputs: TypeAlias = Annotated[
    Path, Parameter(name="INPUT", required=True, help="Image files, or folders of them.")
]
Output: TypeAlias = Annotated[
    Path,
    Parameter(
        alias="-o",
        group="Files",
        help="A .tif, .png, .ome.zarr or .nii.gz for one image. Any other name is a folder.",
    ),
]
Scheduler: TypeAlias = Annotated[
    str | None,
    Parameter(
        group="Files",
        metavar="ADDRESS",
        help="Work on this dask.distributed cluster. Its workers must see the same files.",
    ),
]


def segment(
    method: Method,
    *inputs: Inputs,
    output: Output,
    options: Flags[FolderOptions] | None = None,
    scheduler: Scheduler = None,
) -> int:
    """Segment images or folders. A method's --help lists its settings."""
    return _process(method, inputs, output, options, scheduler)


def run(
    recipe: Path,
    /,
    *inputs: Inputs,
    output: Output,
    channel: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = (),
    options: Flags[FolderOptions] | None = None,
    scheduler: Scheduler = None,
) -> int:
    """Segment images or folders with a saved recipe.

    With a fitted model, every image gets the same classes.

    Parameters
    ----------
    recipe
        A recipe's .json file, or labels that carry one.
    channel
        In place of the recipe's: an index from 0, or a name. Repeat the flag for more.
    """
    from napari_clusterseg.workflows.folders.outputs import is_one_file, protect
    from napari_clusterseg.workflows.folders.run import load_recipe

    if is_one_file(output):
        protect([recipe], [output])
    if options and options.save_recipe:
        protect([recipe], [options.save_recipe])
    settings = {"channel": channel} if channel else {}
    return _process(load_recipe(recipe), inputs, output, options, scheduler, **settings)


def measure(
    labels: Path,
    /,
    *images: Annotated[Path, Parameter(name="IMAGE", required=True)],
    output: Annotated[Path, Parameter(alias="-o", group="Files")],
    per_slice: Switch = False,
    options: Flags[MeasureOptions] | None = None,
) -> int:
    """Measure the objects of any labels in their images.

    Parameters
    ----------
    labels
        A labels file from any program, or a folder of them that are named like the images.
    images
        Image files, or folders of them.
    output
        The CSV file to write. Counts, overlays and a contact sheet go into a folder beside it.
    per_slice
        Measure each slice of a stack by itself, for labels that were made slice by slice.
    """
    given = (vars(options) if options else {}) | {"per_slice": per_slice}
    with terminal.progress_bar() as progress:
        summary = cs.measure_files(
            labels, terminal.expanded(images), output, progress=progress, **given
        )
    return _report(summary)


def _process(
    method: "Method | cs.Recipe",
    inputs: Sequence[Path],
    output: Path,
    options: FolderOptions | None,
    scheduler: str | None,
    **settings: Any,
) -> int:
    given = (vars(options) if options else {}) | settings
    with _connected(scheduler), terminal.progress_bar() as progress:
        summary = cs.segment_files(
            terminal.expanded(inputs), output, method, progress=progress, **given
        )
    return _report(summary)


@contextmanager
def _connected(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError(
            '--scheduler needs another package: pip install "napari-clusterseg[distributed]"'
        ) from None
    with Client(address):
        yield


def _report(summary: "Summary") -> int:
    for outcome in summary.outcomes:
        name = f"{outcome.name} {outcome.series}".strip()
        for message in outcome.warnings:
            terminal.complain(f"{name}: {message}", "Warning")
        if outcome.error:
            terminal.complain(f"{name}: {outcome.error}")
        if outcome.flag:
            terminal.complain(f"{name}: {outcome.flag}", "Flagged")
    if summary.table_path is not None:
        print(f"{summary} The table is {terminal.one_line(summary.table_path)}")
        terminal.say(*summary.notes)
        return terminal.FAILED if summary.failures else terminal.DONE
    (outcome,) = summary.outcomes
    n_labels = len({label for _, label in outcome.counts} - {0})
    print(f"Wrote {n_labels:,} label{'s' * (n_labels != 1)} to {terminal.one_line(outcome.path)}")
    terminal.say(*summary.notes)
    if outcome.scores:
        terminal.print_scores(outcome.scores)
    return terminal.DONE


def cluster(
    method: Method,
    *inputs: Annotated[Path, Parameter(name="INPUT", required=True)],
    output: Annotated[Path, Parameter(alias="-o")],
    truth: str | None = None,
    ignore: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = (),
    overwrite: Switch = False,
) -> int:
    """Cluster the rows of tables, or the images of a folder.

    Parameters
    ----------
    inputs
        A .mat file, CSV files (one a view), or a folder of images.
    output
        The CSV file to write. For images, a montage goes beside it.
    truth
        The column or variable that holds true classes. It is scored against, and never a feature.
    ignore
        A column or variable to leave out. Repeat the flag for more.
    overwrite
        Replace the output if it exists.
    """
    from napari_clusterseg.io.folders import MONTAGE_MARK, is_folder, is_image, list_images
    from napari_clusterseg.io.writing import write_csv
    from napari_clusterseg.workflows.folders.outputs import (
        protect,
        refuse_existing,
        save_even_if_open,
    )

    if output.suffix.lower() != ".csv":
        raise ValueError(f"The output is a table: name it .csv, not {output.name}.")
    inputs = tuple(terminal.expanded(inputs))
    if missing := [path for path in inputs if not path.exists()]:
        raise FileNotFoundError(f"{missing[0]} does not exist.")
    of_images = all(is_folder(path) or is_image(path) for path in inputs)
    if of_images and (truth or ignore):
        raise ValueError("--truth and --ignore name the columns of tables, and these are images.")
    paths = [each for p in inputs for each in (list_images(p) if is_folder(p) else [p])]
    outputs = [output, output.with_suffix(f"{MONTAGE_MARK}.png")] if of_images else [output]
    protect(paths, outputs)
    refuse_existing([path for path in outputs if path.exists() and not overwrite])
    with terminal.progress_bar() as progress:
        if of_images:
            table, report, status = _cluster_images(method, paths, outputs[1], progress)
        else:
            table, report = _cluster_tables(method, inputs, truth, ignore, progress)
            status = terminal.DONE
    outputs[0] = save_even_if_open(output, lambda to: write_csv(to, table, overwrite=overwrite))
    sizes = [size for _, size in sorted(Counter(table["cluster"]).items())]
    print(f"{sum(sizes):,} samples in {len(sizes)} cluster(s), of {', '.join(map(str, sizes))}.")
    terminal.say(*report, f"Wrote {' and '.join(map(str, outputs))}")
    return status


def _cluster_tables(
    method: Method,
    paths: Sequence[Path],
    truth: str | None,
    ignore: Sequence[str],
    progress: Progress,
) -> tuple[dict[str, Any], list[str]]:
    from napari_clusterseg.io.tables import read_tables

    tables = read_tables(paths, truth=truth, ignore=ignore)
    clustering = cs.cluster(tables.views, method, progress=progress)
    labels, report = clustering.labels, [*tables.notes, *_story(clustering.report)]
    if tables.truth is not None:
        scores = cs.evaluate(labels, tables.truth, reading="classes")
        report.append(
            "  ".join(f"{title} {scores[name]:.4f}" for name, title in _TABLE_SCORES.items())
        )
    ids = {"row": range(1, len(labels) + 1)} if tables.ids is None else {"id": tables.ids}
    return {**ids, "cluster": labels.tolist()}, report


def _cluster_images(
    method: Method, paths: list[Path], montage: Path, progress: Progress
) -> tuple[dict[str, Any], list[str], int]:
    from napari_clusterseg.io.formats.picture import write_drawn
    from napari_clusterseg.io.writing import writing
    from napari_clusterseg.workflows.plots import marked_montage

    groups = cs.cluster_images(paths, method, progress=progress)
    with writing(montage, overwrite=True) as draft:
        write_drawn(draft, marked_montage(groups.montage(), groups.labels))
    table = {"image": groups.names, "cluster": groups.labels.tolist()}
    return table, _story(groups.report), terminal.FAILED if groups.skipped else terminal.DONE


def _story(report: Report) -> list[str]:
    return [f"Steps: {', '.join(report.steps)}.", *report.unused_in_words]


def _method_app(
    command: Callable[..., int], methods: Iterable[Method], task: Task, out: str
) -> App:
    """A subcommand for each method, which calls ``command(method, ...)`` with its flags applied."""
    summary = (command.__doc__ or "").partition("\n")[0]
    name = command.__name__
    usage = f"Usage: clusterseg {name} METHOD INPUT... -o {out} [-k N] [OPTIONS]"
    app = App(name=name, help=summary, usage=usage, group_commands="Methods", version_flags=())
    for place, method in enumerate(methods):
        described = description_of(type(method))
        subcommand = _with_settings(command, method, method.idle_settings(task))
        app.command(subcommand, name=method.name, help=described, sort_key=place)
    return app


def _with_settings(
    command: Callable[..., int], method: Method, without: Collection[str]
) -> Callable[..., int]:
    fields = {n: f for n, f in type(method).model_fields.items() if n not in ("name", *without)}

    def subcommand(*arguments: Any, **flags: Any) -> int:
        settings = {name: flags.pop(name) for name in fields if name in flags}
        return command(method.changed(**settings), *arguments, **flags)

    # Without their bounds, so that the method's own check words the error.
    declared = SimpleNamespace(__annotations__={n: f.annotation for n, f in fields.items()})
    plain = get_type_hints(declared) | {"channel": tuple[str, ...] | None}
    _, *parameters = inspect.signature(command).parameters.values()
    for name, field in fields.items():
        flag = Parameter(
            alias="-k" if name == "n_clusters" else None,
            help=" ".join((field.description or "").split()),
            group=_SETTINGS,
            consume_multiple=False,
        )
        annotation = Annotated[plain[name], flag]  # type: ignore[valid-type]
        default = getattr(method, name)
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=default, annotation=annotation))
    subcommand.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    subcommand.__annotations__ = {each.name: each.annotation for each in parameters}
    subcommand.__doc__ = command.__doc__
    return subcommand


objects_command = _with_settings(
    segment, OBJECT_FINDER, {"seed", *OBJECT_FINDER.idle_settings("segmenting an image")}
)
objects_command.__doc__ = """Find, number and measure the objects of a named kind.

A folder gets objects.csv, the counts in results.csv, overlays and a contact sheet."""
segment_app = _method_app(segment, METHODS, "segmenting an image", "OUT")
cluster_app = _method_app(cluster, MULTIVIEW_METHODS, "objects or whole images", "OUT.csv")
