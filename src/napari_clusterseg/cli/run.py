"""`clusterseg run`."""

from pathlib import Path

from napari_clusterseg.cli.files import Inputs, Output, Scheduler, process
from napari_clusterseg.cli.flags import Flags
from napari_clusterseg.pipeline.batch.options import Options


def run(
    recipe: Path,
    /,
    *inputs: Inputs,
    output: Output,
    options: Flags[Options] | None = None,
    scheduler: Scheduler = None,
) -> int:
    """Segment images or folders with a saved recipe.

    With a fitted model, every image gets the same classes.

    Parameters
    ----------
    recipe
        A recipe's .json file, or labels that carry one.
    """
    from napari_clusterseg.pipeline.batch.outputs import is_one_file, protect
    from napari_clusterseg.pipeline.batch.run import load_recipe

    if is_one_file(output):
        protect([recipe], [output])
    if options and options.save_recipe:
        protect([recipe], [options.save_recipe])
    return process(load_recipe(recipe), inputs, output, options, scheduler)
