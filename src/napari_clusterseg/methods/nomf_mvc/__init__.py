"""NOMF-MVC: its parameters and citation. `solver` has the algorithm."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from napari_clusterseg.core import notices
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, on_this_thread
from napari_clusterseg.core.threads import map_threads
from napari_clusterseg.methods.base import Report
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.methods.multiview.problem import Partition, View

_GRAPH_PAIRS, _FEATURE_PAIRS = 16, 31  # eigenpairs that are kept; they bound an automatic count
_OF_NEIGHBORS = "n_neighbors", "local_widths", "one_way_links"


class NOMFMVC(MultiViewMethod):
    """Multi-view clustering by non-negative orthogonal factorisation (Zhang et al., 2023).

    References
    ----------
    .. [1] Zhang et al., "Non-negative Orthogonal Matrix Factorization Based Multi-view Clustering
       Image Segmentation Algorithm", 2023.
    """

    title: ClassVar[str] = "NOMF-MVC"
    purpose: ClassVar[str | None] = "Regions in a photograph or tissue"
    as_printed: ClassVar[Mapping[str, Any]] = {
        **MultiViewMethod.as_printed,
        "adjacency": False,
        "scaling": "none",
        "local_widths": False,
        "one_way_links": False,
        "trivial_eigenvector": False,
        "renew_weights": False,
    }

    name: Literal["nomf-mvc"] = "nomf-mvc"
    n_neighbors: int | None = Field(None, ge=1, le=200)
    """Samples linked to each one, where touching does not link them. Left unset: 6 to 40."""
    adaptive_weights: bool = True
    """Trust each view by how well it agrees with the others. Off, all count alike (w)."""
    spectral_blocks: bool = True
    """Fuse what each view says about pairs of samples. Off, average their eigenvectors (Y Y')."""
    local_widths: bool = True
    """Give each sample's links a width of their own. Off, all share one, as in the paper."""
    one_way_links: bool = True
    """Keep a link that only one of its samples chooses. Off, both must, as in the paper."""
    trivial_eigenvector: bool = True
    """Keep each view's first eigenvector. Off, it is dropped, as in the paper."""
    renew_weights: bool = True
    """Weigh the views again in every round. Off, only at the start, as in the paper."""
    tol: float = Field(1e-3, gt=0, le=1)
    """Stop once a round changes the objective by less than this share."""
    max_iter: int = Field(30, ge=1, le=1000)
    """The most rounds of fusing and factorising."""

    @property
    def most_samples(self) -> int:
        return 3000

    def unused_settings(self) -> dict[str, str]:
        averaged = {"adaptive_weights": "The views' eigenvectors are averaged."}
        return super().unused_settings() | ({} if self.spectral_blocks else averaged)

    def _solve(self, views: Sequence[View], progress: Progress) -> Partition:
        from napari_clusterseg.methods.nomf_mvc import solver

        n, touching = views[0].n_samples, views[0].graph is not None
        require_memory(
            4 * (len(views) + 3) * n**2,
            f"NOMF-MVC on {n:,} samples in {len(views)} views",
            "Use fewer views or samples.",
        )
        graphs = [self._graph(view, progress) for view in views]
        n_pairs = max(_GRAPH_PAIRS if touching else _FEATURE_PAIRS, self.count_or(0))
        inner = on_this_thread(progress)
        spectra = map_threads(lambda graph: solver.spectrum(graph, n_pairs, inner), graphs)
        values, vectors = zip(*spectra, strict=True)
        count, scores, criterion = self.count_or(0), dict[int, float](), ""
        if self.n_clusters == "auto":
            count, scores, criterion = solver.automatic_count(values, n, touching=touching)
        embeddings = [
            solver.embedding(graph, own, count, trivial=self.trivial_eigenvector)
            for graph, own in zip(graphs, vectors, strict=True)
        ]
        blocks = embeddings if self.spectral_blocks else [np.mean(embeddings, axis=0)]
        found = solver.factorise(
            blocks,
            count,
            adaptive=self.adaptive_weights,
            renew=self.renew_weights,
            max_iter=self.max_iter,
            tol=self.tol,
            progress=progress,
        )
        if not found.converged:
            notices.warn(
                f"NOMF-MVC had not settled after {self.max_iter} round(s). Raise max_iter."
            )
        weights = found.weights if self.spectral_blocks else np.full(len(views), 1 / len(views))
        unused = dict.fromkeys(_OF_NEIGHBORS if touching else (), "Superpixels link by touching.")
        if len(views) == 1:
            unused |= dict.fromkeys(("adaptive_weights", "spectral_blocks"), "There is one view.")
        report = Report(
            unused=unused,
            affinity=found.fused,
            converged=found.converged,
            n_iterations=len(found.objective),
            objective=found.objective,
            count_scores=scores,
            count_criterion=criterion,
            view_weights={view.name: float(w) for view, w in zip(views, weights, strict=True)},
        )
        labels = np.unique(found.indicators.argmax(axis=1), return_inverse=True)[1]
        weighted = np.stack(blocks, axis=1) * np.sqrt(found.weights)[:, None]
        return Partition(labels, report, weighted, found.indicators)

    def _graph(self, view: View, progress: Progress) -> Any:
        from napari_clusterseg.methods.nomf_mvc.solver import neighbor_graph

        if view.graph is not None:
            return view.graph
        count = self.n_neighbors or int(np.clip(view.n_samples // self.count_or(2) // 2, 6, 40))
        return neighbor_graph(
            view.features,
            count,
            local=self.local_widths,
            one_way=self.one_way_links,
            progress=progress,
        )
