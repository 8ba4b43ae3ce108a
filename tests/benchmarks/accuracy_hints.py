"""Errors from four dabs a class, beside those of scikit-image's trainable segmentation."""

import numpy as np

import napari_clusterseg as cs
from tests.benchmarks import strokes
from tests.benchmarks.harness import markdown, parser

MAIN_SETS = ["wbc1", "monuseg", "superalloy_sem", "brainweb_1.5T"]


def errors(folder, name, methods, n_seeds, depth):
    """(n_images, 1 + len(methods)) mean error in percent: the peer's, then each method's."""
    table = []
    for index, (image, classes) in enumerate(strokes.cases(folder, name)):
        features = strokes.peer_features(image)
        rows = []
        for seed in range(n_seeds):
            hints = strokes.dabs(classes, [seed, index], depth=depth)
            found = [cs.segment(image, method, hints=hints).labels for method in methods]
            found.insert(0, strokes.peer_labels(features, hints))
            rows.append([100 * strokes.error(labels, classes) for labels in found])
        table.append(np.mean(rows, axis=0))
    return np.array(table)


def row(name, every, held_out):
    ratios = (f"{each[1] / each[0]:.2f}" for each in (every, held_out))
    return [name, *(f"{error:.1f}" for error in every), *ratios]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--methods", nargs="+", default=["c-kpcm-nls", "nystrom", "nomf-mvc"])
    arguments.add_argument("--seeds", type=int, default=3)
    arguments.add_argument("--depth", type=int, default=0, help="keep dabs this far inside a class")
    arguments.add_argument("--more-sets", action="store_true")
    options = arguments.parse_args()

    def measure(name):
        table = errors(options.data, name, options.methods, options.seeds, options.depth)
        return table.mean(axis=0), table[1::2].mean(axis=0)  # Tuning saw only the other images.

    means = {name: measure(name) for name in MAIN_SETS}
    means["**mean of these four**"] = np.mean(list(means.values()), axis=0)
    if options.more_sets:
        means |= {name: measure(name) for name in strokes.CLASSES if name not in means}
    header = ["Set", "Peer", *options.methods, f"{options.methods[0]} / peer", "on held-out images"]
    print(markdown(header, [row(name, *figures) for name, figures in means.items()]))


if __name__ == "__main__":
    main()
