import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import napari_clusterseg as cs
from napari_clusterseg.workflows.compare.statistics import holm


def table_of(score="dice", **rows):
    """Each row lists its images' scores. A list within stands for one image's repeats."""
    lines = [
        {"image": f"image {place}", "row": name, "noise": "as given", score: value}
        for name, images in rows.items()
        for place, repeats in enumerate(images)
        for value in np.atleast_1d(repeats)
    ]
    return pd.DataFrame(lines)


def summary_of(against=None, **rows):
    return cs.summarize(table_of(**rows), against).set_index("row")


def test_a_case_worked_by_hand():
    # Image means 1, 2, 6: mean 3 and variance 7. With 2 degrees of freedom, t(0.975) is 4.303.
    # The differences 1, 2, 3 give t = 2 sqrt(3), and p = 1 - t / sqrt(2 + t²) = 0.07418.
    found = summary_of(a=[[0, 2], [2, 2], [5, 7]], b=[[2, 2], [3, 5], [9, 9]], c=[1, 2, 6])
    margin = 4.302653 * np.sqrt(7 / 3)
    columns = ["n_images", "mean", "sd", "low", "high"]
    assert list(found.loc["a", columns]) == pytest.approx([3, 3, 7**0.5, 3 - margin, 3 + margin])
    columns = ["difference", "difference_low", "difference_high", "p", "p_holm"]
    expected = [2, 2 - 2.484138, 2 + 2.484138, 0.074180, 0.148360]
    assert list(found.loc["b", columns]) == pytest.approx(expected, abs=1e-5)
    assert list(found.loc["c", ["difference", "p", "p_holm"]]) == [0, 1, 1]
    assert not found["wins"].any()


def test_holm_steps_down_and_never_falls():
    p = np.array([0.04, np.nan, 0.01, 0.03, 0.005, 0.7])
    assert_allclose(holm(p), [0.09, np.nan, 0.04, 0.09, 0.025, 0.7])
    assert_allclose(holm(np.array([[0.6, 0.02], [0.7, 0.01]])), [[1, 0.02], [1, 0.02]])


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_scipy_on_the_images_that_both_rows_have(seed):
    first, second = np.random.default_rng(seed).random((2, 9))
    first[seed], second[7] = np.nan, np.nan
    found = summary_of("b", a=first, b=second).loc["a"]
    test = scipy.stats.ttest_rel(first, second, nan_policy="omit")
    assert (found.n_images, found.n_missing, found.n_pairs) == (8, 1, 7)
    assert found.p == pytest.approx(test.pvalue)
    interval = found.difference_low, found.difference_high
    assert interval == pytest.approx(tuple(test.confidence_interval()))


def test_repeats_do_not_count_as_images():
    found = summary_of(a=[np.linspace(0.1, 0.2, 50)], b=[np.linspace(0.8, 0.9, 50)])
    assert found[["low", "p", "p_holm"]].isna().all(axis=None)
    assert not found["wins"].any()


def test_an_image_with_a_failed_repeat_is_missing():
    found = summary_of(a=[[0.9, np.nan], [0.2, 0.4]]).loc["a"]
    assert (found["mean"], found.n_images, found.n_missing) == (pytest.approx(0.3), 1, 1)


POOR, GOOD = np.array([0.5, 0.6, 0.7, 0.4, 0.5]), np.array([0.71, 0.8, 0.89, 0.62, 0.68])


@pytest.mark.parametrize(
    ("rows", "winners"),
    [
        ({"a": POOR, "b": GOOD}, ["b"]),
        ({"a": POOR, "b": GOOD, "score": "voi"}, ["a"]),
        ({"a": POOR, "b": GOOD, "score": "n_labels"}, []),
        ({"a": POOR, "b": GOOD, "close": GOOD[::-1] - 0.01}, []),
        ({"a": POOR, "b": GOOD, "tied": GOOD}, []),
        ({"a": POOR, "b": [np.nan, *GOOD[1:]]}, []),
        ({"a": POOR, "b": GOOD, "failed": [np.nan] * 5}, ["b"]),
        ({"a": POOR, "b": POOR + 1e-15}, []),
        ({"a": POOR}, []),
    ],
)
def test_a_winner_is_shown_to_beat_every_other_row_on_every_image(rows, winners):
    assert summary_of(**rows).query("wins").index.tolist() == winners


def test_an_unknown_reference_names_the_choices():
    with pytest.raises(ValueError, match="Choose 'a', 'b'"):
        summary_of("c", a=POOR, b=GOOD)


@pytest.mark.parametrize(("n_images", "p", "wins"), [(2, 0.5, False), (6, 0.03125, True)])
def test_equal_differences_get_the_sign_test(n_images, p, wins):
    counts = np.arange(n_images)
    found = summary_of(score="count_error", a=counts, b=counts + 1)
    assert (found["p"]["b"], found["wins"]["a"]) == (p, wins)


def test_an_image_that_never_got_to_a_noise_level_is_missing_there():
    table = pd.concat([table_of(a=POOR), table_of(a=POOR[:3]).assign(noise="strong")])
    assert cs.summarize(table)["n_missing"].tolist() == [0, 2]


def test_a_table_that_was_filtered_to_nothing_is_refused():
    with pytest.raises(ValueError, match="no runs"):
        cs.summarize(table_of(a=POOR).query("dice > 1"))
