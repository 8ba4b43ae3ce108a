import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from npe2 import PluginManifest

from napari_clusterseg import samples

ROOT = Path(__file__).parents[1]


def test_the_manifest_is_current_and_linked_from_the_top():
    generator = runpy.run_path(str(ROOT / "docs/manifest.py"))
    assert generator["PATH"].read_text("utf-8") == generator["text"](), (
        "Run python docs/manifest.py"
    )
    link = ROOT / "napari.yaml"
    # On Windows, git checks a link out as a file that names its target.
    target = link if link.is_symlink() else ROOT / link.read_text("utf-8")
    assert target.resolve() == generator["PATH"].resolve()


def test_every_command_imports_and_every_menu_is_open_to_plugins():
    from napari._app_model.constants._menus import is_menu_contributable

    manifest = PluginManifest.from_distribution("napari-clusterseg")
    manifest.validate_imports()
    assert all(map(is_menu_contributable, manifest.contributions.menus))


def test_samples_need_no_viewer():
    code = (
        "import sys; from napari_clusterseg import samples; samples.noisy_phantom();"
        "print(sorted({'napari', 'qtpy', 'numba'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("key", samples.SAMPLES)
def test_a_sample_opens_with_its_truth(key):
    image, *others = getattr(samples, f"open_{key}")()
    truth = [layer for layer in others if layer[2] != "image"]
    assert image[0].std() > 10
    assert len(truth) == ("with truth" in samples.TITLES[key])
    for labels, options, kind in truth:
        assert (labels.shape, kind) == (image[0].shape, "labels")
        assert "truth" in options["name"]
        assert image[0][labels > 0].mean() > image[0][labels == 0].mean() + 40
