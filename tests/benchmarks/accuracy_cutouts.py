"""Dabs or clicks until one object in a photograph is cut out, beside OpenCV's grabCut."""

from functools import partial

import cv2
import numpy as np

import napari_clusterseg as cs
from tests.benchmarks import cutouts
from tests.benchmarks.cutouts import OBJECT, REST
from tests.benchmarks.harness import markdown, parser


def with_hints(method, image, classes, **settings):
    def follow(strokes):
        return cs.segment(image, method, hints=strokes, **settings).labels == OBJECT

    return cutouts.dab_until_it_fits(follow, classes)


def with_grabcut(image, classes):
    """Each pixel starts in the class of its nearest dab, and later where the last round left it."""
    found = None

    def follow(strokes):
        nonlocal found
        if found is None:
            away = ((strokes != number).view(np.uint8) for number in (OBJECT, REST))
            found = np.less(*(cv2.distanceTransform(each, cv2.DIST_L2, 5) for each in away))
        state = np.select(
            [strokes == OBJECT, strokes == REST, found],
            [cv2.GC_FGD, cv2.GC_BGD, cv2.GC_PR_FGD],
            cv2.GC_PR_BGD,
        ).astype(np.uint8)
        cv2.setRNGSeed(0)
        cv2.grabCut(np.ascontiguousarray(image), state, None, None, None, 1, cv2.GC_INIT_WITH_MASK)
        found = np.isin(state, [cv2.GC_FGD, cv2.GC_PR_FGD])
        return found

    return cutouts.dab_until_it_fits(follow, classes)


def with_clicks(image, classes):
    """The IoU after each click."""
    points, mask, overlaps = {OBJECT: [], REST: []}, np.zeros(classes.shape, bool), []
    while len(overlaps) < cutouts.MOST_DABS and max(overlaps, default=0) < cutouts.GOAL:
        place = cutouts.next_place(mask, classes)
        points[classes[place]].append(place)
        mask = cs.pick_object(image, points[OBJECT], points[REST])
        overlaps.append(cutouts.overlap(mask, classes))
    return overlaps


TOOLS = {
    "grabcut": with_grabcut,
    "c-kpcm-nls": partial(with_hints, "c-kpcm-nls"),
    "nystrom": partial(with_hints, "nystrom"),
    "nomf-mvc": partial(with_hints, "nomf-mvc"),
    "nomf-mvc, learned": partial(with_hints, "nomf-mvc", learned=True),
    "pick_object": with_clicks,
}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--tools", nargs="+", choices=TOOLS, default=list(TOOLS))
    arguments.add_argument("--count", type=int, default=100, help="the most objects of each set")
    options = arguments.parse_args()
    rows = []
    for name, objects in cutouts.sets(options.data, options.count):
        for tool in options.tools:
            sessions = [TOOLS[tool](*each) for each in objects]
            count, harmful = cutouts.summary(sessions)
            count -= tool == "pick_object"  # It needs no first dab on the rest.
            n_missed = sum(overlaps[-1] < cutouts.GOAL for overlaps in sessions)
            rows.append(
                [f"{name} ({len(objects)})", tool, f"{count:.1f}", f"{harmful:.0f}%", n_missed]
            )
    print(markdown(["Set", "Tool", "Dabs or clicks", "Harmful", "Never fitted"], rows))


if __name__ == "__main__":
    main()
