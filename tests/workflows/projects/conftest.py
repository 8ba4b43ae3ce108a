import pytest

import napari_clusterseg as cs
from napari_clusterseg.workflows.projects import pool
from tests.workflows.projects import scenes


@pytest.fixture(autouse=True)
def _few_clusters(monkeypatch):
    monkeypatch.setattr(pool._Tuned, "n_clusters", 5)


@pytest.fixture
def truths(tmp_path):
    """Of the pictures in the folder "photos"."""
    names = "a.png", "b.png", "day 2/é.png"
    for seed, name in enumerate(names):
        scenes.save(tmp_path / "photos" / name, scenes.picture(seed))
    return {name: scenes.truth(seed) for seed, name in enumerate(names)}


@pytest.fixture
def project(tmp_path, truths):
    with cs.Project.create(tmp_path / "park.labels", tmp_path / "photos", scenes.CLASSES) as made:
        yield made


@pytest.fixture
def taught(project, truths):
    scenes.answer(project, truths, 6)
    return project
