"""Save a comparison: tables, labels, pictures and the report."""

import re
from collections.abc import Iterable
from pathlib import Path

from napari_clusterseg.figures.report import pictures_of, report_html
from napari_clusterseg.io.atomic import writing
from napari_clusterseg.io.csv_writer import write_csv
from napari_clusterseg.io.folders import LABELS_MARK
from napari_clusterseg.io.labels import write_labels
from napari_clusterseg.pipeline.compare import Comparison
from napari_clusterseg.progress import Progress, silent

_SCORES, _SUMMARY, _REPORT = "scores.csv", "summary.csv", "report.html"
_LONGEST_PART = 40  # characters of a file's name, each up to four bytes


def check_destination(
    folder: str | Path, overwrite: bool = False, more: Iterable[str] = ()
) -> None:
    """Refuse a folder that holds an earlier export, or any of the `more` files."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"{folder} is a file. A comparison is saved in a folder.")
    for name in () if overwrite else (_SCORES, _SUMMARY, _REPORT, *more):
        if (folder / name).exists():
            raise FileExistsError(
                f"{folder / name} already exists. Choose another folder, or ask to overwrite."
            )


def _label_files(comparison: Comparison) -> list[str]:
    """A path for each run's labels, or "" if it failed. The row number keeps them apart."""
    digits = len(str(len(comparison.runs)))
    names = []
    for row, run in enumerate(comparison.runs, 1):
        image = re.sub(r"[^\w.-]+", "_", run.image)[:_LONGEST_PART]
        name = f"labels/{row:0{digits}}_{image}_{run.method.name}{LABELS_MARK}.tif"
        names.append(name if run.labels else "")
    return names


def export_comparison(
    comparison: Comparison, folder: str | Path, overwrite: bool = False, progress: Progress = silent
) -> list[Path]:
    """Write every file whole or not at all, the report last. Returns their paths."""
    if not comparison.runs:
        raise ValueError("There is nothing to export: no run has finished.")
    folder, sections = Path(folder), pictures_of(comparison)
    pictures = {f"{each.name}.png": each for section in sections.values() for each in section}
    label_files = _label_files(comparison)
    others = [*filter(None, label_files), *pictures]
    check_destination(folder, overwrite, others)
    contents = {}
    for done, (name, picture) in enumerate(pictures.items()):
        progress("Drawing", done, len(pictures))
        contents[name] = picture.png
    for done, (run, name) in enumerate(zip(comparison.runs, label_files, strict=True)):
        progress("Saving labels", done, len(label_files))
        if packed := run.labels:
            write_labels(
                folder / name,
                packed.unpacked(),
                packed.axes,
                calibration=packed.calibration,
                recipe_json=packed.recipe_json,
                overwrite=overwrite,
            )
    table = comparison.table().assign(labels_file=label_files)
    write_csv(folder / _SCORES, table, overwrite=overwrite)
    write_csv(folder / _SUMMARY, comparison.summary(), overwrite=overwrite)
    contents[_REPORT] = report_html(comparison, sections).encode(errors="replace")
    for name, content in contents.items():
        with writing(folder / name, overwrite=overwrite) as draft:
            draft.write_bytes(content)
    return [folder / name for name in (_SCORES, _SUMMARY, _REPORT, *others)]
