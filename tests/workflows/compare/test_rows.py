import importlib
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import napari_clusterseg as cs
from napari_clusterseg.workflows.compare import Plan, run_comparison
from napari_clusterseg.workflows.compare.rows import UserFunction
from tests.pictures import write_wells

TRUTH = np.kron([[5, 0, 9], [9, 5, 0]], np.ones((24, 20), np.uint8))
IMAGE = cs.add_noise(np.uint8(20 * TRUTH + 30), gaussian_variance=0.01)


def accuracy(labels):
    return cs.evaluate(labels, TRUTH)["accuracy"]


def test_every_kind_of_row_gives_what_it_gives_alone(tmp_path):
    recipe = cs.segment(IMAGE, "fcm", n_clusters=2).recipe
    recipe.save(tmp_path / "tuned.json")
    (tmp_path / "own.py").write_text("def halves(image):\n    return image > 100")
    rows = {
        "printed": ("c-kpcm-nls:paper", cs.segment(IMAGE, preset="paper", n_clusters=3)),
        "typed": ("FCM:n_clusters=2:fuzziness=3", cs.segment(IMAGE, "fcm", fuzziness=3)),
        "again": ("FCM:n_clusters=2:fuzziness=3", cs.segment(IMAGE, "fcm", fuzziness=3)),
        "recipe": (recipe, cs.segment(IMAGE, recipe)),
        "saved": (tmp_path / "tuned.json", cs.segment(IMAGE, recipe)),
        "function": (lambda image: image // 90, IMAGE // 90),
        "script": (f"{tmp_path / 'own.py'}:halves", IMAGE > 100),
        "module": ("numpy:ones_like", IMAGE * 0),
    }
    methods = {name: row for name, (row, _) in rows.items()}
    table = cs.compare(IMAGE, TRUTH, methods, results={"theirs": -(10**12) * TRUTH}, n_clusters=3)
    expected = {name: accuracy(labels) for name, (_, labels) in rows.items()} | {"theirs": 1}
    assert dict(zip(table["method"], table["accuracy"], strict=True)) == expected
    assert table["seconds"].isna().tolist() == [False] * 8 + [True]


def test_rows_without_names_are_told_apart():
    rows = ["fcm", "fcm", cs.methods.FCM(fuzziness=3), "kpcm:paper", np.sign, lambda x: x, np.sign]
    assert [variant.title for variant in Plan.of(rows).variants] == [
        *("fcm", "fcm (fuzziness=3.0)", "kpcm:paper", "sign", "<lambda>", "sign (2)")
    ]


def test_all_presets_leaves_out_those_that_change_nothing():
    plan = Plan.of({"ours": "nomf-mvc", "plain": "fcm", "fixed": "lkhr:paper"}, preset="all")
    assert {variant.name: variant.method.preset for variant in plan.variants} == {
        "ours": "default",
        "ours:solver": "solver",
        "ours:paper": "paper",
        "plain": "default",
        "fixed": "paper",
    }


def spoils(image):
    image[:] = 0
    raise KeyError("weights")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda image: (image > 100, {"points": []}), "2 things. Return only the labels"),
        (spoils, "mine: It raised KeyError: 'weights'"),
        (lambda image: exit(3), "mine: It raised SystemExit"),
        (lambda image: image.T, r"mine: Its labels have shape \(60, 48\), and need \(48, 60\)"),
        (lambda image: image / 255, "mine: There are fractions"),
        (lambda image: None, "mine: The labels must be an array"),
    ],
)
def test_a_bad_function_costs_only_its_row(function, message):
    with pytest.warns(cs.ClusterSegWarning, match=message):
        table = cs.compare(IMAGE.copy(), TRUTH, {"mine": function, "fcm": "fcm"})
    assert np.isnan(table["accuracy"][0])
    assert table["accuracy"][1] == accuracy(cs.segment(IMAGE, "fcm", n_clusters=3))


