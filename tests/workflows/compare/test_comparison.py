import numpy as np
import pandas as pd
import PIL.Image
import pytest
import scipy.io

import napari_clusterseg as cs
from napari_clusterseg.methods import resolve
from napari_clusterseg.workflows.compare import Comparison, Plan, cases_of, run_comparison
from napari_clusterseg.workflows.compare.plan import DEFAULT_METHODS
from napari_clusterseg.workflows.compare.runs import look_up
from tests.pictures import write_wells

TRUTH = np.kron([[5, 0, 9], [9, 5, 0]], np.ones((24, 20), np.uint8))
CLEAN = np.select([TRUTH == 5, TRUTH == 9], [40, 128], 215).astype(np.uint8)
IMAGE = cs.add_noise(CLEAN, gaussian_variance=0.01)
PAIR = ["fcm", "flicm"]


def compared(truth=TRUTH, methods=PAIR, **options):
    return run_comparison(IMAGE, truth, methods, **options)


def test_rows_are_what_segment_and_evaluate_give():
    table = cs.compare(CLEAN, TRUTH, PAIR, noise=[0, {"salt_pepper": 0.2}], repeats=2)
    assert len(table) == 8
    assert table.attrs["reading"] == "Truth read as 3 classes, 0 among them."
    for row in table.to_dict("records"):
        seed = row["repeat"] - 1
        noisy = cs.add_noise(CLEAN, salt_pepper=row["salt_pepper"], seed=seed)
        scores = cs.evaluate(cs.segment(noisy, row["method"], n_clusters=3, seed=seed), TRUTH)
        assert {name: row[name] for name in scores} == scores


def test_the_default_methods_follow_a_truth_of_classes():
    table = cs.compare(IMAGE, TRUTH).set_index("method")
    assert tuple(table.index) == DEFAULT_METHODS["segmenting an image"]
    assert (table["n_labels"] == 3).all()
    assert table["accuracy"].min() > 0.85
    assert "aim=classes" in table["settings"]["nomf-mvc"]


def test_settings_that_were_chosen_beat_the_truth():
    methods = [resolve("fcm", n_clusters=4), "fcm"]
    assert cs.compare(IMAGE, TRUTH, methods)["n_labels"].tolist() == [4, 3]
    assert cs.compare(IMAGE, TRUTH, "fcm", n_clusters=2)["n_labels"].tolist() == [2]


def test_a_sweep_takes_typed_values_and_runs_other_methods_once():
    table = cs.compare(IMAGE, TRUTH, ["fcm", "otsu"], sweep={"fuzziness": ["1.5", 3]})
    assert table["method"].tolist() == ["fcm", "fcm", "otsu"]
    assert table["fuzziness"].tolist()[:2] == [1.5, 3]
    assert table["settings"][0] == "n_clusters=3, fuzziness=1.5"


def test_summary_has_mean_and_spread_over_repeats():
    comparison = compared(noise=[0.02], repeats=3)
    expected = comparison.table().groupby("method")["accuracy"].agg(["mean", "std"])
    summary = comparison.summary()
    assert summary[["accuracy", "accuracy_sd"]].to_numpy() == pytest.approx(expected.to_numpy())
    assert (summary["accuracy_sd"] > 0).all()


def test_colours_follow_the_truth_and_errors_are_those_of_accuracy():
    for overlay in compared().scenes[0].overlays:
        assert overlay.numbers == {1: 5, 2: 9, 3: 0}
        assert 1 - overlay.matching.wrong.mean() == pytest.approx(overlay.run.measures["accuracy"])
        right = sum(overlay.run.confusion[value, value] for value in (0, 5, 9))
        assert right / TRUTH.size == pytest.approx(overlay.run.measures["accuracy"])


def test_a_label_with_no_partner_takes_a_colour_of_its_own():
    overlay = compared(methods="fcm", n_clusters=5).scenes[0].overlays[0]
    assert sorted(overlay.numbers.values()) == [0, 5, 9, 10, 11]


def test_without_a_truth_methods_are_set_against_each_other():
    comparison = compared(None, ["fcm", "flicm", "c-kpcm-nls"], n_clusters=3)
    table, scene = comparison.table().set_index("method"), comparison.scenes[0]
    assert "accuracy" not in table
    assert table["agreement"].idxmin() == table["stability"].idxmin() == "fcm"
    first, second, third = (look_up(each.numbers, each.output.labels) for each in scene.overlays)
    assert ((scene.disagreement > 0) == ((first != second) | (second != third))).all()


def test_stability_compares_with_the_image_as_it_is():
    table = cs.compare(CLEAN, None, "fcm", noise=[0.001, 0.05], n_clusters=3)
    assert table["stability"][0] == 1
    assert table["stability"][1] < 0.5


