"""An exponential that compiled loops can vectorise, which they cannot do with libm's."""

import numpy as np

from napari_clusterseg.compiled import kernel

_LARGEST = 30  # exp(-30) is as good as 0, and its square is still a normal float32


@kernel
def decay(x: np.float32) -> np.float32:
    """exp(-x) for x >= 0, to 3e-6: a Taylor series at x / 32, squared five times."""
    y = min(x, np.float32(_LARGEST)) * np.float32(-1 / 32)
    value = np.float32(1 / 6) + y * np.float32(1 / 24)
    value = np.float32(1) + y * (np.float32(1) + y * (np.float32(1 / 2) + y * value))
    for _ in range(5):
        value *= value
    return value
