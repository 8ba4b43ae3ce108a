"""A comparison's scores as tables to print: their cells, and those as LaTeX and Markdown."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from napari_clusterseg.core import notices
from napari_clusterseg.core.noise import Noise
from napari_clusterseg.metrics import Score
from napari_clusterseg.workflows.compare.comparison import Comparison
from napari_clusterseg.workflows.compare.runs import Group
from napari_clusterseg.workflows.compare.statistics import LEVEL, MEASURES

_N_LEADING = 3  # scores, in a table whose columns nobody chose
_LETTERS_ACROSS = 80  # digits in \footnotesize, in the 345 pt of an article
_GUTTER, _BOLD, _NARROWEST_NAMES = 1, 2, 16  # letters
_MINUS = "\N{MINUS SIGN}"
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_CAPITALS = (
    "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P Sigma Sigma T Upsilon Phi X Psi Omega"
)
_SYMBOLS = {"±": "pm", "↑": "uparrow", "↓": "downarrow", "∞": "infty", "≤": "le", "≥": "ge"}
_SYMBOLS |= {chr(0x3B1 + at): name for at, name in enumerate(_GREEK.split())}
_SYMBOLS |= {chr(0x391 + at): name for at, name in enumerate(_CAPITALS.split())}
_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*`"}  # They start an option or a ligature.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {letter: f"$\\{name}$" if name[1:] else name for letter, name in _SYMBOLS.items()}
    | {_MINUS: "$-$"}
)


def checked_columns(columns: Sequence[str] | str | None) -> list[str]:
    names = [columns] if isinstance(columns, str) else list(columns or ())
    for name in set(names) - MEASURES.keys():
        raise ValueError(f"There is no score {name!r}. Choose {', '.join(MEASURES)}.")
    return names


def chosen_scores(comparison: Comparison, columns: Sequence[str] | str | None) -> list[Score]:
    """Left out, those that suit the truth best, and the seconds."""
    measures, chosen = comparison.measures, checked_columns(columns)
    for name in set(chosen) - set(measures):
        notices.warn(f"This comparison has no {name}. Its scores are {', '.join(measures)}.")
    names = [name for name in chosen if name in measures] or [*measures[:_N_LEADING], "seconds"]
    return [MEASURES[name] for name in dict.fromkeys(names)]


def number(value: float, form: str = ".3f") -> str:
    return "" if math.isnan(value) else f"{value:{form}}".replace("inf", "∞").replace("-", _MINUS)


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else number(p)


class Cell(NamedTuple):
    text: str
    wins: bool = False

    @classmethod
    def of(cls, group: Group, score: Score, n_named: int | None) -> "Cell":
        line = group.scores[score.name]
        if not line.n_images:
            return cls("failed" if all(run.error for run in group.runs) else "n/a")
        if score.higher_is_better is None:
            text = number(line.mean, ",.1f").removesuffix(".0")
        else:
            margin = number(group.margin(score.name))
            text = number(line.mean) + (margin and f" ± {margin}") + "*" * bool(line.p_holm < LEVEL)
        is_short = bool(line.n_missing) and line.n_images != n_named
        return cls(text + f" (n = {line.n_images})" * is_short, line.wins)


def _cells(group: Group, scores: Sequence[Score]) -> list[Cell]:
    """The row's name, then its scores. A count of images that they all share goes by the name."""
    lines = [line for score in scores if (line := group.scores[score.name]).n_images]
    is_shared = len({line.n_images for line in lines}) == 1 and lines[0].n_missing
    n_named = lines[0].n_images if is_shared else None
    name = group.variant.title + f" (n = {n_named})" * bool(is_shared)
    return [Cell(name), *(Cell.of(group, score, n_named) for score in scores)]


