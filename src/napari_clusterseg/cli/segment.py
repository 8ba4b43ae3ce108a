"""`clusterseg segment METHOD`."""

from napari_clusterseg.cli.files import Inputs, Output, Scheduler, process
from napari_clusterseg.cli.flags import Flags, method_app
from napari_clusterseg.methods import METHODS
from napari_clusterseg.methods.base import Method
from napari_clusterseg.pipeline.batch.options import Options


def segment(
    method: Method,
    *inputs: Inputs,
    output: Output,
    options: Flags[Options] | None = None,
    scheduler: Scheduler = None,
) -> int:
    """Segment images or folders. A method's --help lists its settings."""
    return process(method, inputs, output, options, scheduler)


app = method_app(
    segment,
    METHODS,
    "clusterseg segment METHOD INPUT... -o OUT [-k N] [OPTIONS]",
    "segmenting an image",
)
