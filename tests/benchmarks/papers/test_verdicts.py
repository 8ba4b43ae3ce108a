import pandas as pd

from tests.benchmarks.papers.page import (
    FAILS,
    HOLDS,
    UNCLEAR,
    Section,
    beats,
    beats_once,
    page,
    reaches,
)


def test_every_figure_must_be_reached():
    assert reaches([90, 79.5], [85, 80], margin=1) == HOLDS
    assert reaches([90, 77], [85, 80], margin=1) == f"{FAILS} (1 of 2 reached; up to 3.00 below)"


def verdict(ours, theirs, score="covering"):
    table = pd.DataFrame({"image": [*"abc"] * 2, "row": [*"xxxyyy"], score: ours + theirs})
    return beats(table.assign(noise=""), "x", "y", score).split(" (")[0]


def test_a_lead_must_stand_out_from_the_scatter():
    assert verdict([2, 3, 2.5], [1, 2, 1]) == verdict([1, 2, 1], [2, 3, 2.5], "voi") == HOLDS
    assert verdict([1, 2, 1], [2, 3, 2.5]) == FAILS
    assert verdict([9, 1, 2], [1, 6, 2]) == UNCLEAR
    assert [beats_once(x, 80).split(" (")[0] for x in (82, 80.5, 78)] == [HOLDS, UNCLEAR, FAILS]


def test_renewing_a_section_keeps_the_others_and_their_order():
    first = page([Section(title, [], ["old"]) for title in "ABC"], "")
    renewed = page([Section("B", [], ["new"])], first)
    assert renewed == page([Section(t, [], ["new" if t == "B" else "old"]) for t in "ABC"], "")
