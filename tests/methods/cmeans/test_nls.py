import warnings

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

import napari_clusterseg as cs
from napari_clusterseg.core import cache
from napari_clusterseg.prepare import denoising
from tests.benchmarks.accuracy_pixel import blur_and_otsu, dice, pictures, with_noise
from tests.benchmarks.datasets import read
from tests.methods.cmeans.pictures import discs, patchwork


def smooth_noise(shape, width, seed=0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), width)
    return field / field.std()


def nuclei(haze=0.0, size=300):
    """Soft discs, the brightest five times as bright as the dimmest."""
    truth = discs(size**2 // 2000, 8, size)[1]
    pieces, count = ndimage.label(truth)
    rng = np.random.default_rng(0)
    brightness = np.append(0, 40 * 5 ** rng.random(count) ** 2)
    image = ndimage.gaussian_filter(brightness[pieces], 1) + haze * smooth_noise(truth.shape, 30)
    return image + rng.normal(0, 5, truth.shape), truth


def lit_unevenly(image):
    ramp = np.linspace(0.4, 1.6, image.shape[-1])
    return image * ramp + np.random.default_rng(0).normal(0, 6, image.shape)


def lit_well(size, level=400):
    """Dark discs in a round, bright well, whose surround is dim and noisy."""
    well = np.hypot(*np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]) < 0.95
    truth = np.pad(discs(14, 8, size * 5 // 8)[1], (size * 3 // 16, size))[:size, :size]
    image = ndimage.gaussian_filter(np.where(well, np.where(truth, level, 1000.0), 100), 1)
    return image + np.random.default_rng(0).normal(0, np.where(well, 15, 3)), truth


@pytest.mark.parametrize(
    "setting",
    [
        {"spatial_strength": 0},
        {"radius": 2},
        {"cut": 1},
        {"penalty": 0.1},
        {"fuzziness": 5},
        {"tidy": False},
        {"patch_weights": "gaussian"},
        {"filter_strength": 0.02},
    ],
    ids=str,
)
def test_the_settings_act_on_levelled_nuclei(setting):
    noisy = with_noise(nuclei(size=200)[0], 0)
    usual, other = cs.segment(noisy), cs.segment(noisy, **setting)
    assert "levelling" in usual.report.steps
    assert (other.labels != usual.labels).any()
    assert not other.report.unused


def test_the_votes_beat_a_threshold_of_the_levelled_image():
    image, truth = nuclei()
    result = cs.segment(with_noise(image, 0))
    assert dice(result.solver_labels == 2, truth) > dice(result.prepared > 0, truth)


@pytest.mark.parametrize("sign", [1, -1], ids=["bright", "dark"])
def test_a_result_tells_its_story(sign):
    image, truth = nuclei()
    result = cs.segment(sign * image)
    assert result.report.steps == ("non-local means", "levelling", "C-KPCM-NLS", "Potts smoothing")
    assert dice(result.foreground, truth) > 92
    assert dice(sign * result.prepared > 0, truth) > 92
    assert_array_equal(result.solver_labels, cs.segment(sign * image, tidy=False).labels)
    assert 0.8 < abs(result.model.levelled_centers).min() < 1


@pytest.mark.parametrize("preset", ["solver", "paper"])
def test_the_presets_add_nothing(preset):
    image = cs.add_noise(discs(9, 12, 128)[0], gaussian_variance=0.02, salt_pepper=0.05)
    result = cs.segment(image, preset=preset)
    assert result.report.steps == ("adaptive median", "non-local means", "C-KPCM-NLS")
    assert_array_equal(result.solver_labels, result.labels)
    assert np.median(result.prepared) == pytest.approx(56, abs=6)


@pytest.mark.parametrize(
    "setting", [{"median": "off"}, {"correct_shading": False}, {"outline_objects": False}], ids=str
)
def test_a_step_is_reported_as_unused_only_where_the_image_has_no_call_for_it(setting):
    rng = np.random.default_rng(0)
    halves = np.repeat([[60.0, 180]], [50, 78], axis=1) + rng.normal(0, 3, (128, 128))
    assert set(cs.segment(halves, **setting).report.unused) == set(setting)
    shaded = discs(9, 9, 128, levels=(20, 90))[0] + np.linspace(0, 100, 128)
    assert not cs.segment(cs.add_noise(np.uint8(shaded), salt_pepper=0.02), **setting).report.unused


@pytest.mark.parametrize(("true", "asked", "variance"), [(2, 4, 0.06), (4, 6, 0.02), (4, 6, 0.06)])
def test_centres_that_share_one_class_are_warned_of(true, asked, variance):
    noisy = cs.add_noise(patchwork(true, seed=asked, size=96)[0], gaussian_variance=variance)
    assert not cs.segment(noisy, n_clusters=true, preset="paper").warnings
    with pytest.warns(cs.ClusterSegWarning, match="nearly the same centre"):
        cs.segment(noisy, n_clusters=asked, preset="paper")


def test_settings_without_effect_are_reported():
    image = nuclei(size=128)[0]
    assert set(cs.segment(-image, generosity=0.5).report.unused) == {"generosity"}
    assert set(cs.segment(image, n_clusters=3, adaptation=0).report.unused) == {"adaptation"}
    assert set(cs.segment(image, spatial_strength=0, radius=2).report.unused) == {"radius"}
    planar = {"follow_exposure": False, "per_slice": True}
    assert set(cs.segment(image, **planar).report.unused) == set(planar)
    stages = dict.fromkeys(("correct_shading", "outline_objects", "safeguards"), False)
    with pytest.warns(cs.ClusterSegWarning, match="Nothing stands out"):
        assert set(cs.segment(np.ones((64, 64)), **stages).report.unused) == set(stages)


def test_centres_that_collapse_are_reported():
    rng = np.random.default_rng(0)
    skewed = ndimage.gaussian_filter(rng.exponential(size=(128, 128)) ** 3, 1)
    with pytest.warns(cs.ClusterSegWarning, match="same centre"):
        result = cs.segment(skewed, preset="paper", cut=1)
    assert np.ptp(result.centers) < 0.3 * np.ptp(cs.segment(skewed, "fcm").centers)


def test_the_paper_preset_holds_on_noisy_nuclei(data_folder):
    cases = enumerate(pictures(data_folder, "dsb2018_fluorescence"))
    scores = []
    with warnings.catch_warnings(action="ignore", category=cs.ClusterSegWarning):
        for seed, (image, truth) in cases:
            result = cs.segment(with_noise(image, seed, impulses=0.05), preset="paper")
            scores.append(dice(result.labels == 2, truth > 0))
            assert scores[-1] > 60 or "same centre" in result.warnings[0]
    assert np.mean(scores) > 80


@pytest.mark.parametrize("level", [100, 400, 700])
def test_dark_discs_are_found_in_a_lit_well(level):
    image, truth = lit_well(256, level)
    assert dice(cs.segment(image).foreground, truth) > 92


def test_shapes_in_the_middle_of_a_dark_field_are_no_well():
    image = np.full((200, 200), 56, np.uint8)
    image[20:180, 20:180] = 199
    image[90:110] = image[:, 90:110] = image[40:70, 40:70] = image[125:165, 125:165] = 56
    labels = cs.segment(cs.add_noise(image, gaussian_variance=0.01)).labels
    assert dice(labels == 2, image == 199) > 99


def test_heavy_mixed_noise_leaves_fewer_errors_than_blur_and_otsu():
    image, truth = discs(12, 25, 200)
    noisy = cs.add_noise(image, gaussian_variance=0.06, salt_pepper=0.1)
    errors = np.mean((cs.segment(noisy).labels == 2) != truth)
    assert errors < 0.6 * np.mean(blur_and_otsu(noisy) != truth)


@pytest.mark.parametrize("variance", [0, 0.001])
def test_thin_lines_survive_in_a_clean_image(variance):
    image = np.full((120, 120), 56, np.uint8)
    image[50] = image[:, 100] = 199
    labels = cs.segment(cs.add_noise(image, gaussian_variance=variance)).labels
    assert dice(labels == 2, image == 199) > 98


def test_hot_pixels_take_no_class():
    image, truth = discs(12, 25, 200)
    noisy = image + np.random.default_rng(0).normal(0, 10, image.shape)
    noisy[::45, ::45] = 60_000
    assert dice(cs.segment(noisy).labels == 2, truth) > 99


def test_sparse_objects_are_found_in_heavy_noise():
    image, truth = discs(3, 8, 400)
    assert truth.mean() < 0.004
    assert dice(cs.segment(cs.add_noise(image, gaussian_variance=0.08)).labels == 2, truth) > 90


@pytest.mark.parametrize(("sign", "label"), [(1, 2), (-1, 1)], ids=["bright", "dark"])
def test_dim_objects_are_kept_beside_bright_ones(sign, label):
    image, truth = nuclei()
    result, plain = (cs.segment(sign * image, outline_objects=on) for on in (True, False))
    assert dice(result.labels == label, truth) > max(92, dice(plain.labels == label, truth) + 2)
    assert_array_equal(result.memberships.argmax(axis=0) + 1, result.labels)
    assert result.centers[0] < result.centers[1]


def test_a_hazy_background_is_followed():
    image, truth = nuclei(haze=18)
    result, plain = (cs.segment(image, correct_shading=on) for on in (True, False))
    assert "uneven background" in result.report.form
    assert dice(result.labels == 2, truth) > 90 > dice(plain.labels == 2, truth)


def test_a_grainy_background_is_not_taken_for_objects(data_folder):
    spots = read(data_folder / "files/imagej_hyperstack_zcyx_16bit_bigendian.tif")[:, 0]
    found = cs.segment(spots).labels == 2
    assert found.mean() < 0.08
    assert found.flat[spots.argmax()]


def test_a_broad_glow_is_not_taken_for_an_object(data_folder):
    result = cs.segment(read(data_folder / "files/ome_neutrophil.ome.tif"))
    assert 0.003 < np.mean(result.labels == 2) < 0.05


def test_a_large_object_is_not_taken_for_background():
    image, _truth = nuclei()
    image[60:200, 60:200] = 90
    assert (cs.segment(image).labels[70:190, 70:190] == 2).all()


@pytest.mark.parametrize("count", [2, 3])
def test_uneven_light_is_corrected(count):
    image, truth = patchwork(count, seed=2)
    shaded = lit_unevenly(image + 40.0)
    result, plain = (cs.segment(shaded, n_clusters=count, correct_shading=on) for on in (1, 0))
    assert np.mean(result.labels == truth + 1) > 0.99 > np.mean(plain.labels == truth + 1)


@pytest.mark.parametrize("ink", [0, 25])
def test_nuclei_are_told_from_stained_tissue(ink):
    truth = discs(110, 7, 256)[1]
    eosin = np.clip(0.7 + 0.6 * smooth_noise(truth.shape, 8), 0, 1.2)
    haematoxylin = ndimage.gaussian_filter(truth * 0.7, 1) + 0.3 * eosin
    density = haematoxylin[..., None] * [0.65, 0.7, 0.29] + eosin[..., None] * [0.07, 0.99, 0.11]
    image = (250 * np.exp(-density)).astype(np.uint8)
    image[99 : 99 + ink, 99 : 99 + ink], truth[99 : 99 + ink, 99 : 99 + ink] = 0, ink > 0
    result, plain = (cs.segment(image, read_stains=on) for on in (True, False))
    assert result.report.form == "nuclei in stained tissue"
    assert dice(result.labels == 1, truth) > 85 > dice(plain.labels == 1, truth)


def test_a_mask_does_not_disturb_the_objects_within_it():
    image, truth = nuclei(haze=10)
    mask = np.hypot(*np.ogrid[-150:150, -150:150]) < 120
    image[~mask] = 1e4
    assert dice(cs.segment(image, mask=mask).labels == 2, truth & mask) > 90


@pytest.mark.parametrize(("sign", "blank"), [(1, 0), (-1, 0), (-1, 1000)])
def test_blank_margins_are_background(sign, blank):
    image, truth = nuclei()
    inside = np.hypot(*np.ogrid[-150:150, -150:150]) < 150
    labels = cs.segment(np.where(inside, 500 + sign * image, blank)).labels
    assert dice(labels == (2 if sign > 0 else 1), truth & inside) > 90


def test_objects_cut_out_on_black_are_not_searched_for_more_objects():
    cut_out = discs(14, 45, 300, seed=1)[1]
    assert cut_out.mean() > 0.5
    labels = cs.segment((500 + nuclei()[0]) * cut_out).labels
    assert dice(labels == 2, cut_out) > 99


def test_a_saturated_object_at_the_edge_is_not_a_margin():
    image = np.minimum(nuclei()[0], 250)
    image[:40, :40] = 250
    assert (cs.segment(image).labels[:38, :38] == 2).all()


def test_a_few_glaring_objects_do_not_hide_the_rest():
    truth, glaring = discs(45, 8, 300)[1], discs(2, 8, 300, seed=1)[1]
    image = ndimage.gaussian_filter(np.where(glaring, 3000.0, 100 * truth), 1)
    image += np.random.default_rng(0).normal(0, 2, truth.shape)
    assert dice(cs.segment(image).labels == 2, truth | glaring) > 85


def test_yellow_objects_on_grey_are_found_in_noise():
    truth = discs(25, 9, 192)[1]
    colours = np.array([[128, 128, 128], [140, 140, 70]], np.uint8)[truth.astype(int)]
    labels = cs.segment(cs.add_noise(colours, gaussian_variance=0.06)).labels
    assert dice(labels == 1, truth) > 78


def test_small_classes_get_centres_in_heavy_noise():
    truth = np.where(discs(2, 10, 192, 2)[1], 2, discs(2, 10, 192, 1)[1])
    noisy = cs.add_noise(np.array([38, 128, 217], np.uint8)[truth], gaussian_variance=0.0625)
    assert np.mean(cs.segment(noisy, n_clusters=3).labels == truth + 1) > 0.99


@pytest.mark.parametrize("part", ["levelling", "padding", "surround", "bias"])
def test_blocked_equals_whole(part, request):
    image = lit_unevenly(patchwork(2, seed=2)[0] + 40) if part == "bias" else nuclei(18, 610)[0]
    if part == "padding":
        image[np.add(*np.ogrid[:610, :610]) < 330] = -200
    if part == "surround":
        image, part = lit_well(800)[0], "padding"
    image[100:130, 90:140] = np.nan
    whole = cs.segment(image)
    assert getattr(whole.model.prepare, part) is not None
    recipe = cs.Recipe.from_json(whole.fitted_recipe.to_json())
    request.getfixturevalue("small_tiles")
    blocked = cs.segment(da.from_array(image, chunks=100), recipe).labels
    assert blocked.npartitions > 1
    assert_array_equal(blocked, whole.labels)


def test_another_count_reuses_the_filters(monkeypatch):
    calls = []
    original = denoising.non_local_means
    monkeypatch.setattr(denoising, "non_local_means", lambda *a: calls.append(1) or original(*a))
    cache.clear()
    noisy = cs.add_noise(patchwork(4, size=96)[0], gaussian_variance=0.01)
    for count in (2, 3, "auto"):
        cs.segment(noisy, n_clusters=count)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("name", "label", "least"), [("dsb2018_fluorescence", 2, 92), ("monuseg", 1, 72)]
)
def test_real_nuclei(data_folder, name, label, least):
    cases = pictures(data_folder, name)
    assert np.mean([dice(cs.segment(x).labels == label, truth > 0) for x, truth in cases]) > least