def test_several_truths_are_averaged():
    both = cs.compare(CLEAN, [TRUTH, TRUTH > 0], "fcm", n_clusters=3)
    assert both["accuracy"][0] == pytest.approx((1 + 2 / 3) / 2)


def test_one_failure_costs_only_its_row(monkeypatch):
    def refuse(*_):
        raise ValueError("Out of luck.")

    monkeypatch.setattr(type(resolve("fcm")), "fit", refuse)
    with pytest.warns(cs.ClusterSegWarning, match="fcm: Out of luck"):
        table = cs.compare(IMAGE, TRUTH, PAIR)
    assert table["error"].tolist() == ["Out of luck.", ""]
    assert table["accuracy"].notna().tolist() == [False, True]


def test_cancel_keeps_the_finished_runs():
    comparison = Comparison(Plan.of(PAIR))

    def progress(stage, done, total):
        if done == 1:
            raise cs.Cancelled

    with pytest.raises(cs.Cancelled):
        comparison.run(cases_of(comparison.plan, IMAGE, truth=TRUTH), progress)
    assert comparison.table()["method"].tolist() == ["fcm"]


def test_shared_work_is_done_once(monkeypatch):
    from napari_clusterseg.core import cache

    computed, cached = [], cache.cached

    def counting(key, compute):
        return cached(key, lambda: (computed.append(key), compute())[1])

    monkeypatch.setattr(cache, "cached", counting)
    cs.compare(IMAGE, TRUTH, "c-kpcm-nls", sweep={"n_clusters": [2, 3, 4]})  # loads the kernels
    computed.clear()
    cs.compare(IMAGE, TRUTH, "c-kpcm-nls", n_clusters=2)
    once = len(computed)
    cs.compare(IMAGE, TRUTH, "c-kpcm-nls", sweep={"n_clusters": [2, 3, 4]})
    assert 0 < len(computed) - once < 3 * once


