import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from napari_clusterseg.core import notices, threads
from napari_clusterseg.core.progress import Cancelled


@pytest.fixture(autouse=True)
def _three_threads(monkeypatch):
    monkeypatch.setenv("CLUSTERSEG_THREADS", "3")


def test_strips_cover_the_range_in_order():
    assert threads.map_strips(lambda start, stop: (start, stop), 10, 4) == [(0, 4), (4, 8), (8, 10)]


def test_items_run_at_the_same_time():
    meeting = threading.Barrier(3, timeout=30)
    assert sorted(threads.map_threads(lambda _: meeting.wait(), range(3))) == [0, 1, 2]


def test_nested_calls_stay_on_their_thread():
    def outer(_):
        return set(threads.map_threads(lambda _: threading.get_ident(), range(9)))

    assert [len(used) for used in threads.map_threads(outer, range(6))] == [1] * 6


def test_an_error_on_another_thread_reaches_the_caller():
    caller = threading.get_ident()
    meeting = threading.Barrier(3, timeout=30)

    def work(_):
        meeting.wait()
        if threading.get_ident() != caller:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        threads.map_threads(work, range(3))


def test_cancelling_skips_the_remaining_items():
    started = []

    def cancel(*_):
        raise Cancelled

    with pytest.raises(Cancelled):
        threads.map_threads(lambda i: started.append(time.sleep(0.01)), range(5000), cancel)
    assert len(started) < 2500


def test_warnings_from_other_threads_join_the_run():
    with notices.collecting() as messages:
        threads.map_threads(lambda i: notices.warn(f"odd: {i % 2}"), range(20))
    assert set(messages) == {"odd: 0", "odd: 1"}


def _blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_a_run_that_outlasts_another_leaves_blas_its_threads():
    with threadpool_limits(2, "blas"):
        before = _blas_threads()
        with ExitStack() as first:
            first.enter_context(threads.one_blas_thread())
            with threads.one_blas_thread():
                assert _blas_threads() <= {1}
                first.close()
        assert _blas_threads() == before


def test_a_first_run_holds_every_blas_to_one_thread_and_lets_go():
    script = """
import numpy as np, threadpoolctl, napari_clusterseg as cs
def counts():
    return {each["num_threads"] for each in threadpoolctl.threadpool_info()}
before, seen = counts(), {}
image = np.random.default_rng(0).random((40, 40))
cs.segment(image, "nomf-mvc", progress=lambda stage, *_: seen.update({stage: counts()}))
assert seen["Labelling"] <= {1} and counts() == before, (before, seen, counts())
"""
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_work_alongside_leaves_the_main_work_its_other_threads():
    meeting = threading.Barrier(3, timeout=30)
    main, aside = threads.alongside(
        lambda: threads.map_threads(lambda _: meeting.wait(), range(2)), meeting.wait
    )
    assert sorted([*main, aside]) == [0, 1, 2]


@pytest.mark.parametrize("n_threads", ["1", "3"])
@pytest.mark.parametrize("works", [(int, lambda: 1 / 0), (lambda: 1 / 0, int)])
def test_an_error_on_either_side_reaches_the_caller(monkeypatch, n_threads, works):
    monkeypatch.setenv("CLUSTERSEG_THREADS", n_threads)
    with pytest.raises(ZeroDivisionError):
        threads.alongside(*works)


def test_a_wrong_number_of_threads_is_named(monkeypatch):
    monkeypatch.setenv("CLUSTERSEG_THREADS", "all")
    with pytest.raises(ValueError, match="CLUSTERSEG_THREADS='all'"):
        threads.n_threads()
