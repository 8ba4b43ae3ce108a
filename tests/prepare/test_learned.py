import itertools
import json
import os
import shutil
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from skimage import data

import napari_clusterseg as cs
from napari_clusterseg.core.progress import silent
from napari_clusterseg.prepare.learned import (
    _MODEL_TYPES,
    DEFAULT_MODEL,
    _check_config,
    _download,
    _fetch,
    _normalisation,
    load_encoder,
    patch_features,
    picture_features,
)
from tests.benchmarks.datasets import bsds

learned = pytest.mark.learned


def planes(picture):
    return np.moveaxis(np.atleast_3d(picture), -1, 0) / 255


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ValueError, match=r"napari-clusterseg\[learned\]"):
        cs.segment(data.coins(), "nomf-mvc", learned=True)


@learned
def test_a_folder_serves_as_the_name_does(tmp_path):
    picture = planes(data.coins()[:100, :200])
    by_name = patch_features(picture, DEFAULT_MODEL)
    assert by_name.shape[1] == pytest.approx(2 * by_name.shape[0], abs=1)
    assert_allclose(np.linalg.norm(by_name, axis=2), 1, atol=1e-5)
    stored = _download(DEFAULT_MODEL, _check_config, silent)
    shutil.copy(stored / "config.json", tmp_path)
    with pytest.raises(ValueError, match=r"without the file model\.safetensors"):
        patch_features(picture, str(tmp_path))
    shutil.copy(stored / "model.safetensors", tmp_path)
    assert_allclose(patch_features(picture, str(tmp_path)), by_name, atol=1e-5)


@learned
def test_offline_the_message_names_the_way_out(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ValueError, match="offline, give a folder"):
        patch_features(planes(data.coins()), DEFAULT_MODEL)


@learned
def test_the_default_is_one_revision_with_the_normalisation_that_we_assume():
    commit = _download(DEFAULT_MODEL, _check_config, silent).name
    assert commit == "ed25f3a31f01632728cabb09d1542f84ab7b0056"
    path = _fetch(DEFAULT_MODEL, "preprocessor_config.json", commit, silent)
    stated = json.loads(path.read_text())
    assumed = _normalisation(path.parent / "absent", _MODEL_TYPES["dinov2"])[..., 0, 0]
    assert_allclose(assumed, [stated["image_mean"], stated["image_std"]], rtol=1e-6)


def tiny_model(folder, kind="vit", processor=None, **changes):
    from transformers import AutoConfig, AutoModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    AutoModel.from_config(AutoConfig.for_model(kind, **sizes, **changes)).save_pretrained(folder)
    if processor is not None:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return str(folder)


@learned
@pytest.mark.parametrize(
    "kind", ["dinov2", "dinov2_with_registers", "dinov3_vit", "vit", "vit_msn"]
)
def test_each_accepted_type_gives_its_patches_in_their_places(kind, tmp_path):
    picture = np.zeros((1, 256, 512))
    picture[:, :64, 256:] = 1
    features = patch_features(picture, tiny_model(tmp_path, kind, {}, patch_size=16))
    bright, dark = features[:4, 16:].mean(axis=(0, 1)), features[8:].mean(axis=(0, 1))
    is_bright = (features - (bright + dark) / 2) @ (bright - dark) > 0
    assert np.array_equal(is_bright, picture[0, ::16, ::16])


@learned
@pytest.mark.parametrize(
    "stated",
    [
        {},
        {"image_mean": [0.2, 0.4, 0.6], "image_std": [0.1, 0.2, 0.3]},
        {"do_normalize": False},
        {"do_rescale": False, "image_mean": 120, "image_std": 60},
        {"rescale_factor": 0.5},
    ],
    ids=str,
)
def test_pixels_are_normalised_as_the_models_own_processor_does(stated, tmp_path):
    from transformers.models.vit.image_processing_pil_vit import ViTImageProcessorPil

    photo = data.chelsea()[:32, :32]
    expected = ViTImageProcessorPil(do_resize=False, **stated)(photo)["pixel_values"][0]
    encoder = load_encoder(tiny_model(tmp_path, processor=stated), silent)
    assert_allclose((planes(photo) - encoder.mean) / encoder.spread, expected, atol=1e-3)


@learned
def test_a_vit_that_states_no_normalisation_gets_googles_and_a_warning(tmp_path):
    with pytest.warns(cs.ClusterSegWarning, match="preprocessor_config"):
        encoder = load_encoder(tiny_model(tmp_path), silent)
    assert_allclose([encoder.mean, encoder.spread], 0.5)


