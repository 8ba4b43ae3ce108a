"""Pretrained networks: how they are fetched, and the features of the learned view."""

import io
import json
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.cache import cached, digest
from napari_clusterseg.core.progress import Cancelled, Progress, silent

DEFAULT_MODEL = "facebook/dinov2-small"
PICKING_MODEL = "facebook/sam2.1-hiera-tiny"

_REVISIONS = {
    DEFAULT_MODEL: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    PICKING_MODEL: "de431c4043854a71d8101e17995dfe596bf101a5",
}
_CONFIG, _WEIGHTS, _PROCESSOR = "config.json", "model.safetensors", "preprocessor_config.json"
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CENTRED = {"image_mean": 0.5, "image_std": 0.5}
_MODEL_TYPES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("dinov2", "dinov2_with_registers", "dinov3_vit"), _IMAGENET),
    **dict.fromkeys(("vit", "vit_msn"), _CENTRED),
}
"""Those that give a class token and all patches in order, each with its usual normalisation."""
_FEWEST_PATCHES, _MOST_PATCHES = 256, 1024  # a picture; attention's cost grows with their square
_THUMBNAIL_PATCHES = 8  # along each side, for small pictures such as objects; twice that for others
_BATCH_PATCHES = 1024
_POLL = 0.05  # seconds between reports of a download
_STAGE = "Learned view"


class _AbsentError(ValueError):
    """The hub says that a model has no such file."""


class Encoder(NamedTuple):
    network: Any
    patch_size: int
    mean: Floats
    """With `spread`, what normalises a (3, Y, X) picture in 0..1."""
    spread: Floats

    def batch(self, pictures: Sequence[Floats], size: Sequence[int]) -> Any:
        """(C, Y, X) pictures in 0..1, as the network takes them."""
        import torch

        inputs = [torch.from_numpy((as_rgb(x) - self.mean) / self.spread)[None] for x in pictures]
        resize = torch.nn.functional.interpolate
        resized = [resize(each, size, mode="bilinear", antialias=True) for each in inputs]
        return torch.cat(resized).to(self.network.device)


def patch_features(picture: Floats, model: str, progress: Progress = silent) -> Floats:
    """Unit vectors, (rows, columns, D), on a grid that covers a (C, Y, X) picture in 0..1."""
    return cached((digest(picture), model), lambda: _patch_features(picture, model, progress))


def _patch_features(picture: Floats, model: str, progress: Progress) -> Floats:
    encoder = load_encoder(model, progress)
    sides = np.divide(picture.shape[1:], encoder.patch_size)
    zoom = math.sqrt(np.clip(sides.prod(), _FEWEST_PATCHES, _MOST_PATCHES) / sides.prod())
    rows, columns = np.clip(np.rint(sides * zoom), 1, _MOST_PATCHES).astype(int).tolist()
    tokens = _tokens(encoder, [picture], (rows, columns), progress)[0, -rows * columns :]
    return _unit(tokens).reshape(rows, columns, -1)


def picture_features(pictures: Sequence[Floats], model: str, progress: Progress = silent) -> Floats:
    """One unit vector for each (C, Y, X) picture in 0..1. Their sizes may differ."""
    encoder = load_encoder(model, progress)
    typical = np.median([max(picture.shape[1:]) for picture in pictures])
    side = _THUMBNAIL_PATCHES * (1 + (typical > _THUMBNAIL_PATCHES * encoder.patch_size))
    batch = _BATCH_PATCHES // side**2
    features = []
    for start in range(0, len(pictures), batch):
        progress(_STAGE, start, len(pictures))
        tokens = _tokens(encoder, pictures[start : start + batch], (side, side), silent)
        features.append(np.hstack([tokens[:, 0], tokens[:, -(side**2) :].mean(axis=1)]))
    return _unit(np.concatenate(features))


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def as_rgb(picture: Floats) -> Floats:
    """Channels take turns as red, green and blue; one channel is grey."""
    n_channels = len(picture)
    planes = [picture[colour % n_channels :: 3].max(axis=0) for colour in range(3)]
    return np.stack(planes, dtype=np.float32)


