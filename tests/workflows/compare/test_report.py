import html
import os
import re
import shlex
import shutil
import sys

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile

import napari_clusterseg as cs
from napari_clusterseg.cli import main
from napari_clusterseg.io.folders import list_images
from napari_clusterseg.workflows.compare import Comparison, Plan, run_comparison
from napari_clusterseg.workflows.compare.cases import Case, ComparedInput
from napari_clusterseg.workflows.compare.report import export_comparison

TRUTH = np.kron([[1, 2], [2, 1]], np.ones((16, 20), np.uint8))
IMAGE = cs.add_noise(np.uint8(TRUTH * 80), gaussian_variance=0.003)
NAME = "=1+1 <script>alert(1)</script> $x_$ ../é"


def compared(image, truth, methods, **options):
    comparison = Comparison(Plan.of(methods, **options))
    comparison.run([Case(NAME, lambda: ComparedInput({"data": image}, truth))])
    return comparison


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    options = {"noise": [0, 0.02], "repeats": 2, "sweep": {"fuzziness": [1.5, 2.5]}}
    comparison = compared(IMAGE, TRUTH, ["fcm", "otsu"], **options)
    folder = tmp_path_factory.mktemp("export") / "new folder"
    return comparison, folder, export_comparison(comparison, folder)


def test_the_files_are_those_reported(exported):
    _, folder, paths = exported
    assert set(paths) == {path for path in folder.rglob("[!.]*") if path.is_file()}
    pictures = {path.stem: np.asarray(PIL.Image.open(path)) for path in folder.glob("*.png")}
    assert {
        "by-noise",
        "psnr-by-noise",
        "by-setting",
        "confusion",
        "histograms",
        "results-2",
    } <= pictures.keys()
    assert all(picture.std() > 10 for picture in pictures.values())
    assert "Gaussian variance (white is 1)</text>" in (folder / "by-noise.svg").read_text("utf-8")
    for name in pictures:
        assert b"/Type3" not in (folder / f"{name}.pdf").read_bytes()


def test_each_row_names_the_labels_that_it_scores(exported):
    _, folder, _ = exported
    table = pd.read_csv(folder / "scores.csv")
    assert len(table) == 12
    for row in table.itertuples():
        assert cs.evaluate(tifffile.imread(folder / row.labels_file), TRUTH)["accuracy"] == (
            pytest.approx(row.accuracy)
        )


