"""The page's parts, and the rules that turn figures into verdicts."""

import textwrap
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
from matplotlib.figure import Figure

import napari_clusterseg as cs
from napari_clusterseg.workflows.compare.statistics import LEVEL, MEASURES
from tests.benchmarks.harness import markdown

HOLDS, FAILS, UNCLEAR, NO_DATA = "holds", "**does not hold**", "not shown", "cannot be compared"
FORMS = ("as printed", "default")

INTRODUCTION = """
# The papers, repeated

`python -m tests.benchmarks.papers` measures everything on this page and writes it, verdicts
included; `--only lkhr` renews one section. It needs the public data described in
[accuracy](accuracy.md). Its runs and scores are those of [Compare](compare.md).

Each method appears in two forms. **As printed** is `preset="paper"`. The method's page says how the
source's gaps are filled, and where it cannot be followed. **Default** is what Run gives. Figures in
*italics* are the source's own.

A figure is reached if ours is no more than the stated margin below it. A claim that one thing
beats another **holds** if a paired t-test over the images shows it (p < 0.05), **does not hold** if
the test shows the opposite, and is **not shown** otherwise. The difference is given with its 95%
confidence interval. A comparison on one data set has no test, and must differ by a point of
accuracy.

## What is not repeated

| Paper | Experiments for which we lack the data | Rivals that we do not run |
| --- | --- | --- |
| C-KPCM-NLS | Its own synthetic image, truths and cameraman. Like ones stand in. | None. |
| NOMF-MVC | COCO, and its views of ORL and COIL20. | All seven. |
| Nyström | Its three pictures. | None. |
| k-LRMC | NUS-WIDE. | All, such as LMSC, ECMSC and SMSC. Its figures for the best are quoted. |
| LKHR | JAFFE. | SSC, LSR and LRR. Its figures for them are quoted. |

To set one of them beside ours, give its code or its labels as [a row](compare.md#rows).
"""


@dataclass(frozen=True)
class Bench:
    data: Path
    output: Path
    quick: bool

    @contextmanager
    def figure(self, name, width, height):
        """Yield a figure, and save it in few colours, which keeps the repository small."""
        figure = Figure((width, height), dpi=90, layout="constrained")
        yield figure
        path = self.output / picture_path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
        with PIL.Image.open(path) as saved:
            smaller = saved.convert("RGB").quantize(255, PIL.Image.Quantize.MAXCOVERAGE)
        smaller.save(path, optimize=True)


@dataclass(frozen=True)
class Section:
    title: str
    claims: list
    """Each is the claim, then its verdict for each of FORMS."""
    parts: list


def picture_path(name):
    return f"images/papers-{name}.png"


def picture(name, description):
    return f"![{description}]({picture_path(name)})"


def prose(text):
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False)


def cells(values, digits=2):
    return [f"{value:.{digits}f}" for value in values]


def quoted(label, values):
    """A row of the source's figures, to the digits that it gives."""
    return [f"*{label}*", *("" if value is None else f"*{value}*" for value in values)]


def reaches(ours, theirs, margin):
    """Whether every figure is within `margin` of the source's, or above it."""
    shortfalls = np.subtract(theirs, ours)
    n_reached = np.count_nonzero(shortfalls <= margin)
    if n_reached == shortfalls.size:
        return HOLDS
    return f"{FAILS} ({n_reached} of {shortfalls.size} reached; up to {shortfalls.max():.2f} below)"


def beats(table, ours, theirs, score):
    """A paired test of two rows of a comparison's table."""
    lines = cs.summarize(table[table["row"].isin([ours, theirs])], against=theirs)
    line = lines.set_index(["row", "score"]).loc[ours, score]
    is_better = (line.difference > 0) == MEASURES[score].higher_is_better
    verdict = (HOLDS if is_better else FAILS) if line.p < LEVEL else UNCLEAR
    return f"{verdict} ({line.difference:+.3f} ± {line.difference_high - line.difference:.3f})"


def beats_once(ours, theirs):
    """Two accuracies in percent."""
    difference = ours - theirs
    verdict = HOLDS if difference >= 1 else FAILS if difference <= -1 else UNCLEAR
    return f"{verdict} ({difference:+.1f})"


def not_comparable(claim, reason):
    return claim, f"{NO_DATA}: {reason}", NO_DATA


def page(sections, earlier):
    """The earlier page, with these sections in place of those of the same titles."""
    texts = {text.partition("\n")[0]: text.strip() for text in earlier.split("\n## ")[1:]}
    texts = {title: text for title, text in texts.items() if f"## {title}\n" not in INTRODUCTION}
    for section in sections:
        claims = markdown(["Claim", *map(str.capitalize, FORMS)], section.claims)
        texts[section.title] = "\n\n".join([section.title, claims, *section.parts])
    return "\n\n## ".join([INTRODUCTION.strip(), *texts.values()]) + "\n"
