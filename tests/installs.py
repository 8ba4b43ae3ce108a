"""Install the committed project outside the checkout, as users do, and check that it works.

With no option: from a wheel and from a git URL. Needs `uv` and `git` on the PATH, and the system
libraries that tests/run.py installs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = "formats,distributed"
FOUND_BY_NAPARI = """
import npe2
plugins = npe2.PluginManager.instance()
plugins.discover()
manifest = plugins.get_manifest("napari-clusterseg")
manifest.validate_imports()
print(len(manifest.contributions.widgets), "widgets found")
"""


def call(*command, **options):
    subprocess.run([str(part) for part in command], check=True, **options)


def environment_with(folder, *requirements, cwd=None):
    call("uv", "venv", "--quiet", "--python", sys.executable, folder)
    call("uv", "pip", "install", "--quiet", "--python", folder, *requirements, cwd=cwd)
    return folder / ("Scripts" if os.name == "nt" else "bin")


def check_wheel_and_git_url(scratch, clone):
    call("uv", "build", "--quiet", "--out-dir", scratch, clone)
    (wheel,) = scratch.glob("*.whl")
    no_display = {k: v for k, v in os.environ.items() if k not in ("DISPLAY", "WAYLAND_DISPLAY")}
    for name, url in {"wheel": wheel.as_uri(), "git": f"git+{clone.as_uri()}"}.items():
        programs = environment_with(scratch / name, f"napari-clusterseg[qt] @ {url}")
        call(programs / "python", "-c", FOUND_BY_NAPARI, cwd=programs.parent)
        call(programs / "clusterseg", "demo", cwd=programs.parent, env=no_display)


def check_tests(scratch, clone, *requirements):
    programs = environment_with(scratch / "environment", *requirements, cwd=clone)
    call(
        "uv", "pip", "install", "--quiet", "--python", programs.parent, "--group", "dev", cwd=clone
    )
    screen = ["xvfb-run", "-a", "-s", "-screen 0 1366x768x24"] if shutil.which("xvfb-run") else []
    call(*screen, programs / "python", "-m", "pytest", "-q", "-m", "not learned", cwd=clone)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lowest", action="store_true", help="test the lowest declared versions")
    parser.add_argument("--newest", action="store_true", help="test the newest, with PySide6")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        clone = scratch / "clone"
        call("git", "clone", "--quiet", ROOT, clone)
        if arguments.lowest:
            check_tests(scratch, clone, "--resolution=lowest-direct", "-e", f".[qt,{EXTRAS}]")
        elif arguments.newest:
            check_tests(scratch, clone, "-e", f".[{EXTRAS}]", "napari[pyside6]")
        else:
            check_wheel_and_git_url(scratch, clone)