def test_names_stay_text_and_the_report_stands_alone(exported):
    _, folder, _ = exported
    assert pd.read_csv(folder / "scores.csv")["image"][0] == f"'{NAME}"
    page = (folder / "report.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    links = re.findall(r'(?:src|href)="([^"]{5})', page)
    assert links == ["data:"] * len(list(folder.glob("*.png")))


def test_nothing_is_overwritten_unasked(exported, tmp_path):
    comparison, folder, _ = exported
    with pytest.raises(FileExistsError, match=r"scores\.csv"):
        export_comparison(comparison, folder)
    (tmp_path / "ranking.png").write_text("mine")
    with pytest.raises(FileExistsError, match=r"ranking\.png"):
        export_comparison(comparison, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["ranking.png"]


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes most of an export's time."""
    monkeypatch.setattr("napari_clusterseg.workflows.compare.report._illustrations", lambda *_: {})


def above_the_mean(image):
    return image[-1] > image[-1].mean()


def repeated(folder):
    """The scores of a report, and those that its command gives."""
    page = (folder / "report.html").read_text("utf-8")
    command = html.unescape(re.search('"command">(.*)</pre>', page)[1])
    assert main(shlex.split(command)[1:]) == 0
    tables = (pd.read_csv(f"{folder}{end}/scores.csv") for end in ("", "-again"))
    return [table.drop(columns=["seconds", "labels_file", "method"]) for table in tables]


@pytest.mark.skipif(sys.platform == "win32", reason="shlex reads POSIX commands")
@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize("is_table", [False, True])
def test_the_command_in_the_report_repeats_what_was_in_memory(tmp_path, is_table):
    if is_table:
        truth = np.repeat([1, 2, 3], 12)
        views = [np.random.default_rng(seed).normal(truth[:, None], 1, (36, 2)) for seed in (0, 1)]
        rows = ["lkhr", "spectral:n_neighbors=5"]
        cs.compare(views, truth, rows, results={"other": truth % 2}, output=tmp_path / "out")
    else:
        rows = {
            "-a=b: 'c'": cs.methods.FCM(fuzziness=1.5),
            "two": "otsu:n_clusters=2",
            "saved": cs.segment(np.stack([IMAGE] * 2), "fcm", axes="CYX").fitted_recipe,
            "mine": above_the_mean,
        }
        cs.compare(
            np.stack([IMAGE // 9, IMAGE]),
            TRUTH * (np.arange(40) > 3) + (np.arange(40) > 30),
            rows,
            results={"theirs": TRUTH.T.reshape(TRUTH.shape)},
            noise=[0, {"salt_pepper": 0.1}],
            repeats=2,
            sweep={"max_iter": [2, 50]},
            ignore=0,
            mask=np.tri(32, 40, 20, bool),
            axes="CYX",
            channel_names=["dim", "DAPI"],
            channel="dapi",
            seed=7,
            output=tmp_path / "out",
        )
    first, again = repeated(tmp_path / "out")
    assert first["error"].isna().all()
    pd.testing.assert_frame_equal(first.drop(columns="settings"), again.drop(columns="settings"))


def test_a_volume_with_gaps_and_no_truth_exports(tmp_path):
    volume = np.stack([IMAGE] * 5).astype(np.float32)
    volume[:, :3] = np.nan
    export_comparison(compared(volume, None, ["fcm", "otsu"]), tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")["agreement"].min() > 0.9
    assert "No truth" in (tmp_path / "report.html").read_text("utf-8")


def test_a_setting_with_dollars_is_no_formula(tmp_path):
    folders = {"learned_model": ["//lab/c$/net_$", "other"]}
    comparison = compared(IMAGE, TRUTH, ["nomf-mvc"], sweep=folders)
    assert not comparison.failures
    names = {path.stem for path in export_comparison(comparison, tmp_path)}
    assert {"ranking", "by-setting", "confusion", "view-weights"} <= names


def test_a_perfect_psnr_is_reported_and_drawn(tmp_path):
    clean = np.uint8(TRUTH * 80)
    run_comparison(clean, None, ["fcm", "otsu"], noise=[0, 0.02], clean=clean, output=tmp_path)
    assert pd.read_csv(tmp_path / "summary.csv")["psnr"][0] == np.inf
    assert "<dd>Steps: Otsu" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.usefixtures("undrawn")
def test_exporting_again_spares_corrected_labels_and_gets_past_an_open_table(tmp_path, monkeypatch):
    def replace_unless_open(source, target, replace=os.replace):
        if str(target).endswith("scores.csv"):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    comparison = compared(IMAGE, TRUTH, ["fcm", "otsu"])
    corrected, other = [
        path for path in export_comparison(comparison, tmp_path) if ".labels" in path.name
    ]
    tifffile.imwrite(corrected, TRUTH + 1)
    monkeypatch.setattr(os, "replace", replace_unless_open)
    with pytest.warns(cs.ClusterSegWarning, match=r"scores\.csv is open"):
        export_comparison(comparison, tmp_path, overwrite=True)
    assert (tifffile.imread(corrected) == TRUTH + 1).all()
    first, second = (tmp_path / name for name in pd.read_csv(tmp_path / "scores-2.csv").labels_file)
    assert (first != corrected, first.exists(), second) == (True, True, other)


@pytest.mark.skipif(sys.platform == "win32", reason="shlex reads POSIX commands")
@pytest.mark.usefixtures("undrawn")
def test_the_command_takes_no_result_for_a_method(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "otsu").mkdir()
    for name, array in {"a.tif": IMAGE, "truth.tif": TRUTH, "otsu/a.tif": IMAGE // 99}.items():
        tifffile.imwrite(name, array.astype(np.uint8))
    results = {" theirs ": "otsu", "ours": cs.segment(IMAGE, "fcm")}
    cs.compare("a.tif", "truth.tif", [], results=results, output="out")
    pd.testing.assert_frame_equal(*repeated(tmp_path / "out"))


def test_a_name_that_is_taken_is_refused_before_any_work(exported, tmp_path):
    for path in exported[1].glob("[!.]*.*"):
        (tmp_path / path.name).touch()
        with pytest.raises(FileExistsError, match=path.name):
            cs.compare(IMAGE, TRUTH, "otsu", output=tmp_path, progress=pytest.fail)
        (tmp_path / path.name).unlink()


def test_an_input_is_never_replaced(tmp_path):
    (table := tmp_path / "scores.csv").write_text("a,class\n1,x\n2,x\n8,y\n9,y\n")
    with pytest.raises(ValueError, match="would change the input"):
        cs.compare(table, None, "kmeans", output=tmp_path, overwrite=True, progress=pytest.fail)


@pytest.mark.usefixtures("undrawn")
def test_a_second_export_leaves_only_what_is_the_users_of_the_first(exported, tmp_path):
    folder = shutil.copytree(exported[1], tmp_path / "out")
    (folder / "ranking.svg").write_text("retouched")
    used = min((folder / "labels").iterdir())
    cs.compare(IMAGE, TRUTH, "otsu", results={"old": used}, output=folder, overwrite=True)
    assert [path.name for path in folder.glob("*.[ps]??")] == ["ranking.svg"]
    assert {*(folder / "labels").iterdir()} == {used, folder / "labels/1_image_otsu.labels.tif"}


@pytest.mark.usefixtures("undrawn")
def test_corrected_clusters_of_a_table_are_kept(tmp_path):
    kinds, rows = np.arange(6) // 3, {"a": np.ravel, "b": np.ravel}
    cs.compare(kinds[:, None], kinds, rows, output=tmp_path)
    (corrected := tmp_path / "labels/1_table_a.labels.csv").write_text("mine")
    cs.compare(kinds[:, None], kinds, rows, output=tmp_path, overwrite=True)
    assert corrected.read_text() == "mine"
    assert len([*corrected.parent.iterdir()]) == 3


def test_the_figures_are_not_taken_for_images(exported):
    assert list_images(exported[1]) == list_images(exported[1].parent, recursive=True) == []
