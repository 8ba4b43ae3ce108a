import numpy as np
import pandas as pd
import pytest
import tifffile
from sklearn.cluster import KMeans

import napari_clusterseg as cs
from napari_clusterseg.cli import main
from napari_clusterseg.workflows.compare import run_comparison, task_of

KINDS = np.repeat(np.arange(14), 6)
VIEWS = [np.random.default_rng(n).normal(KINDS[:, None] * n, 1, (84, n)) for n in (2, 3)]
FRAME = pd.DataFrame(VIEWS[0], columns=["area", "mean"])


@pytest.mark.parametrize(
    ("given", "truth", "is_table"),
    [
        (VIEWS[0], KINDS, True),
        (VIEWS[0], ["a", "b"], True),
        (VIEWS, None, True),
        (FRAME, None, True),
        ({"shape": VIEWS[0]}, None, True),
        ("cells.CSV", None, True),
        (VIEWS[0], None, False),
        (VIEWS[0], [VIEWS[0], VIEWS[0]], False),
        ([[0, 1], [1, 0]], [[0, 1], [1, 0]], False),
        ("cells.tif", "truth.mat", False),
    ],
)
def test_tables_are_told_from_images(given, truth, is_table):
    assert (task_of(given, truth) == "tables") == is_table


def test_a_table_gets_the_multi_view_methods_and_two_baselines():
    table = cs.compare(VIEWS, KINDS).set_index("method")
    assert list(table.index) == ["nomf-mvc", "k-lrmc", "lkhr", "kmeans", "spectral"]
    assert (table["error"] == "").all()
    scores = cs.evaluate(cs.cluster(VIEWS, "lkhr", n_clusters=14), KINDS)
    assert table.loc["lkhr", ["accuracy", "nmi"]].tolist() == [scores["accuracy"], scores["nmi"]]


def test_the_k_means_baseline_is_scikit_learns():
    def theirs(frame):
        return KMeans(14, n_init=10, random_state=0).fit_predict(frame)

    rows = ["kmeans:scaling=none", theirs]
    frame = FRAME.assign(sort=KINDS.astype(str), note="x")
    assert cs.compare(frame, "sort", rows, drop="note")["nmi"].round(9).nunique() == 1


def test_a_folder_holds_data_sets_and_a_result_is_paired_by_its_ids(tmp_path, capsys):
    for folder in ("sets", "theirs"):
        (tmp_path / folder).mkdir()
    for name in ("a", "b"):
        named = FRAME.assign(id=[f"cell {n}" for n in range(84)], label=KINDS)
        named.to_csv(tmp_path / "sets" / f"{name}.csv", index=False)
        theirs = named[["id"]].assign(label=KINDS % 2, cluster=KINDS).sample(frac=1, random_state=0)
        theirs.to_csv(tmp_path / "theirs" / f"{name}.csv", index=False, sep=";")
    words = ["compare", tmp_path / "sets", "-o", tmp_path / "out", "--methods", "kmeans"]
    assert main([*map(str, words), "--results", f"other={tmp_path / 'theirs'}"]) == 0
    assert "Scores on 2 tables" in capsys.readouterr().out
    scores = pd.read_csv(tmp_path / "out" / "scores.csv")
    assert scores["accuracy"][1::2].tolist() == [1, 1]
    saved = pd.read_csv(tmp_path / "out" / scores["labels_file"][0])["cluster"].to_numpy()
    assert cs.evaluate(saved, KINDS)["accuracy"] == pytest.approx(scores["accuracy"][0])


def test_without_a_truth_a_baseline_needs_a_count():
    comparison = run_comparison(VIEWS, None, ["kmeans", "spectral:n_clusters=3", "lkhr"])
    assert comparison.failures == [
        "table, kmeans: k-means (scikit-learn) cannot choose a count. Give n_clusters, or a truth."
    ]
    assert comparison.table()["agreement"].notna().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"noise": [0.1]}, "only to images"),
        ({"methods": ["fcm"]}, "Choose nomf-mvc"),
        ({"methods": [cs.methods.FCM()]}, "for images"),
        ({"axes": "YX"}, "axes is for images"),
        ({"truth": "kind"}, "no column 'kind'"),
    ],
)
def test_what_a_table_cannot_take_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        cs.compare(FRAME, **{"truth": KINDS} | arguments)


def test_a_truth_is_paired_with_its_table_by_their_index():
    truth = pd.Series(KINDS)
    tables = [
        cs.compare(FRAME, each, ["kmeans"]) for each in (truth, truth.sample(84, random_state=0))
    ]
    assert tables[0]["accuracy"].tolist() == tables[1]["accuracy"].tolist()


def test_labels_of_an_image_in_memory_keep_its_pixel_size(tmp_path):
    image = np.uint8([[0, 0, 9, 9]] * 4)
    tifffile.imwrite(tmp_path / "a.tif", image)
    stored = cs.read_image(tmp_path / "a.tif", spacing=(2, 3), unit="um")
    for given, options, unit in ((stored, {}, "µm"), (image, {"spacing": (2, 3)}, None)):
        calibration = run_comparison(given, image, ["otsu"], **options).runs[0].labels.calibration
        assert (calibration.scale, calibration.unit) == ({"Y": 2, "X": 3}, unit)
