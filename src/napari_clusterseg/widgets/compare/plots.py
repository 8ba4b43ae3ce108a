"""The dock's plots, by the name that its drop-down shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from napari_clusterseg.figures import fit, results, scores
from napari_clusterseg.pipeline.compare import Comparison, Plan
from napari_clusterseg.pipeline.compare.runs import Overlay, Scene


@dataclass(frozen=True, eq=False)
class Focus:
    """What the user is looking at."""

    comparison: Comparison
    measure: str
    scene: Scene
    overlay: Overlay


def _confusion(figure: Any, at: Focus) -> None:
    if at.overlay.matching is None:
        fit.draw_message(figure, "A confusion matrix needs a truth.")
    else:
        results.draw_confusion(_titled(figure, at), at.overlay.matching)


def _titled(figure: Any, at: Focus) -> Any:
    return figure.add_subplot(title=at.overlay.run.variant.title)


PLOTS: dict[str, Callable[[Any, Focus], Any]] = {
    "by setting": lambda f, at: scores.draw_by_setting(
        f, at.comparison, at.measure, at.scene.noise
    ),
    "by noise": lambda f, at: scores.draw_by_noise(f, at.comparison, at.measure),
    "by method": lambda f, at: scores.draw_ranking(f, at.comparison, at.measure, at.scene.noise),
    "confusion": _confusion,
    "histogram": lambda f, at: results.draw_histogram(_titled(f, at), at.overlay.result),
    "convergence": lambda f, at: fit.draw_convergence(f, at.scene.reports),
    "view weights": lambda f, at: fit.draw_view_weights(f, at.scene.reports),
}


def plots_for(plan: Plan) -> list[str]:
    """Those that apply, the most telling first."""
    applies = {"by setting": plan.swept is not None, "by noise": len(plan.noises) > 1}
    return [name for name in PLOTS if applies.get(name, True)]