@dataclass(frozen=True)
class ScoreTable:
    """The rows at one noise level."""

    subject: str
    notes: str
    """How to read it."""
    scores: Sequence[Score]
    rows: Sequence[Sequence[Cell]]

    @classmethod
    def each_level(cls, comparison: Comparison, scores: Sequence[Score]) -> list[Self]:
        groups, tables = comparison.groups(), []
        for noise in dict.fromkeys(group.noise for group in groups):
            some = [group for group in groups if group.noise == noise]
            rows = [_cells(group, scores) for group in some]
            tables.append(cls(_subject(comparison, noise), _notes(comparison, some), scores, rows))
        return tables

    @property
    def caption(self) -> str:
        return f"{self.subject} {self.notes}".strip()

    @property
    def headings(self) -> list[str]:
        return ["Method", *(score.title for score in self.scores)]

    def latex(self) -> str:
        """Long names are wrapped, and scores that the text width cannot hold go below the rest."""
        rows = [[Cell(heading) for heading in self.headings], *self.rows]
        columns = zip(*rows, strict=True)
        widths = [max(len(text) + _BOLD * wins for text, wins in c) + _GUTTER for c in columns]
        room, parts = _LETTERS_ACROSS - min(widths[0], _NARROWEST_NAMES), [[1]]
        for at in range(2, len(widths)):
            if sum(widths[each] for each in (*parts[-1], at)) > room:
                parts.append([])
            parts[-1].append(at)
        tabulars = (
            _tabular(rows, part, _LETTERS_ACROSS - _GUTTER - sum(widths[at] for at in part))
            for part in parts
        )
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            "% These do nothing where the package booktabs is loaded.",
            *(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom")),
            rf"\caption{{{latex_text(self.caption)}}}",
            "\n\\par\\medskip\n".join(tabulars),
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def plain(self) -> str:
        """For a terminal."""
        lines = [["method", *(score.name for score in self.scores)]]
        for cells in self.rows:
            lines.append([f"[{text}]" if wins else _one_line(text) for text, wins in cells])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        grid = ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in lines)
        caption = _one_line(self.caption).replace("A bold mean", "A mean in brackets")
        return "\n".join([textwrap.fill(caption, 100), *grid])

    def markdown(self) -> str:
        def cell(text: str, wins: bool = False) -> str:
            return f"**{markdown_text(text)}**" if wins else markdown_text(text)

        lines = [
            [cell(heading) for heading in self.headings],
            ["---", *["---:"] * len(self.scores)],
            *([cell(*each) for each in cells] for cells in self.rows),
        ]
        grid = "".join(f"| {' | '.join(cells)} |\n" for cells in lines)
        return f"{markdown_text(self.caption)}\n\n{grid}"


def _tabular(rows: Sequence[Sequence[Cell]], columns: Sequence[int], name_width: int) -> str:
    def lines(cells: Sequence[Cell]) -> str:
        name, *rest = map(latex_text, textwrap.wrap(_one_line(cells[0].text), name_width) or [""])
        texts = ((latex_text(cells[at].text), cells[at].wins) for at in columns)
        scores = (rf"\textbf{{{text}}}" if wins else text for text, wins in texts)
        return "\n".join(rf"{line} \\" for line in (" & ".join([name, *scores]), *rest))

    headings, *body = map(lines, rows)
    start = rf"\begin{{tabular}}{{l{'r' * len(columns)}}}"
    parts = start, r"\toprule", headings, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"
    return "\n".join(parts)


def _subject(comparison: Comparison, noise: Noise) -> str:
    names = comparison.names
    subject = f"{len(names)} {comparison.unit}s" if names[1:] else names[0]
    is_noisy = comparison.plan.noises != (Noise(),)
    return f"Scores on {subject}{f', with {noise.description}' * is_noisy}."


def _notes(comparison: Comparison, groups: Sequence[Group]) -> str:
    unit, names, sentences = comparison.unit, comparison.names, []
    if comparison.spread:
        sentences += [f"Mean ± {comparison.spread}."]
    if names[1:] and comparison.plan.repeats > 1:
        sentences += [f"Each {unit}'s {comparison.plan.repeats} repeats are averaged first."]
    if names[1:] and groups[1:]:
        against = groups[0].scores["seconds"].against
        sentences += [
            f"A * marks a difference from {against} (paired t-test with "
            f"Holm's correction, p < {LEVEL}). A bold mean is shown to beat every other row."
        ]
    if any(group.gaps for group in groups):
        sentences += [f"Where n is given, only so many {unit}s have the score."]
    if comparison.skipped:
        sentences += [f"{len(comparison.skipped)} more could not be used."]
    if comparison.n_planned > len(comparison.runs):
        sentences += [
            f"Stopped early: {len(comparison.runs)} of {comparison.n_planned} runs finished."
        ]
    return " ".join(sentences)


def _one_line(text: str) -> str:
    composed = unicodedata.normalize("NFC", text)
    return "".join(letter if letter.isprintable() else " " for letter in composed)


def latex_text(text: str) -> str:
    return _one_line(text).translate(_LATEX).replace("--", "-{}-{}")


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|$&~#])", r"\\\1", _one_line(text))
