"""What a run found, in words and in a small plot."""

from typing import Any

from napari_clusterseg.pipeline.result import Result

_GUIDES = {"mask": "Within the region only.", "superpixels": "From your superpixels."}


def in_words(result: Result) -> list[str]:
    report, method, count = result.report, result.recipe.method, result.model.n_labels
    kind = "region" if method.finds_regions and result.model.numbers is None else "cluster"
    if method.splits_pieces and result.model.numbers is None:
        kind, count = "region", result.draft.highest
    lines = [f"{count} {kind}{'s' * (count != 1)} in {result.seconds:.2g} s."]
    # Their controls are folded away, and easily forgotten.
    lines += [text for name, text in _GUIDES.items() if name in result.image.guides]
    if result.model.numbers is not None:
        lines.append("Numbered as in the hints.")
    elif report.form:
        lines.append(f"{report.form[0].upper()}{report.form[1:]}.")
    if report.view_weights:
        weights = (f"{view} {weight:.2f}" for view, weight in report.view_weights.items())
        lines.append(f"View weights: {', '.join(weights)}.")
    if report.kernel_error is not None:
        lines.append(f"Kernel error: {report.kernel_error:.3g}.")
    return [*lines, *result.warnings]


def draw(result: Result, figure: Any) -> None:
    """Why an automatic count was chosen; for a given count, how the fit converged."""
    from napari_clusterseg.figures import fit

    if result.report.count_scores:
        fit.draw_count(figure, result.report, result.model.n_labels)
    else:
        fit.draw_convergence(figure, {result.recipe.method.title: result.report})
    for axes in figure.axes:  # The plot is too low for a long upright label.
        axes.set_title(axes.get_ylabel(), wrap=True, fontsize="medium")
        axes.set_ylabel("")
