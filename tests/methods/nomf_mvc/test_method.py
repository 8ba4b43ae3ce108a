import threading

import numpy as np
import pytest

import napari_clusterseg as cs


def blobs(n, n_clusters=5):
    rng = np.random.default_rng(0)
    truth = rng.integers(n_clusters, size=n)
    return [rng.normal(rng.normal(0, 3, (n_clusters, 6))[truth]) for _ in range(2)], truth


def test_a_table_gets_its_count_and_a_noise_view_counts_least():
    views, truth = blobs(400)
    noise = np.random.default_rng(1).normal(size=(400, 6))
    found = cs.cluster([*views, noise], "nomf-mvc")
    assert cs.evaluate(found.labels, truth)["accuracy"] > 0.98
    assert np.argmin(list(found.report.view_weights.values())) == 2


@pytest.mark.parametrize(("n_clusters", "n_views"), [(2, 1), (2, 3), (5, 2)])
def test_the_papers_form_separates_plain_clusters(n_clusters, n_views):
    truth = np.arange(200) % n_clusters
    views = list(np.random.default_rng(0).normal(9 * np.eye(6)[truth], size=(n_views, 200, 6)))
    found = cs.cluster(views, "nomf-mvc", n_clusters=n_clusters, preset="paper")
    assert found.labels.tolist() == (truth + 1).tolist()


def test_equal_weights_stay_equal():
    found = cs.cluster(blobs(100)[0], "nomf-mvc", n_clusters=3, adaptive_weights=False)
    assert list(found.report.view_weights.values()) == [0.5, 0.5]


def test_many_samples_go_through_anchors():
    views, truth = blobs(4000)
    found = cs.cluster(views, "nomf-mvc", n_clusters=5)
    assert "anchors" in found.report.form
    assert cs.evaluate(found.labels, truth)["accuracy"] > 0.98


def test_too_few_rounds_are_reported():
    with pytest.warns(cs.ClusterSegWarning, match="max_iter"):
        assert not cs.cluster(blobs(100)[0], "nomf-mvc", max_iter=1).report.converged


def test_progress_is_reported_on_the_callers_thread_alone(monkeypatch):
    monkeypatch.setenv("CLUSTERSEG_THREADS", "2")
    callers = set()

    def progress(*_):
        callers.add(threading.current_thread())

    cs.cluster(blobs(450, 2)[0] * 3, "nomf-mvc", progress=progress)
    assert callers == {threading.current_thread()}
