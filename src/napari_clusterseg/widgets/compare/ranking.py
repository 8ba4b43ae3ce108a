"""A comparison's means as the dock's table, with the scores that suit the truth first."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from napari_clusterseg.widgets.parts.table import Table
from napari_clusterseg.workflows.compare.comparison import Comparison
from napari_clusterseg.workflows.compare.runs import Group
from napari_clusterseg.workflows.compare.statistics import MEASURES


def _line(group: Group, comparison: Comparison, measures: Sequence[str]) -> dict[str, Any]:
    main, *others = measures
    line: dict[str, Any] = {"method": group.variant.title + " ⚠" * bool(group.error or group.gaps)}
    if comparison.plan.noises[1:]:
        line["noise"] = " + ".join(map("{:g}".format, group.noise.amounts.values())) or "0"
    line[main] = group.mean(main)
    if comparison.spread:
        line["margin"] = group.margin(main)
    line |= {name: group.mean(name) for name in others[:1]}
    if comparison.names[1:]:
        line["p_holm"] = group.scores[main].p_holm
    line |= {name: group.mean(name) for name in [*others[1:2], "seconds", *others[2:]]}
    note = f"{group.gaps} {group.error}".strip()
    return line | {"settings": group.settings, "n_runs": len(group.runs), "note": note}


def show_ranking(table: Table, comparison: Comparison, groups: Sequence[Group]) -> str:
    """Fill the table, and return the words that explain it."""
    measures, unit = comparison.measures, comparison.unit
    frame = pd.DataFrame([_line(group, comparison, measures) for group in groups])
    strongest = comparison.plan.noises[-1]
    tooltips = {name: measure.meaning for name, measure in MEASURES.items()}
    tooltips["noise"] = f"The last level is {strongest.description}."
    tooltips["margin"] = f"The {comparison.spread}."
    tooltips["p_holm"] = (
        f"Paired t-test of {MEASURES[measures[0]].heading}, with Holm's correction."
    )
    headings = {name: name.removeprefix("n_").capitalize() for name in frame}
    headings |= {name: measure.heading.replace(" ", "\n") for name, measure in MEASURES.items()}
    headings |= {"margin": "±", "p_holm": "p"}
    winners = [
        (place, name)
        for place, group in enumerate(groups)
        for name, score in group.scores.items()
        if score.wins
    ]
    directions = {name: measure.higher_is_better for name, measure in MEASURES.items()}
    table.set_frame(frame, directions, tooltips, headings, winners)
    spread = comparison.spread and f"± is the {comparison.spread}. "
    if comparison.names[1:]:
        return f"{spread}Green is shown to beat every other row."
    return f"{spread}One {unit} cannot show a winner."