def _tokens(
    encoder: Encoder, pictures: Sequence[Floats], grid: tuple[int, int], progress: Progress
) -> Floats:
    """The last layer, (n_pictures, n_tokens, D): the class token first and the patches last."""
    import torch

    batch = encoder.batch(pictures, [int(count) * encoder.patch_size for count in grid])
    progress(_STAGE, 0, 1)
    with torch.inference_mode():
        output = encoder.network(pixel_values=batch, interpolate_pos_encoding=True)
    return output.last_hidden_state.cpu().numpy()


def require_extra() -> None:
    if not all(map(find_spec, ("torch", "transformers"))):
        raise ValueError(
            "The learned view and picking objects need an extra that is not installed. "
            'Run pip install "napari-clusterseg[learned]".'
        )


def _located(model: str, check: Callable[[Path], None], progress: Progress) -> Path:
    """The files of a model in a folder, or of a hub name that may end in ``@revision``."""
    require_extra()
    progress(f"Loading {model}", 0, 1)
    folder = Path(model).expanduser()
    if not (model and folder.is_dir()):
        folder = _download(model, check, progress)
    for name in (_CONFIG, _WEIGHTS):
        if not (folder / name).is_file():
            raise ValueError(f"learned_model={model!r} is a folder without the file {name}.")
    return folder.resolve()


def picking_encoder(model: str, progress: Progress) -> Encoder:
    """SAM 2, which outlines the object at given points."""
    return _picking_encoder(_located(model, _check_picking_config, progress))


def load_encoder(model: str, progress: Progress) -> Encoder:
    """The vision transformer of the learned view."""
    folder = _located(model, _check_config, progress)
    encoder = _encoder(folder)
    # Models of these types differ: the first DINO is a "vit" with ImageNet's normalisation.
    is_unsure = _MODEL_TYPES[encoder.network.config.model_type] is _CENTRED
    if is_unsure and not (folder / _PROCESSOR).is_file():
        notices.warn(
            f"learned_model={model!r} has no {_PROCESSOR}, so pixels are scaled to -1..1, as "
            "for Google's ViT. If it was trained otherwise, add that file."
        )
    return encoder


def _download(model: str, check: Callable[[Path], None], progress: Progress) -> Path:
    """The folder in the hub's cache that holds one revision of the model."""
    repository, _, revision = model.partition("@")
    revision = revision or _REVISIONS.get(repository, "main")
    folder = _fetch(repository, _CONFIG, revision, progress).parent
    check(folder)  # before the weights, which are large
    commit = folder.name
    if commit not in _REVISIONS.values():  # Their normalisation is their type's usual one.
        with suppress(_AbsentError):
            _fetch(repository, _PROCESSOR, commit, progress)
    _fetch(repository, _WEIGHTS, commit, progress)
    return folder


