from types import SimpleNamespace

import pytest

from napari_clusterseg.cli import main
from napari_clusterseg.cli.terminal import COMPILING


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """`call("segment", ...)` runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(list(map(str, words)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err.replace(f"{COMPILING}\n", ""))

    return run
