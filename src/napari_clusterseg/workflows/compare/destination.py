"""The folder of a comparison's export: its files' names, and which may be replaced or removed."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from napari_clusterseg.io.folders import COMPARISON_RECORD, LABELS_MARK
from napari_clusterseg.io.writing import writing
from napari_clusterseg.workflows.compare.runs import Run
from napari_clusterseg.workflows.folders.checksums import file_digest
from napari_clusterseg.workflows.folders.outputs import holds_users_work, protect

SCORES, SUMMARY, STATISTICS = "scores.csv", "summary.csv", "statistics.csv"
REPORT, LATEX, MARKDOWN = "report.html", "table.tex", "table.md"
FORMATS = ("png", "svg", "pdf")
MOST_GRIDS = 10
_FIGURES = (
    *("ranking", "by-noise", "psnr-by-noise", "by-setting", "confusion"),
    *("histograms", "affinities", "convergence", "view-weights"),
    *(f"results-{number + 1}" for number in range(MOST_GRIDS)),
)
_LONGEST_PART = 40  # characters of a file's name, each up to four bytes


class ExportFolder:
    def __init__(self, path: str | Path, sources: Sequence[Path] = ()) -> None:
        """`sources` are the files that the comparison reads."""
        self.path, self._sources = Path(path), sources
        self._earlier: dict[str, str] = {}
        """The checksum of each figure and labels file that the last export wrote here."""
        with suppress(OSError, ValueError, TypeError):
            self._earlier = dict(json.loads((self.path / COMPARISON_RECORD).read_bytes()))

    def check(self, overwrite: bool = False, more: Iterable[str] = ()) -> None:
        """Refuse if any export, or one with these `more` files, would replace what must stay."""
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file. A comparison is saved in a folder.")
        figures = (f"{name}.{suffix}" for name in _FIGURES for suffix in FORMATS)
        names = SCORES, SUMMARY, STATISTICS, REPORT, LATEX, MARKDOWN, *figures, *more
        taken = [path for name in names if (path := self.path / name).exists()]
        if taken:
            protect(self._sources, taken)
        if taken and not overwrite:
            raise FileExistsError(
                f"{taken[0]} already exists. Choose another folder, or ask to overwrite."
            )

    def label_files(self, runs: Sequence[Run], suffix: str) -> list[str]:
        """A path for each run's labels, or "" if it has none. Its line's number sets it apart."""
        names, digits, ending = [], len(str(len(runs))), f"{LABELS_MARK}.{suffix}"
        for line, run in enumerate(runs, 1):
            parts = (re.sub(r"[^\w.-]+", "_", part) for part in (run.image, run.variant.name))
            stem = f"labels/{line:0{digits}}_{'_'.join(part[:_LONGEST_PART] for part in parts)}"
            while self._may_be_corrected(stem + ending):
                stem += "-new"
            names.append(stem + ending if run.labels else "")
        return names

    def _may_be_corrected(self, name: str) -> bool:
        if name.endswith(".tif"):  # These carry their own checksum.
            return holds_users_work(self.path / name)
        return (self.path / name).exists() and not self._is_as_written(name)

    def _is_as_written(self, name: str) -> bool:
        return name in self._earlier and self._earlier[name] == file_digest(self.path / name)

    def keep_only(self, names: Sequence[str]) -> None:
        """Remove the last export's other figures and labels, which would pass for this one's."""
        # Names come from the folder, so that a record which was edited cannot reach beyond it.
        present = (*self.path.glob("*"), *self.path.glob("labels/*"))
        stale, sources = self._earlier.keys() - set(names), {p.resolve() for p in self._sources}
        for path in present:
            name = path.relative_to(self.path).as_posix()
            with suppress(OSError):  # It may be open in another program.
                if name in stale and path.resolve() not in sources and self._is_as_written(name):
                    path.unlink()
        with writing(self.path / COMPARISON_RECORD, overwrite=True) as draft:
            draft.write_text(json.dumps({n: file_digest(self.path / n) for n in names}), "ascii")
