"""Find, download and load the model behind the learned view."""

import io
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from napari_clusterseg.progress import Cancelled, Progress

_FILES = ("config.json", "model.safetensors")


def load_network(model: str, progress: Progress) -> Any:
    """The vision transformer in a folder or of a hub name, on a GPU if there is one."""
    if not all(map(find_spec, ("torch", "transformers"))):
        raise ValueError(
            "The learned view is not installed. "
            'Run pip install "napari-clusterseg[learned]", or switch the view off.'
        )
    progress(f"Loading {model}", 0, 1)
    folder = Path(model).expanduser()
    if not (model and folder.is_dir()):
        folder = [_fetch(model, name, progress) for name in _FILES][-1].parent
    for name in _FILES:
        if not (folder / name).is_file():
            raise ValueError(f"learned_model={model!r} is a folder without the file {name}.")
    return _network(folder.resolve())


def _fetch(model: str, name: str, progress: Progress) -> Path:
    """One file of a model. The hub is asked only for what was never downloaded."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from tqdm import tqdm

    class Reporter(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(total=options["total"], initial=options["initial"], file=io.StringIO())

        def update(self, n: float = 1) -> None:
            self.n += n
            progress(
                f"Downloading {model} (MB)", int(self.n / 1e6), int((self.total or 0) / 1e6) + 1
            )

    try:
        if isinstance(cached := try_to_load_from_cache(model, name), str):
            return Path(cached)
        return Path(hf_hub_download(model, name, tqdm_class=Reporter))
    except Cancelled:
        raise
    except Exception as error:  # The hub's client raises its transport's errors as they are.
        raise ValueError(
            f"learned_model={model!r} is not a folder, and its {name} could not be downloaded. "
            "Check the name and the connection; offline, give a folder that holds "
            f"{' and '.join(_FILES)}. ({type(error).__name__})"
        ) from error


@lru_cache(maxsize=1)
def _network(folder: Path) -> Any:
    import torch
    from transformers import AutoConfig, AutoModel
    from transformers.utils import logging

    # No code comes with a model: no pickles, no modules of its own, no attention kernel by name.
    config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if not config.model_type.startswith(("dino", "vit")) or not hasattr(config, "patch_size"):
        raise ValueError(
            f"learned_model is of type {config.model_type!r}; "
            "the learned view needs a vision transformer, such as DINOv2 or ViT."
        )
    shows_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        network = AutoModel.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation="sdpa",
            dtype=torch.float32,
        )
    finally:
        if shows_bars:
            logging.enable_progress_bar()
    return network.eval().to(torch.accelerator.current_accelerator(check_available=True) or "cpu")