@learned
@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("vit_mae", {}, "of type 'vit_mae'"),
        ("vit", {"num_channels": 1}, "three channels"),
        ("vit", {"patch_size": [8, 16]}, "square patches"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(kind, changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        load_encoder(tiny_model(tmp_path, kind, **changes), silent)


@learned
@pytest.mark.parametrize("changes", [{"num_hidden_layers": 2}, {"hidden_size": 32}], ids=str)
def test_weights_of_another_model_are_refused_rather_than_left_random(changes, tmp_path):
    model, path = tiny_model(tmp_path, "dinov2"), tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(ValueError, match="does not fit its config"):
        load_encoder(model, silent)


@learned
@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_file_that_was_cut_short_is_named(name, tmp_path):
    model = tiny_model(tmp_path, "dinov2")
    os.truncate(tmp_path / name, 100)
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        load_encoder(model, silent)


@learned
def test_a_model_of_the_wrong_type_is_refused_before_its_weights_come(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ValueError, match="of type 'resnet'"):
        load_encoder("microsoft/resnet-50", silent)
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.fixture
def xet_hub(monkeypatch, tmp_path):
    """A tiny model behind the hub client's real Xet transfer, whose store is a local folder."""
    import hf_xet
    from huggingface_hub import file_download
    from huggingface_hub.utils import XetFileData

    source, store = tmp_path / "source", f"local://{tmp_path / 'store'}"
    tiny_model(source, processor={"image_mean": 0.25})
    with hf_xet.XetSession().new_upload_commit(endpoint=store) as commit:
        uploads = {path.name: commit.start_upload_file(str(path)) for path in source.iterdir()}
    asked = []

    def metadata(url, **_):
        *_, revision, name = url.split("/")
        asked.append(revision)
        stored = uploads[name].result().xet_info
        return file_download.HfFileMetadata(
            "a" * 40, stored.hash, url, stored.file_size, XetFileData(stored.hash, None)
        )

    connection = SimpleNamespace(endpoint=store, access_token=None, expiration_unix_epoch=None)
    monkeypatch.setattr(file_download, "get_hf_file_metadata", metadata)
    monkeypatch.setattr(
        "huggingface_hub.utils._xet.refresh_xet_connection_info", lambda **_: connection
    )
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    return asked


@learned
@pytest.mark.parametrize(("suffix", "revision"), [("", "main"), ("@v2", "v2")])
def test_xet_brings_all_files_from_one_commit_and_only_once(xet_hub, suffix, revision):
    for _ in range(2):
        assert_allclose(load_encoder(f"someone/tiny{suffix}", silent).mean, 0.25)
    assert xet_hub == [revision, "a" * 40, "a" * 40]


@learned
def test_a_download_reports_on_the_callers_thread_and_stops_when_cancelled(monkeypatch):
    ended, reports = threading.Event(), []

    def slow_download(*_, tqdm_class, **__):
        bar = tqdm_class(total=10**9, initial=0, desc="", unit="B", unit_scale=True)
        try:
            while True:
                bar.update(10**6)
                time.sleep(0.01)
        finally:
            ended.set()

    def cancel_midway(stage, done, total):
        reports.append(threading.current_thread())
        if stage.startswith("Downloading") and 0 < done < total:
            raise cs.Cancelled

    monkeypatch.setattr("huggingface_hub.hf_hub_download", slow_download)
    with pytest.raises(cs.Cancelled):
        load_encoder("someone/slow", cancel_midway)
    assert set(reports) == {threading.current_thread()}
    assert ended.wait(30)


@learned
def test_pictures_of_one_thing_lie_closest_at_any_size():
    cat, cup = data.chelsea(), data.coffee()
    pictures = [cat, cup, cat[::2, ::-2], cup[20:, ::-1, 0]]
    features = picture_features(list(map(planes, pictures)), DEFAULT_MODEL)
    assert (features @ features.T - 2 * np.eye(4)).argmax(axis=1).tolist() == [2, 3, 0, 1]


@learned
@pytest.mark.parametrize("name", ["nomf-mvc", "k-lrmc", "lkhr"])
@pytest.mark.parametrize("aim", ["regions", "classes"])
def test_the_view_alone_tells_a_cat_from_bricks(name, aim):
    image = np.hstack([data.chelsea()[60:228, 130:298, 0], data.brick()[:168, :168]])
    labels = cs.segment(image, name, views=["learned"], aim=aim, n_clusters=2).labels
    assert cs.evaluate(labels, np.indices(image.shape)[1] // 168)["accuracy"] > 0.9


@learned
def test_it_improves_photographs(data_folder):
    voi = [
        [
            cs.evaluate(cs.segment(image, "nomf-mvc", learned=on), truths, boundaries=False)["voi"]
            for on in (False, True)
        ]
        for _, image, truths in itertools.islice(bsds(data_folder, "val"), 12)
    ]
    without, with_it = np.mean(voi, axis=0)
    assert with_it < without