def test_a_folder_goes_on_past_bad_images(tmp_path):
    images, truths = tmp_path / "images", tmp_path / "truths"
    images.mkdir(), truths.mkdir()
    for name in ("a", "b", "broken", "lonely", "small"):
        PIL.Image.fromarray(CLEAN).save(images / f"{name}.png")
    (images / "broken.png").write_bytes(b"not a picture")
    for name, truth in (("a_mask", TRUTH), ("broken", TRUTH), ("small", TRUTH[:9])):
        PIL.Image.fromarray(np.uint8(truth)).save(truths / f"{name}.png")
    people = np.array([[{"Segmentation": TRUTH + 1}] * 2], dtype=object)
    scipy.io.savemat(truths / "b.mat", {"groundTruth": people})
    with pytest.warns(cs.ClusterSegWarning) as caught:
        table = cs.compare(images, truths, "fcm", n_clusters=3)
    assert [str(each.message).split(":")[0] for each in caught] == ["broken", "lonely", "small"]
    expected = pd.DataFrame({"image": ["a", "b"], "accuracy": 1.0})
    pd.testing.assert_frame_equal(table[["image", "accuracy"]], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": []}, "No method"),
        ({"methods": ["fcm", "magic"]}, "Unknown method 'magic'"),
        ({"truth": TRUTH[:5]}, "shape"),
        ({"repeats": 0}, "repeats=0"),
        ({"repeats": 10**6}, "limits"),
        ({"noise": [-1]}, "gaussian_variance=-1"),
        ({"sweep": {"colour": [1]}}, "'colour'"),
        ({"sweep": {"fuzziness": []}}, "no values"),
        ({"sweep": {"fuzziness": [2, 1]}}, "fuzziness=1"),
        ({"sweep": {"fuzziness": [2], "seed": [1]}}, "one setting"),
        ({"clusters": 3}, "'clusters'"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(arguments, message):
    def progress(stage, done, total):
        assert stage == "Reading"

    with pytest.raises(ValueError, match=message):
        cs.compare(IMAGE, **{"truth": TRUTH, "methods": PAIR} | arguments, progress=progress)


def test_the_seed_draws_the_noise_too():
    truth = np.repeat([[0, 1]] * 40, 20, axis=1)
    image = np.uint8(80 + 60 * truth)
    found = cs.compare(image, truth, ["otsu"], noise=0.05, seed=5)["accuracy"].item()
    noisy = cs.add_noise(image, gaussian_variance=0.05, seed=5)
    assert found == cs.evaluate(cs.segment(noisy, "otsu"), truth)["accuracy"]


def test_a_folder_of_object_truths_is_read_in_one_way(tmp_path):
    write_wells(tmp_path)
    table = cs.compare(tmp_path / "in", tmp_path / "truth", "otsu")
    assert table[["dice", "object_f1", "n_labels"]].to_numpy().tolist() == [[1, 1, 2]] * 2
    assert table.attrs["reading"].startswith("Every truth was read as objects.")


@pytest.mark.parametrize("truth", [None, TRUTH])
def test_psnr_is_against_the_input_if_noise_is_added_and_else_against_a_clean_image(truth):
    def compare(image, **options):
        return cs.compare(image, truth, "fcm", n_clusters=3, **options)

    labels = cs.segment(IMAGE, "fcm", n_clusters=3).labels
    painted = np.choose(labels - 1, [CLEAN[labels == n].mean() for n in (1, 2, 3)])
    expected = pytest.approx(10 * np.log10(255**2 / np.mean((CLEAN - painted) ** 2)))
    assert compare(CLEAN, noise=[0, 0.01])["psnr"].tolist() == [np.inf, expected]
    assert compare(IMAGE, clean=CLEAN)["psnr"].tolist() == [expected]
    assert "psnr" not in compare(IMAGE)
    with pytest.raises(ValueError, match="must agree"):
        compare(IMAGE, clean=CLEAN[1:])


@pytest.mark.parametrize("rgb", [None, True])
@pytest.mark.parametrize("n_samples", [3, 4])
@pytest.mark.parametrize("axes", ["YXC", "CYX", "YCX"])
def test_grey_stored_as_rgb_gets_the_noise_and_the_scores_of_grey(axes, n_samples, rgb):
    samples = [CLEAN, CLEAN, CLEAN, np.full_like(CLEAN, 255)][:n_samples]
    stored = np.stack(samples, axes.index("C"))
    found = cs.compare(stored, TRUTH, "fcm", noise=0.03, axes=axes, rgb=rgb)
    grey = cs.compare(CLEAN, TRUTH, "fcm", noise=0.03)
    pd.testing.assert_frame_equal(found[["accuracy", "psnr"]], grey[["accuracy", "psnr"]])


def test_presets_are_compared_under_their_names_and_with_their_steps():
    table = cs.compare(IMAGE, TRUTH, "c-kpcm-nls", sweep={"preset": ["default", "paper"]})
    assert table["settings"].tolist() == ["n_clusters=3", "preset=paper, n_clusters=3"]
    for preset, steps in zip(table["preset"], table["steps"], strict=True):
        assert steps == ", ".join(cs.segment(IMAGE, n_clusters=3, preset=preset).report.steps)


def test_noise_levels_run_from_the_weakest():
    levels = [0.05, {"photons": 5}, 0, {"photons": 500}, 0.01]
    assert cs.compare(CLEAN, TRUTH, "otsu", noise=levels)["noise"].tolist() == [
        *("as given", "500 photons", "Gaussian 0.01", "Gaussian 0.05", "5 photons")
    ]


def test_the_confusion_covers_every_image(tmp_path):
    for name, shift in (("a", 0), ("b", 6)):
        PIL.Image.fromarray(np.roll(CLEAN, shift, 1)).save(tmp_path / f"{name}.png")
        PIL.Image.fromarray(np.uint8(TRUTH)).save(tmp_path / f"{name}_mask.png")
    (group,) = run_comparison(tmp_path, tmp_path, "fcm").groups()
    assert group.confusion.total() == 2 * TRUTH.size
    assert sum(n for (true, found), n in group.confusion.items() if true != found) == 3 * 6 * 48


def test_seconds_leave_out_loading_but_not_shared_work(monkeypatch):
    from napari_clusterseg.core import cache

    clock, loaded = [0], []

    def spend(seconds):
        clock[0] += seconds

    def shares(image):
        cache.cached("outer", lambda: (spend(5), cache.cached("inner", lambda: spend(2))))
        cache.cached("inner", lambda: spend(2))
        return TRUTH

    def loads(image):
        spend(1 if loaded else 100)
        loaded.append(True)
        return TRUTH

    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    table = cs.compare(IMAGE, TRUTH, {"loads": loads, "shares": shares}, noise=[0, 0.01, 0.02])
    assert table["seconds"].tolist() == [1, 7] * 3


def test_groups_are_worked_out_again_only_after_a_change():
    comparison = compared()
    assert comparison.groups()[0] is comparison.groups()[0]
    comparison.runs[0].measures = comparison.runs[0].measures | {"accuracy": 0.25}
    assert comparison.groups()[0].mean("accuracy") == 0.25
    comparison.against = "flicm"
    assert comparison.groups()[0].scores["accuracy"].against == "flicm"
