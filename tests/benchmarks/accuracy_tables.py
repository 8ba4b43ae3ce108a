"""The multi-view solvers on feature tables, beside spectral clustering."""

import warnings
from functools import cache

import numpy as np

import napari_clusterseg as cs
from napari_clusterseg.io.tables import read_tables
from napari_clusterseg.methods.klrmc import KLRMC
from napari_clusterseg.methods.multiview.baselines import SpectralBaseline
from tests.benchmarks.harness import markdown, parser

TUNED_ON = (
    *("MSRC-v5", "MSRCV1", "prokaryotic", "Handwritten"),
    *("3-sources", "ORL_multiview", "webkb", "COIL20", "BBCSport_gbs"),
)
HELD_OUT = ("orl", "LandUse-21", "scene-15", "synthetic_data")
SOLVERS = ("k-lrmc", "lkhr", "nomf-mvc")
# How many others the peer links each sample to: as k-LRMC does, as LKHR does, and its own default.
PEERS = {"k-LRMC's": None, "LKHR's 4": 4, "its own 9": 9}
ABLATIONS = [
    {},
    {"blend": 0},
    {"hub_damping": 0},
    {"fade": 0},
    {"mutual": False},
    {"taper": False},
    {"max_iter": 0},
    {"diversity": 0},
]
N_SHUFFLES = 3


def shuffled(folder, name, seed=0):
    """The views and true classes, in a random order: the files are sorted by class."""
    tables = read_tables([folder / "tables" / f"{name}.mat"])
    order = np.random.default_rng(seed).permutation(tables.n_samples)
    return [view[order] for view in tables.views.values()], tables.truth[order]


def spectral(views, n_clusters, n_others, seed=0):
    """The peer of comparisons: scikit-learn's spectral clustering, given our preparation."""
    n_others = n_others or KLRMC(n_clusters=n_clusters).neighbors_among(views[0].shape[0])
    peer = SpectralBaseline(n_clusters=n_clusters, n_neighbors=n_others, seed=seed)
    return cs.cluster(views, peer).labels


def scores(folder, name, solver, seed=0, **settings):
    """ACC and NMI in percent."""
    views, truth = shuffled(folder, name, seed)
    count = int(truth.max())
    if solver in PEERS:
        labels = spectral(views, count, PEERS[solver], seed)
    else:
        labels = cs.cluster(views, solver, n_clusters=count, seed=seed, **settings).labels
    found = cs.evaluate(labels, truth, reading="classes")
    return 100 * np.array([found["accuracy"], found["nmi"]])


@cache
def mean_scores(folder, name, solver, **settings):
    return np.mean([scores(folder, name, solver, s, **settings) for s in range(N_SHUFFLES)], axis=0)


def pair(values):
    return " / ".join(f"{value:.1f}" for value in values)


def defaults_table(folder):
    solvers = (*SOLVERS, *PEERS)
    found = {
        name: [mean_scores(folder, name, solver) for solver in solvers]
        for name in TUNED_ON + HELD_OUT
    }
    for title, names in [("tuned on", TUNED_ON), ("held out", HELD_OUT), ("all", tuple(found))]:
        found[f"**Mean, {title}**"] = np.mean([found[name] for name in names], axis=0)
    rows = [
        (
            f"{name} (held out)" if name in HELD_OUT else name,
            *map(pair, row),
            f"{row[0][0] - max(acc for acc, _ in row[len(SOLVERS) :]):+.1f}",
        )
        for name, row in found.items()
    ]
    header = ["Set", *(f"`{name}`" for name in SOLVERS), *(f"Peer, {name}" for name in PEERS)]
    return markdown([*header, "k-LRMC's lead in ACC over the best peer"], rows)


def ablation_table(folder):
    rows = [
        (
            ", ".join(f"`{name}={value}`" for name, value in settings.items()) or "the defaults",
            *(
                pair(np.mean([mean_scores(folder, n, "k-lrmc", **settings) for n in names], axis=0))
                for names in (TUNED_ON, HELD_OUT)
            ),
        )
        for settings in ABLATIONS
    ]
    return markdown(["k-LRMC with", "Mean, tuned on", "Mean, held out"], rows)


TABLES = {"defaults": defaults_table, "ablations": ablation_table}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=TABLES, nargs="+", default=list(TABLES))
    given = arguments.parse_args()
    warnings.simplefilter("ignore", cs.ClusterSegWarning)
    for table in given.only:
        print(TABLES[table](given.data), end="\n\n", flush=True)
