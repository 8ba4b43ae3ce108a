import shutil
import subprocess
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

from napari_clusterseg.workflows.compare import run_comparison
from napari_clusterseg.workflows.compare.typeset import MEASURES, Cell, ScoreTable, chosen_scores

NAME = '[a_b] & 50% $x^2$ #1 \\input{no} ~ <b>|"λΣ\N{GREEK CAPITAL LETTER ALPHA}" ≥ µé --\n*'
TRUTH = np.repeat([[0, 1]] * 10, 10, axis=1).astype(np.uint8)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The threshold gets 1 to 4 columns of 20 wrong, and the last row fails on one image."""
    folder = tmp_path_factory.mktemp("images")
    for n in (1, 2, 3, 4):
        image = np.uint8(200 * TRUTH + 120 * (np.arange(20) < n))
        PIL.Image.fromarray(image).save(folder / f"{n}.png")
        PIL.Image.fromarray(TRUTH).save(folder / f"{n}_mask.png")
    rows = {
        "rows": lambda image: np.indices(image.shape)[0] < 5,
        NAME: lambda image: image > 150,
        "some": lambda image: image > 100 if image[0, 3] == 0 else None,
    }
    comparison = run_comparison(folder, folder, rows)
    return ScoreTable.each_level(comparison, chosen_scores(comparison, ["accuracy", "n_labels"]))[0]


def test_cells_give_the_interval_the_test_and_what_is_missing(table):
    assert [[cell.text for cell in cells[1:]] for cells in table.rows] == [
        ["0.500 ± 0.000", "2"],
        ["1.000 ± 0.000", "2"],
        ["0.900 ± 0.124*", "2"],
    ]
    assert table.rows[2][0].text == "some (n = 3)"
    assert not any(cell.wins for cells in table.rows for cell in cells)
    assert "95% confidence interval over 4 images" in table.caption


def test_a_name_stays_text_in_markdown(table):
    from markdown_it import MarkdownIt

    cells = MarkdownIt().enable("table").parse(table.markdown())
    texts = ["".join(part.content for part in cell.children) for cell in cells if cell.children]
    assert texts[7] == NAME.replace("\n", " ")
    assert {part.type for cell in cells for part in cell.children or ()} == {"text"}


def test_a_name_stays_text_in_latex(table):
    assert (
        r"{[}a\_b{]} \& 50\% \$x\textasciicircum{}2\$ \#1 \textbackslash{}input\{no\}"
        in table.latex()
    )


def widened(table, n_scores):
    scores = [MEASURES[name] for name in list(MEASURES)[:n_scores]]
    name = Cell("c-kpcm-nls (n_clusters=12, preset=paper) fuzziness=2.5")
    return replace(table, scores=scores, rows=[[name, *[Cell("0.912 ± 0.012*", True)] * n_scores]])


def test_scores_that_do_not_fit_beside_each_other_are_all_set(table):
    text = widened(table, 7).latex()
    assert (text.count(r"\begin{tabular}"), text.count("0.912")) == (3, 7)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{booktabs}"])
def test_the_latex_compiles_within_the_text_width(table, tmp_path, preamble):
    if preamble and subprocess.run(["kpsewhich", "booktabs.sty"], capture_output=True).returncode:
        pytest.skip("needs booktabs")
    text = "".join(each.latex() for each in (table, *(widened(table, n) for n in (1, 3, 4, 20))))
    document = rf"\documentclass{{article}}{preamble}\begin{{document}}{text}\end{{document}}"
    (tmp_path / "a.tex").write_text(document, "utf-8")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0, done.stdout
    assert b"Overfull" not in done.stdout