def test_every_row_is_scored_within_the_mask():
    mask = np.tri(48, 60, dtype=bool)
    table = cs.compare(IMAGE, TRUTH, "fcm", results={"theirs": TRUTH * mask}, mask=mask)
    assert table["n_scored"].tolist() == [mask.sum()] * 2
    assert table["accuracy"][1] == 1


def test_a_function_gets_the_noise_and_an_outside_result_does_not():
    rows = {"mine": lambda image: image > 100}
    table = cs.compare(IMAGE, TRUTH, rows, results={"theirs": TRUTH}, noise=[0, 0.05])
    assert table["method"].tolist() == ["mine", "theirs", "mine"]
    assert table["accuracy"][2] == accuracy(cs.add_noise(IMAGE, gaussian_variance=0.05) > 100)


def test_a_folder_of_results_is_paired_by_name_and_its_gaps_are_named(tmp_path):
    write_wells(tmp_path)
    first, second = sorted((tmp_path / "truth").iterdir())
    (tmp_path / "cellpose").mkdir()
    labels = PIL.Image.fromarray(np.uint16(cs.read_labels(first).data))
    labels.save(tmp_path / "cellpose" / f"{first.stem}_cp_masks.png")
    results = {"cellpose": tmp_path / "cellpose"}
    comparison = run_comparison(tmp_path / "in", tmp_path / "truth", "otsu", results=results)
    assert comparison.main_measure == "object_f1"
    assert comparison.failures[0].startswith(f"{second.stem}, cellpose: No file in")
    summary = comparison.summary().set_index("method")
    assert summary["object_f1"].tolist() == [1, 1]
    assert summary["missing"].tolist() == ["", "Only 1 of the 2 inputs have its scores."]
    with pytest.raises(ValueError, match="a result is a folder"):
        cs.compare(tmp_path / "in", tmp_path / "truth", "otsu", results={"one": first})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": ["fcm:papr"]}, "preset='papr'"),
        ({"methods": ["fcm:fuzz=2"]}, "fuzz is not a setting"),
        ({"methods": ["c-kpcm-nsl:paper"]}, "Unknown method"),
        ({"methods": ["absent.py:run"]}, "Cannot load the function"),
        ({"methods": ["a=fcm", "a=otsu"]}, "Two rows are called 'a'"),
        ({"results": {"a": Path("absent")}}, "does not exist"),
        ({"results": {"a": TRUTH}, "noise": [0.1]}, "Add the noise level 0"),
        ({"preset": "all", "sweep": {"preset": ["paper"]}}, "not both"),
        ({"against": "mine"}, "No row is called 'mine'"),
        ({"columns": ["dise"]}, "no score 'dise'"),
    ],
)
def test_a_wrong_row_is_refused_before_any_work(arguments, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        cs.compare(IMAGE, TRUTH, **arguments, progress=pytest.fail)


def test_the_truth_leaves_a_count_alone_that_equals_the_default():
    plain = cs.methods.FCM()
    rows = [cs.methods.FCM(n_clusters=plain.n_clusters), plain, plain.changed(fuzziness=3)]
    found = cs.compare(IMAGE, TRUTH, rows).set_index("row")["n_labels"].to_dict()
    assert found == {"fcm (n_clusters=2)": 2, "fcm": 3, "fcm (fuzziness=3.0)": 3}


def test_a_function_is_found_again_with_the_modules_beside_it(tmp_path, monkeypatch):
    (tmp_path / "lab_levels.py").write_text("CUT = 100")
    (tmp_path / "lab_method.py").write_text(
        "def cut(image):\n    from lab_levels import CUT\n    return image > CUT"
    )
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        address = UserFunction.of(importlib.import_module("lab_method").cut).address
    del sys.modules["lab_method"]
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert cs.compare(IMAGE, TRUTH, [address])["accuracy"].tolist() == [accuracy(IMAGE > 100)]
