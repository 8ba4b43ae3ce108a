"""What is learnt from an answer, and which region is worth the next."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose

from napari_clusterseg.workflows.projects.description import ASKED
from napari_clusterseg.workflows.projects.lessons import Lesson
from napari_clusterseg.workflows.projects.pool import Glimpse
from napari_clusterseg.workflows.projects.teaching import Teaching


def in_coarse_regions(project):
    """These pictures are so small that a question's region is otherwise one superpixel."""
    description = project._description("a.png")
    return replace(description, levels=description.levels[[-1] * len(description.levels)])


def test_a_regions_scatter_is_the_variance_of_its_learned_view(project):
    description = in_coarse_regions(project)
    assert not Glimpse.of(description).scatters.any()
    scores = np.random.default_rng(0).random((len(description.sizes), 3))
    glimpse = Glimpse.of(replace(description, learned_scores=scores, learned_axes=np.eye(3)))
    members = description.levels[ASKED] == glimpse.regions[:, None]
    assert_allclose(glimpse.scatters, [scores[row].var(axis=0).sum() for row in members], atol=1e-6)


def test_a_region_that_looks_mixed_is_asked_about_later(taught):
    teaching = taught._state.teaching()
    best = next(teaching.worth_asking())
    scatters = 10.0 * (np.arange(len(teaching.pool.areas)) == best)
    rows = list(
        Teaching(replace(teaching.pool, scatters=scatters), teaching._lessons).worth_asking()
    )
    assert rows.index(best) > 0


def test_two_classes_in_one_region_keep_their_own_means(project):
    description, space = in_coarse_regions(project), project._state.preparation.pool().space
    description = replace(description, levels=0 * description.levels)
    classes = 1 + (np.arange(len(description.sizes)) > 60).astype(np.uint8)
    named = classes[description.ids]
    lesson = Lesson.of(description, space, named, 0 * named)
    for each in (1, 2):
        own = space.points(description.features())[classes == each]
        taught = lesson.points[lesson.classes == each]
        assert_allclose(taught.mean(axis=0), own.mean(axis=0), atol=1e-5)
        assert taught.var(axis=0).sum() < 0.5 * own.var(axis=0).sum()