def _fetch(repository: str, name: str, revision: str, progress: Progress) -> Path:
    """One file of a model. The hub is asked only for what it was never asked for."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    try:
        cached = try_to_load_from_cache(repository, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        if cached is None:  # Anything else records that the file does not exist.
            with suppress(RemoteEntryNotFoundError):
                return _transfer(repository, name, revision, progress)
    except Cancelled:
        raise
    except Exception as error:  # The hub's client raises its transport's errors as they are.
        raise ValueError(
            f"learned_model={repository!r} is not a folder, and its {name} could not be "
            "downloaded. Check the name and the connection; offline, give a folder that holds "
            f"{_CONFIG}, {_PROCESSOR} and {_WEIGHTS}. ({type(error).__name__})"
        ) from error
    raise _AbsentError(f"learned_model={repository!r} has no {name}. Choose a model that has.")


def _transfer(repository: str, name: str, revision: str, progress: Progress) -> Path:
    """Download on another thread, and report from this one.

    The hub's Xet transfer updates its bars from threads of its own, and swallows what they raise.
    It cannot be stopped, so after a cancel it ends in the background.
    """
    from huggingface_hub import hf_hub_download
    from tqdm import tqdm

    bars: list[Any] = []
    outcome: Future[str] = Future()
    cancelled = threading.Event()

    class Bar(tqdm):
        def __init__(self, total: int | None = None, initial: int = 0, **_: Any) -> None:
            super().__init__(total=total, initial=initial, file=io.StringIO())
            bars.append(self)

        def update(self, n: float = 1) -> None:
            self.n += n
            is_midway = threading.current_thread() is worker and self.n < (self.total or math.inf)
            if is_midway and cancelled.is_set():
                raise Cancelled

    def download() -> None:
        try:
            outcome.set_result(hf_hub_download(repository, name, revision=revision, tqdm_class=Bar))
        except BaseException as error:
            outcome.set_exception(error)

    worker = threading.Thread(target=download, daemon=True)
    worker.start()
    try:
        while not wait([outcome], _POLL).done:
            # Xet has two bars: the file's comes first, and that of the bytes received runs ahead.
            total = (bars[0].total or 0) if bars else 0
            done = min(total, max((bar.n for bar in bars), default=0))
            progress(f"Downloading {repository} (MB)", int(done / 1e6), int(total / 1e6) + 1)
    finally:
        cancelled.set()
    return Path(outcome.result())


def _check_config(folder: Path) -> None:
    config = _read_json(folder / _CONFIG)
    if (kind := config.get("model_type")) not in _MODEL_TYPES:
        raise ValueError(
            f"learned_model is of type {kind!r}; the learned view needs a vision transformer of "
            f"type {', '.join(_MODEL_TYPES)}."
        )
    if config.get("num_channels", 3) != 3 or not isinstance(config.get("patch_size", 16), int):
        raise ValueError("learned_model must take three channels, in square patches of one size.")


def _check_picking_config(folder: Path) -> None:
    if (kind := _read_json(folder / _CONFIG).get("model_type")) not in ("sam2", "sam2_video"):
        raise ValueError(f"learned_model is of type {kind!r}; picking an object needs SAM 2.")


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"learned_model's {path.name} is damaged: {error}") from None


def _normalisation(folder: Path, usual: dict[str, Any]) -> Floats:
    """(2, 3, 1, 1): the mean and spread that the model was trained with, for pixels in 0..1."""
    path = folder / _PROCESSOR
    stated = usual | (_read_json(path) if path.is_file() else {})
    gain = 255 * (stated.get("rescale_factor", 1 / 255) if stated.get("do_rescale", True) else 1)
    if not stated.get("do_normalize", True):
        stated |= {"image_mean": 0, "image_std": 1}
    pair = stated["image_mean"], stated["image_std"]
    return np.array([np.broadcast_to(each, 3) / gain for each in pair], np.float32)[..., None, None]


@lru_cache(maxsize=1)
def _encoder(folder: Path) -> Encoder:
    from transformers import AutoModel

    _check_config(folder)
    network = _network(AutoModel, folder)
    usual = _MODEL_TYPES[network.config.model_type]
    return Encoder(network, network.config.patch_size, *_normalisation(folder, usual))


@lru_cache(maxsize=1)
def _picking_encoder(folder: Path) -> Encoder:
    from transformers import Sam2Model

    _check_picking_config(folder)
    network = _network(Sam2Model, folder)
    patch_size = network.config.prompt_encoder_config.patch_size
    return Encoder(network, patch_size, *_normalisation(folder, _IMAGENET))


def _network(kind: Any, folder: Path) -> Any:
    """On a GPU if there is one."""
    import torch
    from safetensors import SafetensorError
    from transformers.utils import logging

    shows_bars, verbosity = logging.is_progress_bar_enabled(), logging.get_verbosity()
    logging.disable_progress_bar()
    logging.set_verbosity_error()  # Its table of the weights that did not fit is checked below.
    try:
        # No code comes with a model: no pickles, modules of its own or named attention kernels.
        network, loading = kind.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation="sdpa",
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except SafetensorError as error:
        raise ValueError(f"learned_model's {_WEIGHTS} is damaged: {error}") from None
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()
    # The library fills such weights with random numbers. The pooler and the mask are never used.
    unfilled = [*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])]
    if unfilled := [key for key in unfilled if "pooler" not in key and "mask_token" not in key]:
        raise ValueError(
            f"learned_model's {_WEIGHTS} does not fit its {_CONFIG}: {len(unfilled)} weight(s) are "
            f"missing or of another size, such as {min(unfilled)}. Take both from one model."
        )
    return network.eval().to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
