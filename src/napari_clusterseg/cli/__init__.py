"""The `clusterseg` command. Each command's module is imported only when it is called."""

import atexit
import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from cyclopts import App, CycloptsError

from napari_clusterseg.cli.terminal import FAILED, WRONG_CALL, complain
from napari_clusterseg.core import version
from napari_clusterseg.core.notices import ClusterSegWarning

_INTERRUPTED = 130
_COMMANDS = {
    "demo": ("viewer:demo", "Segment a bundled picture and a noisy phantom, and show the result."),
    "view": ("viewer:view", "Open images in napari, with the docks showing."),
    "segment": ("methods:segment_app", "Segment images or folders with a method."),
    "objects": ("methods:objects_command", "Find nuclei, cells, rods, spots or lines."),
    "measure": ("methods:measure", "Measure the objects of any labels in their images."),
    "run": ("methods:run", "Segment images or folders with a saved recipe."),
    "evaluate": ("scoring:evaluate", "Score labels against a truth."),
    "compare": ("scoring:compare", "Compare methods on an image or a folder."),
    "cluster": ("methods:cluster_app", "Cluster the rows of tables, or the images of a folder."),
    "export": ("export:export", "Export a labelling project as masks, COCO, YOLO or labelme."),
}

app = App(
    name="clusterseg",
    help="Segment images by clustering, with no training data.",
    help_epilogue="Exit status: 0 all done, 1 some inputs failed, 2 wrong call.",
    help_format="plaintext",
    version=version,
    suppress_keyboard_interrupt=False,
    result_action="return_value",
)
for _place, (_name, (_target, _help)) in enumerate(_COMMANDS.items()):
    app.command(f"{__name__}.{_target}", name=_name, help=_help, sort_key=_place)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if arguments is None:
        # A cluster's time limit then clears half-written files away, as Ctrl+C does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Collecting numba's objects at exit takes a third of a short run.
        atexit.register(gc.freeze)
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    words = list(sys.argv[1:] if arguments is None else arguments)
    if words[1:] and words[0] in ("segment", "cluster"):
        command, method = words[:2]
        if Path(method).name != method or Path(method).suffix:
            complain(f"Name a method before {method}. `clusterseg {command} --help` lists them.")
            return WRONG_CALL
        words[1] = method.lower().replace("_", "-")  # The papers write C-KPCM-NLS and KFCM_S1.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(message, "Warning")
        warnings.simplefilter("always", ClusterSegWarning)
        try:
            return app(words, exit_on_error=False, print_error=False) or 0
        except KeyboardInterrupt:
            complain("Stopped. The same command goes on where a folder run left off.")
            return _INTERRUPTED
        except (CycloptsError, ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            complain(_worded(error))
            return WRONG_CALL if _is_wrong_call(error) else FAILED


def _worded(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename2 or error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return "This needs more memory than is free. Work on a part of the data."
    return str(error) or type(error).__name__


def _is_wrong_call(error: Exception) -> bool:
    from napari_clusterseg.io.stored import UnreadableError

    wrong_paths = FileExistsError | FileNotFoundError | NotADirectoryError | IsADirectoryError
    failures = UnreadableError | OSError | MemoryError
    return isinstance(error, wrong_paths) or not isinstance(error, failures)
