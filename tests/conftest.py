import pytest

from tests.benchmarks.datasets import DEFAULT_FOLDER


@pytest.fixture(scope="session")
def data_folder():
    if not DEFAULT_FOLDER.is_dir():
        pytest.skip("The public data is absent; set CLUSTERSEG_DATA to its folder.")
    return DEFAULT_FOLDER
