"""Time the viewer's event loop. It imports no dock, so that their loading can be timed too."""

import time

import numpy as np
from qtpy.QtCore import QEventLoop, Qt, QTimer
from qtpy.QtTest import QTest

_PATIENCE = 60  # seconds


def stopwatch(action, is_shown, is_done):
    """Seconds until `is_shown()`, and the longest hold of the event loop until `is_done()`."""
    loop, timer, ticks, shown = QEventLoop(), QTimer(), [], []

    def tick():
        ticks.append(time.perf_counter())
        if not shown and is_shown():
            shown.append(ticks[-1])
        if (shown and is_done()) or ticks[-1] - ticks[0] > _PATIENCE:
            loop.quit()

    timer.setTimerType(Qt.TimerType.PreciseTimer)
    timer.timeout.connect(tick)
    QTest.qWait(200)  # for the last result to be drawn
    ticks.append(time.perf_counter())
    timer.start(2)
    action()
    loop.exec()
    timer.stop()
    if not shown:
        raise TimeoutError(f"The viewer showed no result in {_PATIENCE} s.")
    return shown[0] - ticks[0], max(np.diff(ticks))
