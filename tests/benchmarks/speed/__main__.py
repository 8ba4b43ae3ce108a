"""Measure speed and memory beside their targets. With no display, start it under `xvfb-run -a`."""

import os
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.benchmarks import harness
from tests.benchmarks.speed import SECTIONS, measure


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="sections")
    parser.add_argument("--write", action="store_true", help="rewrite the figures in the docs")
    arguments = parser.parse_args()
    # Users do not set these, and they would hold the peers to one core.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.pop(name, None)

    harness.publish("machine", harness.machine(), arguments.write)
    failed = []
    for section in arguments.only:
        started = time.perf_counter()
        # A process each, so that no section inherits another's viewer, threads or heap.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                table = process.submit(measure, section, arguments.data).result()
            except Exception:
                traceback.print_exc()
                failed.append(section)
                continue
        print(f"## {section.capitalize()} (measured in {time.perf_counter() - started:.0f} s)\n")
        harness.publish(section, table, arguments.write)
    if failed:
        sys.exit(f"These sections failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
