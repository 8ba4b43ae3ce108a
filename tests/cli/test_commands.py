import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import napari_clusterseg as cs
from napari_clusterseg.io.labels import write_labels
from napari_clusterseg.methods import resolve
from tests.pictures import read_rows, snapshot, two_levels, write_image, write_wells


def test_the_demo_works_without_a_display_and_twice(call, monkeypatch):
    monkeypatch.setenv("QT_QPA_PLATFORM", "offscreen")
    done = call("demo")
    accuracy = next(line for line in done.out.splitlines() if " accuracy" in line).split()[1]
    assert (done.status, float(accuracy) > 0.99) == (0, True)
    first = snapshot(Path("clusterseg-demo"))
    assert sorted(path.suffix for path in first) == [".png", ".tif", ".tif"]
    assert "clusterseg-demo-2" in call("demo").out
    assert snapshot(Path("clusterseg-demo")) == first
    assert "no display" in call("view").err


def test_a_qt_that_cannot_start_is_reported_instead_of_aborting(call, monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setenv("QT_QPA_PLATFORM", "absent")
    done = call("view")
    assert "Qt cannot open a window" in done.err
    assert '"absent"' in done.err


def test_evaluate_prints_the_scores_as_text_or_json(call):
    tifffile.imwrite("labels.tif", np.array([[0, 0, 0, 1]] * 4, np.uint8), photometric="minisblack")
    PIL.Image.fromarray(np.array([[9, 9, 255, 255]] * 4, np.uint8)).save("truth.png")
    scores = json.loads(call("evaluate", "labels.tif", "truth.png", "--json").out)
    assert (scores["accuracy"], scores["pri"], scores["foreground_dice"]) == (0.75, 0.6, None)
    assert "0.7500  higher is better" in call("evaluate", "labels.tif", "truth.png").out
    ignoring = call("evaluate", "labels.tif", "truth.png", "--json", "--ignore", "255")
    assert json.loads(ignoring.out)["n_scored"] == 8


@pytest.mark.parametrize("name", ["mask.jpg", "soft.png"])
def test_another_program_s_blurred_mask_is_scored_as_a_mask(call, name):
    y, x = np.mgrid[:96, :96]
    truth = np.uint8(np.hypot(y % 32 - 16, x % 32 - 16) < 9) * 255
    tifffile.imwrite("truth.tif", truth)
    PIL.Image.fromarray(gaussian_filter(truth, 0.6 * ("soft" in name))).save(name)
    assert json.loads(call("evaluate", name, "truth.tif", "--json").out)["accuracy"] == 1
    for given in (("truth.tif", "truth.tif"), (truth, truth)):
        assert list(cs.compare(*given, [], results={"theirs": name})["accuracy"]) == [1]


def test_evaluate_says_if_its_labels_are_an_image(call):
    y, x = np.mgrid[:96, :96]
    tifffile.imwrite("image.tif", np.random.default_rng(0).poisson(20 + x).astype(np.uint8))
    tifffile.imwrite("truth.tif", np.uint8(y > 40))
    assert "looks like an image" in call("evaluate", "image.tif", "truth.tif").err


def test_evaluate_scores_frames_as_frames_if_only_the_truth_says_so(call):
    truth = np.zeros((2, 20, 20), np.uint8)
    truth[0, 5:15, 5:15] = 1
    tifffile.imwrite("truth.tif", truth, imagej=True, metadata={"axes": "TYX"})
    tifffile.imwrite("late.tif", truth[::-1], imagej=True, metadata={"axes": "ZYX"})
    assert json.loads(call("evaluate", "late.tif", "truth.tif", "--json").out)["boundary_f1"] == 0


def test_evaluate_takes_a_folder_and_leaves_out_what_was_masked(call):
    Path("truth").mkdir()
    for seed in range(2):
        tifffile.imwrite(f"truth/{seed}.tif", write_image(Path(f"in/{seed}.tif"), seed))
    tifffile.imwrite("mask.tif", np.tri(40, 48, 20, np.uint8))
    call("segment", "fcm", "in", "-o", "out", "--mask", "mask.tif", "--noise-map")
    Path("truth/0.tif").unlink()
    done = call("evaluate", "out", "truth", "--json")
    ((name, scores),) = json.loads(done.out).items()
    assert (done.status, name, scores["accuracy"]) == (1, "1.labels.tif", 1)
    assert scores["n_scored"] == np.tri(40, 48, 20).sum()


def test_evaluate_scores_corrected_labels_within_their_mask(call):
    def scores(*more):
        done = call("evaluate", "out", "truth.tif", "--json", *more)
        found = json.loads(done.out)["a.labels.tif"]
        return found["n_scored"], round(found["n_scored"] * (1 - found["accuracy"])), done.err

    tifffile.imwrite("truth.tif", write_image(Path("a.tif")))
    tifffile.imwrite("mask.tif", mask := np.tri(40, 48, 20, np.uint8))
    call("segment", "fcm", "a.tif", "-o", "out", "--mask", "mask.tif")
    stored = cs.read_labels(path := "out/a.labels.tif")
    labels = np.array(stored.data)
    labels[0, 0], labels[1, 0] = 3 - labels[0, 0], 0
    write_labels(path, labels, "YX", recipe_json=stored.note.recipe, overwrite=True)
    assert scores()[:2] == (mask.sum() - 1, 1)
    assert "If you erased" in scores()[2]
    assert scores("--mask", "mask.tif")[:2] == (mask.sum(), 2)
    tifffile.imwrite(path, labels)
    assert "lost its recipe" in scores()[2]
    assert scores("--mask", "mask.tif")[:2] == (mask.sum(), 2)


def test_evaluate_asks_for_the_mask_where_0_is_also_background(call):
    tifffile.imwrite("truth.tif", write_image(Path("a.tif")))
    tifffile.imwrite("mask.tif", mask := np.tri(40, 48, 20, np.uint8))
    recipe = cs.Recipe(cs.methods.resolve("otsu"), edits=(cs.edits.MakeBackground(labels=(1,)),))
    cs.segment_files("a.tif", "b.tif", recipe, mask="mask.tif")
    assert "Give the run's --mask" in call("evaluate", "b.tif", "truth.tif").err
    scores = json.loads(call("evaluate", "b.tif", "truth.tif", "--json", "--mask", "mask.tif").out)
    assert (scores["n_scored"], scores["accuracy"]) == (mask.sum(), 1)


def test_compare_writes_a_row_for_each_run(call):
    tifffile.imwrite("truth.tif", write_image(Path("a.tif")))
    words = ["compare", "a.tif", "--truth", "truth.tif", "-o", "out", "--methods", "fcm", "otsu"]
    noise = ["--noise", "0", "gaussian-variance=0.01,salt_pepper=0.2"]
    done = call(*words, *noise, "--sweep", "fuzziness=1.5,3", "--unit", "um", "--series", "1")
    assert (done.status, done.err) == (0, "")
    accuracies = sorted(float(row["accuracy"]) for row in read_rows(Path("out/scores.csv")))
    assert accuracies[3:] == [1, 1, 1]
    assert accuracies[2] < 0.95
    assert "otsu" in done.out
    assert "already exists" in call(*words).err
    assert "fuzziness=1.5,2,3" in call(*words, "--sweep", "fuzziness").err


@pytest.mark.parametrize("method", ["k-lrmc", "lkhr", "nomf-mvc"])
def test_cluster_takes_one_csv_a_view(call, method):
    kinds = np.repeat([0, 1], [30, 20])
    rng = np.random.default_rng(0)
    for name in ("size", "colour"):
        values = rng.normal(8 * kinds[:, None], 1, (50, 2))
        rows = [f"cell {n},{a},{b},{'ab'[kinds[n]]}" for n, (a, b) in enumerate(values)]
        Path(f"{name}.csv").write_text("\n".join([f"name,{name}1,{name}2,kind", *rows]))
    words = ["cluster", method, "size.csv", "colour.csv", "-k", "2", "--truth", "kind"]
    assert "ACC 1.0000  NMI 1.0000  F 1.0000  Rand index 1.0000" in call(*words, "-o", "o.csv").out
    assert read_rows(Path("o.csv"))[49] == {"id": "cell 49", "cluster": "2"}
    assert call(*words, "-o", "o.csv").status == 2
    assert "would change the input" in call(*words, "-o", "size.csv", "--overwrite").err


def test_cluster_takes_a_mat_file(call, data_folder):
    done = call("cluster", "k-lrmc", data_folder / "tables/MSRC-v5.mat", "-o", "o.csv", "-k", "7")
    assert float(done.out.partition("ACC ")[2].split()[0]) > 0.6
    assert len(read_rows(Path("o.csv"))) == 210


def test_cluster_takes_a_folder_of_pictures(call):
    Path("in").mkdir()
    for seed in range(16):
        image, _ = two_levels(seed, (40 + seed, 48), (60, 180) if seed < 10 else (220, 20))
        PIL.Image.fromarray(image).save(f"in/{seed}.png")
    Path("in/broken.png").touch()
    done = call("cluster", "k-lrmc", "in", "-o", "groups.csv", "-k", "2")
    assert (done.status, "broken.png" in done.err) == (1, True)
    assert [row["cluster"] for row in read_rows(Path("groups.csv"))] == ["1"] * 10 + ["2"] * 6
    Path("groups.montage.png").rename("in/groups.montage.png")
    Path("more").mkdir()
    PIL.Image.fromarray(image).save("more/0.png")
    call("cluster", "k-lrmc", "in", "more", "-o", "all.csv", "-k", "2")
    names = [row["image"] for row in read_rows(Path("all.csv"))]
    assert names == [*(f"in/{seed}.png" for seed in range(16)), "more/0.png"]


def test_evaluate_reads_a_folder_in_one_way_and_says_so(call):
    write_wells(Path())
    assert "read as objects" in call("segment", "otsu", "in", "-o", "out", "--truth", "truth").out
    tifffile.imwrite("out/cellpose.tif", np.eye(160, dtype=np.uint8))
    done = call("evaluate", "out", "truth", "--json")
    assert [scores["dice"] for scores in json.loads(done.out).values()] == [1, 1]
    assert "Truth read as 2 objects" in done.err
    assert f"Passed over {Path('out/cellpose.tif')}" in done.err
    assert "read as 2 objects" in call("evaluate", "out/few.labels.tif", "truth").out


def test_every_scoring_command_gives_the_psnr(call):
    labels = write_image(Path("a.tif"))
    tifffile.imwrite("clean.tif", np.uint8(100 * labels + 5 * (-1) ** np.arange(40)[:, None]))
    for words, expected in [
        ("segment fcm a.tif -o b.tif", "34.1514"),
        ("evaluate b.tif", "34.1514"),
        ("compare a.tif -o out --methods fcm", "34.151"),
    ]:
        done = call(*words.split(), "--clean", "clean.tif")
        assert (done.status, "psnr" in done.out, expected in done.out) == (0, True, True)
    assert "34.151" in Path("out/report.html").read_text("utf-8")
    assert "Give a truth, or --clean" in call("evaluate", "b.tif").err


@pytest.mark.parametrize(
    "words", ["segment k-lrmc a.tif -o b.tif", "cluster k-lrmc a.csv -o b.csv"]
)
def test_a_flag_overrides_the_preset_even_with_the_default_value(call, monkeypatch, words):
    def note(method, *_, **__):
        received.append(method)
        raise ValueError

    received, default, paper = [], resolve("k-lrmc"), resolve("k-lrmc", preset="paper")
    idle = {*default.idle_settings("segmenting an image"), *default.idle_settings("tables")}
    differing = [n for n, value in paper if value != getattr(default, n) and n not in idle]
    name = next(n for n in differing if isinstance(getattr(default, n), bool))
    write_image(Path("a.tif"))
    np.savetxt("a.csv", np.random.default_rng(0).random((30, 2)), delimiter=",")
    monkeypatch.setattr(type(default), "refuse_idle_settings", note)
    usual = f"--{'' if getattr(default, name) else 'no-'}{name.replace('_', '-')}"
    for flags in ([], [usual]):
        call(*words.split(), *flags, "--preset", "paper", "-k", 2)
    paper = paper.changed(n_clusters=2)
    assert received == [paper, paper.changed(**{name: getattr(default, name)})]


def test_compare_takes_a_preset_and_a_run_prints_its_steps(call):
    write_image(Path("a.tif"))
    steps = ", ".join(cs.segment(two_levels()[0], preset="paper").report.steps)
    done = call("segment", "c-kpcm-nls", "a.tif", "-o", "b.tif", "--preset", "paper")
    assert f"Steps: {steps}." in done.out
    call("compare", "a.tif", "-o", "out", "--methods", "c-kpcm-nls", "--preset", "paper")
    (row,) = read_rows(Path("out/scores.csv"))
    assert (row["settings"], row["steps"]) == ("preset=paper", steps)


def test_cluster_prints_its_steps_and_every_command_names_a_setting_without_effect(call):
    np.savetxt("a.csv", np.random.default_rng(0).random((30, 2)), delimiter=",")
    steps = cs.cluster(np.loadtxt("a.csv", delimiter=","), "lkhr", n_clusters=2).report.steps
    assert (
        f"Steps: {', '.join(steps)}."
        in call(*["cluster", "lkhr", "a.csv", "-o", "b.csv", "-k", "2"]).out
    )
    write_image(Path("a.tif"))
    for words in (
        "segment nomf-mvc a.tif -o b.tif --preset solver --detail 0.5",
        "compare a.tif -o out --methods nomf-mvc --preset solver --sweep detail=0.5",
    ):
        assert "detail had no effect: " in call(*words.split()).err
