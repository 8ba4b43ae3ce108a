"""LKHR: COIL20 against k-means, normalised cut, single kernels and no hypergraph."""

import warnings

from sklearn.cluster import SpectralClustering

from napari_clusterseg.methods.lkhr import LKHR
from napari_clusterseg.methods.lkhr.solver import classic_kernels
from tests.benchmarks.accuracy_tables import shuffled
from tests.benchmarks.harness import markdown
from tests.benchmarks.papers import page
from tests.benchmarks.papers.measuring import forms, percent

REGULARIZERS = {"s": "sparse", "r": "low-rank"}
SOURCE = {
    "k-means": (65, 76),
    "normalised cut": (85, 91),
    "single kernels, mean": (75, 84),
    "single kernels, best": (90, 94),
    "single kernels, worst": (66, 76),
    "the kernels' plain average": (74, 82),
    "LKHRs, no hypergraph": (78, 91),
    "LKHRr, no hypergraph": (79, 85),
    "LKHRs": (92, 96),
    "LKHRr": (92, 96),
}
NO_HYPERGRAPH = 1e-6
MARGIN = 1


def on_kernel(kernel, count):
    def cut(_):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Graph is not fully connected")
            spectral = SpectralClustering(count, affinity="precomputed", random_state=0)
            return spectral.fit_predict(kernel)

    return cut


def baselines(views, truth):
    count = len(set(truth))
    kernels = classic_kernels(views[0]).astype(float)
    kernels = (kernels + kernels.transpose(0, 2, 1)) / 2  # Rounding upsets their symmetry.
    singles = percent(views, truth, [on_kernel(kernel, count) for kernel in kernels])
    graphs = [f"spectral:n_neighbors={n}" for n in (LKHR().n_neighbors, 9)]
    cuts = percent(views, truth, graphs, sweep={"scaling": ["none", "auto"]})
    others = percent(views, truth, ["kmeans:scaling=none", on_kernel(kernels.mean(axis=0), count)])
    return {
        "k-means": others.iloc[0],
        "normalised cut": cuts.loc[cuts["accuracy"].idxmax()],
        "single kernels, mean": singles.mean(),
        "single kernels, best": singles.loc[singles["accuracy"].idxmax()],
        "single kernels, worst": singles.loc[singles["accuracy"].idxmin()],
        "the kernels' plain average": others.iloc[1],
    }


def section(bench):
    views, truth = shuffled(bench.data, "COIL20")
    if bench.quick:
        views, truth = [view[:300] for view in views], truth[:300]
    peers = {name: scores.tolist() for name, scores in baselines(views, truth).items()}
    found = {}
    for form, method in forms("lkhr").items():
        rows = {
            f"LKHR{letter}{suffix}": method.changed(regularizer=regularizer, **changes)
            for letter, regularizer in REGULARIZERS.items()
            for suffix, changes in (("", {}), (", no hypergraph", {"smoothness": NO_HYPERGRAPH}))
        }
        found |= {(form, n): each.tolist() for n, each in percent(views, truth, rows).iterrows()}

    def pair(values):
        return " / ".join(page.cells(values, 1))

    rows = [
        [
            name,
            f"*{figures[0]} / {figures[1]}*",
            *(
                [pair(peers[name]), ""]
                if name in peers
                else (pair(found[f, name]) for f in page.FORMS)
            ),
        ]
        for name, figures in SOURCE.items()
    ]
    best_peer = max(each[0] for each in peers.values())
    claims = [
        (
            f"ACC 92 and NMI 96 on COIL20, with either regulariser (margin {MARGIN})",
            *(
                page.reaches([found[f, "LKHRs"], found[f, "LKHRr"]], [SOURCE["LKHRs"]] * 2, MARGIN)
                for f in page.FORMS
            ),
        ),
        (
            "LKHRs beats k-means, normalised cut and every single kernel (ACC)",
            *(page.beats_once(found[form, "LKHRs"][0], best_peer) for form in page.FORMS),
        ),
        *(
            (
                f"The hypergraph helps {name} (ACC)",
                *(
                    page.beats_once(found[form, name][0], found[form, f"{name}, no hypergraph"][0])
                    for form in page.FORMS
                ),
            )
            for name in ("LKHRs", "LKHRr")
        ),
    ]
    return page.Section(
        "LKHR (patent)",
        claims,
        [
            page.prose("""
                ACC / NMI in percent on COIL20, from one run on shuffled rows; the source gives
                means of 100. It gives no settings and most of its formulas are lost, so the
                printed form is a reconstruction with our weights, and a shortfall is no proof
                against the source. The default was tuned on sets that include COIL20."""),
            page.prose("""
                The baselines are scikit-learn's. Normalised cut is the best of four runs: with
                LKHR's four neighbours or its own nine, on raw pixels or on our unit rows. The
                others take raw pixels; each of the twelve classic kernels is clustered spectrally.
                Beside their average stands the source's multiple-kernel row, and beside the
                variants with no hypergraph its LKG rows. Its other rivals are missing here: SSC
                (*72 / 86*), LSR (*68 / 77*) and LRR (*66 / 78*)."""),
            markdown(["Method", "Source", *map(str.capitalize, page.FORMS)], rows),
        ],
    )
